"""`--arch order_teacher`"""

from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from fairseq_coherence.errors import UserError, require_range
from fairseq_coherence.teachers.network import Documents, OrderEncoder


@dataclass
class OrderTeacherConfig(FairseqDataclass):
    encoder_embed_dim: int = field(default=100, metadata={"help": "size of the word embeddings"})
    encoder_hidden_size: int = field(default=100, metadata={"help": "size of the GRU over sentences"})
    dropout: float = field(default=0.3, metadata={"help": "dropout between the bags of words and the GRU"})


@register_model("order_teacher", dataclass=OrderTeacherConfig)
class OrderTeacherModel(BaseFairseqModel):
    def __init__(self, network: OrderEncoder) -> None:
        super().__init__()
        self.network = network

    @classmethod
    def build_model(cls, cfg: OrderTeacherConfig, task: Any) -> "OrderTeacherModel":
        if getattr(task, "name", None) != "sentence_order":
            raise UserError("--arch order_teacher needs --task sentence_order")
        require_range(cfg, "encoder_embed_dim", 1)
        require_range(cfg, "encoder_hidden_size", 1)
        require_range(cfg, "dropout", 0, 1)
        words = len(task.target_dictionary)
        return cls(OrderEncoder(words, cfg.encoder_embed_dim, cfg.encoder_hidden_size, cfg.dropout))

    def forward(self, documents: Documents, readings: Tensor, kept: Tensor | None = None) -> Tensor:
        return self.network(documents, readings, kept)
