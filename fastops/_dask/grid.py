"""Cuts the operands of a call on dask arrays into chunks that line up."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

# With query planning on, `dask.array` has other classes and functions than `dask.array.core`.
from dask.array import Array, from_array
from dask.array.core import common_blockdim

from fastops._dispatch import operands
from fastops._errors import FastopsValueError
from fastops._trace.trace import Axes

# For each axis, the length of each chunk along it; NaN where dask does not know.
Chunks = tuple[tuple[Any, ...], ...]


def check_unknown_axes(arrays: list[Any]) -> None:
    """Check that each axis of unknown length meets only axes of length 1, or unknown axes with the
    same number of chunks.
    """
    for axis in range(-max(x.ndim for x in arrays), 0):
        long = [x for x in arrays if x.ndim >= -axis and x.shape[axis] != 1]
        if len({x.numblocks[axis] if math.isnan(x.shape[axis]) else None for x in long}) > 1:
            raise FastopsValueError(
                f"shapes {' and '.join(str(x.shape) for x in arrays)} cannot be cut alike; call"
                " compute_chunk_sizes() first"
            )


def skipped_axes(axes: Axes) -> tuple[int, ...]:
    """The result's axes that an array lacks, to the right of the first axis that it has."""
    own = [axis for axis, _ in axes]
    return tuple(axis for axis in range(min(own, default=0), 0) if axis not in own)


def common_grid(broadcasting: list[Any], every: list[Axes]) -> Chunks:
    """Chunks that suit all the arrays that broadcast, and split no block that shares a scale."""
    lazy = [_broadcastable(x) for x in broadcasting if operands.is_lazy(x) and x.size != 0]
    offered = [x.chunks for x in lazy], [[(n,) for n in x.shape] for x in broadcasting]
    placed = [pair for axes in every for pair in axes]
    grid = []
    for axis in range(min((axis for axis, _ in placed), default=0), 0):
        cut, whole = ({c[axis] for c in some if len(c) >= -axis} - {(1,)} for some in offered)
        lengths = common_blockdim(cut) if cut else next(iter(whole), (1,))
        block = math.lcm(*(block for along, block in placed if along == axis))
        if block > 1 and (total := sum(lengths)) > 0:
            ends = {min(-(-end // block) * block, total) for end in accumulate(lengths, initial=0)}
            lengths = tuple(stop - start for start, stop in pairwise(sorted(ends)))
        grid.append(lengths)
    return tuple(grid)


def _broadcastable(x: Array) -> Array:
    """Give each axis of length 1 a single chunk. Slicing may leave empty chunks there, which dask
    cannot broadcast.
    """
    return x.rechunk({axis: -1 for axis, n in enumerate(x.shape) if n == 1})


def chunks_of(shape: tuple[int, ...], axes: Axes, grid: Chunks) -> Chunks:
    """The chunks of an operand or result, whose axes may be broadcast or beyond the grid's."""
    along = ((1,),) * len(shape) + grid
    return tuple(
        (n,)
        if n == 1 or along[axis] == (1,)
        else tuple(length if block == 1 else -(-length // block) for length in along[axis])
        for n, (axis, block) in zip(shape, axes, strict=True)
    )


def cut_to_grid(x: Any, axes: Axes, grid: Chunks) -> Array:
    """The operand as a dask array whose chunks broadcast to the grid."""
    chunks = chunks_of(x.shape, axes, grid)
    if list(map(math.isnan, x.shape)) != [math.isnan(sum(lengths)) for lengths in chunks]:
        raise FastopsValueError("scales run along an unknown length; call compute_chunk_sizes()")
    if not operands.is_lazy(x):
        x = from_array(x, chunks, name=False)
    elif x.size == 0:  # dask does not rechunk empty arrays
        x = from_array(np.empty(x.shape, x.dtype), chunks, name=False)
    skipped = skipped_axes(axes)
    index = (None if axis in skipped else slice(None) for axis in range(-x.ndim - len(skipped), 0))
    return x.rechunk(chunks)[tuple(index)]


def known_along(x: Any, axes: tuple[int, ...]) -> Any:
    """The array without empty chunks along these axes, whose lengths must be known."""
    if any(math.isnan(x.shape[axis]) for axis in axes):
        raise FastopsValueError("this runs along an unknown length; call compute_chunk_sizes()")
    return x.rechunk({a: tuple(filter(None, x.chunks[a])) for a in axes if x.shape[a]})


def without_axes(x: Any, axes: tuple[int, ...]) -> Any:
    return x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]


def whole_blocks(x: Any, axis: int, block: int | None) -> tuple[int, ...]:
    """Chunks along an axis that are like those of `x`, but split no block.

    A `block` of None stands for the whole axis.
    """
    length, chunks = x.shape[axis], known_along(x, (axis,)).chunks[axis]
    block = block or max(length, 1)
    ends = {min(-(-end // block) * block, length) for end in accumulate(chunks)}
    return tuple(stop - start for start, stop in pairwise([0, *sorted(ends)]))
