"""Bad scales, zero points, types and options are refused, with what would work."""

from itertools import product

import numpy as np
import pytest

import fastops
from tests.support import refused

X = np.ones((3, 70), np.float32)
Q = np.ones((3, 70), np.int8)

# Every place that takes a scale and a zero point.
CALLS = {
    "quantize": lambda scale, zero: (fastops.quantize, X, "int8", scale, zero),
    "dequantize": lambda scale, zero: (fastops.dequantize, Q, scale, zero),
    "requantize from": lambda scale, zero: (fastops.requantize, Q, "int8", scale, zero, 1.0, 0),
    "requantize to": lambda scale, zero: (fastops.requantize, Q, "int8", 1.0, 0, scale, zero),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


def check_refused(builtin, words, function, *args, **options):
    """The call and `plan` raise, `validate` says the same, and `out` is left alone."""
    out = np.full(X.shape, 55, np.float32 if function is fastops.dequantize else np.int8)
    if function is fastops.dequantize or args[1] == "int8":
        options["out"] = out
    with refused(builtin, function.__name__, *words):
        function(*args, **options)
    assert (out == 55).all()
    with refused(builtin, *words):
        fastops.plan(function, *args, **options)
    status = fastops.validate(function, *args, **options)
    assert not status
    assert all(word in status.reason for word in words)


# 1e60 is finite, and 1e-60 is not zero, only until they are float32.
@pytest.mark.parametrize(
    ("name", "bad"),
    [
        *product(CALLS, [np.nan, np.inf, -np.inf, 1e60, -1e60]),
        *product(["quantize", "requantize to"], [0.0, -0.0, 1e-60, -1e-60]),
    ],
)
def test_a_scale_must_be_finite_and_a_divisor_non_zero(name, bad):
    call, words = CALLS[name], ["scale", "finite"]
    blocks = np.array([[1.0, -1, 1]] * 3)
    blocks[2, 2] = bad
    for scale, where in [
        (bad, {}),
        (np.array(bad), {}),
        (blocks[2], {"axis": 0}),
        (blocks, {"block_size": 32}),
    ]:
        # A good call of the same kind comes first, so that the bad one finds it in the caches.
        function, *args = call(1.0 if scale is bad else np.ones_like(scale), 0)
        function(*args, **where)
        check_refused(ValueError, words, *call(scale, 0), **where)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e8m0fnu", ">f4"])
def test_a_nan_scale_of_any_type(call, dtype, backend):
    scale = np.array([1, np.nan, 1]).astype(dtype)
    check_refused(ValueError, ["scale", "nan"], *call(scale, 0), axis=0, backend=backend)


def test_a_scale_is_checked_again_after_it_changes():
    scale = np.ones(3, np.float32)
    fastops.quantize(X, "int8", scale, axis=0)
    scale[1] = 0
    check_refused(ValueError, ["scale"], fastops.quantize, X, "int8", scale, axis=0)


@pytest.mark.opencl
def test_a_host_scale_is_checked_beside_a_device_array():
    with refused(ValueError, "scale", "non-zero"):
        fastops.quantize(fastops.to_device(X), "int8", np.float32([1, 0, 1]), axis=0)


def test_a_float64_division_takes_any_float64_scale():
    assert fastops.quantize(np.array([3e-60]), "int8", 1e-60).tolist() == [3]
    assert fastops.dequantize(np.int8([2]), 1e60, dtype=np.float64).tolist() == [2e60]


def test_arguments_of_a_fused_function_are_checked():
    fused = fastops.fuse(lambda x, scale, zero: fastops.quantize(x, "int8", scale, zero, axis=0))
    for good, bad in [(0.5, 0.0), (np.float32([1, 2, 3]), np.float32([-1, 0, 3]))]:
        fused(X, good, 0)
        with refused(ValueError, "scale", "non-zero"):
            fused(X, bad, 0)
        with refused(OverflowError, "128", "127"):
            fused(X, good, 128)
    with refused(ValueError, "(3,)"):
        fused(X, np.ones(70, np.float32), 0)
    with refused(ValueError, "scale", "non-zero"):
        fastops.fuse(lambda x: fastops.quantize(x, "int8", 0.0))(X)


@pytest.mark.parametrize("bad", [128, -129, 2**40])
def test_a_zero_point_must_be_in_range(call, bad):
    words = ["zero", str(bad), "-128", "127"]
    function, *args = call(1.0, 5)
    function(*args)
    check_refused(OverflowError, words, *call(1.0, bad))
    check_refused(ValueError, words, *call(1.0, np.array([0, bad, 0])), axis=0)


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("uint4", 0, 15), ("int2", -2, 1), ("uint32", 0, 2**32 - 1)]
)
def test_the_range_is_the_types_own(dtype, low, high):
    for good in (low, high):
        assert fastops.validate(fastops.quantize, X, dtype, 1.0, good)
    for bad in (low - 1, high + 1):
        check_refused(OverflowError, [str(low), str(high)], fastops.quantize, X, dtype, 1.0, bad)


