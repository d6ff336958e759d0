"""Another library's array gives that library's values, where its rules are not NumPy's."""

import dask.array as da
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import fastops
from tests.fusion.support import X, Y, strict
from tests.support import assert_same_bits, refused

ONES = np.ones(4, np.float32)
COUNTS = np.int32([[7, 8, 0], [1, -5, 2]])


def assert_as_plain(function, *args, fuses):
    got, want = fastops.fuse(function, strict=fuses)(*args), function(*args)
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "fuses"),
    [
        (lambda x, n: (x.std(), (x * 2).var(-1), x.sum(dim=0, keepdim=True) * 0), True),
        (lambda x, n: (n / 2, n * 0.5, n[0, 0] + x, n.sum()), True),
        (lambda x, n: (*x.max(0), x.min(1).indices, x.size(0) * x), True),
        (lambda x, n: x * (x.dtype == torch.float32) * (n.dtype in {torch.int32}), True),
        (lambda x, n: (x + 1).to(n.dtype) + torch.ones(x.shape, dtype=n.dtype), False),
        (lambda x, n: (x + 1).transpose(0, 1), False),
        (lambda x, n: (x * 2).repeat(2, 1), False),
        (lambda x, n: torch.softmax(x + 1, -1) * x, False),
    ],
)
def test_tensors(function, fuses):
    assert_as_plain(function, torch.tensor(X), torch.tensor(COUNTS), fuses=fuses)


def test_what_a_tensor_lacks_has_numpys_meaning():
    def function(x):
        return x - x.max(-1, keepdims=True), x.astype(np.float64).std(), np.asarray(x).var()

    for got, want in zip(strict(function)(torch.tensor(X)), function(X), strict=True):
        np.testing.assert_allclose(got, want, 1e-6, strict=True)


def test_a_break_gives_pytorch_no_tensor_that_has_lost_its_gradient():
    fused, w = fastops.fuse(lambda w: torch.add(w * 2, w)), torch.ones(3, requires_grad=True)
    with refused(TypeError, "gradient"):
        fused(w)
    with torch.no_grad():
        assert fused(w).tolist() == [3] * 3


def test_a_tensor_is_updated_and_state_stays_a_tensor():
    def function(w, state):
        state["m"] = state["m"] * 0.5 + 1
        w -= state["m"]

    w, state = torch.tensor(X), {"m": torch.tensor(Y)}
    strict(function)(w, state)
    assert type(state["m"]) is torch.Tensor and w._version == 1
    assert_same_bits(w.numpy(), X - (Y * 0.5 + 1))


def test_a_tensor_whose_memory_has_moved(backend):
    tensor = torch.arange(4.0)
    fused = fastops.fuse(lambda x: x + tensor)
    planned = fastops.plan(fused, ONES, backend=backend)
    fused(ONES, backend=backend)
    tensor.share_memory_()
    tensor += 10
    assert fused(ONES, backend=backend).tolist() == [11, 12, 13, 14]
    assert planned(ONES).tolist() == [1, 2, 3, 4]


def test_a_write_to_a_large_tensor():
    def function(x):
        before = x * large
        large[5].add_(6)
        return before

    large = torch.ones(10**5)
    assert (fastops.fuse(function)(ONES[:1]) == 1).all() and large[5] == 7
    array = np.ones(10**5, np.float32)
    shares = fastops.fuse(lambda x: (x * array, torch.from_numpy(array)[5].fill_(7))[0])
    assert (shares(ONES[:1]) == 1).all() and array[5] == 7


@pytest.mark.parametrize(
    ("function", "fuses"),
    [
        (lambda a, b, n: (np.sqrt(abs(a)) * b + n // 2, np.where(a > 1, a, b), a.clip(0, 2)), True),
        (lambda a, b, n: (a * 1).clip(b, None), False),
        (lambda a, b, n: n // (n - 7), False),
        (lambda a, b, n: ((b + 1).sum(), np.mean(b), a.std()), False),
        (lambda a, b, n: a[1:] - a[:-1], False),
        (lambda a, b, n: (a * 2).shift(1) + a, False),
    ],
)
def test_series(function, fuses):
    series = [pd.Series(x, ["c", "b", "a"]) for x in ([1.0, 5, 3], [np.nan, 6, 0], COUNTS[0])]
    assert_as_plain(function, *series, fuses=fuses)


def test_dimensions_are_paired_by_name():
    grid = xr.DataArray(X[:3, :3], dims=("y", "x"))
    assert_as_plain(lambda g: (g * 2) - g.mean("x"), grid, fuses=False)


def test_a_lazy_data_array_stays_lazy():
    kelvin = xr.DataArray(da.from_array(X, 5), dims=("time", "x"))
    assert_same_bits(fastops.fuse(lambda t: t - 273)(kelvin).compute(), X - 273)
    with refused(TypeError, "DataArray"):
        fastops.fuse(lambda t: t.mean())(kelvin)


def test_jax_arrays_are_never_changed():
    def function(n):
        n += 0.5
        return n

    assert_as_plain(function, jnp.asarray(COUNTS), fuses=True)


def test_subclasses(tmp_path):
    class Decibels(np.ndarray):
        def __mul__(self, other):
            return np.asarray(self) + other

    assert_as_plain(lambda x: x * 3, X.view(Decibels), fuses=False)
    assert_as_plain(lambda x, y: y * x, X.view(Decibels), Y, fuses=False)
    with refused(TypeError, "__mul__"):
        strict(lambda x: x * 3)(X.view(Decibels))
    np.save(tmp_path / "x.npy", X)
    assert_as_plain(lambda x: x[1:] * 3, np.load(tmp_path / "x.npy", mmap_mode="r"), fuses=True)
