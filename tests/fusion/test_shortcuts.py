"""A repeated call skips the recording, and never uses anything stale."""

import dataclasses
import decimal
import enum
import fractions
import functools
import gc
import math
import sys
import types

import numpy as np
import pytest
import scipy.special

import fastops
from fastops._fusion.fused import Fused
from tests.fusion.support import X, Y, assert_alike


@pytest.fixture
def recordings(monkeypatch):
    calls, record = [], Fused._record
    monkeypatch.setattr(Fused, "_record", lambda *args: calls.append(args[0]) or record(*args))
    return calls


@dataclasses.dataclass
class Options:
    gain: float = 2.0
    order: int = 2

    @property
    def half(self):
        return self.gain / 2


class Unit(enum.Enum):
    METRE = (1.0, [2.0])


OPTIONS, ROW, TABLE = Options(), Y[0].copy(), np.arange(100.0)
cached_row = functools.cache(lambda n: np.arange(n, dtype=np.float32))
inner = fastops.fuse(lambda x, by=3: x * by)


def _updates(x, y):
    x -= OPTIONS.gain * y
    return x, x[0], {"top": y.max(), "name": "step"}


@pytest.mark.parametrize(
    "function",
    [
        _updates,
        lambda x, y: x * OPTIONS.half + y**OPTIONS.order,
        lambda x, y: x * (ROW * 2) + ROW + np.linspace(0, 1, x.shape[1]) + ROW[3],
        lambda x, y: sum(c * x for c in (1, 2, math.sqrt(OPTIONS.gain))),
        lambda x, y: TABLE[abs(x).astype(int)],
        lambda x, y: inner(x) + cached_row(70) * Unit.METRE.value[0],
        lambda x, y: np.gradient(x, 2.0),
        lambda x, y: np.hstack([np.diff(x), np.moveaxis(y, 0, 0)]),
        lambda x, y: np.polyval([1, 2, 3], x) + np.finfo(x.dtype).eps,
    ],
)
def test_a_repeated_call_is_not_recorded(function, recordings):
    fused = fastops.fuse(function)
    for step in range(6):
        assert_alike(fused(X + step, Y), function(X + step, Y))
    assert recordings.count(fused) == 2


def test_floats_may_change_unless_they_change_the_steps(recordings):
    def function(x, t):
        return x * (1 - t) + math.exp(t) if t > 0 else x * round(t)

    fused = fastops.fuse(function)
    for t in np.linspace(0.1, 0.9, 9).tolist():
        assert_alike(fused(X, t), function(X, t))
    assert len(recordings) == 2
    for t in (-1.25, -1.25, -2.25, 0.0, -0.0, 1, 0.5):
        assert_alike(fused(X, t), function(X, t))


def test_a_float_that_is_also_a_constant_of_the_code():
    def function(x, t):
        half = 0.5
        return x * half + t

    fused = fastops.fuse(function)
    for t in (0.5, 0.5, 0.5, 0.25):
        assert_alike(fused(X, t), function(X, t))


