"""The oracle agrees with NumPy and ml_dtypes, and its quick form with its exact form."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.oracle import arrays, operators, samples
from tests.oracle.casts import ROUNDINGS, cast_exactly, round_value
from tests.oracle.formats import BOOL, FLOATS, FORMATS, INTEGERS, format_of, holds
from tests.support import assert_matches, assert_same_bits

NARROW = [fmt for fmt in FORMATS if fmt.bits <= 16]
NUMPY = [fmt for fmt in FORMATS if fmt.is_numpy]


def sample(x, count, seed=0):
    return x if len(x) <= count else x[np.random.default_rng(seed).integers(len(x), size=count)]


def test_the_table_has_every_real_type_of_ml_dtypes():
    prefixes = ("bfloat", "float", "int", "uint")
    names = {name for name in dir(ml_dtypes) if name.startswith(prefixes)}
    assert names == {fmt.name for fmt in FORMATS if not fmt.is_numpy}


@pytest.mark.parametrize("fmt", FORMATS, ids=str)
def test_codes_mean_what_the_type_says(fmt):
    x = fmt.every_value() if fmt.bits <= 8 else samples.mixed(fmt, 1000)
    values = fmt.values(x)
    with np.errstate(invalid="ignore"):
        assert_matches(np.array(values, np.float64), x.astype(np.float64))
    assert_matches(fmt.array(values), x)


@pytest.mark.parametrize("narrow", [fmt for fmt in NARROW if fmt.bits <= 8], ids=str)
def test_holds_agrees_with_trying_every_value(narrow):
    values = narrow.values(narrow.every_value())
    for wide in FORMATS:
        assert holds(wide, narrow) == all(wide.has(value) for value in values), wide


@pytest.mark.parametrize("count", [8, pytest.param(600, marks=pytest.mark.full)])
@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_array_casts_equal_exact_casts(source, count):
    for seed, target in enumerate(FORMATS):
        x = sample(samples.cast_inputs(source, target), count, seed)
        x = np.concatenate([x, sample(samples.specials(source), count, seed)])
        for rounding, saturate in itertools.product(ROUNDINGS, [False, True]):
            options = {"rounding": rounding, "saturate": saturate}
            expected = cast_exactly(x, target, **options)
            assert_matches(arrays.cast(x, target, **options), expected, x, note=options)


@pytest.mark.parametrize("target", FLOATS, ids=str)
def test_default_casts_to_floats_equal_astype(target):
    x = samples.cast_inputs(format_of("float32"), target)
    if not target.nan:
        x = x[~np.isnan(x)]
    if not target.has_zero and ml_dtypes.__version__.startswith("0.6."):
        # That version rounds float32 subnormals up where the nearer value is below.
        x = x[~((x > 0) & (x < 2.0**-126))]
    with np.errstate(all="ignore"):
        assert_matches(arrays.cast(x, target), x.astype(target.dtype), x)


@pytest.mark.parametrize("source", NUMPY, ids=str)
def test_default_casts_among_numpy_types_equal_astype(source):
    for target in NUMPY:
        x = sample(samples.cast_inputs(source, target), 5000)
        if source.is_float and target in INTEGERS:
            wide = arrays.widen(x)
            x = x[(wide >= target.min) & (wide < target.max + 1)]
        with np.errstate(all="ignore"):
            assert_matches(arrays.cast(x, target), x.astype(target.dtype), x)


@pytest.mark.parametrize("target", [fmt for fmt in FLOATS if fmt.bits <= 8], ids=str)
def test_rounding_picks_the_right_neighbour(target):
    codes = range(target.max_code + 1)
    for code, (low, high) in enumerate(itertools.pairwise(map(target.decode, codes))):
        even = low if code % 2 == 0 and target.fraction_bits else high
        for part, nearest in [(1, [low, low]), (2, [even, high]), (3, [high, high])]:
            value = low + (high - low) * Fraction(part, 4)
            rounded = [round_value(value, target, rounding=rounding) for rounding in ROUNDINGS]
            assert rounded == [*nearest, low, low, high]
            if target.signed:
                rounded = [-round_value(-value, target, rounding=r) for r in ROUNDINGS]
                assert rounded == [*nearest, low, high, low]


def test_wide_inputs_have_every_midpoint_and_both_neighbours():
    target = format_of("float8_e4m3fn")
    x = set(samples.cast_inputs(format_of("float64"), target).tolist())
    for low, high in itertools.pairwise([*map(target.decode, range(127)), 480]):
        for middle in (float(low + high) / 2, -float(low + high) / 2):
            assert {math.nextafter(middle, -500), middle, math.nextafter(middle, 500)} <= x


@pytest.mark.parametrize("name", [name for name in operators.EXACT if hasattr(np, name)])
def test_operators_on_numpy_types_equal_numpy(name):
    count = operators.arity(name)
    for formats in itertools.product(NUMPY, repeat=min(count, 2)):
        formats = [formats[0]] * (count - len(formats)) + list(formats)
        x = [samples.mixed(fmt, 30, seed) for seed, fmt in enumerate(formats)]
        if name in ("minimum", "maximum", "fmin", "fmax", "clip", "reciprocal"):
            # Where NumPy's result depends on the machine: zeros, and signalling NaNs.
            x = [np.where((a == 0) | np.isnan(a), np.ones_like(a), a) for a in x]
        try:
            with np.errstate(all="ignore"):
                expected = getattr(np, name)(*x)
        except TypeError:
            with pytest.raises(TypeError):
                operators.apply(name, *x)
        else:
            assert_matches(operators.apply(name, *x), expected, *x, note=formats)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("bfloat16", "float16", "float32"),
        ("bfloat16", "int8", "bfloat16"),
        ("bfloat16", "int16", "float32"),
        ("bfloat16", "int32", "float64"),
        ("float8_e4m3fn", "float8_e5m2", "float32"),
        ("float8_e4m3fn", "float16", "float16"),
        ("float8_e4m3fn", "float4_e2m1fn", "float8_e4m3fn"),
        ("float8_e8m0fnu", "bfloat16", "bfloat16"),
        ("float8_e8m0fnu", "bool", "float32"),
        ("int4", "uint4", "int8"),
        ("int4", "uint2", "int4"),
        ("int4", "uint8", "int16"),
        ("int4", "uint64", "float64"),
    ],
)
def test_promotion_with_ml_dtypes(a, b, result):
    a, b = format_of(a), format_of(b)
    assert operators.promote(a, b) is operators.promote(b, a) is format_of(result)


def test_saturating_operators_equal_wide_arithmetic_then_a_clip():
    a, b = format_of("int8").every_value()[::5, None], format_of("uint8").every_value()[::7]
    for name in ["add", "subtract", "multiply", "floor_divide", "absdiff", "squared_difference"]:
        wide = operators.apply(name, a.astype(np.int64), b.astype(np.int64))
        result = operators.apply_saturating(name, a, b, dtype=np.int8)
        assert_same_bits(result, np.clip(wide, -128, 127).astype(np.int8))


@pytest.mark.parametrize("compare", [assert_matches, assert_same_bits])
def test_the_assertions_tell_near_misses_apart(compare):
    int4 = format_of("int4")
    for actual, expected in [
        (np.float32([0.0]), np.float32([-0.0])),
        (np.float32([np.nan]), np.float32([np.inf])),
        (np.array(1, np.int8), np.array(2, np.int8)),
        (np.int8([1]), np.uint8([1])),
        (np.int8([1]), np.int8([[1]])),
        (int4.from_codes([0xFF]), int4.from_codes([0x0F])),
        (BOOL.from_codes([0xFF]), BOOL.from_codes([1])),
    ]:
        with pytest.raises(AssertionError):
            compare(actual, expected)
