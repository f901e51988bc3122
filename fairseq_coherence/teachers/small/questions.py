"""Draw what the next-step teacher must tell from gold texts: distractor sentences, and corrupted copies."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_coherence.teachers.negatives.forgeries import Forger
from fairseq_coherence.teachers.negatives.texts import CORRUPTIONS
from fairseq_coherence.teachers.small.inputs import Prefix, PrefixTree
from fairseq_coherence.teachers.word_ids import Example, Source

CANDIDATES = 8  # after each prefix
LATER = 4  # at most so many of them are the text's later sentences
FORGED = 2  # places of each text get a garbled sentence, and as many a transplanted one
SOURCE_DROPOUT = 0.1  # so that a teacher also works when it is given no source
# A text gets one copy of a kind from each row. Those that are hardest to notice come most often.
COPIES = [
    ["neighbours_swapped"],
    ["neighbours_swapped", "step_missing"],
    ["foreign_step", "unrelated"] * 5 + ["shuffled", "truncated"] * 2 + ["step_repeated", "looping"],
]

WINDOW = 32  # a text of more sentences is learned in windows of this many
WINDOWS = 8  # of one text in one update, drawn at random
# Parts of the loss compare all sentences with all others. In groups of this many, memory stays linear.
GROUP = 512


@dataclass
class Group:
    """Texts that serve as each other's distractors. The first six lists have an entry for each gold prefix.

    Attributes:
        candidates: the true next sentence, then `later` of the text's later ones, then other distractors
        first_foreign: where among them the other texts' sentences start
        ends: whether the text or its window ends there; if so, every candidate is a distractor
        is_cut: whether it is only the window that ends there
        copies: the prefixes and sentences of each corrupted copy, and the number of its gold text
    """

    tree: PrefixTree = field(default_factory=PrefixTree)
    prefixes: list[Prefix] = field(default_factory=list)
    candidates: list[list[int]] = field(default_factory=list)
    later: list[int] = field(default_factory=list)
    first_foreign: list[int] = field(default_factory=list)
    ends: list[bool] = field(default_factory=list)
    is_cut: list[bool] = field(default_factory=list)
    copies: list[tuple[list[Prefix], list[int], int]] = field(default_factory=list)


@dataclass
class Questions:
    """One batch."""

    groups: list[Group]

    @property
    def prefixes(self) -> list[Prefix]:
        return [prefix for group in self.groups for prefix in group.prefixes]

    @property
    def copies(self) -> list[tuple[list[Prefix], list[int], int]]:
        return [copy for group in self.groups for copy in group.copies]


class _Window(NamedTuple):
    example: Example
    is_cut: bool  # whether its text goes on after it


def ask(examples: Sequence[Example], no_source: Source, draw: random.Random) -> Questions:
    """Draw the distractors and corrupted copies. `no_source` takes the place of some of the sources."""
    windows: list[_Window] = []
    for example in examples:
        source = no_source if draw.random() < SOURCE_DROPOUT else example.source
        windows += _windows(example._replace(source=source), draw)
    sentences = sum(len(window.example.sentences) for window in windows)
    groups = -(-sentences // GROUP)
    return Questions([_ask_group(windows[first::groups], draw) for first in range(groups)])


def _windows(example: Example, draw: random.Random) -> Iterator[_Window]:
    """They are counted from the text's end, so that the last is a full one."""
    source, sentences, _ = example
    if len(sentences) <= WINDOW:
        yield _Window(example, is_cut=False)
        return
    stops = range(len(sentences), 0, -WINDOW)
    for stop in draw.sample(stops, min(len(stops), WINDOWS)):
        start = max(0, stop - WINDOW)
        # The network reads a source's head as the sentence before the first.
        opening = source._replace(head=sentences[start - 1]) if start else source
        window = Example(opening, sentences[start:stop], example.generated[start:stop])
        yield _Window(window, is_cut=stop < len(sentences))


def _ask_group(windows: Sequence[_Window], draw: random.Random) -> Group:
    group = Group()
    tree = group.tree
    forger = Forger([window.example for window in windows], draw)
    texts = [[tree.number(sentence) for sentence in window.example.sentences] for window in windows]
    foreign = range(len(tree.sentences))
    for row, ((example, is_cut), text) in enumerate(zip(windows, texts, strict=True)):
        for place, forged in enumerate(_forgeries(example, forger, tree, draw)):
            later = text[place + 2 :]
            later = text[place + 1 : place + 2] + draw.sample(later, min(len(later), LATER - 1))
            earlier = [draw.choice(text[:place])] if place else []
            candidates = text[place : place + 1] + later + forged + earlier
            group.first_foreign.append(len(candidates))
            candidates += draw.choices(foreign, k=max(0, CANDIDATES - len(candidates)))
            group.candidates.append(candidates[:CANDIDATES])
            group.later.append(len(later))
            group.ends.append(place == len(text))
            group.is_cut.append(is_cut and place == len(text))
        group.prefixes += tree.add(example.source, text)
        if is_cut:  # a copy is scored with its end
            continue
        other = texts[row - 1]
        copies = [CORRUPTIONS[draw.choice(kinds)](text, other, draw) for kinds in COPIES]
        if example.source.items == () and other in copies:  # then another text is as good as this one
            copies.remove(other)
        copies += [list(map(tree.number, each)) for each in (forger.stock_text(example), example.generated)]
        group.copies += [
            (tree.add(example.source, copy), copy, row) for copy in copies if copy and copy != text
        ]
    return group


def _forgeries(example: Example, forger: Forger, tree: PrefixTree, draw: random.Random) -> list[list[int]]:
    """For each prefix of the text, the numbers of the made-up sentences that must not follow it."""
    sentences = example.sentences
    forged: list[list[int]] = [[] for _ in range(len(sentences) + 1)]
    for place, sentence in enumerate(example.generated[: len(forged)]):
        forged[place].append(tree.number(sentence))
    for forge in (forger.garbled, forger.transplanted):
        for place in draw.sample(range(len(sentences)), min(len(sentences), FORGED)):
            forged[place].append(tree.number(forge(example, place)))
    # One sentence comes again in other words, anywhere after itself.
    original = draw.randrange(len(sentences))
    reworded = tree.number(forger.reworded(sentences[original], sentences))
    for numbers in forged[original + 1 :]:
        if not numbers:
            numbers.append(reworded)
    return forged
