"""Trees that grow a level at a time, with the networks' caches. Nothing here waits on the host."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.insertion.network import InsertionNetwork, WordInputs, stage
from fairseq_coherence.tree.insertion.trees import UNPLACED, Trees, true_first
from fairseq_coherence.tree.insertion.turns import later_gaps
from fairseq_coherence.tree.networks.base import EncodedSource
from fairseq_coherence.tree.networks.layer import attend
from fairseq_coherence.tree.structure import EDGE

_PACK_BELOW = 0.75  # the share of a level's grid that holds words


class _Grid(NamedTuple):
    """Where a level's words lie in its padded grid. All but attention works on the words alone."""

    rows: int
    width: int
    cells: Tensor | None  # (words,), or None where leaving out the padding would not pay

    def packed(self, values: Tensor) -> Tensor:
        """(words, ...), from (rows, width, ...)."""
        return values if self.cells is None else values.flatten(0, 1).index_select(0, self.cells)

    def padded(self, values: Tensor) -> Tensor:
        if self.cells is None:
            return values
        grid = values.new_zeros(self.rows * self.width, *values.shape[1:]).index_copy_(0, self.cells, values)
        return grid.unflatten(0, (self.rows, self.width))


class CachedDecoder:
    """One network's keys and values, of the source and of the words read so far. It has no dropout."""

    def __init__(self, network: InsertionNetwork, encoded: EncodedSource) -> None:
        self.network = network
        # By block and layer: keys and values, both (rows, heads, length, head dim).
        self.memories: dict[tuple[str, int], list[Tensor]] = {
            ("source", layer): [part.contiguous() for part in memory.unbind(1)]
            for layer, memory in enumerate(encoded.tensors[1:])
        }
        self.source_bias = encoded.tensors[0].type_as(encoded.tensors[1]).log() if encoded.tensors else None

    def select(self, rows: Tensor) -> None:
        self.memories = {
            name: [part.index_select(0, rows) for part in pair] for name, pair in self.memories.items()
        }
        if self.source_bias is not None:
            self.source_bias = self.source_bias.index_select(0, rows)

    def read(
        self, inputs: WordInputs, grid: _Grid, distances: Tensor, same_level: Tensor, hidden: Tensor
    ) -> Tensor:
        """The `slot_features` of one more level: (rows, 2 * width, dim)."""
        network = self.network
        biases = network.attention_biases(distances, same_level, hidden)
        x = network.embed_words(WordInputs(*map(grid.packed, inputs)))
        for number, (layer, bias) in enumerate(zip(network.layers, biases, strict=True)):
            attend_self = partial(self._attend_self, grid, number, bias)
            x = layer.forward(x, attend_self, partial(self._attend_source, grid, number), 0.0)
        return grid.padded(network.slot_features(x)).flatten(1, 2)

    def _attend_self(self, grid: _Grid, layer: int, bias: Tensor, inputs: Tensor) -> Tensor:
        queries, *memory = grid.padded(inputs).permute(2, 0, 3, 1, 4).unbind(0)
        if earlier := self.memories.get(("self", layer)):
            memory = [torch.cat(parts, 2) for parts in zip(earlier, memory, strict=True)]
        self.memories["self", layer] = memory
        return grid.packed(attend(queries, memory[0], memory[1], bias).transpose(1, 2).flatten(2))

    def _attend_source(self, grid: _Grid, layer: int, queries: Tensor) -> Tensor:
        assert self.source_bias is not None
        keys, values = self.memories["source", layer]
        heads = attend(grid.padded(queries).transpose(1, 2), keys, values, self.source_bias)
        return grid.packed(heads.transpose(1, 2).flatten(2))


