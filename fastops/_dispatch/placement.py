"""Lays traced values over the axes of one loop, and takes in the reductions and reshapes that fit.

A reshape only regroups the loop's axes, once they are cut where either shape needs it. A
reduction fits if it runs over the loop's row: the axes that its result lacks.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fastops._dispatch.layout import View
from fastops._ir.loop import Shape
from fastops._ir.program import Port, inputs_of
from fastops._ir.reductions import is_ordered
from fastops._ir.values import U64, Value
from fastops._trace.coded import Unpacked
from fastops._trace.derived import Reduced, Reshaped, ShapeOf
from fastops._trace.trace import Derived, Source


class LoopAxis:
    """An axis of the loop, longer than 1. Once it is cut, its `parts` stand for it."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.parts: tuple[LoopAxis, ...] = ()


# For each axis of an array, the loop's axes that make up its index, from the outermost.
Placement = Sequence[Sequence[LoopAxis]]


class MisfitError(Exception):
    """The loop's axes cannot be cut to suit an array, which is read inside `within`."""

    within: Derived | None = None


class Count(NamedTuple):
    """The `origin` of the leaf that gives a reduction its number of elements."""

    number: int


class Leaf(NamedTuple):
    """An array that the loop reads from memory, or a counter."""

    origin: Any
    port: Port
    placement: Placement


class PlacedValue(NamedTuple):
    """A traced value, with what stands for each of its inputs: leaf `i`, or `~i` for step `i`.

    For a reduction, one more leaf has its count.
    """

    value: Value
    inputs: tuple[int, ...]
    reduced: Reduced | None = None


def finest(axes: Iterable[LoopAxis]) -> list[LoopAxis]:
    """These axes, with each one that has been cut replaced by its smallest parts."""
    return [part for axis in axes for part in (finest(axis.parts) if axis.parts else [axis])]


def flat(placement: Placement) -> list[LoopAxis]:
    """All the loop's axes in a placement, as one list of their smallest parts."""
    return finest(axis for axes in placement for axis in axes)


def size_of(axes: Iterable[LoopAxis]) -> int:
    return math.prod(axis.length for axis in axes)


def is_power_of_two(length: int) -> bool:
    """Whether `length` is a power of two, up to 2**48.

    The usual `length & (length - 1)` would pin a symbolic length to one value, since a `Size` has
    no formula for `&`. A remainder only adds a guard.
    """
    return (1 << 48) % length == 0


