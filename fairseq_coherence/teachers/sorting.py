"""Search for the best order of a text's sentences: one beam, given what placing a sentence gains."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

EXACT_UP_TO = 6  # sentences; all 720 orders are tried


class Beam(NamedTuple):
    """Partial orders, the best first. A sentence is named by its place among those that were given.

    Attributes:
        orders: (beam, placed)
        remaining: (beam, sentences - placed), those that each has yet to place
        scores: (beam,)
        parents: (beam,), the row of the beam before that each extends
    """

    orders: Tensor
    remaining: Tensor
    scores: Tensor
    parents: Tensor


def search(count: int, gain: Callable[[Beam], Tensor], width: int, device: torch.device) -> Beam:
    """The best whole orders of `count` sentences.

    Args:
        gain: called once for each place. It gives what each of `remaining` earns there, in the same shape.
        width: of the beam, where there are too many orders to try all
    """
    places = torch.arange(count, device=device)
    beam = Beam(places.new_zeros(1, 0), places[None], torch.zeros(1, device=device), places.new_zeros(1))
    for left in range(count, 0, -1):
        totals = (beam.scores.unsqueeze(1) + gain(beam)).flatten()
        scores, best = totals.topk(len(totals) if count <= EXACT_UP_TO else min(width, len(totals)))
        parents, choice = best // left, best % left
        placed = beam.remaining[parents, choice]
        orders = torch.cat([beam.orders[parents], placed.unsqueeze(1)], 1)
        others = places[: left - 1]
        remaining = beam.remaining[parents].gather(1, others + (others >= choice.unsqueeze(1)))
        beam = Beam(orders, remaining, scores, parents)
    return beam


def ahead_of_the_rest(precedes: Tensor, remaining: Tensor) -> Tensor:
    """(beam, left): for each of `remaining`, the sum of its row of `precedes` over the others.

    Args:
        precedes: (sentences, sentences), the log-probability that one comes before another, or 0 for itself
    """
    is_remaining = precedes.new_zeros(len(remaining), len(precedes)).scatter(1, remaining, 1.0)
    return (is_remaining @ precedes.t()).gather(1, remaining)
