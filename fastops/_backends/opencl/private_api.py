"""Every use of pyopencl's private parts. Check each when a new release of it appears."""

from collections.abc import Callable
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

# `Kernel.set_arg` takes bytes too, but only after C++ exceptions that cost 70 microseconds.
set_bytes_argument: Callable[[cl.Kernel, int, bytes], None] = cl.Kernel._set_arg_buf


def disable_disk_caches() -> None:
    """What PYOPENCL_NO_CACHE does, which pyopencl reads only on import."""
    cl._PYOPENCL_NO_CACHE = True


def array_like(
    template: Array, buffer: Any, shape: tuple[int, ...], strides: tuple[int, ...], size: int
) -> Array:
    """A new array with the template's other fields. `Array()` takes longer than a launch."""
    array = Array.__new__(Array)
    fields = vars(array)
    fields.update(vars(template), base_data=buffer, events=[], shape=shape, strides=strides)
    fields["size"], fields["nbytes"] = size, size * template.dtype.itemsize
    return array
