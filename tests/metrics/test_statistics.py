import numpy as np
import pytest

from fairseq_coherence.metrics.statistics import difference, mean, ratio, resample


def test_resampling_sums_equals_scoring_each_resample():
    top, bottom = np.arange(7.0), np.arange(7.0) ** 2 + 1
    drawn = np.random.default_rng(3).integers(7, size=(50, 7))
    assert resample(ratio(top, bottom), 50, 3) == pytest.approx(
        [top[d].sum() / bottom[d].sum() for d in drawn]
    )


def test_the_paired_interval_is_that_of_the_differences_alone():
    generator = np.random.default_rng(0)
    first, gains = generator.normal(0, 50, 400), generator.normal(0.3, 1, 400)
    found = difference(gains.mean(), resample(mean(first + gains), 2000, 1) - resample(mean(first), 2000, 1))
    margin = 1.96 * gains.std() / 20
    assert [found.low, found.high] == pytest.approx([gains.mean() - margin, gains.mean() + margin], abs=0.01)
    assert found.significant


def test_a_mean_over_nothing_has_no_difference():
    empty = mean([1, 2], counted=[False, False])
    assert difference(empty.value, resample(empty, 10, 1)) is None
