"""Plans the loops of a scan, a moving window or a product. `_ir/sweeps.py` defines their order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastops._dispatch.layout import View, order_of_copy
from fastops._dispatch.passes import row_loop
from fastops._dispatch.schedule import MAX_ARRAYS
from fastops._dispatch.sources import Sources
from fastops._ir.loop import Loop, Shape
from fastops._ir.program import Port, Program, inputs_of, read, substitute
from fastops._ir.reductions import Reducer, reduce_row, runs_across
from fastops._ir.sizes import ceil_div
from fastops._ir.sweeps import (
    BLOCK,
    GAP,
    MOST_REACH,
    REACH,
    Carried,
    Kind,
    Monoid,
    State,
    Sweep,
    lanes_of,
    stored_state,
)
from fastops._ir.values import U64, Value
from fastops._lowering.memory import store
from fastops._trace.swept import Swept
from fastops._trace.trace import plain_axes

# Rows are cut into runs if they are too few to keep a machine busy. That takes a second pass.
_RUN, _ENOUGH_ROWS = 16384, 256
# The thresholds for rows that lie side by side. Such rows share vectors, so more of them are needed
# to keep a machine busy.
_RUN_ACROSS, _ENOUGH_ROWS_ACROSS = 256, 2048
# With fewer elements than this, one pass is quicker than sharing the rows out in runs.
_LEAST_SHARED = 1 << 17
_OWN_PORTS = 12  # at most this many of a kernel's arrays hold carried states and numbers


@dataclass(frozen=True)
class _Stored:
    """The source of one part of the terms, where those are the states of an earlier loop."""

    part: int


@dataclass(frozen=True)
class _Number:
    """The source of one of `Swept.numbers`."""

    place: int


class _Rows(NamedTuple):
    """What a loop sweeps over, with the swept axis last. `views` has one for each source."""

    shape: Shape
    views: Mapping[Any, View]
    terms: State | None  # None if they are stored states


def fits_sweep(values: Sequence[Value]) -> bool:
    """Whether a sweep's kernel can compute these values, which it does element by element."""
    program = Program("", [(value, Port(value.lane)) for value in values])
    in_blocks = any(block > 1 for source in program.sources for _, block in source.axes)
    plain = all(port.role in ("array", "counter", "table") for port in program.ports)
    few = len(program.ports) <= MAX_ARRAYS - _OWN_PORTS
    return plain and few and program.group == 1 and not in_blocks


def reads_in_place(value: Value, x: Swept, rank: int) -> bool:
    """Whether a value reads the sweep's result, and only the element at its own position."""
    reads = [source for source, _ in inputs_of(value) if source.origin is x]
    return bool(reads) and all(s.axes == plain_axes(rank) and not s.table for s in reads)


def _blocks_in_gap(window: int) -> int:
    return window // BLOCK - 1 if window > MOST_REACH else 0


def window_period(window: int) -> int:
    """The period of a window's order of additions: shifting a row by a multiple of it leaves that
    order the same.
    """
    return BLOCK * window_period(blocks) if (blocks := _blocks_in_gap(window)) else BLOCK


def _number(number: int) -> View:
    """The view that passes `number` to a kernel through a "counter" port, which reads offsets."""
    return View(np.dtype(np.uint8), (), (), offset=number)


@lru_cache(64)
def _merge_program(monoid: Monoid, name: str) -> Program:
    lanes = lanes_of(monoid.empty)
    earlier = stored_state(lanes, lambda part: (0, part))
    merged = monoid.merge(earlier, stored_state(lanes, lambda part: (1, part)))
    return Program(name, [(x.view(x.lane.unsigned), Port(x.lane.unsigned)) for x in merged])


@lru_cache(64)
def _reducing_program(op: Reducer, terms: State, name: str) -> Program:
    totals = [reduce_row(op, term).view(term.lane.unsigned) for term in terms]
    return Program(name, [(total, Port(total.lane)) for total in totals])


def _every(view: View, first: int, step: int, count: int) -> View:
    """`count` elements of the last axis, `step` apart."""
    stride = view.strides[-1]
    shape, strides = (*view.shape[:-1], count), (*view.strides[:-1], step * stride)
    return view._replace(shape=shape, strides=strides, offset=view.offset + first * stride)


