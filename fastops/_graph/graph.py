"""Builds a graph. Each node's type is known at once, and equal nodes are shared."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastops._dispatch.operation import Operation, Options, is_random
from fastops._errors import FastopsAxisError, FastopsValueError, naming
from fastops._formats.scalars import format_of
from fastops._graph import indexes
from fastops._graph.assignment import CONVERT, CONVERT_SAME_KIND
from fastops._graph.indexes import Index
from fastops._graph.inference import infer
from fastops._graph.nodes import ArrayType, AxisOf, Kind, Node, Result, live_nodes
from fastops._graph.operation import GraphOperation, operation_of
from fastops._graph.traits import Traits, traits_of
from fastops._ir.loop import Shape
from fastops._trace.promotion import promote_formats

MAX_NODES = 100_000
# Stands for a length that dask does not know yet. It is a prime, so no reshape splits it.
UNKNOWN_LENGTH = 2**31 - 1
_MAX_INFERRED = 512

# Each node's type, and whether the node may be shared, by its kind, options, operation and input
# types.
_inferred: dict[tuple[Any, ...], tuple[Any, bool]] = {}
_new_tuple = tuple.__new__  # three times as fast as a named tuple's constructor


def type_of_operand(value: Any) -> Any:
    """The node type of an operand, which is an array, a Python number, a number's type or None."""
    if type(value) is np.ndarray:
        return _new_tuple(ArrayType, (value.dtype, value.shape))
    if value is None or isinstance(value, type):
        return value
    if not hasattr(value, "shape"):
        return int if isinstance(value, int) else float
    shape = (UNKNOWN_LENGTH if type(n) is float and math.isnan(n) else n for n in value.shape)
    return ArrayType(value.dtype, tuple(shape))