class Growth:
    """A batch of unfinished trees. Words are stored in the order in which they came, each level padded.

    Attributes:
        words, ranks: (rows, entries): each word, and where it now stands. Padding is EDGE at rank -1.
        levels: (entries,)
        length: (rows, 1), the words so far, without the end symbol
        open: (rows, slots), the slots of the next level, in reading order
        places: (rows, slots), the rank of the word on each slot's right
        features: for each network, (rows, slots, dim)
        waiting: (rows, words of level 0), the gaps whose turn has not come. None if gaps grow together.
    """

    open: Tensor
    places: Tensor
    features: list[Tensor]

    def __init__(self, decoders: Sequence[CachedDecoder], words: Tensor, given: Tensor, gaps: Tensor) -> None:
        """Read level 0: the `words` where `given` is true. All three are (rows, width), in reading order."""
        self.decoders, self.level = decoders, 0
        self.words = words.masked_fill(~given, EDGE)
        self.ranks = given.cumsum(1) * given - 1
        self.levels = words.new_zeros(words.size(1))
        self.length = given.sum(1, keepdim=True) - 1
        self.waiting = later_gaps(gaps) if decoders[0].network.gaps_in_turn and gaps.size(1) > 1 else None
        self._read(self.words, self.ranks, gaps, torch.zeros_like(gaps), None)
        if self.waiting is not None:
            self.open[:, ::2] &= ~self.waiting

    @classmethod
    def of(cls, decoders: Sequence[CachedDecoder], trees: Trees, width: int) -> "Growth":
        """Start from level 0 of `trees`, which has at most `width` words in a row."""
        given = trees.levels == 0
        columns = true_first(given, width)
        return cls(decoders, *(tensor.gather(1, columns) for tensor in (trees.words, given, trees.gaps)))

    def insert(self, slots: Tensor, words: Tensor, placed: Tensor, count: int | None = None) -> None:
        """Put `words` in `slots` where `placed` is true, close all other slots, and read the new level.

        All three are (rows, width), in reading order. A row that places none reads the cue of its next gap.
        There are at most `count` words and cues, if the host knows that.
        """
        places = self.places.gather(1, slots).masked_fill(~placed, UNPLACED)
        moved = self.ranks + (places[:, None, :] <= self.ranks[:, :, None]).sum(2)
        so_far = placed.cumsum(1)
        words, ranks = torch.where(placed, words, EDGE), (places + so_far) * placed - 1
        self.level += 1
        self.words, self.ranks = torch.cat([self.words, words], 1), torch.cat([moved, ranks], 1)
        self.levels = F.pad(self.levels, (0, words.size(1)), value=self.level)
        self.length = self.length + so_far[:, -1:]
        read = placed
        if self.waiting is not None:  # a cue is stored as padding, so nothing attends to it
            gap = self.waiting & (self.waiting.cumsum(1) == 1) & (so_far[:, -1:] == 0)
            self.waiting = self.waiting & ~gap
            cue = gap.byte().argmax(1, keepdim=True).clamp(min=1) - 1
            is_cue = F.pad(gap.any(1, keepdim=True), (0, words.size(1) - 1))
            words, ranks = (
                self.words.gather(1, cue).where(is_cue, words),
                moved.gather(1, cue).where(is_cue, ranks),
            )
            read = placed | is_cue
        sparse = count is not None and count < _PACK_BELOW * placed.numel()
        cells = true_first(read.flatten(), count) if count and sparse else None
        self._read(words, ranks, placed, read, cells)

    def with_waiting_rows(self, slots: Tensor) -> Tensor:
        """`slots` (rows, slots), and an open one for each row that has none of them but a gap to come."""
        if self.waiting is None:
            return slots
        idle = self.waiting.any(1, keepdim=True) & ~slots.any(1, keepdim=True)
        return slots | (idle & self.open & (self.open.cumsum(1) == 1))

    def must_go_on(self, fewest: Tensor) -> Tensor:
        """(rows, 1): the trees that are too short, and have no later gap to make up for it."""
        short = self.length < fewest
        return short if self.waiting is None else short & ~self.waiting.any(1, keepdim=True)

    def select(self, rows: Tensor) -> None:
        """Keep these rows, in this order. A row may be taken more than once."""
        self.words, self.ranks, self.length, self.open, self.places, *self.features = (
            tensor.index_select(0, rows)
            for tensor in (self.words, self.ranks, self.length, self.open, self.places, *self.features)
        )
        if self.waiting is not None:
            self.waiting = self.waiting.index_select(0, rows)
        for decoder in self.decoders:
            decoder.select(rows)

    def in_reading_order(self, values: Tensor, filler: float) -> Tensor:
        """(rows, entries + 2), from a value for each entry. The word of rank r is in column r + 1."""
        ordered = values.new_full((len(self.ranks), self.ranks.size(1) + 2), filler)
        return ordered.scatter_(1, self.ranks + 1, values.expand_as(self.ranks))

    def _read(
        self, words: Tensor, ranks: Tensor, left_open: Tensor, right_open: Tensor, cells: Tensor | None
    ) -> None:
        sentence = self.in_reading_order(self.words, EDGE)
        rank = ranks.clamp(min=0)
        inputs = WordInputs(
            torch.stack([words, sentence.gather(1, rank), sentence.gather(1, rank + 2)], 2),
            torch.stack([rank, self.length - rank, stage(self.level, left_open)], 2),
        )
        keys = self.ranks[:, None, :]
        relations = keys - rank[:, :, None], self.levels == self.level, keys < 0
        self.features = [
            decoder.read(inputs, _Grid(words.size(0), words.size(1), cells), *relations)
            for decoder in self.decoders
        ]
        self.open = torch.stack([left_open, right_open], 2).flatten(1)
        self.places = torch.stack([rank, rank + 1], 2).flatten(1)
