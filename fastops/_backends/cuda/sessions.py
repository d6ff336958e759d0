"""A session: one GPU, with the CUDA driver to run kernels and the OpenCL driver to build them."""

import threading
from functools import cache

from fastops import _forks, _interrupts
from fastops._backends.cuda import driver, ptx
from fastops._backends.opencl.devices import Device, all_devices, describe
from fastops._backends.opencl.programs import BuiltKernel, kernel_name
from fastops._errors import BackendError
from fastops._profile import timed

_lock = _forks.safe_lock()


def ordinal_of(device: Device) -> int | None:
    """CUDA's number for an OpenCL device, if it is a GPU of NVIDIA's own driver."""
    if "NVIDIA" not in device.driver:
        return None
    handle = device.handle
    return driver.ordinal_at(handle.pci_domain_id_nv, handle.pci_bus_id_nv, handle.pci_slot_id_nv)


def _opencl_device(ordinal: int) -> Device:
    for device in map(describe, all_devices()):
        if ordinal_of(device) == ordinal:
            return device
    raise BackendError(
        "kernels for CUDA arrays are compiled by the OpenCL part of NVIDIA's driver"
        " (libnvidia-opencl.so.1), which is missing or does not list this GPU; install it, or"
        " copy the arrays to the CPU"
    )


@cache
def _load(context: driver.Context, device: Device, source: str, name: str) -> BuiltKernel:
    with timed(name, "compile", "cuda"), _interrupts.deferred():
        code = ptx.compiled(device, source)
        with context.current():
            function = driver.Function(code, kernel_name(source).encode())
    return BuiltKernel(
        function, threading.Lock(), min(function.max_threads, device.max_local), source
    )


class Session:
    name = "cuda"
    build = staticmethod(_load)

    def __init__(self, ordinal: int) -> None:
        self.context = driver.Context(ordinal)
        self.device = _opencl_device(ordinal)


_of_ordinal = cache(Session)


def of_ordinal(ordinal: int) -> Session:
    driver.check_process()
    with _lock:
        return _of_ordinal(ordinal)
