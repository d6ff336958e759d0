"""The operation that a recorded graph stands for. It is lowered only when a kernel is missing."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise, Wanted, make_results
from fastops._dispatch.layout import View, dense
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
        super().__init__(name, self._evaluate)
        self._flat = flat
        self._pieces = [leaf for result in flat.results for leaf in leaves(result)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return replay, (self.name, self._flat)

    def _evaluate(self, args: Arguments, apply: Any) -> tuple[Any, ...]:
        """The pieces of the results. `apply(node, inputs)` runs one operation."""
        values: list[Any] = []
        for node in self._flat.nodes:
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
        return tuple(values[place] for place in self._pieces)

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        def apply(node: Node, inputs: Arguments) -> Any:
            trace.location = node[2]
            return node[0].run_traced(trace, inputs, node[1], None)

        results = self._evaluate(args, apply)
        return results if len(results) > 1 else results[0]

    def on_chunks(
        self, args: Arguments, options: Options, dtypes: list[np.dtype[Any]], backend: Any
    ) -> Any:
        """A reduction may cross chunks, so each step is a lazy call of its own."""
        pieces = self._evaluate(
            args, lambda node, inputs: call(node[0], inputs, node[1], None, backend)
        )
        results = tuple(np.asarray(x) if np.isscalar(x) else x for x in pieces)
        return results if len(results) > 1 else results[0]

    def only(self, results: Sequence[int], args: Arguments) -> tuple[Operation, tuple[Any, ...]]:
        """Each piece counts as a result here, and `args` must hold the windows too."""
        places = tuple(self._pieces[i] for i in results)
        nodes = needed(self._flat.nodes, places)
        used = {node[1] for node in nodes if node[0] == OPERAND}
        kept = tuple(arg if position in used else None for position, arg in enumerate(args))
        return replay(self.name, Flat(nodes, places)), kept

    def _with_windows(self, args: Arguments, indexed: Any) -> list[Any]:
        extended = list(args)
        for position, index in self._flat.windows:
            extended.append(indexed(extended[position], index))
        return extended

    def operand_views(self, schedule: Schedule, options: Options) -> Arguments:
        return self._with_windows(schedule.arguments, indexes.indexed)

    def result_views(
        self, schedule: Schedule, wanted: list[Wanted], options: Options
    ) -> list[View]:
        pieces = dict(zip(self._pieces, wanted, strict=True))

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

        results = self._flat.results
        views = make_results(schedule, list(map(whole, results)))
        return [piece for pair in zip(results, views, strict=True) for piece in cut(*pair)]

    def build(self, schedule: Schedule, options: Options) -> None:
        super().build(schedule, ())
        results, windows = self._flat.results, self._flat.windows
        several = tuple if len(results) > 1 else None
        schedule.finish = partial(rebuilt, options[0]) if options else several
        # A piece or a window may be another element than the one at its place in the whole.
        if len(self._pieces) > len(results):
            schedule.in_place = set()
        schedule.in_place -= {position for position, _ in windows}
        if windows and (schedule.derive or schedule.checks):
            derive = schedule.derive or list
            schedule.derive = lambda args: derive(self._with_windows(args, _host_window))

    def lazily(self, args: Arguments, out: Any, backend: Any) -> Any:
        """Call it on dask arrays, whose own indexing and concatenation follow their chunks."""
        from dask.array import concatenate  # with query planning on, NumPy's does not reach it

        inner, args = self.only(range(len(self._pieces)), self._with_windows(args, indexes.applied))
        found = call(inner, args, (), out, backend)
        pieces = dict(zip(self._pieces, found if type(found) is tuple else [found], strict=True))

        def joined(value: Value) -> Any:
            if isinstance(value, Pieces):
                return concatenate([joined(part) for part in value.parts], value.axis)
            return pieces[value]

        results = tuple(map(joined, self._flat.results))
        return results if len(results) > 1 else results[0]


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

    def _flattened(self, views: Arguments) -> Replay:
        return replay(self.name, flatten(Graph(list(self._nodes), list(views)), self._results))

    def build(self, schedule: Schedule, options: Options) -> None:
        self._flattened(schedule.arguments).build(schedule, options)

    def lazily(self, args: Arguments, out: Any, backend: Any) -> Any:
        views = [dense(x.dtype, x.shape) if operands.is_array(x) else x for x in args]
        return self._flattened(views).lazily(args, out, backend)


@lru_cache(_MAX_GRAPHS)
def operation_of(
    name: str, nodes: tuple[Node, ...], results: tuple[int, ...], reshapes: bool
) -> Replay | Reshaping:
    return Reshaping(name, nodes, results) if reshapes else replay(name, Flat(nodes, results))
