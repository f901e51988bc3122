"""Spoil a sentence as generators do. Each function takes its words, and those of a similar text."""

import random
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

Words = list[str]

CONTENT_LETTERS = 4  # shorter words are mostly function words


def spliced(words: Words, other: Words, draw: random.Random) -> Words:
    """It ends as a sentence of the other text does. The two meet at a shared word, if they have one."""
    meetings = [(ours, theirs) for ours in range(2, len(words) - 2) for theirs in _places(words[ours], other)]
    anywhere = (len(words) + 1) // 2, draw.randrange(len(other))
    ours, theirs = draw.choice(meetings or [anywhere])
    ending = other[theirs:]
    stop = next((place for place, word in enumerate(ending) if word[-1] in ".!?"), len(ending))
    return words[:ours] + ending[: stop + 1]


def substituted(words: Words, other: Words, draw: random.Random) -> Words:
    """Some content words give way to others that follow the same word elsewhere, so the grammar holds."""
    followers = defaultdict(list)
    for before, word in pairwise(other):
        if _is_content(word):
            followers[before.lower()].append(word.rstrip(".,"))
    places = [
        place
        for place in range(1, len(words))
        if _is_content(words[place]) and words[place - 1].lower() in followers
    ]
    result = list(words)
    for place in draw.sample(places, min(len(places), 1 + len(words) // 10)):
        stem = words[place].rstrip(".,")
        result[place] = draw.choice(followers[words[place - 1].lower()]) + words[place][len(stem) :]
    return result


def stuttering(words: Words, other: Words, draw: random.Random) -> Words:
    """A phrase comes twice, or a content word comes again in another's place."""
    content = [place for place, word in enumerate(words) if _is_content(word)]
    if len(content) > 1 and draw.random() < 0.4:
        first, second = sorted(draw.sample(content, 2))
        ending = words[second][len(words[second].rstrip(".,")) :]
        return [*words[:second], words[first].rstrip(".,") + ending, *words[second + 1 :]]
    stop = draw.randint(1, max(1, len(words) - 1))
    start = max(0, stop - draw.randint(2, 5))
    return words[:stop] + draw.choice([[], ["and"]]) + words[start:]


def fragment(words: Words, other: Words, draw: random.Random) -> Words:
    """It lacks its start, or breaks off."""
    cut = draw.randint(len(words) // 3, 2 * len(words) // 3)
    return words[cut:] if draw.random() < 0.4 else words[:cut]


def running_on(words: Words, other: Words, draw: random.Random) -> Words:
    """More follows it, with no full stop between."""
    start = draw.randrange(len(other))
    more = [word.rstrip(".") for word in other[start : start + draw.randint(6, 20)]]
    if draw.random() < 0.3:
        draw.shuffle(more)
    return [*words[:-1], words[-1].rstrip(".!?") + draw.choice(["", ","]), *more, "."]


def jumbled(words: Words, other: Words, draw: random.Random) -> Words:
    return draw.sample(words[:-1], len(words) - 1) + words[-1:]


def _is_content(word: str) -> bool:
    stem = word.rstrip(".,")
    return stem.isalpha() and len(stem) >= CONTENT_LETTERS


def _places(word: str, words: Words) -> list[int]:
    return [place for place, each in enumerate(words) if each == word]


# Each way, with how often it is drawn.
GARBLINGS: dict[Callable[[Words, Words, random.Random], Words], int] = {
    spliced: 6,
    substituted: 10,
    stuttering: 4,
    fragment: 4,
    running_on: 2,
    jumbled: 1,
}
