"""What order a tree policy learned: which words it writes early, by word, frequency and position."""

import bisect
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from fairseq_coherence.evaluation.systems import System
from fairseq_coherence.evaluation.trees import words_and_tree
from fairseq_coherence.tree.structure import Tree

FIFTHS = ("first fifth", "second fifth", "middle fifth", "fourth fifth", "last fifth")
BANDS = ("ranks 1-10", "ranks 11-100", "ranks 101-1,000", "rarer", "punctuation")
_BAND_ENDS = (10, 100, 1000)
_WORDS_OF_A_LEVEL = 5


@dataclass(frozen=True)
class WordGroup:
    """When some of the written words came."""

    name: str
    count: int
    lateness: float  # see `Orders.LATENESS`
    mean_level: float  # the root's level is 1
    roots: float  # the percentage of them on level 1


@dataclass(frozen=True)
class Level:
    level: int
    count: int
    commonest: list[tuple[str, int]]


class OrderTable(NamedTuple):
    headers: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Orders:
    """Words that a template gave count in `given_words` and `mean_length`, and nowhere else."""

    LATENESS: ClassVar[str] = (
        "Lateness is the share of a sentence's other words that came on earlier levels, with those of the "
        "same level counted half: 0 is always first, 100 always last, and 50 no preference."
    )

    trees: int
    written_words: int
    given_words: int
    mean_length: float
    mean_depth: float
    mean_span: float | None
    right_children: float | None  # percent: 100 is left to right, and 0 right to left
    by_level: list[Level]
    by_frequency: list[WordGroup]
    by_position: list[WordGroup]
    by_word: list[WordGroup]  # earliest first

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def summary(self) -> str:
        text = f"{self.trees:,} trees. Mean length {self.mean_length:.1f}, depth {self.mean_depth:.1f}"
        if self.mean_span is not None and self.right_children is not None:
            text += f", span {self.mean_span:.2f}. {self.right_children:.0f}% of the children are right ones"
        return text + (f". Templates gave {self.given_words:,} words." if self.given_words else ".")

    def tables(self, top: int = 10) -> list[OrderTable]:
        """For people to read, with at most `top` rows of levels, of early words and of late ones."""
        early = [word for word in self.by_word if word.lateness <= 50][:top]
        late = [word for word in self.by_word[::-1] if word.lateness > 50][:top]
        levels = [
            (str(level.level), f"{level.count:,}", "  ".join(f"{w} ({n:,})" for w, n in level.commonest))
            for level in self.by_level[:top]
        ]
        tables = [
            _table("earliest words", early),
            _table("latest words", late),
            _table("frequency", self.by_frequency),
            _table("position", self.by_position),
            OrderTable(("level", "count", "commonest words"), levels),
        ]
        return [table for table in tables if table.rows]


class _Written(NamedTuple):
    """One word that the policy wrote."""

    word: str
    fifth: int  # of its sentence
    level: int
    lateness: float


def measure_orders(
    system: System, texts: Iterable[str] | None = None, min_count: int | None = None
) -> Orders:
    """The order of each sample's best hypothesis.

    Args:
        texts: tokenised texts that give the words' frequencies. By default, the hypotheses.
        min_count: how often a word must be written to be in `by_word`. By default, 1 to 10.
    """
    grown = [
        words_and_tree(sample.hypotheses[0], f"{system.path}, sample {sample.id}")
        for sample in system.samples
    ]
    trees = [tree for _, tree in grown]
    written = [each for words, tree in grown for each in _written_words(words, tree)]
    sentences = (words for words, _ in grown) if texts is None else map(str.split, texts)
    band_of = _frequency_bands(Counter(word for words in sentences for word in words))
    least = min_count or min(max(len(trees) // 20, 1), 10)
    by_word = [group for group in _groups(written, lambda each: each.word) if group.count >= least]
    by_frequency = _groups(written, lambda each: band_of(each.word))
    by_position = _groups(written, lambda each: FIFTHS[each.fifth])
    # Where a gap hangs under the template is no choice of the policy's.
    branches = [Tree(tree.size, tuple(p for p in tree.pairs if p[0] not in tree.fixed)) for tree in trees]
    spans = [tree.mean_span for tree in branches if tree.mean_span is not None]
    sides = [child > parent for tree in branches for parent, child in tree.pairs]
    return Orders(
        trees=len(trees),
        written_words=len(written),
        given_words=sum(len(tree.fixed) for tree in trees),
        mean_length=fmean(tree.size for tree in trees),
        mean_depth=fmean(len(_written_levels(tree)) for tree in trees),
        mean_span=fmean(spans) if spans else None,
        right_children=100 * fmean(sides) if sides else None,
        by_level=_levels(written),
        by_frequency=sorted(by_frequency, key=lambda group: BANDS.index(group.name)),
        by_position=sorted(by_position, key=lambda group: FIFTHS.index(group.name)),
        by_word=sorted(by_word, key=lambda group: (group.lateness, -group.count, group.name)),
    )


def _written_levels(tree: Tree) -> list[list[int]]:
    return tree.levels[1:] if tree.fixed else tree.levels


def _written_words(words: Sequence[str], tree: Tree) -> Iterator[_Written]:
    # Words of one level tie: their left-to-right order is the search's convention, not the policy's choice.
    others, earlier = tree.size - len(tree.fixed) - 1, 0
    for number, level in enumerate(_written_levels(tree), start=1):
        lateness = 100 * (earlier + (len(level) - 1) / 2) / others if others else 50.0
        for position in level:
            fifth = int(len(FIFTHS) * (position + 0.5) / tree.size)
            yield _Written(words[position], fifth, number, lateness)
        earlier += len(level)


def _frequency_bands(counts: Counter[str]) -> Callable[[str], str]:
    """A function from a word to its name in `BANDS`."""
    ranked = sorted(filter(_is_word, counts), key=lambda word: (-counts[word], word))
    bands = {word: BANDS[bisect.bisect_right(_BAND_ENDS, rank)] for rank, word in enumerate(ranked)}
    return lambda word: bands.get(word, "rarer") if _is_word(word) else "punctuation"


def _is_word(token: str) -> bool:
    return any(map(str.isalnum, token))


def _groups(written: Iterable[_Written], name_of: Callable[[_Written], str]) -> list[WordGroup]:
    members = defaultdict(list)
    for each in written:
        members[name_of(each)].append(each)
    return [
        WordGroup(
            name,
            len(group),
            lateness=fmean(each.lateness for each in group),
            mean_level=fmean(each.level for each in group),
            roots=100 * fmean(each.level == 1 for each in group),
        )
        for name, group in members.items()
    ]


def _levels(written: Iterable[_Written]) -> list[Level]:
    words: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for each in written:
        words[each.level][each.word] += 1
    return [
        Level(level, counts.total(), counts.most_common(_WORDS_OF_A_LEVEL))
        for level, counts in sorted(words.items())
    ]


def _table(title: str, groups: Sequence[WordGroup]) -> OrderTable:
    rows = [
        (
            group.name,
            f"{group.count:,}",
            f"{group.lateness:.0f}",
            f"{group.mean_level:.1f}",
            f"{group.roots:.0f}",
        )
        for group in groups
    ]
    return OrderTable((title, "count", "lateness", "level", "roots %"), rows)
