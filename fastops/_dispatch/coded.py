"""Plans the loops that store the coded arrays of a trace: see `_trace.coded`."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fastops._dispatch.layout import View, dense
from fastops._dispatch.placement import LoopAxis, Space, finest
from fastops._dispatch.schedule import Schedule
from fastops._dispatch.sources import Sources, check_ports, count_arrays_read
from fastops._ir.loop import Shape
from fastops._ir.program import Port, Program, copy_of_bytes, inputs_of, read, substitute
from fastops._ir.structs import elements_of_run, struct_port
from fastops._ir.values import Value
from fastops._trace.coded import Packed, Packer, Term, Unpacked
from fastops._trace.trace import Source, plain_axes

# How a packer's loop reads one input of a term: as any loop does, as a run of a lane's elements,
# or as one element that a whole block shares.
_Reading = Literal["plain", "run", "shared"]

_VECTOR = 16  # lanes; a device's widest vector, and the CPU's narrowest along a row
# A term is stored first if it takes more instructions than this for all of a lane's elements.
_MOST_REPEATED = 4000


def with_axis_last(rank: int, axis: int) -> list[int]:
    """The axes of an array, in their order but for `axis`, which comes last."""
    return [*(other for other in range(rank) if other != axis % rank), axis % rank]


def has_gaps(view: View, axis: int = -1) -> bool:
    return view.shape[axis] != 1 and view.strides[axis] != view.dtype.itemsize


def in_structs(view: View, port: Port, axis: int = -1) -> View:
    """A view, which has no gaps along `axis`, as a port sees it: each step is a whole struct."""
    if port.role != "struct":
        return view
    strides = list(view.strides)
    strides[axis] = port.lane.size
    return view._replace(strides=tuple(strides))


def without_gaps(schedule: Schedule, view: View, port: Port) -> View:
    """The view as `port` reads it. A kernel reads a struct whole, so bytes that lie apart are first
    copied together.
    """
    if port.role == "struct" and has_gaps(view):
        copy = schedule.temporary(view.dtype, view.shape)
        schedule.map(copy_of_bytes(), view.shape, [view, copy])
        view = copy
    return in_structs(view, port)


def _moved(view: View, axis: int) -> View:
    """The view with an axis last. A number or a table has no axes to move."""
    if not view.shape:
        return view
    return view.transposed(with_axis_last(len(view.shape), axis))._replace(blocks=())


def _placed(sources: Sources, source: Source, rank: int, axis: int) -> View:
    return _moved(sources.placed(source, rank), axis)


def _storing(x: Unpacked | Packed, key: Any, value: Value) -> Program:
    if key not in x.programs:
        bits = value.view(value.lane.unsigned)
        x.programs[key] = Program(x.function, [(bits, Port(bits.lane))])
    return x.programs[key]


def misfits(sources: Sources, space: Space, inner: Sequence[LoopAxis]) -> set[Unpacked]:
    """The coded arrays that a loop reads but cannot unpack, if its last axis is that of `inner`.

    The codes must lie without gaps along that axis, which must hold whole groups and vectors.
    """
    found = set()
    for x, axes in space.unpacked:
        coded = [(source, port) for source, port in inputs_of(x.value) if port.is_coded]
        unit = max(_VECTOR, *(port.group for _, port in coded))
        fits = bool(inner) and finest(axes)[-1:] == [inner[-1]] and inner[-1].length % unit == 0
        if not fits or any(has_gaps(sources.view(source.origin), x.axis) for source, _ in coded):
            found.add(x)
    return found


def store_unpacked(sources: Sources, x: Unpacked) -> None:
    """Decode `x` into the array allotted to it. The arrays that `x` reads must be stored."""
    program, target = _storing(x, "store", x.value), _moved(sources.view(x), x.axis)
    views = [
        without_gaps(sources.schedule, _placed(sources, source, len(target.shape), x.axis), port)
        for source, port in zip(program.sources, program.ports, strict=False)
    ]
    sources.schedule.map(program, target.shape, [*views, target])


def _lane_values(packer: Packer, value: Value, readings: Sequence[_Reading]) -> list[Value]:
    """A term's value for each element of a lane."""
    choices = {}
    for (source, port), reading in zip(inputs_of(value), readings, strict=True):
        if reading == "run":
            run = read(struct_port(packer.span * port.lane.size), source)
            choices[source, port] = elements_of_run(run, port.lane)
        else:
            group = max(packer.block, _VECTOR) if reading == "shared" else port.group
            choices[source, port] = [read(port._replace(group=group), source)] * packer.span
    return [
        substitute(value, {key: values[i] for key, values in choices.items()})
        for i in range(packer.span)
    ]


class _StoredTerm(NamedTuple):
    """The origin of the copy of a term that a packer's loop cannot compute."""

    number: int