class SweepPlanner:
    """Adds the loops of one sweep to a schedule.

    `terms` replace the terms of `x`, and read only stored arrays. `outputs` are the values to
    store, which read stored arrays and `x` at their own position.
    """

    def __init__(self, sources: Sources, x: Swept, terms: State, outputs: State) -> None:
        self._sources, self._schedule, self._x = sources, sources.schedule, x
        self._terms, self._outputs = terms, outputs
        self._shape = sources.shape_of(x.extent)
        kept = [axis for axis in range(len(self._shape)) if axis not in x.axes]
        self._order = [*kept, *x.axes]

    def fill(self, targets: Sequence[View]) -> None:
        """Add the loops that fill `targets`, which has one array for each output."""
        x, rank = self._x, len(self._shape)
        inputs = [source for v in (*self._terms, *self._outputs) for source, _ in inputs_of(v)]
        views: dict[Any, View] = {_Number(i): _number(n) for i, n in enumerate(x.numbers)}
        for source in inputs:
            if source.origin is not x:
                view = self._sources.placed(source, rank)
                views[source] = view.transposed(self._order) if view.shape else view
        rows = _Rows(tuple(self._shape[axis] for axis in self._order), views, self._terms)
        if x.kind == "total":
            self._total(rows, targets)
        elif x.kind == "scan":
            self._scan(rows, [view.transposed(self._order) for view in targets])
        else:
            self._window(rows, x.window, [view.transposed(self._order) for view in targets], True)

    def _finish(self, state: State) -> State:
        numbers = [read(Port(U64, "counter"), _Number(i)) for i in range(len(self._x.numbers))]
        return (store(self._x.finish(state, *numbers), self._x.format),)

    def _with_results(self, results: State) -> State:
        """The outputs, with the sweep's result in place of the array that stood for it."""
        x, (raw,), outputs = self._x, results, []
        for value in self._outputs:
            inputs = {(s, p): raw if s.origin is x else read(p, s) for s, p in inputs_of(value)}
            outputs.append(substitute(value, inputs))
        return tuple(outputs)

    def _program(self, kind: Kind, rows: _Rows, run: int, carries: bool, last: bool) -> Sweep:
        """The program of one loop. Only the `last` loop gives the outputs, and the others store
        their states.
        """
        x, key = self._x, (kind, rows.terms, run, carries, self._outputs if last else None)
        if key not in x.programs:
            monoid = x.monoid if rows.terms else x.monoid.of_states()
            terms = rows.terms or stored_state(lanes_of(monoid.empty), _Stored)
            ends: Any = (self._finish, self._with_results) if last else (tuple, tuple)
            name = self._schedule.name
            x.programs[key] = Sweep(name, kind, monoid, terms, ends[0], ends[1], run, carries)
        return x.programs[key]

    def _loop(self, program: Sweep, rows: _Rows, targets: Sequence[View]) -> Loop:
        views = [rows.views[source] for source in program.sources]
        return row_loop(program, rows.shape, [*views, *targets])

    def _states(self, rows: _Rows, count: int) -> list[View]:
        """New arrays for `count` states in each row, laid out like the rows' largest operand."""
        shape = (*rows.shape[:-1], count)
        arrays = [view for view in rows.views.values() if view.shape and view.slot >= 0]
        order = order_of_copy(max(arrays, key=lambda view: view.size)) if arrays else None
        dtypes = [np.dtype(f"u{part.lane.size}") for part in self._x.monoid.empty]
        return [self._schedule.temporary(dtype, shape, order) for dtype in dtypes]

    def _over_states(self, states: list[View]) -> _Rows:
        return _Rows(states[0].shape, {_Stored(i): view for i, view in enumerate(states)}, None)

    def _run_totals(self, kind: Kind, rows: _Rows, run: int) -> list[View]:
        """Store one state for each run of a row, or for the whole row if `run` is 0."""
        states = self._states(rows, ceil_div(rows.shape[-1], run) if run else 1)
        program = self._program(kind, rows, run, carries=False, last=False)
        self._schedule.loops.append(self._loop(program, rows, states))
        return states

    def _scan(self, rows: _Rows, targets: list[View]) -> None:
        loop = self._loop(self._program("scan", rows, 0, carries=False, last=True), rows, targets)
        if run := _run_length(loop):
            totals = self._totals_for_scan(rows, run)
            self._make_fenwick_tree(totals)
            carried = {Carried(i): view for i, view in enumerate(totals)}
            rows = rows._replace(views={**rows.views, **carried})
            loop = self._loop(self._program("scan", rows, run, True, last=True), rows, targets)
        self._schedule.loops.append(loop)

    def _totals_for_scan(self, rows: _Rows, run: int) -> list[View]:
        """The totals of a scan's runs. Sums and maxima use the faster kernels of reductions.

        Those kernels pair the same elements as a sweep does.
        """
        if not self._x.monoid.reducer:
            return self._run_totals("totals", rows, run)
        program = _reducing_program(self._x.monoid.reducer, self._terms, self._schedule.name)
        *outer, length = rows.shape
        runs, axis = ceil_div(length, run), len(outer)
        # No run reads the last run's total, so it is not computed.
        totals, whole = self._states(rows, runs), runs - 1
        views = []
        for source in program.sources:
            view = rows.views[source]
            view = view._replace(shape=rows.shape, strides=view.steps(axis + 1))
            views.append(view.cut(axis, 0, whole * run).split(axis, run))
        views += [_first_axes(view.cut(axis, 0, whole), axis + 2) for view in totals]
        self._schedule.loops.append(row_loop(program, (*outer, whole, run), views))
        return totals

    def _make_fenwick_tree(self, totals: list[View]) -> None:
        """Turn totals into a Fenwick tree in place, by merging sibling subtrees a level at
        a time.
        """
        program = _merge_program(self._x.monoid, self._schedule.name)
        half, runs = 1, totals[0].shape[-1] - 1  # No run reads a subtree that holds the last run.
        while 2 * half <= runs:
            count = runs // (2 * half)
            earlier = [_every(view, half - 1, 2 * half, count) for view in totals]
            later = [_every(view, 2 * half - 1, 2 * half, count) for view in totals]
            inputs = [(earlier, later)[side][part] for side, part in program.sources]
            self._schedule.map(program, later[0].shape, [*inputs, *later])
            half *= 2

    def _window(self, rows: _Rows, window: int, targets: list[View], last: bool) -> None:
        views, gap = dict(rows.views), 0
        if blocks := _blocks_in_gap(window):
            # The gap's total is itself a window, over the totals of the blocks.
            totals = self._over_states(self._run_totals("blocks", rows, BLOCK))
            gaps, gap = self._states(rows, totals.shape[-1]), blocks * BLOCK
            self._window(totals, blocks, gaps, last=False)
            views |= {Carried(i): view for i, view in enumerate(gaps)}
        views |= {REACH: _number(window - 1 - gap), GAP: _number(gap)}
        block = min(1 << (window.bit_length() - 1), BLOCK)
        program = self._program("window", rows, block, gap > 0, last)
        self._schedule.loops.append(self._loop(program, rows._replace(views=views), targets))

    def _total(self, rows: _Rows, targets: Sequence[View]) -> None:
        """Reduce the axes one at a time, from the last."""
        x, kept = self._x, len(rows.shape) - len(self._x.axes)
        if x.keepdims:
            targets = [_first_axes(view.transposed(self._order), kept) for view in targets]
        while True:
            program = self._program("totals", rows, 0, carries=False, last=True)
            ends = [_first_axes(view, len(rows.shape)) for view in targets]
            loop = self._loop(program, rows, ends)
            run = _run_length(loop)
            if not run and len(rows.shape) == kept + 1:
                self._schedule.loops.append(loop)
                return
            states = self._run_totals("totals", rows, run)
            rank = len(rows.shape) if run else len(rows.shape) - 1
            rows = self._over_states([_first_axes(view, rank) for view in states])


def _first_axes(view: View, rank: int) -> View:
    """The view with `rank` axes, after adding or dropping axes of length 1 at its end."""
    shape, strides = (*view.shape, *[1] * rank), (*view.strides, *[0] * rank)
    return view._replace(shape=shape[:rank], strides=strides[:rank])


def _run_length(loop: Loop) -> int:
    """The length of the runs that the loop's rows should be cut into, or 0."""
    rows, length = math.prod(loop.shape[:-1]), loop.shape[-1]
    run, enough = (_RUN_ACROSS, _ENOUGH_ROWS_ACROSS) if runs_across(loop) else (_RUN, _ENOUGH_ROWS)
    return run if length > 4 * run and rows < enough and rows * length >= _LEAST_SHARED else 0
