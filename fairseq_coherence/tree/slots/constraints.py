"""What a decoder may do in the next slot. Every allowed action leaves a tree that can be finished."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from fairseq_coherence.tree.structure import GAP, GrowingTree
from fairseq_coherence.tree.vocabulary import Options, OutputVocabulary


class Rules(Protocol):
    required: Sequence[int]  # the distinct words that every output holds
    free: bool  # whether an output may hold others
    unknown: bool  # whether `<unk>` may be one of those
    min_words: int

    def start(self) -> GrowingTree: ...

    def owed(self, tree: GrowingTree) -> int:
        """The fewest words that finish the tree."""

    def options(self, tree: GrowingTree) -> Options: ...


class AnyWords:
    """Any sentence of `min_words` to `max_words` words."""

    required: Sequence[int] = ()
    free = True
    _FULL = Options(True)

    def __init__(self, max_words: int, min_words: int = 0, unknown: bool = True) -> None:
        self.max_words, self.min_words, self.unknown = max_words, min_words, unknown
        self._open, self._too_short = (Options(close, {}, (0,), (0,), unknown) for close in (True, False))

    def start(self) -> GrowingTree:
        return GrowingTree.empty()

    def owed(self, tree: GrowingTree) -> int:
        return 0

    def options(self, tree: GrowingTree) -> Options:
        words = tree.word_count
        if words >= self.max_words:
            return self._FULL
        return self._too_short if words < self.min_words and tree.open_count == 1 else self._open


class AllWords:
    """The permutations of a bag. Between words of equal probability, the bag's order decides."""

    free, unknown, min_words = False, True, 0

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
    """Fixed words with gaps between them. No gap is filled with `<unk>`.

    Fixed word i stands at position 2i+1, and the gap before it, if there is one, at 2i. A slot owns the
    fixed words strictly between its two ends, and the gaps up to and including them: so both children of
    a free word inherit its gap, and an even end means that the neighbour on that side is a free word.
    """

    unknown = False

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
        return sum(self._words_needed(s.after, s.before, sticks(s.left), sticks(s.right)) for s in slots)

    def options(self, tree: GrowingTree) -> Options:
        left, right, _, _, after, before = tree.next_slot
        left_joins, right_joins = self.vocabulary.sticks(left), self.vocabulary.sticks(right)
        fixed: dict[int, list[int]] = {}
        for position in range((after + 1) | 1, before, 2):
            fixed.setdefault(self.fixed[position // 2], []).append(position)
        needed_here = self._words_needed(after, before, left_joins, right_joins)
        shortest_output = tree.word_count + self.owed(tree)
        gaps = [] if fixed and self.fixed_first else self._gaps(after, before)

        def fits(gap: int, joins: bool) -> bool:
            """Whether the output can keep to `max_words` with a free word in `gap`."""
            on_left = self._words_needed(after, gap, left_joins, joins)
            on_right = self._words_needed(gap, before, joins, right_joins)
            return shortest_output - needed_here + on_left + 1 + on_right <= self.max_words

        later = tree.slots[len(tree.actions) + 1 :]
        too_short = bool(gaps) and shortest_output < self.min_words
        last_chance = too_short and not any(self._gaps(slot.after, slot.before) for slot in later)
        plain_gaps, joining_gaps = ([gap for gap in gaps if fits(gap, joins)] for joins in (False, True))
        return Options(needed_here == 0 and not last_chance, fixed, plain_gaps, joining_gaps, self.unknown)

    def _gaps(self, after: int, before: int) -> list[int]:
        return [gap for gap in range(after + after % 2, before + 1, 2) if gap in self.gaps]

    def _words_needed(self, after: int, before: int, left_joins: bool, right_joins: bool) -> int:
        """The fewest words that fill a slot, given whether its neighbours are subwords that join."""
        if after == before:
            return 0
        fixed_words = len(range((after + 1) | 1, before, 2))
        end, neighbour_joins = (before, right_joins) if self.vocabulary.to_left else (after, left_joins)
        neighbour_is_free = end % 2 == 0
        # A free subword must not join a fixed word, so it needs one more piece in this slot.
        return fixed_words + (neighbour_is_free and neighbour_joins)
