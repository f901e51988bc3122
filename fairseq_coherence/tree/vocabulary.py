"""The words that a tree policy may write, and where: subwords join their neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairseq_coherence.text.subwords import CONTINUED, WORD_START, Vocabulary
from fairseq_coherence.tree.structure import UNKNOWN


class Options(NamedTuple):
    """The allowed actions. A position is what `GrowingTree.place` takes."""

    close: bool
    owed: Mapping[int, Sequence[int]] = {}  # words of the bag or template, with their positions
    gaps: Sequence[int] = ()  # the positions of a free word
    joining_gaps: Sequence[int] = ()  # the same, for a subword that joins its neighbour
    unknown: bool = True  # whether `<unk>` may be a free word


@dataclass(frozen=True)
class OutputVocabulary:
    """The words that a model can choose freely. Larger ids are words typed while decoding."""

    size: int
    joining: np.ndarray | None = None  # (size,): the subwords that join a neighbour
    to_left: bool = True  # which neighbour: the left one for sentencepiece, the right one for `@@`

    @classmethod
    def of(cls, symbols: Sequence[str]) -> "OutputVocabulary":
        scheme = Vocabulary(symbols)
        if scheme.marks_starts:
            return cls(len(symbols), np.array([not symbol.startswith(WORD_START) for symbol in symbols]))
        if scheme.marks_continuations:
            return cls(
                len(symbols), np.array([symbol.endswith(CONTINUED) for symbol in symbols]), to_left=False
            )
        return cls(len(symbols))

    def sticks(self, word: int) -> bool:
        """Whether `word` is a subword that joins its neighbour."""
        return self.joining is not None and word < self.size and bool(self.joining[word])

    def positions(self, word: int, options: Options) -> list[int]:
        """Where the next slot may put `word`: first as a word that it owes, then as a free one."""
        return [*options.owed.get(word, ()), *self.free_positions(word, options)]

    def free_positions(self, word: int, options: Options) -> Sequence[int]:
        if word >= self.size or (word == UNKNOWN and not options.unknown):
            return ()
        return options.joining_gaps if self.sticks(word) else options.gaps

    def is_unknown(self, word: int) -> bool:
        """Whether the model reads `word` as `<unk>`."""
        return word >= self.size or word == UNKNOWN
