"""A batch of trees as tensors: each word of a sentence, with the level at which it came.

Level 0 is given: the sentence's end symbol, and the fixed words of a template. Each of these may have a gap
on its left, so the root's slot is the gap before the end symbol. Every later word opens a slot on each side.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_coherence.tree.structure import EDGE, PAD

UNPLACED = 1 << 20  # the level of padding, and of a word that has not come yet


def true_first(mask: Tensor, count: int) -> Tensor:
    """The first `count` indices along the last dimension, true places first. Unlike `nonzero`, no wait."""
    return mask.argsort(dim=-1, descending=True, stable=True)[..., :count]


class Trees(NamedTuple):
    """Every field is (batch, length), in reading order."""

    words: Tensor  # ended by EDGE, and padded on the right
    levels: Tensor
    gaps: Tensor  # true at the words of level 0 that have an open slot on their left

    @classmethod
    def unstarted(cls, words: Tensor) -> "Trees":
        """One open slot, which owns the whole sentence."""
        return cls(words, torch.where(words == EDGE, 0, UNPLACED), words == EDGE)

    @property
    def written(self) -> Tensor:
        """True at the words that the policy wrote, as opposed to those that it was given."""
        return (self.levels > 0) & (self.words != PAD)

    def visible(self) -> Tensor:
        """(batch, length, length): word i sees word j if j came at its level or earlier."""
        return self.levels[:, None, :] <= self.levels[:, :, None]

    def neighbours(self) -> tuple[Tensor, Tensor]:
        """The positions of each word's neighbours at the time it came. -1 and `length` stand for none."""
        length, visible = self.words.size(1), self.visible()
        positions = torch.arange(length, device=visible.device)
        return (
            torch.where(visible.tril(-1), positions, -1).amax(2),
            torch.where(visible.triu(1), positions, length).amin(2),
        )

    def open_slots(self) -> Tensor:
        """(batch, length, 2): whether each word has a slot on its left, and on its right."""
        return torch.stack([self.written | self.gaps, self.written], 2)

    def filled_slots(self, after: Tensor, before: Tensor) -> Tensor:
        """(batch, length, 2): the open slots that got a word. The arguments are `neighbours()`."""
        positions = torch.arange(after.size(1), device=after.device)
        return self.open_slots() & torch.stack([positions - after > 1, before - positions > 1], 2)

    def slot_of_word(self, after: Tensor, before: Tensor) -> Tensor:
        """The slot that each written word took: 2i is on the left of word i, and 2i + 1 on its right."""
        right_level = F.pad(self.levels, (0, 1), value=UNPLACED).gather(1, before)
        return torch.where(right_level == self.levels - 1, 2 * before, 2 * after + 1) * self.written

    def depths_and_spans(self) -> tuple[Tensor, Tensor]:
        """Of the written words, both (batch,): levels, and the mean children of a word that has any."""
        children = self.filled_slots(*self.neighbours()).sum(2) * self.written
        return (self.levels * self.written).amax(1), children.sum(1) / (children > 0).sum(1).clamp(min=1)
