"""Plans one call of a graph: gives each stored array its memory, and adds the loops."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from fastops._dispatch.dispatcher import COPY
from fastops._dispatch.elementwise import Wanted, make_results
from fastops._dispatch.layout import View, overlaps_itself
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import UINT8
from fastops._graph import checks, maps
from fastops._graph.arrays import Array, Given, Opaque, OpaqueResult, Reshaped, Viewed, array_inputs
from fastops._graph.buffers import Temporaries, splice
from fastops._graph.cells import Cell, in_stages
from fastops._graph.cutter import Cutter
from fastops._graph.lowering import Lengths, Lowering, Read
from fastops._graph.nodes import Kind, Node, Result
from fastops._graph.orders import axis_orders
from fastops._graph.patchwork import Updated
from fastops._graph.simplify import Simplifier
from fastops._graph.stage import Stage, extracted, stage_of
from fastops._graph.traits import is_random
from fastops._ir.sizes import value_of


class _Level(NamedTuple):
    stored: list[Array]
    lowering: Lowering
    cells: list[Cell]


class _Write(NamedTuple):
    """A cell, and the whole array that its region lies in."""

    cell: Cell
    whole: View

    @property
    def view(self) -> View:
        return self.cell.region.view(self.whole, self.cell.region.shape)


class Planner:
    """`plan` adds the call's results, temporaries and loops to the schedule."""

    def __init__(
        self,
        schedule: Schedule,
        nodes: Sequence[Node],
        simplified: Simplifier,
        results: Sequence[Result],
    ) -> None:
        self._schedule, self._nodes, self._simplified = schedule, nodes, simplified
        self._orders = axis_orders(simplified.arrays)
        self._temporaries = Temporaries(schedule)
        self._homes: dict[Array, View] = {}
        self._last_read: dict[Array, int] = {}  # the lowest level that reads it from memory
        self._donors: dict[Array, Array] = {}  # each update that takes over its base's memory
        self._inner: dict[Any, Schedule] = {}
        self._host_values: dict[Any, View] = {}
        self._in_place: list[set[int]] = []  # for each stage, the slots that it must not overwrite
        self._roots = self._result_roots(results)
        self._cutter = Cutter(simplified.arrays, [root for root, _ in self._roots])

    def plan(self) -> None:
        stored = defaultdict(list, {0: []})
        for array, level in self._cutter.levels.items():
            if level:
                stored[level].append(array)
        levels = {n: self._lower(n, stored[n]) for n in sorted(stored, reverse=True)}
        self._share_memory()
        dying = defaultdict(list)
        for array, level in self._last_read.items():
            dying[level].append(array)
        donated = set(self._donors.values())
        for number, level in levels.items():
            self._emit(level)
            for array in dying[number]:
                if array not in donated:
                    self._temporaries.release(self._home(array))
        if len(levels) == len(self._in_place) == 1:
            self._schedule.in_place = set(range(len(self._schedule.arguments))) - self._in_place[0]

    def _result_roots(self, results: Sequence[Result]) -> list[tuple[Array, View]]:
        """For each result, the array to write and the view to write it to."""
        arrays = [self._simplified.values[result.node] for result in results]
        wanted = [
            Wanted(x.dtype, x.shape, list(order or self._orders.get(x) or range(len(x.shape))))
            for x, (_, order, into) in zip(arrays, results, strict=True)
            if into is None
        ]
        new, roots = iter(make_results(self._schedule, wanted)), []
        for x, (_, _, into) in zip(arrays, results, strict=True):
            view = next(new) if into is None else _written(self._schedule.array(into), x)
            if isinstance(x, Reshaped) and (inner := maps.reshaped_view(view, x.inputs[0].shape)):
                x, view = x.inputs[0], inner
            roots.append((x, view))
        return roots

    def _lower(self, level: int, stored: list[Array]) -> _Level:
        lowering, cells = Lowering(level, self._cutter.levels), []

        def write(x: Array, output: Any, map: Any = None, region: Any = None) -> None:
            if x.size:
                whole = maps.identity(x.shape)
                for step, part in lowering.cells(x, map or whole, region or whole):
                    cells.append(Cell(step, output, (region or whole).volume, part))

        for array in stored:
            if isinstance(array, Opaque):
                for x in array_inputs(array):
                    self._last_read[x.inputs[0] if isinstance(x, Viewed) else x] = level
            elif isinstance(array, Updated) and array in self._cutter.in_place:
                self._last_read[array.inputs[0]] = level
                write(array.inputs[1], array, array.broadcast, array.window)
            elif not isinstance(array, OpaqueResult):
                write(array.inputs[0] if isinstance(array, Reshaped) else array, array)
        if level == 0:
            for position, (root, _) in enumerate(self._roots):
                write(root, position)
        self._last_read |= {x.array: level for x in lowering.operands if isinstance(x, Read)}
        return _Level(stored, lowering, cells)

    def _share_memory(self) -> None:
        """Let updates overwrite bases that are dead, and store results where they are wanted."""
        levels, donated = self._cutter.levels, set()
        for array in levels:
            if array in self._cutter.in_place:
                base = array.inputs[0]
                is_dead = self._last_read[base] == levels[array] and base not in donated
                if is_dead and not isinstance(base, Given):
                    self._donors[array] = base
                    donated.add(base)
        for root, view in self._roots:
            if levels.get(root):
                first = root
                while first in self._donors:
                    first = self._donors[first]
                if first not in self._homes and self._may_live_in(first, view):
                    self._homes[first] = view

    def _may_live_in(self, array: Array, view: View) -> bool:
        """Whether an array may be stored in a result's memory from its own level on."""
        if isinstance(array, Reshaped) and not maps.reshaped_view(view, array.inputs[0].shape):
            return False
        if view.slot >= len(self._schedule.arguments):
            return True
        if isinstance(array, OpaqueResult):
            return False
        level = self._cutter.levels[array]
        if array in self._cutter.in_place and getattr(array.inputs[0], "view", None) is not view:
            level += 1  # its base is copied before the rest of its level runs
        old = (
            n
            for x, n in self._last_read.items()
            if isinstance(x, Given) and x.view.slot == view.slot
        )
        return all(n >= level for n in old)

    def _home(self, array: Array) -> View:
        return array.view if isinstance(array, Given) else self._homes[array]

    def _emit(self, level: _Level) -> None:
        for array in level.stored:
            if isinstance(array, Opaque):
                self._emit_opaque(array)
        for array in level.stored:
            if array in self._donors:
                self._homes[array] = self._homes[self._donors[array]]
            elif not isinstance(array, Opaque | OpaqueResult):
                if array not in self._homes:
                    order = self._orders.get(array)
                    self._homes[array] = self._temporaries.new(array.dtype, array.shape, order)
                if array in self._cutter.in_place:
                    self._copy(self._home(array.inputs[0]), self._homes[array])
        lowering = level.lowering
        cells = [cell for cell in level.cells if not self._is_there(lowering, cell)]
        stages = []
        for members in in_stages(lowering, cells):
            steps, outputs, positions = extracted(lowering.steps, [cell.step for cell in members])
            operands = [lowering.operands[i] for i in positions]
            writes = [_Write(cell, self._target(cell)) for cell in members]
            stages.append((stage_of(self._schedule.name, steps, outputs), operands, writes))
        # By slot, the reads of this level that are still to come, each with its stage and position.
        reads = defaultdict(list)
        for number, (_, operands, _) in enumerate(stages):
            for position, x in enumerate(operands):
                if isinstance(x, Read):
                    reads[self._home(x.array).slot].append((number, position, x))
        postponed = []
        for number, (stage, operands, writes) in enumerate(stages):
            targets = [write.view for write in writes]
            inner = self._inner_schedule(stage, operands, targets)
            for i, write in enumerate(writes):
                if self._spoils(write, reads[write.whole.slot], number, inner):
                    targets[i] = self._temporaries.new(write.whole.dtype, targets[i].shape)
                    postponed.append((targets[i], write.view))
            self._emit_stage(stage, operands, writes, targets)
        for spare, view in postponed:
            self._copy(spare, view)
            self._temporaries.release(spare)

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
        node = lowering.steps[cell.step].node
        read = lowering.operands[node.options] if node.kind is Kind.OPERAND else None
        if not (isinstance(read, Read) and read.map):
            return False
        return self._home(read.array) is self._target(cell) and read.map.same_as(cell.region)

    def _spoils(
        self, write: _Write, reads: list[tuple[int, int, Read]], number: int, inner: Schedule
    ) -> bool:
        """Whether a write of stage `number` could change elements that are still to be read."""
        region = write.cell.region
        for stage, position, (array, map) in reads:
            if stage < number:
                continue
            if map is None or self._home(array) is not write.whole:
                return True
            is_in_step = stage == number and position in inner.in_place and len(inner.loops) == 1
            if not ((is_in_step and map.same_as(region)) or map.is_apart_from(region)):
                return True
        return False

    def _argument(self, operand: Any) -> Any:
        """One of a `Lowering`'s operands, as a schedule has it."""
        if isinstance(operand, Lengths):
            return View(UINT8.dtype, operand.shape, (0,) * len(operand.shape))
        if not isinstance(operand, Read):
            return self._schedule.arguments[operand]
        home = self._home(operand.array)
        return operand.map.view(home, operand.map.lengths) if operand.map else home

    def _inner_schedule(self, stage: Any, operands: list[Any], targets: list[View]) -> Schedule:
        """The loops of one stage. The steps of an iteration have the same ones."""
        arguments = _renumbered([self._argument(x) for x in operands])
        outs = [view._replace(slot=-1) for view in targets]
        key = stage, *map(_concrete, arguments), *map(_concrete, outs)
        inner = self._inner.get(key)
        if inner is None or (inner.arguments, inner.outs) != (arguments, outs):
            inner = self._inner[key] = Schedule(self._schedule.name, arguments, outs)
            stage.build(inner, ())
        return inner

    def _emit_stage(
        self, stage: Stage, operands: list[Any], writes: list[_Write], targets: list[View]
    ) -> None:
        inner = self._inner_schedule(stage, operands, targets)
        reads = {i: x for i, x in enumerate(operands) if isinstance(x, Read)}
        slots = {i: self._home(x.array).slot for i, x in reads.items()}
        slots |= {own.slot: view.slot for own, view in zip(inner.results, targets, strict=True)}
        numbers = tuple(x if isinstance(x, int) else 0 for x in operands)
        # Equal stages share their numbers, but each draws random bits of its own.
        draws = any(node.kind is Kind.APPLY and is_random(node.options) for node, _ in stage.steps)
        known = {} if draws else self._host_values

        def host_value(view: View, compute: Any) -> View:
            if (compute, numbers) not in known:
                pick = itemgetter(*numbers, 0) if self._schedule.arguments and numbers else tuple
                known[compute, numbers] = self._host_value(view, compute, inner.derive, pick)
            return known[compute, numbers]

        splice(self._schedule, inner, slots, self._temporaries, host_value)
        if not self._in_place:
            self._in_place.append(self._out_of_step(reads, writes, inner))
        else:
            self._in_place.append(set())

    def _out_of_step(
        self, reads: dict[int, Read], writes: list[_Write], inner: Schedule
    ) -> set[int]:
        """The operands that a stage reads at other places than it writes its results."""
        arguments, results = self._schedule.arguments, self._schedule.results
        if not all(
            any(w.whole is x for x in results) and w.cell.region.is_identity(w.whole.shape)
            for w in writes
        ):
            return set(range(len(arguments)))
        moved = set()
        for position, (array, map) in reads.items():
            home = self._home(array)
            is_plain = map and map.keeps_axes() and map.covers(array.shape)
            if not (is_plain and position in inner.in_place and home is arguments[home.slot]):
                moved.add(home.slot)
        return moved

    def _host_value(self, view: View, compute: Any, derive: Any, pick: Any) -> View:
        """`pick` gives an inner schedule's arguments from those of the call."""
        if derive:
            return self._schedule.host_value(view, lambda args: compute(derive(pick(args))))
        return self._schedule.host_value(view, lambda args: compute(pick(args)))

    def _copy(self, source: View, target: View) -> None:
        if source is not target:
            inner = Schedule(self._schedule.name, _renumbered([source]), None)
            COPY.add_step(inner, inner.arguments, (), [target._replace(slot=1)])
            slots = {0: source.slot, 1: target.slot}
            splice(self._schedule, inner, slots, self._temporaries, self._schedule.host_value)
            self._in_place.append(set())

    def _emit_opaque(self, array: Opaque) -> None:
        node, given = array.node, list(map(self._opaque_argument, array.inputs))
        inner = Schedule(node.operation.name, _renumbered(given), None)
        with naming(node.name):
            node.operation.build(inner, node.options)
        slots = {i: x.slot for i, x in enumerate(given) if isinstance(x, View)}
        for result, view in zip(array.results, inner.results, strict=True):
            home = self._homes.get(result)
            if home is None or (home.dtype, home.steps(0)) != (view.dtype, view.steps(0)):
                self._homes[result] = home = self._temporaries.take(view)
            slots[view.slot] = home.slot
        pick = partial(checks.host_inputs, self._nodes, node)
        host_value = partial(self._host_value, derive=inner.derive, pick=pick)
        splice(self._schedule, inner, slots, self._temporaries, host_value)
        self._schedule.raw_results |= inner.raw_results
        if inner.checks:
            self._schedule.checks.append(
                checks.check_of(self._nodes, node, inner.derive, inner.checks)
            )

    def _opaque_argument(self, x: Any) -> Any:
        if isinstance(x, Viewed):
            return x.map.view(self._home(x.inputs[0]), x.shape)
        if isinstance(x, Node):
            return x.options[1] if x.kind is Kind.LITERAL else self._schedule.arguments[x.options]
        return x and self._home(x)


def _written(view: View, value: Array) -> View:
    """An operand that a result is written into."""
    if view.dtype.name != value.dtype.name:
        raise FastopsTypeError(f"an array of {view.dtype} cannot take a result of {value.dtype}")
    if view.shape != value.shape:
        raise FastopsValueError(f"an array of shape {view.shape} cannot take one of {value.shape}")
    if overlaps_itself(view):
        raise FastopsValueError(
            f"elements of an array that is written share memory (strides {view.strides}); copy it"
        )
    return view


def _renumbered(arguments: Arguments) -> list[Any]:
    return [x._replace(slot=i) if isinstance(x, View) else x for i, x in enumerate(arguments)]


def _concrete(x: Any) -> Any:
    if not isinstance(x, View):
        return x
    return x.dtype, *map(value_of, (x.offset, *x.shape, *x.strides))
