"""Reductions with gaps, scans and moving windows on dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest

import fastops
from tests.statistics.support import NAN_REDUCTIONS, SCANS, WINDOWS, with_gaps
from tests.support import assert_same_bits, refused

X = with_gaps((40, 96))


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def check(name, x, chunks, *args, **options):
    """The lazy call has the plain call's bits."""
    function = getattr(fastops, name)
    lazy, plain = (
        function(da.from_array(x, chunks), *args, **options),
        function(x, *args, **options),
    )
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (plain.shape, plain.dtype)
    assert_same_bits(np.asarray(lazy.compute()), plain, note=name)


def some_of(names, usual):
    """Functions of one kind share their rule, so the usual run takes only some of them."""
    return [pytest.param(name, marks=() if name in usual else pytest.mark.full) for name in names]


@pytest.mark.parametrize("name", some_of(NAN_REDUCTIONS, ["nanprod", "nanstd", "nanargmax"]))
def test_reductions_on_chunks_of_a_power_of_two_keep_the_bits(name):
    x = X.copy()
    x[3, :64] = np.nan  # whole chunks
    check(name, x, (20, 32), 1)
    check(name, x, (8, 96), keepdims=True)


@pytest.mark.parametrize("name", ["var", "std", "nanvar", "nanstd"])
@pytest.mark.parametrize("ddof", [1, 2.5, 96])
def test_ddof(name, ddof):
    x = X if name.startswith("nan") else np.nan_to_num(X)
    check(name, x, (20, 32), 1, ddof=ddof)
    if ddof < 96:
        found = getattr(fastops, name)(da.from_array(x, (7, 13)), 1, ddof=ddof).compute()
        np.testing.assert_allclose(found, getattr(np, name)(x, 1, ddof=ddof), rtol=1e-5)


def test_where_and_initial():
    x, mask = np.nan_to_num(X), X > 0
    for name in ("sum", "prod", "max"):
        check(name, x, (20, 32), 1, where=mask, initial=2)
    check("std", x, (20, 32), 1, where=mask[0], mean=x[:, :1])
    for given in (x, da.from_array(x, (20, 32))):
        lazy = fastops.mean(given, 1, where=da.from_array(mask, (10, 32)))
        assert_same_bits(lazy.compute(), fastops.mean(x, 1, where=mask))


def test_no_chunk_overflows_a_product_by_itself():
    x = np.arange(2048.0)
    assert fastops.prod(da.from_array(x, 512)).compute() == 0
    assert not fastops.cumprod(da.from_array(x, 512)).compute().any()
    check("prod", np.arange(1, 200, 2), 8)


def test_an_all_nan_slice_has_no_index():
    lazy = fastops.nanargmax(da.from_array(np.float32([[1, np.nan], [2, np.nan]]), 1), 0)
    with refused(ValueError, "nanargmax", "All-NaN"):
        lazy.compute()


@pytest.mark.parametrize("name", some_of(SCANS, ["nancumsum", "cummax"]))
def test_scans_on_chunks_of_a_power_of_two_keep_the_bits(name):
    x = X if name.startswith("nan") else np.nan_to_num(X, nan=1)
    check(name, x, (20, 16), 1)
    check(name, x[:, :32], (4, 32))


def test_scans_with_uneven_and_empty_chunks():
    x = np.full((23, 3), 2**61)
    x[9:] *= -1
    check("cumsum", x, ((5, 0, 1, 10, 7), 2), 0, saturate=True)
    check("cumsum", np.float16([60000, 60000, -60000, -59968]), 2)
    check("cummin", x, ((0, 20, 3), 3), 0)


@pytest.mark.parametrize("name", some_of(WINDOWS, ["move_mean"]))
def test_windows_keep_the_bits_whatever_the_chunks(name):
    x = with_gaps((3, 2100), np.float64)
    for window, chunks in ((5, (2, 333)), (100, (3, (7, 0, 1000, 1090, 3)))):
        check(name, x, chunks, window, 2)
    check(name, x.T, (2100, 1), 9, None, 0)


def test_unknown_lengths():
    x = da.from_array(X.ravel(), 500)
    lazy, plain = x[~(x < 1)], X[~(X < 1)]
    for name in ("nanmin", "nanmax", "nanmean", "nanstd", "nancumsum", "count_nonzero"):
        found = getattr(fastops, name)(lazy).compute()
        np.testing.assert_allclose(found, getattr(np, name)(plain), rtol=1e-5)
    np.testing.assert_allclose(fastops.var(x[x > 1], ddof=1).compute(), X[X > 1].var(ddof=1), 1e-5)
    nothing = fastops.max(x[x > 1000])
    with refused(ValueError, "max", "no elements"):
        nothing.compute()
    with refused(ValueError, "move_mean", "compute_chunk_sizes"):
        fastops.move_mean(lazy, 10)


def test_nothing_is_computed_until_it_is_asked_for():
    def fail():
        raise AssertionError

    x = da.concatenate([da.from_delayed(dask.delayed(fail)(), (50,), np.float32)] * 2)
    assert fastops.nanmean(fastops.move_std(fastops.cumsum(x), 5)).shape == ()
