"""The operation that a graph stands for. It is planned only when a call finds no launch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fastops import _settings
from fastops._backends import registry
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import run
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import naming
from fastops._formats.scalars import INT64
from fastops._graph import checks
from fastops._graph.nodes import Kind, Node, Result, live_nodes
from fastops._graph.planner import Planner
from fastops._graph.simplify import Simplifier
from fastops._graph.traits import traits_of
from fastops._ops import take

# A larger graph is planned for one layout, which is several times as quick as for any lengths.
_MAX_NODES_OF_ANY_LENGTH = 600


class GraphOperation(Operation):
    """A graph as an operation. It takes the graph's operands, and returns the results that are new
    arrays.

    It may be given one option: a hashable function that makes the return value from their list.
    """

    def __init__(self, name: str, nodes: tuple[Node, ...], results: tuple[Result, ...]) -> None:
        super().__init__(name)
        self.nodes, self.results = nodes, results
        self.live = live_nodes(nodes, [result.node for result in results])
        self.written = tuple(result.into for result in results if result.into is not None)
        self._lacks_seed = any(
            x.kind is Kind.APPLY and x.operation.lacks_seed(x.inputs, x.options) for x in nodes
        )

    def lacks_seed(self, args: Sequence[Any], options: Options) -> bool:
        return self._lacks_seed

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operation_of, (self.name, self.nodes, self.results)

    def build(self, schedule: Schedule, options: Options) -> None:
        if len(self.live) > _MAX_NODES_OF_ANY_LENGTH:
            schedule.arguments = [_pinned(x) for x in schedule.arguments]
        simplified = Simplifier(self.nodes, self.live, schedule.arguments)
        self._add_checks(schedule, simplified.types)
        schedule.written = self.written
        Planner(schedule, self.nodes, simplified, self.results).emit()
        if options:
            schedule.finish = options[0]
        elif len(schedule.results) != 1:
            schedule.finish = tuple

    def _add_checks(self, schedule: Schedule, types: dict[Any, Any]) -> None:
        lookups = []
        for number in self.live:
            node = self.nodes[number]
            if node.kind is not Kind.APPLY:
                continue
            given = [types[i] for i in node.inputs]
            traits = traits_of(node.operation, node.options, given)
            if traits and (trace := traits.trace).value_checks:
                derive = trace.derive if trace.steps else None
                schedule.checks.append(
                    checks.check_of(self.nodes, node, derive, trace.value_checks)
                )
            if node.operation is take.TAKE:
                indices = given[1] if isinstance(given[1], tuple) else (INT64.dtype, ())
                with naming(node.name):
                    if take.needs_check(given[0].shape, *indices):
                        lookups.append(node)
        if lookups:
            schedule.checks.append(_IndexCheck(self, lookups, len(schedule.arguments)))


class _IndexCheck:
    """Checks the indices of a graph's look-ups on the host, by running a second graph that finds
    the farthest index of each.
    """

    def __init__(self, operation: GraphOperation, lookups: list[Node], count: int) -> None:
        self._count = count  # the number of operands; derived numbers may follow them in a call
        self._names = [node.name for node in lookups]
        # The second graph needs no check itself: its look-ups clamp, and the error of the earliest
        # look-up is raised.
        nodes = [
            node._replace(operation=take.TAKE_UNCHECKED) if node.operation is take.TAKE else node
            for node in operation.nodes
        ]
        results: list[Result] = []
        for node in lookups:
            nodes.append(Node(Kind.APPLY, node.inputs[:2], (), take.FARTHEST))
            found = len(nodes) - 1
            nodes += (Node(Kind.ITEM, (found,), item) for item in range(2))
            results += (Result(found + 1 + item) for item in range(2))
        self._farthest = operation_of(operation.name, tuple(nodes), tuple(results))

    def __call__(self, numbers: Arguments) -> None:
        args = numbers[: self._count]
        if any(operands.on_device(x) or isinstance(x, operands.Spec) for x in args):
            return
        request = Request(self._farthest, tuple(args), (), None, registry.HOST, _settings.current())
        found = run(request)
        for i, name in enumerate(self._names):
            with naming(name):
                take.check_farthest(*found[2 * i : 2 * i + 2])


def _pinned(argument: Any) -> Any:
    if not isinstance(argument, View):
        return argument
    shape, strides = (tuple(map(int, sizes)) for sizes in (argument.shape, argument.strides))
    return argument._replace(shape=shape, strides=strides)


@lru_cache(1024)
def operation_of(name: str, nodes: tuple[Node, ...], results: tuple[Result, ...]) -> GraphOperation:
    """Equal graphs give the same operation object, so that they share cached launches."""
    return GraphOperation(name, nodes, results)
