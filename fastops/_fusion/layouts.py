"""The strides that NumPy would give arrays which are never made.

Rather than restate NumPy's rules, this asks NumPy: about views by way of an array without memory,
and about new arrays by running the step on miniatures of its operands.
"""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

from fastops._ir.loop import Shape

# A buffer with no memory behind it: reading it would crash the process. Arrays start at its middle,
# since strides may be negative.
_NO_MEMORY: Any = (ctypes.c_char * (1 << 62)).from_address(1 << 12)
_MIDDLE = 1 << 61
MINIATURE_LENGTH = 4


def shadow(x: Any) -> np.ndarray[Any, Any]:
    """An array with the layout of `x`, and no memory. Take only views and flags of it.

    Bind neither it nor a view of it to a name, since debuggers print variables.
    """
    return np.ndarray(x.shape, x.dtype, _NO_MEMORY, _MIDDLE, x.strides)


def blank(shape: Shape) -> np.ndarray[tuple[int, ...], Any]:
    """An array of this shape that takes one byte."""
    return np.ndarray(shape, bool, b"\0", 0, (0,) * len(shape))


@lru_cache(1024)
def dense_strides(shape: Shape, itemsize: int, order: tuple[int, ...] | None) -> Shape:
    """The strides of an array without gaps. `order` lists the axes from the outermost, and None
    means C order.
    """
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


@lru_cache(1024)
def order_of(shape: Shape, strides: Shape) -> tuple[int, ...] | None:
    """The axes from the outermost, or None if that is C's order. Axes of length 1 do not count."""
    steps = [abs(stride) for stride, length in zip(strides, shape, strict=True) if length > 1]
    if steps == sorted(steps, reverse=True):
        return None
    return tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


@lru_cache(1024)
def is_in_c_order(shape: Shape, strides: Shape) -> bool:
    """Whether the strides fall from axis to axis. From such operands, NumPy makes results in C
    order.
    """
    steps = [abs(stride) for stride, length in zip(strides, shape, strict=True) if length > 1]
    return steps == sorted(set(steps), reverse=True)


def is_gapless(x: Any) -> bool:
    dense = dense_strides(x.shape, x.dtype.itemsize, order_of(x.shape, x.strides))
    return all(n == 1 or a == b for n, a, b in zip(x.shape, x.strides, dense, strict=True))


def empty(shape: Shape, dtype: np.dtype[Any], order: tuple[int, ...] | None) -> Any:
    if order is None:
        return np.empty(shape, dtype)
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


@lru_cache(1024)
def _shrunk(shape: Shape, strides: Shape, itemsize: int) -> tuple[Shape, Shape, int]:
    """A miniature's shape, its strides in elements, and how many elements it spans."""
    lengths = tuple(min(length, MINIATURE_LENGTH) for length in shape)
    steps, span, extent, previous = [0] * len(shape), 1, itemsize, None
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(strides[axis]), shape[axis] > 1)):
        stride = abs(strides[axis])
        if not stride:
            continue
        if previous is not None and stride == abs(strides[previous]):  # as in sliding windows
            steps[axis] = steps[previous]
        else:
            steps[axis] = span if stride == extent else 2 * span  # keep a gap
        if shape[axis] > 1:
            span = max(span, steps[axis]) * lengths[axis]
            extent, previous = stride * shape[axis], axis
    signed = tuple(-n if stride < 0 else n for n, stride in zip(steps, strides, strict=True))
    return lengths, signed, span


def miniature(x: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Zeros with short axes, but with the order, gaps and directions of the axes of `x`."""
    lengths, steps, span = _shrunk(x.shape, x.strides, x.dtype.itemsize or 1)
    size = dtype.itemsize
    strides = [step * size for step in steps]
    return np.ndarray(lengths, dtype, np.zeros(2 * span, dtype), span * size, strides)