def test_several_shapes_and_instances_take_turns(recordings):
    class Layer:
        def __init__(self, width):
            self.gain = np.full(width, width, np.float32)

        @fastops.fuse
        def forward(self, x):
            return x * self.gain

    layers = [Layer(width) for width in (3, 3, 5, 7)]
    for _ in range(6):
        for layer in layers:
            assert (layer.forward(np.ones_like(layer.gain)) == len(layer.gain)).all()
    assert len(recordings) == 4


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda x, s: x * s.options.half, lambda s: setattr(s.options, "gain", 5.0)),
        (lambda x, s: x * s.row.max(), lambda s: s.row.fill(3)),
        (lambda x, s: x * s.row[::-1], lambda s: s.row.fill(3)),
        (lambda x, s: x * max(s.row[:3]), lambda s: s.row.fill(3)),
        (lambda x, s: x * len(f"{s.options}"), lambda s: setattr(s.options, "order", 100)),
        (lambda x, s: x * getattr(s, "extra", 1), lambda s: setattr(s, "extra", 4)),
        (lambda x, s: x * s.terms[1][0], lambda s: s.terms[1].insert(0, 9)),
        (lambda x, s: x * (s.row is s.other), lambda s: setattr(s, "other", s.row)),
        (lambda x, s: x * (s.options in s.terms), lambda s: s.terms.append(s.options)),
        (lambda x, s: x * next(s.counter), lambda s: None),
        (lambda x, s: x * s.rng.random(), lambda s: None),
        (lambda x, s: x * s.bound(1), lambda s: s.bound.keywords.update(by=7)),
        (lambda x, s: np.interp(x, s.points, s.points), lambda s: s.points.__imul__(2)),
        (lambda x, s: np.isin(x.astype(int), s.points), lambda s: s.points.__imul__(2)),
    ],
)
def test_nothing_goes_stale(function, change):
    def state():
        return types.SimpleNamespace(
            options=Options(),
            row=ROW.copy(),
            other=ROW.copy(),
            points=np.arange(4.0),
            terms=[1, [2]],
            counter=iter(range(99)),
            rng=np.random.default_rng(0),
            bound=functools.partial(lambda x, by: x * by, by=2),
        )

    fused, ours, theirs = fastops.fuse(function), state(), state()
    for step in range(6):
        if step == 4:
            change(ours), change(theirs)
        assert_alike(fused(X, ours), function(X, theirs))


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, t: x * t, [fastops.bfloat16(n) for n in (2, 3)]),
        (lambda x, t: x * float(t), [fractions.Fraction(1, n) for n in (2, 3)]),
        (lambda x, t: x * float(t), [decimal.Decimal(n) for n in (2, 3)]),
        (lambda x, t: x * len(t), [bytearray(n) for n in (2, 3)]),
        (lambda x, t: x * math.fsum(t for _ in range(2)), [0.75, 0.375]),
        (lambda x, t: scipy.special.xlogy(t, x * 0 + 1) + np.clip(t, x, 9), [0.75, 0.375]),
        (lambda x, t: np.full_like(x, t * 8, int) + np.round(x, int(t * 4)), [0.75, 0.375]),
    ],
)
def test_no_argument_goes_stale(function, values):
    fused = fastops.fuse(function)
    for t in [values[0]] * 3 + [values[1]]:
        assert_alike(fused(X, t), function(X, t))


def test_lengths_may_change_unless_the_steps_depend_on_them(recordings):
    def free(x, y):
        return np.where(x > 0, x, y)[:, 1:].astype(np.float64) ** 2 - x.max(-1, keepdims=True)

    def unused(x, y):
        x + y
        return x * 2

    for function, count in [(free, 2), (lambda x, y: x / len(y), 5), (unused, 5)]:
        fused = fastops.fuse(function)
        for length in (9, 8, 1, 5, 0):
            assert_alike(fused(X[:length], Y[:length]), function(X[:length], Y[:length]))
        assert recordings.count(fused) == count
        if function is free or function is unused:
            with pytest.raises(ValueError, match="broadcast"):
                fused(X, Y[:3])


def test_an_assignment_serves_any_length_that_it_fits(recordings):
    def function(x):
        y = x * 2
        y[-2] = 0
        x[1:] = y[:-1]
        return y

    fused = fastops.fuse(function)
    for length in (9, 8, 2, 50):
        got, want = X[0, :length].copy(), X[0, :length].copy()
        assert_alike((fused(got), got), (function(want), want))
    assert len(recordings) == 2
    with pytest.raises(IndexError):
        fused(X[0, :1].copy())


def test_a_branch_on_the_input_is_tested_at_each_call(recordings):
    def function(x):
        if x.min() < -100:
            raise ValueError("too small")
        return x / 255 if x.max() > 1 else x + 1

    fused = fastops.fuse(function)
    for x in [X, X * 0] * 5:
        assert_alike(fused(x), function(x))
    assert len(recordings) == 3
    with pytest.raises(ValueError, match="too small"):
        fused(X - 1000)


def test_an_index_that_goes_out_of_range_later():
    fused = fastops.fuse(lambda x: TABLE[x])
    for _ in range(3):
        fused(np.array([1, 2]))
    with pytest.raises(IndexError):
        fused(np.array([1, 200]))


def test_memory_levels_off_with_new_lengths_and_numbers():
    def function(x, t, n):
        y = x[1:] * t + np.ones(len(x) - 1, np.float32) * n
        y[-1] = 0
        return y

    fused, x, sizes = fastops.fuse(function), np.ones(20_000, np.float32), []
    for start in (100, 1300, 2500):
        for n in range(start, start + 1200):
            fused(x[: n + 4], n / 7, n)
        gc.collect()
        sizes.append(sys.getallocatedblocks())
    assert sizes[2] - sizes[1] < 5000  # the caches that are cleared when full vary by less
