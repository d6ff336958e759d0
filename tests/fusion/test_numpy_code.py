"""Ordinary Python and NumPy inside a fused function, against the plain function."""

import collections
import functools
from functools import partial

import numpy as np
import pytest
import scipy.special
from numpy import asarray, float32

import fastops
from tests.fusion.support import RGB, RNG, X, Y, check, strict
from tests.support import assert_same_bits, refused

Pair = collections.namedtuple("Pair", "low high")
BYTES = RGB[..., 0].copy()
TABLE = RNG.normal(size=256).astype(np.float32)


def test_containers_in_and_out(backend):
    def function(pair, named, *, terms, combine):
        low, high = pair
        total = functools.reduce(lambda sum, term: sum * low + term, terms)
        return {"pair": Pair(combine(low, high), total), "list": [named["x"] * named["gain"], 3]}

    check(
        function,
        Pair(X, Y),
        {"x": Y, "gain": 2},
        terms=(1.5, 2, Y),
        combine=np.maximum,
        backend=backend,
    )


def test_a_list_of_numbers_is_a_list_and_an_operand():
    def function(x, means):
        return x - means, x * means[0], x + len(means + means), x + (type(means) is list)

    check(function, RGB.astype(np.float32), [1.5, 2, 3])
    assert_same_bits(fastops.fuse(lambda x, m: x * (1 / m))(RGB, [1, 2, 4]), RGB / [1, 2, 4])
    assert fastops.fuse(lambda a, b: a + b * 2)([1, 2], [3, 4]).tolist() == [7, 10]
    assert (
        fastops.plan(fastops.fuse(lambda x, m: x - m), X[0, :2], [1, 2])(X[0, :2] * 0, [3, 4])[0]
        == -3
    )


def _polynomials(x, rows):
    return sum(c * x**power for row in rows for power, c in enumerate(row))


def test_a_ragged_list_is_a_list_and_no_operand():
    rows = [[1.0, 2.0], [3.0]]
    check(_polynomials, X, rows)
    check(_polynomials, 2.0, rows)
    for x in (X, 2.0):
        with refused(ValueError, "no array of this list", "inhomogeneous"):
            fastops.fuse(lambda a, b: fastops.add(a, b))(x, rows)


def test_an_inner_fused_function_takes_sequences_of_arrays():
    inner = fastops.fuse(lambda pair, terms: pair[0] * pair[1] + terms[0] * terms[1])
    got = fastops.fuse(lambda x, y: inner((x, y + 1), [y, 2.0]))(X, Y)
    assert_same_bits(got, X * (Y + 1) + Y * 2.0)


def test_in_place_operators_keep_the_type(backend):
    def function(x, b):
        y = x * 2
        alias, kept = y, y.copy()
        y += b
        y **= 2
        x -= 1
        np.multiply(y, b, out=y, where=b > 0)
        np.clip(x, -1, 1, out=x)
        return y, alias, kept, x

    assert check(function, X.astype(np.float16), Y, backend=backend)[0].dtype == np.float16


def test_an_in_place_operator_on_a_scalar_makes_a_new_one():
    def function(x, y):
        total = kept = x + 1
        total += y
        return total, kept

    check(function, np.array(1, np.int8), Y)


def test_masks(backend):
    def function(x, rgb):
        y = x.copy()
        y[x < 0] = 0
        y[x > 2] = x[x > 2] * 2 + np.abs(y[x > 2])
        mask = x > 5
        y[~mask] /= 12.92
        counts = np.zeros(x.shape, np.int16)
        counts[mask] = 2.7
        dark = rgb.copy()
        dark[rgb[..., 0] < 100] = [1, 2, 3]
        dark[rgb[..., 1] > 200] //= 2
        return y, counts, dark

    check(function, X, RGB, backend=backend)


def test_masks_in_other_guises():
    def function(x, rgb):
        y, row, dark = x.copy(), x[0].copy(), rgb.copy()
        y[np.where(x < 0)] *= 2
        row[(row > 1).nonzero()[0]] = 1
        dim = rgb[..., 0] < 100
        dark[dim, 2] = rgb[dim, 1] // 2
        return y, row, dark, np.piecewise(x, [x < -1, x > 1], [-1, lambda v: v * v, np.negative])

    check(function, X, RGB)


