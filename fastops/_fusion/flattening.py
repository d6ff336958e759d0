"""Takes indexing and concatenation out of a graph, so that what is left runs in one pass.

An index moves down to the operands: see `windows`. A concatenation moves up, each later step being
applied to each of its *pieces*, until it reaches the results. There each is written to a view.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastops._errors import FastopsTypeError, naming
from fastops._fusion import indexes
from fastops._fusion.graph import (
    DEFAULT_OPTIONS,
    INDEX,
    JOIN,
    Graph,
    Node,
    axis_from_end,
    constant,
    literal,
    name_of,
)
from fastops._fusion.indexes import ALL, Index, Transposition
from fastops._fusion.steps import FILL
from fastops._fusion.windows import Pusher, Window
from fastops._ir.loop import Shape
from fastops._ops.operator_table import OPERATORS
from fastops._ops.take import Take

_MAX_CHANNELS = 4
_MAX_SELECTED = 16  # the longest concatenation that is computed by choosing among its elements


class Pieces(NamedTuple):
    axis: int  # counted from the last, as -1
    parts: tuple[int | Pieces, ...]


Value = int | Pieces  # an int is the place of a node


class Flat(NamedTuple):
    """A graph without indexing or concatenation. Its windows follow the call's operands."""

    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    windows: tuple[Window, ...] = ()


def flatten(graph: Graph, results: Sequence[int]) -> Flat:
    """The graph's arrays must be Views."""
    graph.shape_of(len(graph.nodes) - 1)  # the steps below take all shapes to be valid
    flattener = _Flattener(graph)
    values: list[Any] = []
    for place, node in enumerate(graph.nodes):
        with naming(name_of(node)):
            inputs: list[Any] = [i if i is None else values[i] for i in node[3:]]
            values.append(flattener.translated(place, inputs))
    found = tuple(flattener.in_channels(values[place]) for place in results)
    return Flat(needed(flattener.flat.nodes, found), found, tuple(flattener.pusher.windows))


def leaves(value: Value) -> Iterator[int]:
    if isinstance(value, Pieces):
        for part in value.parts:
            yield from leaves(part)
    else:
        yield value


def needed(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Node, ...]:
    """Blank out what the results do not depend on, such as the whole of what was then indexed."""
    live = {leaf for result in results for leaf in leaves(result)}
    for place in reversed(range(len(nodes))):
        if place in live:
            live.update(nodes[place][3:])
    return tuple(node if place in live else literal(0) for place, node in enumerate(nodes))


