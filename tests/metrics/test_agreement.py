import math
import random
from itertools import combinations

import numpy as np
import pytest

from fairseq_coherence.metrics.agreement import agreement, kendall, spearman


@pytest.mark.parametrize("seed", range(5))
def test_correlations_with_ties_match_their_definitions(seed):
    draw = random.Random(seed)
    ours, theirs = ([draw.randrange(4) for _ in range(20)] for _ in range(2))
    ranks = [[sum(y < x for y in side) + (side.count(x) + 1) / 2 for x in side] for side in (ours, theirs)]
    assert spearman(ours, theirs) == pytest.approx(np.corrcoef(ranks)[0, 1])
    one, other = (np.sign([x - y for x, y in combinations(side, 2)]) for side in (ours, theirs))
    assert kendall(ours, theirs) == pytest.approx(one @ other / math.sqrt((one @ one) * (other @ other)))


def test_groups_are_correlated_apart_and_a_flat_one_is_left_out():
    scores, ratings = [1, 2, 3, 11, 12, 13, 5, 6], [7, 8, 9, 1, 3, 2, 4, 4]
    found = agreement(scores, ratings, list("aaabbbcc"))
    assert (found.spearman, found.kendall, found.texts, found.groups) == pytest.approx((0.75, 2 / 3, 6, 2))
    assert found.interval == pytest.approx((0.5, 1)) and agreement(scores, ratings).spearman < 0
    assert agreement([1, 2, 3], [4, 4, 4]) is None


def test_the_interval_is_as_wide_as_theory_says():
    scores, noise = np.random.default_rng(1).normal(size=(2, 400))
    low, high = agreement(scores, noise).interval
    assert high - low == pytest.approx(2 * 1.96 / math.sqrt(399), rel=0.15)
