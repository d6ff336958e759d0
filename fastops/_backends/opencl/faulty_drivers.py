"""Drivers that are known to take the process down, told apart without building a kernel."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyopencl as cl

from fastops import _interrupts

GOOD_POCL = "Debian's pocl-opencl-icd, or conda-forge's pocl-cpu"
_CPUS = Path("/sys/devices/system/cpu")


@_interrupts.deferred()
def _has_avx512() -> bool:
    import llvmlite.binding as llvm

    return bool(llvm.get_host_cpu_features().get("avx512f"))


def fault_of(device: cl.Device) -> str | None:
    """Why the device must not be used, if it must not.

    Before version 4, a redistributable PoCL picks its built-in functions by the CPU's features,
    but compiles for the CPU's name. Its LLVM is too old to name AMD's Zen 4 or later, so it links
    AVX-512 code into a kernel without AVX-512, and aborts. Debian's build is patched.
    """
    old_pocl = re.search(r"(?i)\bpocl [0-3]\..*\bDISTRO\b", device.platform.version)
    target = re.search(r"x86_64-.*-(znver\d|generic)$", device.version)
    if old_pocl and target and _has_avx512():
        return (
            f"PoCL {device.driver_version} crashes on this CPU, which has AVX-512 but which it"
            f" takes for {target[1]!r}. The `pocl` extra is that version; install the `intel`"
            f" extra, {GOOD_POCL}"
        )
    return None


@contextmanager
def machine_described() -> Iterator[None]:
    """Start drivers in this block, so that PoCL survives a sandbox or chroot without /sys.

    There, hwloc tells PoCL that the size of memory is 0, and PoCL aborts.
    """
    name = "HWLOC_SYNTHETIC"
    if sys.platform != "linux" or name in os.environ or any(_CPUS.glob("cpu*/topology")):
        yield
        return
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    os.environ[name] = f"numa:1(memory={memory}) core:{len(os.sched_getaffinity(0))} pu:1"
    try:
        yield
    finally:
        del os.environ[name]
