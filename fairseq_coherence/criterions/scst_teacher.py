"""`--criterion scst_teacher`: self-critical fine-tuning (Bosselut et al. 2018, Eq. 11 to 17)."""

import argparse
import logging
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch
from fairseq import metrics
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.utils import set_torch_seed
from torch import Tensor

from fairseq_coherence import restoring
from fairseq_coherence.compat import training
from fairseq_coherence.compat.run_config import record_settings, run_setting
from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.criterions.scst_settings import (
    REFERENCE_TERMS,
    SelfCriticalConfig,
    Settings,
    check_ranges,
)
from fairseq_coherence.data.references import TaskTexts
from fairseq_coherence.errors import UserError
from fairseq_coherence.files.atomic import refuse_overwriting
from fairseq_coherence.flags import inherited
from fairseq_coherence.guiding.sentence_ends import DelimiterEnds, SentenceEnds
from fairseq_coherence.policy import monitoring
from fairseq_coherence.policy.forks import ROOM_FOR_A_SENTENCE, Branching
from fairseq_coherence.policy.gradient import mixed_loss
from fairseq_coherence.policy.protocol import ForkingPolicy, Policy
from fairseq_coherence.policy.rollout import without_dropout
from fairseq_coherence.policy.self_critical import Batch, Judged, SelfCritical
from fairseq_coherence.policy.siblings import END_BIAS, Siblings
from fairseq_coherence.policy.within import PolicyWithin
from fairseq_coherence.rewards.formula import Formula
from fairseq_coherence.rewards.terms import Resources
from fairseq_coherence.tasks.protocol import policy_task
from fairseq_coherence.teachers import loading
from fairseq_coherence.teachers.ready.layers import multiply_in_bfloat16
from fairseq_coherence.teachers.ready.teacher import ReadyTeacher
from fairseq_coherence.teachers.scores import KINDS
from fairseq_coherence.text.sentences import DELIMITERS
from fairseq_coherence.text.subwords import WORD_START
from fairseq_coherence.user_code import import_user_code

