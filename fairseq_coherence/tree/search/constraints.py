"""What a decoder may do in the next slot. Every allowed action leaves a tree that can be finished."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fairseq_coherence.subwords import CONTINUED, WORD_START, Vocabulary
from fairseq_coherence.tree.structure import GrowingTree

GAP = -1  # in a template: zero or more free words


class Options(NamedTuple):
    """The allowed actions. A position is what `GrowingTree.place` takes."""

    close: bool
    owed: Mapping[int, Sequence[int]] = {}  # words of the bag or template, with their positions
    gaps: Sequence[int] = ()  # the positions of a free word
    glued_gaps: Sequence[int] = ()  # the same, for a subword that sticks to its neighbour


@dataclass(frozen=True)
class OutputVocabulary:
    """The words that a model can choose freely. Larger ids are words typed while decoding."""

    size: int
    glued: np.ndarray | None = None  # (size,): the subwords that stick to a neighbour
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
        return self.glued is not None and word < self.size and bool(self.glued[word])

    def positions(self, word: int, options: Options) -> list[int]:
        """Where the next slot may put `word`: first as a word that it owes, then as a free one."""
        free = () if word >= self.size else options.glued_gaps if self.sticks(word) else options.gaps
        return [*options.owed.get(word, ()), *free]


class Rules(Protocol):
    required: Sequence[int]  # the distinct words that every output holds
    free: bool  # whether an output may hold others
    min_words: int

    def start(self) -> GrowingTree: ...

    def owed(self, tree: GrowingTree) -> int:
        """The fewest words that finish the tree."""

    def options(self, tree: GrowingTree) -> Options: ...


class AnyWords:
    """Any sentence of `min_words` to `max_words` words."""

    required: Sequence[int] = ()
    free = True
    _OPEN, _FULL, _SHORT = Options(True, {}, (0,), (0,)), Options(True), Options(False, {}, (0,), (0,))

    def __init__(self, max_words: int, min_words: int = 0) -> None:
        self.max_words, self.min_words = max_words, min_words

    def start(self) -> GrowingTree:
        return GrowingTree.empty()

    def owed(self, tree: GrowingTree) -> int:
        return 0

    def options(self, tree: GrowingTree) -> Options:
        words = tree.word_count
        if words >= self.max_words:
            return self._FULL
        return self._SHORT if words < self.min_words and tree.open_count == 1 else self._OPEN


class AllWords:
    """The permutations of a bag. Between words of equal probability, the bag's order decides."""

    free, min_words = False, 0

    def __init__(self, bag: Sequence[int]) -> None:
        self.counts, self.size = Counter(bag), len(bag)
        self.required: Sequence[int] = list(self.counts)

    def start(self) -> GrowingTree:
        return GrowingTree.empty()

    def owed(self, tree: GrowingTree) -> int:
        return self.size - tree.word_count

    def options(self, tree: GrowingTree) -> Options:
        used = Counter(tree.actions)
        left = {word: (0,) for word, count in self.counts.items() if count > used.get(word, 0)}
        return Options(tree.open_count > 1 or not left, left)


class Template:
    """Fixed words with gaps between them.

    Fixed word i stands at position 2i+1, and the gap before it, if there is one, at 2i. A slot owns the
    fixed words strictly between its two ends, and the gaps up to and including them: so both children of
    a free word inherit its gap, and an even end means that the neighbour on that side is a free word.
    """

    def __init__(
        self,
        items: Sequence[int],
        vocabulary: OutputVocabulary,
        max_words: int,
        min_words: int = 0,
        fixed_first: bool = False,
    ) -> None:
        self.fixed: list[int] = []
        self.gaps: set[int] = set()
        for item in items:
            if item == GAP:
                self.gaps.add(2 * len(self.fixed))
            else:
                self.fixed.append(item)
        self.required: Sequence[int] = list(dict.fromkeys(self.fixed))
        self.free = bool(self.gaps)
        self.max_words, self.min_words = max_words, min(min_words, max_words)
        self.vocabulary, self.fixed_first = vocabulary, fixed_first

    def start(self) -> GrowingTree:
        return GrowingTree.empty(2 * len(self.fixed) + 1)

    def owed(self, tree: GrowingTree) -> int:
        sticks = self.vocabulary.sticks
        slots = tree.slots[len(tree.actions) :]
        return sum(self._debt(s.after, s.before, sticks(s.left), sticks(s.right)) for s in slots)

    def options(self, tree: GrowingTree) -> Options:
        left, right, _, _, after, before = tree.next_slot
        left_glued, right_glued = self.vocabulary.sticks(left), self.vocabulary.sticks(right)
        fixed: dict[int, list[int]] = {}
        for position in range((after + 1) | 1, before, 2):
            fixed.setdefault(self.fixed[position // 2], []).append(position)
        debt = self._debt(after, before, left_glued, right_glued)
        promised = tree.word_count + self.owed(tree)
        gaps = [] if fixed and self.fixed_first else self._gaps(after, before)

        def fits(gap: int, glued: bool) -> bool:
            debts = self._debt(after, gap, left_glued, glued) + self._debt(gap, before, glued, right_glued)
            return promised - debt + 1 + debts <= self.max_words

        later = tree.slots[len(tree.actions) + 1 :]
        last_chance = (
            gaps and promised < self.min_words and not any(self._gaps(s.after, s.before) for s in later)
        )
        plain_gaps, glued_gaps = ([gap for gap in gaps if fits(gap, glued)] for glued in (False, True))
        return Options(debt == 0 and not last_chance, fixed, plain_gaps, glued_gaps)

    def _gaps(self, after: int, before: int) -> list[int]:
        return [gap for gap in range(after + after % 2, before + 1, 2) if gap in self.gaps]

    def _debt(self, after: int, before: int, left_glued: bool, right_glued: bool) -> int:
        """A slot's fixed words, and one piece more if a free neighbour would stick to a fixed word."""
        if after == before:
            return 0
        end, glued = (before, right_glued) if self.vocabulary.to_left else (after, left_glued)
        return len(range((after + 1) | 1, before, 2)) + (glued and end % 2 == 0)
