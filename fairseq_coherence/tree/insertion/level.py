"""One level of a batch of trees: which slots take a word, and what the networks expect there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.insertion.growth import CachedDecoder
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.trees import true_first
from fairseq_coherence.tree.networks.base import Encoded


class Packing(NamedTuple):
    """Some of a level's slots, laid out in two ways: as a grid (rows, width), and as a flat list."""

    slots: Tensor  # (rows, width): each row's chosen slots in reading order, and then padding
    real: Tensor  # (rows, width): false at the padding
    rows: Tensor  # (chosen,)
    columns: Tensor  # (chosen,), in the grid
    listed_slots: Tensor  # (chosen,)
    rows_in_use: int

    @classmethod
    def of(cls, chosen: Tensor) -> "Packing | None":
        """From a mask (rows, slots), or None if it is empty. This is a level's one wait on the host."""
        if len(chosen) == 1:  # one sentence has no padding, and its time goes on the number of calls
            rows, slots = chosen.nonzero(as_tuple=True)
            columns = torch.arange(len(slots), device=slots.device)
            return cls(slots[None], chosen[:, slots], rows, columns, slots, 1) if len(slots) else None
        counts = chosen.sum(1)
        width, total, rows_in_use = torch.stack([counts.max(), counts.sum(), counts.count_nonzero()]).tolist()
        if not total:
            return None
        slots = true_first(chosen, width)
        real = chosen.gather(1, slots)
        cells = true_first(real.flatten(), total)
        return cls(slots, real, cells // width, cells % width, slots.take(cells), rows_in_use)

    def listed(self, values: Tensor) -> Tensor:
        """(chosen, ...), from (rows, slots, ...)."""
        return values[self.rows, self.listed_slots]

    def as_grid(self, values: Tensor, padding: float = 0) -> Tensor:
        """(rows, width, ...), from (chosen, ...)."""
        shape = (*self.slots.shape, *values.shape[1:])
        if len(values) == self.slots.numel():
            return values.view(shape)
        return values.new_full(shape, padding).index_put((self.rows, self.columns), values)

    def on_slots(self, grid: Tensor, like: Tensor) -> Tensor:
        """(rows, slots), the shape of `like`, from (rows, width). Other slots get 0."""
        return grid.new_zeros(like.shape).scatter(1, self.slots, grid * self.real)


@dataclass(frozen=True)
class ActionModel:
    """The probabilities that decoding uses: one network's, or the mean of an ensemble's.

    `features` has one tensor for each network, as `Growth.features` does.
    """

    networks: Sequence[InsertionNetwork]
    temperature: float = 1.0
    end_threshold: float = 0.5
    penalties: Tensor | None = None  # (vocabulary,), taken from the words' log-probabilities

    def decoders(self, encoded: Sequence[Encoded]) -> list[CachedDecoder]:
        return [CachedDecoder(network, each) for network, each in zip(self.networks, encoded, strict=True)]

    def end_log_probs(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Of closing each slot and of taking some word, both (rows, slots), from (rows, slots, dim)."""
        logits = self._end_logits([each.flatten(0, 1) for each in features])
        close, go_on = (mean_probability([F.logsigmoid(each * sign) for each in logits]) for sign in (1, -1))
        return close.view(features[0].shape[:2]), go_on.view(features[0].shape[:2])

    def word_log_probs(self, features: Sequence[Tensor]) -> Tensor:
        """(slots, vocabulary), given that a slot takes a word, from (slots, dim)."""
        pairs = zip(self.networks, features, strict=True)
        log_probs, *others = (network.output_log_probs(each, self.temperature) for network, each in pairs)
        if others:  # a member counts as much as it believes in a word here
            weights = F.logsigmoid(-torch.stack(self._end_logits(features))).log_softmax(0)
            log_probs = (torch.stack([log_probs, *others]) + weights[:, :, None]).logsumexp(0)
        return log_probs if self.penalties is None else log_probs - self.penalties

    def _end_logits(self, features: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.networks, features, strict=True)
        return [network.end_logits(each, self.temperature, self.end_threshold) for network, each in pairs]


def mean_probability(log_probs: Sequence[Tensor]) -> Tensor:
    """The log of the mean of the probabilities."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack(list(log_probs)).logsumexp(0) - math.log(len(log_probs))