def _helper(x, dtype=None):
    return asarray(x, dtype=dtype) + np.array(x).astype(np.int8, copy=False)


def test_conversions(backend):
    def function(x, n):
        assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not np.isscalar(x)
        same, copied = np.asanyarray(n), np.array(n)
        n += 1
        return (
            *(np.asarray(x, float), np.atleast_1d(x), np.ascontiguousarray(x), np.copy(x)),
            *(float32(n), x.dtype.type(n), fastops.bfloat16(x), [np.int16(v) for v in (x, n)]),
            *(_helper(x), partial(_helper, dtype=np.float64)(x), same, copied, np.float32(2) * x),
            *(x.view(np.uint32) >> 23, n.view(np.int8), x.astype(np.result_type(x, n, 1.0))),
        )

    check(function, X, BYTES[0, :1].repeat(70), backend=backend)


def test_writing_through_a_view_of_the_bits():
    def function(x):
        y = x * 2
        bits = y.view(np.uint32)
        bits &= 0xFFFF0000
        return y

    check(function, X)
    with refused(TypeError, "byte order"):
        strict(lambda x: x.view(np.uint32))(X.astype(">f4"))


def test_new_arrays_and_shapes(backend):
    def function(x, row):
        return (
            *(np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, 2.5, np.int8)),
            *(np.full_like(x, row), np.ones(x.shape) * x.size, np.full(x.shape, x.shape[0])),
            *(np.broadcast_to(row, x.shape), np.broadcast_arrays(row, x)[0], x / len(x) + x.ndim),
        )

    check(function, X, Y[0], backend=backend)


def test_functions_that_are_not_ufuncs(backend):
    def function(x, y):
        return (
            np.select([x < -1, x < 1], [y, 0.5], -1),
            np.polyval([1.5, -2, 0.25], x),
            np.polynomial.polynomial.polyval(x, (1.5, -2, 0.25)),
            *(x.clip(0, y), x.clip(max=1), x.round(1), np.nan_to_num(x / 0), np.isclose(x, y, 1)),
            *(np.divide(x, y, out=np.zeros_like(x), where=y > 0), *divmod(x, 2), np.fix(x)),
            *(np.isposinf(x), (x > 0) ** 2, +x, x.real),
        )

    check(function, X, Y, backend=backend)


@pytest.mark.parametrize("mode", np._CopyMode)
def test_numpys_own_copy_modes(mode):
    def function(x):
        y = x * 2
        np.array(y, copy=mode)[0] = 1
        return y

    check(function, X)


def test_a_mask_within_a_mask(backend):
    def function(x, rgb):
        part, pixels, y, image = x[x > 0], rgb[rgb[..., 0] > 99], -x, rgb.copy()
        part[part > 4] = 0.5
        part[part < 1] *= part[part < 1] + 2
        pixels[rgb[..., 1][rgb[..., 0] > 99] < 50] = [1, 2, 3]
        y[x > 0], image[rgb[..., 0] > 99] = part, pixels
        return y, image

    check(function, X, RGB, backend=backend)
    with refused(TypeError, "same mask"):
        strict(lambda x: x[x > 0][x[x < 0] > 1])(X)
    with refused(TypeError, "same mask"):
        strict(lambda x: np.place(-x, x < 1, x[x > 0][x[x > 0] < 1]) or x)(X)


def test_tables(backend):
    palette = RNG.integers(0, 256, (256, 3), np.uint8)

    def function(x, table):
        y = TABLE[x]
        y[x < 10] = table[:10][x[x < 10]]
        return (
            y,
            table[-1 - x.astype(np.int32)],
            np.take(table[:9], x, mode="clip"),
            palette[x],
            TABLE[x][1:, 0],
            TABLE[np.stack([x, ~x], -1)],
        )

    check(function, BYTES, TABLE * 2, backend=backend)
    with pytest.raises(IndexError):
        fastops.fuse(lambda x: TABLE[:100][x])(BYTES)


def test_searches_in_a_table():
    points, x = [-3, -1, -1, 0.5, 2, 7], np.float32([*X[0], -3, -1, 7, np.nan, np.inf, -np.inf])

    def function(x, table):
        return (
            *(np.searchsorted(table, x), np.digitize(x, points), np.digitize(x, points, True)),
            *(np.interp(x, points, TABLE[:6]), np.interp(x, (0, 1), (5, 6), left=0, right=-1.0)),
            np.choose(np.digitize(x, [0, 1]), [x, -x, np.float32(7)]),
        )

    check(function, x, np.float32([*points, np.nan]))


