"""The "auto" back end, against a pretended clock and GPU. The kernels really run."""

from types import SimpleNamespace

import numpy as np
import pytest

import fastops
from fastops._backends.opencl import launcher, link
from fastops._dispatch import auto
from fastops._errors import BackendError
from tests.opencl.support import altered
from tests.support import assert_same_bits, run_python

pytestmark = pytest.mark.opencl

X = np.arange(1 << 20, dtype=np.int32)
CPU_SECONDS = 0.3


class Machine:
    """Each call takes the CPU `CPU_SECONDS`, and the GPU `gpu_seconds`."""

    def __init__(self, monkeypatch):
        self.now, self.gpu_seconds, self.failure = 0.0, 0.0, None
        self.monkeypatch = monkeypatch
        monkeypatch.setattr(auto, "time", SimpleNamespace(perf_counter=self.clock))
        run_from_host = launcher.run_from_host

        def on_gpu(*args):
            if self.failure:
                raise self.failure
            run_from_host(*args)
            self.now += self.gpu_seconds - CPU_SECONDS

        monkeypatch.setattr(launcher, "run_from_host", on_gpu)

    def clock(self):
        self.now += CPU_SECONDS
        return self.now

    def link(self, seconds):
        """What X's trip there and back is predicted to take."""
        each_byte = seconds / 2 / X.nbytes
        self.monkeypatch.setattr(link, "_measure", lambda *_: (0.0, each_byte, each_byte))


@pytest.fixture
def machine(monkeypatch):
    with fastops.config(backend="auto"), altered(is_cpu=False, shares_memory=False):
        yield Machine(monkeypatch)


def backends(calls):
    """Where each of so many checked calls ran, as a string of C and O."""
    with fastops.profile() as p:
        for _ in range(calls):
            assert_same_bits(fastops.negative(X), -X)
    return "".join(event.backend[0].upper() for event in p.events if event.kind == "kernel")


def reason():
    return fastops.plan(fastops.negative, X).reason


def test_small_calls_and_a_first_large_one_never_import_pyopencl():
    script = """
import sys, numpy as np, fastops
for size in (16, 1 << 10, 1 << 18):
    x = np.ones(size, np.float32)
    for _ in range(1000):
        fastops.cast(x, np.float16)
print(fastops.plan(fastops.cast, x, np.float16).reason)
fastops.cast(np.ones(1 << 22, np.float32), np.float16)
assert "pyopencl" not in sys.modules
"""
    assert "too small" in run_python("-c", script, FASTOPS_BACKEND="auto")


def test_a_faster_gpu_takes_over_once_starting_it_is_repaid(machine):
    machine.link(0.01)
    machine.gpu_seconds = 0.02
    assert backends(10) == "CCCCOOOOOO"
    assert "300 ms" in reason() and "20 ms" in reason()


def test_a_gpu_behind_a_slow_link_is_never_tried(machine):
    machine.link(0.5)
    assert backends(10) == "C" * 10
    assert "transfers" in reason()


def test_a_gpu_that_proves_slower_is_left(machine):
    machine.link(0.01)
    machine.gpu_seconds = 0.5
    assert backends(10) == "CCCCOOOCCC"


def test_a_gpu_that_fails_is_left_and_the_call_succeeds(machine):
    machine.link(0.01)
    assert backends(5) == "CCCCO"
    machine.failure = BackendError("the device is gone")
    assert backends(3) == "CCC"
    assert "the device is gone" in reason()


@pytest.mark.parametrize(
    ("fields", "why"),
    [({"is_cpu": True}, "same cores"), ({"is_cpu": False, "subnormals": False}, "subnormals")],
)
def test_a_device_that_cannot_help_is_never_tried(machine, fields, why):
    x = X.astype(np.float32)
    with altered(**fields):
        plan = fastops.plan(fastops.add, x, x)
        for _ in range(6):
            assert_same_bits(plan(x, x), x + x)
    assert plan.backend == "cpu"
    assert why in plan.reason


def test_a_device_setting_that_matches_nothing_leaves_the_cpu(machine):
    with fastops.config(device="no such chip"):
        assert backends(6) == "C" * 6
        assert "no such chip" in reason()


def test_the_link_is_really_measured(machine):
    with fastops.profile() as p:
        assert backends(4) == "CCCC"
    assert {event.name for event in p.events if event.kind == "transfer"} == {
        "to_device",
        "to_host",
    }
