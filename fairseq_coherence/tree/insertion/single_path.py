"""Greedy decoding and sampling: a level of the whole batch in each pass, with one wait on the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_coherence.sampling import top_words
from fairseq_coherence.tree.decoding import Request, Written
from fairseq_coherence.tree.insertion.constraints import Constraints, share_out, start_trees
from fairseq_coherence.tree.insertion.growth import Growth
from fairseq_coherence.tree.insertion.level import ActionModel, Packing
from fairseq_coherence.tree.insertion.outputs import DROP_FINISHED_BELOW, Outputs
from fairseq_coherence.tree.insertion.sampling import TreeSampling
from fairseq_coherence.tree.insertion.trees import true_first
from fairseq_coherence.tree.networks.base import EncodedSource
from fairseq_coherence.tree.structure import END


class Decisions(NamedTuple):
    """What was decided at one level. All but `numbers` (rows,) are (rows, slots)."""

    numbers: Tensor  # each row's place among the requests
    steps: Tensor  # each slot's place among its tree's actions, or -1 if it was not open
    wishes: Tensor  # whether the slot chose to go on. The constraints may have overruled it.
    words: Tensor  # the word that it chose, or END
    placed: Tensor  # whether it got that word


def grow(
    model: ActionModel,
    encoded: Sequence[EncodedSource],
    requests: Sequence[Request],
    sampling: TreeSampling | None = None,
    observe: Callable[[Decisions], None] | None = None,
) -> list[Written]:
    """One tree for each request: the greedy one, or with `sampling` a sample."""
    constraints = Constraints.of(requests, model.networks[0])
    growth, outputs = start_trees(requests, model.decoders(encoded)), Outputs()
    numbers = torch.arange(len(requests), device=growth.words.device)
    log_probs = torch.zeros_like(growth.words, dtype=torch.float32)
    closing, steps_taken = log_probs[:, 0], torch.zeros_like(growth.length)
    while True:
        close, go_on = model.end_log_probs(growth.features)
        if sampling is not None or observe is not None:
            steps = steps_taken + growth.open.cumsum(1) - 1
            steps_taken = steps[:, -1:] + 1
        if sampling is None:
            wishes, word_draws = growth.open & (go_on > close), None
        else:
            end_draws, word_draws = sampling.draws(steps)
            wishes = growth.open & sampling.goes_on(go_on, end_draws)
        level = _choose_words(model, constraints, growth, wishes, go_on, sampling, word_draws)
        closing = closing + close.where(growth.open & ~level.filled, 0.0).sum(1)
        if observe is not None:
            chosen = (
                torch.full_like(steps, END)
                if level.packing is None
                else level.packing.on_slots(level.words, steps)
            )
            observe(Decisions(numbers, steps.where(growth.open, -1), wishes, chosen, level.filled))
        if level.packing is None:
            outputs.keep(numbers, growth, log_probs, closing)
            return outputs.collect()

        slots, words, placed, scores = level.packing.slots, level.words, level.placed, level.log_probs
        if level.packing.rows_in_use < DROP_FINISHED_BELOW * len(numbers):
            outputs.keep(numbers, growth, log_probs, closing)
            rows = true_first(level.packing.real[:, 0], level.packing.rows_in_use)
            growth.select(rows)
            constraints = constraints.select(rows)
            sampling = sampling and sampling._replace(seeds=sampling.seeds[rows])
            numbers, log_probs, closing, steps_taken, slots, words, placed, scores = (
                tensor[rows]
                for tensor in (numbers, log_probs, closing, steps_taken, slots, words, placed, scores)
            )
        log_probs = torch.cat([log_probs, scores], 1)
        growth.insert(slots, words, placed, len(level.packing.rows))


class _Level(NamedTuple):
    filled: Tensor  # (rows, slots)
    packing: Packing | None  # None if no slot goes on. It lays out the other three: (rows, width).
    words: Tensor
    placed: Tensor
    log_probs: Tensor


def _choose_words(
    model: ActionModel,
    constraints: Constraints,
    growth: Growth,
    wishes: Tensor,
    go_on: Tensor,
    sampling: TreeSampling | None,
    draws: Tensor | None,
) -> _Level:
    boundaries = constraints.boundaries(growth)
    fills = constraints.settle(growth, wishes, go_on, boundaries)
    packing = Packing.of(growth.with_waiting_rows(fills))
    if packing is None:
        return _Level(fills, None, fills, fills, fills)
    left_in_bags = constraints.left_in_bags(growth)
    options = model.word_log_probs([packing.listed(features) for features in growth.features])
    options = constraints.mask_words(options, packing.rows, left_in_bags)
    if boundaries is not None:
        options = constraints.mask_attaching(options, growth, fills, packing, boundaries.borders)
    if sampling is None or draws is None:
        chosen, words = (best[:, 0] for best in top_words(options, 1))
    else:
        words = sampling.words(options, packing.listed(draws))
        chosen = options.gather(1, words[:, None])[:, 0]
    words, log_probs, placed = (
        packing.as_grid(words),
        packing.as_grid(chosen + packing.listed(go_on)),
        packing.real,
    )
    if growth.waiting is not None:
        placed = fills.gather(1, packing.slots)
        log_probs = log_probs.where(placed, 0.0)
    if left_in_bags is not None:  # a slot that loses its word to another closes
        placed = share_out(words, log_probs, placed, left_in_bags)
        fills = packing.on_slots(placed, fills)
    return _Level(fills, packing, words, placed, log_probs)
