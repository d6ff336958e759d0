"""`fastops check` passes only if cases ran, and says plainly which did not agree."""

import sys

import numpy as np
import pyopencl as cl
import pytest

import fastops
from fastops._backends.opencl import devices, sessions
from fastops._cli import check_cases
from fastops._errors import BackendError
from tests.cli.support import counts, invoke

pytestmark = pytest.mark.opencl


@pytest.fixture(autouse=True)
def one_case(monkeypatch):
    case = check_cases.Case(fastops.cast, (np.float32([1, 2.5]), "int8"), {"rounding": "floor"})
    monkeypatch.setitem(check_cases.GROUPS, "casts", lambda: [[case]])


@pytest.mark.parametrize("error", [BackendError("no context"), cl.LogicError("no context")])
def test_a_driver_that_cannot_start_fails(monkeypatch, error):
    def broken(wanted):
        raise error

    monkeypatch.setattr(sessions, "of_device", broken)
    output = invoke("check --only casts", 1)
    assert counts(output, "casts") == [0, 0, 0, 1]
    assert "no context" in output


def test_a_device_that_refuses_everything_fails(monkeypatch):
    monkeypatch.setattr(devices.describe(fastops.devices()[0]), "subnormals", False)
    output = invoke("check --only casts", 1)
    assert counts(output, "casts") == [0, 1, 0, 0]
    assert "ran no case" in output


def test_a_difference_is_shown_as_a_call_with_its_input(monkeypatch):
    def faulty(batch, backend, move=None):
        return (np.int8([1, 2 if backend == "cpu" else -3]),)

    monkeypatch.setattr(sys.modules["fastops._cli.check"], "run_batch", faulty)
    assert (
        "  cast(float32, 'int8', rounding='floor'): 1 of 2 values;"
        " element 1 is -3 (0xfd), but 2 (0x2) on the CPU, from 2.5 (0x40200000)\n"
    ) in invoke("check --only casts", 1)
