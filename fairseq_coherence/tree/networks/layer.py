"""One transformer layer, with layer normalisation before each block."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_MANY_ROWS = 4  # from here on, two batched products beat the CPU's fused attention, which loops over heads


class StackSizes(NamedTuple):
    dim: int
    inner: int
    layers: int
    heads: int


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Attention for cached decoding, on (rows, heads, length, head dim). `bias` is added to the scores."""
    if len(queries) >= _MANY_ROWS and queries.is_cpu and queries.dtype == torch.float32:
        scores = torch.add(bias, queries @ keys.transpose(2, 3), alpha=queries.size(3) ** -0.5)
        return scores.softmax(3) @ values
    return F.scaled_dot_product_attention(queries, keys, values, bias.type_as(queries))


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
        x = x + F.dropout(self.self_output(attended), drop)
        if self.has_source:
            attended = attend_source(self.source_query(self.source_norm(x)).unflatten(-1, (self.heads, -1)))
            x = x + F.dropout(self.source_output(attended), drop)
        return x + F.dropout(self.inner_output(self.inner_input(self.inner_norm(x)).relu_()), drop)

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
