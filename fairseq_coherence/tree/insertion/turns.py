"""`--gap-order in_turn`: a template's gap opens when the one before it is complete.

Gaps that grow together cannot tell which of them will say what. So each gap after the first waits for its
cue: the fixed word on its left is read again, now seeing all that was written, and its right slot is the gap.
Nothing attends to a cue, so it changes no state, and a whole tree still trains in one pass.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_coherence.tree.insertion.trees import Trees, true_first


def later_gaps(gaps: Tensor) -> Tensor:
    """(batch, length): all of a row's gaps but the first."""
    return gaps & (gaps.cumsum(1) > 1)


class Turns(NamedTuple):
    """When each word of finished trees was read. A `Trees` counts its levels within each gap."""

    levels: Tensor  # (batch, length), counted over the whole sentence
    gap_ends: Tensor  # (batch, cues): the position of the word on the right of each cue's gap, then padding
    cue_levels: Tensor  # (batch, cues)
    cue_of_gap: Tensor  # (batch, length): at the word on the right of a gap, its cue. Elsewhere -1.

    @classmethod
    def of(cls, trees: Trees) -> "Turns | None":
        """None if no tree has a second gap."""
        later = later_gaps(trees.gaps)
        if not (cues := int(later.sum(1).max())):
            return None
        gap = (trees.gaps.cumsum(1) - trees.gaps.long()).clamp(max=cues)  # the one that a word is in, or ends
        depths = gap.new_zeros(len(gap), cues + 1).scatter_reduce(
            1, gap, trees.levels * trees.written, "amax"
        )
        starts = (depths + 1).cumsum(1) - (depths + 1)  # closing a gap's last slots takes one more level
        levels = trees.levels + starts.gather(1, gap) * trees.written
        return cls(levels, true_first(later, cues), starts[:, 1:], torch.where(later, gap - 1, -1))

    def slot_features(self, features: Tensor) -> Tensor:
        """(batch, length, 2, dim), from those of the words and then of the cues."""
        words, cues = features.tensor_split([self.levels.size(1)], 1)
        asked = cues[:, :, 1].take_along_dim(self.cue_of_gap.clamp(min=0)[:, :, None], 1)
        return torch.stack([asked.where(self.cue_of_gap[:, :, None] >= 0, words[:, :, 0]), words[:, :, 1]], 2)
