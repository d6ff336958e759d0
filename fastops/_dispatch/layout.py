"""The layout planner: from strided views to the fewest and longest loops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastops._errors import FastopsValueError
from fastops._ir.loop import Access, Loop, Shape
from fastops._ir.program import Program


class View(NamedTuple):
    """Elements of the array at `slot` of a call. Strides and offset are in bytes.

    Where `blocks` is given, an element serves that many steps of the loop along each axis.
    """

    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    slot: int = -1
    offset: int = 0
    blocks: Shape = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cut(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def split(self, axis: int, inner: int) -> View:
        """Split an axis in two, the second of length `inner`, which must divide its length."""
        length, stride = self.shape[axis], self.strides[axis]
        return self._replace(
            shape=(*self.shape[:axis], length // inner, inner, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], stride * inner, stride, *self.strides[axis + 1 :]),
        )

    def transposed(self, order: Sequence[int]) -> View:
        return self._replace(
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def steps(self, rank: int) -> Shape:
        """The strides when broadcast to `rank` axes."""
        own = tuple(s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True))
        return (0,) * (rank - len(own)) + own


def dense(dtype: np.dtype[Any], shape: Shape, order: Sequence[int] | None = None) -> View:
    """A gapless layout. `order` lists the axes from the outermost, and is C's by default."""
    strides, stride = [0] * len(shape), dtype.itemsize
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return View(dtype, shape, tuple(strides))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        first, *others = [length for length in lengths if length != 1] or [1]
        if any(length != first for length in others):
            raise FastopsValueError(
                f"shapes {' and '.join(map(str, shapes))} do not broadcast; counted from the"
                " last, axes must be equal in length or 1"
            )
        result.append(first)
    return tuple(reversed(result))


def group_by_shape(views: Sequence[View]) -> Iterator[list[int]]:
    """For each different shape, the positions of the views that have it."""
    shapes = [view.shape for view in views]
    for first, shape in enumerate(shapes):
        if shapes.index(shape) == first:
            yield [i for i, other in enumerate(shapes) if other == shape]


def order_of_copy(view: View) -> list[int]:
    """The axis order that `astype` gives its result."""
    return sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))


def order_of_result(views: Sequence[View], rank: int) -> list[int]:
    """The axis order that a ufunc gives its result: the operands', or C's where they disagree."""
    steps = [view.steps(rank) for view in views]
    order: list[int] = []  # from the innermost
    for axis in reversed(range(rank)):
        position = len(order)
        for i in reversed(range(len(order))):
            votes = [abs(s[axis]) < abs(s[order[i]]) for s in steps if s[axis] and s[order[i]]]
            if not all(votes):
                break
            position = i if votes else position
        order.insert(position, axis)
    return order[::-1]


def overlaps_itself(view: View) -> bool:
    """Whether two elements may share a byte. The answer is exact for views made by slicing and
    transposing.
    """
    extent = view.dtype.itemsize
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < extent:
            return view.size > 0
        extent += stride * (length - 1)
    return False


class _Axis(NamedTuple):
    length: int
    strides: Shape  # one for each port


def _runs(axis: _Axis, blocks: Shape) -> Iterator[tuple[Shape, list[_Axis]]]:
    """Cut an axis into runs that no block boundary crosses: their offsets and their axes."""
    # A block that covers the whole axis is a plain broadcast.
    pairs = [
        (stride, block) if block == 1 or block < axis.length else (0, 1)
        for stride, block in zip(axis.strides, blocks, strict=True)
    ]
    within = tuple(stride if block == 1 else 0 for stride, block in pairs)
    sizes = {block for _, block in pairs if block > 1}
    if not sizes:
        yield (0,) * len(blocks), [_Axis(axis.length, within)]
        return
    period = math.lcm(*sizes)
    between = tuple(period // block * stride for stride, block in pairs)
    repeats, rest = divmod(axis.length, period)
    for first, length, count in ((0, period, repeats), (repeats * period, rest, 1)):
        if count and length:
            last = {size: (length - 1) // size for size in sizes}
            cuts = sorted({i * size for size in sizes for i in range(last[size] + 1)})
            for start, stop in itertools.pairwise([*cuts, length]):
                offsets = tuple((first + start) // block * stride for stride, block in pairs)
                yield offsets, [_Axis(count, between), _Axis(stop - start, within)]


def _simplify(program: Program, axes: list[_Axis], offsets: list[int]) -> list[_Axis]:
    """Order and flip the axes to walk the first output forwards in memory, and merge those that all
    ports allow. A flip changes `offsets` in place.
    """
    lead = program.inputs
    # Groups of lanes run along the last axis, which therefore stays as it is.
    inner = [axes.pop()] if program.group > 1 else []
    free = []
    for length, strides in axes:
        if strides[lead] < 0:
            offsets[:] = [o + (length - 1) * s for o, s in zip(offsets, strides, strict=True)]
            strides = tuple(-stride for stride in strides)
        if length > 1:
            free.append(_Axis(length, strides))
    merged = inner
    for axis in sorted(free, key=lambda axis: axis.strides[lead]):
        if merged:
            length, strides = merged[-1]
            groups = [port.group if len(merged) == 1 else 1 for port in program.ports]
            whole = len(merged) > 1 or length % program.group == 0
            ends = tuple(length // g * s for g, s in zip(groups, strides, strict=True))
            if whole and axis.strides == ends:
                merged[-1] = _Axis(length * axis.length, strides)
                continue
        merged.append(axis)
    return merged[::-1]


def plan_loops(program: Program, shape: Shape, views: Sequence[View]) -> Iterator[Loop]:
    """The loops that run `program` over `shape`, with one view for each port."""
    if 0 in shape:
        return
    rank = len(shape)
    steps = [view.steps(rank) for view in views]
    # An array of one element gets the stride of a contiguous array, so that both use one kernel.
    unit = tuple(
        port.lane.size if (view.shape or i >= program.inputs) and port.role != "table" else 0
        for i, (view, port) in enumerate(zip(views, program.ports, strict=True))
    )
    runs = []
    for i, length in enumerate(shape):
        strides = tuple(step[i] for step in steps)
        if i == rank - 1 and program.group > 1:
            lone = (length <= port.group for port in program.ports)
            strides = tuple(u if one else s for s, u, one in zip(strides, unit, lone, strict=True))
        blocks = tuple(view.blocks[i] if view.blocks else 1 for view in views)
        runs.append(list(_runs(_Axis(length, strides), blocks)))
    for choice in itertools.product(*runs):
        offsets = [view.offset + sum(run[0][k] for run in choice) for k, view in enumerate(views)]
        axes = _simplify(program, [axis for run in choice for axis in run[1]], offsets)
        axes = axes or [_Axis(1, unit)]
        accesses = tuple(
            Access(view.slot, offsets[k], tuple(axis.strides[k] for axis in axes))
            for k, view in enumerate(views)
        )
        yield Loop(program, tuple(axis.length for axis in axes), accesses)
