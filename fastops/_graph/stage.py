"""A stage: the steps that one trace computes together. Equal stages share their kernels."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from fastops._dispatch.elementwise import Elementwise, Wanted, lift, make_results
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Options, is_random
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import naming
from fastops._formats.scalars import Format
from fastops._graph.branches import Branches
from fastops._graph.nodes import AxisOf, Kind, Node
from fastops._trace.derived import reshaped
from fastops._trace.trace import Trace, Traced, combine


class Step(NamedTuple):
    """A node whose inputs are earlier steps of the same stage.

    All arrays of a stage are laid along the axes of one loop. A rule may depend on an input's
    original rank, so `ranks` has that rank for each input, or None for a Python number.

    A stage has no views of its operands. A BROADCAST, RESHAPE or TRANSPOSE step takes its shape
    from its second input, if it has one. The options of a TRANSPOSE give the new place of each
    axis, counted from the last.
    """

    node: Node
    ranks: tuple[int | None, ...] = ()


class Stage(Elementwise):
    """Gives the values of the steps that are its `outputs`."""

    def __init__(self, name: str, steps: tuple[Step, ...], outputs: tuple[int, ...]) -> None:
        super().__init__(name, self.run_traced)
        self.steps, self.outputs = steps, outputs
        self.is_random = any(x.kind is Kind.APPLY and is_random(x.options) for x, _ in steps)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return stage_of, (self.name, self.steps, self.outputs)

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        values: list[Any] = []
        branches = Branches([node for node, _ in self.steps], self.outputs)
        for node, ranks in self.steps:
            inputs: list[Any] = [None if i is None else values[i] for i in node.inputs]
            for i, rank in enumerate(ranks):
                if rank is not None and inputs[i].ndim != rank:
                    inputs[i] = replace(inputs[i], ndim=rank)
            trace.location = node.location
            with naming(node.name):
                values.append(
                    args[node.options]
                    if node.kind is Kind.OPERAND
                    else _traced(trace, node, inputs)
                )
            values[-1] = branches.chosen(len(values) - 1, values)
        results = tuple(values[i] for i in self.outputs)
        return results if len(results) > 1 else results[0]

    def result_views(
        self, schedule: Schedule, wanted: list[Wanted], options: Options
    ) -> list[View]:
        """Where the graph's planner passes `outs`, each result is broadcast to its out's shape."""
        if schedule.outs is not None:
            wanted = [
                x._replace(shape=out.shape) for x, out in zip(wanted, schedule.outs, strict=True)
            ]
            wanted = [x._replace(order=list(range(len(x.shape)))) for x in wanted]
        return make_results(schedule, wanted)

    def only(self, results: Any, args: Arguments) -> tuple[Elementwise, Arguments]:
        steps, outputs, positions = extracted(self.steps, [self.outputs[i] for i in results])
        return stage_of(self.name, steps, outputs), tuple(args[i] for i in positions)


def _traced(trace: Trace, node: Node, inputs: list[Any]) -> Any:
    kind = node.kind
    if kind is Kind.APPLY:
        return node.operation.run_traced(trace, inputs, node.options, None)
    if kind in (Kind.LITERAL, Kind.CONSTANT):
        return lift(trace, node.number)
    if kind is Kind.ITEM:
        return inputs[0][node.options]
    x: Traced = inputs[0]
    trace.current = node.name
    if kind is Kind.BROADCAST:
        return combine(x.format, x.value, *inputs)
    if kind is Kind.TRANSPOSE:
        places = enumerate(node.options, -len(node.options))
        return x.spread(inputs[1], {axis: (place, 1) for axis, place in places})
    assert kind is Kind.RESHAPE
    like = inputs[-1].extent
    return reshaped(x, [(like, n.axis) if type(n) is AxisOf else n for n in node.options])


def extracted(
    steps: Any, outputs: list[int]
) -> tuple[tuple[Step, ...], tuple[int, ...], list[int]]:
    """The steps that some outputs need, numbered afresh so that equal stages come out equal.

    Returns those steps, the outputs among them, and the old position of each of their operands.
    """
    numbers: dict[int | None, Any] = {None: None}
    found: list[Step] = []
    positions: list[int] = []
    pending = outputs[::-1]
    while pending:
        if pending[-1] in numbers:
            pending.pop()
            continue
        node, ranks = steps[pending[-1]]
        if missing := [i for i in node.inputs if i not in numbers]:
            pending += reversed(missing)
            continue
        options = node.options
        if node.kind is Kind.OPERAND:
            positions.append(options)
            options = len(positions) - 1
        inputs = tuple(numbers[i] for i in node.inputs)
        numbers[pending.pop()] = len(found)
        found.append(Step(Node(node.kind, inputs, options, node.operation, node.location), ranks))
    return tuple(found), tuple(numbers[i] for i in outputs), positions


@lru_cache(1024)
def stage_of(name: str, steps: tuple[Step, ...], outputs: tuple[int, ...]) -> Stage:
    """Equal stages are one object, which keeps their kernels."""
    return Stage(name, steps, outputs)
