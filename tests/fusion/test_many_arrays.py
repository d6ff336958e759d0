"""Functions whose results need more arrays between them than one kernel takes."""

import numpy as np
import pytest

import fastops
from fastops._dispatch.schedule import MAX_ARRAYS, Schedule
from tests.fusion.support import RNG, assert_alike, check


def arrays(count, shape=(3, 20)):
    return list(RNG.integers(-99, 99, (count, *shape), np.int32))


@pytest.fixture(autouse=True)
def no_kernel_is_too_wide(monkeypatch):
    """The devices at hand take more buffers than OpenCL promises, so they would not object."""
    schedules, init = [], Schedule.__init__

    def recorded(self, *args):
        schedules.append(self)
        init(self, *args)

    monkeypatch.setattr(Schedule, "__init__", recorded)
    yield
    assert schedules
    assert all(len(loop.program.ports) <= MAX_ARRAYS for s in schedules for loop in s.loops)


def test_many_results(backend):
    check(lambda *xs: [x + xs[0] for x in xs], *arrays(40), backend=backend, kernels=2)


def test_results_that_fit_share_a_kernel():
    check(lambda *xs: [x + xs[0] for x in xs], *arrays(32), kernels=1)


def test_many_channels(backend):
    def differences(x):
        return np.stack([x[..., i + 1] - x[..., i] for i in range(47)], -1)

    check(differences, *arrays(1, (5, 9, 48)), backend=backend)


def test_later_kernels_read_what_out_held_before(backend):
    def function(*xs):
        return tuple(x + xs[0] for x in xs)

    xs = arrays(40)
    want = function(*xs)
    fastops.fuse(function)(*xs, out=tuple(xs), backend=backend)
    assert_alike(tuple(xs), want)


def test_many_results_of_one_reduction(backend):
    def function(*xs):
        top = xs[0].max(-1, keepdims=True)
        return tuple(x - top for x in xs)

    xs = arrays(40)
    want = check(function, *xs, backend=backend)
    fastops.fuse(function)(*xs, out=tuple(xs), backend=backend)
    assert_alike(tuple(xs), want)


def test_many_reductions(backend):
    check(lambda *xs: [x.max(-1) for x in xs], *arrays(34), backend=backend)


def test_many_reductions_in_several_passes(backend):
    check(lambda x: [(x + i).max() for i in range(34)], *arrays(1, (300_000,)), backend=backend)


def test_one_result_of_more_arrays_than_a_kernel_takes():
    check(lambda *xs: (xs[0] + 1, sum(xs)), *arrays(70))
