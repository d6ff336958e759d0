"""Nodes of a graph as arrays, so that a gradient rule can be written as a formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastops._dispatch.operation import Operation, Options
from fastops._graph import indexes
from fastops._graph.graph import Graph
from fastops._graph.nodes import ArrayType, AxisOf, Kind
from fastops._ir.loop import Shape
from fastops._ops import operators
from fastops._trace.trace import Tracer


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Term]:
    def method(self: Term, *others: Any) -> Term:
        result: Term = function(*others, self) if reflected else function(self, *others)
        return result

    return method


class Term(Tracer):
    """A node. fastops' functions and Python's operators add further nodes to its graph."""

    def __init__(self, graph: Graph, node: int, literal: float | None = None) -> None:
        self.graph, self.node = graph, node
        self.literal = literal  # the term's number, if it is a compiled-in literal

    def apply(
        self,
        operation: Operation,
        args: Sequence[Any],
        options: Options,
        out: Any = None,
        backend: Any = None,
    ) -> Any:
        graph = self.graph
        inputs = [
            x.node if isinstance(x, Term) else None if x is None else graph.literal(x) for x in args
        ]
        node = graph.apply(operation, inputs, options)
        if type(graph.types[node]) is ArrayType:
            return Term(graph, node)
        return tuple(Term(graph, item) for item in graph.items(node))

    @property
    def is_array(self) -> bool:
        return type(self.graph.types[self.node]) is ArrayType

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.graph.types[self.node].dtype
        return dtype

    @property
    def shape(self) -> Shape:
        shape: Shape = self.graph.types[self.node].shape
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def supplied(self, value: Any) -> Term:
        """A number or an array as a new operand. Unlike a literal, a number needs no new kernel."""
        return Term(self.graph, self.graph.operand(value))

    def astype(self, dtype: Any) -> Term:
        return Term(self.graph, self.graph.convert(self.node, dtype))

    def index(self, index: indexes.Index) -> Term:
        return Term(self.graph, self.graph.index(self.node, index))

    def flip(self, axis: int) -> Term:
        return self.index(indexes.along(axis, (None, None, -1)))

    def transpose(self, order: Sequence[int]) -> Term:
        return Term(self.graph, self.graph.transpose(self.node, order))

    def reshape(self, shape: Shape) -> Term:
        """Reshape the term. Leading lengths that stay the same are written as `AxisOf`, so that the
        graph serves other lengths too.
        """
        if shape == self.shape:
            return self
        lengths: list[int | AxisOf] = list(shape)
        for axis, (old, new) in enumerate(zip(self.shape, shape, strict=False)):
            if old != new:
                break
            lengths[axis] = AxisOf(axis)
        return Term(self.graph, self.graph.reshape(self.node, lengths))

    def broadcast(self, shape: Shape) -> Term:
        if shape == self.shape:
            return self
        return Term(self.graph, self.graph.broadcast(self.node, shape))

    def updated(self, index: indexes.Index, value: Term | float) -> Term:
        """The value of this term after `self[index] = value`."""
        node = value.node if isinstance(value, Term) else self.graph.literal(value)
        return Term(self.graph, self.graph.update(self.node, index, node))

    def zeros(self, shape: Shape) -> Term:
        """Zeros of `shape`, in this term's dtype."""
        return Term(self.graph, self.graph.constant(self.dtype.type(0))).broadcast(shape)

    __add__, __radd__ = _method(operators.add), _method(operators.add, True)
    __sub__, __rsub__ = _method(operators.subtract), _method(operators.subtract, True)
    __mul__, __rmul__ = _method(operators.multiply), _method(operators.multiply, True)
    __truediv__, __rtruediv__ = _method(operators.divide), _method(operators.divide, True)
    __lt__, __le__ = _method(operators.less), _method(operators.less_equal)
    __gt__, __ge__ = _method(operators.greater), _method(operators.greater_equal)
    __and__, __or__ = _method(operators.logical_and), _method(operators.logical_or)
    __neg__, __invert__ = _method(operators.negative), _method(operators.logical_not)


def term_of(graph: Graph, node: int) -> Term:
    found = graph.nodes[node]
    return Term(graph, node, found.number if found.kind is Kind.LITERAL else None)
