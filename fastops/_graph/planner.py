"""Plans one call of a graph, level by level, so that nothing is overwritten before it is read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastops._dispatch.elementwise import Wanted, make_results
from fastops._dispatch.layout import View, overlaps_itself
from fastops._dispatch.schedule import Schedule
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._graph import maps
from fastops._graph.arrays import Array, Opaque, OpaqueResult, Reshaped, Viewed, array_inputs
from fastops._graph.cells import Cell, in_stages
from fastops._graph.cutter import Cutter
from fastops._graph.emitter import Emitter
from fastops._graph.homes import Homes
from fastops._graph.lowering import Lowering, Read
from fastops._graph.maps import IndexMap
from fastops._graph.nodes import Node, Result
from fastops._graph.orders import axis_orders
from fastops._graph.patchwork import Updated
from fastops._graph.simplify import Simplifier
from fastops._graph.stage import Stage, extracted, stage_of


class _Level(NamedTuple):
    stored: list[Array]
    lowering: Lowering
    cells: list[Cell]


class _Write(NamedTuple):
    whole: View
    region: IndexMap

    @property
    def view(self) -> View:
        return self.region.view(self.whole, self.region.shape)


class _Call(NamedTuple):
    """A stage, with the operands that its `Lowering` has for it, and where its outputs go."""

    stage: Stage
    operands: list[Any]
    writes: list[_Write]

    @property
    def reads(self) -> dict[int, Read]:
        return {i: x for i, x in enumerate(self.operands) if type(x) is Read}


class Planner:
    """The constructor lowers every level. `emit` then adds the temporaries and loops to the
    schedule.
    """

    def __init__(
        self,
        schedule: Schedule,
        nodes: Sequence[Node],
        simplified: Simplifier,
        results: Sequence[Result],
    ) -> None:
        self._schedule = schedule
        self._orders = axis_orders(simplified.arrays)
        self._roots = self._make_results([simplified.values[x.node] for x in results], results)
        self._cutter = Cutter(simplified.arrays, [root for root, _ in self._roots])

        stored: dict[int, list[Array]] = defaultdict(list, {0: []})
        for array, level in self._cutter.levels.items():
            if level:  # level 0 writes only results
                stored[level].append(array)
        self._last_reads: dict[Array, int] = {}
        self._levels = {n: self._lower(n, stored[n]) for n in sorted(stored, reverse=True)}
        self._homes = Homes(schedule, self._cutter, self._last_reads, self._roots)
        self._emitter = Emitter(schedule, nodes, self._homes)

    def _make_results(
        self, arrays: list[Array], results: Sequence[Result]
    ) -> list[tuple[Array, View]]:
        """For each result, the array to write and the view to write it to."""
        wanted = [
            Wanted(x.dtype, x.shape, list(order or self._orders.get(x) or range(len(x.shape))))
            for x, (_, order, into) in zip(arrays, results, strict=True)
            if into is None
        ]
        new, roots = iter(make_results(self._schedule, wanted)), []
        for x, (_, _, into) in zip(arrays, results, strict=True):
            view = next(new) if into is None else _checked_target(self._schedule.array(into), x)
            if isinstance(x, Reshaped) and (inner := maps.reshaped_view(view, x.inputs[0].shape)):
                x, view = x.inputs[0], inner
            roots.append((x, view))
        return roots

    def _lower(self, level: int, stored: list[Array]) -> _Level:
        lowering, cells = Lowering(level, self._cutter.levels), []

        def write(output: Any, x: Array, map: IndexMap, region: IndexMap) -> None:
            if region.volume:
                for step, part in lowering.cells(x, map, region):
                    cells.append(Cell(step, output, region.volume, part))

        def write_whole(output: Any, x: Array) -> None:
            whole = maps.identity(x.shape)
            write(output, x, whole, whole)

        for array in stored:
            if isinstance(array, Opaque):
                for x in array_inputs(array):
                    self._last_reads[x.inputs[0] if isinstance(x, Viewed) else x] = level
            elif isinstance(array, Updated) and array in self._cutter.in_place:
                self._last_reads[array.inputs[0]] = level
                write(array, array.inputs[1], array.broadcast, array.window)
            elif not isinstance(array, OpaqueResult):
                write_whole(array, array.inputs[0] if isinstance(array, Reshaped) else array)
        if level == 0:
            for position, (root, _) in enumerate(self._roots):
                write_whole(position, root)
        self._last_reads |= {x.array: level for x in lowering.operands if type(x) is Read}
        return _Level(stored, lowering, cells)

    def emit(self) -> None:
        for number, level in self._levels.items():
            self._prepare(level.stored)
            calls = self._calls(level)
            self._emit_calls(calls)
            self._homes.end_level(number)
        if len(self._levels) == len(calls) == 1 and not self._schedule.written:
            self._schedule.in_place = self._read_in_place(calls[0])

    def _prepare(self, stored: list[Array]) -> None:
        """Add what must precede a level's stages: opaque operations, and copies of
        updates' bases.
        """
        for array in stored:
            if isinstance(array, Opaque):
                self._emitter.add_opaque(array)
        for array in stored:
            if not isinstance(array, Opaque | OpaqueResult):
                self._homes.place(array, self._orders.get(array))
            if array in self._cutter.in_place:
                self._emitter.add_copy(self._homes[array.inputs[0]], self._homes[array])

    def _calls(self, level: _Level) -> list[_Call]:
        lowering, calls = level.lowering, []
        needed = [cell for cell in level.cells if not self._is_there(lowering, cell)]
        for cells in in_stages(lowering, needed):
            steps, outputs, positions = extracted(lowering.steps, [cell.step for cell in cells])
            stage = stage_of(self._schedule.name, steps, outputs)
            writes = [_Write(self._target(cell), cell.region) for cell in cells]
            calls.append(_Call(stage, [lowering.operands[i] for i in positions], writes))
        return calls

    def _target(self, cell: Cell) -> View:
        output = cell.output
        if isinstance(output, int):
            return self._roots[output][1]
        if not isinstance(output, Reshaped):
            return self._homes[output]
        view = maps.reshaped_view(self._homes[output], output.inputs[0].shape)
        assert view
        return view

    def _is_there(self, lowering: Lowering, cell: Cell) -> bool:
        """Whether a cell would only copy elements onto themselves."""
        read = lowering.read_by(cell.step)
        if read is None or read.map is None:
            return False
        return self._homes[read.array] is self._target(cell) and read.map.same_as(cell.region)

    def _emit_calls(self, calls: list[_Call]) -> None:
        """Add a level's stages. An output that would overwrite elements still to be read goes to a
        temporary, and is copied to its place at the end.
        """
        # For each slot, its reads as (number of the call, position of the operand, read).
        reads = defaultdict(list)
        for number, call in enumerate(calls):
            for position, read in call.reads.items():
                reads[self._homes[read.array].slot].append((number, position, read))
        postponed = []
        for number, (stage, operands, writes) in enumerate(calls):
            targets = [write.view for write in writes]
            if any(write.whole.slot in reads for write in writes):
                inner = self._emitter.inner_schedule(stage, operands, targets)
                in_step = inner.in_place if len(inner.loops) == 1 else set()
                for i, write in enumerate(writes):
                    if any(
                        self._spoils(write, read, later == number and position in in_step)
                        for later, position, read in reads.get(write.whole.slot, ())
                        if later >= number
                    ):
                        spare = self._homes.temporaries.new(write.whole.dtype, write.region.shape)
                        postponed.append((spare, targets[i]))
                        targets[i] = spare
            self._emitter.add_stage(stage, operands, targets)
        for spare, view in postponed:
            self._emitter.add_copy(spare, view)
            self._homes.temporaries.release(spare)

    def _spoils(self, write: _Write, read: Read, is_in_step: bool) -> bool:
        """Whether `write` may overwrite elements that `read` still needs.

        `is_in_step` says that the same loop does both, and reads each position before writing it.
        """
        if read.map is None or self._homes[read.array] is not write.whole:
            return True
        if is_in_step and read.map.same_as(write.region):
            return False
        return not read.map.is_apart_from(write.region)

    def _read_in_place(self, call: _Call) -> set[int]:
        """The operands that the call's only stage reads just where it writes its results."""
        arguments, results = self._schedule.arguments, self._schedule.results
        if self._schedule.outs is None or not all(
            any(whole is x for x in results) and region.is_identity(whole.shape)
            for whole, region in call.writes
        ):
            return set()
        inner = self._emitter.inner_schedule(
            call.stage, call.operands, [x.view for x in call.writes]
        )
        slots = set(range(len(arguments)))
        for position, (array, map) in call.reads.items():
            home = self._homes[array]
            is_plain = map is not None and map.keeps_axes() and map.covers(array.shape)
            if not (is_plain and position in inner.in_place and home is arguments[home.slot]):
                slots.discard(home.slot)
        return slots


def _checked_target(view: View, value: Array) -> View:
    """Check that `value` can be written into the operand `view`, and return the view."""
    if view.dtype.name != value.dtype.name:
        raise FastopsTypeError(f"an array of {view.dtype} cannot take a result of {value.dtype}")
    if view.shape != value.shape:
        raise FastopsValueError(f"an array of shape {view.shape} cannot take one of {value.shape}")
    if overlaps_itself(view):
        raise FastopsValueError(
            f"elements of an array that is written share memory (strides {view.strides}); copy it"
        )
    return view
