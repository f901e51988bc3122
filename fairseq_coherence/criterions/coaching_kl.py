"""--criterion coaching_kl: imitate an oracle over a tree's valid actions (Welleck et al. 2019)."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Optional

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from fairseq_coherence.compat.run_config import record_settings
from fairseq_coherence.compat.training import current_update, separate_workers_randomness, share_of_run
from fairseq_coherence.criterions import order_contest
from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.flags import inherited, option
from fairseq_coherence.models.tree_base import TREE_TASKS, TreeModel
from fairseq_coherence.tasks.tree_base import TreeTask
from fairseq_coherence.tree.imitation import Imitation, linear_decay
from fairseq_coherence.tree.oracles import AUTO, Oracle
from fairseq_coherence.user_code import import_user_code

logger = logging.getLogger(__name__)

Count = Optional[int]  # noqa: UP045  (fairseq cannot parse `int | None`)
# The shares of the run between which beta and rho fall, unless flags say when.
MIDDLE_HALF = 0.25, 0.75
THIRD_QUARTER = 0.5, 0.75  # under --oracle auto, which needs time to compare first
ASSUMED_UPDATES = 10_000  # of a run with no length, under --oracle auto or a language model's default


@dataclass
class CoachingKLConfig(FairseqDataclass):
    oracle: Optional[str] = option(
        None,
        "left_right, uniform, balanced, phrases, coaching, annealed, a name given to register_oracle, or "
        "auto, which keeps the better of left_right and annealed "
        "(annealed; for insertion_tree in translation, auto)",
    )
    oracle_prior: Optional[str] = option(
        None,
        "the fixed oracle from which annealing and the roll-in start "
        "(uniform; for insertion_tree without --oracle auto, balanced in translation, phrases in reordering)",
    )
    depth_cost: Optional[float] = option(
        None,
        "nats that coaching takes from a word for each place off its span's middle, for shallower trees "
        "(0; 2 for insertion_tree in translation, without --oracle-prior or --oracle auto)",
    )
    oracle_module: str = option("", "a Python file or module that calls register_oracle")
    anneal_start: Count = option(None, "the update at which beta starts to fall from 1")
    anneal_end: Count = option(None, "the update at which beta is 0 (at three quarters of the run)")
    rollin_start: Count = option(None, "the update at which rho starts to fall from 1")
    rollin_end: Count = option(None, "the update at which rho is 0 (at three quarters of the run)")
    anneal_start_epoch: Count = option(None, "as --anneal-start, after this many epochs")
    anneal_end_epoch: Count = option(None, "as --anneal-end, after this many epochs")
    rollin_start_epoch: Count = option(None, "as --rollin-start, after this many epochs")
    rollin_end_epoch: Count = option(None, "as --rollin-end, after this many epochs")
    rollin_sample: bool = option(
        False, "the policy rolls in by sampling a valid word, not by taking its best"
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass(frozen=True)
class Schedule:
    """When beta or rho falls from 1 to 0."""

    start: float
    end: float
    unit: Literal["updates", "epochs", "runs"]
    assumed_updates: int | None = None  # of a run with no length

    @classmethod
    def from_flags(cls, cfg: CoachingKLConfig, name: str, default: "Schedule") -> "Schedule":
        """`name` is "anneal" or "rollin". Updates go before epochs, so that they can override a YAML file."""
        for unit, suffix in (("updates", ""), ("epochs", "_epoch")):
            start_name, end_name = f"{name}_start{suffix}", f"{name}_end{suffix}"
            start, end = getattr(cfg, start_name), getattr(cfg, end_name)
            if end is None and start is not None:
                raise UserError(f"{flag(start_name)} needs {flag(end_name)}")
            if end is None:
                continue
            if not 0 <= (start or 0) <= end:
                raise UserError(f"{flag(start_name)} must be from 0 to {flag(end_name)} ({end})")
            return cls(start or 0, end, unit)  # type: ignore[arg-type]
        return default

    def value(self, task: TreeTask) -> float:
        now = {"updates": current_update(), "epochs": task.epoch - 1, "runs": share_of_run()}[self.unit]
        if now is None and self.assumed_updates:
            now = current_update() / self.assumed_updates
        if now is None:
            raise UserError(
                "beta and rho fall over the middle half of the run, and this run has no length: "
                "give --max-update or --max-epoch, or else --anneal-end and --rollin-end"
            )
        return linear_decay(now, self.start, self.end)

    def __str__(self) -> str:
        if self.unit == "runs":
            return f"between {self.start:.0%} and {self.end:.0%} of the run"
        return f"between {self.unit} {self.start} and {self.end}"


def _oracle_name(cfg: CoachingKLConfig, task: TreeTask) -> str:
    anneals = any(value is not None for value in (cfg.oracle_prior, cfg.anneal_end, cfg.anneal_end_epoch))
    name = cfg.oracle or ("annealed" if anneals or cfg.depth_cost else task.default_order.oracle)
    if name == AUTO and task.source_kind != "sequence":
        raise UserError("--oracle auto compares translations: it needs --task tree_translation")
    return name


def _oracle_of_flags(name: str, cfg: CoachingKLConfig, task: TreeTask) -> Oracle:
    """For `auto`, the learned one. What the flags leave open is the model's default, and is recorded."""
    oracle = task.find_oracle("annealed" if name == AUTO else name)
    prior_name, depth_cost = cfg.oracle_prior or "uniform", 0.0
    if oracle.uses_policy and cfg.oracle_prior is None and name != AUTO:
        prior_name, depth_cost = task.default_order.prior, task.default_order.depth_cost
    if cfg.depth_cost is not None:
        require_range(cfg, "depth_cost", 0, 100)
        depth_cost = cfg.depth_cost
    prior = task.find_oracle(prior_name, "--oracle-prior")
    if prior.uses_policy:
        raise UserError(
            f"--oracle-prior needs a fixed oracle, such as phrases, but {prior.name} uses the policy"
        )
    if prior.name != "uniform" and not oracle.uses_policy:
        raise UserError(f"--oracle-prior is for --oracle annealed or coaching, not {oracle.name}")
    if depth_cost and not oracle.uses_policy:
        raise UserError(f"--depth-cost is for --oracle annealed or coaching, not {oracle.name}")
    chosen = {"oracle": name, "oracle_prior": prior.name, "depth_cost": depth_cost}
    record_settings(task.cfg, "criterion", chosen)
    return replace(oracle, prior=None if prior.name == "uniform" else prior, depth_cost=depth_cost)