class _Packing:
    """Plans a packer's loop for one call. It computes each term itself, or reads a stored copy."""

    def __init__(self, sources: Sources, x: Packed) -> None:
        self._sources, self._x, self._packer = sources, x, x.packer
        self._shape = sources.shape_of(x.extent)
        whole_rows = bool(self._shape) and self._shape[-1] % x.packer.block == 0
        # If a block may take elements from two rows, the loop joins all rows into one axis.
        self._is_joined = x.packer.flat and not whole_rows
        self._stored_terms: dict[int, View] = {}
        self._loop = self._in_loop(dense(np.dtype(np.uint8), self._shape)).shape

    def _in_loop(self, view: View) -> View:
        """Convert a view from the terms' axes to the loop's axes."""
        if not self._is_joined:
            return _moved(view, self._packer.axis)
        stride = view.dtype.itemsize if view.size == math.prod(self._shape) else 0
        return view._replace(shape=(math.prod(self._shape),), strides=(stride,), blocks=())

    def _view(self, source: Source) -> View:
        if isinstance(source.origin, _StoredTerm):
            return self._stored_terms[source.origin.number]
        view = self._sources.placed(source, len(self._shape))
        return self._in_loop(view) if source.axes else view

    def _reading(self, source: Source, port: Port, must_pad: bool) -> _Reading | None:
        """How the loop reads one input, or None if it cannot."""
        placed, span = self._sources.placed(source, len(self._shape)), self._packer.span
        if any(block > 1 for block in placed.blocks):
            return None
        in_order = placed.steps(0) == dense(placed.dtype, self._shape).steps(0)
        if self._is_joined and placed.size != 1 and not in_order:
            return None
        view = self._view(source)
        if not view.shape or view.steps(0)[-1] == 0:
            # The input is constant along a row. If it were read as "plain", a packing kernel would
            # copy it to a buffer just to clear the lanes past the row's end.
            return "shared" if span == 1 and port.role == "array" and not must_pad else "plain"
        if span == 1:
            return "plain"
        is_run = port.role == "array" and port.lane.size in (2, 4) and not has_gaps(view)
        return "run" if is_run else None

    def _readings(self, term: Term) -> tuple[_Reading, ...] | None:
        """How to read each input of a term, or None if the term must be stored first."""
        must_pad = term.needs_zeros and self._loop[-1] % self._packer.block != 0
        if must_pad and not term.keeps_zeros:
            return None
        if self._packer.span > 1 and not term.keeps_zeros:
            steps = _storing(self._x, term, term.value).listing(frozenset()).walk()
            if self._packer.span * len(list(steps)) > _MOST_REPEATED:
                return None
        found = [self._reading(source, port, must_pad) for source, port in inputs_of(term.value)]
        readings = tuple(reading for reading in found if reading is not None)
        return readings if len(readings) == len(found) else None

    def _store(self, number: int, term: Term) -> None:
        """Store a term in a temporary, with the packer's axis innermost. Other axes that the term
        does not vary along get length 1.
        """
        program, rank = _storing(self._x, term, term.value), len(self._shape)
        shape, order = self._shape, None
        if not self._is_joined:
            order = with_axis_last(rank, self._packer.axis)
            axes = {axis % rank for source in program.sources for axis, _ in source.axes}
            shape = tuple(n if i in axes or i == order[-1] else 1 for i, n in enumerate(shape))
        dtype = np.dtype(f"u{term.value.lane.size}")
        copy = self._sources.schedule.temporary(dtype, shape, order)
        self._sources.map(program, shape, [copy])
        self._stored_terms[number] = self._in_loop(copy)

    def _program(self, readings: tuple[tuple[_Reading, ...] | None, ...]) -> Program:
        x, packer, values = self._x, self._packer, []
        for number, (term, own) in enumerate(zip(packer.terms, readings, strict=True)):
            if own is not None:
                values.append(_lane_values(packer, term.value, own))
                continue
            lane = term.value.lane
            reading: _Reading = "run" if packer.span > 1 else "plain"
            stored = read(Port(lane.unsigned), Source(_StoredTerm(number), plain_axes(1)))
            values.append(_lane_values(packer, stored.view(lane), [reading]))
        return Program(x.function, list(zip(packer.encode(values), packer.ports, strict=True)))

    def _target(self, output: Packed) -> View:
        view = _moved(self._sources.view(output), output.axis)
        if self._packer.flat and not self._is_joined:
            *rows, length = self._shape
            shape = (*rows, length // self._packer.block)
            strides = (step * view.strides[0] for step in dense(view.dtype, shape).strides)
            return view._replace(shape=shape, strides=tuple(strides))
        return view

    def fill(self) -> None:
        x, packer, schedule = self._x, self._packer, self._sources.schedule
        readings = tuple(map(self._readings, packer.terms))
        for number, term in enumerate(packer.terms):
            if readings[number] is None:
                self._store(number, term)
        if readings not in x.programs:
            x.programs[readings] = self._program(readings)
        program = x.programs[readings]
        check_ports(program, count_arrays_read(program))
        views = [*map(self._view, program.sources), *map(self._target, x.outputs)]
        lanes: Shape = (*self._loop[:-1], self._loop[-1] // packer.span)
        schedule.map(program, lanes, list(map(in_structs, views, program.ports)))


def may_live_in(x: Unpacked | Packed, view: View) -> bool:
    """Whether a coded array can be stored straight into this view."""
    if isinstance(x, Unpacked):
        return True
    return x.packer.ports[x.outputs.index(x)].role != "struct" or not has_gaps(view, x.axis)


def store_packed(sources: Sources, x: Packed) -> None:
    """Fill the arrays allotted to a packer's outputs. The arrays that the packer's terms read must
    be stored already.
    """
    if 0 not in sources.shape_of(x.extent):
        _Packing(sources, x.outputs[0]).fill()
