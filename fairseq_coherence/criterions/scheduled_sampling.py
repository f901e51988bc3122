"""`--criterion scheduled_sampling`: likelihood training on inputs that are partly the model's own."""

import math
from dataclasses import dataclass, field
from typing import Any

from fairseq import metrics, utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor

from fairseq_coherence.compat.training import current_update
from fairseq_coherence.criterions.logs import add_up
from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.flags import inherited
from fairseq_coherence.policy.rollout import without_dropout
from fairseq_coherence.tasks.generation_base import GenerationTask


@dataclass
class ScheduledSamplingConfig(FairseqDataclass):
    schedule_step: float = field(
        default=0.05, metadata={"help": "each rise in the share of the model's own tokens"}
    )
    schedule_max: float = field(default=0.5, metadata={"help": "the highest share"})
    schedule_epochs: int = field(default=5, metadata={"help": "epochs between rises"})
    schedule_updates: int = field(default=0, metadata={"help": "updates between rises, in place of epochs"})
    sentence_avg: bool = II("optimization.sentence_avg")


def sampling_probability(cfg: ScheduledSamplingConfig, epoch: int, updates: int) -> float:
    """Appendix A.3. It depends on the counts alone, so a resumed run takes it up where it was."""
    rises = updates // cfg.schedule_updates if cfg.schedule_updates else (epoch - 1) // cfg.schedule_epochs
    return min(cfg.schedule_max, rises * cfg.schedule_step)


@register_criterion("scheduled_sampling", dataclass=ScheduledSamplingConfig)
class ScheduledSamplingCriterion(FairseqCriterion):
    def __init__(self, cfg: ScheduledSamplingConfig, task: Any) -> None:
        if not isinstance(task, GenerationTask):
            raise UserError(
                "--criterion scheduled_sampling needs --task recipe_generation or document_generation"
            )
        super().__init__(task)
        require_range(cfg, "schedule_step", 0, 1)
        require_range(cfg, "schedule_max", 0, 1)
        require_range(cfg, "schedule_epochs", 1)
        require_range(cfg, "schedule_updates", 0)
        self.cfg = cfg

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        policy = self.task.rollout_policy(model, sample)
        probability = sampling_probability(self.cfg, self.task.epoch, current_update())
        inputs = None
        if model.training and probability:  # validation is plain likelihood, so that epochs can be compared
            with without_dropout(model):
                inputs = policy.mix_in_own_tokens(probability)
        loss, tokens = policy.likelihood_loss(inputs)
        texts = len(sample["id"])
        size = texts if inherited(self.cfg.sentence_avg, False) else tokens
        log = {"loss": loss.detach(), "ntokens": tokens, "sample_size": size, "nsentences": texts}
        return loss, size, {**log, "own_tokens": probability * tokens} if model.training else log

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict[str, Any]]) -> None:
        total = add_up(logging_outputs)
        tokens, size, bits = total["ntokens"], total["sample_size"], total["loss"] / math.log(2)
        metrics.log_scalar("loss", bits / (size or 1), size, round=3)
        per_token = "loss" if size == tokens else "nll_loss"  # as fairseq's cross_entropy logs them
        if size != tokens:
            metrics.log_scalar(per_token, bits / tokens, tokens, round=3)
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters[per_token].avg))
        if "own_tokens" in total:
            metrics.log_scalar("own_tokens", total["own_tokens"] / (tokens or 1), tokens, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
