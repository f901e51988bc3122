"""Ways to damage a text's order or content, for the audit and as negatives in training.

Each takes a text's sentences, an unrelated text and a source of randomness. It returns the text unchanged
where it does not apply, as when there is one sentence to shuffle.
"""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import cycle, islice
from typing import Protocol, TypeVar

REMOVED_WORDS = 0.3  # of a thinned sentence

Item = TypeVar("Item")


class Corruption(Protocol):
    def __call__(self, text: list[Item], other: list[Item], draw: random.Random) -> list[Item]: ...


def reordered(sentences: Sequence[Item], draw: random.Random) -> list[Item]:
    """A shuffle that differs from `sentences`, unless they are all the same."""
    result = list(sentences)
    while result == list(sentences) and any(sentence != result[0] for sentence in result):
        draw.shuffle(result)
    return result


def shuffled(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    return reordered(text, draw)


def neighbours_swapped(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    if len(text) < 2:
        return text
    first = draw.randrange(len(text) - 1)
    return [*text[:first], text[first + 1], text[first], *text[first + 2 :]]


def step_missing(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    if len(text) < 2:
        return text
    missing = draw.randrange(len(text))
    return text[:missing] + text[missing + 1 :]


def step_repeated(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    """One sentence comes again, anywhere after itself."""
    original = draw.randrange(len(text))
    place = draw.randint(original + 1, len(text))
    return [*text[:place], text[original], *text[place:]]


def foreign_step(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    """A sentence of the other text is put in, anywhere."""
    place = draw.randint(0, len(text))
    return [*text[:place], draw.choice(other), *text[place:]]


def truncated(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    """The first half."""
    return text[: max(1, len(text) // 2)]


def looping(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    """The first sentence or two, over and over, to the text's length."""
    return list(islice(cycle(text[: min(2, max(1, len(text) // 2))]), len(text)))


def unrelated(text: list[Item], other: list[Item], draw: random.Random) -> list[Item]:
    return other


CORRUPTIONS: dict[str, Corruption] = {
    "shuffled": shuffled,
    "neighbours_swapped": neighbours_swapped,
    "step_missing": step_missing,
    "step_repeated": step_repeated,
    "foreign_step": foreign_step,
    "truncated": truncated,
    "looping": looping,
    "unrelated": unrelated,
}


def thinned(sentence: str, kept: Collection[str], draw: random.Random) -> str:
    """Without some of its words. Those among `kept` stay."""
    return " ".join(word for word in sentence.split() if word in kept or draw.random() >= REMOVED_WORDS)


def fillers(texts: Sequence[Sequence[str]]) -> list[list[str]]:
    """For each text, the commonest opening and then the commonest ending, over and over to its length."""
    opening, ending = (Counter(text[place] for text in texts).most_common(1)[0][0] for place in (0, -1))
    return [[opening] + [ending] * (len(text) - 1) for text in texts]
