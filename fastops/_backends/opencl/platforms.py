"""Finds OpenCL drivers: those that the loader lists, and unregistered ones of NVIDIA and Intel."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

# NVIDIA's container runtime mounts this library, but not the .icd file that names it.
_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
# The `intel` extra puts Intel's runtime for CPUs here, and its .icd file names another path.
_INTEL_LIBRARY = str(Path(sys.prefix, "lib", "libintelocl.so"))
_MAX_PLATFORMS = 8
_ListPlatforms = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)


def _of_library(name: str) -> list[cl.Platform]:
    """Ask a driver for its platforms, as the loader does (cl_khr_icd).

    The loader then serves them like any others: each object carries its driver's functions.
    """
    try:
        look_up = ctypes.CDLL(name).clGetExtensionFunctionAddress
    except OSError:
        return []
    look_up.restype = ctypes.c_void_p
    handles = (ctypes.c_size_t * _MAX_PLATFORMS)()
    failed = _ListPlatforms(look_up(b"clIcdGetPlatformIDsKHR"))(_MAX_PLATFORMS, handles, None)
    return [] if failed else [cl.Platform.from_int_ptr(handle) for handle in handles if handle]


def platforms() -> list[cl.Platform]:
    """List each platform once, though the loader repeats a driver that is registered twice."""
    found = []
    with suppress(cl.Error):  # The loader raises if there are none.
        found += cl.get_platforms()
    if not any("Intel" in x.name for x in found):
        found += _of_library(_INTEL_LIBRARY)
    # Whoever sets OCL_ICD_VENDORS has chosen among the system's drivers.
    if "OCL_ICD_VENDORS" not in os.environ and not any("NVIDIA" in x.name for x in found):
        found += _of_library(_NVIDIA_LIBRARY)
    return list(dict.fromkeys(found))
