"""The transformer policy, with layer normalisation before each block."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_coherence.tree.networks.base import Encoded, TreeNetwork, TreeOptions, WordEmbedding, dropout
from fairseq_coherence.tree.networks.cache import TransformerReader
from fairseq_coherence.tree.structure import PAD
from fairseq_coherence.tree.trajectories import SlotColumns


class StackSizes(NamedTuple):
    dim: int
    inner: int
    layers: int
    heads: int


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """(..., dim) in float32."""
    half = (dim + 1) // 2
    angles = positions[..., None] * torch.exp(
        torch.arange(half, device=positions.device) * -math.log(1e4) / half
    )
    return torch.cat([angles.sin(), angles.cos()], -1)[..., :dim]


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Layer(nn.Module):
    """Self-attention, attention to a source of width `source_dim` if there is one, and a feed-forward block.

    The caller supplies the attention itself, so the full pass and the cached one share this code.
    """

    def __init__(self, sizes: StackSizes, source_dim: int | None = None) -> None:
        super().__init__()
        dim, self.heads = sizes.dim, sizes.heads
        self.self_norm = nn.LayerNorm(dim)
        self.self_input = _linear(dim, 3 * dim)
        self.self_output = _linear(dim, dim)
        self.has_source = source_dim is not None
        if source_dim is not None:
            self.source_norm = nn.LayerNorm(dim)
            self.source_query = _linear(dim, dim, 0.5**0.5)
            self.source_input = _linear(source_dim, 2 * dim)
            self.source_output = _linear(dim, dim)
        self.inner_norm = nn.LayerNorm(dim)
        self.inner_input = nn.Linear(dim, sizes.inner)
        self.inner_output = nn.Linear(sizes.inner, dim)

    def forward(
        self,
        x: Tensor,
        attend_self: Callable[[Tensor], Tensor],
        attend_source: Callable[[Tensor], Tensor],
        drop: float,
    ) -> Tensor:
        """`attend_self` takes (..., 3, heads, head dim) and `attend_source` (..., heads, head dim)."""
        attended = attend_self(self.self_input(self.self_norm(x)).unflatten(-1, (3, self.heads, -1)))
        x = x + dropout(self.self_output(attended), drop, True)
        if self.has_source:
            attended = attend_source(self.source_query(self.source_norm(x)).unflatten(-1, (self.heads, -1)))
            x = x + dropout(self.source_output(attended), drop, True)
        return x + dropout(self.inner_output(self.inner_input(self.inner_norm(x)).relu_()), drop, True)

    def whole(
        self, x: Tensor, mask: Tensor | None, source: tuple[Tensor, Tensor] | None, drop: float
    ) -> Tensor:
        """On (batch, steps, dim). No mask means a causal one. `source` is a mask, and keys with values."""

        def attend_self(inputs: Tensor) -> Tensor:
            queries, keys, values = (part.transpose(1, 2) for part in inputs.unbind(2))
            heads = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=mask is None)
            return heads.transpose(1, 2).flatten(2)

        def attend_source(queries: Tensor) -> Tensor:
            assert source is not None
            keys, values = source[1].unbind(1)
            heads = F.scaled_dot_product_attention(queries.transpose(1, 2), keys, values, source[0])
            return heads.transpose(1, 2).flatten(2)

        return self(x, attend_self, attend_source, drop)


class TreeTransformer(TreeNetwork):
    if TYPE_CHECKING:
        layers: list[Layer]
        encoder_layers: list[Layer]

    def __init__(self, options: TreeOptions, encoder: StackSizes, decoder: StackSizes) -> None:
        super().__init__(options, decoder.dim)
        self.sizes = decoder
        source_dim = None if options.source == "none" else encoder.dim
        if source_dim is not None:
            shared = options.share_source_embedding
            self.source_embedding = (
                self.embedding if shared else WordEmbedding(options.source_vocabulary, encoder.dim)
            )
            self.add_module("encoder_layers", nn.ModuleList(Layer(encoder) for _ in range(encoder.layers)))
            self.encoder_norm = nn.LayerNorm(encoder.dim)
        self.add_module("layers", nn.ModuleList(Layer(decoder, source_dim) for _ in range(decoder.layers)))
        self.norm = nn.LayerNorm(decoder.dim)

    def encode(self, source: Tensor) -> Encoded:
        """The source's mask, then each layer's keys and values (batch, 2, heads, length, head dim)."""
        if self.options.source == "none":
            return Encoded(len(source))
        if self.options.source == "bag":
            source = (
                self.source_embedding.known(source).sort(1, descending=True).values
            )  # the same sums in any order
        x = self.source_embedding(source)
        if self.options.source == "sequence":
            x = x + sinusoids(torch.arange(x.size(1), device=x.device), x.size(2)).to(x.dtype)
        mask = (source != PAD)[:, None, None]
        drop = self.options.dropout * self.training
        x = dropout(x, drop, True)
        for layer in self.encoder_layers:
            x = layer.whole(x, mask, None, drop)
        x = self.encoder_norm(x)
        memories = (layer.source_input(x).unflatten(2, (2, layer.heads, -1)) for layer in self.layers)
        return Encoded(len(source), (mask, *(memory.permute(0, 2, 3, 1, 4) for memory in memories)))

    def embed_slots(self, slots: SlotColumns) -> Tensor:
        x = super().embed_slots(slots)
        return x if self.options.tree_encoding else x + sinusoids(slots.step, x.size(-1)).to(x.dtype)

    def forward(self, encoded: Encoded, slots: Tensor) -> Tensor:
        columns = SlotColumns.of(slots)
        # The slots of a level hold only words of earlier levels, so they may see each other.
        depth = columns.depth
        mask = depth[:, None, None, :] <= depth[:, None, :, None] if self.options.level_parallel else None
        drop = self.options.dropout * self.training
        x = dropout(self.embed_slots(columns), drop, True)
        for number, layer in enumerate(self.layers, start=1):
            source = (encoded.tensors[0], encoded.tensors[number]) if encoded.tensors else None
            x = layer.whole(x, mask, source, drop)
        return self.norm(x)

    def reader(self, encoded: Encoded) -> TransformerReader:
        return TransformerReader(self, encoded)
