"""Result types: promotion, weak Python numbers, `dtype` and `out`."""

import itertools

import numpy as np
import pytest

import fastops
from tests.oracle import operators, samples
from tests.oracle.formats import FORMATS, format_of
from tests.support import assert_matches, assert_same_bits, refused, run_together

NUMPY = [fmt for fmt in FORMATS if fmt.is_numpy]
UFUNCS = [
    name
    for name in operators.EXACT + operators.APPROXIMATE + operators.IRREGULAR
    if isinstance(getattr(np, name, None), np.ufunc) and getattr(np, name).nout == 1
]


def empty(fmt):
    return np.empty(0, fmt.dtype)


def result_dtype(function, *operands, **options):
    """The result's type, or None if the call is refused. Tracing it compiles nothing."""
    seen = []

    def record(*traced):
        result = function(*traced, **options)
        seen.append(result.dtype)
        return result

    valid = fastops.validate(function, *operands, **options)
    assert bool(fastops.validate(fastops.fuse(record), *operands)) == bool(valid)
    return seen[0].name if valid else None


def numpy_dtype(ufunc, *operands, **options):
    try:
        return ufunc(*operands, **options).dtype.name
    except TypeError:
        return None


def test_results_are_not_widened(backend):
    result = fastops.add(np.uint8([200]), np.uint8([100]), backend=backend)
    assert_same_bits(result, np.uint8([44]))
    assert_same_bits(fastops.multiply(np.float32([3]), 0.5, backend=backend), np.float32([1.5]))


@pytest.mark.parametrize("first", FORMATS, ids=str)
def test_promotion_of_every_pair(first):
    for second in FORMATS:
        result = result_dtype(fastops.add, empty(first), empty(second))
        assert result == operators.promote(first, second).name, second


@pytest.mark.parametrize("fmt", FORMATS, ids=str)
def test_python_numbers_are_weak(fmt):
    for number in [0, 1.0, True]:
        expected = operators.common_format(empty(fmt), number).name
        assert result_dtype(fastops.multiply, number, empty(fmt)) == expected, number


# These share their typing rule with others.
ALIKE = ["logaddexp", "logaddexp2", "arctan2", "lcm", "heaviside", "fmod"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name in ALIKE)) for name in UFUNCS]
)
def test_result_types_and_refusals_are_numpys(name):
    ufunc = getattr(np, name)
    choices = [empty(fmt) for fmt in NUMPY] + [1, 1.0] * (ufunc.nin == 2)
    for operands in itertools.product(choices, repeat=ufunc.nin):
        if any(isinstance(x, np.ndarray) for x in operands):
            result = result_dtype(getattr(fastops, name), *operands)
            assert result == numpy_dtype(ufunc, *operands), operands


@pytest.mark.parametrize("name", ["add", "divide", "sqrt", "bitwise_and", "less", "floor"])
def test_dtype_and_out_follow_same_kind(name):
    function, ufunc = getattr(fastops, name), getattr(np, name)
    for source, target in itertools.product(NUMPY, repeat=2):
        operands, out = [empty(source)] * ufunc.nin, empty(target)
        expected = numpy_dtype(ufunc, *operands, dtype=out.dtype)
        assert result_dtype(function, *operands, dtype=out.dtype) == expected, (source, target)
        allowed = numpy_dtype(ufunc, *operands, out=out) is not None
        assert bool(fastops.validate(function, *operands, out=out)) == allowed, (source, target)


def test_a_type_that_an_operator_does_not_take():
    with refused(TypeError, "bitwise_and", "float32"):
        fastops.bitwise_and(np.float32([1]), 1)
    with refused(TypeError, "subtract", "bool"):
        fastops.subtract(np.array([True]), np.array([True]))


@pytest.mark.parametrize(
    ("source", "target", "allowed"),
    [
        ("float32", "bfloat16", True),
        ("bfloat16", "float8_e5m2", True),
        ("int32", "float8_e4m3fn", True),
        ("int32", "int4", True),
        ("uint4", "int2", True),
        ("bfloat16", "int32", False),
        ("float4_e2m1fn", "int8", False),
        ("int4", "uint8", False),
        ("int8", "uint4", False),
        ("uint1", "bool", False),
    ],
)
def test_same_kind_covers_ml_dtypes(source, target, allowed):
    x, out = empty(format_of(source)), empty(format_of(target))
    assert bool(fastops.validate(fastops.add, x, x, out=out)) == allowed
    assert bool(fastops.validate(fastops.add, x, x, dtype=out.dtype)) == allowed


