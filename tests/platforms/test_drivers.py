"""OpenCL drivers that this machine lacks, imitated on the one that it has."""

from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest

import fastops
from fastops._backends.opencl import devices
from fastops._backends.opencl.faulty_drivers import fault_of
from fastops._dispatch import dispatcher
from tests.opencl.support import altered
from tests.support import assert_same_bits, kinds, refused, run_python

# What each reports: its platform's version, and the start of its device's.
WHEEL = (
    "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG",
    "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-",
)
DEBIAN = (
    "OpenCL 3.0 PoCL 3.1+debian  Linux, None+Asserts, RELOC, SPIR, LLVM 15.0.6, SLEEF, DISTRO",
    "OpenCL 3.0 PoCL HSTR: pthread-x86_64-pc-linux-gnu-",
)


@pytest.mark.parametrize(
    ("driver", "target", "avx512", "faulty"),
    [
        (WHEEL, "znver3", True, True),
        (WHEEL, "generic", True, True),
        (WHEEL, "znver3", False, False),
        (WHEEL, "sapphirerapids", True, False),
        (DEBIAN, "skylake-avx512", True, False),
        (DEBIAN, "haswell", True, False),
    ],
)
def test_pocl_is_refused_where_it_mistakes_the_cpu(driver, target, avx512, faulty, monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: {"avx512f": avx512})
    platform = SimpleNamespace(version=driver[0])
    device = SimpleNamespace(platform=platform, version=driver[1] + target, driver_version="3")
    assert ("pocl-opencl-icd" in (fault_of(device) or "")) == faulty


@pytest.mark.opencl
def test_a_faulty_driver_is_not_listed_and_runs_nothing(monkeypatch):
    x = np.float32([1, 2, 3])
    resident = fastops.to_device(x)
    for handle in fastops.devices():
        monkeypatch.setattr(devices.describe(handle), "fault", "it crashes; get another")
    assert fastops.devices() == []
    with refused(RuntimeError, "no OpenCL device", "get another"):
        fastops.to_device(x)
    with refused(RuntimeError, "get another"):
        dispatcher._launches.clear()  # An earlier test may have prepared this very call.
        fastops.plan(fastops.negative, resident)


@pytest.mark.opencl
def test_a_kernel_whose_ptx_fails_to_build_falls_back():
    """PoCL's compiler really fails on it, as an old one of NVIDIA's does on fp8."""
    x = np.random.default_rng(0).standard_normal((9, 64), np.float32) * 300
    with altered(features=frozenset({"round", "saturate", "half", "ptx", "fp8"})) as device:
        vars(device).pop("fallback", None)
        options = {"saturate": True, "backend": "opencl"}
        narrow = fastops.cast(x, fastops.float8_e4m3fn, **options)
        # With PTX, work-items share a block. So the fallback also needs another geometry.
        blocks = fastops.quantize_blocks(x, "mxfp4", backend="opencl")
        with fastops.profile() as p:
            fastops.cast(x[1:], fastops.float8_e4m3fn, **options)
    assert "compile" not in kinds(p), "the build that failed was tried again"
    assert_same_bits(narrow, x.clip(-448, 448).astype(fastops.float8_e4m3fn))
    expected = fastops.quantize_blocks(x, "mxfp4", backend="cpu")
    assert_same_bits(blocks.data, expected.data)
    assert_same_bits(blocks.scales, expected.scales)


class NvidiaGpu:
    """A real device that claims to be a GPU of compute capability 8.9."""

    extensions = "cl_khr_fp64 cl_nv_device_attribute_query"
    compute_capability_major_nv, compute_capability_minor_nv = 8, 9

    def __init__(self, platform):
        self.platform = SimpleNamespace(name=platform, version="OpenCL 3.0")

    def __getattr__(self, name):
        return getattr(fastops.devices()[0], name)


@pytest.mark.opencl
def test_only_nvidias_own_driver_gets_ptx():
    own = devices.Device(NvidiaGpu("NVIDIA CUDA"))
    steps = [device.features & {"ptx", "fp8"} for device in (own, own.fallback)]
    assert steps == [{"ptx", "fp8"}, {"ptx"}]
    assert not own.fallback.fallback.exchanges and own.fallback.fallback.fallback is None
    assert not devices.Device(NvidiaGpu("Portable Computing Language")).features & {"ptx", "fp8"}


@pytest.mark.opencl
def test_our_context_outlives_its_creation():
    """On Intel's runtime a queue does not keep its context alive, so we must."""
    script = """
import gc, weakref, pyopencl, fastops
made = []

class Context(pyopencl.Context):
    def __init__(self, *args):
        super().__init__(*args)
        made.append(weakref.ref(self))

pyopencl.Context = Context
from fastops._backends.opencl import sessions
queue = sessions._own_queue(fastops.devices()[0])
gc.collect()
print([ref() is not None for ref in made])
"""
    assert run_python("-c", script).strip() == "[True]"


@pytest.mark.opencl
def test_a_large_kernel_fits_the_stacks_of_macos():
    script = """
import ctypes, sys
from unittest import mock
import numpy as np, fastops, pyopencl

libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(512 << 10))
assert libc.pthread_setattr_default_np(attributes) == 0
import fastops._backends.opencl.source, fastops._backends.opencl.sessions
with mock.patch("sys.platform", "darwin"):
    import fastops._backends.opencl.kernels

x = np.arange(2**18)[::2]
results = fastops.fuse(lambda x: tuple(x + k for k in range(20)))(x, backend="opencl")
print(all(np.array_equal(y, x + k) for k, y in enumerate(results)))
"""
    assert run_python("-c", script).strip() == "True"
