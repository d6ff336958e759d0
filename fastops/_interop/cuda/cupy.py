"""CuPy's arrays."""

import math
import sys
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from fastops._interop.cuda.arrays import ALIGNMENT, Allocator, CudaArray, Place
from fastops._ir.loop import Shape


class _Place(Place):
    library = "CuPy"

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._cupy = sys.modules["cupy"]

    def stream(self) -> int:
        stream: int = self._cupy.cuda.get_current_stream(self.ordinal).ptr
        return stream

    def names(self, dtype: np.dtype[Any]) -> bool:
        try:
            # The types that CuPy accepts depend on its version, so try this one.
            self._cupy.ndarray(0, dtype)
        except (TypeError, ValueError):
            return False
        return True

    def identify(self, array: Any) -> tuple[tuple[Hashable, ...], int] | None:
        if type(array) is not self._cupy.ndarray:
            return None
        memory = array.data
        address, gpu = memory.ptr, memory.device_id
        return (array.dtype, array.shape, array.strides, gpu, address % ALIGNMENT), address

    def allocator(self, dtype: np.dtype[Any]) -> Allocator:
        cupy, stored = self._cupy, self.stored(dtype)

        def allocate(shape: Shape, strides: Shape) -> CudaArray:
            if cupy.cuda.runtime.getDevice() != self.ordinal:
                with cupy.cuda.Device(self.ordinal):
                    return allocate(shape, strides)
            try:
                memory = cupy.cuda.alloc(math.prod(shape) * dtype.itemsize)
            except (MemoryError, RuntimeError) as error:
                raise self.failure(error) from error
            array = cupy.ndarray(shape, stored, memory, strides)
            return CudaArray(array, self, memory.ptr, dtype, shape, strides)

        return allocate


@cache
def _place(ordinal: int) -> Place | None:
    return None if sys.modules["cupy"].cuda.runtime.is_hip else _Place(ordinal)


def describe(array: Any) -> CudaArray | None:
    memory = array.data
    if (place := _place(memory.device_id)) is None:
        return None
    layout = array.dtype, array.shape, array.strides, memory.ptr % ALIGNMENT
    return CudaArray(array, place, memory.ptr, *layout)
