"""What OpenCL lets a driver do with the host's memory, and what it may say of its own."""

import numpy as np
import pyopencl as cl
import pytest

import fastops
from fastops._backends.opencl import devices
from tests.opencl.support import altered, numbers
from tests.support import assert_same_bits, kinds, run_python

pytestmark = pytest.mark.opencl


@pytest.fixture
def lent(monkeypatch):
    """Makes the device one that may copy lent memory. Yields the memory that it was lent."""
    seen, make = [], cl.Buffer

    def spy(context, flags, *size, **options):
        if flags & cl.mem_flags.USE_HOST_PTR:
            seen.append(options["hostbuf"])
        return make(context, flags, *size, **options)

    monkeypatch.setattr(cl, "Buffer", spy)
    with altered(shares_memory=True, is_pocl_cpu=False, features=frozenset()):
        yield seen


@pytest.mark.parametrize("in_place", [False, True])
def test_an_out_with_gaps_is_not_lent(lent, in_place):
    x, matrix = numbers(64, 32), np.full((64, 64), 7, np.float32)
    out = matrix[:, :32]
    out[...] = x
    fastops.negative(out if in_place else x, out=out, backend="opencl")
    assert_same_bits(matrix, np.hstack([-x, np.full_like(x, 7)]))
    assert [memory.ctypes.data for memory in lent] == ([] if in_place else [x.ctypes.data])


def test_lent_buffers_do_not_overlap(lent):
    x = numbers(1001)
    assert_same_bits(fastops.subtract(x[1:], x[:-1], backend="opencl"), np.diff(x))
    first, second = lent
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize("fields", [["global_mem_size"], ["global_mem_size", "max_mem_alloc_size"]])
def test_a_driver_that_reports_no_memory(fields):
    class Silent:
        def __getattr__(self, name):
            return 0 if name in fields else getattr(fastops.devices()[0], name)

    x, device = numbers(1001), devices.Device(Silent())
    with altered(memory=device.memory, max_buffer=device.max_buffer), fastops.profile() as p:
        assert_same_bits(fastops.negative(x, backend="opencl"), -x)
        assert_same_bits(fastops.to_host(fastops.negative(fastops.to_device(x))), -x)
    assert kinds(p).count("kernel") == 2


def test_pocl_is_told_of_the_memory_where_sysfs_is_missing(tmp_path, pocl):
    """Hiding /sys for real takes privileges. Here PoCL shows that it took our word."""
    script = """
import os, pathlib, sys, numpy, fastops
from fastops._backends.opencl import faulty_drivers
faulty_drivers._CPUS = pathlib.Path(sys.argv[1])
os.sysconf = {"SC_PHYS_PAGES": 1 << 19, "SC_PAGE_SIZE": 4096}.get
(device,) = (each for each in fastops.devices() if "Portable" in each.platform.name)
assert 1 << 30 <= device.global_mem_size <= 2 << 30
assert "HWLOC_SYNTHETIC" not in os.environ
assert fastops.to_host(fastops.negative(fastops.to_device(numpy.float32([2]), device))) == -2
"""
    run_python("-c", script, str(tmp_path))
