"""`--criterion scheduled_sampling`: likelihood training on inputs that are partly the model's own."""

import math
from dataclasses import dataclass, field
from typing import Any

from fairseq import metrics, utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from fairseq_coherence.compat.training import current_update
from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.policy.rollout import without_dropout


@dataclass
class ScheduledSamplingConfig(FairseqDataclass):
    schedule_step: float = field(
        default=0.05, metadata={"help": "each rise in the share of the model's own tokens"}
    )
    schedule_max: float = field(default=0.5, metadata={"help": "the highest share"})
    schedule_epochs: int = field(default=5, metadata={"help": "epochs between rises"})
    schedule_updates: int = field(default=0, metadata={"help": "updates between rises, in place of epochs"})


def sampling_probability(cfg: ScheduledSamplingConfig, epoch: int, updates: int) -> float:
    """Appendix A.3. It depends on the counts alone, so a resumed run takes it up where it was."""
    rises = updates // cfg.schedule_updates if cfg.schedule_updates else (epoch - 1) // cfg.schedule_epochs
    return min(cfg.schedule_max, rises * cfg.schedule_step)


@register_criterion("scheduled_sampling", dataclass=ScheduledSamplingConfig)
class ScheduledSamplingCriterion(FairseqCriterion):
    def __init__(self, cfg: ScheduledSamplingConfig, task: Any) -> None:
        if getattr(task, "name", None) != "recipe_generation":
            raise UserError("--criterion scheduled_sampling needs --task recipe_generation")
        super().__init__(task)
        require_range(cfg, "schedule_step", 0, 1)
        require_range(cfg, "schedule_max", 0, 1)
        require_range(cfg, "schedule_epochs", 1)
        require_range(cfg, "schedule_updates", 0)
        self.cfg = cfg

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        policy = LeftToRightPolicy(model, sample, self.task.target_dictionary)
        probability = sampling_probability(self.cfg, self.task.epoch, current_update())
        inputs = None
        if model.training and probability:  # validation is plain likelihood, so that epochs can be compared
            with without_dropout(model):
                inputs = policy.mix_in_own_tokens(probability)
        loss, tokens = policy.likelihood_loss(inputs)
        log = {
            "loss": loss.detach(),
            "ntokens": tokens,
            "sample_size": tokens,
            "nsentences": len(sample["id"]),
        }
        return loss, tokens, {**log, "own_tokens": probability * tokens} if model.training else log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        total = add_up(logging_outputs)
        tokens = total["ntokens"]
        metrics.log_scalar("loss", total["loss"] / (tokens or 1) / math.log(2), tokens, round=3)
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["loss"].avg))
        if "own_tokens" in total:
            metrics.log_scalar("own_tokens", total["own_tokens"] / (tokens or 1), tokens, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
