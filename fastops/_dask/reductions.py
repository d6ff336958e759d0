"""Reductions of dask arrays: each chunk gives its totals, and those are combined in a tree.

A round is one pass over the chunks. A total that needs an earlier one, as a variance needs the
mean, is computed in a later round.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from dask.array import from_array, map_blocks

from fastops._dask.grid import Chunks, common_grid, cut_to_grid, known_along, without_axes
from fastops._dask.partials import MULTIPLY_STATES, ROUND, Call, Total, totals_of
from fastops._dask.rules import across_chunks
from fastops._dask.tasks import call_on_chunks, per_chunk, pick_result
from fastops._dispatch.operands import is_array, is_lazy
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._errors import FastopsValueError
from fastops._ops.reduction_rules import Reduction, axes_of
from fastops._ops.reductions import REDUCTIONS
from fastops._trace.trace import plain_axes

_FAN_IN = 16  # how many chunks' results one task combines

_Axes = tuple[int, ...]


def _one_for_each_chunk(chunks: Chunks, axes: _Axes) -> Chunks:
    return tuple((1,) * len(own) if a in axes else own for a, own in enumerate(chunks))


def _results(
    operation: Operation,
    args: Sequence[Any],
    options: Options,
    backend: Any,
    chunks: Chunks,
    dtypes: Sequence[np.dtype[Any]],
) -> list[Any]:
    """The results of an operation that returns a tuple, on each chunk."""
    metas = [np.empty((0,) * len(chunks), dtype) for dtype in dtypes]
    blocks = call_on_chunks(operation, tuple(args), options, backend, chunks, metas[0])
    return [map_blocks(pick_result, blocks, i, (), meta=meta) for i, meta in enumerate(metas)]


def _in_tree(parts: list[Any], axes: _Axes, step: Callable[[list[Any], int], list[Any]]) -> Any:
    """Combine the chunks' results until one is left. `step` reduces each chunk along an axis."""
    for axis in reversed(axes):
        while parts[0].shape[axis] > 1:
            parts = step([part.rechunk({axis: _FAN_IN}) for part in parts], axis)
    return parts


def _in_chunks(x: Any, axes: _Axes, name: str, backend: Any, *more: Any) -> Any:
    chunks = _one_for_each_chunk(x.chunks, axes)
    return per_chunk(REDUCTIONS[name], x, (axes, True, *more), backend, chunks)[0]


def _combined(x: Any, axes: _Axes, name: str, backend: Any, *more: Any) -> Any:
    def step(parts: list[Any], axis: int) -> list[Any]:
        return [_in_chunks(parts[0], (axis,), name, backend, *more)]

    return _in_tree([x], axes, step)[0]


def tree_reduce(x: Any, axes: _Axes, name: str, backend: Any) -> Any:
    """Reduce each chunk, and then the results in groups, which suits a maximum or a minimum."""
    return _combined(_in_chunks(x, axes, name, backend), axes, name, backend)


def _whole_totals(shares: list[Any], totals: list[Total], axes: _Axes, backend: Any) -> list[Any]:
    """Combine the chunks' partial totals, `shares`, into the totals of one round."""

    def multiply(parts: list[Any], axis: int) -> list[Any]:
        chunks, dtypes = _one_for_each_chunk(parts[0].chunks, (axis,)), [x.dtype for x in parts]
        return _results(MULTIPLY_STATES, parts, (axis,), backend, chunks, dtypes)

    if totals[0].op == "mul":
        return list(_in_tree(shares, axes, multiply))
    return [
        _combined(share, axes, "sum", backend, total.dtype, False)
        if total.op == "add"
        else _combined(share, axes, "max", backend)
        for share, total in zip(shares, totals, strict=True)
    ]


def _count_of_chunk(chunk: Any, axes: _Axes) -> np.ndarray[Any, Any]:
    shape = [1 if axis in axes else n for axis, n in enumerate(chunk.shape)]
    return np.full(shape, math.prod(chunk.shape[axis] for axis in axes), np.uint64)


def _checked_count(count: Any, name: str, limits: Sequence[Any]) -> Any:
    for fits, problem in limits:
        if count.size and not (fits(int(count.min())) and fits(int(count.max()))):
            raise FastopsValueError(f"{name}: an array of unknown length {problem}")
    return count


def _lazy_count(x: Any, axes: _Axes, name: str, limits: Sequence[Any], backend: Any) -> Any:
    """How many elements each result reduces, as a dask array, for lengths that are not
    known yet.
    """
    chunks, meta = _one_for_each_chunk(x.chunks, axes), np.empty((0,) * x.ndim, np.uint64)
    shares = map_blocks(_count_of_chunk, x, axes, chunks=chunks, meta=meta)
    count = _combined(shares, axes, "sum", backend, None, False)
    return map_blocks(_checked_count, count, name, limits, meta=meta)


def _first_indices(x: Any, axis: int) -> Any:
    """Where each chunk starts along an axis, as an array with one element for each."""
    shape = [-1 if a == axis else 1 for a in range(x.ndim)]
    starts = np.array([0, *accumulate(x.chunks[axis][:-1])], np.uint64)
    return from_array(starts.reshape(shape), 1)


def _cut_alike(args: Sequence[Any]) -> list[Any]:
    """`x`, `where` and `start`, with the arrays among them cut into chunks that line up."""
    arrays = [x for x in args if is_array(x) and x.ndim]
    if len(arrays) > 1:
        grid = common_grid(arrays, [plain_axes(x.ndim) for x in arrays])
        args = [
            cut_to_grid(x, plain_axes(x.ndim), grid) if is_array(x) and x.ndim else x for x in args
        ]
    x, *others = (*args, None, None)[:3]
    return [x if is_lazy(x) else from_array(np.array(x), -1, name=False), *others]


def _stand_in(x: Any) -> Any:
    """A one-element stand-in for an array of which only the type and rank matter."""
    return np.zeros((1,) * x.ndim, x.dtype) if is_array(x) and x.ndim else x


@across_chunks.register
def _reduce(operation: Reduction, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    (axis, keepdims, *more), name, backend = request.options, operation.name, request.backend
    x, where, start = _cut_alike(request.args)
    axes, steps, firsts = axes_of(axis, x.ndim), [], []
    if operation.gives_index:
        x = known_along(x, axes)
        steps = [math.prod(x.shape[later] for later in axes if later > a) for a in axes]
        firsts = [_first_indices(x, a) for a in axes]
    call, size = Call(name, axis, tuple(more), tuple(steps)), math.prod(x.shape[a] for a in axes)
    count: Any = np.array(0 if math.isnan(size) else size, np.uint64)
    totals, limits = totals_of(call, [x, where, start, count, *firsts])
    if math.isnan(size):
        count = _lazy_count(x, axes, name, limits, backend)

    known: list[Any] = [None] * len(totals)
    chunks = _one_for_each_chunk(x.chunks, axes)
    for turn in sorted({total.round for total in totals}):
        places = tuple(i for i, total in enumerate(totals) if total.round == turn)
        wanted = [totals[i] for i in places]
        # The first round needs no count, and so need not wait for one.
        args = x, where, start, count if turn else _stand_in(count), *firsts, *known
        shares = _results(ROUND, args, (call, places), backend, chunks, [t.dtype for t in wanted])
        for i, total in zip(places, _whole_totals(shares, wanted, axes, backend), strict=True):
            known[i] = total
    last = *map(_stand_in, (x, where, start)), count, *map(_stand_in, firsts), *known
    (found,) = _results(ROUND, last, (call, ()), backend, known[0].chunks, dtypes)
    return found if keepdims else without_axes(found, axes)
