"""Tell when a sentence says again what an earlier one said."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

NEAR = 0.8  # the share of words, or of word pairs, that a near repeat has in common
QUOTED_PAIRS = 5  # a shorter sentence may stand inside another by chance
LOOPING_WORDS = 12  # a shorter sentence may say "no, no, no" on purpose


class Wording(NamedTuple):
    words: frozenset[str]
    pairs: frozenset[tuple[str, str]]


@lru_cache(maxsize=2**12)
def wording(sentence: str) -> Wording:
    words = re.findall(r"\w+", sentence.casefold())
    return Wording(frozenset(words), frozenset(pairwise(words)))


def repeated_place(sentence: str, earlier: Sequence[str]) -> int | None:
    """Of the first earlier sentence with nearly its words, or where one nearly holds the other."""
    ours = wording(sentence)
    near = (place for place, other in enumerate(earlier) if ours.words and _are_near(ours, wording(other)))
    return next(near, None)


def is_repeat(sentence: str, earlier: Sequence[str]) -> bool:
    return repeated_place(sentence, earlier) is not None


@lru_cache(maxsize=2**12)
def is_loop(sentence: str) -> bool:
    """Whether it goes round in itself: its pairs of words or of marks come three times each on average."""
    words = re.findall(r"\w+", sentence.casefold())
    return any(
        len(tokens) >= LOOPING_WORDS and 3 * len(set(pairwise(tokens))) <= len(tokens)
        for tokens in (words, sentence.split())
    )


def is_degenerate(sentence: str, earlier: Sequence[str]) -> bool:
    return is_loop(sentence) or is_repeat(sentence, earlier)


def _are_near(one: Wording, other: Wording) -> bool:
    if len(one.words & other.words) >= NEAR * max(len(one.words), len(other.words)):
        return True
    fewer_pairs = min(len(one.pairs), len(other.pairs))
    return fewer_pairs >= QUOTED_PAIRS and len(one.pairs & other.pairs) >= NEAR * fewer_pairs
