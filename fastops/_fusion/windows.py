"""Moves an index down through a graph until it reaches the operands, whose views are *windows*."""

from itertools import count

import numpy as np

from fastops._errors import FastopsTypeError
from fastops._fusion import indexes
from fastops._fusion.graph import (
    CONSTANT,
    ITEM,
    OPERAND,
    Graph,
    Node,
    constant,
    constant_value,
    name_of,
)
from fastops._fusion.indexes import ALL, Access, Index, Split
from fastops._ops.reduction_rules import Reduction, axes_of
from fastops._ops.reshape import RESHAPE
from fastops._ops.take import Take

Window = tuple[int, Access]  # the position of an operand or of an earlier window, and its index
_Indexed = tuple[int, Access]  # the place of a node, and an index
# A node without its inputs, and those inputs.
_Recipe = tuple[Node, list[_Indexed | None]]


class Pusher:
    """Adds nodes to a graph whose arrays are Views, and a View to its operands for each window."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._done: dict[_Indexed, int] = {}
        self.windows: list[Window] = []

    def indexed(self, root: int, index: Access) -> int:
        """The place of a node's result under an expanded index."""
        done, pending = self._done, [(root, index)]  # graphs run too deep for recursion
        while pending:
            place, own = wanted = pending[-1]
            if wanted in done or indexes.changes_nothing(own):
                done.setdefault(pending.pop(), place)
                continue
            head, needed = self._recipe(place, own)
            if missing := [x for x in needed if x and x not in done]:
                pending += missing
            else:
                done[wanted] = self._graph.add((*head, *(x and done[x] for x in needed)))
        return done[root, index]

    def _recipe(self, place: int, index: Access) -> _Recipe:
        graph, node = self._graph, self._graph.nodes[place]
        step, options = node[:2]
        if step == OPERAND:
            graph.operands.append(indexes.indexed(graph.operands[options], index))
            self.windows.append((options, index))
            return (OPERAND, len(graph.operands) - 1, ""), []
        if step == CONSTANT:
            return constant(indexes.applied(np.asarray(constant_value(options)), index)), []
        if isinstance(step, Take):  # the index applies to the indices, and the table stays whole
            return node[:3], [(node[3], ()), (node[4], index)]
        source = graph.nodes[node[3]] if step == ITEM else node
        if not graph.is_pointwise(source):
            return self._past(place, source, index)

        def of_input(i: int) -> _Indexed:
            if graph.type_of(i) in (int, float):
                return i, ()
            return i, indexes.for_operand(index, graph.shape_of(place), graph.shape_of(i))

        return node[:3], [None if i is None else of_input(i) for i in node[3:]]

    def _past(self, place: int, node: Node, index: Access) -> _Recipe:
        """The few ways to index the result of a step that is not pointwise."""
        graph, shape = self._graph, self._graph.shape_of(place)
        step, _, location = node[:3]
        own = graph.shape_of(node[3])
        if (
            step is RESHAPE
            and len(shape) == len(own) + 1 > 1
            and shape[:-2] == own[:-1]
            and shape[-1]
        ):
            return self._recipe(self.indexed(node[3], Split(int(shape[-1]))), index)
        if isinstance(index, tuple):
            if isinstance(step, Reduction) and (recipe := _into_reduction(node, len(own), index)):
                return recipe
            if lengths := _as_reshape(index):
                return (RESHAPE, (lengths,), location), [(place, ())]
        raise FastopsTypeError(
            f"the result of {name_of(node)} cannot be indexed like this inside a fused function;"
            " index its operands instead, or return it and go on outside"
        )


def _as_reshape(index: Index) -> tuple[int | tuple[int, int], ...]:
    """The lengths for `RESHAPE`, if the index only adds axes."""
    axes = iter(range(len(index)))
    if not {*index} <= {None, ALL}:
        return ()
    return tuple(1 if item is None else (0, next(axes)) for item in index)


def _without_keepdims(index: Index, reduced: tuple[int, ...]) -> Index | None:
    """The same index for a result without its reduced axes, if it picks their one element."""
    axes, items, picks = count(), list[object](), False
    for item in index:
        if item is None or next(axes) not in reduced:
            items.append(item)
            continue
        picks |= item != ALL
        if type(item) is not int:
            if indexes.bounds(item, 1)[1] == 0:
                return None
            items.append(None)
    return tuple(items) if picks else None


def _into_reduction(node: Node, ndim: int, index: Index) -> _Recipe | None:
    """Index the reduction's input instead, on the axes that it keeps."""
    step, (axis, keepdims, *more), location, source = node
    reduced = axes_of(axis, ndim)
    if keepdims and (plain := _without_keepdims(index, reduced)) is not None:
        index, keepdims = plain, False
    if not index:
        return (step, (axis, keepdims, *more), location), [(source, ())]
    # As in x.max(-1)[..., None], which then shares its rows with x.
    restores = len(index) == ndim and all(
        (x is None) == (i in reduced) for i, x in enumerate(index)
    )
    if restores and not keepdims:
        index, keepdims = tuple(ALL if item is None else item for item in index), True
    if axis is None:
        return ((step, (axis, True, *more), location), [(source, ())]) if restores else None
    items, inner, moved = list(index), list[object](), []
    for old in range(ndim):
        while items and items[0] is None:
            inner.append(items.pop(0))
        if old not in reduced:
            inner.append(items.pop(0))
        elif not keepdims or items.pop(0) == ALL:
            moved.append(sum(type(item) is not int for item in inner))
            inner.append(ALL)
        else:
            return None
    axis = tuple(moved) if isinstance(axis, tuple) or not moved else moved[0]
    return (step, (axis, keepdims, *more), location), [(source, (*inner, *items))]
