"""Reductions that leave elements out: those that skip NaN, and `where` and `initial`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import arrays, samples
from tests.oracle import statistics as oracle
from tests.oracle.formats import FORMATS
from tests.reductions.support import kernels_run, schedule_of, spread
from tests.statistics.support import NAN_REDUCTIONS, check, with_gaps
from tests.support import assert_matches, assert_same_bits, layouts, refused, shapes


@pytest.mark.parametrize(
    ("shape", "axis"), [((9, 301), 1), ((700, 40), 0), ((70_001,), 0)], ids=str
)
def test_each_kind_of_row(shape, axis, backend):
    x, names = with_gaps(shape), ("nansum", "nanstd", "nanmin", "nanargmax", "count_nonzero")
    fused = fastops.fuse(lambda x: tuple(getattr(fastops, name)(x, axis) for name in names))
    for name, found in zip(names, fused(x, backend=backend), strict=True):
        assert_matches(found, getattr(oracle, name)(x, axis), note=name)


@settings(max_examples=40)
@given(st.data(), shapes(3).filter(all), st.sampled_from(NAN_REDUCTIONS))
def test_any_shape_type_and_layout(data, shape, name):
    dtype = data.draw(st.sampled_from(FORMATS)).dtype
    axis = data.draw(st.sampled_from([None, *range(len(shape))]))
    x = samples.mixed(dtype, shape)
    if "arg" in name and np.isnan(arrays.widen(x)).all(axis).any():
        with refused(ValueError, name, "All-NaN"):
            getattr(fastops, name)(x, axis)
    else:
        x = data.draw(layouts(len(shape))).place(x)
        check(name, x, axis, keepdims=data.draw(st.booleans()), backend="cpu")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e5m2"])
def test_extremes_skip_every_nan_code(dtype):
    x = samples.random_codes(np.dtype(dtype), (20_000, 2))
    check("nanmax", x, 1, backend="cpu")
    check("nanmin", x, 1, backend="cpu")


def test_all_nan_slices(backend):
    x = np.float32([[np.nan, np.nan], [np.nan, -np.inf]])
    for name, expected in (("nansum", [0, -np.inf]), ("nanmax", [np.nan, -np.inf])):
        assert_same_bits(getattr(fastops, name)(x, 1, backend=backend), np.float32(expected))
    assert np.isnan(fastops.nanmean(x, 1, backend=backend)[0])
    assert fastops.nanargmax(x[1], backend=backend) == 1
    for given_x in (x, fastops.to_device(x)) if backend == "opencl" else (x,):
        with refused(ValueError, "nanargmin", "All-NaN"):
            fastops.nanargmin(given_x, 1, backend=backend)


def test_too_few_degrees_of_freedom_give_nan():
    found = fastops.nanvar(np.float32([[1, 2, np.nan], [1, 2, 3]]), 1, ddof=2)
    assert_same_bits(found, np.float32([np.nan, 2]))


def test_a_sum_and_its_count_share_their_passes():
    assert kernels_run(fastops.nanstd, with_gaps((300, 500)), 1) == (1, 0)
    x = fastops.Spec((1 << 24,), np.float32)
    for name, passes in (("nanmean", 1), ("nanstd", 2)):
        assert round(schedule_of(getattr(fastops, name), x).traffic / (4 << 24)) == passes


@pytest.mark.parametrize("name", ["sum", "mean", "var", "prod"])
@pytest.mark.parametrize("mask_shape", [(9, 70), (70,), (9, 1)], ids=str)
def test_where_keeps_the_order(name, mask_shape):
    x, mask = with_gaps((9, 70), share=0.003), spread(mask_shape, seed=5) > 0
    plain = {} if name == "prod" else {"skip": False}
    expected = getattr(oracle, name if name == "prod" else f"nan{name}")(x, 1, where=mask, **plain)
    assert_matches(getattr(fastops, name)(x, 1, where=mask), expected)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "nansum", "nanmax", "nanmin"])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_where_and_initial_agree_with_numpy(name, dtype):
    x = np.array([[1, -2, 3], [4, 5, -6], [7, 8, 9]], dtype)
    mask = np.array([[True, True, False], [False] * 3, [True] * 3])
    if dtype is np.float32:
        x[2, 1] = np.nan
    for options in ({"initial": -3}, {"initial": 2.5, "where": mask}):
        for part in (x, x[:, :0]) if "where" not in options else (x,):
            expected = getattr(np, name)(part, 1, **options)
            assert_matches(getattr(fastops, name)(part, 1, **options), expected)


def test_any_and_all_take_where():
    x, mask = np.array([[0, 1], [0, 1], [0, 1]]), np.array([[1, 0], [0, 1], [0, 0]], bool)
    for name in ("any", "all"):
        expected = getattr(np, name)(x, 1, where=mask)
        assert_same_bits(getattr(fastops, name)(x, 1, where=mask), expected)


def test_a_negative_initial_beats_no_magnitudes():
    largest = fastops.fuse(lambda x, mask: fastops.max(abs(x), where=mask, initial=-1))
    assert largest(np.float32([1, 2]), np.array([False, False])) == -1


def test_a_saturated_sum_takes_initial_exactly():
    assert fastops.sum(np.int64([2**62] * 3), initial=-(2**63), saturate=True) == 2**62


def test_errors():
    x = spread((3, 4))
    with refused(ValueError, "max", "initial"):
        fastops.max(x, where=x > 0)
    with refused(TypeError, "where must be a bool mask"):
        fastops.sum(x, where=x)
    with refused(ValueError, "where", "(3, 4)"):
        fastops.sum(x[:1], where=x > 0)
    with refused(TypeError, "initial must be one number"):
        fastops.sum(x, initial=x)
    for initial in (np.nan, -np.inf, 1e10):
        with refused(ValueError, "initial", "int32"):
            fastops.max(np.int32([1]), initial=initial)
    with refused(ValueError, "nanmax", "no elements"):
        fastops.nanmax(x[:0])
