"""Cached decoding for the transformer policy.

All hypotheses of an input append their keys and values to one pool. A hypothesis's state is the set of
entries that it may see, as the bits of an integer. So a beam is never reordered or copied, hypotheses
may be of different lengths, and one pass can read a whole level.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.networks.base import Encoded, Request
from fairseq_coherence.tree.trajectories import SlotColumns, slot_row

if TYPE_CHECKING:
    from fairseq_coherence.tree.networks.transformer import TreeTransformer

_SPARE_ENTRIES = 16
_MANY_POOLS = 4  # from here on, two batched products beat the CPU's fused attention, which loops over heads
_DROP_FINISHED_BELOW = 0.7  # of the pools; dropping them copies the others


class _Layout(NamedTuple):
    """Where the slots of one pass lie, in the pools and in a grid of (pools, width) queries."""

    pools: Tensor  # (slots,)
    entries: Tensor  # (slots,)
    cells: Tensor | None  # (slots,), or None if the slots fill the grid
    mask: Tensor  # (pools, 1, width, entries), to be added to the attention scores


class TransformerReader:
    reads_many = True

    def __init__(self, network: "TreeTransformer", encoded: Encoded) -> None:
        self.network = network
        self.source_mask = torch.zeros(encoded.size)  # to be added to the attention scores
        if encoded.tensors:
            self.source_mask = encoded.tensors[0].to(encoded.tensors[1].dtype).log()
        # For each layer, like the caches: (2, pools, heads, entries, head dim), keys first.
        self.sources = [memory.transpose(0, 1).contiguous() for memory in encoded.tensors[1:]]
        self.pool_of = {row: row for row in range(encoded.size)}
        self.filled = [0] * encoded.size
        self.caches: dict[int, Tensor] = {}

    def read(self, requests: Sequence[Request]) -> tuple[Tensor, Sequence[Any]]:
        self._drop_finished(requests)
        rows, views, states = self._append(requests)
        weight = self.network.embedding.weight
        table = np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1)
        width = 1 + int(table[:, 2].max())
        table[:, 2] += table[:, 0] * width
        cells = table[:, 2].tolist()
        columns = torch.from_numpy(table).to(weight.device).unbind(1)
        mask = torch.from_numpy(self._mask(cells, views, width)).to(weight.device, weight.dtype)
        full = len(cells) == len(self.filled) * width
        layout = _Layout(columns[0], columns[1], None if full else columns[2], mask)

        x = self.network.embed_slots(SlotColumns(*columns[3:]))
        for number, layer in enumerate(self.network.layers):
            attend_self = partial(self._attend_self, number, layout)
            x = layer.forward(x, attend_self, partial(self._attend_source, number, layout), 0.0)
        return self.network.norm(x), states

    def _append(self, requests: Sequence[Request]) -> tuple[list[tuple[int, ...]], list[int], list[int]]:
        """Each slot's (pool, entry, column, *inputs) and visible entries, and each request's state."""
        rows, views, states = [], [], []
        level_parallel, filled, started = self.network.options.level_parallel, self.filled, self.filled.copy()
        for row, state, tree, start, stop in requests:
            pool, view = self.pool_of[row], state or 0
            entry, unseen = filled[pool], 0
            for step in range(start, stop):
                rows.append((pool, entry, entry - started[pool]) + slot_row(tree, step))
                view |= 1 << entry
                entry, unseen = entry + 1, unseen + 1
                if (
                    not level_parallel
                    or step + 1 == stop
                    or tree.slots[step + 1].depth > tree.slots[step].depth
                ):
                    views += [view] * unseen
                    unseen = 0
            filled[pool] = entry
            states.append(view)
        return rows, views, states

    def _mask(self, cells: list[int], views: list[int], width: int) -> np.ndarray:
        entries = max(self.filled)
        size = (entries + 7) // 8
        grid = [(1).to_bytes(size, "little")] * (len(self.filled) * width)  # an empty cell must see something
        for cell, view in zip(cells, views, strict=True):
            grid[cell] = view.to_bytes(size, "little")
        packed = np.frombuffer(b"".join(grid), dtype=np.uint8).reshape(len(self.filled), 1, width, size)
        visible = np.unpackbits(packed, axis=3, count=entries, bitorder="little")
        return np.array([-np.inf, 0], dtype=np.float32).take(visible)

    def _attend_self(self, layer: int, layout: _Layout, inputs: Tensor) -> Tensor:
        entries = layout.mask.size(3)
        cache = self.caches.get(layer)
        if cache is None or cache.size(3) < entries:
            _, _, heads, head_dim = inputs.shape
            larger = inputs.new_zeros(2, len(self.filled), heads, entries * 3 // 2 + _SPARE_ENTRIES, head_dim)
            if cache is not None:
                larger[:, :, :, : cache.size(3)] = cache
            cache = self.caches[layer] = larger
        cache[:, layout.pools, :, layout.entries] = inputs[:, 1:]
        return _attend(inputs[:, 0], cache.narrow(3, 0, entries), layout.mask, layout)

    def _attend_source(self, layer: int, layout: _Layout, queries: Tensor) -> Tensor:
        return _attend(queries, self.sources[layer], self.source_mask, layout)

    def _drop_finished(self, requests: Sequence[Request]) -> None:
        rows = sorted({request.row for request in requests})
        if len(rows) >= _DROP_FINISHED_BELOW * len(self.filled):
            return
        kept = [self.pool_of[row] for row in rows]
        index = torch.tensor(kept, device=self.network.embedding.weight.device)
        self.source_mask = self.source_mask.to(index.device).index_select(0, index)
        self.sources = [memory.index_select(1, index) for memory in self.sources]
        self.caches = {layer: cache.index_select(1, index) for layer, cache in self.caches.items()}
        self.filled = [self.filled[pool] for pool in kept]
        self.pool_of = {row: pool for pool, row in enumerate(rows)}


def _attend(queries: Tensor, memory: Tensor, mask: Tensor, layout: _Layout) -> Tensor:
    """(slots, dim), from queries (slots, heads, head dim) and memory (2, pools, heads, entries, head dim)."""
    pools, _, width, _ = layout.mask.shape
    if layout.cells is not None:
        queries = queries.new_zeros(pools * width, *queries.shape[1:]).index_copy_(0, layout.cells, queries)
    queries, (keys, values) = queries.unflatten(0, (pools, width)).transpose(1, 2), memory.unbind(0)
    if pools >= _MANY_POOLS and queries.is_cpu and queries.dtype == torch.float32:
        scores = torch.add(mask, queries @ keys.transpose(2, 3), alpha=queries.size(3) ** -0.5)
        heads = scores.softmax(3) @ values
    else:
        heads = F.scaled_dot_product_attention(queries, keys, values, mask)
    attended = heads.transpose(1, 2).reshape(pools * width, -1)
    return attended if layout.cells is None else attended.index_select(0, layout.cells)