@pytest.mark.parametrize("bad", [0.5, np.float32([0, 0.5, 0])], ids=["number", "array"])
def test_a_zero_point_must_be_an_integer(call, bad):
    check_refused(TypeError, ["zero", "integer"], *call(1.0, bad), axis=0)


def test_a_float_type_has_no_zero_point():
    zero_point = np.int8([0, 1, 0])
    check_refused(
        ValueError, ["zero"], fastops.quantize, X, "float8_e4m3fn", 1.0, zero_point, axis=0
    )
    q = X.astype("float8_e4m3fn")
    check_refused(ValueError, ["zero"], fastops.dequantize, q, 1.0, zero_point, axis=0)


@pytest.mark.parametrize(
    ("shape", "where", "hint"),
    [
        ((3,), {}, "axis"),
        ((3, 70), {}, "axis"),
        ((70,), {"axis": 0}, "(3,)"),
        ((3,), {"axis": -1}, "(70,)"),
        ((1, 70), {"axis": 0}, "(3,)"),
        ((2, 1), {}, "axis"),
        ((2, 2), {"block_size": (2, 32)}, "(2, 3)"),
        ((0,), {"axis": 0}, "(3,)"),
        ((3, 2), {"block_size": 32}, "(3, 3)"),
        ((3,), {"block_size": 32}, "(3, 3)"),
        ((1, 3), {"block_size": 32}, "(3, 3)"),
        ((3, 3), {"axis": 0, "block_size": 2}, "(2, 70)"),
    ],
    ids=str,
)
def test_a_wrong_shape_is_refused_with_the_right_one(call, shape, where, hint):
    words = [str(shape), hint]
    check_refused(ValueError, ["scale", *words], *call(np.ones(shape, "f4"), 0), **where)
    check_refused(ValueError, ["zero", *words], *call(1.0, np.ones(shape, "i1")), **where)


@pytest.mark.parametrize(
    ("option", "bad"),
    [
        *(("axis", bad) for bad in (2, -3, 0.5, (0, 1))),
        *(("block_size", bad) for bad in (0, -4, 2.5, (2, 2, 2))),
        ("backend", "cuda"),
    ],
)
def test_bad_options(call, option, bad):
    check_refused(ValueError, [option, str(bad)], *call(1.0, 0), **{option: bad})


def test_an_unknown_rounding():
    check_refused(ValueError, ["up", "nearest_even"], *CALLS["quantize"](1.0, 0), rounding="up")


@pytest.mark.parametrize(
    "dtype", ["bool", "int1", "uint1", "int64", "float32", "float8_e8m0fnu", "complex64"]
)
def test_types_that_are_not_quantized_ones(dtype):
    check_refused(TypeError, [dtype], fastops.quantize, X, dtype, 1.0)
    check_refused(TypeError, [dtype], fastops.requantize, Q, dtype, 1.0, 0, 1.0, 0)
    check_refused(TypeError, [dtype], fastops.dequantize, np.zeros(X.shape, dtype), 1.0)


def test_dequantize_gives_floats():
    with refused(TypeError, "dequantize", "int32"):
        fastops.dequantize(Q, 1.0, dtype="int32")


@pytest.mark.parametrize("bad", [None, "big", 1j, np.ma.ones(1)], ids=repr)
def test_a_scale_must_be_a_real_number(call, bad):
    check_refused(TypeError, [], *call(bad, 0))


def test_out_must_fit():
    with refused(TypeError, "quantize", "uint8", "int8"):
        fastops.quantize(X, "int8", 1.0, out=np.empty(X.shape, np.uint8))
    with refused(ValueError, "quantize", "(3, 70)"):
        fastops.quantize(X, "int8", 1.0, out=np.empty((3, 69), np.int8))
