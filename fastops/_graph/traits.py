"""What the planner must know of an operation, read off one trace of its rule.

An operation therefore declares nothing to become a node, and cannot declare anything wrongly.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fastops._dispatch.elementwise import Elementwise, lift
from fastops._dispatch.layout import broadcast, dense
from fastops._dispatch.operation import Operation, Options, is_random
from fastops._dispatch.schedule import Schedule
from fastops._dispatch.sources import Sources
from fastops._graph.nodes import ArrayType
from fastops._ir.program import inputs_of
from fastops._ir.values import Value
from fastops._ops.take import Take
from fastops._trace.derived import Reduced
from fastops._trace.tables import Length
from fastops._trace.trace import HostValue, Scalar, Source, Trace, Traced, plain_axes

# The cost of these primitives, in additions of the same width.
_SLOW_PRIMITIVES = {"div": 12, "sqrt": 16, "look_up": 16, "call": 60, "fold": 200}
_FREE_PRIMITIVES = ("input", "const", "view", "number", "either", "after")


def cost_of(roots: Sequence[Value], known: Sequence[Value] = ()) -> int:
    """The work for one element, beyond the `known` values, as the bytes of the lanes computed.

    Neither rare branches nor the expansions of a native instruction count.
    """
    seen = set(known)
    pending, cost = [root for root in roots if root not in seen], 0
    while pending:
        value = pending.pop()
        if value.op not in _FREE_PRIMITIVES:
            cost += value.lane.size * _SLOW_PRIMITIVES.get(value.op, 1)
        args = value.args
        if value.op == "either":
            args = args[:1]
        elif value.op == "rarely":
            args = args[::2]
        pending += {arg for arg in args if arg not in seen}
        seen.update(args)
    return cost


class Traits:
    """An operation that is written as a rule on traced values, for operands of given types.

    `types` has a dtype and a rank for an array, `int` or `float` for a number, or else None.
    """

    def __init__(self, operation: Elementwise, options: Options, types: tuple[Any, ...]) -> None:
        self.trace = trace = Trace(operation.name, len(types))
        args = [
            trace.array(i, *kind) if type(kind) is tuple else kind and Scalar(trace, kind, i)
            for i, kind in enumerate(types)
        ]
        returned = operation.run_traced(trace, args, options, None)
        self.several = isinstance(returned, tuple)
        lifted: list[Any] = [lift(trace, x) for x in (returned if self.several else [returned])]
        self.results: list[Traced] = [x.as_array() if isinstance(x, Scalar) else x for x in lifted]
        self.is_random = is_random(options)
        # The axes of its reductions, if it has any.
        self.reduced_axes = frozenset(
            axis for x in trace.derived if isinstance(x, Reduced) for axis in x.axes
        )

        values = [x.value for x in self.results] + [x.value for x in trace.derived]
        inputs = {found for value in values for found in inputs_of(value)}
        self.sources = sources = {source for source, _ in inputs}
        # The operands that are read at computed indices or as codes, and so must lie in memory.
        whole = (source.origin for source, port in inputs if source.table or port.is_coded)
        self.tables = frozenset(origin for origin in whole if type(origin) is int)
        # How many scalar ports a kernel needs for the operation.
        self.number_ports = sum(not x.axes and type(x.origin) is not int for x in sources)

        ranks = {i: kind[1] for i, kind in enumerate(types) if type(kind) is tuple}
        self._broadcast = [i for i, ndim in ranks.items() if ndim and i not in self.tables]
        depends_on_shapes = trace.shape_checks and not isinstance(operation, Take)
        # Each element of a pointwise result follows from one element of each broadcast operand.
        self.is_pointwise = (
            not (trace.derived or depends_on_shapes or self.is_random)
            and all(_is_in_place(source, ranks) for source in sources)
            and all(x.extent.issuperset(self._broadcast) for x in self.results)
        )

        self.cost = cost_of([value.loose for value in values])

    def result_types(self, types: Sequence[Any]) -> Any:
        """The type of the node, for inputs of these types. It raises if their shapes do not fit."""
        if self.is_pointwise:
            shapes = [types[i].shape for i in self._broadcast]
            alike = all(shape == shapes[0] for shape in shapes[1:])
            shape = shapes[0] if shapes and alike else broadcast(shapes)
            found = tuple(ArrayType(x.dtype, shape) for x in self.results)
        else:
            schedule = scratch_schedule(self.trace.name, types)
            shape_of = Sources(schedule, schedule.arguments).shape_of
            for extent in self.trace.extents:
                shape_of(extent)
            for _, check in self.trace.shape_checks:
                check(shape_of)
            found = tuple(ArrayType(x.dtype, shape_of(x.extent)) for x in self.results)
        return found if self.several else found[0]


def _is_in_place(source: Source, ranks: dict[int, int]) -> bool:
    """Whether reading this source leaves an element independent of its position."""
    if type(source.origin) is int:
        return source.table or source.axes == plain_axes(ranks[source.origin])
    return isinstance(source.origin, HostValue | Length) and not source.axes


def scratch_schedule(name: str, types: Sequence[Any]) -> Schedule:
    """The schedule of a call on arrays of these types in C order, to learn its results from."""
    arguments = [
        dense(*kind)._replace(slot=i) if type(kind) is ArrayType else kind
        for i, kind in enumerate(types)
    ]
    return Schedule(name, arguments, None)


_traits = lru_cache(4096)(Traits)


def traits_of(operation: Operation, options: Options, types: Sequence[Any]) -> Traits | None:
    """An operation's traits, or None if it builds its own loops and so cannot share a kernel."""
    if not isinstance(operation, Elementwise):
        return None
    ranks = tuple((x.dtype, len(x.shape)) if type(x) is ArrayType else x for x in types)
    return _traits(operation, options, ranks)
