"""`choose_scale` on dask arrays, in chunks that split no group of elements with one scale."""

from typing import Any

import dask.array as da
import numpy as np

from fastops._dask.grid import known_along, whole_blocks, without_axes
from fastops._dask.reductions import tree_reduce
from fastops._dask.rules import across_chunks, refuse_lazy
from fastops._dask.tasks import per_chunk
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._ops import operators as ops
from fastops._ops.grouping import Grouping, grouping_of
from fastops._ops.scales import ChooseScale


@across_chunks.register
def _choose_scale(operation: ChooseScale, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    (x, importance), options, backend = request.args, request.options, request.backend
    refuse_lazy(importance=importance)
    grouping = grouping_of(options[1], options[2], x.ndim)
    axes = tuple(grouping.reduced_axes(x.ndim))
    if importance is not None:
        x = x.rechunk({-1: -1})
    searches = importance is not None or options[4] == "search"
    crosses_chunks = x.size and any(x.numblocks[axis] > 1 for axis in axes)
    if crosses_chunks and not (grouping.blocks or searches):
        # A group's extremes have the same scale as the group, and they fit in one chunk.
        x = _finite_extremes(x, axes, backend)
    return _by_groups(operation, x, grouping, options, backend, importance)


def _finite_extremes(x: Any, axes: tuple[int, ...], backend: Any) -> Any:
    """Just the least and the largest finite elements along these axes, with zero for the others."""
    finite = ops.where(ops.isfinite(x, backend=backend), x, np.zeros((), x.dtype), backend=backend)
    ends = [tree_reduce(known_along(finite, axes), axes, name, backend) for name in ("min", "max")]
    return da.concatenate(ends, axes[0])


def _by_groups(
    operation: Operation, x: Any, grouping: Grouping, options: Options, backend: Any, *whole: Any
) -> Any:
    """Call an operation that has results for each group, on chunks that split no group.

    Each call gets the `whole` arguments after its chunk.
    """
    blocks = grouping.reduced_axes(x.ndim)
    x = x.rechunk({axis: whole_blocks(x, axis, block) for axis, block in blocks.items()})
    dropped = tuple(axis for axis, block in blocks.items() if not block)
    chunks = tuple(
        (1,)
        if axis in dropped
        else tuple(-(-n // blocks[axis]) for n in own)
        if axis in blocks
        else own
        for axis, own in enumerate(x.chunks)
    )
    results = per_chunk(operation, x, options, backend, chunks, dropped, whole)
    return tuple(without_axes(result, dropped) for result in results)
