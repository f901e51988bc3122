"""--criterion coaching_kl: imitate an oracle over a tree's valid actions (Welleck et al. 2019)."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any, Optional

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from fairseq_coherence.compat.training import current_update, separate_workers_randomness
from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.flags import inherited, option
from fairseq_coherence.models.tree_base import TREE_TASKS
from fairseq_coherence.tasks.tree_base import TreeTask
from fairseq_coherence.tree.slots.imitation import Imitation, linear_decay
from fairseq_coherence.user_code import import_user_code

logger = logging.getLogger(__name__)

Updates = Optional[int]  # noqa: UP045  (fairseq cannot parse `int | None`)


@dataclass
class CoachingKLConfig(FairseqDataclass):
    oracle: str = option(
        "annealed",
        "left_right, uniform, balanced, phrases, coaching, annealed, or a name given to register_oracle",
    )
    oracle_prior: str = option("uniform", "the fixed oracle from which annealing and the roll-in start")
    depth_cost: float = option(
        0.0, "nats that coaching takes from a word for each place off its span's middle, for shallower trees"
    )
    oracle_module: str = option("", "a Python file or module that calls register_oracle")
    anneal_start: Updates = option(None, "the update at which beta starts to fall from 1")
    anneal_end: Updates = option(None, "the update at which beta reaches 0")
    rollin_start: Updates = option(None, "the update at which rho starts to fall from 1")
    rollin_end: Updates = option(None, "the update at which rho reaches 0")
    anneal_start_epoch: int = option(20, "without --anneal-end: beta starts to fall after this many epochs")
    anneal_end_epoch: int = option(40, "without --anneal-end: beta is 0 after this many epochs")
    rollin_start_epoch: int = option(0, "without --rollin-end: rho starts to fall after this many epochs")
    rollin_end_epoch: int = option(100, "without --rollin-end: rho is 0 after this many epochs")
    rollin_sample: bool = option(
        False, "the policy rolls in by sampling a valid word, not by taking its best"
    )
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass(frozen=True)
class Schedule:
    start: int
    end: int
    in_updates: bool

    @classmethod
    def from_flags(cls, cfg: CoachingKLConfig, name: str) -> "Schedule":
        start, end = getattr(cfg, f"{name}_start"), getattr(cfg, f"{name}_end")
        if start is not None and end is None:
            raise UserError(f"--{name}-start needs --{name}-end")
        unit = "-epoch" if end is None else ""
        if end is None:
            start, end = getattr(cfg, f"{name}_start_epoch"), getattr(cfg, f"{name}_end_epoch")
        if not 0 <= (start or 0) <= end:
            raise UserError(f"--{name}-start{unit} must be from 0 to --{name}-end{unit} ({end})")
        return cls(start or 0, end, in_updates=not unit)

    def value(self, task: TreeTask) -> float:
        return linear_decay(current_update() if self.in_updates else task.epoch - 1, self.start, self.end)


@register_criterion("coaching_kl", dataclass=CoachingKLConfig)
class CoachingKL(FairseqCriterion):
    def __init__(self, cfg: CoachingKLConfig, task: TreeTask) -> None:
        super().__init__(task)
        if not isinstance(task, TreeTask):
            raise UserError(f"--criterion coaching_kl needs {TREE_TASKS}")
        if cfg.oracle_module:
            import_user_code(cfg.oracle_module, "--oracle-module")
        oracle, prior = task.find_oracle(cfg.oracle), task.find_oracle(cfg.oracle_prior, "--oracle-prior")
        if prior.uses_policy:
            raise UserError(
                f"--oracle-prior needs a fixed oracle, such as phrases, but {prior.name} uses the policy"
            )
        if prior.name != "uniform" and not oracle.uses_policy:
            raise UserError(f"--oracle-prior is for --oracle annealed or coaching, not {oracle.name}")
        require_range(cfg, "depth_cost", 0, 100)
        if cfg.depth_cost and not oracle.uses_policy:
            raise UserError(f"--depth-cost is for --oracle annealed or coaching, not {oracle.name}")
        self.oracle = replace(
            oracle, prior=None if prior.name == "uniform" else prior, depth_cost=cfg.depth_cost
        )
        self.sample_rollin, self.sums_actions = cfg.rollin_sample, inherited(cfg.sentence_avg, False)
        self.beta, self.rho = Schedule.from_flags(cfg, "anneal"), Schedule.from_flags(cfg, "rollin")
        if not self.oracle.uses_policy and (self.beta.in_updates or self.rho.in_updates):
            logger.warning(f"--oracle {cfg.oracle} does not use the policy, so beta and rho stay 1")
        # While rho is 1, the roll-in of any oracle that uses the policy is its prior's.
        task.precompute_trajectories(prior if oracle.uses_policy else oracle)

    def imitation(self, training: bool) -> Imitation:
        """Validation stands at the schedules' end, so that its losses can be compared across a run."""
        beta = rho = 1.0
        if self.oracle.uses_policy:
            beta = self.beta.value(self.task) if training and self.oracle.name != "coaching" else 0.0
            rho = self.rho.value(self.task) if training else 0.0
        return Imitation(
            self.oracle, beta, rho, self.sample_rollin and training, self.task.trained_symbols("target")
        )

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        imitation = self.imitation(model.training)
        if model.training:
            separate_workers_randomness()
        trajectories = tuple(sample["trajectories"]) if imitation.rho == 1 else None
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
