"""The operation that a recorded graph stands for. It is lowered only when a kernel is missing."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastops._dispatch.elementwise import Elementwise, Wanted, make_results
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import naming
from fastops._formats.scalars import Format
from fastops._fusion import indexes
from fastops._fusion.containers import rebuilt
from fastops._fusion.flattening import Flat, Pieces, Value, flatten, leaves, needed
from fastops._fusion.graph import (
    CONSTANT,
    ITEM,
    LITERAL,
    OPERAND,
    Graph,
    Node,
    constant_value,
    name_of,
)
from fastops._trace.trace import Trace

_MAX_GRAPHS = 1024


class Replay(Elementwise):
    """A flat graph. With several results it returns a tuple, or the containers in its options."""

    def __init__(self, name: str, flat: Flat) -> None:
        super().__init__(name, self.evaluate)
        self.flat = flat
        self.pieces = [leaf for result in flat.results for leaf in leaves(result)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return replay, (self.name, self.flat)

    def evaluate(self, args: Arguments, apply: Any) -> tuple[Any, ...]:
        """The pieces of the results. `apply(node, inputs)` runs one operation."""
        values: list[Any] = []
        for node in self.flat.nodes:
            step, options = node[:2]
            inputs: Arguments = tuple(i if i is None else values[i] for i in node[3:])
            if step == OPERAND:
                values.append(args[options])
            elif step == LITERAL:
                values.append(options[0])
            elif step == CONSTANT:
                values.append(constant_value(options))
            else:
                with naming(name_of(node)):
                    values.append(inputs[0][options] if step == ITEM else apply(node, inputs))
        return tuple(values[place] for place in self.pieces)

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        def apply(node: Node, inputs: Arguments) -> Any:
            trace.location = node[2]
            return node[0].run_traced(trace, inputs, node[1], None)

        results = self.evaluate(args, apply)
        return results if len(results) > 1 else results[0]

    def only(self, results: Sequence[int], args: Arguments) -> tuple[Operation, tuple[Any, ...]]:
        """Each piece counts as a result here, and `args` must hold the windows too."""
        places = tuple(self.pieces[i] for i in results)
        nodes = needed(self.flat.nodes, places)
        used = {node[1] for node in nodes if node[0] == OPERAND}
        kept = tuple(arg if position in used else None for position, arg in enumerate(args))
        return replay(self.name, Flat(nodes, places)), kept

    def with_windows(self, args: Arguments, indexed: Any) -> list[Any]:
        extended = list(args)
        for position, index in self.flat.windows:
            extended.append(indexed(extended[position], index))
        return extended

    def operand_views(self, schedule: Schedule, options: Options) -> Arguments:
        return self.with_windows(schedule.arguments, indexes.indexed)

    def result_views(
        self, schedule: Schedule, wanted: list[Wanted], options: Options
    ) -> list[View]:
        pieces = dict(zip(self.pieces, wanted, strict=True))

        def whole(value: Value) -> Wanted:
            if not isinstance(value, Pieces):
                return pieces[value]
            parts = [whole(part) for part in value.parts]
            shape = list(parts[0].shape)
            shape[value.axis] = sum(part.shape[value.axis] for part in parts)
            return Wanted(parts[0].dtype, tuple(shape), list(range(len(shape))))

        def cut(value: Value, view: View) -> Iterator[View]:
            if not isinstance(value, Pieces):
                yield view
                return
            start = 0
            for part in value.parts:
                stop = start + whole(part).shape[value.axis]
                yield from cut(part, view.cut(len(view.shape) + value.axis, start, stop))
                start = stop

        results = self.flat.results
        views = make_results(schedule, list(map(whole, results)))
        return [piece for pair in zip(results, views, strict=True) for piece in cut(*pair)]

    def build(self, schedule: Schedule, options: Options) -> None:
        super().build(schedule, ())
        results, windows = self.flat.results, self.flat.windows
        several = tuple if len(results) > 1 else None
        schedule.finish = partial(rebuilt, options[0]) if options else several
        # A piece or a window may be another element than the one at its place in the whole.
        if len(self.pieces) > len(results):
            schedule.in_place = set()
        schedule.in_place -= {position for position, _ in windows}
        if windows and (schedule.derive or schedule.checks):
            derive = schedule.derive or list
            schedule.derive = lambda args: derive(self.with_windows(args, _host_window))


def _host_window(array: Any, index: indexes.Access) -> Any:
    """For the checks of values, which pass over arrays that are not on the host."""
    return indexes.applied(array, index) if isinstance(array, np.ndarray) else None


@lru_cache(_MAX_GRAPHS)
def replay(name: str, flat: Flat) -> Replay:
    return Replay(name, flat)


class Reshaping(Operation):
    """A graph with indexing or concatenation, which is flattened once its shapes are known."""

    def __init__(self, name: str, nodes: tuple[Node, ...], results: tuple[int, ...]) -> None:
        super().__init__(name)
        self._nodes, self._results = nodes, results

    def flattened(self, views: Arguments) -> Replay:
        return replay(self.name, flatten(Graph(list(self._nodes), list(views)), self._results))

    def build(self, schedule: Schedule, options: Options) -> None:
        self.flattened(schedule.arguments).build(schedule, options)


@lru_cache(_MAX_GRAPHS)
def operation_of(
    name: str, nodes: tuple[Node, ...], results: tuple[int, ...], reshapes: bool
) -> Replay | Reshaping:
    return Reshaping(name, nodes, results) if reshapes else replay(name, Flat(nodes, results))
