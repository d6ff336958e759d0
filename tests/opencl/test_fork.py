"""A driver's threads do not survive `fork`: the child uses the CPU or raises, and never hangs."""

import pytest

from tests.support import run_python

pytestmark = pytest.mark.opencl

SCRIPT = """
import os, signal, sys
import numpy as np
import fastops

x = np.arange(1 << 21, dtype=np.float32)
d = fastops.to_device(x)
host_plan = fastops.plan(fastops.negative, x, backend="opencl")
device_plan = fastops.plan(fastops.negative, d)
calls = [
    lambda: fastops.negative(x, backend="opencl"),
    lambda: fastops.negative(d),
    lambda: fastops.to_host(d),
    lambda: fastops.to_device(x),
    lambda: host_plan(x),
    lambda: device_plan(d),
]
kept = [call() for call in calls]
fastops.negative(x)

if not (child := os.fork()):
    signal.alarm(120)
    for call in calls:
        try:
            call()
        except fastops.FastopsError as error:
            assert isinstance(error, RuntimeError) and "spawn" in str(error), error
        else:
            raise AssertionError("OpenCL ran in a forked child")
    assert np.array_equal(fastops.negative(x), -x)
    del kept
    ENDING
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
assert np.array_equal(fastops.to_host(fastops.negative(d)), -x)
"""


def test_a_child_that_ends_as_those_of_multiprocessing_do():
    assert run_python("-c", SCRIPT.replace("ENDING", "os._exit(0)")) == "0\n"


def test_a_child_that_ends_by_shutting_python_down():
    assert run_python("-c", SCRIPT.replace("ENDING", "sys.exit(0)")) == "0\n"
