"""The transformer policy."""

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fairseq_coherence.tree.networks.base import EncodedSource, TreeEmbedding, TreeNetwork, TreeOptions
from fairseq_coherence.tree.networks.cache import TransformerReader
from fairseq_coherence.tree.networks.layer import Layer, StackSizes
from fairseq_coherence.tree.structure import PAD
from fairseq_coherence.tree.trajectories import SlotColumns


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """Sinusoidal encodings of `positions`: (..., dim) in float32."""
    half = (dim + 1) // 2
    angles = positions[..., None] * torch.exp(
        torch.arange(half, device=positions.device) * -math.log(1e4) / half
    )
    return torch.cat([angles.sin(), angles.cos()], -1)[..., :dim]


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
                self.embedding if shared else TreeEmbedding(options.source_vocabulary, encoder.dim)
            )
            self.add_module("encoder_layers", nn.ModuleList(Layer(encoder) for _ in range(encoder.layers)))
            self.encoder_norm = nn.LayerNorm(encoder.dim)
        self.add_module("layers", nn.ModuleList(Layer(decoder, source_dim) for _ in range(decoder.layers)))
        self.norm = nn.LayerNorm(decoder.dim)

    def encode(self, source: Tensor) -> EncodedSource:
        """The source's mask, then each layer's keys and values (batch, 2, heads, length, head dim)."""
        if self.options.source == "none":
            return EncodedSource(len(source))
        if self.options.source == "bag":
            # Sorted, so that a bag gives the same sums in any order.
            source = self.source_embedding.known(source).sort(1, descending=True).values
        x = self.source_embedding(source)
        if self.options.source == "sequence":
            x = x + sinusoids(torch.arange(x.size(1), device=x.device), x.size(2)).to(x.dtype)
        mask = (source != PAD)[:, None, None]
        drop = self.options.dropout * self.training
        x = F.dropout(x, drop)
        for layer in self.encoder_layers:
            x = layer.whole(x, mask, None, drop)
        x = self.encoder_norm(x)
        memories = (layer.source_input(x).unflatten(2, (2, layer.heads, -1)) for layer in self.layers)
        return EncodedSource(len(source), (mask, *(memory.permute(0, 2, 3, 1, 4) for memory in memories)))

    def embed_slots(self, slots: SlotColumns) -> Tensor:
        x = super().embed_slots(slots)
        return x if self.options.tree_encoding else x + sinusoids(slots.step, x.size(-1)).to(x.dtype)

    def forward(self, encoded: EncodedSource, slots: Tensor) -> Tensor:
        columns = SlotColumns.of(slots)
        # The slots of a level hold only words of earlier levels, so they may see each other.
        depth = columns.depth
        mask = depth[:, None, None, :] <= depth[:, None, :, None] if self.options.level_parallel else None
        drop = self.options.dropout * self.training
        x = F.dropout(self.embed_slots(columns), drop)
        for number, layer in enumerate(self.layers, start=1):
            source = (encoded.tensors[0], encoded.tensors[number]) if encoded.tensors else None
            x = layer.whole(x, mask, source, drop)
        return self.norm(x)

    def reader(self, encoded: EncodedSource) -> TransformerReader:
        return TransformerReader(self, encoded)
