"""What `quantize`, `dequantize` and `requantize` compute."""

import numpy as np
import pytest

import fastops
from tests.oracle import arrays, samples
from tests.oracle import quantization as oracle
from tests.oracle.casts import ROUNDINGS
from tests.oracle.formats import FLOATS, format_of
from tests.quantization.support import FRACTIONAL, WHOLE
from tests.support import Layout, assert_matches, assert_same_bits, run_together

# Exact, inexact, subnormal and huge: the quotient may tie, underflow or overflow.
SCALES = np.array([1, 0.5, 7, 0.1, 3e-5, 1e-42, 3e38, 2.0**-126])
ROWS = {"axis": 0}


def check(calls, backend):
    for (function, operands, options), result in zip(
        calls, run_together(calls, backend), strict=True
    ):
        want = getattr(oracle, function.__name__)(*operands, **options)
        note = f"{function.__name__} of {operands[0].dtype} with {options}"
        assert_matches(result, want, operands[0], note=note)


def zero_points(fmt):
    """One for each of SCALES. Odd ones show whether they are added before the rounding."""
    return fmt.array([1, fmt.max, fmt.min, 0, fmt.max - 1, fmt.min + 1, fmt.max // 2, 1])


def inputs(source):
    """A row for each of SCALES."""
    source = format_of(source)
    ends = np.array([2.0**bits + step for bits in range(34) for step in (-1.5, -0.5, 0, 0.5)])
    steps = np.r_[ends, -ends, np.arange(-600, 600) / 4]
    near = arrays.cast(steps * SCALES[:, None], source, saturate=True)
    others = source.every_value() if source.bits <= 8 else samples.mixed(source, 1500)
    return np.concatenate([near, np.tile(others, (len(SCALES), 1))], axis=1)


def test_ties_go_to_even(backend):
    x = np.float32([0.25, 0.75, 1.25, 1.75])
    assert_same_bits(fastops.quantize(x, np.int8, 0.5, backend=backend), np.int8([0, 2, 2, 4]))


def test_the_division_is_a_true_one(backend):
    x = np.full(100, 45.5, np.float32)
    assert np.rint(x[0] * (1 / np.float32(7))) == 7
    assert_same_bits(fastops.quantize(x, np.int8, 7, backend=backend), np.full(100, 6, np.int8))


def test_nan_gives_the_zero_point_and_inf_clamps(backend):
    x = np.float32([np.nan, np.inf, -np.inf, 3e38, -0.0, 0.5])
    q = fastops.quantize(x, np.uint8, 1.0, 101, backend=backend)
    assert_same_bits(q, np.uint8([101, 255, 0, 255, 101, 101]))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_every_integer_target(source, backend):
    x = inputs(source)
    check([(fastops.quantize, (x, t.dtype, SCALES, zero_points(t)), ROWS) for t in WHOLE], backend)


def test_every_integer_target_with_no_zero_point(backend):
    x = inputs("float32")
    check([(fastops.quantize, (x, t.dtype, SCALES), ROWS) for t in WHOLE], backend)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_every_float_target(source, backend):
    x = inputs(source)
    check([(fastops.quantize, (x, t.dtype, SCALES), ROWS) for t in FRACTIONAL], backend)


def test_every_float_source(backend):
    zero_point = zero_points(format_of("int8"))
    check(
        [(fastops.quantize, (inputs(s), "int8", SCALES, zero_point), ROWS) for s in FLOATS], backend
    )


def test_integer_input_is_divided_in_float32():
    types = ["bool", "uint4", "int8", "int32", "uint64"]
    check([(fastops.quantize, (codes(t), "int32", SCALES), ROWS) for t in types], "cpu")


def test_every_rounding(backend):
    x, calls = inputs("float32"), []
    for target in map(format_of, ["uint8", "int32", "float8_e4m3fn"]):
        operands = x, target.dtype, SCALES, None if target.is_float else zero_points(target)
        calls += [(fastops.quantize, operands, {**ROWS, "rounding": r}) for r in ROUNDINGS]
    check(calls, backend)


@pytest.mark.full
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("source", ["bfloat16", "float16", "float32", "float64"])
def test_every_target_with_every_rounding(source, rounding, backend):
    x, options = inputs(source), {**ROWS, "rounding": rounding}
    calls = [(fastops.quantize, (x, t.dtype, SCALES, zero_points(t)), options) for t in WHOLE]
    calls += [(fastops.quantize, (x, t.dtype, SCALES), options) for t in FRACTIONAL]
    check(calls, backend)


def codes(fmt):
    return np.tile(samples.mixed(fmt, 1500), (len(SCALES), 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dequantize_every_type(dtype, backend):
    options = {**ROWS, "dtype": dtype}
    calls = [(fastops.dequantize, (codes(t), SCALES, zero_points(t)), options) for t in WHOLE]
    calls += [(fastops.dequantize, (codes(t), SCALES), options) for t in FRACTIONAL]
    check(calls, backend)


def test_dequantize_into_narrow_floats(backend):
    operands = codes(format_of("int16")), SCALES, zero_points(format_of("int16"))
    types = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
    check([(fastops.dequantize, operands, {**ROWS, "dtype": t}) for t in types], backend)


def test_requantize(backend):
    pairs = [("int8", "uint8"), ("int32", "int8"), ("uint4", "uint32"), ("uint16", "int2")]
    pairs += [("float8_e5m2", "int8"), ("int8", "float8_e4m3fn"), ("uint32", "uint32")]
    calls, new_scales = [], np.roll(SCALES, 1)
    for source, target in ([format_of(name) for name in pair] for pair in pairs):
        old, new = (None if t.is_float else zero_points(t) for t in (source, target))
        operands = codes(source), target.dtype, SCALES, old, new_scales, new
        calls += [(fastops.requantize, operands, {**ROWS, "rounding": r}) for r in (None, "floor")]
    check(calls, backend)


def test_scales_and_zero_points_of_any_type(backend):
    x, q = inputs("float32"), codes(format_of("uint8"))
    scale, zero_point = 2.0 ** np.arange(-3, 5), np.arange(8)
    pairs = [("float16", "int64"), ("bfloat16", "uint4"), ("float8_e8m0fnu", "int8")]
    pairs += [("float8_e4m3fn", "uint64"), (">f4", ">i2")]
    calls = []
    for scale_type, zero_type in pairs:
        given = scale.astype(scale_type), zero_point.astype(zero_type)
        calls.append((fastops.quantize, (x, "uint8", *given), ROWS))
        calls.append((fastops.dequantize, (q, *given), ROWS))
    check(calls, backend)


def test_a_python_scale_is_as_wide_as_the_division(backend):
    x = (np.arange(1000) + 0.5) * 0.1
    assert not np.array_equal(*(oracle.quantize(x, "int16", s) for s in (0.1, np.float32(0.1))))
    for values in (x, x.astype(np.float32)):
        q = fastops.quantize(values, "int16", 0.1, backend=backend)
        assert_same_bits(q, oracle.quantize(values, "int16", 0.1), values)
    assert_same_bits(fastops.dequantize(q, 0.1, dtype=np.float64, backend=backend), q * 0.1)


@pytest.mark.parametrize("zero_point", [-(2**31), 2**31 - 1, 2**24 + 1])
def test_a_python_zero_point_keeps_every_bit(zero_point, backend):
    x = inputs("float32")[0]
    q = fastops.quantize(x, "int32", 1.0, zero_point, backend=backend)
    assert_same_bits(q, oracle.quantize(x, "int32", 1.0, zero_point), x)
    back = fastops.dequantize(q, 1.0, zero_point, backend=backend)
    assert_same_bits(back, oracle.dequantize(q, 1.0, zero_point), q)


def test_a_float_target_takes_a_zero_point_of_zero():
    x = inputs("float32")
    want = oracle.quantize(x, "float8_e4m3fn", SCALES, axis=0)
    for zero in (0, np.zeros(8, np.int8), np.zeros(8, "float8_e4m3fn")):
        assert_matches(fastops.quantize(x, "float8_e4m3fn", SCALES, zero, axis=0), want, x)
        back = fastops.dequantize(want, SCALES, zero, axis=0)
        assert_matches(back, oracle.dequantize(want, SCALES, axis=0), want)


def test_symmetric_int8_becomes_asymmetric_uint8_by_adding_128(backend):
    q = np.tile(np.arange(-128, 128, dtype=np.int8), (200, 1))
    scale = np.geomspace(1e-30, 1e30, 200, dtype=np.float32)
    shifted = fastops.requantize(q, np.uint8, scale, 0, scale, 128, axis=0, backend=backend)
    assert_same_bits(shifted, q.view(np.uint8) ^ 0x80)


def test_stochastic_rounding_is_unbiased(backend):
    x = np.full(40_000, 1.125, np.float32)
    q = fastops.quantize(x, np.int8, 0.5, -7, rounding="stochastic", seed=1, backend=backend)
    assert set(q.tolist()) == {-5, -4}
    assert abs(q.mean() - (2.25 - 7)) < 0.01  # 4.6 standard deviations


def test_stochastic_rounding_depends_on_the_seed_and_the_index_alone(backend):
    x = np.random.default_rng(0).normal(size=(9, 70)).astype(np.float32)
    options = {"rounding": "stochastic", "seed": 5}
    want = fastops.quantize(x, np.int8, 0.1, **options, backend="cpu")
    assert not np.array_equal(want, fastops.quantize(x, np.int8, 0.1, rounding="stochastic"))
    columns = Layout((1, 0), (1, 1)).place(x)
    for values, where in [(x, {}), (columns, {"axis": 0}), (x, {"block_size": 32})]:
        scale = np.full(oracle.parameter_shape(x.shape, **where), 0.1, np.float32)
        q = fastops.quantize(values, np.int8, scale, **where, **options, backend=backend)
        assert_same_bits(q, want, note=str(where))


def test_stochastic_requantize_equals_its_two_steps(backend):
    q = samples.random_codes("int16", 1000)
    options = {"rounding": "stochastic", "seed": 5}
    want = fastops.quantize(fastops.dequantize(q, 0.01, 3), "uint8", 3.0, 128, **options)
    got = fastops.requantize(q, "uint8", 0.01, 3, 3.0, 128, **options, backend=backend)
    assert_same_bits(got, want)
