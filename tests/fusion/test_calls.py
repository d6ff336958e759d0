"""Tracing, calling and pickling fused functions."""

import operator
import pickle
import tracemalloc

import numpy as np
import pytest

import fastops
from fastops import bfloat16, float8_e4m3fn, float32
from tests.oracle import arrays, samples
from tests.support import assert_matches, assert_same_bits, kinds, refused

RNG = np.random.default_rng(0)
X, Y = RNG.normal(0, 4, (2, 37, 70)).astype(np.float32)


@fastops.fuse
def affine(x, gain, bias):
    """Scales, then shifts."""
    return x * gain + bias


@fastops.fuse
def sum_and_difference(a, b):
    return a + b, a - b


def test_a_chain_is_one_kernel(backend):
    @fastops.fuse
    def to_fp8(x, gain, bias):
        return fastops.cast(fastops.cast(x, float32) * gain + bias, float8_e4m3fn, saturate=True)

    x, gain, bias = arrays.cast(X, bfloat16), Y[0] * 30, Y[1]
    with fastops.profile() as profile:
        result = to_fp8(x, gain, bias, backend=backend)
    expected = arrays.cast(arrays.cast(x, float32) * gain + bias, float8_e4m3fn, saturate=True)
    assert_same_bits(result, expected)
    assert kinds(profile).count("kernel") == 1


def test_a_round_trip_through_a_narrow_type_is_kept(backend):
    fused = fastops.fuse(lambda x: fastops.cast(fastops.cast(x, bfloat16), float32))
    assert_same_bits(fused(np.float32([1.001]), backend=backend), np.float32([1]))


def test_a_multiply_and_an_add_are_rounded_apart(backend):
    fused = fastops.fuse(lambda a: a * a - (1 + 2**-11))
    a = np.full(100, 1 + 2**-12, np.float32)
    assert_same_bits(fused(a, backend=backend), np.zeros_like(a))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_algebra_that_floats_do_not_obey(dtype, backend):
    def identities(x, y):
        zero = x - x
        return x + 0, x * 0, zero, x / x, (x + y) - y, x * 3 / 3, 0 - x, x == x, ~(x < y)

    x, y = samples.mixed(dtype, 3000), samples.mixed(dtype, 3000, 2)
    with np.errstate(all="ignore"):
        expected = identities(x, y)
    for place, result in enumerate(fastops.fuse(identities)(x, y, backend=backend)):
        assert_matches(result, expected[place], x, y, note=place)


def test_constants_that_compare_equal_stay_apart():
    def function(x):
        return x * 0.0, x * -0.0, x + 1, x + 1.0, x + True, x + np.int64(1)

    x = np.int8([1, 127])
    for result, expected in zip(fastops.fuse(function)(x), function(x), strict=True):
        assert_same_bits(result, expected)


def check_like_numpy(function, *operands):
    results = fastops.fuse(function)(*operands)
    with np.errstate(all="ignore"):
        expected = function(*operands)
    for place, (result, want) in enumerate(zip(results, expected, strict=True)):
        assert_matches(result, want, *operands, note=place)


@pytest.mark.parametrize(
    "names",
    ["add sub mul truediv floordiv mod", "and_ or_ xor lshift rshift", "lt le gt ge eq ne"],
)
def test_python_operators_from_both_sides(names):
    def function(a, b):
        pairs = [(a, b), (a, 3), (3, b), (np.int32(3), b)]
        return tuple(getattr(operator, name)(*pair) for name in names.split() for pair in pairs)

    check_like_numpy(function, samples.mixed("int16", 500), samples.mixed("int16", 500, 2))


def test_unary_operators_and_powers():
    check_like_numpy(lambda a: (-a, +a, abs(a), ~a, a**2, a**3, 2 ** (a & 7)), np.int8([-7, 0, 99]))


