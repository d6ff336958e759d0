"""Elementwise operations: trace a function once per set of types, then lay it over any shapes."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastops._dispatch.independence import is_independent
from fastops._dispatch.layout import View, group_by_shape, order_of_copy, order_of_result
from fastops._dispatch.nest_programs import NestPrograms
from fastops._dispatch.nests import schedule_nests
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._dispatch.sources import Sources, count_arrays_read, fits_kernel
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.program import Port, Program
from fastops._lowering.memory import store, stored_lane
from fastops._trace.trace import (
    Scalar,
    Trace,
    Traced,
)


class _Typed(NamedTuple):
    """All that a trace knows of an array."""

    dtype: np.dtype[Any]
    ndim: int


class Wanted(NamedTuple):
    """A result that is yet to be made. `order` lists its axes from the outermost."""

    dtype: np.dtype[Any]
    shape: Shape
    order: list[int]


def make_results(schedule: Schedule, wanted: list[Wanted]) -> list[View]:
    if schedule.outs is not None and len(schedule.outs) != len(wanted):
        raise FastopsValueError(
            f"out has {len(schedule.outs)} arrays, but there are {len(wanted)} results"
        )
    return [schedule.result(*result) for result in wanted]


class _Lowered:
    """A finished trace. Results that have one shape share a program."""

    def __init__(self, trace: Trace, results: list[Traced], several: bool) -> None:
        self.trace, self.results, self.several = trace, results, several
        self.program = lru_cache(64)(self._program)
        self.nests = NestPrograms(trace.name)

    def _program(self, outputs: tuple[tuple[int, bool], ...]) -> Program:
        stored = []
        for index, swapped in outputs:
            result = self.results[index]
            port = Port(stored_lane(result.format))
            stored.append((store(result.value, result.format, swapped), port))
        return Program(self.trace.name, stored)

    def schedule(self, sources: Sources, targets: list[View]) -> set[int]:
        """Add the loops that fill the targets.

        Returns the slots that cannot share memory with a target, since their elements are read at
        other positions than the one being written.
        """
        if self.trace.derived:
            sources.schedule.is_independent = partial(
                is_independent, sources, self.trace.derived, self.results
            )
            results, targets = [*self.results], [*targets]
            for flag, message in self.trace.faults:
                results.append(flag)
                targets.append(sources.schedule.temporary(flag.dtype, ()))
                sources.schedule.faults.append((targets[-1].slot, message))
            return schedule_nests(sources, self.nests, self.trace.derived, results, targets)
        moved = set()
        for members in group_by_shape(targets):
            moved |= self._map(sources, members, targets)
        return moved

    def _map(self, sources: Sources, members: list[int], targets: list[View]) -> set[int]:
        """Fill targets of one shape, in one kernel unless they need too many arrays."""
        program = self.program(tuple((i, not targets[i].dtype.isnative) for i in members))
        half = len(members) // 2
        if half and not fits_kernel(program, count_arrays_read(program)):
            moved = self._map(sources, members[:half], targets)
            return moved | self._map(sources, members[half:], targets)
        return sources.map(program, targets[members[0]].shape, [targets[i] for i in members])


def lift(trace: Trace, given: Any) -> Traced | Scalar | None:
    """An operand of a rule as a traced one. It may also be a Python number or a NumPy scalar."""
    if isinstance(given, Scalar) and given.kind is bool:
        return given.as_array()
    if given is None or isinstance(given, Traced | Scalar):
        return given
    if type(given) in (int, float):
        return Scalar(trace, type(given), literal=given)
    return trace.constant(given)


class Elementwise(Operation):
    """An operation that `rule(*operands, *options)` defines on traced values. Operands after the
    first `required` may be None.
    """

    def __init__(self, name: str, rule: Callable[..., Any], required: int = 1) -> None:
        super().__init__(name)
        self.rule = rule
        self.required = required

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        """`into` is the format of the caller's `out`, for operations that convert to it."""
        if any(arg is None for arg in args[: self.required]):
            raise FastopsTypeError("an operand is None; pass an array or a number")
        trace.current = self.name + trace.location
        return self.rule(*(lift(trace, arg) for arg in args), *options)

    def result_shape(self, shape: Shape, out: View | None) -> Shape:
        return shape

    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return order_of_result(views, rank)

    def operand_views(self, schedule: Schedule, options: Options) -> Arguments:
        """What the rule is traced on: the call's arguments, or views of them."""
        return schedule.arguments

    def result_views(
        self, schedule: Schedule, wanted: list[Wanted], options: Options
    ) -> list[View]:
        """Make the call's results, and give the view that each traced result is written to."""
        return make_results(schedule, wanted)

    def build(self, schedule: Schedule, options: Options) -> None:
        args, outs = self.operand_views(schedule, options), schedule.outs
        lowered = _lowered(self, _types(args), options, format_of(outs[0].dtype) if outs else None)
        trace = lowered.trace
        schedule.derive = trace.derive if trace.steps else None
        schedule.checks = [*trace.value_checks]
        schedule.finish = tuple if lowered.several else None

        sources = Sources(schedule, args)
        for extent, name in trace.extents.items():
            with naming(name):
                sources.shape_of(extent)
        for name, check in trace.shape_checks:
            with naming(name):
                if of_values := check(sources.shape_of):
                    schedule.checks.append(of_values)

        wanted = []
        for i, result in enumerate(lowered.results):
            out = outs[i] if outs and i < len(outs) else None
            shape = self.result_shape(sources.shape_of(result.extent), out)
            order = self.result_order(sources.views(result.extent), len(shape), options)
            wanted.append(Wanted(result.dtype, shape, order))
        moved = lowered.schedule(sources, self.result_views(schedule, wanted, options))
        schedule.in_place = set(range(len(args))) - moved

    def add_step(
        self, schedule: Schedule, args: Sequence[View], options: Options, targets: list[View]
    ) -> None:
        """Compute the rule's results as part of another operation, which has checked the call."""
        _lowered(self, _types(args), options, None).schedule(Sources(schedule, args), targets)


class Conversion(Elementwise):
    """An operation whose result is laid out as `astype` would lay out its first operand."""

    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return order_of_copy(views[0]) if views else []


def _types(args: Arguments) -> tuple[Any, ...]:
    return tuple(_Typed(a.dtype, len(a.shape)) if isinstance(a, View) else a for a in args)


@lru_cache(1024)
def _lowered(
    operation: Elementwise, types: tuple[Any, ...], options: Options, into: Format | None
) -> _Lowered:
    trace = Trace(operation.name, len(types))
    args: list[Any] = []
    for position, kind in enumerate(types):
        if isinstance(kind, _Typed):
            args.append(trace.array(position, *kind))
        else:
            args.append(kind and Scalar(trace, kind, position))
    returned = operation.run_traced(trace, args, options, into)
    several = isinstance(returned, tuple)
    results = [
        x.as_array() if isinstance(x, Scalar) else x for x in (returned if several else [returned])
    ]
    return _Lowered(trace, results, several)
