"""Moving windows over dask arrays: each chunk is given the end of the one before it."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask.array import map_blocks, map_overlap

from fastops._dask.grid import known_along
from fastops._dask.rules import across_chunks, before_checks
from fastops._dask.tasks import Caller, caller_of
from fastops._dispatch.operation import Options
from fastops._dispatch.request import Request
from fastops._dispatch.sweeps import window_period
from fastops._ir.sizes import ceil_div
from fastops._ops.reduction_rules import one_axis
from fastops._ops.windows import Window


def _move(chunk: Any, run: Caller, options: Options) -> Any:
    return run((chunk,), options)


def _aligned(lengths: tuple[int, ...], period: int, least: int) -> tuple[int, ...]:
    """Chunks like these that start at multiples of `period`, and have `least` elements or more."""
    starts, total = [0], sum(lengths)
    for end in accumulate(lengths):
        start = ceil_div(end, period) * period
        if start - starts[-1] >= least and total - start >= least:
            starts.append(start)
    return tuple(stop - start for start, stop in pairwise([*starts, total]))


@before_checks.register
def _refuse_unknown_length(operation: Window, request: Request) -> None:
    """Refuse an axis of unknown length, since validation would see only a placeholder length."""
    (x,) = request.args
    known_along(x, (one_axis(request.options[0], x.ndim),))


@across_chunks.register
def _window(operation: Window, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    (x,), (axis, window, *_) = request.args, request.options
    axis, period = one_axis(axis, x.ndim), window_period(window)
    # Each task's array starts at a multiple of the period, so it adds in the plain call's order.
    depth = ceil_div(window, period) * period
    given = {axis: x.chunks[axis]}
    x = x.rechunk({axis: _aligned(x.chunks[axis], period, depth)})
    meta, run = np.empty((0,) * x.ndim, dtypes[0]), caller_of(operation, request)
    if x.numblocks[axis] == 1 or x.size == 0:
        found = map_blocks(_move, x.rechunk({axis: -1}), run, request.options, meta=meta)
    else:
        x, depths = known_along(x, tuple(range(x.ndim))), {axis: (depth, 0)}
        found = map_overlap(
            _move, x, depth=depths, boundary="none", meta=meta, run=run, options=request.options
        )
    return found.rechunk(given)