def test_numpy_functions():
    def function(a, b):
        return (
            *(np.add(a, b), np.true_divide(a, b), np.mod(a, b), np.maximum(a, b), np.abs(a)),
            *(np.sqrt(a), np.rint(a), np.isnan(a), np.logical_and(a > 0, b), np.copysign(a, b)),
            *(np.where(a > b, a, 0.5), np.clip(a, -1, b), np.clip(a, None, 2)),
            np.multiply(a, b, dtype=np.float64),
        )

    check_like_numpy(function, X, Y)


def test_new_numbers_and_lengths_compile_nothing(backend):
    affine(X.ravel(), 2.0, 3, backend=backend)
    with fastops.profile() as profile:
        for length, gain, bias in [(2590, 0.1, -7), (2000, -0.0, 0), (2589, np.inf, 2**40)]:
            x = X.ravel()[:length]
            assert_same_bits(affine(x, gain, bias, backend=backend), x * gain + bias)
    assert "compile" not in kinds(profile)


def test_arithmetic_among_number_arguments_is_pythons(backend):
    def function(x, a, b):
        return x * (1 / (a - b)) + (a // b) * 2**-40

    fused = fastops.fuse(function)
    for a, b in [(1e10 + 1, 1e10), (0.3, 0.2), (2**70 + 2, 2**70), (7, -2)]:
        assert_same_bits(fused(X, a, b, backend=backend), function(X, a, b))


def test_a_number_argument_takes_each_type_it_meets(backend):
    def function(a, b, number):
        return a + number, b + number

    a, b = np.float16([0, 1]), np.float64([0, 1])
    results = fastops.fuse(function)(a, b, 0.1, backend=backend)
    for result, expected in zip(results, function(a, b, 0.1), strict=True):
        assert_same_bits(result, expected)


def test_a_number_argument_that_does_not_fit():
    x, out = np.uint8([1, 2]), np.uint8([0, 0])
    affine(x, 2, 1, out=out)
    with pytest.raises(OverflowError, match="256"):
        affine(x, 256, 1, out=out)
    assert out.tolist() == [3, 5]


def test_other_arguments_are_part_of_the_trace():
    @fastops.fuse
    def convert(x, dtype, rounding, negate):
        return fastops.cast(-x if negate else x, dtype, rounding=rounding)

    for dtype, rounding, negate in [
        (np.int8, None, False),
        (np.int8, "ceil", False),
        (np.int8, "ceil", True),
        (np.dtype("int16"), "ceil", True),
        (np.int8, None, False),
    ]:
        expected = arrays.cast(-X if negate else X, dtype, rounding=rounding)
        assert_same_bits(convert(X, dtype, rounding, negate), expected)


def test_functions_that_look_alike_stay_apart(backend):
    def scaler(factor):
        return fastops.fuse(lambda x: x * factor)

    for factor in [2, 3]:
        assert_same_bits(scaler(factor)(X, backend=backend), X * factor)


def test_several_outputs_into_out(backend):
    out = np.empty_like(X), np.empty_like(X)
    results = sum_and_difference(X, Y, out=out, backend=backend)
    assert isinstance(results, tuple)
    assert all(result is given for result, given in zip(results, out, strict=True))
    assert_same_bits(np.stack(out), np.stack([X + Y, X - Y]))


def test_outputs_may_be_the_inputs(backend):
    a, b = X.copy(), Y.copy()
    sum_and_difference(a, b, out=(a, b), backend=backend)
    assert_same_bits(np.stack([a, b]), np.stack([X + Y, X - Y]))


def test_outputs_of_different_shapes(backend):
    def function(x, row, column):
        return row * 2, x + row * 2, column + 1

    operands = X, Y[0], Y[:, :1]
    results = fastops.fuse(function)(*operands, backend=backend)
    for result, expected in zip(results, function(*operands), strict=True):
        assert_same_bits(result, expected)


def test_an_output_overwrites_what_another_shape_reads(backend):
    fused = fastops.fuse(lambda x, row: (row + 1, x + row, row - 1))
    row, out = Y[0].copy(), np.empty_like(X)
    _, _, last = fused(X, row, out=(row, out, np.empty_like(row)), backend=backend)
    assert_same_bits(np.vstack([row, out, last]), np.vstack([Y[0] + 1, X + Y[0], Y[0] - 1]))


def test_inputs_and_repeats_come_back_as_themselves(backend):
    @fastops.fuse
    def function(x, unused):
        total = x + x
        return x, total, total, x + x

    for _ in range(3):
        same, first, second, equal = function(X, Y[:2], backend=backend)
        assert_same_bits(np.stack([first, equal]), np.stack([X + X, X + X]))
        assert same is X and first is second and not np.shares_memory(first, equal)


def test_a_tuple_of_one_stays_a_tuple():
    (result,) = fastops.fuse(lambda x: (x + x,))(X)
    assert_same_bits(result, X + X)


def test_a_bad_out_leaves_the_other_untouched(backend):
    good = np.zeros_like(X)
    for builtin, out in [
        (ValueError, (good, np.zeros(3, np.float32))),
        (TypeError, (good, np.zeros(X.shape, np.int8))),
        ((ValueError, TypeError), (good,)),
        ((ValueError, TypeError), good),
    ]:
        with refused(builtin, "sum_and_difference"):
            sum_and_difference(X, Y, out=out, backend=backend)
    assert not good.any()


def test_a_masked_argument_even_after_a_plain_call(backend):
    for _ in range(3):
        sum_and_difference(X, Y, backend=backend)
    total, _ = sum_and_difference(X, np.ma.array(Y, mask=Y > 0), backend=backend)
    assert (total.mask == (Y > 0)).all()


def test_an_error_in_the_body_ends_the_trace():
    @fastops.fuse
    def broken(x):
        raise KeyError(x.dtype)

    with pytest.raises(KeyError):
        broken(X)
    assert_same_bits(fastops.add(X, Y), X + Y)


def test_nested_functions_make_one_kernel(backend):
    @fastops.fuse
    def outer(a, b, gain):
        total, difference = sum_and_difference(a, b)
        return affine(total, gain, difference)

    with fastops.profile() as profile:
        assert_same_bits(outer(X, Y, 0.5, backend=backend), (X + Y) * 0.5 + (X - Y))
    assert kinds(profile).count("kernel") == 1


def test_a_repeated_expression_is_computed_once(backend):
    def once(x):
        y = fastops.exp(x)
        return y * y

    def twice(x):
        return fastops.exp(x) * fastops.exp(x)

    plans = [fastops.plan(fastops.fuse(f), X, backend=backend) for f in (once, twice)]
    assert len(plans[0].source.splitlines()) == len(plans[1].source.splitlines())


def test_sharing_does_not_blow_up():
    def function(x):
        for _ in range(100):
            x = x * x + x
        return (x,)

    check_like_numpy(function, np.arange(100, dtype=np.uint32))


def chain(x, count):
    for step in range(count // 2):
        x = x * 0.75 + step
    return x


def test_five_hundred_operators(backend):
    assert_same_bits(fastops.fuse(lambda x: chain(x, 500))(X, backend=backend), chain(X, 500))


def test_name_and_docstring_are_kept():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scales, then shifts.")


def undecorated(x):
    return x + x


def test_pickling():
    for fused, operands in [(affine, (X, 2.0, 1)), (fastops.fuse(undecorated), (X,))]:
        expected = fused(*operands)
        assert_same_bits(pickle.loads(pickle.dumps(fused))(*operands), expected)


@pytest.mark.parametrize("into_out", [False, True])
def test_nothing_is_allocated_but_the_results(into_out, backend):
    x, gain = np.ones((2048, 1024), np.float16), np.ones(1024, np.float32)
    out = np.empty(x.shape, np.float32) if into_out else None
    for _ in range(2):  # The first call compiles the kernel, and the second compiles a shortcut.
        affine(x, gain, 1.0, out=out, backend=backend)
    tracemalloc.start()
    result = affine(x, gain, 1.0, out=out, backend=backend)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == 2).all()
    assert peak < (0.02 if into_out else 1.02) * result.nbytes
