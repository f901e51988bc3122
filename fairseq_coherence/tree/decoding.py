"""What both policies' searches share: what is asked for, under which probabilities, and what comes out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fairseq_coherence.tree.structure import EDGE, GAP

MAX_WIDENING = 16  # of the beam, for an n-best list that comes out short
# Once the beam is full, a slot that is this unlikely to go on is only closed, which spares its projection.
UNLIKELY_WORD = math.log(0.05)


@dataclass(frozen=True)
class Distribution:
    """How a network's outputs are turned into the probabilities that decoding uses."""

    temperature: float = 1.0
    end_threshold: float = 0.5
    penalties: Tensor | None = None  # (vocabulary,), taken from the words' log-probabilities


class Request(NamedTuple):
    """What one output must be like. The limits count its fixed words too."""

    max_words: int
    min_words: int = 0
    template: Sequence[int] = (GAP,)
    bag: Sequence[int] | None = None  # the output is a permutation of these, whatever the other fields say
    unknown: bool = True  # whether the policy may write `<unk>`

    def level_zero(self) -> list[tuple[int, bool]]:
        """The fixed words and the end symbol, each with whether a gap comes before it."""
        items = [*self.template, EDGE]
        return [
            (word, before == GAP) for before, word in zip([None, *items], items, strict=False) if word != GAP
        ]

    def limits(self) -> tuple[int, int]:
        """The fewest and the most words."""
        if self.bag is not None:
            return len(self.bag), len(self.bag)
        most = max(self.max_words, sum(item != GAP for item in self.template))
        return min(self.min_words, most), most


class Written(NamedTuple):
    """A finished tree. The lists are in reading order, without the end symbol."""

    words: list[int]
    levels: list[int]  # 0 for a fixed word
    log_probs: list[float]  # 0 for a fixed word
    closing: float  # the sum over all `<end>` actions

    @property
    def score(self) -> float:
        return sum(self.log_probs) + self.closing

    @property
    def passes(self) -> int:
        return max(self.levels, default=0) + 1
