"""Operators give NumPy's results, for every type and special value."""

import itertools

import numpy as np
import pytest

import fastops
from tests.oracle import arrays, operators, samples
from tests.oracle.formats import FORMATS, INTEGERS, format_of
from tests.support import assert_matches, assert_same_bits, check_operators, run_together

# One of each kind of type. The rest are in the full suite.
COVERING = ["bool", "int4", "int8", "uint16", "int32", "int64", "uint64"]
COVERING += ["float8_e4m3fnuz", "bfloat16", "float16", "float32", "float64"]


@pytest.mark.parametrize(
    "fmt",
    [f if f.name in COVERING else pytest.param(f, marks=pytest.mark.full) for f in FORMATS],
    ids=str,
)
def test_every_operator(fmt, backend):
    check_operators(operators.EXACT, samples.operands(fmt, fmt), backend)


@pytest.mark.parametrize(
    ("first", "second"),
    [("int64", "uint64"), ("uint8", "int8"), ("int32", "float32"), ("bfloat16", "float16")],
)
def test_operands_of_two_types(first, second, backend):
    names = ["add", "divide", "floor_divide", "absdiff", "minimum", "right_shift", "logical_xor"]
    names += ["copysign", "where", "clip", *operators.COMPARISONS]
    check_operators(names, samples.operands(format_of(first), format_of(second)), backend)


@pytest.mark.full
@pytest.mark.parametrize("first", FORMATS, ids=str)
def test_operands_of_every_two_types(first, backend):
    names = itertools.cycle(name for name in operators.EXACT if operators.arity(name) == 2)
    for second in FORMATS:
        chosen = ["add", "less", *itertools.islice(names, 5)]
        check_operators(chosen, samples.operands(first, second), backend)


def test_integer_powers_wrap(backend):
    calls = []
    for name in ["int8", "uint16", "int32", "int64", "uint64"]:
        base, exponent = samples.mixed(name, 2000), np.abs(samples.mixed(name, 2000, 2) // 2)
        exponent[:1000] %= 9
        calls.append((fastops.power, (base, exponent), {}))
    for (_, operands, _), result in zip(calls, run_together(calls, backend), strict=True):
        assert_same_bits(result, np.power(*operands), *operands)


def test_integer_division_by_zero_gives_zero(backend):
    x = np.int32([5, -5, 0, -(2**31)])
    for function in [fastops.floor_divide, fastops.remainder]:
        assert_same_bits(function(x, np.zeros_like(x), backend=backend), np.zeros_like(x))


def test_division_by_a_python_integer(backend):
    # A constant or broadcast divisor invites a multiplication in its place.
    calls = [
        (function, (samples.mixed(name, 1000), divisor), {})
        for name in ["int16", "uint32", "int64", "float32"]
        for function, divisor in [(fastops.floor_divide, 7), (fastops.remainder, 8)]
    ]
    x = samples.mixed("int32", 1000)
    calls += [(fastops.floor_divide, (x, divisor), {}) for divisor in [-1, 0, -4]]
    calls += [(fastops.divide, (samples.mixed("float32", 1000), 7), {})]
    for (function, operands, _), result in zip(calls, run_together(calls, backend), strict=True):
        assert_matches(result, operators.apply(function.__name__, *operands), *operands)


def test_no_floating_point_warnings(backend):
    x = np.float32([0, 1, 3e38, np.inf, np.nan])
    with np.errstate(all="raise"):
        result = fastops.divide(x, 0, backend=backend)
        too_large = fastops.divide(x, 1e300, backend=backend)
    assert_matches(result, np.float32([np.nan, np.inf, np.inf, np.inf, np.nan]))
    assert_matches(too_large, np.float32([0, 0, 0, np.nan, np.nan]))


def test_narrow_floats_are_rounded_once(backend):
    # The difference is a tie in float16, and rounding it would change its square.
    a, b = np.float16([64]), np.float16([-(2**-5)])
    result = fastops.squared_difference(a, b, backend=backend)
    assert_same_bits(result, arrays.cast(np.float32([(64 + 2**-5) ** 2]), np.float16))
    assert result[0] != np.square(a - b)[0]


@pytest.mark.parametrize("fmt", [fmt for fmt in INTEGERS if fmt.bits in (2, 8)], ids=str)
def test_absdiff_does_not_wrap_on_the_way(fmt):
    result = fastops.absdiff(fmt.array([0, 1]), fmt.array([1, 0]))
    assert_same_bits(result, fmt.array([1, 1]))


def test_clip_with_either_bound_left_out(backend):
    x = np.float32([-5, 0, 5, np.nan])
    for bounds in [{"min": -1}, {"max": 1}, {}]:
        result = fastops.clip(x, **bounds, backend=backend)
        assert_matches(result, np.clip(x, bounds.get("min"), bounds.get("max")))
        assert not np.shares_memory(result, x)


def test_leaky_relu_slopes(backend):
    x = np.float32([[-2, 3], [-4, -0.0]])
    for slope in [(), (0.5,), (np.float32([0.25, 2]),)]:
        expected = np.where(x < 0, x * (slope[0] if slope else 0.01), x)
        assert_same_bits(fastops.leaky_relu(x, *slope, backend=backend), expected)
