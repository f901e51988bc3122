"""`--criterion scst_teacher`: self-critical fine-tuning (Bosselut et al. 2018, Eq. 11 to 17)."""

import argparse
import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Optional

import torch
from fairseq import metrics
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.utils import set_torch_seed
from omegaconf import II
from torch import Tensor

from fairseq_coherence import restoring
from fairseq_coherence.compat import training
from fairseq_coherence.compat.run_config import run_setting
from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.data.references import TaskTexts
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.files.atomic import refuse_overwriting
from fairseq_coherence.flags import inherited, option
from fairseq_coherence.policy import monitoring
from fairseq_coherence.policy.gradient import mixed_loss
from fairseq_coherence.policy.protocol import Policy
from fairseq_coherence.policy.rollout import without_dropout
from fairseq_coherence.policy.self_critical import Batch, Episode, SelfCritical
from fairseq_coherence.rewards.credit import CREDITS
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.tasks.protocol import PolicyTask, policy_task
from fairseq_coherence.teachers import loading
from fairseq_coherence.text.sentences import DELIMITERS
from fairseq_coherence.user_code import import_user_code

logger = logging.getLogger(__name__)

Baseline: Any = ChoiceEnum(["greedy", "leave_one_out"])
Credit: Any = ChoiceEnum(list(CREDITS))

# Terms that compare a text with its reference.
_REFERENCE_TERMS = ("absolute_order", "relative_order", "bleu1", "bleu4", "rouge_l", "cider", "chrf")


@dataclass
class SelfCriticalConfig(FairseqDataclass):
    reward: str = option("relative_order+bleu4", "terms joined by +, each with an optional weight: 0.5*bleu4")
    teacher: Optional[str] = option(
        "", "a teacher's checkpoint; repeat the flag for teachers of other orders"
    )
    rl_weight: float = option(0.97, "gamma of Eq. 16; the rest goes to the likelihood")
    baseline: Baseline = option("greedy", "what a sample has to beat")
    samples: Optional[int] = option(None, "samples for each input (1 with greedy, 4 with leave_one_out)")
    credit: Credit = option("sequence", "which reward a token gets; sentence is the paper's Eq. 15")
    sample_temperature: float = option(0.5, "1 / beta of the paper's appendix")
    kl_weight: float = option(0.0, "a penalty for leaving the model of --finetune-from-model")
    cider_sigma: float = option(6.0, "width of CIDEr-D's length penalty, in words")
    max_rollout_tokens: Optional[int] = option(
        None, "cut texts here (1.25 times the training texts' 99th percentile)"
    )
    supervised_oracle: Optional[str] = option(
        "", "for a tree policy (the fixed oracle of --finetune-from-model if it had one, else coaching)"
    )
    reward_module: Optional[str] = option("", "a Python file or module that calls register_reward")
    dump_samples: Optional[str] = option("", "append texts and their rewards to this JSON Lines file")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("scst_teacher", dataclass=SelfCriticalConfig)
