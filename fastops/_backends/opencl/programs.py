"""Builds a kernel's source with an OpenCL driver."""

import re
import sqlite3
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeVar

import pyopencl as cl

from fastops import _forks, _interrupts
from fastops._backends.opencl import private_api
from fastops._backends.opencl.devices import Device, driver_errors
from fastops._profile import timed

_Built = TypeVar("_Built")


class BuiltKernel(NamedTuple):
    handle: Any
    lock: Any  # a kernel's arguments are shared state
    max_local: int
    source: str


class Builder(Protocol):
    """What kernels are bound for: a session of OpenCL, or of CUDA."""

    name: str
    device: Device
    context: Any

    @property
    def build(self) -> Callable[[Any, Device, str, str], BuiltKernel]:
        """Takes the context, the device, the source, and a name for the profile."""


def options(device: Device) -> list[str]:
    exact = ["-cl-fp32-correctly-rounded-divide-sqrt"] if device.exact_division else []
    return ["-cl-std=CL1.2", "-w", *exact]


def kernel_name(source: str) -> str:
    (name,) = re.findall(r"^kernel void (\w+)", source, re.MULTILINE)
    return str(name)


def build_program(
    context: cl.Context, device: Device, source: str, extract: Callable[[cl.Program], _Built]
) -> _Built:
    """Build the source, and return `extract(program)`.

    Drivers keep built programs on disk, and pyopencl does so for the drivers that do not.
    """
    with driver_errors(), warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log every build
        try:
            return extract(cl.Program(context, source).build(options(device), [device.handle]))
        except (OSError, KeyError, sqlite3.Error):
            # pyopencl keeps caches in the home folder, and fails if that is read-only. Its own
            # handler of that failure raises a KeyError, for an environment variable that is unset.
            private_api.disable_disk_caches()
            return extract(cl.Program(context, source).build(options(device), [device.handle]))


@lru_cache(1024)
@_interrupts.deferred()
def build_kernel(context: cl.Context, device: Device, source: str, name: str) -> BuiltKernel:
    def extract(program: cl.Program) -> BuiltKernel:
        handle = cl.Kernel(program, kernel_name(source))
        limit = handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
        return BuiltKernel(handle, threading.Lock(), min(limit, device.max_local), source)

    with timed(name, "compile", "opencl"):
        return build_program(context, device, source, extract)


_forks.keep_after_fork(build_kernel)
