"""`choose_scale` covers the finite range of its input."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import Spec
from tests.oracle import arrays, samples
from tests.oracle import quantization as oracle
from tests.oracle.formats import FLOATS
from tests.quantization.support import FRACTIONAL, GRANULARITIES, WHOLE, granularities
from tests.support import assert_same_bits, layouts, refused, shapes


def check(x, dtype, backend, **options):
    got = fastops.choose_scale(x, dtype, **options, backend=backend)
    for result, want in zip(got, oracle.choose_scale(x, dtype, **options), strict=True):
        assert_same_bits(result, want, note=f"{x.dtype} to {dtype} with {options}")
    assert (np.isfinite(got[0]) & (got[0] > 0)).all()
    return got


def normal(shape):
    return np.array(np.random.default_rng(0).normal(0.5, 1, shape), np.float32)


def rows(dtype):
    """Rows of every size and sign, and rows of special values."""
    rng = np.random.default_rng(0)
    spread = rng.normal(rng.normal(0, 2, (280, 1)), 1, (280, 5)) * 2.0 ** np.c_[-150:130]
    largest = np.finfo(oracle.working_type(dtype)).max
    edges = np.array([[0.0], [np.nan], [np.inf], [largest]]) * [1, -1, 1, -1, 1]
    plain = arrays.cast(spread, dtype, saturate=True), arrays.cast(edges, dtype)
    return np.concatenate([*plain, samples.mixed(dtype, (200, 5))])


def test_known_answers(backend):
    x = np.float32([-31.75, 3, np.nan, 95.75, np.inf])
    for dtype, symmetric, scale, zero_point in [
        ("int8", True, np.float32(95.75) / 127, 0),
        ("uint8", True, np.float32(95.75) / 127, 128),
        ("uint8", False, 0.5, 64),
        ("int8", False, 0.5, -64),
    ]:
        got = fastops.choose_scale(x, dtype, symmetric=symmetric, backend=backend)
        assert_same_bits(got[0], np.float32(scale))
        assert_same_bits(got[1], np.array(zero_point, dtype))


@pytest.mark.parametrize(
    ("source", "target", "options"),
    [
        ("float16", "uint8", {"symmetric": False}),
        ("float16", "int4", {"symmetric": False, "scale_rule": "search"}),
        ("float16", "int8", {"scale_dtype": "bfloat16"}),
        ("float16", "float8_e4m3fn", {"scale_dtype": "float8_e8m0fnu"}),
        ("float16", "int4", {"scale_rule": "search", "scale_dtype": "float16"}),
        ("bfloat16", "uint4", {"symmetric": False}),
        ("float8_e4m3fn", "uint2", {"symmetric": False}),
        ("float8_e5m2", "uint2", {"symmetric": False}),
    ],
)
def test_the_ends_of_a_narrow_float_come_back_finite(source, target, options, backend):
    top = float(ml_dtypes.finfo(source).max)
    shares = np.random.default_rng(0).uniform(0, 1, (200, 3)) * [[-1, 0, 1]]
    shares[::2, 0], shares[1::2, 2], shares[0] = -1, 1, [-1, 0, 300 / 65504]
    x = (shares * top).astype(source)
    scale, zero = fastops.choose_scale(x, target, axis=0, backend=backend, **options)
    codes = fastops.quantize(x, target, scale, zero, axis=0)
    back = fastops.dequantize(codes, scale, zero, axis=0, dtype=source).astype(np.float64)
    assert (abs(back - x.astype(np.float64)) <= 1.01 * top / 2).all()
    if target == "uint8":
        assert abs(back - x).max() < top / 100


@pytest.mark.parametrize("target", WHOLE + FRACTIONAL, ids=str)
def test_every_target(target):
    check(rows("float32"), target.dtype, "cpu", axis=0)
    if not target.is_float:
        check(rows("float32"), target.dtype, "cpu", axis=0, symmetric=False)


@pytest.mark.parametrize("source", FLOATS, ids=str)
def test_every_source(source):
    check(rows(source), "uint8", "cpu", axis=0, symmetric=False)


@pytest.mark.parametrize(
    ("source", "target", "symmetric"),
    [
        ("float32", "uint8", False),
        ("float64", "int32", False),
        ("bfloat16", "float8_e4m3fn", True),
    ],
)
def test_special_values(source, target, symmetric, backend):
    check(rows(source), target, backend, axis=0, symmetric=symmetric)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_the_result_quantizes_to_within_half_a_step(where, symmetric):
    x = normal((9, 70))
    scale, zero_point = check(x, "uint4", "cpu", **where, symmetric=symmetric)
    q = fastops.quantize(x, "uint4", scale, zero_point, **where)
    error = np.abs(fastops.dequantize(q, scale, zero_point, **where) - x)
    assert (error <= 0.50001 * oracle.spread(scale, x.shape, **where)).all()


def check_any_layout(data, backend):
    shape = data.draw(shapes(max_size=5000))
    x = data.draw(layouts(len(shape))).place(normal(shape))
    check(x, "uint8", backend, **data.draw(granularities(len(shape))), symmetric=False)


@settings(max_examples=30)
@given(st.data())
def test_any_layout(data):
    check_any_layout(data, "cpu")


@pytest.mark.full
@settings(max_examples=200)
@given(data=st.data())
def test_many_more_layouts(data, backend):
    check_any_layout(data, backend)


@pytest.mark.parametrize("shape", [(0,), (0, 40), (3, 0)])
@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_empty(shape, where, backend):
    check(normal(shape), "uint8", backend, **where, symmetric=False)


def test_zero_dimensions(backend):
    check(np.array(-3, np.float32), "uint8", backend, symmetric=False)


@pytest.mark.parametrize("where", [{}, {"axis": 0}, {"axis": 1}], ids=str)
def test_no_element_of_a_large_array_is_missed(where, backend):
    x = normal((517, 2051))
    for place in (0, x.size // 2, x.size - 1):
        x.flat[place], x.flat[place - 1] = 100 + place, -100 - place
        check(x, "uint8", backend, **where, symmetric=False)


@pytest.mark.opencl
@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_device_arrays_stay_on_the_device(where):
    x = normal((9, 70))
    on_device = fastops.to_device(x)
    got = fastops.choose_scale(on_device, "uint8", **where, symmetric=False)
    expected = oracle.choose_scale(x, "uint8", **where, symmetric=False)
    for result, want in zip(got, expected, strict=True):
        assert result.queue == on_device.queue
        assert_same_bits(fastops.to_host(result), want)


def test_a_plan(backend):
    x, options = normal((9, 70)), {"axis": 0, "symmetric": False}
    spec = Spec(x.shape, x.dtype)
    plan = fastops.plan(fastops.choose_scale, spec, "uint8", **options, backend=backend)
    assert plan.results == (Spec((9,), "float32"), Spec((9,), "uint8"))
    for values in (x, x / -100):
        for got, want in zip(
            plan(values), oracle.choose_scale(values, "uint8", **options), strict=True
        ):
            assert_same_bits(got, want)


@pytest.mark.parametrize(
    ("builtin", "dtype", "options", "word"),
    [
        (TypeError, "float8_e4m3fn", {"symmetric": False}, "symmetric"),
        (TypeError, "int64", {}, "int64"),
        (TypeError, "float32", {}, "float32"),
        (ValueError, "int8", {"axis": 2}, "axis"),
        (ValueError, "int8", {"block_size": 0}, "block_size"),
    ],
)
def test_refusals(builtin, dtype, options, word):
    x = normal((3, 70))
    with refused(builtin, "choose_scale", word):
        fastops.choose_scale(x, dtype, **options)
    assert word in fastops.validate(fastops.choose_scale, x, dtype, **options).reason