def regroup(axes: Iterable[LoopAxis], shape: Shape) -> Placement:
    """The placement of an array of `shape` that has the same C order as these axes."""
    pending, placement = finest(axes), []
    if size_of(pending) != math.prod(shape):
        raise MisfitError
    for length in reversed(shape):
        own: list[LoopAxis] = []
        while length > 1:
            axis = pending.pop()
            if axis.length == length:
                length = 1
            elif axis.length > length and axis.length % length == 0:
                axis.parts = LoopAxis(axis.length // length), LoopAxis(length)
                pending += axis.parts
                continue
            elif length % axis.length == 0:
                length //= axis.length
            else:
                raise MisfitError
            own.insert(0, axis)
        placement.append(own)
    return placement[::-1]


def keeps_order(row: Placement) -> bool:
    """Whether summing each part of each axis in turn pairs the same elements as the axes would."""
    return all(is_power_of_two(part.length) for axes in row for part in finest(axes)[1:])


def view_over(view: View, placement: Placement, axes: Sequence[LoopAxis], group: int = 1) -> View:
    """An array as the loop sees it. A number or a table has no placement, and keeps no shape.

    Along the loop's last axis, `group` steps share one element.
    """
    if not placement:
        return view._replace(shape=(), strides=())
    strides = dict.fromkeys(axes, 0)
    for own, stride in zip(placement, view.strides, strict=True):
        for axis in reversed(finest(own)):
            strides[axis] += stride
            stride *= axis.length // group if group > 1 and axis is axes[-1] else axis.length
    return view._replace(shape=tuple(axis.length for axis in axes), strides=(*strides.values(),))


class Space:
    """The axes of one loop over `shape`, and the values placed on it so far.

    `shapes` gives the shape of any origin. Derived arrays that are `excluded` become leaves.
    """

    def __init__(
        self, shape: Shape, shape_of: ShapeOf, shapes: Any, excluded: Collection[Derived]
    ) -> None:
        self._shape_of, self._shapes, self._excluded = shape_of, shapes, excluded
        self.root: Placement = [[LoopAxis(n)] if n > 1 else [] for n in shape]
        self._axes = flat(self.root)
        self._row: list[LoopAxis] = []
        self._known: dict[Any, list[tuple[Placement, int]]] = {}
        self.leaves: list[Leaf] = []
        self.steps: list[PlacedValue] = []
        # The reductions that the loop computes, each with the placement of its reduced axes.
        self.fused: list[tuple[Reduced, Placement]] = []
        # The arrays that it unpacks, each with the loop's axes that its codes run along.
        self.unpacked: list[tuple[Unpacked, Sequence[LoopAxis]]] = []

    @property
    def row(self) -> list[LoopAxis]:
        return finest(self._row)

    @property
    def kept(self) -> list[LoopAxis]:
        row = self.row
        return [axis for axis in finest(self._axes) if axis not in row]

    def place(self, value: Value, placement: Placement, reduced: Reduced | None = None) -> int:
        """Add a step, and return its reference, `~i`, for use in the `inputs` of later steps."""
        inputs = [self._input(source, port, placement) for source, port in inputs_of(value)]
        if reduced:
            inputs.append(self.leaf(Count(size_of(self._row)), Port(U64, "counter"), []))
        self.steps.append(PlacedValue(value, tuple(inputs), reduced))
        return ~(len(self.steps) - 1)

    def leaf(self, origin: Any, port: Port, placement: Placement) -> int:
        self.leaves.append(Leaf(origin, port, placement))
        return len(self.leaves) - 1

    def _input(self, source: Source, port: Port, outer: Placement) -> int:
        origin = source.origin
        placement: list[Sequence[LoopAxis]] = []
        for (axis, block), length in zip(source.axes, self._shapes(origin), strict=False):
            # Along one axis, a coded array's own length counts codes rather than elements.
            if port.is_coded:
                placement.append(outer[axis])
            elif length == 1:
                placement.append([])
            else:
                placement.append(regroup(outer[axis], (length, block))[0])
        known = self._known.setdefault((origin, port), [])
        for other, found in known:
            if list(map(finest, other)) == list(map(finest, placement)):
                return found
        step = None
        in_memory = source.table or port.is_coded
        if isinstance(origin, Derived) and origin not in self._excluded and not in_memory:
            try:
                step = self._take_in(origin, port, placement)
            except MisfitError as error:
                error.within = error.within or origin
                raise
        known.append((placement, self.leaf(origin, port, placement) if step is None else step))
        return known[-1][1]

    def _take_in(self, origin: Derived, port: Port, placement: Placement) -> int | None:
        shape = self._shape_of(origin.extent)
        if isinstance(origin, Reshaped):
            return self.place(origin.value, regroup(flat(placement), shape))
        if isinstance(origin, Unpacked):
            self.unpacked.append((origin, placement[origin.axis]))
            return self.place(origin.loose if port.lane.kind == "f" else origin.value, placement)
        if not isinstance(origin, Reduced):  # a sweep or a packer has a kernel of its own
            return None
        lengths = [min(block or shape[a], shape[a]) for a, block in origin.axes.items()]
        if 0 in lengths or any(shape[a] % n for a, n in zip(origin.axes, lengths, strict=True)):
            return None
        used, count = flat(placement), math.prod(lengths)
        row = [axis for axis in finest(self._axes) if axis not in used]
        if not self.fused and not row:  # the loop's results have no row axis, so the loop gains one
            row = [LoopAxis(count)] if count > 1 else []
            self._axes += row
        if (self.fused and row != self.row) or size_of(row) != count:
            return None
        self._row, within = row, regroup(row, tuple(lengths))
        self.fused.append((origin, within))
        outer, inner, whole = iter(placement), iter(within), []
        for axis in range(len(shape)):
            stays = axis not in origin.axes or origin.axes[axis] or origin.keepdims
            axes = [*next(outer)] if stays else []
            whole.append([*axes, *next(inner)] if axis in origin.axes else axes)
        return self.place(origin.value, whole, origin)

    def sums_in_order(self) -> bool:
        return all(keeps_order(row) for x, row in self.fused if is_ordered(x.value.lane))
