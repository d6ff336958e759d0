"""Finds a back end by its name or by its arrays. Each is imported only once it is needed."""

import sys
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Final, cast

from fastops._backends.interface import Backend, DeviceBackend, HostBackend, OffloadBackend
from fastops._settings import Settings

HOST: Final = "cpu"
# The back end to which `to_device` and "auto" send host arrays.
DEVICE: Final = "opencl"

# The class of each back end, which is in the module `backend` of the package of its name.
_CLASSES = {"cpu": "Cpu", "opencl": "OpenCL", "cuda": "Cuda"}
# The module and class of each back end's device arrays.
_ARRAYS = {"opencl": ("pyopencl.array", "Array"), "cuda": ("fastops._interop.cuda", "CudaArray")}


@cache
def _load(name: str) -> Any:
    return getattr(import_module(f"fastops._backends.{name}.backend"), _CLASSES[name])


@lru_cache(64)
def host(settings: Settings) -> HostBackend:
    return cast(HostBackend, _load(HOST)(settings))


def device_class(name: str = DEVICE) -> type[OffloadBackend]:
    return cast(type[OffloadBackend], _load(name))


def named(name: str, settings: Settings) -> Backend:
    """The back end that runs a call on host arrays."""
    if name == HOST:
        return host(settings)
    return device_class(name).of_device(settings.device, host(settings), resident=False)


def owner(given: Any) -> type[DeviceBackend] | None:
    """The back end whose device array this is, if it is one."""
    kind: Any = type(given)
    return _owner(kind)


@lru_cache(256)
def _owner(kind: type) -> type[DeviceBackend] | None:
    for name, (module, array) in _ARRAYS.items():
        if issubclass(kind, getattr(sys.modules.get(module), array, ())):
            return cast(type[DeviceBackend], _load(name))
    return None
