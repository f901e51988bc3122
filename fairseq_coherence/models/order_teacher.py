"""`--arch order_teacher`"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import nn

from fairseq_coherence.errors import UserError, flag, require_range
from fairseq_coherence.flags import option, switch


@dataclass
class OrderTeacherConfig(FairseqDataclass):
    encoder_embed_dim: int = field(default=100, metadata={"help": "size of the word embeddings"})
    encoder_hidden_size: int = field(default=100, metadata={"help": "size of the GRU over sentences"})
    dropout: float = field(default=0.3, metadata={"help": "dropout on each sentence's pooled words"})
    plan: str = option(
        "on", "on or off: a small next-step teacher also learns which words a text should have"
    )


@register_model("order_teacher", dataclass=OrderTeacherConfig)
class OrderTeacherModel(BaseFairseqModel):
    def __init__(self, network: nn.Module, objective: Callable[..., Any] | None) -> None:
        super().__init__()
        self.network = network
        self.objective = objective

    @classmethod
    def build_model(cls, cfg: OrderTeacherConfig, task: Any) -> "OrderTeacherModel":
        if getattr(task, "name", None) != "sentence_order":
            raise UserError("--arch order_teacher needs --task sentence_order")
        require_range(cfg, "encoder_embed_dim", 1)
        require_range(cfg, "encoder_hidden_size", 1)
        require_range(cfg, "dropout", 0, 1)
        sizes = cfg.encoder_embed_dim, cfg.encoder_hidden_size, cfg.dropout
        for name in () if task.kind.has_sizes else ("encoder_embed_dim", "encoder_hidden_size", "dropout"):
            if getattr(cfg, name) != getattr(OrderTeacherConfig, name):
                raise UserError(f"{flag(name)} has no effect on a teacher with --pair-encoder")
        network = task.kind.build_network(sizes)
        if not switch(cfg, "plan"):
            if getattr(network, "plan", None) is None:
                raise UserError(
                    "--plan off is for --order next_step with no pretrained encoder: leave it out"
                )
            network.plan = None
        return cls(network, task.kind.objective())

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """A next-step teacher gives its loss in one call, which is what distributed training wraps."""
        if self.objective:
            return self.objective(self.network, *inputs, **options)
        return self.network(*inputs, **options)

    def upgrade_state_dict_named(self, state_dict: dict[str, Any], name: str) -> None:
        """Fine-tuning an encoder may start from a teacher that kept it frozen, and so did not store it."""
        encoder = {key: value for key, value in self.state_dict().items() if ".finetuned." in key}
        if encoder.keys().isdisjoint(state_dict):
            state_dict.update(encoder)