def test_dtype_is_the_type_of_the_computation(backend):
    calls = [
        ("add", "uint8", "uint16"),
        ("multiply", "int32", "int8"),
        ("floor_divide", "int32", "int8"),
        ("divide", "int16", "float32"),
        ("multiply", "float16", "float32"),
        ("subtract", "float64", "float16"),
        ("add", "float32", "bfloat16"),
        ("maximum", "int64", "int16"),
    ]
    calls = [
        (getattr(fastops, name), samples.operands(*[format_of(source)] * 2)[:2], {"dtype": dtype})
        for name, source, dtype in calls
    ]
    calls = [(f, [np.resize(x[::-1], 5000) for x in xs], options) for f, xs, options in calls]
    for (function, xs, options), result in zip(calls, run_together(calls, backend), strict=True):
        assert_matches(result, operators.apply(function.__name__, *xs, **options), *xs)


def test_out_only_receives_the_result(backend):
    x = np.uint8([200, 3])
    out = fastops.add(x, x, np.empty(2, np.float32), backend=backend)
    assert_same_bits(out, np.float32([144, 6]))
    # Each operand alone would round to 1 in float16.
    a, b = np.float32([1 + 2**-12]), np.float32([1])
    out = fastops.subtract(a, b, out=np.empty(1, np.float16), backend=backend)
    assert_same_bits(out, np.float16([2**-12]))


def test_a_python_number_takes_the_arrays_type_first(backend):
    cases = [("float16", 0.1), ("bfloat16", 257), ("float32", 2**24 + 1), ("float64", 0.1)]
    cases += [("float16", 1e6), ("int8", -128), ("uint64", 2**64 - 1), ("int16", 0.1)]
    for name, number in cases:
        x = samples.mixed(name, 500)
        result = fastops.multiply(x, number, backend=backend)
        assert_matches(result, operators.apply("multiply", x, number), x, note=number)


@pytest.mark.parametrize("other", [np.float64(2), np.array(2.0), np.int32(2), [2.0], [2]], ids=repr)
def test_numpy_scalars_and_lists_are_strong(other):
    x = np.float32([1.5])
    fastops.add(x, 2.0)
    assert_same_bits(fastops.add(x, other), x.astype(np.float64) + 2)


def test_python_numbers_alone_give_a_0d_array(backend):
    assert_same_bits(fastops.add(1, 2, backend=backend), np.array(3))
    assert_same_bits(fastops.add(1, 2.5, backend=backend), np.array(3.5))


@pytest.mark.parametrize(
    ("name", "number"),
    [("uint8", 256), ("uint8", -1), ("int8", 128), ("int4", 8), ("int64", 2**63), ("u8", 2**64)],
)
def test_a_python_integer_that_does_not_fit(name, number, backend):
    x = samples.specials(format_of(name))
    out = np.zeros_like(x)
    assert fastops.validate(fastops.add, x, 0, out=out, backend=backend)
    with refused(OverflowError, "add", str(number), x.dtype.name):
        fastops.add(x, number, out=out, backend=backend)
    assert_same_bits(out, np.zeros_like(x))


def test_the_range_is_checked_on_every_call(backend):
    x = np.uint8([1])
    assert_same_bits(fastops.add(x, 254, backend=backend), np.uint8([255]))
    with refused(OverflowError, "256"):
        fastops.add(x, 256, backend=backend)


@pytest.mark.parametrize("name", ["uint8", "int64", "uint64"])
def test_comparisons_take_any_python_integer(name, backend):
    x = samples.specials(format_of(name))
    for number in [3, -1, 255, 256, 2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63) - 1, 10**30]:
        assert_same_bits(fastops.less(x, number, backend=backend), x < number, x, note=number)
        assert_same_bits(fastops.equal(number, x, backend=backend), x == number, x, note=number)


def test_clip_takes_bounds_past_the_type(backend):
    assert_same_bits(fastops.clip(np.uint8([0, 255]), -5, 300, backend=backend), np.uint8([0, 255]))


def test_where_takes_any_condition_and_weak_choices(backend):
    condition, x = np.float32([0, -0.0, 0.5, np.nan]), np.float16([1, 2, 3, 4])
    assert_same_bits(fastops.where(condition, x, 0, backend=backend), np.float16([0, 0, 3, 4]))
    assert_same_bits(fastops.where(condition, 1, 2.5, backend=backend), np.array([2.5, 2.5, 1, 1]))
