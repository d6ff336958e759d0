"""Stochastic rounding picks a neighbour, without bias, from the seed and the index alone."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import arrays, samples
from tests.oracle.casts import round_value
from tests.oracle.formats import FORMATS, codes_of, format_of
from tests.support import assert_matches, assert_same_bits, layouts, run_together, shapes

COUNT = 2**17


def stochastic(x, dtype=fastops.bfloat16, **options):
    return fastops.cast(x, dtype, rounding="stochastic", **options)


def rounds_up(value=1 + 2**-8, **options):
    return arrays.widen(stochastic(np.full(COUNT, value, np.float32), **options)) > 1


def assert_frequency(events, probability):
    """Within five standard deviations. The seeds are fixed, so this is no matter of luck."""
    spread = math.sqrt(events.size * probability * (1 - probability))
    assert abs(events.sum() - events.size * probability) <= 5 * spread


def test_a_quarter_step_rounds_up_a_quarter_of_the_time(backend):
    x = np.full(COUNT, 1 + 2**-9, np.float32)
    result = arrays.widen(stochastic(x, seed=1, backend=backend))
    assert set(result.tolist()) == {1, 1.0078125}
    assert_frequency(result > 1, 0.25)


BETWEEN = [
    ("float32", "float16", [1.0003, -1000.1, 3e-6, 1e-8, -(2.0**-33)]),
    ("float32", "float8_e4m3fn", [1.03, -440, 0.005, 2.0**-12, 15.9]),
    ("float32", "float8_e8m0fnu", [1.25, 7, 1.5 * 2.0**-127]),
    ("float32", "int8", [0.3, -0.3, 126.9, -127.5, 2.0**-9]),
    ("float64", "float32", [1 + 2.0**-25, -0.1, 1e-46]),
    ("float64", "bfloat16", [1 + 2.0**-16, -0.1]),
    ("float64", "int64", [2.0**50 + 0.25, -0.7]),
    ("bfloat16", "float4_e2m1fn", [0.125, -5.5, 2.25]),
    ("int32", "bfloat16", [257, -1001, 2**31 - 2**21]),
    ("uint64", "float32", [2**24 + 1, 2**63 + 2**38]),
    ("int64", "float64", [2**53 + 1, -(2**62) - 300]),
]


def test_rounding_is_unbiased(backend):
    inputs = [np.array(values, format_of(source).dtype) for source, _, values in BETWEEN]
    calls = [
        (stochastic, (np.resize(x, 30 * 2**13), format_of(target).dtype), {"seed": 7})
        for x, (_, target, _) in zip(inputs, BETWEEN, strict=True)
    ]
    for x, result in zip(inputs, run_together(calls, backend), strict=True):
        target = format_of(result.dtype)
        for place, value in enumerate(format_of(x.dtype).values(x)):
            low, high = (round_value(value, target, rounding=way) for way in ("floor", "ceil"))
            codes = codes_of(result[place :: len(x)])
            assert np.isin(codes, codes_of(target.array([low, high]))).all(), (value, target)
            share = (value - Fraction(low)) / (Fraction(high) - Fraction(low))
            assert_frequency(codes == target.encode(high), float(share))


def check_neighbours(source, targets, saturate):
    x = np.concatenate([samples.specials(source), samples.mixed(source, 3000)])
    calls = [(stochastic, (x, t.dtype), {"seed": 3, "saturate": saturate}) for t in targets]
    results = zip(run_together(calls, "cpu"), run_together(calls, "opencl"), strict=True)
    for target, (result, other) in zip(targets, results, strict=True):
        assert_same_bits(other, result, x, note=target)
        low, high = (
            arrays.cast(x, target, rounding=way, saturate=saturate) for way in ("floor", "ceil")
        )
        is_low = codes_of(result) == codes_of(low)
        if target.is_float:  # a NaN's sign is unspecified
            is_low |= np.isnan(arrays.widen(result)) & np.isnan(arrays.widen(low))
        expected = np.where(is_low, codes_of(low), codes_of(high))
        if target.is_float:
            # A whole step past the largest value, both neighbours overflow.
            with np.errstate(invalid="ignore"):
                beyond = np.abs(arrays.widen(x) / 2) >= float(target.max)
            nearest = arrays.cast(x, target, saturate=saturate)
            expected = np.where(beyond, codes_of(nearest), expected)
        assert_matches(result, target.from_codes(expected), x, note=target)


@pytest.mark.opencl
@pytest.mark.parametrize(("source", "saturate"), [("float32", False), ("float64", True)])
def test_the_result_is_a_neighbour_and_the_same_on_both_back_ends(source, saturate):
    check_neighbours(format_of(source), FORMATS[saturate::2], saturate)


@pytest.mark.full
@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_every_pair_gives_a_neighbour(source, saturate):
    check_neighbours(source, FORMATS, saturate)


def test_seeds_and_nearby_elements_are_independent(backend):
    first = rounds_up(seed=0, backend=backend)
    assert np.array_equal(first, rounds_up(seed=0, backend=backend))
    for seed in [1, 2, 2**31, 2**32, 2**63]:
        other = rounds_up(seed=seed, backend=backend)
        assert_frequency(first == other, 0.5)
        # A stream is not its neighbour's, moved along by one.
        assert_frequency(first[1:] == other[:-1], 0.5)
    for lag in [1, 2, 3, 4, 8, 16, 32, 64, 256, 1024, 2**16]:
        assert_frequency(first[lag:] == first[:-lag], 0.5)


def test_no_seed_draws_a_fresh_one_each_time(backend):
    x = np.full(1000, 1 + 2**-8, np.float32)
    planned = fastops.plan(
        fastops.cast, x, fastops.bfloat16, rounding="stochastic", backend=backend
    )
    fused = fastops.fuse(lambda x: stochastic(x))
    for call in [
        lambda: stochastic(x, backend=backend),
        lambda: planned(x),
        lambda: fused(x, backend=backend),
    ]:
        assert call().tobytes() != call().tobytes()


def test_a_seed_passed_to_a_fused_function_is_a_run_time_value(backend):
    x = np.full(1000, 1 + 2**-8, np.float32)
    fused = fastops.fuse(lambda x, seed: stochastic(x, seed=seed))
    fused(x, 0, backend=backend)
    expected = stochastic(x, seed=12345, backend=backend)
    with fastops.profile() as profile:
        assert_same_bits(fused(x, 12345, backend=backend), expected)
    assert "compile" not in [event.kind for event in profile.events]


def test_threads_and_length_make_no_difference(backend):
    x = np.random.default_rng(0).random(2**21 + 5, np.float32)
    with fastops.config(threads=1):
        expected = stochastic(x, seed=5, backend="cpu")
    with fastops.config(threads=3):
        assert_same_bits(stochastic(x, seed=5, backend=backend), expected)
    assert_same_bits(stochastic(x[:1001], seed=5, backend=backend), expected[:1001])


@settings(max_examples=12)
@given(data=st.data(), shape=shapes())
def test_only_the_c_order_index_counts(backend, data, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    expected = stochastic(x.ravel(), seed=9, backend="cpu").reshape(shape)
    x = data.draw(layouts(len(shape))).place(x)
    assert_same_bits(stochastic(x, seed=9, backend=backend), expected)


def test_transposed_and_broadcast_arrays_count_in_c_order(backend):
    x = np.random.default_rng(0).random((70, 300), np.float32)
    for view in [x.T, x[::-1, ::-1], np.broadcast_to(x[0], x.shape)]:
        expected = stochastic(view.ravel(), seed=9, backend="cpu").reshape(view.shape)
        assert_same_bits(stochastic(view, seed=9, backend=backend), expected)
