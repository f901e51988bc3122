"""A score as numbers for each segment and a function of their sums, which makes the bootstrap cheap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 95
_RESAMPLES_AT_ONCE = 100


@dataclass(frozen=True)
class Statistic:
    rows: np.ndarray  # (segments, numbers)
    finish: Callable[[np.ndarray], float]  # from the sum of the rows to the score, or NaN if there is none
    resamplable: bool = True

    @property
    def value(self) -> float:
        return float(self.finish(self.rows.sum(axis=0)))

    @property
    def segment_values(self) -> list[float]:
        """The score of each segment on its own."""
        return [float(self.finish(row)) for row in self.rows]


def ratio(numerators: ArrayLike, denominators: ArrayLike, scale: float = 1.0) -> Statistic:
    rows = np.stack([np.asarray(numerators, dtype=float), np.asarray(denominators, dtype=float)], axis=1)
    return Statistic(rows, lambda total: scale * total[0] / total[1] if total[1] else math.nan)


def mean(values: ArrayLike, scale: float = 1.0, counted: ArrayLike | None = None) -> Statistic:
    """The mean over the segments that are `counted`: all of them by default."""
    values = np.asarray(values, dtype=float)
    weights = np.ones_like(values) if counted is None else np.asarray(counted, dtype=float)
    return ratio(values * weights, weights, scale)


def resample(statistic: Statistic, resamples: int, seed: int | Sequence[int]) -> np.ndarray:
    """The score on each bootstrap resample. The same seed draws the same segments, which pairs systems."""
    generator, size = np.random.default_rng(seed), len(statistic.rows)
    scores: list[float] = []
    while len(scores) < resamples:
        drawn = generator.integers(size, size=(min(_RESAMPLES_AT_ONCE, resamples - len(scores)), size))
        times_drawn = np.stack([np.bincount(row, minlength=size) for row in drawn]).astype(float)
        scores.extend(map(statistic.finish, times_drawn @ statistic.rows))
    return np.array(scores)


@dataclass(frozen=True)
class Difference:
    """A system's score minus the first system's, with a percentile interval and a two-sided p-value."""

    delta: float
    low: float
    high: float
    p: float

    @property
    def significant(self) -> bool:
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        return f"{self.delta:+.2f} [{self.low:+.2f}, {self.high:+.2f}]" + " *" * self.significant


def difference(delta: float, resampled: np.ndarray) -> Difference | None:
    resampled = resampled[~np.isnan(resampled)]
    if math.isnan(delta) or not len(resampled):
        return None
    tail = (100 - CONFIDENCE) / 2
    low, high = np.percentile(resampled, [tail, 100 - tail])
    rarer_side = int(min((resampled <= 0).sum(), (resampled >= 0).sum()))
    return Difference(delta, float(low), float(high), min(1.0, 2 * (rarer_side + 1) / (len(resampled) + 1)))
