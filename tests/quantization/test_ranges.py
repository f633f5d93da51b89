import numpy as np
import pytest

from tidl.quantization.ranges import Grid, least_error_range
from tidl.quantization.statistics import Rescaling, Statistics


def gathered(frames):
    statistics = Statistics(frames.shape[1], 0)
    for frame in frames.astype(np.float32):
        statistics.add(frame)
    return statistics


def test_histograms_follow_growing_ranges_and_later_gains():
    rng = np.random.default_rng(0)
    frames = rng.normal(0.5, 1, (6, 3, 5000)) * np.reshape([1e-3, 1, 500], (3, 1))
    frames *= np.arange(1, 7).reshape(-1, 1, 1)
    gains = np.float32([1e3, 1, 2e-3])
    seen = gathered(frames).distribution(Rescaling(gains, 0 * gains))
    assert seen.counts.sum() == frames.size
    for share in (0.1, 0.01, 0.001):
        expected = np.quantile(frames * gains[:, None], [share, 1 - share])
        assert seen.without_tails(share) == pytest.approx(expected, rel=0.07)


def test_the_least_error_range_beats_the_extremes_on_long_tails():
    values = np.random.default_rng(0).laplace(0, 1, (4, 1, 500_000))

    def error(low, high):
        grid = Grid.covering(low, high)
        rounded = np.clip(np.rint(values / grid.scale) * grid.scale, *grid.range)
        return np.square(rounded - values).mean()

    least = least_error_range(gathered(values).distribution())
    assert error(*least) < 0.9 * error(values.min(), values.max())


@pytest.mark.parametrize(("low", "high"), [(0, 6), (-3, 7), (2, 5), (-5, -2), (-1e-9, 1e9)])
def test_a_grid_holds_zero_and_both_ends(low, high):
    grid = Grid.covering(low, high)
    assert grid.range == pytest.approx((min(low, 0), max(high, 0)), abs=0.55 * grid.scale)


def test_few_or_uneven_levels_are_not_taken_for_pixels():
    assert Grid.through(np.float32([0, 1])) is None
    assert Grid.through(np.float32([0, 1, 2.5, 200])) is None
    assert Grid.through(np.float32([0, 1, 200])) == Grid(1.0, 0)
