"""--arch tree_lstm"""

from dataclasses import dataclass
from typing import Any

from fairseq.models import register_model

from fairseq_coherence.errors import UserError
from fairseq_coherence.flags import option, switch
from fairseq_coherence.models.tree_base import (
    TreeModel,
    TreeModelConfig,
    require_positive,
    tree_options,
)
from fairseq_coherence.tree.networks.lstm import TreeLSTM


@dataclass
class TreeLSTMConfig(TreeModelConfig):
    decoder_embed_dim: int = option(300, "width of the word embedding")
    decoder_hidden_size: int = option(1024, "width of the LSTM")
    decoder_layers: int = option(2, "number of LSTM layers")
    bag_attention: str = option("off", "on or off: in reordering, each slot attends to the unused words")


@register_model("tree_lstm", dataclass=TreeLSTMConfig)
class TreeLSTMModel(TreeModel):
    @classmethod
    def build_model(cls, cfg: TreeLSTMConfig, task: Any) -> "TreeLSTMModel":
        require_positive(cfg, "decoder_embed_dim", "decoder_hidden_size", "decoder_layers")
        options = tree_options(cfg, task)
        if options.level_parallel:
            raise UserError(
                "--level-parallel on needs --arch tree_transformer: an LSTM reads one slot at a time"
            )
        sizes = cfg.decoder_embed_dim, cfg.decoder_hidden_size, cfg.decoder_layers
        return cls(TreeLSTM(options, *sizes, switch(cfg, "bag_attention")), cfg)
