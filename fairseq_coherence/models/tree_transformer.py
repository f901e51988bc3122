"""--arch tree_transformer and --arch tree_transformer_iwslt_de_en"""

from dataclasses import dataclass
from typing import Any

from fairseq.models import register_model

from fairseq_coherence.errors import UserError
from fairseq_coherence.flags import option
from fairseq_coherence.models.tree_base import (
    TreeModel,
    TreeModelConfig,
    require_positive,
    tree_options,
)
from fairseq_coherence.tree.networks.transformer import StackSizes, TreeTransformer


@dataclass
class TreeTransformerConfig(TreeModelConfig):
    encoder_embed_dim: int = option(256, "width of the encoder")
    encoder_ffn_embed_dim: int = option(1024, "inner width of the encoder's feed-forward blocks")
    encoder_layers: int = option(4, "number of encoder layers")
    encoder_attention_heads: int = option(4, "number of attention heads in the encoder")
    decoder_embed_dim: int = option(256, "width of the decoder")
    decoder_ffn_embed_dim: int = option(1024, "inner width of the decoder's feed-forward blocks")
    decoder_layers: int = option(4, "number of decoder layers")
    decoder_attention_heads: int = option(4, "number of attention heads in the decoder")
    tree_encoding: str = option("on", "on or off: encode a slot's path from the root, not its step")


@dataclass
class TreeTransformerIwsltConfig(TreeTransformerConfig):
    """The paper's transformer."""

    slot_context: str = option("off", "on or off: also show each slot the nearest word on either side")


def stack_sizes(cfg: TreeTransformerConfig, side: str) -> StackSizes:
    names = [f"{side}_{name}" for name in ("embed_dim", "ffn_embed_dim", "layers", "attention_heads")]
    require_positive(cfg, *names)
    sizes = StackSizes(*(getattr(cfg, name) for name in names))
    if sizes.dim % sizes.heads:
        raise UserError(
            f"--{side}-embed-dim {sizes.dim} must be a multiple of --{side}-attention-heads {sizes.heads}"
        )
    return sizes


@register_model("tree_transformer", dataclass=TreeTransformerConfig)
class TreeTransformerModel(TreeModel):
    @classmethod
    def build_model(cls, cfg: TreeTransformerConfig, task: Any) -> "TreeTransformerModel":
        encoder, decoder = stack_sizes(cfg, "encoder"), stack_sizes(cfg, "decoder")
        return cls(
            TreeTransformer(tree_options(cfg, task, encoder.dim == decoder.dim), encoder, decoder), cfg
        )


@register_model("tree_transformer_iwslt_de_en", dataclass=TreeTransformerIwsltConfig)
class TreeTransformerIwsltModel(TreeTransformerModel):
    pass
