"""Device arrays: making them, and telling where they lie."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from fastops._addresses import array_at
from fastops._backends.interface import Layout
from fastops._backends.opencl.private_api import array_like
from fastops._backends.opencl.sessions import Session
from fastops._ir.loop import Footprint
from fastops._ir.sizes import Formulas, Sizes


def allocator(session: Session, layout: Layout, formulas: Formulas) -> Callable[[Sizes], Array]:
    rank, itemsize = len(layout.shape), layout.dtype.itemsize
    read = formulas.export([*layout.shape, *layout.strides, math.prod(layout.shape)])
    template = Array(session.queue, (), layout.dtype, data=b"")
    template.allocator = session.buffer

    def allocate(sizes: Sizes) -> Array:
        numbers = read(sizes)
        size = numbers[-1]
        buffer = session.buffer(size * itemsize) if size else None
        return array_like(template, buffer, numbers[:rank], numbers[rank:-1], size)

    return allocate


def address(array: Any) -> tuple[int, int]:
    """A number that identifies the array's memory, and its first element's byte offset there."""
    data = array.base_data
    if data is None:
        return id(array), 0
    if isinstance(data, cl.SVMPointer):
        return 0, data.svm_ptr + array.offset
    if type(data) is cl.Buffer and (parent := data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)):
        return parent.int_ptr, data.get_info(cl.mem_info.OFFSET) + array.offset
    return data.int_ptr, array.offset


def _host_stand_in(array: Any) -> np.ndarray[Any, Any]:
    """A NumPy array with the same layout at the same offset, for NumPy's overlap test alone."""
    start = address(array)[1] + (1 << 20)  # NumPy refuses a null pointer
    return array_at(start, array.dtype.itemsize, array.shape, array.strides, None)


def share_memory(a: Array, b: Array) -> bool:
    return address(a)[0] == address(b)[0] and np.shares_memory(_host_stand_in(a), _host_stand_in(b))


def overlap_check(
    footprints: Sequence[Footprint],
    formulas: Formulas,
    locate: Callable[[Any], tuple[int, int]] = address,
) -> Callable[[Sizes, Sequence[Any]], bool]:
    """A test that each written array is writeable, and overlaps no other except in place."""
    read = formulas.export([end for x in footprints for end in (x.low, x.high)])
    fixed = [(x.slot, x.kind, x.written) for x in footprints]

    def is_safe(sizes: Sizes, arrays: Sequence[Any]) -> bool:
        ends = iter(read(sizes))
        seen: list[tuple[int, int, int, int, int]] = []
        for (slot, kind, written), low, high in zip(fixed, ends, ends, strict=False):
            array = arrays[slot]
            if isinstance(array, np.ndarray):
                memory, start = -1, array.ctypes.data
                if written and not array.flags.writeable:
                    return False
            else:
                memory, start = locate(array)
            for other_memory, other_start, first, end, read_kind in seen if written else ():
                apart = first >= start + high or end <= start + low
                in_place = other_start == start and read_kind == kind
                if memory == other_memory and not (apart or in_place):
                    return False
            seen.append((memory, start, start + low, start + high, -1 if written else kind))
        return True

    return is_safe
