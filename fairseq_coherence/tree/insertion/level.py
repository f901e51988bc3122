"""One level of a batch of trees: which slots take a word, and what the networks expect there."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.decoding import Distribution
from fairseq_coherence.tree.insertion.growth import CachedDecoder
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.trees import true_first
from fairseq_coherence.tree.networks.base import EncodedSource
from fairseq_coherence.tree.networks.ensemble import ensemble_of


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


class ActionModel:
    """The probabilities that decoding uses: one network's, or an ensemble's.

    `features` has one tensor for each network, as `Growth.features` does.
    """

    def __init__(self, networks: Sequence[InsertionNetwork], distribution: Distribution) -> None:
        self.networks = networks
        self.distribution = distribution
        self.ensemble = ensemble_of(networks)

    def decoders(self, encoded: Sequence[EncodedSource]) -> list[CachedDecoder]:
        return [CachedDecoder(network, each) for network, each in zip(self.networks, encoded, strict=True)]

    def end_log_probs(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Of closing each slot and of taking some word, both (rows, slots), from (rows, slots, dim)."""
        joined = _side_by_side(features)
        temperature, threshold = self.distribution.temperature, self.distribution.end_threshold
        logits = self.ensemble.end_logits(joined.flatten(0, 1), temperature, threshold).view(joined.shape[:2])
        return F.logsigmoid(logits), F.logsigmoid(-logits)

    def word_log_probs(self, features: Sequence[Tensor]) -> Tensor:
        """(slots, vocabulary), given that a slot takes a word, from (slots, dim)."""
        log_probs = self.ensemble.output_log_probs(_side_by_side(features), self.distribution.temperature)
        penalties = self.distribution.penalties
        return log_probs if penalties is None else log_probs - penalties


def _side_by_side(features: Sequence[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(list(features), -1)
