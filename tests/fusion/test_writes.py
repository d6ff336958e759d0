"""Writes reach the caller, and results have NumPy's layouts and aliases."""

import collections
import contextlib
import types

import dask.array as da
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fastops
from tests.fusion.support import RGB, X, Y, assert_alike, check, strict
from tests.support import assert_same_bits


def _adam(w, g, m, v, rate):
    m *= 0.9
    m += 0.1 * g
    v[...] = 0.99 * v + 0.01 * g * g
    w -= rate * m / (np.sqrt(v) + 1e-3)


def _diffuse(u):
    u[1:-1] += 0.25 * (u[2:] + u[:-2] - 2 * u[1:-1])
    u[u < 0] = 0
    u[:, ::2] *= 2


def test_an_optimizer_step_is_one_kernel(backend):
    check(_adam, X, Y, X * 0, Y * Y, 0.5, backend=backend, kernels=1)


def test_a_stencil_reads_the_old_values(backend):
    check(_diffuse, X, backend=backend)


@pytest.mark.opencl
def test_writes_to_device_arrays():
    for function, args in [(_adam, (X, Y, X * 0, Y * Y, 0.5)), (_diffuse, (X,))]:
        on_host = [x.copy() if np.ndim(x) else x for x in args]
        on_device = [fastops.to_device(x) if np.ndim(x) else x for x in args]
        fused = fastops.fuse(function)
        for _ in range(4):
            function(*on_host)
            fused(*on_device)
        assert_same_bits(fastops.to_host(on_device[0]), on_host[0])


def test_a_plan_writes_too():
    got, want = X.copy(), X.copy()
    fastops.plan(fastops.fuse(_diffuse), X)(got)
    _diffuse(want)
    assert_same_bits(got, want)


@pytest.mark.parametrize("other", [lambda a: a, lambda a: a[::-1], lambda a: a[0]])
def test_arguments_that_share_memory(other):
    def function(a, b):
        a += 1
        b *= 2
        return a + b

    fused = fastops.fuse(function)
    for _ in range(3):  # what is learnt of arrays that are apart must not be used
        fused(X.copy(), other(X.copy()))
    got, want = X.copy(), X.copy()
    assert_alike((fused(got, other(got)), got), (function(want, other(want)), want))


def test_the_writes_before_an_error_have_happened():
    def function(x, y):
        x += 1
        y += 1

    x, y = X.copy(), Y.copy()
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fastops.fuse(function)(x, y)
    assert_same_bits(x, X + 1)


def test_out_has_the_last_word():
    def function(x):
        x += 1
        return x * 2

    x, apart = X.copy(), np.empty_like(X)
    assert fastops.fuse(function)(x, out=x) is x
    assert_same_bits(x, (X + 1) * 2)
    x = X.copy()
    fastops.fuse(function)(x, out=apart)
    assert_alike((x, apart), (X + 1, (X + 1) * 2))


def test_a_dask_argument_is_treated_as_dask_would():
    def function(x, y):
        x += 1
        y[y < 0] = 0
        return x

    x, y = da.from_array(X, 5), da.from_array(Y, 5)
    result = fastops.fuse(function)(x, y)
    assert_alike(da.compute(result, x, y), (X + 1, X, np.where(Y < 0, 0, Y)))


def test_lists_and_dicts_are_the_callers_own():
    def function(state, history):
        state["steps"] += 1
        state["w"] -= 0.5 * state["g"]
        state["g"] = state["g"] * 2
        history.append(state["w"].max())

    w, history = X.copy(), []
    state = {"steps": 0, "w": w, "g": Y}
    report = fastops.explain(function, state, history)
    assert report.kernels and not report.breaks
    assert state["w"] is w and state["steps"] == 1
    assert_alike((w, state["g"], history), (X - 0.5 * Y, Y * 2, [(X - 0.5 * Y).max()]))


last = None


