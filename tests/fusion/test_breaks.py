"""What cannot be recorded runs on real arrays, and `strict` and `explain` tell of it."""

import contextlib
import dataclasses
import hashlib
import math
import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

import fastops
from fastops._fusion import rewriting
from tests.fusion.support import RGB, X, assert_alike, check, strict
from tests.support import assert_same_bits, refused


def _scales(x):
    if x.max() > 1:
        x = x / 255
    return x + 1


def _halves(x):
    while x.max() > 1:
        x = x / 2
    return x


def _sorts(x):
    y = x * 2
    y.sort()
    return y - np.median(y, axis=0)


def _picks_a_row(x):
    y = x * 1
    y[x.max(1).argmax()] += 100
    return y


def _fills_by_elements(x):
    y = np.zeros_like(x)
    for i, j in np.ndindex(x.shape):
        y[i, j] = x[i, j] * 2
    return y


BREAKING = [
    _scales,
    _halves,
    _sorts,
    _picks_a_row,
    lambda x: x * {12: 3}.get(x.astype(int).max() * 0 + 12, 1),
    lambda x: x * math.floor(x[0, 0]),
    lambda x: (x * 1j + 2).imag + 1,
    lambda x: scipy.ndimage.median_filter(x + 1, 3) * 2,
    lambda x: scipy.stats.norm.cdf(x * 2) + 1,
    lambda x: x[x > 0] * 2,
    lambda x: np.where(x > 0),
    lambda x: hashlib.md5(x * 2).hexdigest(),
    lambda x: f"{x.max():.2f} in {x[0, :2]}",
    lambda x: pickle.loads(pickle.dumps(x + 1)),
    lambda x: np.ma.masked_less(x * 2, 0).filled(7),
    lambda x: [value * 2 for value in x[0]],
]


@pytest.mark.parametrize("function", BREAKING)
def test_a_break_gives_the_plain_result_unless_it_is_refused(function):
    check(function, X, strict=False)
    assert fastops.explain(function, X).breaks
    with refused(TypeError):
        strict(function)(X)
    assert not fastops.validate(fastops.fuse(function), X)


def test_a_loop_over_elements_is_left_to_numpy():
    check(_fills_by_elements, X, strict=False)
    (found,) = fastops.explain(_fills_by_elements, X).breaks
    assert "loops over" in found.reason


def test_the_python_code_runs_once():
    calls = []

    @fastops.fuse
    def function(x):
        calls.append(1)
        return np.sort(x * 2) + 1

    for count in range(1, 5):
        function(X)
        assert len(calls) == count


def test_explain_names_each_kernel_and_break():
    def function(x):
        y = np.sort(x * 2 + 1)
        return y * y - 1

    report = fastops.explain(fastops.fuse(function, strict=True), X)
    (found,) = report.breaks
    assert (found.file, found.line) == (__file__, function.__code__.co_firstlineno + 1)
    assert (found.source, found.reason) == ("y = np.sort(x * 2 + 1)", "numpy.sort cannot be fused")
    assert [(x.shape, x.results) for x in report.kernels] == [((X.size,), 1)] * 2
    assert str(report).startswith("function: 2 kernels, 1 break\n") and found.source in str(report)
    with refused(TypeError, "explain"):
        fastops.explain(3, X)


def test_strict_is_a_decorator_and_survives_pickling():
    with refused(TypeError, "sort", "strict"):
        pickle.loads(pickle.dumps(fastops.fuse(strict=True)(_sorts)))(X)
    with refused(ValueError, "strict"):
        fastops.fuse(_sorts, strict="yes")


def test_values_that_follow_from_no_argument_take_no_break():
    def function(x):
        return x * np.cumsum(np.sort(np.ones(len(x))))[-1] / len(x)

    for length in (4, 5):
        check(function, X[0, :length])
        assert fastops.validate(fastops.fuse(function), X[0, :length])


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x + x[:, :3], ValueError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: x.astype(np.uint8) + 300, OverflowError),
        (lambda x: x[0][abs(x * 50).astype(int)], IndexError),
        (lambda x: x.astype(int) ** x.astype(int), ValueError),
        (lambda x: x.astype(int).__setitem__(x > 0, np.nan), ValueError),
        (lambda x: np.broadcast_to(x, (2, 9, 70)).fill(0), ValueError),
        (lambda x: x.no_such_thing, AttributeError),
    ],
)
def test_an_error_is_raised_at_its_line_even_if_the_result_is_unused(function, error):
    def catches(x):
        try:
            function(x)
        except error:
            return x * 2
        return x

    assert_same_bits(check(catches, X, strict=False), X * 2)


def test_errstate():
    def decibels(power):
        with np.errstate(divide="raise"):
            return 10 * np.log10(power)

    with pytest.raises(FloatingPointError):
        fastops.fuse(decibels)(np.float32([1, 0]))
    inverse = fastops.fuse(lambda x: 1 / x)
    for _ in range(3):
        assert inverse(np.zeros(2))[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        inverse(np.zeros(2))


def test_an_error_has_real_values():
    def checks(x):
        if x.min() < 0:
            raise ValueError("negative", x.min(), x[0, :2] * 2)

    with pytest.raises(ValueError, match="negative") as raised:
        fastops.fuse(checks)(X)
    assert_alike(raised.value.args[1:], (X.min(), X[0, :2] * 2))


def test_code_that_is_not_followed_sees_the_writes_and_makes_its_own():
    buffer = np.zeros(70, np.float32)

    def batches():
        for value in (1, 2, 3):
            buffer[:] = value
            yield buffer

    @contextlib.contextmanager
    def doubled():
        buffer[:] *= 2
        yield
        buffer[:] /= 2

    def function(x, source):
        for batch in source:
            x = x + batch
        with doubled():
            x = x * buffer
        return x

    assert_same_bits(fastops.fuse(function)(X, batches()), function(X, batches()))


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    low: object
    high: object


def test_an_object_as_the_result_takes_no_break():
    pair = strict(lambda x: Pair(x - 1, [x + 1]))(X)
    assert_alike((pair.low, pair.high), (X - 1, [X + 1]))


@pytest.mark.parametrize(
    "move",
    [pytest.param(fastops.to_device, marks=pytest.mark.opencl), lambda x: da.from_array(x, 5)],
)
def test_a_break_fetches_a_few_numbers_but_no_whole_array(move):
    result = fastops.fuse(_scales)(move(X))
    assert type(result) is type(move(X))
    assert_same_bits(result.compute() if hasattr(result, "dask") else result.get(), _scales(X))
    for function in (_sorts, lambda x: x[x > 0]):
        with refused(TypeError, "host"):
            fastops.fuse(function)(move(X))


def test_a_python_whose_bytecode_is_not_known(monkeypatch):
    monkeypatch.setattr(rewriting, "IS_KNOWN", False)
    table = np.arange(256)

    def function(x):
        before = table[x] + np.float32(x)
        table[:] += 1
        x += 1
        table[:] -= 1
        return before, x

    check(function, RGB, strict=False)
    assert "bytecode" in fastops.explain(function, RGB.copy()).breaks[0].reason
