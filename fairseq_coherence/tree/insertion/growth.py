"""Trees that grow a level at a time, with the networks' caches. Nothing here waits on the host."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.insertion.network import InsertionNetwork, WordInputs, stage
from fairseq_coherence.tree.insertion.trees import UNPLACED, Trees
from fairseq_coherence.tree.networks.base import Encoded
from fairseq_coherence.tree.networks.layer import attend
from fairseq_coherence.tree.structure import EDGE


def true_first(mask: Tensor, count: int) -> Tensor:
    """The first `count` indices along the last dimension, true places first. Unlike `nonzero`, no wait."""
    return mask.argsort(dim=-1, descending=True, stable=True)[..., :count]


def _attend(queries: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
    """(rows, words, dim), from (rows, words, heads, head dim) and (rows, 2, heads, keys, head dim)."""
    keys, values = memory.unbind(1)
    return attend(queries.transpose(1, 2), keys, values, bias).transpose(1, 2).flatten(2)


class CachedDecoder:
    """One network's keys and values, of the source and of the words read so far. It has no dropout."""

    def __init__(self, network: InsertionNetwork, encoded: Encoded) -> None:
        self.network = network
        # The source's mask as a bias, then each layer's keys and values.
        self.source = [tensor.contiguous() for tensor in encoded.tensors]
        if self.source:
            self.source[0] = self.source[0].to(self.source[1].dtype).log()
        self.caches: dict[int, Tensor] = {}

    def select(self, rows: Tensor) -> None:
        self.source = [tensor.index_select(0, rows) for tensor in self.source]
        self.caches = {layer: cache.index_select(0, rows) for layer, cache in self.caches.items()}

    def read(self, inputs: WordInputs, distances: Tensor, same_level: Tensor, hidden: Tensor) -> Tensor:
        """The `slot_features` of one more level."""
        network = self.network
        biases = network.attention_biases(distances, same_level, hidden)
        x = network.embed_words(inputs)
        for number, (layer, bias) in enumerate(zip(network.layers, biases, strict=True)):
            x = layer.forward(
                x, partial(self._attend_self, number, bias), partial(self._attend_source, number), 0.0
            )
        return network.slot_features(x)

    def _attend_self(self, layer: int, bias: Tensor, inputs: Tensor) -> Tensor:
        new = inputs[:, :, 1:].permute(0, 2, 3, 1, 4)
        self.caches[layer] = torch.cat([self.caches[layer], new], 3) if layer in self.caches else new
        return _attend(inputs[:, :, 0], self.caches[layer], bias)

    def _attend_source(self, layer: int, queries: Tensor) -> Tensor:
        return _attend(queries, self.source[layer + 1], self.source[0])


class Growth:
    """A batch of unfinished trees. Words are stored in the order in which they came, each level padded.

    Attributes:
        words, ranks: (rows, entries): each word, and where it now stands. Padding is EDGE at rank -1.
        levels: (entries,)
        length: (rows, 1), the words so far, without the end symbol
        open: (rows, slots), the slots of the next level, in reading order
        places: (rows, slots), the rank of the word on each slot's right
        features: for each network, (rows, slots, dim)
    """

    def __init__(self, decoders: Sequence[CachedDecoder], words: Tensor, given: Tensor, gaps: Tensor) -> None:
        """Read level 0: the `words` where `given` is true. All three are (rows, width), in reading order."""
        self.decoders, self.level = decoders, 0
        self.words = words.masked_fill(~given, EDGE)
        self.ranks = given.cumsum(1) * given - 1
        self.levels = words.new_zeros(words.size(1))
        self.length = given.sum(1, keepdim=True) - 1
        self._read(self.words, self.ranks, gaps, gaps, torch.zeros_like(gaps))

    @classmethod
    def of(cls, decoders: Sequence[CachedDecoder], trees: Trees, width: int) -> "Growth":
        """Start from level 0 of `trees`, which has at most `width` words in a row."""
        given = trees.levels == 0
        columns = true_first(given, width)
        return cls(decoders, *(tensor.gather(1, columns) for tensor in (trees.words, given, trees.gaps)))

    def insert(self, slots: Tensor, words: Tensor, placed: Tensor) -> None:
        """Put `words` in `slots` where `placed` is true, close all other slots, and read the new level.

        All three are (rows, width), in reading order.
        """
        places = self.places.gather(1, slots).masked_fill(~placed, UNPLACED)
        moved = self.ranks + (places[:, None, :] <= self.ranks[:, :, None]).sum(2)
        so_far = placed.cumsum(1)
        words, ranks = torch.where(placed, words, EDGE), (places + so_far) * placed - 1
        self.level += 1
        self.words, self.ranks = torch.cat([self.words, words], 1), torch.cat([moved, ranks], 1)
        self.levels = F.pad(self.levels, (0, words.size(1)), value=self.level)
        self.length = self.length + so_far[:, -1:]
        self._read(words, ranks, placed, placed, placed)

    def select(self, rows: Tensor) -> None:
        """Keep these rows, in this order. A row may be taken more than once."""
        self.words, self.ranks, self.length, self.open, self.places, *self.features = (
            tensor.index_select(0, rows)
            for tensor in (self.words, self.ranks, self.length, self.open, self.places, *self.features)
        )
        for decoder in self.decoders:
            decoder.select(rows)

    def in_reading_order(self, values: Tensor, filler: float) -> Tensor:
        """(rows, entries + 2), from a value for each entry. The word of rank r is in column r + 1."""
        ordered = values.new_full((len(self.ranks), self.ranks.size(1) + 2), filler)
        return ordered.scatter_(1, self.ranks + 1, values.expand_as(self.ranks))

    def _read(
        self, words: Tensor, ranks: Tensor, gaps: Tensor, left_open: Tensor, right_open: Tensor
    ) -> None:
        sentence = self.in_reading_order(self.words, EDGE)
        rank = ranks.clamp(min=0)
        inputs = WordInputs(
            torch.stack([words, sentence.gather(1, rank), sentence.gather(1, rank + 2)], 2),
            torch.stack([rank, self.length - rank, stage(self.level, gaps)], 2),
        )
        keys = self.ranks[:, None, :]
        relations = keys - rank[:, :, None], self.levels == self.level, keys < 0
        self.features = [decoder.read(inputs, *relations) for decoder in self.decoders]
        self.open = torch.stack([left_open, right_open], 2).flatten(1)
        self.places = torch.stack([rank, rank + 1], 2).flatten(1)
