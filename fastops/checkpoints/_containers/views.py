"""Lazy tensors: other arrangements of a file's tensors, read a range at a time.

A view keeps the name, type and path of the tensor that it is made from, unless it says otherwise.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

import fastops
from fastops.checkpoints._containers.tensor import Array, Shape, Tensor


def by_units(like: Tensor, shape: Shape, unit: int, read: Callable[[int, int], Array]) -> Tensor:
    """A view that is computed `unit` elements at a time. `read` takes a range of such units."""

    def reader(first: int, last: int) -> Array:
        if first == last:
            return np.empty(0, like.dtype)
        start = first // unit
        return read(start, -(-last // unit)).reshape(-1)[first - start * unit : last - start * unit]

    return like._replace(shape=shape, packing=None, fortran=False, reader=reader, grain=unit or 1)


def constant(like: Tensor, values: Array) -> Tensor:
    flat = values.reshape(-1)
    return by_units(like._replace(dtype=values.dtype), values.shape, 1, lambda a, b: flat[a:b])


def section(tensor: Tensor, first: int, shape: Shape) -> Tensor:
    """The elements from `first` on, as a tensor of `shape`."""
    return by_units(tensor, shape, 1, lambda a, b: tensor.read(first + a, first + b))


def joined(tensors: Sequence[Tensor], shape: Shape) -> Tensor:
    """Tensors of one size and type, one after the other, as a tensor of `shape`."""
    size = tensors[0].size

    def read(first: int, last: int) -> Array:
        pieces = [
            tensors[index].read(max(first - index * size, 0), min(last - index * size, size))
            for index in range(first // size, -(-last // size))
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    return by_units(tensors[0], shape, 1, read)._replace(grain=tensors[0].grain)


def transposed(tensor: Tensor) -> Tensor:
    """A view with the last two axes swapped. Reading any part of a matrix reads all of it."""
    *outer, height, width = tensor.shape
    size = height * width

    def read(first: int, last: int) -> Array:
        matrices = tensor.read(first * size, last * size).reshape(-1, height, width)
        swapped: Array = fastops.cast(matrices.swapaxes(1, 2), tensor.dtype, order="C")
        return swapped

    return by_units(tensor, (*outer, width, height), size, read)


def reordered(tensor: Tensor, order: Array) -> Tensor:
    """Row `i` of each run of `len(order)` rows is row `order[i]` of that run in `tensor`."""
    width = math.prod(tensor.shape[1:])
    size = len(order) * width

    def read(first: int, last: int) -> Array:
        return tensor.read(first * size, last * size).reshape(-1, len(order), width).take(order, 1)

    return by_units(tensor, tensor.shape, size, read)


def mapped(tensor: Tensor, dtype: str, function: Callable[[Array], Array]) -> Tensor:
    """A view through `function`, which takes some elements and returns as many of `dtype`."""
    like = tensor._replace(dtype=np.dtype(dtype), stored_as=tensor.stored_as or tensor.type)
    view = by_units(like, tensor.shape, 1, lambda a, b: function(tensor.read(a, b)))
    return view._replace(grain=tensor.grain)


def as_type(tensor: Tensor, dtype: str) -> Tensor:
    if tensor.type == dtype:
        return tensor
    return mapped(tensor, dtype, lambda x: fastops.cast(x, dtype))
