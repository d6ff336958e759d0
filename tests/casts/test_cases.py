"""Casts whose right results are written out: the rules one by one, and well-known traps."""

import numpy as np
import pytest
from numpy import inf, nan

import fastops
from tests.oracle.formats import FORMATS, codes_of, format_of
from tests.support import assert_matches, assert_same_bits, refused

SATURATE = {"saturate": True}
CEIL = {"rounding": "ceil"}
TIES = [-2.5, -0.5, 0.5, 1.5, 2.5]

CASES = {
    "NaN and overflow to int32": (
        *("float32", [nan, inf, -inf, 3e9], "int32", {}),
        [0, 2**31 - 1, -(2**31), 2**31 - 1],
    ),
    "out of range to uint8": ("float32", [-2, 300], "uint8", {}, [0, 255]),
    "a bound that rounds up": ("float64", [1e19, 2.0**63], "int64", {}, [2**63 - 1] * 2),
    "fp8 overflow": ("float32", [464, 465, inf], "float8_e4m3fn", {}, [448, nan, nan]),
    "fp8 saturation": ("float32", [464, 465, inf], "float8_e4m3fn", SATURATE, [448] * 3),
    "no minus zero": ("float32", [inf, -0.0], "float8_e4m3fnuz", SATURATE, [240, 0]),
    "float64 rounds once": ("float64", [1 + 2**-8 + 2**-40], "bfloat16", {}, [1.0078125]),
    "int32 rounds once": ("int32", [16842753], "bfloat16", {}, [16908288]),
    "scales round up": ("float32", [1.125, 1.25, 5], "float8_e8m0fnu", CEIL, [2, 2, 8]),
    "scale ties go up": (
        *("float64", [1.5, 3, 1e-60, 0, -1], "float8_e8m0fnu", {}),
        [2, 4, 2.0**-127, nan, nan],
    ),
    "scales saturate": (
        *("float64", [0, -1, inf, nan], "float8_e8m0fnu", SATURATE),
        [2.0**-127, 2.0**-127, 2.0**127, nan],
    ),
    "integers wrap": ("int16", [300, -1], "uint8", {}, [44, 255]),
    "integers clamp": ("int16", [300, -1], "uint8", SATURATE, [255, 0]),
    "saturate still truncates": ("float32", [1.9, -1.9, 300], "int8", SATURATE, [1, -1, 127]),
    "ties away": ("float32", TIES, "int8", {"rounding": "nearest_away"}, [-3, -1, 1, 2, 3]),
    "an exact cast keeps inf": ("float16", [inf, -inf], "float32", SATURATE, [inf, -inf]),
    "toward zero never overflows": (
        *("float32", [1e9, -1e9, -inf], "float16", CEIL),
        [inf, -65504, -inf],
    ),
    "neither inf nor NaN": ("float32", [inf, -9, nan], "float4_e2m1fn", {}, [6, -6, 0]),
    "to bool": ("float32", [0, -0.0, 1e-45, 0.5, nan], "bool", {}, [0, 0, 1, 1, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_known_results(case, backend):
    source, values, target, options, expected = CASES[case]
    x = np.array(values, source)
    result = fastops.cast(x, target, backend=backend, **options)
    assert_matches(result, format_of(target).array(expected), x)


def test_big_endian_input(backend):
    result = fastops.cast(np.array([1, 2], ">f4"), np.float16, backend=backend)
    assert_same_bits(result, np.float16([1, 2]))


def test_unused_bits_are_written_as_zero(backend):
    out = np.full(3, 0xFF, np.uint8).view(fastops.int4)
    fastops.cast(np.int8([1, -2, 7]), fastops.int4, out=out, backend=backend)
    assert codes_of(out).tolist() == [0x01, 0x0E, 0x07]


def test_any_nonzero_byte_is_true(backend):
    x = np.uint8([0, 1, 2, 128, 255]).view(bool)
    assert_same_bits(fastops.cast(x, np.int16, backend=backend), np.int16([0, 1, 1, 1, 1]))


def test_every_type_is_exported():
    for fmt in FORMATS:
        assert np.dtype(getattr(fastops, fmt.name)) == fmt.dtype


@pytest.mark.parametrize("dtype", ["float16", "f2", "half", np.float16, np.dtype("f2"), float, int])
def test_a_dtype_may_be_given_in_any_way(dtype):
    x = np.float32([1.5, -2])
    assert_same_bits(fastops.cast(x, dtype), x.astype(dtype))


@pytest.mark.parametrize(
    "x", [[[1.5, 2], [3, 4]], (1, 2), range(3), 2.5, 3, True, np.float32(2.5), memoryview(b"ab")]
)
def test_input_is_whatever_numpy_turns_into_an_array(x, backend):
    result = fastops.cast(x, np.float16, backend=backend)
    assert_same_bits(result, np.asarray(x).astype(np.float16))


def test_a_cast_to_the_same_type_is_a_new_array(backend):
    x = np.float32([1, -0.0, inf])
    result = fastops.cast(x, np.float32, backend=backend)
    assert_same_bits(result, x)
    assert not np.shares_memory(result, x)
    assert result.flags.writeable


def test_cast_up_and_cast_down_take_the_same_options(backend):
    result = fastops.cast_up(np.int8([-1, 5]), np.uint16, saturate=True, backend=backend)
    assert_same_bits(result, np.uint16([0, 5]))
    out = np.empty(2, np.uint8)
    x = np.float32([0.5, 300])
    assert fastops.cast_down(x, np.uint8, rounding="ceil", out=out, backend=backend) is out
    assert_same_bits(out, np.uint8([1, 255]))


@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_cast_up_and_cast_down_go_by_bits(source):
    x = fastops.Spec((3,), source.dtype)
    for target in FORMATS:
        if "bool" not in (source.name, target.name) or max(source.bits, target.bits) > 8:
            wider = target.bits > source.bits
            assert bool(fastops.validate(fastops.cast_up, x, target.dtype)) == wider, target
            assert bool(fastops.validate(fastops.cast_down, x, target.dtype)) != wider, target


def test_the_wrong_direction_is_refused():
    with refused(TypeError, "cast_up", "float32", "int32"):
        fastops.cast_up(np.float32([1]), np.int32)
    with refused(TypeError, "cast_down", "int4", "int8"):
        fastops.cast_down(np.zeros(1, fastops.int4), np.int8)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_a_broadcast_float_is_truncated_and_clamped_like_any_other(dtype, backend):
    added = fastops.fuse(lambda zeros, x: zeros + x.astype(dtype))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    cases = [(np.nan, 0), (np.inf, high), (3e9, high), (-3e9, low), (100.9, 100), (-0.9, 0)]
    for x, expected in cases:
        result = added(np.zeros(99, dtype), np.array(x, np.float32), backend=backend)
        assert result.tolist() == [expected] * 99
