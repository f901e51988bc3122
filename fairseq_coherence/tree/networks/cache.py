"""Cached decoding for the transformer policy.

All hypotheses of an input append their keys and values to one pool. A hypothesis's state is the set of
entries that it may see, as the bits of an integer. So a beam is never reordered or copied, hypotheses
may be of different lengths, and one pass can read a whole level.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.networks.base import EncodedSource, SlotRange, TreeEmbedding, TreeOptions
from fairseq_coherence.tree.networks.layer import Layer, attend
from fairseq_coherence.tree.trajectories import SlotColumns, slot_row

_SPARE_ENTRIES = 16
_DROP_FINISHED_BELOW = 0.7  # of the pools; dropping them copies the others
# (256, 8): each byte's bits, the lowest first, as terms to add to attention scores.
_MASK_OF_BYTE = (torch.arange(256)[:, None] >> torch.arange(8) & 1).log()


class LayeredDecoder(Protocol):
    """What the reader needs of a network."""

    options: TreeOptions
    embedding: TreeEmbedding
    layers: list[Layer]
    norm: nn.LayerNorm

    def embed_slots(self, slots: SlotColumns) -> Tensor: ...


class _Layout(NamedTuple):
    """Where the slots of one pass lie, in the pools and in a grid of (pools, width) queries."""

    pools: Tensor  # (slots,)
    entries: Tensor  # (slots,)
    cells: Tensor | None  # (slots,), or None if the slots fill the grid
    mask: Tensor  # (pools, 1, width, entries), to be added to the attention scores


class TransformerReader:
    reads_many = True

    def __init__(self, network: LayeredDecoder, encoded: EncodedSource) -> None:
        self.network, weight = network, network.embedding.weight
        self.device = weight.device
        self.mask_of_byte = to_device(_MASK_OF_BYTE, weight.device, weight.dtype)
        self.source_mask = weight.new_zeros(encoded.size)  # to be added to the attention scores
        if encoded.tensors:
            self.source_mask = encoded.tensors[0].to(encoded.tensors[1].dtype).log()
        # For each layer, like the caches: (2, pools, heads, entries, head dim), keys first.
        self.sources = [memory.transpose(0, 1).contiguous() for memory in encoded.tensors[1:]]
        self.pool_of = {row: row for row in range(encoded.size)}
        self.filled = [0] * encoded.size
        self.caches: dict[int, Tensor] = {}

    def read(self, requests: Sequence[SlotRange]) -> tuple[Tensor, Sequence[Any]]:
        self._drop_finished(requests)
        rows, visible, states = self._append(requests)
        layout, slots = self._lay_out(rows, visible)
        x = self.network.embed_slots(slots)
        for number, layer in enumerate(self.network.layers):
            attend_self = partial(self._attend_self, number, layout)
            x = layer.forward(x, attend_self, partial(self._attend_source, number, layout), 0.0)
        return self.network.norm(x), states

    def _append(self, requests: Sequence[SlotRange]) -> tuple[list[tuple[int, ...]], list[int], list[int]]:
        """Give each slot the next entry of its input's pool.

        Returns:
            rows: for each slot, its pool, its entry, its column in the grid of queries, and its `SlotColumns`
            visible: for each slot, the entries that it attends to, as bits
            states: for each request, the entries that its later slots will see
        """
        rows, states = [], []
        visible: list[int] = []
        level_parallel, filled_before = self.network.options.level_parallel, self.filled.copy()
        for row, state, tree, start, stop in requests:
            pool, seen = self.pool_of[row], state or 0
            entry = self.filled[pool]
            for step in range(start, stop):
                rows.append((pool, entry, entry - filled_before[pool]) + slot_row(tree, step))
                seen |= 1 << entry
                entry += 1
                # The slots of a parallel level see each other, so their bits are known only at its last.
                level_goes_on = (
                    level_parallel
                    and step + 1 < stop
                    and tree.slots[step + 1].depth == tree.slots[step].depth
                )
                if not level_goes_on:
                    visible += [seen] * (len(rows) - len(visible))
            self.filled[pool] = entry
            states.append(seen)
        return rows, visible, states

    def _lay_out(self, rows: list[tuple[int, ...]], visible: list[int]) -> tuple[_Layout, SlotColumns]:
        """The results of `_append` as tensors on the device."""
        table = np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1)
        width = 1 + int(table[:, 2].max())
        table[:, 2] += table[:, 0] * width  # from a column to a cell of the flattened grid
        mask = self._mask(table[:, 2].tolist(), visible, width)
        pools, entries, cells, *inputs = to_device(table, self.device).unbind(1)
        fills_grid = len(rows) == len(self.filled) * width
        return _Layout(pools, entries, None if fills_grid else cells, mask), SlotColumns(*inputs)

    def _mask(self, cells: list[int], visible: list[int], width: int) -> Tensor:
        """`_Layout.mask`. It goes to the device as bits, and is unpacked there."""
        entries = max(self.filled)
        size = (entries + 7) // 8
        grid = [(1).to_bytes(size, "little")] * (len(self.filled) * width)  # an empty cell must see something
        for cell, bits in zip(cells, visible, strict=True):
            grid[cell] = bits.to_bytes(size, "little")
        packed = to_device(np.frombuffer(b"".join(grid), np.uint8).astype(np.int32), self.device)
        unpacked = self.mask_of_byte.index_select(0, packed)
        return unpacked.view(len(self.filled), 1, width, -1).narrow(3, 0, entries)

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

    def _drop_finished(self, requests: Sequence[SlotRange]) -> None:
        rows = sorted({request.row for request in requests})
        if len(rows) >= _DROP_FINISHED_BELOW * len(self.filled):
            return
        kept = [self.pool_of[row] for row in rows]
        index = to_device(kept, self.device)
        self.source_mask = self.source_mask.index_select(0, index)
        self.sources = [memory.index_select(1, index) for memory in self.sources]
        self.caches = {layer: cache.index_select(1, index) for layer, cache in self.caches.items()}
        self.filled = [self.filled[pool] for pool in kept]
        self.pool_of = {row: pool for pool, row in enumerate(rows)}


def _attend(queries: Tensor, memory: Tensor, mask: Tensor, layout: _Layout) -> Tensor:
    """(slots, dim), from queries (slots, heads, head dim) and memory (2, pools, heads, entries, head dim)."""
    pools, _, width, _ = layout.mask.shape
    if layout.cells is not None:
        queries = queries.new_zeros(pools * width, *queries.shape[1:]).index_copy_(0, layout.cells, queries)
    keys, values = memory.unbind(0)
    heads = attend(queries.unflatten(0, (pools, width)).transpose(1, 2), keys, values, mask)
    attended = heads.transpose(1, 2).reshape(pools * width, -1)
    return attended if layout.cells is None else attended.index_select(0, layout.cells)
