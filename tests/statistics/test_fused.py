"""Statistics inside fused functions, in NumPy's own spelling."""

import dask.array as da
import numpy as np
import pytest

import fastops
from tests.oracle import statistics as oracle
from tests.reductions.support import kernels_run, spread
from tests.statistics.support import with_gaps
from tests.support import assert_same_bits, refused

X = with_gaps((12, 40))
CLEAN = spread((12, 40))

WITH_GAPS = {
    "nanmean": lambda x: x - np.nanmean(x, axis=1, keepdims=True),
    "nanstd": lambda x: np.nanstd(x, 0, ddof=1),
    "nanmax": lambda x: x / np.nanmax(x),
    "nanargmin": lambda x: np.nanargmin(x, 1),
    "nanprod": lambda x: np.nanprod(x[:, :5], 1),
    "count": lambda x: np.count_nonzero(x > 0, axis=0) + np.count_nonzero(x < 0),
    "where": lambda x: np.mean(x, axis=1, where=x > 0.1),
    "initial": lambda x: x.max(1, initial=-1, where=x < 0),
    "fmax": lambda x: np.fmax.reduce(x),
    "nancumsum": lambda x: np.nancumsum(abs(x)),
    "selected mean": lambda x: x[x > 0].mean(),
    "selected deviation": lambda x: (x[x > 0] * 2).std(ddof=1),
    "selected extremes": lambda x: x[x > 0].min() - np.max(x[x < 0]),
    "selected count": lambda x: np.count_nonzero(np.rint(x[x > 0])),
    "selected rows": lambda x: np.nanmean(x[x[:, 0] > 0], 0, keepdims=True),
    "within selected rows": lambda x: np.nanmax(x[x[:, 0] > 0], 1).sum(),
}
WITHOUT_GAPS = {
    "methods": lambda x: abs(x).cumsum(0) * x[:, :3].prod(1)[:, None],
    "cumprod": lambda x: np.cumprod(1 + x / 64, axis=1),
    "accumulate": lambda x: np.maximum.accumulate(x, 1) - np.minimum.accumulate(x),
    "cumulative": lambda x: np.cumulative_sum(abs(x), axis=1, include_initial=True),
    "backward": lambda x: abs(x)[:, ::-1].cumsum(1)[:, ::-1],
    "bools": lambda x: (x > 0).cumsum(1),
    "distribution": lambda x: (c := abs(x).cumsum(1)) / c[:, -1:],
    "scan of a scan": lambda x: abs(x).cumsum(0).cumsum(1).T,
    "reduced scan": lambda x: abs(x).cumsum(1).max(0),
    "broadcast scan": lambda x: abs(x[0]).cumsum() * x,
    "scan of a reduction": lambda x: (abs(x) / abs(x).sum(1, keepdims=True)).cumsum(1),
}


def assert_like_numpy(function, x):
    found, expected = fastops.fuse(function, strict=True)(x), function(x)
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WITH_GAPS)
def test_reductions(name):
    assert_like_numpy(WITH_GAPS[name], X)


@pytest.mark.parametrize("name", WITHOUT_GAPS)
def test_scans(name):
    assert_like_numpy(WITHOUT_GAPS[name], CLEAN)


def packed(x, gain):
    deviation = fastops.move_mean(x * gain, 9, 1) - x
    return fastops.cast(deviation * 100, np.int16, saturate=True), deviation > 0


def test_the_steps_before_and_after_share_the_kernel(backend):
    gain = spread(40, seed=3)
    found = fastops.fuse(packed, strict=True)(X, gain, backend=backend)
    for result, expected in zip(found, packed(X, gain), strict=True):
        assert_same_bits(result, expected)
    assert kernels_run(fastops.fuse(packed), X, gain) == (1, 0)
    assert kernels_run(fastops.fuse(lambda x: np.exp(np.cumsum(x * x, 1)) + 1), X) == (1, 0)


def test_a_long_scan_with_steps_around_it(backend):
    x, table = spread(140_000), spread(16)

    def function(x, table):
        return np.cumsum(table[(x > 0) * 3] * x) - x

    found = fastops.fuse(function, strict=True)(x, table, backend=backend)
    assert_same_bits(found, oracle.cumsum(table[(x > 0) * 3] * x) - x)


def test_terms_that_a_sweep_cannot_compute_are_stored():
    codes, scale = np.arange(480).astype(np.int8).reshape(12, 40), abs(spread((12, 5)))

    def function(codes, scale):
        return fastops.cumsum(fastops.dequantize(codes, scale, axis=1, block_size=8), 1)

    assert_same_bits(fastops.fuse(function, strict=True)(codes, scale), function(codes, scale))


def test_an_update_in_place():
    def function(x):
        x[1:] = np.cumsum(x[:-1], 0)

    x = CLEAN.copy()
    fastops.fuse(function, strict=True)(x)
    assert_same_bits(x[1:], oracle.cumsum(CLEAN[:-1], 0))


@pytest.mark.parametrize(
    "function", [lambda x: x[x > 99].max(), lambda x: np.nanargmax(x * np.nan)]
)
def test_errors_that_depend_on_values_are_raised_at_their_line(function, backend):
    def guarded(x):
        try:
            return function(x)
        except ValueError:
            return x[0, 0] * 1

    assert fastops.fuse(guarded)(CLEAN) == CLEAN[0, 0]
    given = fastops.to_device(CLEAN) if backend == "opencl" else da.from_array(CLEAN, 6)
    with refused(ValueError, "max"):
        np.asarray(fastops.fuse(function)(given))


@pytest.mark.parametrize("chunks", [(4, 40), (4, 16)], ids=str)
def test_on_dask_arrays(chunks):
    def function(x):
        return fastops.move_max(np.nancumsum(x, 1), 3) - np.nanmean(x, 1, keepdims=True)

    fused = fastops.fuse(function, strict=True)
    assert_same_bits(fused(da.from_array(X, chunks)).compute(scheduler="sync"), fused(X))
