"""CUDA arrays that belong to no library, on which `fastops check` tries the launcher."""

import math
import weakref
from typing import Any

import numpy as np

from fastops._addresses import array_at
from fastops._backends.cuda import driver, sessions
from fastops._interop.cuda import CudaArray, Place
from fastops._interop.cuda.arrays import ALIGNMENT, Allocator
from fastops._ir.loop import Shape


def _free(context: driver.Context, address: int) -> None:
    with context.current():
        driver.free(address)


class _Memory:
    def __init__(self, context: driver.Context, size: int) -> None:
        with context.current():
            self.address = driver.allocate(max(size, 1))
        weakref.finalize(self, _free, context, self.address).atexit = False


class PlainPlace(Place):
    """A place that allocates straight from the driver, and uses the default stream.

    No library owns its arrays, so each is just a `CudaArray` that describes the memory.
    """

    library = "CUDA"

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._context = sessions.of_ordinal(ordinal).context

    def stream(self) -> int:
        return 0

    def names(self, dtype: np.dtype[Any]) -> bool:
        return True

    def allocator(self, dtype: np.dtype[Any]) -> Allocator:
        def allocate(shape: Shape, strides: Shape) -> CudaArray:
            memory = _Memory(self._context, math.prod(shape) * dtype.itemsize)
            details = self, memory.address, dtype, shape, strides
            return CudaArray(CudaArray(memory, *details), *details)

        return allocate

    def copy_of(self, array: np.ndarray[Any, Any]) -> CudaArray:
        """Copy a host array to the device in the same layout, including any gaps."""
        low, high = np.lib.array_utils.byte_bounds(array)
        copy = self.bytes(high - low)
        with self._context.current():
            driver.upload(copy.address, array_at(low, 1, (high - low,), None, array), self.stream())
        address = copy.address + array.ctypes.data - low
        layout = array.dtype, array.shape, array.strides, address % ALIGNMENT
        return CudaArray(copy, self, address, *layout)
