"""How well scores agree with people's ratings: rank correlations, overall or within groups."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fairseq_coherence.metrics.kendall import count_concordance
from fairseq_coherence.metrics.statistics import CONFIDENCE

RESAMPLES = 1000


@dataclass(frozen=True)
class Agreement:
    """
    Attributes:
        interval: of `spearman`, from a bootstrap over the groups, or else over the texts
        groups: how many have a correlation, or None without groups
    """

    spearman: float
    kendall: float
    interval: tuple[float, float]
    texts: int
    groups: int | None = None


def spearman(scores: ArrayLike, ratings: ArrayLike) -> float:
    """With mean ranks for ties. NaN if either side has only one value."""
    ours, theirs = _ranks(scores), _ranks(ratings)
    ours -= ours.mean()
    theirs -= theirs.mean()
    spread = math.sqrt((ours @ ours) * (theirs @ theirs))
    return float(ours @ theirs / spread) if spread else math.nan


def kendall(scores: ArrayLike, ratings: ArrayLike) -> float:
    """Tau-b, which allows for ties. NaN if either side has only one value."""
    concordant, discordant = count_concordance(zip(_ranks(scores), _ranks(ratings), strict=True))
    spread = math.sqrt(_untied_pairs(scores) * _untied_pairs(ratings))
    return (concordant - discordant) / spread if spread else math.nan


def agreement(
    scores: Sequence[float], ratings: Sequence[float], groups: Sequence[Hashable] | None = None, seed: int = 1
) -> Agreement | None:
    """None if there is nothing to correlate.

    Args:
        groups: each text's. The result is then the mean over the groups in which both sides vary.
        seed: of the bootstrap
    """
    columns = np.array([scores, ratings], dtype=float)  # (2, texts)
    generator = np.random.default_rng(seed)
    if groups is None:
        if math.isnan(rho := spearman(*columns)):
            return None
        draws = (generator.integers(len(scores), size=len(scores)) for _ in range(RESAMPLES))
        resampled = [spearman(*columns[:, rows]) for rows in draws]
        return Agreement(rho, kendall(*columns), _interval(resampled), len(scores))

    rows_of = defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    parts = [columns[:, rows] for rows in rows_of.values()]
    parts = [part for part in parts if not math.isnan(spearman(*part))]
    if not parts:
        return None
    rhos = np.array([spearman(*part) for part in parts])
    tau = float(np.mean([kendall(*part) for part in parts]))
    resampled = [generator.choice(rhos, len(rhos)).mean() for _ in range(RESAMPLES)]
    texts = sum(part.shape[1] for part in parts)
    return Agreement(float(rhos.mean()), tau, _interval(resampled), texts, len(parts))


def _ranks(values: ArrayLike) -> np.ndarray:
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[kinds]


def _untied_pairs(values: ArrayLike) -> int:
    _, counts = np.unique(values, return_counts=True)
    return int(counts.sum() ** 2 - counts @ counts) // 2


def _interval(resampled: list[float]) -> tuple[float, float]:
    tail = (100 - CONFIDENCE) / 2
    low, high = np.nanpercentile(resampled, [tail, 100 - tail])
    return float(low), float(high)