class SelfCriticalCriterion(FairseqCriterion):
    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        teacher_help = SelfCriticalConfig()._get_help("teacher")
        if "--teacher" not in parser._option_string_actions:
            parser.add_argument("--teacher", action=training.JoinPaths, default="", help=teacher_help)
        gen_parser_from_dataclass(parser, SelfCriticalConfig())

    def __init__(self, cfg: SelfCriticalConfig, task: Any) -> None:
        self.policy_task = policy_task(task, "scst_teacher")
        _check(cfg, self.policy_task)
        super().__init__(task)
        self.cfg = cfg
        if cfg.reward_module:
            import_user_code(cfg.reward_module, "--reward-module")
        if not self.policy_task.left_to_right:
            oracle = cfg.supervised_oracle or restoring.starting_oracle(cfg.finetune_from_model)
            logger.info(f"the supervised term imitates the {oracle} oracle")
            self.policy_task.supervise_with(oracle)
        self.teachers = loading.load_teachers(cfg.teacher or "")
        self.texts = TaskTexts(
            task,
            cfg.max_rollout_tokens,
            run_setting(task, "dataset.train_subset", "train"),
            self.policy_task.word_reader,
        )
        resources = Resources(
            self.teachers, self.texts.training_references, cfg.cider_sigma, self.policy_task.has_ingredients
        )
        formula = Formula(cfg.reward, resources)
        self._warn_of_idle_terms(formula)
        self.logs_joint_reward = {"bleu4", "relative_order"} <= formula.weights.keys()
        # The relative teacher's rewards for each sentence must match the sentences that get the credit.
        splitter = self.teachers.get("relative") or next(iter(self.teachers.values()), None)
        self.method = SelfCritical(
            formula,
            self.texts.target,
            getattr(splitter, "delimiters", DELIMITERS),
            str(cfg.credit),
            str(cfg.baseline),
            cfg.samples or (1 if str(cfg.baseline) == "greedy" else 4),
            cfg.sample_temperature,
            cfg.kl_weight,
        )
        # From its file, since a resumed model has moved. In a list, or torch would make it a submodule.
        self.starting_model = (
            [restoring.load_frozen_model(str(cfg.finetune_from_model), task)] if cfg.kl_weight else []
        )
        self.watch = monitoring.CollapseWatch()
        read = [*(cfg.teacher or "").split(os.pathsep), cfg.finetune_from_model, cfg.reward_module]
        refuse_overwriting(read, [cfg.dump_samples])
        self.dump = monitoring.SampleDump(_own_file(Path(cfg.dump_samples))) if cfg.dump_samples else None

    def _warn_of_idle_terms(self, formula: Formula) -> None:
        for order in self.teachers:
            term = order if order == "next_step" else f"{order}_order"
            if term not in formula.weights:
                logger.warning(f"--teacher is not used: --reward has no {term}")
        compared = [name for name in formula.weights if name in _REFERENCE_TERMS]
        if compared and self.texts.source is None:
            logger.warning(
                f"with no source, {' and '.join(compared)} can only compare each text with an unrelated "
                "reference: use --reward next_step, or a reward of your own"
            )

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        learning, size = model.training, len(sample["id"])
        if learning:
            training.separate_workers_randomness()
        batch = self.texts.batch(sample)
        if self.teachers.keys() & {"absolute", "relative"}:
            self.texts.warn_if_unordered(self.method.delimiters)
        for teacher in self.teachers.values():
            teacher.to(batch.device)
        policy = self.policy_task.rollout_policy(model, sample)
        likelihood, tokens = policy.likelihood_loss()
        log: dict[str, Any] = {"nll": likelihood.detach(), "nll_tokens": tokens}
        with without_dropout(model):
            if learning:
                episode = self.method.play(policy, batch, explore=True)
                start = [
                    self.policy_task.rollout_policy(old.to(next(model.parameters())), sample)
                    for old in self.starting_model
                ]
                reinforcement, sums = self.method.loss(policy, episode, *start)
                # Both terms become means: over actions and tokens, or with --sentence-avg over texts.
                if inherited(self.cfg.sentence_avg, False):
                    reinforcement = reinforcement * sums["actions"] / episode.sampled
                    likelihood = likelihood / size
                else:
                    likelihood = likelihood / tokens
                # fairseq divides by the size, over all batches and workers.
                loss = size * mixed_loss(reinforcement, likelihood, self.cfg.rl_weight)
                log |= sums
            else:  # minus the reward, so that checkpoint_best.pt is the best rewarded
                episode = self._validation_episode(policy, batch, sample)
                judged = episode.rewards.totals[: episode.sampled or size]
                loss = torch.full((), -size * fmean(judged), device=batch.device)
        log |= self._observe(episode, sample, learning)
        return (
            loss,
            size,
            {
                **log,
                "loss": loss.detach(),
                "ntokens": sample["ntokens"],
                "nsentences": size,
                "sample_size": size,
            },
        )

    def _validation_episode(self, policy: Policy, batch: Batch, sample: dict[str, Any]) -> Episode:
        """Greedy texts. With no source those are all one text, so samples are judged, under a fixed seed."""
        if self.texts.source is not None:
            return self.method.play(policy, batch, explore=False)
        with set_torch_seed(int(sample["id"][0])):
            return self.method.play(policy, batch, explore=True)

    def _observe(self, episode: Episode, sample: dict[str, Any], learning: bool) -> dict[str, float]:
        texts, rewards = episode.texts, episode.rewards
        sampled, greedy = range(episode.sampled), range(episode.sampled, len(texts.hypotheses))
        log: dict[str, float] = {"reference_length": sum(map(len, texts.references))}
        for kind, rows in (("sample", sampled), ("greedy", greedy)):
            log |= monitoring.sums(kind, rows, texts, rewards) if rows else {}
        if not learning and self.logs_joint_reward:
            columns: Any = rewards.values["bleu4"], rewards.values["relative_order"], texts.sentences
            log["joint_reward"] = len(texts.references) * fmean(map(monitoring.joint_reward, *columns))
        if learning:
            # Batches may be grouped by length, so one of long references alone is no sign of collapse.
            expected = min(fmean(map(len, texts.references)), self.texts.mean_length)
            written = fmean(len(texts.hypotheses[row]) for row in greedy or sampled)
            self.watch.observe(written, expected, warn=training.current_update() > 0)
        if learning and self.dump:
            self.dump.write(
                training.current_update() + 1, sample["id"].tolist(), texts, rewards, episode.sampled
            )
        return log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        total = add_up(logging_outputs)

        def log_mean(shown: str, name: str, count: str, scale: float = 1.0, digits: int = 4) -> None:
            if name in total:
                weight = total[count]
                metrics.log_scalar(shown, scale * total[name] / (weight or 1), weight, round=digits)

        log_mean("loss", "loss", "sample_size", digits=5)
        log_mean("nll_loss", "nll", "nll_tokens", 1 / math.log(2), 3)
        for kind in ("sample", "greedy"):
            log_mean(f"{kind}_reward", f"{kind}_reward", f"{kind}_texts")
            for name in list(total):
                if name.startswith(f"{kind}_term_"):
                    log_mean(name.replace("_term_", "_", 1), name, f"{kind}_texts")
            log_mean(f"{kind}_words", f"{kind}_length", f"{kind}_texts", digits=1)
            log_mean(f"{kind}_repeated_sentences", f"{kind}_repeats", f"{kind}_sentences", 100, 1)
        log_mean("reference_words", "reference_length", "sample_size", digits=1)
        log_mean("entropy", "entropy", "actions", 1 / math.log(2), 3)
        log_mean("kl", "kl", "sample_texts", 1 / math.log(2), 3)
        log_mean("joint_reward", "joint_reward", "sample_size", digits=5)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _check(cfg: SelfCriticalConfig, task: PolicyTask) -> None:
    require_range(cfg, "rl_weight", 0, 1)
    require_range(cfg, "sample_temperature", 1e-3)
    require_range(cfg, "kl_weight", 0)
    if cfg.kl_weight and not cfg.finetune_from_model:
        raise UserError("--kl-weight needs the starting model: give it with --finetune-from-model")
    require_range(cfg, "cider_sigma", 1e-3)
    if cfg.max_rollout_tokens is not None:
        require_range(cfg, "max_rollout_tokens", 1)
    if cfg.samples is not None:
        require_range(cfg, "samples", 1)
    if cfg.samples == 1 and str(cfg.baseline) == "leave_one_out":
        raise UserError(
            "--baseline leave_one_out compares samples with each other: it needs --samples 2 or more"
        )
    if cfg.supervised_oracle and task.left_to_right:
        raise UserError("--supervised-oracle is for tree policies")
    if not task.left_to_right and str(cfg.credit) != "sequence":
        raise UserError(
            f"--credit {cfg.credit} needs a model that writes from left to right: use --credit sequence"
        )


def _own_file(path: Path) -> Path:
    rank = training.worker_rank()
    return path.with_suffix(f".worker{rank}{path.suffix}") if rank else path