def test_a_function_without_source_text():
    names = {"np": np, "TABLE": TABLE}
    exec("def function(x): return TABLE[np.uint8(x)]", names)
    check(names["function"], BYTES.astype(np.float32))


def test_rewriting_leaves_the_rest_of_python_alone():
    class Base:
        def gain(self, *terms, **more):
            return sum(terms) + sum(more.values())

    def twice(function):
        return lambda *args: function(function(*args))

    def function(x):
        class Derived(Base):
            def gain(self):
                return super().gain(*[1, 2], **{"a": 3}) + {(0, 1): 4}[0, 1]

        @twice
        def step(y):
            return np.float32(y) + Derived().gain()

        try:
            with np.errstate(all="ignore"):
                raise KeyError(f"{x.ndim!r:>3}")
        except KeyError as error:
            x = step(x) * len(error.args[0][1:])
        finally:
            x = sum((np.asarray(x) * k for k in sorted({3, 1}, key=abs)), start=x)
        match x.shape:
            case (rows, _):
                return x + rows

    check(function, X)


def _narrows(x):
    y = x.astype(np.int32)
    y *= 0.5
    return y


def _grows(x):
    y = x[0] * 2
    y += x
    return y


def _mixes_masks(x):
    x[x > 0] = x[x > 1]


@pytest.mark.parametrize(
    ("function", "line", "builtin", "words"),
    [
        (lambda x: x if x.max() > 0 else -x, 0, TypeError, ["branch", "np.where"]),
        (lambda x: float(x[0, 0]), 0, TypeError, ["math"]),
        (lambda x: x & 1, 0, TypeError, ["bitwise_and", "cast first"]),
        (lambda x: (x & 1).dtype, 0, TypeError, ["bitwise_and"]),
        (lambda x: x + Y[:, :3], 0, ValueError, ["add", "(9, 3)"]),
        (lambda x: x.astype(np.uint8) + len(x) * 100, 0, OverflowError, ["900"]),
        (lambda x: x[9], 0, IndexError, ["9"]),
        (lambda x: x[0, 0, 0], 0, IndexError, ["too many"]),
        (lambda x: x[x > 0], None, TypeError, ["x[mask]", "np.where"]),
        (lambda x: x[x > 0] + x[0], 0, TypeError, ["x[mask]"]),
        (lambda x: x[x[0] > 0], 0, IndexError, ["mask"]),
        (lambda x: np.where(x > 0)[0], None, TypeError, ["x[mask]"]),
        (lambda x: np.sort(x), 0, TypeError, ["sort"]),
        (lambda x: np.add.reduceat(x, [0]), 0, TypeError, ["add.reduceat"]),
        (lambda x: scipy.special.struve(0, x), 0, TypeError, ["struve"]),
        (lambda x: np.stack([x, x[0]]), 0, ValueError, ["same shape"]),
        (lambda x: sum(x[0]), 0, TypeError, ["loop"]),
        (_narrows, 2, TypeError, ["int32", "float64", "in place"]),
        (_grows, 2, ValueError, ["(9, 70)", "(70,)"]),
        (_mixes_masks, 1, TypeError, ["same mask"]),
    ],
)
def test_strict_errors_name_the_line_and_the_way_round(function, line, builtin, words):
    if line is not None:
        words = [*words, f"{__file__}:{function.__code__.co_firstlineno + line}:"]
    fused = strict(function)
    with refused(builtin, *words):
        fused(X.copy())
    assert words[-1] in fastops.validate(fused, X).reason


def test_a_refusal_that_the_function_catches_is_still_raised():
    def sorts(x):
        try:
            return np.sort(x)
        except TypeError:
            return x

    for function in [sorts, lambda x: x * np.array_equal(x, x)]:
        with refused(TypeError, "strict"):
            strict(function)(X)


def test_what_numpy_refuses_too_may_be_caught():
    def function(x):
        try:
            return float(x)
        except TypeError:
            return x * np.iterable(x[0])

    check(function, X)
