"""Long float32 series of one sign, on which a running float32 sum stops growing."""

import numpy as np
import pytest

import fastops

# Either is more than a float32 can count.
LENGTHS = [2 * 10**7, pytest.param(10**8, marks=pytest.mark.full)]


@pytest.fixture(scope="module", params=LENGTHS)
def series(request):
    return np.random.default_rng(0).random(request.param, np.float32)


def ulps(found, exact):
    return np.max(abs(found - exact) / np.spacing(found))


def test_a_mean_with_gaps(series):
    x = series.copy()
    x[::1000] = np.nan
    assert ulps(fastops.nanmean(x), np.nanmean(x, dtype=np.float64)) <= 2


def test_the_end_of_a_running_sum(series):
    sums = fastops.cumsum(series)
    assert ulps(sums[-1], series.sum(dtype=np.float64)) <= 2
    assert (sums[1:] >= sums[:-1]).all()  # so it serves `searchsorted`


@pytest.mark.parametrize("window", [50, 5000, 10**7])
def test_the_last_moving_means(series, window):
    tail = series[-window - 4 :]
    exact = [tail[i : i + window].mean(dtype=np.float64) for i in range(5)]
    assert ulps(fastops.move_mean(series, window)[-5:], exact) <= 1