class Graph:
    """Nodes, their types, and the operands that they read.

    Each method that adds a node returns its number, or that of an equal node. It raises at once
    if the node's inputs do not fit it, with an error that names `location`.
    """

    def __init__(self, max_nodes: int | None = MAX_NODES) -> None:
        self._max_nodes = max_nodes or math.inf
        self.nodes: list[Node] = []
        self.types: list[Any] = []
        self.operands: list[Any] = []
        self._numbers: dict[tuple[Any, ...], int] = {}  # the number of each node that may be shared

    def add(
        self,
        kind: Kind,
        inputs: tuple[Any, ...],
        options: Any,
        operation: Operation | None = None,
        location: str = "",
    ) -> int:
        """Add any node but an operand, with its options in the form that `Kind` describes."""
        identity = kind, inputs, options, operation
        number = self._numbers.get(identity)
        if number is not None:
            return number
        node, types = _new_tuple(Node, (*identity, location)), self.types
        given = [None if i is None else types[i] for i in inputs]
        key = kind, options, operation, *given
        inferred = _inferred.get(key)
        if inferred is None:
            if len(_inferred) >= _MAX_INFERRED:
                _inferred.clear()
            shared = not (operation and is_random(options))
            inferred = _inferred[key] = infer(node, given), shared
        number = len(types)
        if number >= self._max_nodes:
            with naming(node.name):
                raise FastopsValueError(
                    f"there are more than {number} steps; call the function on fewer at a time"
                )
        self.nodes.append(node)
        types.append(inferred[0])
        if inferred[1]:
            self._numbers[identity] = number
        return number

    def operand(self, value: Any) -> int:
        """An array or a Python number that each call supplies."""
        self.nodes.append(_new_tuple(Node, (Kind.OPERAND, (), len(self.operands), None, "")))
        self.operands.append(value)
        self.types.append(type_of_operand(value))
        return len(self.nodes) - 1

    def settle(self, node: int, array: Any) -> None:
        """Turn a computed node into an operand, so that it is not computed again."""
        self.nodes[node] = Node(Kind.OPERAND, (), len(self.operands))
        self.operands.append(array)
        # The array may be handed out and changed, so later equal steps must not share this node.
        self._numbers.clear()

    def literal(self, number: float) -> int:
        """A Python number to compile in. Its type and sign tell 1 from 1.0, and 0.0 from -0.0."""
        return self.add(Kind.LITERAL, (), (number, type(number), number == 0 and str(number)))

    def constant(self, scalar: Any) -> int:
        """A NumPy scalar to compile in."""
        return self.add(Kind.CONSTANT, (), (scalar.tobytes(), scalar.dtype))

    def apply(
        self, operation: Operation, inputs: Sequence[Any], options: Options, location: str = ""
    ) -> int:
        """Add a node that applies an operation. If it has several results, `items` gives their
        nodes.
        """
        return self.add(Kind.APPLY, tuple(inputs), options, operation, location)

    def items(self, node: int, location: str = "") -> tuple[int, ...]:
        count = len(self.types[node])
        return tuple(self.add(Kind.ITEM, (node,), i, None, location) for i in range(count))

    def convert(self, x: int, dtype: Any, location: str = "", same_kind: bool = False) -> int:
        """Convert an array or a number to `dtype`, as assignment does. With `same_kind`, follow the
        rule of an in-place operator.
        """
        dtype = format_of(dtype).dtype
        if type(self.types[x]) is ArrayType and self.types[x].dtype == dtype:
            return x
        return self.apply(CONVERT_SAME_KIND if same_kind else CONVERT, (x,), (dtype,), location)

    def index(self, x: int, index: Index, location: str = "") -> int:
        """`x[index]`, for an index from `indexes.basic`."""
        index = self._expanded(x, index, f"indexing{location}")
        if index.count(indexes.ALL) == len(index):
            return x
        return self.add(Kind.INDEX, (x,), index, None, location)

    def transpose(self, x: int, order: Sequence[int], location: str = "") -> int:
        if list(order) == list(range(self.types[x].ndim)):
            return x
        return self.add(Kind.TRANSPOSE, (x,), tuple(order), None, location)

    def reshape(self, x: int, lengths: Sequence[int | AxisOf], location: str = "") -> int:
        """The same elements in C order. One length may be -1."""
        return self.add(Kind.RESHAPE, (x,), tuple(lengths), None, location)

    def broadcast(self, x: int, shape: Shape, location: str = "") -> int:
        return self.add(Kind.BROADCAST, (x,), tuple(shape), None, location)

    def broadcast_like(self, x: int, like: int, location: str = "") -> int:
        """`x` in the shape of `like`, whose elements are not read."""
        return self.add(Kind.BROADCAST, (x, like), None, None, location)

    def windows(self, x: int, axis: int, size: int, location: str = "") -> int:
        """Each run of `size` elements along an axis, laid along a new last axis."""
        axis = self._axis(x, axis, f"windows{location}")
        return self.add(Kind.WINDOWS, (x,), (axis, size), None, location)

    def join(self, parts: Sequence[int], axis: int, location: str = "") -> int:
        """`np.concatenate`."""
        axis = self._axis(parts[0], axis, f"concatenate{location}")
        with naming(f"concatenate{location}"):
            dtype = promote_formats([format_of(self.types[x].dtype) for x in parts]).dtype
        converted = tuple(self.convert(x, dtype, location) for x in parts)
        return self.add(Kind.JOIN, converted, axis, None, location)

    def roll(self, x: int, shift: int, axis: int, location: str = "") -> int:
        """`np.roll` along one axis. A shift within the axis gives one graph for all its lengths."""
        axis = self._axis(x, axis, f"roll{location}")
        length = self.types[x].shape[axis]
        if abs(shift) > length > 0:
            shift %= length
        ends = (-shift, None, 1), (None, -shift, 1)
        parts = [self.index(x, indexes.along(axis, end), location) for end in ends]
        return self.join(parts, axis, location) if shift else x

    def update(self, base: int, index: Index, value: int, location: str = "") -> int:
        """The value of `base` after `base[index] = value`. The value may be a number."""
        index = self._expanded(base, index, f"assignment{location}")
        value = self.convert(value, self.types[base].dtype, location)
        ndim = sum(type(item) is not int for item in index)
        while self.types[value].ndim > ndim and self.types[value].shape[0] == 1:
            value = self.index(value, (0,), location)  # NumPy drops leading axes of length 1
        return self.add(Kind.UPDATE, (base, value), index, None, location)

    def _expanded(self, x: int, index: Index, name: str) -> Index:
        try:
            return indexes.expanded(index, len(self.types[x].shape))
        except IndexError:
            with naming(name):
                raise

    def _axis(self, x: int, axis: int, name: str) -> int:
        ndim: int = self.types[x].ndim
        if not -ndim <= axis < ndim:
            with naming(name):
                raise FastopsAxisError(f"axis {axis} is out of range for an array with {ndim} axes")
        return axis % ndim

    def traits(self, node: int) -> Traits | None:
        """The traits of a node's operation, or None unless that is a rule on traced values."""
        found = self.nodes[node]
        if found.kind is Kind.ITEM:
            found = self.nodes[found.inputs[0]]
        if found.kind is not Kind.APPLY:
            return None
        given = [None if i is None else self.types[i] for i in found.inputs]
        return traits_of(found.operation, found.options, given)

    def is_pointwise(self, node: int) -> bool:
        """Whether each of the node's elements follows from one element of each broadcast input."""
        traits = self.traits(node)
        return traits is not None and traits.is_pointwise

    def is_random(self, node: int) -> bool:
        found = self.nodes[node]
        return found.kind is Kind.APPLY and is_random(found.options)

    def extract(self, results: Sequence[Result]) -> tuple["Graph", list[Result]]:
        """A graph of only what these results need, and the results as it numbers them."""
        part = Graph()
        numbers: dict[Any, Any] = {None: None}
        positions: dict[Any, int] = {}
        for old in live_nodes(self.nodes, [result.node for result in results]):
            node = self.nodes[old]
            if node.kind is Kind.OPERAND:
                positions[node.options] = len(part.operands)
                numbers[old] = part.operand(self.operands[node.options])
                continue
            numbers[old] = len(part.nodes)
            part.nodes.append(node._replace(inputs=tuple(numbers[i] for i in node.inputs)))
            part.types.append(self.types[old])
        for _, _, into in results:
            if into is not None and into not in positions:
                positions[into] = len(part.operands)
                part.operand(self.operands[into])
        return part, [Result(numbers[x.node], x.order, positions.get(x.into)) for x in results]

    def operation(self, name: str, results: Sequence[Result]) -> GraphOperation:
        """The operation that computes these results.

        Run it as `call(operation, tuple(self.operands), (), ...)`. That returns a single new array
        alone, and any other number of them as a tuple.
        """
        return operation_of(name, tuple(self.nodes), tuple(results))
