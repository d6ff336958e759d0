"""JAX's arrays. They are in C order, never written, and have addresses only inside `run`."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import format_of
from fastops._interop.cuda import xla
from fastops._interop.cuda.arrays import Allocator, CudaArray, Place
from fastops._ir.loop import Shape

_NOTHING = (1,), np.dtype(np.uint8)


def _is_packed(dtype: np.dtype[Any]) -> bool:
    """Whether XLA packs several elements into a byte on a GPU, as it does under 8 bits."""
    return format_of(dtype).bits < 8 and dtype != np.bool_


class _Place(Place):
    library, deferred = "JAX", True

    def __init__(self, device: Any) -> None:
        super().__init__(device.local_hardware_id)
        self._device = device

    def names(self, dtype: np.dtype[Any]) -> bool:
        return (
            not _is_packed(dtype) and sys.modules["jax"].dtypes.canonicalize_dtype(dtype) == dtype
        )

    def check(self, dtype: np.dtype[Any]) -> None:
        if dtype.itemsize == 8 and not self.names(dtype):
            raise FastopsTypeError(
                f'JAX has no {dtype} until jax.config.update("jax_enable_x64", True); set that,'
                " or cast the result to a narrower type inside a fused function"
            )
        super().check(dtype)

    def allocator(self, dtype: np.dtype[Any]) -> Allocator:
        was_named = self.names(dtype)

        def allocate(shape: Shape, strides: Shape) -> CudaArray:
            if was_named:  # jax_enable_x64 may have been switched off since then
                self.check(dtype)
            return CudaArray(None, self, 0, dtype, shape, strides)  # `run` makes it

        return allocate

    def _result(self, array: CudaArray, order: list[int]) -> xla.Result:
        shape, size = tuple(array.shape[axis] for axis in order), array.dtype.itemsize
        if self.names(array.dtype):
            return shape, array.dtype
        return (shape if size == 1 else (*shape, size)), np.dtype(np.uint8)

    def run(self, arrays: Sequence[CudaArray], work: Callable[[int], None]) -> None:
        old = [array for array in arrays if array.owner is not None]
        new = [array for array in arrays if array.owner is None]
        orders = [_memory_order(array) for array in new]
        results = map(self._result, new, orders)

        def with_addresses(stream: int, addresses: list[int]) -> None:
            for array, address in zip(old + new, addresses, strict=False):
                array.address = address
            work(stream)

        try:
            # XLA drops a call whose results are all empty, so `_NOTHING` adds a one-byte result.
            inputs = [array.owner for array in old]
            made = xla.run(self._device, inputs, (*results, _NOTHING), with_addresses)
        except sys.modules["jax"].errors.JaxRuntimeError as error:
            raise self.failure(error) from error
        for array, order, result in zip(new, orders, made, strict=False):
            back = [*np.argsort(order).tolist(), *range(len(order), result.ndim)]
            array.owner = result if order == sorted(order) else result.transpose(back)
            array.strides, array.writeable = _c_strides(array.shape, array.dtype), False


def _memory_order(array: CudaArray) -> list[int]:
    axes = list(range(len(array.shape)))
    if array.strides == _c_strides(array.shape, array.dtype):
        return axes
    return sorted(axes, key=lambda axis: -array.strides[axis])


def _c_strides(shape: Shape, dtype: np.dtype[Any]) -> Shape:
    return tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@cache
def _place(device: Any) -> Place | None:
    return _Place(device) if "cuda" in device.client.platform_version.lower() else None


def describe(array: Any) -> CudaArray | None:
    if isinstance(array, sys.modules["jax"].core.Tracer):
        return None
    first, *others = array.sharding.device_set
    place = _place(first)
    if place is None or array.sharding.memory_kind != first.default_memory().kind:
        return None
    if others:
        raise FastopsValueError(
            f"this JAX array is spread over {1 + len(others)} GPUs; pass the data of each of its"
            " addressable_shards"
        )
    if array.is_deleted():
        raise FastopsValueError("this JAX array has been deleted or donated")
    if _is_packed(array.dtype):
        raise FastopsTypeError(
            f"JAX packs {array.dtype} on a GPU; widen it first with .astype(...), which is exact"
        )
    strides = _c_strides(array.shape, array.dtype)
    return CudaArray(array, place, 0, array.dtype, array.shape, strides, writeable=False)