@register_criterion("coaching_kl", dataclass=CoachingKLConfig)
class CoachingKL(FairseqCriterion):
    def __init__(self, cfg: CoachingKLConfig, task: TreeTask) -> None:
        super().__init__(task)
        if not isinstance(task, TreeTask):
            raise UserError(f"--criterion coaching_kl needs {TREE_TASKS}")
        if cfg.oracle_module:
            import_user_code(cfg.oracle_module, "--oracle-module")
        may_lack_length = not cfg.oracle and task.source_kind == "none"
        name = _oracle_name(cfg, task)
        self.oracle = _oracle_of_flags(name, cfg, task)
        task.chooses_oracle = name == AUTO
        self._last_update = -1
        self.sample_rollin = cfg.rollin_sample
        self.sums_actions = inherited(cfg.sentence_avg, False)
        default = Schedule(*MIDDLE_HALF, "runs", ASSUMED_UPDATES if may_lack_length else None)
        if task.chooses_oracle:
            default = Schedule(*THIRD_QUARTER, "runs", ASSUMED_UPDATES)
        self.beta = Schedule.from_flags(cfg, "anneal", default)
        self.rho = Schedule.from_flags(cfg, "rollin", default)
        if task.chooses_oracle:
            if not (self.beta.start and self.rho.start):
                raise UserError(
                    "--oracle auto compares two orders until annealing starts: "
                    "give --anneal-start with --anneal-end, and --rollin-start with --rollin-end"
                )
            task.precompute_trajectories(task.find_oracle("left_right"))
            schedules = " or ".join(dict.fromkeys(map(str, (self.beta, self.rho))))
            logger.info(f"oracle: auto, whose trials are {schedules}")
        elif self.oracle.uses_policy:
            # While rho is 1, the roll-in is the prior's, which needs no model.
            prior = Imitation(self.oracle).prior
            task.precompute_trajectories(prior)
            logger.info(
                f"oracle: {self.oracle.name}, from {prior.name}; beta falls {self.beta}, and rho {self.rho}"
            )
        else:
            task.precompute_trajectories(self.oracle)
            logger.info(f"oracle: {self.oracle.name}")
            if {self.beta.unit, self.rho.unit} != {"runs"}:
                logger.warning(f"--oracle {self.oracle.name} does not use the policy, so beta and rho stay 1")

    def imitation(self, oracle: Oracle, training: bool) -> Imitation:
        """Validation stands at the schedules' end, so that its losses can be compared across a run."""
        beta = rho = 1.0
        if oracle.uses_policy and self.task.is_choosing_oracle:
            beta = order_contest.MOST_BETA
        elif oracle.uses_policy:
            beta = self.beta.value(self.task) if training and oracle.name != "coaching" else 0.0
            beta = min(beta, order_contest.MOST_BETA) if self.task.chooses_oracle else beta
            rho = self.rho.value(self.task) if training else 0.0
        vocabulary = self.task.trained_symbols("target")
        return Imitation(oracle, beta, rho, self.sample_rollin and training, vocabulary)

    def _turn(self, model: TreeModel, sample: dict[str, Any]) -> tuple[Oracle, dict[str, Any]]:
        """Under --oracle auto: whose turn it is, and the batch for it. The loader's trees are chains."""
        task, update = self.task, current_update()
        left_right = task.find_oracle("left_right")
        if model.training and task.is_choosing_oracle and update != self._last_update:
            self._last_update = update  # under --update-freq, an update has several batches
            remaining = min(self.beta.value(task), self.rho.value(task))
            if remaining == 0 or (remaining < 1 and update % order_contest.UPDATES_BETWEEN_TRIALS == 1):
                task.chosen_oracle = order_contest.winner(task, model, is_last_trial=remaining == 0)
        if task.chosen_oracle == "annealed":
            return self.oracle, {**sample, "trajectories": ()}
        if task.chosen_oracle or not model.training:
            return left_right, sample
        if update % 2 == 0:
            return left_right, order_contest.whole(sample, task, model, left_right)
        prior = Imitation(self.oracle).prior
        return self.oracle, order_contest.with_mark(order_contest.whole(sample, task, model, prior))

    def forward(
        self, model: TreeModel, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        if model.training:
            separate_workers_randomness()
        oracle, sample = self._turn(model, sample) if self.task.chooses_oracle else (self.oracle, sample)
        imitation = self.imitation(oracle, model.training)
        trajectories = (tuple(sample["trajectories"]) or None) if imitation.rho == 1 else None
        sums, *rolled_in = model(sample["net_input"]["src_tokens"], sample["target"], imitation, trajectories)
        actions, depths, spans = model.measure(sample["target"], *rolled_in)
        # A template with no gap leaves no action.
        loss = (sums if self.sums_actions else sums / actions.clamp(min=1)).sum()
        count = sample["nsentences"]
        log = {
            "loss": loss.detach(),
            "ntokens": sample["ntokens"],
            "nsentences": count,
            "sample_size": count,
            "beta": imitation.beta * count,
            "rho": imitation.rho * count,
            "depth": depths.sum(),
            "span": spans.sum(),
            "trees_with_span": (spans > 0).sum(),
        }
        return loss, count, log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        total = add_up(logging_outputs)
        sentences, with_span = total["nsentences"], total["trees_with_span"]
        metrics.log_scalar("loss", total["loss"] / max(sentences, 1) / math.log(2), sentences, round=3)
        for key in ("beta", "rho", "depth"):
            metrics.log_scalar(key, total[key] / max(sentences, 1), sentences, round=3)
        metrics.log_scalar("span", total["span"] / max(with_span, 1), with_span, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
