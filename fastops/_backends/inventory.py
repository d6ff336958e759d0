"""The devices as the command line needs them. Importing this starts no driver."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class DeviceInfo(NamedTuple):
    handle: Any  # what the `device` setting takes
    name: str
    driver: str
    # The size in bytes of the largest array that leaves room for a call's other arrays.
    largest_array: int
    facts: dict[str, str]


def describe(wanted: Any) -> DeviceInfo:
    """The device that a value of the `device` setting names."""
    from fastops._backends.opencl import devices

    device = devices.describe(devices.find(wanted))
    abilities = {
        "float64": device.float64,
        "float32 subnormals": device.subnormals,
        "correctly rounded division": device.exact_division,
    }
    shared = ", shared with the host" if device.shares_memory else ""
    facts = {
        "driver": device.driver,
        "type": "CPU" if device.is_cpu else "GPU or accelerator",
        "memory": f"{device.memory / 2**30:.1f} GiB{shared}",
        "lacks": ", ".join(name for name, has in abilities.items() if not has) or "nothing",
    }
    largest = min(device.max_buffer, device.memory // 4)
    return DeviceInfo(device.handle, device.name, device.driver, largest, facts)


def other_launchers(device: DeviceInfo) -> dict[str, Callable[[Any], Any]]:
    """The device's other kinds of array, each with a function that copies a host array to one."""
    from fastops._backends.cuda import plain_arrays, sessions
    from fastops._backends.opencl import devices

    ordinal = sessions.ordinal_of(devices.describe(device.handle))
    return {} if ordinal is None else {"CUDA arrays": plain_arrays.PlainPlace(ordinal).copy_of}


def tuning_path() -> Path:
    from fastops._backends.opencl import tuning_file

    return tuning_file.path()
