"""Fold a text's loops, so that one does not fill the screen."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

FEWEST_TURNS = 3
LONGEST_TURN = 100  # items
SENTENCE_ENDS = (".", "!", "?")  # a turn that starts with one reads better from the next word


class Stretch(NamedTuple):
    """The items from `start` up to `stop`, which the text has `times` times in a row."""

    start: int
    stop: int
    times: int = 1


def fold(items: Sequence[Hashable], fewest_hidden: int) -> list[Stretch]:
    """Stretches that cover `items`. A loop is folded if that hides `fewest_hidden` items or more."""
    stretches: list[Stretch] = []
    plain_from = at = 0
    while at < len(items):
        length, times = _loop_at(items, at, fewest_hidden)
        if times == 1 or (length > 1 and items[at] in SENTENCE_ENDS):
            at += 1
            continue
        if plain_from < at:
            stretches.append(Stretch(plain_from, at))
        stretches.append(Stretch(at, at + length, times))
        plain_from = at = at + length * times
    return [*stretches, Stretch(plain_from, at)] if plain_from < at else stretches


def _loop_at(items: Sequence[Hashable], start: int, fewest_hidden: int) -> tuple[int, int]:
    """The length of the shortest turn that starts a loop here, and how often it comes. Else (1, 1)."""
    for length in range(1, min(LONGEST_TURN, (len(items) - start) // FEWEST_TURNS) + 1):
        if items[start + length] != items[start]:
            continue
        turn, times = items[start : start + length], 1
        while items[start + times * length : start + (times + 1) * length] == turn:
            times += 1
        if times >= FEWEST_TURNS and (times - 1) * length >= fewest_hidden:
            return length, times
    return 1, 1
