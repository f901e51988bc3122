"""Beam search, a level in each pass. Within a level the beam advances slot by slot, with no further pass.

Hypotheses are ranked all along by the length-normalised score that ranks the finished ones, and a finished
one keeps its place in the beam for as long as it deserves it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.devices import to_device
from fairseq_coherence.sampling import top_words
from fairseq_coherence.tree.decoding import MAX_WIDENING, UNLIKELY_WORD, Request, Written
from fairseq_coherence.tree.insertion.constraints import Boundaries, Constraints, start_trees
from fairseq_coherence.tree.insertion.growth import Growth
from fairseq_coherence.tree.insertion.level import ActionModel, Packing
from fairseq_coherence.tree.insertion.outputs import DROP_FINISHED_BELOW, Outputs
from fairseq_coherence.tree.insertion.trees import true_first
from fairseq_coherence.tree.networks.base import EncodedSource
from fairseq_coherence.tree.structure import END, UNKNOWN

_MOST_WIDENED = 1024  # hypotheses at a time


class _Moves(NamedTuple):
    """What each hypothesis may do in each open slot: (rows, width, moves). The first move is `<end>`."""

    words: Tensor
    log_probs: Tensor
    costs: Tensor  # words taken from the length limit, now or later
    copies: Tensor | None  # left in the bag


def beam_search(
    model: ActionModel,
    encoded: Sequence[EncodedSource],
    requests: Sequence[Request],
    width: int,
    nbest: int,
    length_penalty: float,
    widest: int | None = None,
) -> list[list[Written]]:
    """For each request the beam's sentences, each once, best first. A beam that never fills is exhaustive.

    Where its trees read as fewer than `nbest` sentences, it is doubled, up to `widest`.
    """
    trees = _search(model, encoded, requests, width, length_penalty)
    found, short = [], []
    for number in range(len(requests)):
        beam = [tree for tree in trees[number * width : (number + 1) * width] if tree.score > -torch.inf]
        beam.sort(key=lambda tree: -tree.score / (len(tree.words) + 1) ** length_penalty)
        sentences: dict[tuple[int, ...], Written] = {}
        for tree in beam or trees[number * width :][:1]:
            sentences.setdefault(tuple(tree.words), tree)
        found.append(list(sentences.values()))
        if len(sentences) < nbest and len(beam) == width:
            short.append(number)
    widest = width * MAX_WIDENING if widest is None else widest
    size = max(_MOST_WIDENED // (2 * width), 1)
    for start in range(0, len(short) if width < widest else 0, size):
        some = short[start : start + size]
        rows = to_device(some, model.networks[0].output_bias.device)
        sources, again = [each.select(rows) for each in encoded], [requests[number] for number in some]
        wider = beam_search(model, sources, again, 2 * width, nbest, length_penalty, widest)
        for number, hypotheses in zip(some, wider, strict=True):
            found[number] = hypotheses
    return found


def _search(
    model: ActionModel,
    encoded: Sequence[EncodedSource],
    requests: Sequence[Request],
    width: int,
    length_penalty: float,
) -> list[Written]:
    """`width` trees for each request. A place that the beam could not fill scores -inf."""
    growth, outputs = start_trees(requests, model.decoders(encoded)), Outputs()
    numbers = torch.arange(len(requests) * width, device=growth.words.device)
    growth.select(numbers // width)
    constraints = Constraints.of(requests, model.networks[0]).select(numbers // width)
    log_probs = torch.zeros_like(growth.words, dtype=torch.float32)
    closing = torch.where(numbers % width == 0, 0.0, -torch.inf)
    while True:
        (close, go_on), boundaries = model.end_log_probs(growth.features), constraints.boundaries(growth)
        alive = (closing > -torch.inf)[:, None]
        is_full = alive.view(-1, width).all(1).repeat_interleave(width)[:, None]
        in_doubt = (go_on > UNLIKELY_WORD) | ~is_full | (growth.length < constraints.fewest)
        in_doubt = growth.open & alive & (in_doubt if boundaries is None else in_doubt | boundaries.must_fill)
        in_doubt = growth.with_waiting_rows(in_doubt)
        closing = closing + close.where(growth.open & ~in_doubt, 0.0).sum(1)
        packing = Packing.of(in_doubt)
        if packing is None:
            break
        moves = _moves(model, constraints, growth, packing, close, go_on, boundaries, width)
        scores = (log_probs.sum(1) + closing).view(-1, width)
        parents, words, taken = _advance(constraints, growth, packing, moves, scores, length_penalty)
        placed = (words != END) & (taken.sum(1) + closing[parents] > -torch.inf)[:, None]
        log_probs, closing = log_probs[parents], closing[parents] + taken.where(~placed, 0.0).sum(1)
        slots = packing.slots[parents]
        growth.select(parents)
        to_read = placed.sum(1) if growth.waiting is None else placed.sum(1).maximum(growth.waiting.any(1))
        running = to_read.view(len(scores), -1).any(1)
        columns, count, inputs = torch.stack([to_read.max(), to_read.sum(), running.sum()]).tolist()
        if not inputs:
            break
        order = true_first(placed, columns)
        slots, words, taken, placed = (tensor.gather(1, order) for tensor in (slots, words, taken, placed))
        if inputs < DROP_FINISHED_BELOW * len(running):
            outputs.keep(numbers, growth, log_probs, closing)
            rows = true_first(running.repeat_interleave(width), inputs * width)
            growth.select(rows)
            constraints = constraints.select(rows)
            numbers, log_probs, closing, slots, words, taken, placed = (
                tensor[rows] for tensor in (numbers, log_probs, closing, slots, words, taken, placed)
            )
        log_probs = torch.cat([log_probs, taken.where(placed, 0.0)], 1)
        growth.insert(slots, words, placed, count)
    outputs.keep(numbers, growth, log_probs, closing)
    return outputs.collect()


def _moves(
    model: ActionModel,
    constraints: Constraints,
    growth: Growth,
    packing: Packing,
    close: Tensor,
    go_on: Tensor,
    boundaries: Boundaries | None,
    count: int,
) -> _Moves:
    """`<end>` and the `count` likeliest words. Where a hypothesis has no slot, it closes at no cost."""
    close, go_on = (packing.listed(values)[:, None] for values in (close, go_on))
    left_in_bags = constraints.left_in_bags(growth)
    options = model.word_log_probs([packing.listed(features) for features in growth.features])
    options = constraints.mask_words(options, packing.rows, left_in_bags)
    log_probs, words = top_words(options, min(count, options.size(1) - UNKNOWN))
    costs = torch.ones_like(words)
    if boundaries is not None:
        attaches = constraints.network.attaches
        # Near the length limit, only a subword that attaches to nothing may fit.
        extra_log_prob, extra = top_words(
            options.masked_fill(attaches, -torch.inf).scatter(1, words, -torch.inf), 1
        )
        log_probs, words = torch.cat([log_probs, extra_log_prob], 1), torch.cat([words, extra], 1)
        borders, must_fill = (packing.listed(mask)[:, None] for mask in boundaries)
        costs = (borders & attaches[words]).long() + ~must_fill
        close = close.masked_fill(must_fill, -torch.inf)
    log_probs = torch.cat([packing.as_grid(close), packing.as_grid(log_probs + go_on, -torch.inf)], 2)
    words, costs = (F.pad(packing.as_grid(values), (1, 0)) for values in (words, costs))
    copies = None if left_in_bags is None else left_in_bags.gather(1, words.flatten(1)).view_as(words)
    return _Moves(words, log_probs, costs, copies)


def _advance(
    constraints: Constraints,
    growth: Growth,
    packing: Packing,
    moves: _Moves,
    scores: Tensor,
    length_penalty: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The best ways through one level, from the hypotheses' `scores` (inputs, beam).

    Returns each new hypothesis's parent (rows,), and its actions and their log-probabilities (rows, width).
    """
    beam, options = scores.size(1), moves.words.size(2)
    parents = torch.arange(scores.numel(), device=scores.device)
    first_of_beam = (parents - parents % beam).view_as(scores)
    boundaries, length = constraints.boundaries(growth), growth.length
    room = (
        constraints.most - length - (0 if boundaries is None else boundaries.must_fill.sum(1, keepdim=True))
    )
    is_last_slot = packing.real & ~F.pad(packing.real[:, 1:], (0, 1))
    last_chance = is_last_slot & growth.must_go_on(constraints.fewest)
    scores = scores.view(-1, 1)
    # Both gain a column for each slot.
    actions = length.new_zeros(len(scores), 0)
    taken = scores.new_zeros(len(scores), 0)
    for column in range(packing.slots.size(1)):
        words, log_probs, costs = (values[parents, column] for values in moves[:3])
        barred = costs > room
        barred[:, 0] = last_chance[parents, column] & (actions == END).all(1)
        if moves.copies is not None:
            used = (words[:, 1:, None] == actions[:, None, :]).sum(2)
            barred[:, 1:] |= used >= moves.copies[parents, column, 1:]
        log_probs = log_probs.masked_fill(barred, -torch.inf)
        lengths, totals = length + (words != END), scores + log_probs
        best = (totals / (lengths + 1) ** length_penalty).view(-1, beam * options).topk(beam).indices
        chosen = (first_of_beam * options + best).view(-1, 1)
        rows = chosen[:, 0] // options
        parents, room = parents[rows], room[rows] - costs.take(chosen)
        length, scores = lengths.take(chosen), totals.take(chosen)
        actions = torch.cat([actions[rows], words.take(chosen)], 1)
        taken = torch.cat([taken[rows], log_probs.take(chosen)], 1)
    return parents, actions, taken
