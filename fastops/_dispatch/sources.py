"""Finds the view, in one call, of each array that a trace reads."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.layout import View, broadcast, dense, order_of_result
from fastops._dispatch.schedule import MAX_ARRAYS, Arguments, Schedule
from fastops._errors import FastopsValueError, naming
from fastops._ir.loop import Shape
from fastops._ir.program import Port, Program, read
from fastops._ir.values import Lane
from fastops._trace.derived import Position
from fastops._trace.swept import Swept
from fastops._trace.tables import Length
from fastops._trace.trace import Derived, Extent, HostValue, Source, plain_axes

# A counter is a view of bytes, whose offsets are the numbers that it counts.
_BYTE = np.dtype(np.uint8)


class Sources:
    """The views and shapes, in one call, of the arrays that a trace reads."""

    def __init__(self, schedule: Schedule, arguments: Arguments) -> None:
        self.schedule, self._arguments = schedule, arguments
        self._views: dict[Hashable, View] = {}
        self._shapes: dict[Extent, Shape] = {}
        self._tables: dict[Hashable, View] = {}
        self.homes: dict[Derived, View] = {}  # where derived arrays are stored, if they are

    def view(self, origin: Any) -> View:
        """An origin's view. For a derived array without a home, the view has a temporary's layout
        but no slot.
        """
        if origin not in self._views:
            self._views[origin] = self._new_view(origin)
        return self.homes.get(origin) or self._views[origin]

    def _new_view(self, origin: Any) -> View:
        if isinstance(origin, HostValue):
            return self.schedule.host_value(operands.view_of(origin.like), origin.compute)
        if isinstance(origin, Swept) and origin.kind != "total":  # laid out like its operands
            shape = self.shape_of(origin.extent)
            order = order_of_result(self.views(origin.extent), len(shape))
            return dense(origin.format.dtype, shape, order)
        if isinstance(origin, Derived):
            with naming(origin.function):
                return dense(origin.format.dtype, origin.shape(self.shape_of))
        if isinstance(origin, Position):
            return dense(_BYTE, (self.shape_of(origin.extent)[origin.axis],))
        if isinstance(origin, Length):
            return View(_BYTE, (), (), offset=self.shape_of(origin.extent)[0])
        if isinstance(origin, frozenset):
            return dense(_BYTE, self.shape_of(origin))
        view: View = self._arguments[origin]
        return view

    def views(self, extent: Extent) -> list[View]:
        """The operands in their order, and then the derived arrays."""
        return sorted(map(self.view, extent), key=lambda view: (view.slot < 0, view.slot))

    def shape_of(self, extent: Extent) -> Shape:
        if extent not in self._shapes:
            self._shapes[extent] = broadcast([view.shape for view in self.views(extent)])
        return self._shapes[extent]

    def readable(self, origin: Any, table: bool) -> View:
        view = self.view(origin)
        if table and origin not in self._tables:
            self._tables[origin] = self._as_table(view)
        return self._tables[origin] if table else view

    def _as_table(self, view: View) -> View:
        """A kernel takes a table as one whole contiguous array, padded as `look_up` says."""
        size, (length,), arguments = view.dtype.itemsize, view.shape, self.schedule.arguments
        whole = view.slot >= len(arguments) or view is arguments[view.slot]
        short = size == 1 and length < 256
        if length == 0 or (whole and not short and (length == 1 or view.strides[0] == size)):
            return view
        copy = self.schedule.temporary(view.dtype, (256,) if short else view.shape)
        self.schedule.map(_copy_of_table(size), view.shape, [view, copy.cut(0, 0, length)])
        if short:
            rest = copy.cut(0, length, 256)
            self.schedule.map(
                _copy_of_table(size), rest.shape, [view.cut(0, length - 1, length), rest]
            )
        return copy

    def placed(self, source: Source, rank: int) -> View:
        """A source's array, with its axes where a loop of `rank` axes has them."""
        return _placed(self.readable(source.origin, source.table), source, rank)

    def map(self, program: Program, shape: Shape, outputs: Sequence[View]) -> set[int]:
        """Run a program of traced values. Returns the slots that it reads out of place."""
        views, moved = [], set()
        for source in program.sources:
            view = self.readable(source.origin, source.table)
            if source.table or source.axes != plain_axes(len(view.shape)):
                moved.add(view.slot)
            views.append(_placed(view, source, len(shape)))
        check_ports(program, count_arrays_read(program))
        self.schedule.map(program, shape, [*views, *outputs])
        return moved


@cache
def _copy_of_table(itemsize: int) -> Program:
    port = Port(Lane("u", 8 * itemsize))
    return Program("copy", [(read(port, Source(None, table=True)), port)])


def count_arrays_read(program: Program) -> int:
    return sum(bool(source.axes or source.table) for source in program.sources)


def fits_kernel(program: Program, arrays_read: int) -> bool:
    ports = len(program.ports)
    return arrays_read + ports - program.inputs <= MAX_ARRAYS and ports <= 4 * MAX_ARRAYS


def check_ports(program: Program, arrays_read: int) -> None:
    if not fits_kernel(program, arrays_read):
        raise FastopsValueError(
            f"a kernel takes at most {MAX_ARRAYS} arrays, in and out, and {4 * MAX_ARRAYS} with its"
            f" numbers; this reads {arrays_read} arrays and {program.inputs - arrays_read} numbers"
            " at once. Split it up"
        )


def _placed(view: View, source: Source, rank: int) -> View:
    """The view with its axes where the loop has them."""
    if not source.axes:
        return view._replace(shape=(), strides=())
    shape, strides, blocks = [1] * rank, [0] * rank, [1] * rank
    for (axis, block), length, stride in zip(source.axes, view.shape, view.strides, strict=True):
        if length != 1:
            shape[axis], strides[axis], blocks[axis] = length, stride, block
    return view._replace(shape=tuple(shape), strides=tuple(strides), blocks=tuple(blocks))