class _Flattener:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.flat = Graph([], list(graph.operands))
        self.pusher = Pusher(self.flat)

    def translated(self, place: int, inputs: list[Value]) -> Value:
        node = self._graph.nodes[place]
        step, options, location = node[:3]
        if step == INDEX:
            return self._index(inputs[0], options)
        if step == JOIN:
            dtype, ndim = self._graph.type_of(place)
            parts = [
                part
                if self._graph.type_of(source).dtype == dtype
                else self._each((FILL, (dtype,), location), [part, part])
                for source, part in zip(node[3:], inputs, strict=True)
            ]
            return self._join(axis_from_end(options, ndim), parts)
        if isinstance(step, Take):
            return self._looked_up(node[:3], self._whole(inputs[0]), inputs[1])
        if self._graph.is_pointwise(node):
            return self._each(node[:3], inputs)
        return self.flat.add((*node[:3], *map(self._whole, inputs)))

    def in_channels(self, value: Value) -> Value:
        """Cut a few pieces along the last axis to one length, so that they share one kernel."""
        if not isinstance(value, Pieces) or value.axis != -1:
            return value
        edges = self._edges(value)
        if edges[-1] > _MAX_CHANNELS or edges[-1] == len(value.parts):
            return value
        try:
            return Pieces(-1, tuple(self._layers(value)))
        except FastopsTypeError:  # a piece cannot be indexed
            return value

    def _layers(self, value: Pieces) -> list[Value]:
        cuts = pairwise(range(self._edges(value)[-1] + 1))
        return [self._index(value, indexes.along(value.axis, (*cut, 1))) for cut in cuts]

    def _shape(self, value: Value | None) -> Shape:
        if not isinstance(value, Pieces):
            return () if value is None else self.flat.shape_of(value)
        shape = list(self._shape(value.parts[0]))
        shape[value.axis] = self._edges(value)[-1]
        return tuple(shape)

    def _edges(self, value: Pieces) -> list[int]:
        lengths = (int(self._shape(part)[value.axis]) for part in value.parts)
        return list(accumulate(lengths, initial=0))

    def _join(self, axis: int, parts: Sequence[Value]) -> Value:
        kept: list[Value] = []
        for part in parts:
            if isinstance(part, Pieces) and part.axis == axis:
                kept += part.parts
            elif self._shape(part)[axis] != 0:
                kept.append(part)
        return Pieces(axis, tuple(kept)) if len(kept) > 1 else (kept or parts)[0]

    def _each(self, head: Node, inputs: Sequence[Value]) -> Value:
        """Apply a pointwise step, to each piece if its inputs have any."""
        joined = next((value for value in inputs if isinstance(value, Pieces)), None)
        if joined is None:
            return self.flat.add((*head, *inputs))
        axis, parts = joined.axis, []
        cut = [len(shape) >= -axis and shape[axis] != 1 for shape in map(self._shape, inputs)]
        for start, stop in pairwise(self._edges(joined)):
            index = indexes.along(axis, (start, stop, 1))
            own = [
                self._index(x, index) if long else x for x, long in zip(inputs, cut, strict=True)
            ]
            parts.append(self._each(head, own))
        return self._join(axis, parts)

    def _looked_up(self, head: Node, table: int, indices: Value) -> Value:
        if not isinstance(indices, Pieces):
            return self.flat.add((*head, table, indices))
        return Pieces(indices.axis, tuple(self._looked_up(head, table, x) for x in indices.parts))

    def _whole(self, value: Value) -> int:
        """One node for a value, which picks each element from its piece."""
        if not isinstance(value, Pieces):
            return value
        axis, length = value.axis, self._edges(value)[-1]
        if length > _MAX_SELECTED:
            raise FastopsTypeError(
                f"this step needs the whole of an array that was put together from parts, along"
                f" an axis longer than {_MAX_SELECTED}; return the array, and go on outside"
            )
        layers = list(map(self._whole, self._layers(value)))
        positions, whole = np.arange(length).reshape(-1, *[1] * (-axis - 1)), layers[0]
        for i, layer in enumerate(layers[1:], 1):
            here = self.flat.add(constant(positions == i))
            whole = self.flat.add(
                (OPERATORS["where"].operation, DEFAULT_OPTIONS, "", here, layer, whole)
            )
        return whole

    def _index(self, value: Value, index: Index | Transposition) -> Value:
        if isinstance(index, Transposition):
            return self._transposed(value, index)
        index = indexes.expanded(index, len(self._shape(value)))
        if not isinstance(value, Pieces):
            return self.pusher.indexed(value, index)
        at = [i for i, item in enumerate(index) if item is not None][value.axis]
        before, item, after = index[:at], index[at], index[at + 1 :]
        edges = self._edges(value)
        if type(item) is int:
            position = indexes.position(item, edges[-1])
            i = bisect_left(edges, position + 1) - 1
            return self._index(value.parts[i], (*before, position - edges[i], *after))
        chosen = range(edges[-1])[slice(*item)]
        direction = 1 if chosen.step > 0 else -1
        rising, parts = chosen[::direction], []
        for part, (start, stop) in zip(value.parts, pairwise(edges), strict=True):
            own = rising[bisect_left(rising, start) : bisect_left(rising, stop)][::direction]
            if own:
                end = own[-1] - start + direction
                item = own[0] - start, None if end < 0 else end, own.step
                item = ALL if own == range(start, stop) else item
                parts.append(self._index(part, (*before, item, *after)))
        parts = parts or [self._index(value.parts[0], (*before, (0, 0, 1), *after))]
        return self._join(-1 - sum(type(item) is not int for item in after), parts[::direction])

    def _transposed(self, value: Value, how: Transposition) -> Value:
        if not isinstance(value, Pieces):
            return self.pusher.indexed(value, how)
        axis = how.order.index(len(how.order) + value.axis) - len(how.order)
        return Pieces(axis, tuple(self._transposed(part, how) for part in value.parts))
