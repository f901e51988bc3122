"""Binary trees of words: the one that grows in training and decoding, and the finished one's shape.

Plain Python, so that commands without a model can read and draw trees.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# Ids below UNKNOWN are never words, so the first stands for the action `<end>`. It is not fairseq's `</s>`,
# which stands for the EDGE of the sentence. The order is that of every fairseq dictionary.
END, PAD, EDGE, UNKNOWN = range(4)
GAP = -1  # in a template: zero or more free words
PATH_STEPS = 32  # a slot remembers this many of the latest turns on its way from the root
_PATH_BITS = (1 << PATH_STEPS) - 1
_new = tuple.__new__  # skips a named tuple's Python constructor, which a beam would call for every move
_PAIR = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


class Slot(NamedTuple):
    """A place that a word or `<end>` will fill."""

    left: int  # the nearest word to the left so far, or EDGE
    right: int
    depth: int
    path: int  # one bit for each turn from the root, the latest lowest; 1 is a right turn
    after: int  # the slot owns what lies between these two positions of a target or a template
    before: int


class GrowingTree(NamedTuple):
    """A tree whose slots are filled in level order. Immutable, so that hypotheses can share it."""

    actions: tuple[int, ...]
    slots: tuple[Slot, ...]  # the k-th word opens slots 2k+1 and 2k+2

    @classmethod
    def empty(cls, length: int = 0) -> "GrowingTree":
        """One open slot, which owns positions 0 to `length` - 1."""
        return cls((), (Slot(EDGE, EDGE, 0, 0, -1, length),))

    @classmethod
    def from_actions(cls, actions: Iterable[int]) -> "GrowingTree":
        tree = cls.empty()
        for action in actions:
            tree = tree.close() if action == END else tree.place(action)
        return tree

    @property
    def next_slot(self) -> Slot:
        return self.slots[len(self.actions)]

    @property
    def open_count(self) -> int:
        return len(self.slots) - len(self.actions)

    @property
    def word_count(self) -> int:
        return len(self.slots) // 2

    def close(self) -> "GrowingTree":
        return _new(GrowingTree, (self.actions + (END,), self.slots))

    def place(self, word: int, position: int = 0) -> "GrowingTree":
        """Put `word` in the next slot, whose span it splits at `position`."""
        left, right, depth, path, after, before = self.slots[len(self.actions)]
        path = (path << 1) & _PATH_BITS
        children = (
            _new(Slot, (left, word, depth + 1, path, after, position)),
            _new(Slot, (word, right, depth + 1, path | 1, position, before)),
        )
        return _new(GrowingTree, (self.actions + (word,), self.slots + children))

    def reading_order(self) -> list[int]:
        """The steps that placed a word, in the order in which their words are read."""
        word_steps = [step for step, action in enumerate(self.actions) if action != END]
        left_child = {step: 2 * rank + 1 for rank, step in enumerate(word_steps)}
        order: list[int] = []
        above: list[int] = []
        step = 0
        while above or step in left_child:
            while step in left_child:
                above.append(step)
                step = left_child[step]
            order.append(above.pop())
            step = left_child[order[-1]] + 1
        return order

    def read(self) -> list[int]:
        return [self.actions[step] for step in self.reading_order()]

    def shape(self) -> "Tree":
        position = {step: index for index, step in enumerate(self.reading_order())}
        steps = sorted(position)
        pairs = tuple((position[steps[(step - 1) // 2]], position[step]) for step in steps[1:])
        return Tree(len(steps), pairs)


@dataclass(frozen=True)
class Tree:
    """The shape of a finished tree, over the positions of its sentence's words.

    Words that a template gave all at once are `fixed`. They are the first level, in place of a root, and the
    words of each gap hang under the fixed word on their right, or else under the last one.
    """

    size: int
    pairs: tuple[tuple[int, int], ...]  # (parent, child)
    fixed: tuple[int, ...] = ()

    @classmethod
    def from_levels(cls, levels: Sequence[int]) -> "Tree":
        """From the level at which each word came, in reading order. Level 0 holds the fixed words."""
        parents: dict[int, int] = {}
        above: list[int] = []  # the words so far that no word of an earlier level follows
        for position, level in enumerate(levels):
            child = None
            while above and levels[above[-1]] > level:
                child = above.pop()
            if child is not None:
                parents[child] = position
            if above and level:
                parents[position] = above[-1]
            above.append(position)
        children = sorted(parents, key=lambda child: (levels[child], child))
        fixed = tuple(position for position, level in enumerate(levels) if not level)
        return cls(len(levels), tuple((parents[child], child) for child in children), fixed)

    @property
    def alignment(self) -> list[tuple[int, int]]:
        """The pairs of an `A-` line. A fixed word is paired with itself."""
        return [*((position, position) for position in self.fixed), *self.pairs]

    @classmethod
    def from_alignment(cls, text: str, size: int | None = None) -> "Tree":
        """Parse what follows the tab of an `A-` line, for a sentence of `size` words if that is known.

        Raises ValueError unless the pairs are a binary tree that reads from left to right.
        """
        pairs = []
        for field in text.split():
            match = _PAIR.fullmatch(field)
            if not match:
                raise ValueError(f"{field[:20]!r} is not a parent-child pair such as 1-0")
            pairs.append((int(match[1]), int(match[2])))
        fixed = sorted(parent for parent, child in pairs if parent == child)
        words = len(pairs) + (not fixed)
        size = words if size is None else size
        if words != size and (size or pairs):
            raise ValueError(f"the tree has {words} words, but the sentence has {size}")
        tree = cls(size, tuple(pair for pair in pairs if pair[0] != pair[1]), tuple(fixed))
        if not tree._reads_in_order():
            raise ValueError("the pairs are not a binary tree over the sentence")
        return tree

    @cached_property
    def root(self) -> int | None:
        children = {child for _, child in self.pairs}
        return next((position for position in range(self.size) if position not in children), None)

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The children of each word that has any, the left one first."""
        children: dict[int, list[int]] = {}
        for parent, child in sorted(self.pairs):
            children.setdefault(parent, []).append(child)
        return children

    @cached_property
    def levels(self) -> list[list[int]]:
        levels, level = [], list(self.fixed) or ([] if self.root is None else [self.root])
        while level:
            levels.append(level)
            level = [child for parent in level for child in self.children.get(parent, ())]
        return levels

    @property
    def order(self) -> list[int]:
        """Positions in the order in which their words came."""
        return [position for level in self.levels for position in level]

    @property
    def depth(self) -> int:
        """The number of levels that hold a word."""
        return len(self.levels)

    @property
    def mean_span(self) -> float | None:
        """Children of a written word that has any: 1 for a chain, 2 for a full tree. None if no word has."""
        counts = [len(children) for parent, children in self.children.items() if parent not in self.fixed]
        return sum(counts) / len(counts) if counts else None

    def _reads_in_order(self) -> bool:
        if self.root is None:
            return self.size == 0
        tops = self.fixed or (self.root,)
        ends = [*(top + 1 for top in tops[:-1]), self.size]  # only the last may have words on its right
        seen, spans = 0, list(zip(tops, (-1, *tops), ends, strict=False))
        while spans:
            position, after, before = spans.pop()
            children = self.children.get(position, [])
            if not after < position < min(before, self.size) or len({c < position for c in children}) < len(
                children
            ):
                return False
            seen += 1
            spans += [(c, after, position) if c < position else (c, position, before) for c in children]
        return seen == self.size
