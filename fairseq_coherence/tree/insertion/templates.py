"""Random templates for training: some words of the target are given, and the policy fills the gaps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.insertion.trees import UNPLACED, Trees
from fairseq_coherence.tree.structure import EDGE, GAP, UNKNOWN

_RUN_LENGTHS = 4  # a template's words are drawn in runs of 1, 1, 2 or 3
_UNKNOWN_SHARE = 0.1  # of the given words


class TemplateDraw(NamedTuple):
    """Draws level 0 of trees. A share `rate` of them get from one whole word to nearly all."""

    rate: float
    attaches: Tensor  # (vocabulary,): the subwords that join a neighbour to make one word
    attaches_to_left: bool

    def __call__(self, targets: Tensor, generator: torch.Generator | None = None) -> Trees:
        """`targets` is (batch, length), ended by EDGE."""
        if self.rate == 0:
            return Trees.unstarted(targets)
        size, length = targets.shape
        chosen, share, run, offset = torch.rand(4, size, 1, generator=generator, device=targets.device)
        run_draws, gap_draws = torch.rand(2, size, length + 1, generator=generator, device=targets.device)
        share = share.square()  # users give a few words more often than many
        run_length = (run * _RUN_LENGTHS).long().clamp(min=1)
        run_of_word = (self._word_numbers(targets) + (offset * run_length).long()) // run_length
        is_word = targets >= UNKNOWN
        draws = run_draws.gather(1, run_of_word).masked_fill(~is_word, 2.0)
        fixed = (draws <= draws.amin(1, keepdim=True).maximum(share)) & is_word & (chosen < self.rate)

        given = fixed | (targets == EDGE)
        follows_hidden_word = F.pad(~given[:, :-1], (1, 0))
        # A gap may stay empty. That is common around a few given terms, and rare in a nearly full sentence.
        between_runs = F.pad(run_of_word.diff(dim=1) > 0, (1, 0), value=True) | (targets == EDGE)
        empty_gap = between_runs & ((gap_draws[:, :length] > share) | ~fixed.any(1, keepdim=True))
        return Trees(targets, torch.where(given, 0, UNPLACED), given & (follows_hidden_word | empty_gap))

    def _word_numbers(self, targets: Tensor) -> Tensor:
        """(batch, length): which whole word each subword is part of, from 0."""
        attached = self.attaches[targets]
        starts_word = ~(attached[:, 1:] if self.attaches_to_left else attached[:, :-1])
        return F.pad(starts_word.cumsum(1), (1, 0))


def with_unknown_words(trees: Trees) -> Trees:
    """Hide some given words. A typed template may have words that the training targets lack."""
    is_given = (trees.levels == 0) & (trees.words != EDGE)
    is_hidden = is_given & (torch.rand(is_given.shape, device=is_given.device) < _UNKNOWN_SHARE)
    return trees._replace(words=trees.words.masked_fill(is_hidden, UNKNOWN))


def as_templates(trees: Trees) -> list[list[int]]:
    """Level 0 of each tree as decoding takes it: fixed words and GAP, without the end symbol."""
    items = torch.stack([torch.full_like(trees.words, GAP), trees.words], 2)
    kept = torch.stack([trees.gaps, (trees.levels == 0) & (trees.words != EDGE)], 2)
    return [row[mask].tolist() for row, mask in zip(items, kept, strict=True)]