def test_what_is_stored_outside_is_a_real_array():
    box, queue, kept = types.SimpleNamespace(), collections.deque(), None

    def function(x):
        global last
        nonlocal kept
        box.pair, last, kept = (x, x.T + 1), x * 2, x[0] - 1
        queue.append({"row": x[1]})
        vars(box)["unseen"] = x * 3
        return lambda: x

    assert fastops.fuse(function)(X)() is X and box.pair[0] is X
    got = box.pair[1], last, kept, queue[0]["row"], box.unseen
    assert_alike(got, (X.T + 1, X * 2, X[0] - 1, X[1], X * 3))


@pytest.mark.parametrize("call", [fastops.plan, fastops.validate, lambda f, x: f(x)])
def test_a_cache_gets_real_arrays_even_from_a_plan_or_a_refused_call(call):
    cache = {}

    def function(x):
        cache["window"] = np.ones(len(x))
        return x * 2 if call is fastops.plan else np.sort(x)

    with contextlib.suppress(fastops.FastopsError):
        call(strict(function), X)
    assert_same_bits(cache["window"], np.ones(9))
    assert type(cache["window"]) is np.ndarray


def test_a_list_that_is_dropped_keeps_nothing_alive():
    def function(x):
        parts = []
        for i in range(3):
            parts.append(x * i)
        return sum(parts)

    assert [x.results for x in fastops.explain(function, X).kernels] == [1]


def test_large_state_is_updated_by_the_same_kernel():
    class Average:
        def __init__(self):
            self.mean = np.ones(100_000, np.float32)

        def update(self, x):
            self.mean *= 0.5
            self.mean += 0.5 * x
            return x - self.mean

    average, x = Average(), np.full(100_000, 3, np.float32)
    mean = average.mean
    assert [k.results for k in fastops.explain(average.update, x).kernels] == [2]
    assert average.mean is mean and (mean == 2).all()


REARRANGING = [
    lambda x: np.ascontiguousarray((x / np.float32(255)).transpose(2, 0, 1)),
    lambda x: (x * 2).T[1:, ::2],
    lambda x: x.astype(">i2"),
    lambda x: x[1:, 0].ravel(),
    lambda x: x.sum(1).T.copy("F"),
    lambda x: np.pad(x, 1) + 1,
    lambda x: [
        np.pad(x, ((2, 1), (0, 3), (1, 1)), m) for m in ("edge", "wrap", "reflect", "symmetric")
    ],
    lambda x: np.isin(x, [3, 8, 9, 10]),
    lambda x: (np.roll(x, 2), np.roll(x, (1, -2), (0, 1))),
    lambda x: (np.tile(x, (2, 1)), np.repeat(x, 3, axis=1)),
    lambda x: np.meshgrid(x[0, :, 0], x[:, 0, 0]),
    lambda x: sliding_window_view(x, (2, 3), (0, 1)).max((-1, -2)),
    lambda x: np.cross(x, x[::-1]),
    lambda x: np.subtract.outer(x[0, :, 0], x[:, 0]),
    lambda x: (np.packbits(x > 99, axis=1), np.packbits(x & 1, bitorder="little")),
    lambda x: np.zeros(np.broadcast_shapes(np.shape(x), (1,))) + np.size(x),
    lambda x: np.gradient(x[..., 0] * 1.0, 2.0),
    lambda x: x.reshape(-1, 9)[:, None, :] + 1,
]


@pytest.mark.parametrize("function", REARRANGING)
@pytest.mark.parametrize("x", [RGB, np.asfortranarray(RGB)], ids=["C", "F"])
def test_rearranging_takes_no_break_and_has_numpys_layout(function, x):
    got, want = strict(function)(x), function(x)
    if not isinstance(want, tuple | list):
        got, want = [got], [want]
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes())
        assert ours.squeeze().strides == theirs.squeeze().strides
        assert np.shares_memory(ours, x) == np.shares_memory(theirs, x)


def test_the_parts_of_a_complex_argument():
    z = X + 1j * Y
    fused = strict(lambda z: (z.real * z.imag, abs(z[1:])))
    for scale in (1, 2, 3, 4):
        product, size = fused(z * scale)
        assert_same_bits(product, (X * scale) * (Y * scale))
        np.testing.assert_allclose(size, abs(z[1:] * scale), 1e-6)
