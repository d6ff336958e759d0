"""A float sum has the oracle's bits however the work is cut up."""

import math
from unittest import mock

import numpy as np
import pytest

import fastops
from fastops._backends.opencl import tuner
from fastops._backends.opencl.geometry import Tuning
from tests.opencl.support import altered
from tests.oracle import reductions as oracle
from tests.reductions.support import check, spread
from tests.support import assert_same_bits, run_python

# Short rows, rows with tails, a few long ones, rows side by side, and several axes.
CASES = [
    ((3000, 3), 1),
    ((700, 48), 1),
    ((90, 4099), 1),
    ((3, 200_003), 1),
    ((9001, 70), 0),
    ((100, 5000), 0),
    ((70_001, 3), 0),
    ((7, 33, 1000), (0, 2)),
    ((300, 1024), None),
    ((300, 1000), None),
]


def test_the_data_would_show_another_order():
    x = spread((90, 4099))
    assert (oracle.sum(x, 1) != x.sum(1)).mean() > 0.5


@pytest.mark.parametrize(("shape", "axis"), CASES, ids=str)
def test_any_number_of_threads_and_either_layout(shape, axis):
    x = spread(shape)
    expected = oracle.sum(x, axis)
    for threads in (1, 2, 3, 7, 16):
        with fastops.config(threads=threads):
            for laid in (x, np.asfortranarray(x)):
                assert_same_bits(fastops.sum(laid, axis, backend="cpu"), expected, note=threads)


def test_every_length():
    x = spread((17, 1100))
    for length in [*range(300), *range(1000, 1100)]:
        rows = x[:, :length]
        assert_same_bits(fastops.sum(rows, 1, backend="cpu"), oracle.sum(rows, 1), note=length)


@pytest.mark.opencl
@pytest.mark.parametrize(("shape", "axis"), CASES, ids=str)
def test_on_a_device(shape, axis):
    x = spread(shape)
    assert_same_bits(fastops.to_host(fastops.sum(fastops.to_device(x), axis)), oracle.sum(x, axis))


def check_tuning(tuning, shape, axis):
    """Any device but a CPU shares a row among work-items."""
    with mock.patch.object(tuner, "default_tuning", lambda *_: tuning), altered(is_cpu=False):
        check(spread(shape), axis, "opencl", ["sum", "max"])


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("tuning", "shape", "axis"),
    [
        (Tuning(4, 2, 32), (9, 2001), 1),
        (Tuning(2, 4, 64), (21, 100), 1),
        (Tuning(8, 4, 32), (203, 50), 0),
    ],
    ids=str,
)
def test_other_tunings(tuning, shape, axis):
    check_tuning(tuning, shape, axis)


@pytest.mark.full
@pytest.mark.opencl
@pytest.mark.parametrize("local", [32, 64, 128, 256, 512, 1024])
@pytest.mark.parametrize("items", [1, 2, 4, 8])
@pytest.mark.parametrize("width", [2, 4, 8, 16])
def test_every_tuning(width, items, local):
    for shape, axis in (((5, 9001), 1), ((203, 50), 0)):
        check_tuning(Tuning(width, items, local), shape, axis)


@pytest.mark.opencl
def test_the_tuner_knows_reductions(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTOPS_CACHE_DIR", str(tmp_path))
    x = spread((300, 1000))
    with fastops.config(tuning="rapid"), fastops.profile() as profile:
        results = [fastops.sum(x, 1, backend="opencl") for _ in range(2)]
    assert [event.kind for event in profile.events].count("tune") == 1
    for result in results:
        assert_same_bits(result, oracle.sum(x, 1))


_NARROW = """
import fastops
from tests.reductions.support import check, spread
for dtype in ("float32", "float64"):
    check(spread((20, 1111), dtype), 1, "cpu", ["sum"])
"""


def test_the_narrowest_registers():
    run_python("-c", _NARROW, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")


def relative_errors(x, axis):
    """Ours along an axis of a matrix, and NumPy's on the same rows made contiguous."""
    rows = np.ascontiguousarray(np.moveaxis(x, axis, -1))
    exact = rows.sum(-1, np.float64)
    return [
        math.sqrt(np.mean((found / exact - 1) ** 2))
        for found in (fastops.sum(x, axis), rows.sum(-1))
    ]


@pytest.mark.parametrize("power", [22, pytest.param(28, marks=pytest.mark.full)])
@pytest.mark.parametrize("axis", [0, 1])
def test_as_accurate_as_numpys_pairwise_sum(axis, power):
    """On such data the last roundings decide, so the two are level, give or take chance."""
    x = np.random.default_rng(0).random((2 ** (power - 8), 256)[:: 1 - 2 * axis], np.float32)
    ours, pairwise = relative_errors(x, axis)
    assert ours < 1.2 * pairwise
    whole = x.sum(dtype=np.float64)
    assert abs(fastops.sum(x) - whole) <= np.spacing(np.float32(whole))
