"""Turns a kernel's OpenCL C into PTX that the CUDA driver runs, with NVIDIA's OpenCL compiler."""

import re

from fastops import _storage
from fastops._backends.opencl import programs, sessions
from fastops._backends.opencl.devices import Device

# OpenCL's launcher puts the geometry in registers that CUDA's leaves undefined: for each of three
# axes, the first group's number (0 to 2), the first work-item's (3 to 5) and the count of groups.
_REGISTERS = [b"0"] * 6 + [b"%nctaid.x", b"%nctaid.y", b"%nctaid.z"]


def _binary(device: Device, source: str) -> bytes:
    context = sessions.of_device(device.handle).context
    return programs.build_program(context, device, source, lambda built: bytes(built.binaries[0]))


def compiled(device: Device, source: str) -> bytes:
    """The PTX of `source`, cached on disk to spare later processes a 0.5 GB OpenCL context."""
    key = _storage.digest("ptx", device.name, device.driver, programs.options(device), source)
    ptx = _storage.load_code(key)
    if ptx is None:
        ptx = _binary(device, source)
        _storage.store_code(key, ptx)
    return re.sub(rb"%envreg(\d+)", lambda found: _REGISTERS[int(found[1])], ptx)
