"""Length limits, bags and templates, on tensors. Whatever they allow leaves a tree that can be finished."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.tree.decoding import Request
from fairseq_coherence.tree.insertion.growth import CachedDecoder, Growth
from fairseq_coherence.tree.insertion.level import Packing
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.structure import EDGE, GAP, PAD, UNKNOWN


class Boundaries(NamedTuple):
    """Where subwords could run into a fixed word. Both are (rows, slots)."""

    borders: Tensor  # a subword that attaches would attach to a fixed word, unless another comes between
    must_fill: Tensor  # that has happened, so the slot must take a word


@dataclass(frozen=True)
class Constraints:
    """The requests of a batch, one a row. A tensor is None where no row needs it."""

    network: InsertionNetwork
    fewest: Tensor  # (rows, 1)
    most: Tensor  # (rows, 1)
    bag_counts: Tensor | None  # (rows, vocabulary)
    bars_unknown: Tensor | None  # (rows,)
    keeps_words_whole: Tensor | None  # (rows, 1)
    # Known to the host, so that a level far from every limit skips their arithmetic.
    highest_minimum: int
    lowest_maximum: int

    @classmethod
    def of(cls, requests: Sequence[Request], network: InsertionNetwork) -> "Constraints":
        """Either all requests have a bag, or those that have one have an empty one."""
        device = network.output_bias.device
        fewest, most = zip(*(request.limits() for request in requests), strict=True)
        bag_counts = None
        if any(request.bag for request in requests):
            bags = network.embedding.known(_padded([request.bag or () for request in requests], PAD, device))
            bag_counts = bags.new_zeros(len(bags), network.options.vocabulary, dtype=torch.int16)
            bag_counts.scatter_add_(1, bags, (bags != PAD).short())
        barred = [not request.unknown for request in requests]
        fixed = [network.has_subwords and set(request.template) != {GAP} for request in requests]
        return cls(
            network,
            to_device(fewest, device)[:, None],
            to_device(most, device)[:, None],
            bag_counts,
            to_device(barred, device) if any(barred) else None,
            to_device(fixed, device)[:, None] if any(fixed) else None,
            max(fewest),
            min(most),
        )

    def select(self, rows: Tensor) -> "Constraints":
        tensors: dict[str, Any] = {
            name: value for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **{name: value.index_select(0, rows) for name, value in tensors.items()})

    def boundaries(self, growth: Growth) -> Boundaries | None:
        if self.keeps_words_whole is None:
            return None
        written = growth.in_reading_order((growth.levels > 0) & (growth.ranks >= 0), False)
        words = self.network.embedding.known(growth.in_reading_order(growth.words, EDGE))
        attaching = written & self.network.attaches[words]
        left, right = growth.places, growth.places + 1
        host, other = (left, right) if self.network.attaches_to_left else (right, left)
        borders = growth.open & self.keeps_words_whole & ~written.gather(1, host)
        return Boundaries(borders, borders & attaching.gather(1, other))

    def settle(self, growth: Growth, wishes: Tensor, go_on: Tensor, boundaries: Boundaries | None) -> Tensor:
        """(rows, slots): the slots that take a word, given those that wish to and their log-probabilities.

        At the upper limit the surest slots get the last words. Under the lower one the surest goes on.
        """
        fills, room = wishes, None
        if boundaries is not None:
            fills = wishes & ~boundaries.must_fill
            room = self.most - growth.length - boundaries.must_fill.sum(1, keepdim=True)
        elif growth.words.size(1) - 1 + wishes.size(1) > self.lowest_maximum:
            room = self.most - growth.length
        if room is not None:
            fills = fills & (_surest_first(go_on, fills).argsort(1) < room)
        if boundaries is not None:
            fills = fills | boundaries.must_fill
        if growth.level < self.highest_minimum or growth.waiting is not None:
            stops_short = growth.must_go_on(self.fewest) & ~fills.any(1, keepdim=True)
            surest = torch.zeros_like(fills).scatter(1, _surest_first(go_on, growth.open)[:, :1], stops_short)
            fills = fills | (surest & growth.open)
        return fills

    def left_in_bags(self, growth: Growth) -> Tensor | None:
        """(rows, vocabulary): the copies of each word that are still to be placed."""
        if self.bag_counts is None:
            return None
        return self.bag_counts.scatter_add(
            1, growth.words, torch.full_like(growth.words, -1, dtype=torch.int16)
        )

    def mask_words(self, log_probs: Tensor, rows: Tensor, left_in_bags: Tensor | None) -> Tensor:
        """`log_probs` (slots, vocabulary), with -inf at the words that the `rows` (slots,) may not take."""
        if left_in_bags is not None:  # a word of the bag stays possible even under an infinite penalty
            return log_probs.clamp(min=-1e9).masked_fill(left_in_bags[rows] <= 0, -torch.inf)
        if self.bars_unknown is not None:
            log_probs = log_probs.clone()
            log_probs[:, UNKNOWN].masked_fill_(self.bars_unknown[rows], -torch.inf)
        return log_probs

    def mask_attaching(
        self, log_probs: Tensor, growth: Growth, fills: Tensor, packing: Packing, borders: Tensor
    ) -> Tensor:
        """An attaching subword beside a fixed word needs one more word later, so it needs room for that."""
        spare = self.most - growth.length - fills.sum(1, keepdim=True)
        no_room = borders & ((borders & fills).cumsum(1) > spare)
        return log_probs.masked_fill(packing.listed(no_room)[:, None] & self.network.attaches, -torch.inf)


def start_trees(requests: Sequence[Request], decoders: Sequence[CachedDecoder]) -> Growth:
    """Trees that hold their templates' fixed words."""
    device = decoders[0].network.output_bias.device
    words, gaps = _padded([request.level_zero() for request in requests], (PAD, False), device).unbind(2)
    return Growth(decoders, words, words != PAD, gaps.bool())


def share_out(words: Tensor, log_probs: Tensor, real: Tensor, left_in_bags: Tensor) -> Tensor:
    """(rows, width): the slots that get their word. Where a bag has too few copies, the surest slots do."""
    standing = _surest_first(log_probs, real).argsort(1)
    rivals = (words[:, :, None] == words[:, None, :]) & (standing[:, None, :] < standing[:, :, None])
    return real & (rivals.sum(2) < left_in_bags.gather(1, words))


def _surest_first(log_probs: Tensor, among: Tensor) -> Tensor:
    """(rows, slots): the slots where `among` is true, by falling log-probability, and then the others."""
    return log_probs.nan_to_num().masked_fill(~among, -torch.inf).argsort(dim=1, descending=True, stable=True)


def _padded(rows: Sequence[Sequence[object]], padding: object, device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return to_device([[*row, *[padding] * (width - len(row))] for row in rows], device, torch.long)
