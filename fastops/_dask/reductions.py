"""Reductions of dask arrays: each chunk is reduced, and then the chunks' results are."""

import math
from typing import Any

import numpy as np

from fastops._dask.grid import known_along, without_axes
from fastops._dask.rules import across_chunks
from fastops._dask.tasks import per_chunk
from fastops._dispatch.request import Request
from fastops._formats.scalars import FLOAT32, FLOAT64, Format, format_of
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.reduction_rules import Reduction, axes_of
from fastops._ops.reductions import REDUCTIONS

_FAN_IN = 16  # how many chunks' results one task combines


def _in_chunks(x: Any, axes: tuple[int, ...], name: str, backend: Any, *more: Any) -> Any:
    """Each chunk's result, with the reduced axes kept."""
    chunks = tuple((1,) * len(own) if a in axes else own for a, own in enumerate(x.chunks))
    # An index is into one axis, or into all of them.
    axis = axes if not name.startswith("arg") else axes[0] if len(axes) == 1 else None
    return per_chunk(REDUCTIONS[name], x, (axis, True, *more), backend, chunks)[0]


def tree_reduce(x: Any, axes: tuple[int, ...], name: str, backend: Any, *more: Any) -> Any:
    """Reduce each chunk, and then the results in groups, which suits a sum or a maximum."""
    x = _in_chunks(x, axes, name, backend, *more)
    for axis in reversed(axes):
        while x.shape[axis] > 1:
            x = _in_chunks(x.rechunk({axis: _FAN_IN}), (axis,), name, backend, *more)
    return x


def _float_sum(x: Any, axes: tuple[int, ...], own: Format, backend: Any) -> Any:
    """The sum of `x` as `own`, before it is rounded to that."""
    wide = FLOAT64 if own is FLOAT64 else FLOAT32
    x = x if x.dtype == own.dtype else cast(x, own.dtype, backend=backend)
    return tree_reduce(x, axes, "sum", backend, wide.dtype, False)


def _sum(
    x: Any, axes: tuple[int, ...], own: Format, backend: Any, dtype: Any, saturate: bool
) -> Any:
    if own.is_float:
        total = _float_sum(x, axes, own, backend)
        if saturate:  # inf too
            total = ops.clip(total, own.min, own.max, backend=backend)
        return cast(total, own.dtype, backend=backend)
    if not saturate:
        return tree_reduce(x, axes, "sum", backend, own.dtype, False)
    if x.dtype.itemsize == 8 or format_of(x.dtype).is_float:  # no type holds the chunks' sums
        whole = known_along(x, axes).rechunk(dict.fromkeys(axes, -1))
        return _in_chunks(whole, axes, "sum", backend, dtype, True)
    total = tree_reduce(x, axes, "sum", backend, None, False)
    return cast(total, own.dtype, saturate=True, backend=backend)


def _moments(
    x: Any, axes: tuple[int, ...], own: Format, backend: Any, name: str, ddof: float
) -> Any:
    x, count = known_along(x, axes), math.prod(x.shape[axis] for axis in axes)
    result = ops.divide(_float_sum(x, axes, own, backend), float(count), backend=backend)
    if name != "mean":
        terms = cast(cast(x, own.dtype, backend=backend), result.dtype, backend=backend)
        squares = ops.square(ops.subtract(terms, result, backend=backend), backend=backend)
        total = tree_reduce(squares, axes, "sum", backend, None, False)
        result = ops.divide(total, float(max(count - ddof, 0)), backend=backend)
    result = ops.sqrt(result, backend=backend) if name == "std" else result
    return cast(result, own.dtype, backend=backend)


def _index(x: Any, axes: tuple[int, ...], name: str, backend: Any) -> Any:
    """Several chunks may hold the extreme value; take the lowest of their indices."""
    offers = _in_chunks(x, axes, name.removeprefix("arg"), backend)
    best = tree_reduce(offers, axes, name.removeprefix("arg"), backend)
    within, place, step = _in_chunks(x, axes, name, backend), 0, 1
    for axis in reversed(axes):
        along = [-1 if a == axis else 1 for a in range(x.ndim)]
        lengths = np.array(x.chunks[axis], np.int64).reshape(along)
        starts = lengths.cumsum().reshape(along) - lengths
        within, own = ops.divmod(within, lengths, backend=backend)
        index = ops.multiply(ops.add(own, starts, backend=backend), step, backend=backend)
        place, step = ops.add(index, place, backend=backend), step * x.shape[axis]
    equal, nan = ops.equal(offers, best, backend=backend), ops.isnan(offers, backend=backend)
    same = ops.logical_or(equal, nan, backend=backend)
    return tree_reduce(ops.where(same, place, step, backend=backend), axes, "min", backend)


@across_chunks.register
def _reduce(operation: Reduction, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    name, x, backend = operation.name, request.args[0], request.backend
    (axis, keepdims, *more), own = request.options, format_of(dtypes[0])
    axes = axes_of(axis, x.ndim)
    if all(x.numblocks[axis] == 1 for axis in axes):
        found = _in_chunks(x, axes, name, backend, *more)
    elif name == "sum":
        found = _sum(x, axes, own, backend, *more)
    elif name in ("mean", "var", "std"):
        found = _moments(x, axes, own, backend, name, more[1] if name != "mean" else 0)
    elif name in ("argmax", "argmin"):
        found = _index(known_along(x, axes), axes, name, backend)
    else:
        found = tree_reduce(
            known_along(x, axes) if name in ("max", "min") else x, axes, name, backend
        )
    return found if keepdims else without_axes(found, axes)