logger = logging.getLogger(__name__)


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
        check_ranges(cfg)
        super().__init__(task)
        self.cfg = cfg
        if cfg.reward_module:
            import_user_code(cfg.reward_module, "--reward-module")
        self.teachers = loading.load_teachers(cfg.teacher or "")
        if cfg.teacher_bf16:
            self._lower_teachers_precision()
        self.has_references = getattr(task, "has_references", True)
        self.settings = Settings.of(cfg, self.teachers, self.policy_task.left_to_right, self.has_references)
        record_settings(cfg, "criterion", self.settings.as_flags())
        if not self.policy_task.left_to_right:
            oracle = restoring.supervised_oracle(cfg.finetune_from_model, cfg.supervised_oracle)
            logger.info(f"the supervised term imitates the {oracle.name} oracle")
            self.policy_task.supervise_with(*oracle)
        train_subset = run_setting(task, "dataset.train_subset", "train")
        self.texts = TaskTexts(task, cfg.max_rollout_tokens, train_subset, self.policy_task.word_reader)
        self.method = self._whole_text_method()
        self.siblings = self._sibling_method() if self.settings.credit == "siblings" else None
        self.logs_joint_reward = {"bleu4", "relative_order"} <= self.method.formula.weights.keys()
        if cfg.kl_weight and not (cfg.finetune_from_model or getattr(task, "starts_pretrained", False)):
            raise UserError("--kl-weight needs the starting model: give it with --finetune-from-model")
        self._starting_model: list[Any] = []  # in a list, or torch would make it a submodule
        self.watch = monitoring.CollapseWatch(self.settings.advice_on_collapse(self.has_references))
        read = [*(cfg.teacher or "").split(os.pathsep), cfg.finetune_from_model, cfg.reward_module]
        refuse_overwriting(read, [cfg.dump_samples])
        self.dump = monitoring.SampleDump(_own_file(Path(cfg.dump_samples))) if cfg.dump_samples else None

    def _lower_teachers_precision(self) -> None:
        teacher = self.teachers.get("next_step")
        if not isinstance(teacher, ReadyTeacher):
            raise UserError("--teacher-bf16 needs --teacher english, or a teacher that was adapted from it")
        multiply_in_bfloat16(teacher.network)

    def _whole_text_method(self) -> SelfCritical:
        cfg, settings = self.cfg, self.settings
        resources = Resources(
            self.teachers, self.texts.training_references, cfg.cider_sigma, self.policy_task.has_ingredients
        )
        formula = Formula(settings.reward, resources)
        self._check_terms(formula)
        has_siblings = settings.credit == "siblings"
        return SelfCritical(
            formula,
            self.texts.target,
            self._delimiters(),
            "sequence" if has_siblings else settings.credit,
            settings.baseline,
            1 if has_siblings and settings.baseline == "greedy" else settings.samples,
            settings.sample_temperature,
            cfg.kl_weight,
        )

    def _delimiters(self) -> Sequence[str]:
        """A paper's teacher splits texts by itself, and its sentences must be those that get the credit."""
        for order in ("relative", "absolute"):
            if order in self.teachers:
                return self.teachers[order].delimiters
        of_corpus = getattr(getattr(self.task, "preparation", None), "delimiters", DELIMITERS)
        if tuple(of_corpus) == DELIMITERS and "next_step" in self.teachers:
            return self.teachers["next_step"].delimiters
        return of_corpus

    def _sibling_method(self) -> Siblings:
        ends = partial(_is_sentence, self._sentence_ends(), self.task.target_dictionary.eos())
        end_bias = self.cfg.end_bias
        # A teacher that leaves the end to the generator in guiding does so here too.
        if end_bias is None and getattr(self.teachers.get("next_step"), "end_bias", 0) is not None:
            end_bias = END_BIAS
        settings = self.settings
        branching = Branching(settings.samples, settings.sample_temperature, ends, ROOM_FOR_A_SENTENCE)
        return Siblings(self.method, branching, end_bias, settings.unlikelihood_weight or 0.0)

    def _sentence_ends(self) -> SentenceEnds:
        if hasattr(self.task, "sides"):
            return self.task.sides.sentence_ends()
        symbols = enumerate(self.task.target_dictionary.symbols)
        marks = {
            number for number, symbol in symbols if symbol.removeprefix(WORD_START) in self.method.delimiters
        }
        return DelimiterEnds(marks, lambda tokens: self.texts.target.read(tokens).text)

    def _check_terms(self, formula: Formula) -> None:
        for order in self.teachers:
            term = order if order == "next_step" else f"{order}_order"
            if term not in formula.weights:
                raise UserError(
                    f"--teacher would not be used: add {term} to --reward, or leave the teacher out"
                )
        compared = [name for name in formula.weights if name in REFERENCE_TERMS]
        if compared and self.texts.source is None:
            raise UserError(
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
            self.texts.require_order(self.method.delimiters)
        for teacher in self.teachers.values():
            teacher.follow(batch.device)
        policy = self.policy_task.rollout_policy(model, sample)
        likelihood, tokens = policy.likelihood_loss() if self.has_references else (torch.zeros(()), 1)
        log: dict[str, Any] = (
            {"nll": likelihood.detach(), "nll_tokens": tokens} if self.has_references else {}
        )
        with without_dropout(model):
            if learning:
                judged, reinforcement, sums = self._reinforce(policy, batch, self._start(model, sample))
                likelihood = likelihood / (size if inherited(self.cfg.sentence_avg, False) else tokens)
                # fairseq divides by the size, over all batches and workers.
                loss = size * mixed_loss(reinforcement, likelihood, self.settings.rl_weight)
                log |= sums
            else:  # minus the reward, so that checkpoint_best.pt is the best rewarded
                judged = self._validation_episode(policy, batch, sample)
                rewards = judged.rewards.totals[: judged.sampled or size]
                loss = torch.full((), -size * fmean(rewards), device=batch.device)
        log |= self._observe(judged, sample, learning)
        log |= {"loss": loss.detach(), "ntokens": sample["ntokens"], "nsentences": size, "sample_size": size}
        return loss, size, log

    def _reinforce(
        self, policy: Policy, batch: Batch, start: Policy | None
    ) -> tuple[Judged, Tensor, dict[str, Tensor]]:
        """The texts to log, the policy-gradient loss, and sums to log."""
        if self.siblings is None:
            return self._reinforce_texts(self.method, policy, batch, start)
        forking = cast(ForkingPolicy, policy)  # the settings refuse siblings for any other
        groups = self.siblings.play(forking, batch)
        loss, sums = self.siblings.loss(forking, groups, cast(ForkingPolicy | None, start))
        loss = self._averaged(loss, sums, groups.rollouts.sampled * self.settings.samples)
        if method := self.siblings.for_whole_texts(groups):
            loss = loss + self._reinforce_texts(method, policy, batch, start)[1]
        return groups.rollouts, loss, sums

    def _reinforce_texts(
        self, method: SelfCritical, policy: Policy, batch: Batch, start: Policy | None
    ) -> tuple[Judged, Tensor, dict[str, Tensor]]:
        episode = method.play(policy, batch, explore=True)
        loss, sums = method.loss(policy, episode, start)
        return episode, self._averaged(loss, sums, episode.sampled), sums

    def _averaged(self, loss: Tensor, sums: dict[str, Tensor], texts: int) -> Tensor:
        """A mean over actions stays one, or with --sentence-avg becomes a mean over texts."""
        return loss * sums["actions"] / texts if inherited(self.cfg.sentence_avg, False) else loss

    def _start(self, model: Any, sample: dict[str, Any]) -> Policy | None:
        """The model that training started from, as a policy, if --kl-weight needs it."""
        path = self.cfg.finetune_from_model
        if not self.cfg.kl_weight:
            return None
        if getattr(model, "has_adapters", False):
            policy = cast(ForkingPolicy, self.policy_task.rollout_policy(model, sample))
            return PolicyWithin(policy, model.without_adapters)
        if not self._starting_model:  # from its file, since a resumed model has moved
            loaded = restoring.load_frozen_model(str(path), self.task) if path else self.task.starting_model()
            self._starting_model.append(loaded.to(next(model.parameters())))
        return self.policy_task.rollout_policy(self._starting_model[0], sample)

    def _validation_episode(self, policy: Policy, batch: Batch, sample: dict[str, Any]) -> Judged:
        """Greedy texts. With no source those are all one text, so samples are judged, under a fixed seed."""
        if self.texts.source is not None:
            return self.method.play(policy, batch, explore=False)
        with set_torch_seed(int(sample["id"][0])):
            return self.method.play(policy, batch, explore=True)

    def _observe(self, episode: Judged, sample: dict[str, Any], learning: bool) -> dict[str, float]:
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
            expected = None
            if self.has_references:
                expected = min(fmean(map(len, texts.references)), self.texts.mean_length)
            watched = greedy or sampled
            written = fmean(len(texts.hypotheses[row]) for row in watched)
            self.watch.observe_lengths(written, expected, warn=training.current_update() > 0)
            self.watch.observe_texts(watched[: len(texts.references)], texts, rewards)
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
            for fault in KINDS:  # in 100 sentences
                log_mean(f"{kind}_found_{fault}", f"{kind}_found_{fault}", f"{kind}_sentences", 100, 1)
        log_mean("reference_words", "reference_length", "sample_size", digits=1)
        log_mean("entropy", "entropy", "actions", 1 / math.log(2), 3)
        log_mean("kl", "kl", "sample_texts", 1 / math.log(2), 3)
        log_mean("joint_reward", "joint_reward", "sample_size", digits=5)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _is_sentence(ends: SentenceEnds, end: int, tokens: list[int]) -> bool:
    """The next token is not drawn yet. The end symbol reads as nothing, and so stands for any."""
    return ends.may_end(tokens[-1]) and ends.is_over(tokens, end)


def _own_file(path: Path) -> Path:
    rank = training.worker_rank()
    return path.with_suffix(f".worker{rank}{path.suffix}") if rank else path
