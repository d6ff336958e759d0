"""Reductions and `choose_scale` on dask arrays."""

import dask
import dask.array as da
import numpy as np
import pytest

import fastops
from tests.oracle import reductions as oracle
from tests.reductions.support import NAMES, spread
from tests.support import assert_matches, assert_same_bits, kinds, refused

X = spread((40, 96))


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def computed(lazy):
    assert isinstance(lazy, da.Array)
    result = np.asarray(lazy.compute())
    assert (result.shape, result.dtype) == (lazy.shape, lazy.dtype)
    return result


@pytest.mark.parametrize("name", NAMES)
def test_chunks_of_whole_rows_or_of_a_power_of_two_keep_the_bits(name):
    for chunks, keepdims in (((20, 96), True), ((20, 32), False)):
        lazy = getattr(fastops, name)(da.from_array(X, chunks), 1, keepdims=keepdims)
        assert_same_bits(computed(lazy), getattr(oracle, name)(X, 1, keepdims=keepdims))


def test_more_chunks_than_one_task_combines():
    x = spread(640)
    assert_same_bits(computed(fastops.sum(da.from_array(x, 16))), oracle.sum(x))


@pytest.mark.parametrize("name", ["argmax", "min"])
def test_ties_nans_and_empty_chunks(name):
    x = np.round(X / 20)
    chunks = ((20, 0, 20), (48, 48))
    for place in (None, (25, 60), (26, 3)):
        if place:
            x[place] = np.nan
        lazy = getattr(fastops, name)(da.from_array(x.copy(), chunks))
        assert_matches(computed(lazy), getattr(oracle, name)(x))


def test_chunks_are_not_rounded_or_clamped_on_their_own():
    x = da.from_array(np.float16([60000, 60000, -60000, -59968]), 2)
    assert_same_bits(computed(fastops.sum(x)), np.float16(32))
    for dtype, big in ((np.int8, 100), (np.int64, 2**62)):
        x = da.from_array(np.array([big, big, -big, -1], dtype), 2)
        assert_same_bits(computed(fastops.sum(x, dtype=dtype, saturate=True)), dtype(big - 1))


def test_nothing_is_computed_until_it_is_asked_for():
    def fail():
        raise AssertionError

    x = da.concatenate([da.from_delayed(dask.delayed(fail)(), (5,), np.float32)] * 2)
    assert (fastops.std(x).shape, fastops.choose_scale(x, "int8")[0].shape) == ((), ())


def test_unknown_lengths():
    x = da.from_array(X.ravel(), 1024)
    positive = x[x > 0]
    np.testing.assert_allclose(computed(fastops.sum(positive)), X[X > 0].sum(), rtol=1e-6)
    with refused(ValueError, "argmax", "compute_chunk_sizes"):
        fastops.argmax(positive)


@pytest.mark.parametrize(
    "where", [{}, {"axis": 0}, {"block_size": 40}, {"block_size": (16, 32)}], ids=str
)
def test_choose_scale(where):
    x = X.copy()
    x[3, 5], x[30, 50] = np.inf, np.nan
    lazy = fastops.choose_scale(da.from_array(x, (20, 48)), "uint8", symmetric=False, **where)
    plain = fastops.choose_scale(x, "uint8", symmetric=False, **where)
    for found, expected in zip(lazy, plain, strict=True):
        assert_same_bits(computed(found), expected)


def in_blocks(x, gain):
    blocks = (x * gain).reshape(*x.shape[:-1], -1, 32)
    scale = abs(blocks).max(-1, keepdims=True)
    return (blocks / scale).reshape(x.shape), scale, x.argmax(-1)


@pytest.mark.parametrize(
    ("function", "chunks", "calls"),
    [
        (in_blocks, ((20, 0, 20), 96), 2),
        (in_blocks, (20, 32), None),
        (lambda x, gain: (((x - gain) ** 2).mean(1),), (20, 96), 2),
        (lambda x, gain: (x / x.max(),), (20, 96), None),
        (lambda x, gain: (x[:, :40] - x.sum(1),), (20, 96), None),
        (lambda x, gain: (x.reshape(-1, 64).max(1),), (20, 96), None),
        (lambda x, gain: (x.sum(1) * gain[:40],), (20, 96), None),
    ],
)
def test_fused_functions(function, chunks, calls):
    """`calls` is set for those that run whole on each chunk."""
    fused, gain = fastops.fuse(function), spread(96, seed=1)
    with fastops.profile() as profile:
        results = dask.compute(*fused(da.from_array(X, chunks), gain))
    assert calls in (None, kinds(profile).count("kernel"))
    for found, expected in zip(results, fused(X, gain), strict=True):
        assert_same_bits(found, expected)
