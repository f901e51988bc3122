"""Kendall's tau between two orders of the same items."""

import bisect
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence


def count_concordance(ranks: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """Count the pairs of items that two rankings order the same way, and in opposite ways.

    Each item is given as its two ranks. A pair that either ranking ties is in neither count.
    """
    concordant = discordant = 0
    earlier: list[int] = []  # the sorted second ranks of the items with a lower first rank
    for _, tied in itertools.groupby(sorted(ranks), key=lambda item: item[0]):
        second_ranks = [rank for _, rank in tied]
        for rank in second_ranks:
            concordant += bisect.bisect_left(earlier, rank)
            discordant += len(earlier) - bisect.bisect_right(earlier, rank)
        for rank in second_ranks:
            bisect.insort(earlier, rank)
    return concordant, discordant


def kendall_tau(order: Sequence[Hashable], gold: Sequence[Hashable]) -> float:
    """From -1 for the reverse of `gold` to 1 for `gold`. NaN for fewer than two items.

    Copies of an item are matched first to first, which gives the fewest inversions.
    """
    places: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for place, item in enumerate(gold):
        places[item].append(place)
    concordant, discordant = count_concordance(enumerate(places[item].popleft() for item in order))
    return (concordant - discordant) / (concordant + discordant) if len(order) > 1 else math.nan
