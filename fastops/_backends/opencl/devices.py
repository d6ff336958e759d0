"""Finds OpenCL devices, and says what each can do."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import pyopencl as cl

from fastops import _forks
from fastops._backends.opencl.faulty_drivers import GOOD_POCL, fault_of, machine_described
from fastops._backends.opencl.platforms import platforms
from fastops._errors import BackendError, MissingFeatureError
from fastops._ir.program import Program
from fastops._ir.values import F32, F64
from fastops._settings import portable

_GET_A_DRIVER = (
    f"install your GPU's OpenCL driver, the `intel` extra, or PoCL (the `pocl` extra,"
    f" {GOOD_POCL}); PoCL needs a writable home or POCL_CACHE_DIR"
)
_BIT_MOVES = {"input", "const", "view", "select", "abs", "neg"}
_ASSUMED_BUFFER = 128 << 20  # the least that OpenCL 1.2 lets a device allow
_starter: int | None = None  # the process that started the drivers


def check_process() -> None:
    """Raise in a forked child, which lacks the drivers' threads and state, and so would hang."""
    global _starter
    _starter = _starter or os.getpid()
    if _starter != os.getpid():
        raise BackendError(
            'OpenCL was started before this process forked; use backend="cpu", or the "spawn"'
            " start method"
        )


@contextmanager
def driver_errors() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise translated(error) from error


def translated(error: cl.Error) -> BackendError:
    if isinstance(error, cl.MemoryError) or "OUT_OF_RESOURCES" in str(error):
        return BackendError(f"the device is out of memory ({error}); free some device arrays")
    return BackendError(f"the OpenCL driver failed: {error}")


class Device:
    """A device's limits and features, read once."""

    def __init__(self, handle: cl.Device) -> None:
        self.handle = handle
        self.name: str = handle.name.strip()
        self.driver: str = f"{handle.platform.name} {handle.driver_version}"
        self.is_cpu = (
            bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU
        )
        self.shares_memory = self.is_cpu or bool(handle.host_unified_memory)
        # A driver reports 0 where it cannot read the machine's memory, as in some sandboxes.
        self.max_buffer: int = handle.max_mem_alloc_size or _ASSUMED_BUFFER
        self.memory: int = handle.global_mem_size or 4 * self.max_buffer
        self.max_local: int = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
        self.max_parameter_bytes: int = handle.max_parameter_size
        self.float64 = "cl_khr_fp64" in handle.extensions
        self.subnormals = bool(handle.single_fp_config & cl.device_fp_config.DENORM)
        exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.exact_division = bool(handle.single_fp_config & exact)
        # Work on a CPU device is written with clang's vector extensions.
        self.is_pocl_cpu = self.is_cpu and "Portable Computing" in handle.platform.name
        self.features = frozenset() if portable() else self._features()
        self.fault = fault_of(handle)

    @property
    def exchanges(self) -> bool:
        """Whether neighbouring work-items can swap values, and so share a block."""
        return "ptx" in self.features

    @cached_property
    def fallback(self) -> "Device | None":
        """This device with less of its inline PTX, for a kernel that fails to build.

        An old driver may not know an instruction that the hardware has: on compute capability
        8.9, the fp8 conversions need PTX 8.1.
        """
        if "ptx" not in self.features:
            return None
        plainer = copy.copy(self)
        plainer.features = self.features - ({"fp8", "pairs"} if "fp8" in self.features else {"ptx"})
        return plainer

    def _features(self) -> frozenset[str]:
        found = {"round", "saturate", "half"}
        if self.is_cpu and self.float64:
            found.add("fast_float64")
        if self.is_pocl_cpu:
            found.add("short_lanes")
        # PoCL's CUDA driver reports these attributes too, but compiles for an older GPU.
        if "NVIDIA" in self.driver and "cl_nv_device_attribute_query" in self.handle.extensions:
            level = self.handle.compute_capability_major_nv, self.handle.compute_capability_minor_nv
            found |= {"ptx"} if level >= (8, 0) else set()
            found |= {"fp8"} if level >= (8, 9) else set()
            found |= {"pairs"} if level >= (9, 0) else set()
        return frozenset(found)

    def check(self, program: Program) -> None:
        """Refuse what this device would compute with other bits than the CPU's."""
        if self.fault:
            raise BackendError(self.fault)
        for step in program.listing(self.features).walk():
            lanes = {step.lane, *(arg.lane for arg in step.args)}
            if F64 in lanes and not self.float64:
                lack = "float64"
            elif F32 in lanes and step.op not in _BIT_MOVES and not self.subnormals:
                lack = "float32 subnormals"
            elif F32 in lanes and step.op in ("div", "sqrt") and not self.exact_division:
                if self.float64:  # the emitter goes through float64, which rounds the same
                    continue
                lack = "correctly rounded division and square root"
            else:
                continue
            raise MissingFeatureError(
                f'{self.name} lacks {lack}, so its results would differ; use backend="cpu"'
            )


@cache
def describe(handle: cl.Device) -> Device:
    return Device(handle)


_lock = _forks.safe_lock()


@cache
@machine_described()
def _discover() -> tuple[cl.Device, ...]:
    found = []
    for platform in platforms():
        try:
            found += [d for d in platform.get_devices() if d.available and d.compiler_available]
        except cl.Error:  # a driver whose hardware is absent
            continue
    return tuple(sorted(found, key=lambda d: (describe(d).is_cpu, describe(d).shares_memory)))


def all_devices() -> tuple[cl.Device, ...]:
    """The devices whose drivers work: discrete GPUs first, CPUs last."""
    check_process()
    with _lock:
        return tuple(device for device in _discover() if not describe(device).fault)


def find(wanted: Any) -> cl.Device:
    """The device with this index or name, or the first if `wanted` is None."""
    if isinstance(wanted, cl.Device):
        return wanted
    found = all_devices()
    if not found:
        advice = describe(_discover()[0]).fault if _discover() else _GET_A_DRIVER
        raise BackendError(f"there is no OpenCL device; {advice}")
    for index, device in enumerate(found):
        label = f"{device.name} {device.platform.name}".lower()
        if wanted in (None, index) or (isinstance(wanted, str) and wanted.lower() in label):
            return device
    listed = ", ".join(f"{index}: {device.name}" for index, device in enumerate(found))
    raise BackendError(f"no OpenCL device matches {wanted!r}; there are {listed}")
