"""Calls on dask arrays that run on each chunk alone: elementwise ones, and those along rows."""

import math
import operator
from typing import Any

import numpy as np
from dask.array import Array, from_array, map_blocks

from fastops._dask.grid import (
    Chunks,
    chunks_of,
    common_grid,
    cut_to_grid,
)
from fastops._dask.tasks import call_on_chunks, map_call, pick_result, with_args
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import run
from fastops._dispatch.layout import View, broadcast, group_by_shape
from fastops._dispatch.operands import Spec
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Schedule
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._trace.trace import Axes, plain_axes


def by_elements(request: Request, whole: Request, schedule: Schedule) -> Any:
    """The results of an elementwise call. `whole` has a Spec in place of each dask array."""
    lazy = {i for i, x in enumerate(request.args) if operands.is_lazy(x)}
    # An array that lies along no axis of the result is passed whole to every task.
    axes = {i: own for i, own in _axes_of(schedule).items() if own or i in lazy}
    if not lazy <= axes.keys():
        raise FastopsTypeError(
            "a dask array cannot be a table, or run along two axes at once; compute it first"
        )
    plain = [i for i, own in axes.items() if own == plain_axes(len(own))]
    try:
        broadcast([whole.args[i].shape for i in plain])
    except FastopsValueError:
        if results := _by_shapes(request, schedule):
            return tuple(results) if schedule.finish else results[0]
        raise
    grid = common_grid([request.args[i] for i in plain], list(axes.values()))
    _check_chunk(whole, axes, grid)
    cut = [cut_to_grid(request.args[i], own, grid) for i, own in axes.items()]

    meta = np.empty((0,) * len(grid), schedule.results[0].dtype)
    blocks = map_call(request, axes, cut, grid, meta)
    if schedule.finish:
        return tuple(_result(blocks, view, i) for i, view in enumerate(schedule.results))
    (view,) = schedule.results
    return blocks if _result_chunks(view, grid) == grid else _result(blocks, view, None)


def _by_shapes(request: Request, schedule: Schedule) -> list[Array]:
    """The results of a call whose operands share no grid, from one call for each shape of result.

    The list is empty if the only such call would be this same call again.
    """
    results: dict[int, Any] = {}
    for members in group_by_shape(schedule.results):
        operation, args = request.operation.only(members, request.args)
        if operation is request.operation and all(map(operator.is_, args, request.args)):
            return []
        found = run(request._replace(operation=operation, args=tuple(args)))
        results.update(zip(members, found if len(members) > 1 else [found], strict=True))
    ordered = (results[i] for i in sorted(results))
    return [x if operands.is_lazy(x) else from_array(x, -1, name=False) for x in ordered]


def by_rows(request: Request, schedule: Schedule) -> list[Array]:
    """The results of a call that reduces, or an empty list unless each chunk can run alone."""
    first, *others = lazy = [x for x in request.args if operands.is_lazy(x)]
    count = max([1, *(axis + 1 for x in lazy for axis, n in enumerate(x.numblocks) if n > 1)])
    if not (schedule.is_independent and first.ndim and first.size > 0):  # an unknown size is NaN
        return []

    def alike(x: Any) -> bool:
        return bool(x.ndim == first.ndim and x.shape[:count] == first.shape[:count] and x.size > 0)

    slots = [i for i, x in enumerate(request.args) if operands.is_array(x) and alike(x)]
    if not (all(map(alike, others)) and schedule.is_independent(slots, count)):
        return []
    grid = tuple(tuple(filter(None, lengths)) for lengths in first.chunks[:count])
    args = list(request.args)
    for i in slots:
        x = args[i] if operands.is_lazy(args[i]) else from_array(args[i].copy(), -1, name=False)
        args[i] = x.rechunk(grid + (-1,) * (x.ndim - count))
    rest = first.ndim - count
    blocks = call_on_chunks(
        request.operation,
        tuple(args),
        request.options,
        request.backend,
        grid + ((1,),) * rest,
        first._meta,
    )
    results = []
    for i, view in enumerate(schedule.results):
        rank = len(view.shape)
        lacking = max(first.ndim - rank, 0)
        padded = map_blocks(
            pick_result,
            blocks,
            i if schedule.finish else None,
            tuple(range(rank, first.ndim)),
            new_axis=list(range(first.ndim, rank)) or None,
            chunks=grid + tuple((n,) for n in view.shape[count:]) + ((1,),) * lacking,
            meta=np.empty((0,) * (rank + lacking), view.dtype),
        )
        results.append(padded[(slice(None),) * rank + (0,) * lacking])
    return results


def _axes_of(schedule: Schedule) -> dict[int, Axes]:
    """Which of the result's axes each array argument lies along.

    A table, and an array that is read along different axes in two places, have no entry.
    """
    found: dict[Any, set[Axes | None]] = {}
    for program in {loop.program for loop in schedule.loops}:
        for source in program.sources:
            found.setdefault(source.origin, set()).add(None if source.table else source.axes)
    views = [view for view in schedule.arguments if isinstance(view, View)]
    moved = {v.shape: found.get(v.slot, {None}) for v in views if v.slot not in schedule.in_place}
    axes = {}
    for view in views:
        # An operand that is checked but never read, such as a float's zero point, is cut like
        # the operand that has its shape, which is the scale.
        first, *others = (
            found.get(view.slot) or moved.get(view.shape) or [plain_axes(len(view.shape))]
        )
        if first is not None and not others:
            axes[view.slot] = first
    return axes


def _check_chunk(whole: Request, axes: dict[int, Axes], grid: Chunks) -> None:
    """Check that operands which go whole to each task also fit a chunk of another length."""
    trial = tuple(
        lengths if len(lengths) == 1 and not math.isnan(lengths[0]) else (2 + (sum(lengths) == 2),)
        for lengths in grid
    )
    specs = {}
    for i, own in axes.items():
        x = whole.args[i]
        specs[i] = Spec([n for (n,) in chunks_of(x.shape, own, trial)], x.dtype)
    try:
        with_args(whole, specs).schedule()
    except FastopsValueError:
        raise FastopsValueError(
            "an array that the function uses along two axes spans several chunks; pass it twice,"
            " as arguments of their own, or rechunk that axis into one"
        ) from None


def _result_chunks(view: View, grid: Chunks) -> Chunks:
    return chunks_of(view.shape, plain_axes(len(view.shape)), grid)


def _pick(results: Any, index: int | None, leading: int) -> Any:
    result = results if index is None else results[index]
    return result.reshape((1,) * leading + result.shape)


def _result(blocks: Array, view: View, index: int | None) -> Array:
    """One result of the tasks, as a dask array. Along an axis that the result lacks, every task has
    the same values, so the first task's are taken.
    """
    leading = max(blocks.ndim - len(view.shape), 0)
    chunks = ((1,),) * leading + _result_chunks(view, blocks.chunks)
    counts = (1,) * (len(chunks) - blocks.ndim) + blocks.numblocks
    repeats = [count // len(lengths) for lengths, count in zip(chunks, counts, strict=True)]
    every = tuple(lengths * n for lengths, n in zip(chunks, repeats, strict=True))
    meta = np.empty((0,) * len(every), view.dtype)
    picked = map_blocks(_pick, blocks, index, leading, chunks=every, meta=meta)
    return picked[(0,) * leading + tuple(slice(1 if n > 1 else None) for n in repeats[leading:])]
