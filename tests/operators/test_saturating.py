"""With `saturate=True`, integers give the exact result clamped, and floats never give inf."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import arrays, operators, samples
from tests.oracle.formats import FLOATS, FORMATS, INTEGERS, format_of
from tests.support import (
    assert_matches,
    assert_same_bits,
    broadcastable_to,
    layouts,
    refused,
    run_together,
    shapes,
)

BINARY = [name for name in operators.SATURATING if operators.arity(name) == 2]


def operands_for(name, a, b):
    if name == "left_shift":
        # A shift by a negative count has no mathematical result.
        b = np.where(arrays.widen(b) < 0, np.zeros_like(b), b)
    return (a, b)[: operators.arity(name)]


def check(cases, first, second, backend):
    """`cases` has (operator, result type or None) pairs."""
    a, b, _ = samples.operands(first, second)
    if len(a) > 20_000:
        # Python integers are too slow for every pair of bytes under every operator.
        a, b = (
            np.concatenate([x[::7], x[-3000:], edges])
            for x, edges in zip(
                (a, b),
                (x.ravel() for x in np.meshgrid(*map(samples.specials, (first, second)))),
                strict=True,
            )
        )
    calls = [
        (getattr(fastops, name), operands_for(name, a, b), {"dtype": dtype, "saturate": True})
        for name, dtype in cases
    ]
    results = run_together(calls, backend)
    for (name, dtype), (_, operands, _), result in zip(cases, calls, results, strict=True):
        expected = operators.apply_saturating(name, *operands, dtype=dtype)
        assert_matches(result, expected, *operands, note=f"{name}({first}, {second}) to {dtype}")


def covering(formats, names):
    return [f if f.name in names else pytest.param(f, marks=pytest.mark.full) for f in formats]


@pytest.mark.parametrize(
    ("name", "dtype", "a", "b", "expected"),
    [
        ("add", "uint8", 200, 100, 255),
        ("floor_divide", "int8", -128, -1, 127),
        ("multiply", "uint16", 60000, 60000, 65535),
        ("add", "float16", 60000, 60000, 65504),
    ],
)
def test_known_results(name, dtype, a, b, expected, backend):
    a, b = np.array([a], dtype), np.array([b], dtype)
    result = getattr(fastops, name)(a, b, saturate=True, backend=backend)
    assert_same_bits(result, np.array([expected], dtype))


@pytest.mark.parametrize(
    "fmt", covering(INTEGERS, ["int4", "uint8", "int16", "int32", "int64", "uint64"]), ids=str
)
def test_every_operator_in_one_type(fmt, backend):
    check([(name, None) for name in operators.SATURATING], fmt, fmt, backend)


@pytest.mark.parametrize(
    ("first", "second", "targets"),
    [
        ("int64", "uint64", ["int64", "uint64"]),
        ("uint64", "int8", ["uint64", "int16"]),
        ("uint32", "int32", ["uint32", "int64"]),
        ("int8", "uint8", ["uint8", "int4"]),
    ],
    ids=str,
)
def test_mixed_signs(first, second, targets, backend):
    cases = list(itertools.product(operators.SATURATING, targets))
    check(cases, format_of(first), format_of(second), backend)


@pytest.mark.full
@pytest.mark.parametrize("first", INTEGERS, ids=str)
def test_every_pair_of_integer_types(first, backend):
    targets = itertools.cycle(fmt.name for fmt in INTEGERS)
    for second in INTEGERS:
        names = operators.SATURATING * 3
        check(list(zip(names, targets, strict=False)), first, second, backend)


def test_integers_into_floats_are_rounded_once(backend):
    cases = list(itertools.product(["add", "multiply"], ["float16", "bfloat16", "f4", "f8"]))
    check(cases, format_of("int64"), format_of("uint64"), backend)


@pytest.mark.parametrize(
    "fmt", covering(FLOATS, ["float8_e4m3fn", "float16", "float32", "float64"]), ids=str
)
def test_floats_saturate_in_their_own_type(fmt, backend):
    check([(name, None) for name in operators.ARITHMETIC], fmt, fmt, backend)


def test_a_float_result_goes_into_any_type(backend):
    # float64 is left out: as a `dtype` it would also widen the computation.
    targets = [fmt.name for fmt in FORMATS if fmt.name != "float64"][::2]
    cases = list(zip(itertools.cycle(["add", "multiply", "divide"]), targets))
    check(cases, format_of("float32"), format_of("float32"), backend)


def test_a_wider_result_is_not_inf_either(backend):
    x = np.float16([np.inf, -np.inf, 60000])
    out = fastops.add(x, x, out=np.empty(3, np.float32), saturate=True, backend=backend)
    assert np.isfinite(out).all()
    assert np.sign(out).tolist() == [1, -1, 1]


def test_out_is_the_result_type(backend):
    a, b = np.int8([100, -100]), np.int8([100, -100])
    for dtype, expected in [(np.int16, [200, -200]), (np.uint8, [200, 0])]:
        out = np.empty(2, dtype)
        assert fastops.add(a, b, out=out, saturate=True, backend=backend) is out
        assert_same_bits(out, np.array(expected, dtype))


NUMBERS = [0, 1, -1, 100, -200, 300, 2**31, 2**63, -(2**63), 2**64 - 1, -(2**64) + 1]


@pytest.mark.parametrize(
    ("name", "dtype"), [("add", "uint8"), ("subtract", "int64"), ("multiply", "int16")]
)
def test_python_integers_need_not_fit(name, dtype, backend):
    x = samples.specials(format_of(dtype))
    for number in [*NUMBERS, 2**64, 10**30, -(10**30)]:
        operands = (number, x) if name == "subtract" else (x, number)
        result = getattr(fastops, name)(*operands, saturate=True, backend=backend)
        assert_same_bits(result, operators.apply_saturating(name, *operands), x, note=number)


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in BINARY if name != "divide"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_python_integers_in_every_operator(name, dtype, backend):
    x = samples.specials(format_of(dtype))
    for number in [*NUMBERS, 2**64, 10**30, -(10**30)]:
        for operands in [(x, number), (number, x)]:
            if name in ("floor_divide", "remainder") and operands[1] is x and abs(number) >= 2**64:
                with refused(OverflowError, name, "64 bits"):  # the documented limit
                    getattr(fastops, name)(*operands, saturate=True, backend=backend)
            elif name != "left_shift" or np.all(operands[1] >= 0):
                result = getattr(fastops, name)(*operands, saturate=True, backend=backend)
                expected = operators.apply_saturating(name, *operands)
                assert_same_bits(result, expected, x, note=operands)


def check_random_call(data, backend):
    name, shape = data.draw(st.sampled_from(operators.SATURATING)), data.draw(shapes(max_size=600))
    first, second, target = (data.draw(st.sampled_from(INTEGERS)) for _ in range(3))
    a = samples.mixed(first, data.draw(broadcastable_to(shape)), 0)
    b = samples.mixed(second, data.draw(broadcastable_to(shape)), 2)
    operands = [data.draw(layouts(x.ndim)).place(x) for x in operands_for(name, a, b)]
    result = getattr(fastops, name)(*operands, dtype=target.dtype, saturate=True, backend=backend)
    assert_same_bits(result, operators.apply_saturating(name, *operands, dtype=target), *operands)


@settings(max_examples=10)
@given(data=st.data())
def test_random_calls(backend, data):
    check_random_call(data, backend)


@pytest.mark.full
@settings(max_examples=500)
@given(data=st.data())
def test_many_random_calls(backend, data):
    check_random_call(data, backend)


def test_without_saturate_a_float_does_not_go_into_an_integer():
    out = np.uint8([7])
    with refused(TypeError, "add", "uint8", "saturate"):
        fastops.add(np.float32([1]), 1, out=out)
    assert out[0] == 7
