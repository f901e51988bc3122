"""Roll-in: complete a tree for each target, a level of the whole batch at a time, by valid actions alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.devices import without_gradients
from fairseq_coherence.tree.imitation import Imitation
from fairseq_coherence.tree.insertion.growth import CachedDecoder, Growth
from fairseq_coherence.tree.insertion.network import InsertionNetwork
from fairseq_coherence.tree.insertion.trees import UNPLACED, Trees, true_first
from fairseq_coherence.tree.networks.base import EncodedSource
from fairseq_coherence.tree.oracles import Choices, Oracle, less_depth_cost, previous_occurrences, valid_words
from fairseq_coherence.tree.structure import PAD


def _draw(weights: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """One column of each row, in proportion to its weight. `multinomial` would wait to check its input."""
    noise = torch.empty_like(weights).exponential_(generator=generator).clamp_(min=1e-30)
    return (weights / noise).argmax(-1)


def complete_by_oracle(
    trees: Trees, oracle: Oracle, generator: torch.Generator | None = None, vocabulary: Sequence[str] = ()
) -> Trees:
    """Draw every word after level 0 from an oracle that needs no model."""
    previous, levels = previous_occurrences(trees.words), trees.levels.clone()
    rows, before = trees.gaps.nonzero(as_tuple=True)
    after = trees.neighbours()[0][rows, before]
    for level in range(1, trees.words.size(1)):
        unfilled = (before - after > 1).nonzero()[:, 0]
        if not len(unfilled):
            break
        rows, after, before = rows[unfilled], after[unfilled], before[unfilled]
        choices = Choices(
            trees.words[rows], valid_words(previous[rows], after, before), vocabulary=vocabulary
        )
        taken = _draw(oracle.distribution(choices), generator)
        levels[rows, taken] = level
        rows, after, before = rows.repeat(2), torch.cat([after, taken]), torch.cat([taken, before])
    return trees._replace(levels=levels)


@without_gradients()
def complete_by_policy(
    network: InsertionNetwork, encoded: EncodedSource, trees: Trees, imitation: Imitation
) -> Trees:
    """Draw from the prior with probability rho, and otherwise take the policy's best valid word, or a sample.

    Only the sentence's own words are scored, and each level waits on the host once.
    """
    targets, length = trees.words, trees.words.size(1)
    previous, positions = previous_occurrences(targets), torch.arange(length, device=targets.device)
    levels = F.pad(trees.levels, (0, 1))  # the last column takes the writes of slots that close
    weights, biases = network.output_parameters(targets)
    growth = Growth.of([CachedDecoder(network, encoded)], trees, int((trees.levels == 0).sum(1).max()))
    level = torch.ones_like(growth.length)
    while True:
        unplaced = levels[:, :-1] == UNPLACED
        bounds = F.pad(positions.masked_fill(unplaced, length).sort(1).values, (1, 1), value=-1)
        after, before = bounds.gather(1, growth.places), bounds.gather(1, growth.places + 1)
        fills = growth.open & (before - after > 1)
        left_over = (unplaced & (targets != PAD)).sum() - fills.sum()
        to_read = growth.with_waiting_rows(fills).sum(1)
        width, count, more_levels = torch.stack([to_read.max(), to_read.sum(), left_over]).tolist()
        if not width:
            break
        slots = true_first(fills, width)
        fills = fills.gather(1, slots)
        # A slot that only pads the level gets a span of one word, so that every oracle has a choice.
        after, before = after.gather(1, slots).where(fills, -1), before.gather(1, slots).where(fills, 1)
        valid = valid_words(previous.repeat_interleave(width, 0), after.flatten(), before.flatten())
        features = growth.features[0].take_along_dim(slots[:, :, None], 1)
        logits = torch.baddbmm(biases[:, None], features, weights.transpose(1, 2)).flatten(0, 1)
        taken = _choose(logits, targets.repeat_interleave(width, 0), valid, imitation).view_as(fills)
        levels.scatter_(1, taken.where(fills, length), level.expand_as(taken))
        if not more_levels:
            break
        growth.insert(slots, targets.gather(1, taken), fills, count)
        level = level * fills.any(1, keepdim=True) + 1  # a gap that waited for its turn starts from 1 again
    return trees._replace(levels=levels[:, :-1])


def _choose(logits: Tensor, words: Tensor, valid: Tensor, imitation: Imitation) -> Tensor:
    """(slots,): a valid position for each slot. The arguments are (slots, length)."""
    logits = logits.float().nan_to_num()  # half precision may overflow
    logits = less_depth_cost(logits, valid, imitation.oracle.depth_cost)
    taken = _draw(logits.softmax(1)) if imitation.sample_rollin else logits.argmax(1)
    if imitation.rho == 0:
        return taken
    by_prior = _draw(imitation.prior.distribution(Choices(words, valid, vocabulary=imitation.vocabulary)))
    return torch.where(torch.rand(len(taken), device=taken.device) < imitation.rho, by_prior, taken)
