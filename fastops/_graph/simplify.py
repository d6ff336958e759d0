"""Turns a graph's nodes into the arrays of one call, composing views on the way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastops._dispatch.layout import View
from fastops._dispatch.schedule import Arguments
from fastops._formats.scalars import format_of
from fastops._graph import maps
from fastops._graph.arrays import (
    Array,
    Constant,
    Given,
    Opaque,
    OpaqueResult,
    Pointwise,
    Reshaped,
    Viewed,
    Whole,
)
from fastops._graph.inference import infer
from fastops._graph.maps import IndexMap
from fastops._graph.nodes import ArrayType, Kind, Node
from fastops._graph.patchwork import Joined, Updated
from fastops._graph.traits import Traits, traits_of
from fastops._graph.unrolling import should_unroll, slices, unrolled
from fastops._ir.loop import Shape
from fastops._ops.take import TAKE_UNCHECKED, Take


class Simplifier:
    """`arrays` lists each array after its inputs. Some may turn out not to be needed.

    `values` has what each node has become: an array, a list of them, or a number's own node.
    """

    def __init__(self, nodes: Sequence[Node], live: Sequence[int], arguments: Arguments) -> None:
        self._arguments = arguments
        self.arrays: list[Array] = []
        self.types: dict[Any, Any] = {None: None}
        self.values: dict[Any, Any] = {None: None}
        for number in live:
            node = nodes[number]
            if node.kind is Kind.OPERAND:
                self.types[number], self.values[number] = self._operand(node)
                continue
            given = [self.types[i] for i in node.inputs]
            self.types[number] = found = infer(node, given)
            inputs = [self.values[i] for i in node.inputs]
            self.values[number] = self._value(node, inputs, given, found)

    def _add(self, array: Any) -> Any:
        self.arrays.append(array)
        return array

    def _operand(self, node: Node) -> tuple[Any, Any]:
        view = self._arguments[node.options]
        if not isinstance(view, View):
            return view, view and node
        found = ArrayType(view.dtype, view.shape)
        if 0 in view.shape:
            return found, self._empty(found)
        return found, self._add(Given(format_of(view.dtype).dtype, view.shape, (), view))

    def _empty(self, found: ArrayType) -> Array:
        """Nothing is read for an array without elements, so any constant can stand for it."""
        dtype = format_of(found.dtype).dtype
        zero = Node(Kind.CONSTANT, (), (np.zeros((), dtype).tobytes(), dtype))
        empty: Array = self._add(Constant(dtype, found.shape, (), zero))
        return empty

    def _value(self, node: Node, inputs: list[Any], given: list[Any], found: Any) -> Any:
        kind = node.kind
        if kind is Kind.LITERAL:
            return node
        if kind is Kind.CONSTANT:
            return self._add(Constant(found.dtype, (), (), node))
        if kind is Kind.ITEM:
            return inputs[0][node.options]
        if kind is Kind.APPLY:
            return self._applied(node, inputs, given, found)
        if 0 in found.shape:
            return self._empty(found)
        x, shape = inputs[0], found.shape
        if kind is Kind.INDEX:
            return self.viewed(x, maps.indexing(x.shape, node.options))
        if kind is Kind.TRANSPOSE:
            return self.viewed(x, maps.transposing(x.shape, node.options))
        if kind is Kind.BROADCAST:
            return self.viewed(x, maps.broadcasting(x.shape, shape))
        if kind is Kind.WINDOWS:
            return self.viewed(x, maps.sliding(shape, node.options[0]))
        if kind is Kind.RESHAPE:
            return self._reshaped(x, shape)
        if kind is Kind.JOIN:
            return self._joined(inputs, node.options, shape)
        return self._updated(x, inputs[1], maps.indexing(x.shape, node.options))

    def viewed(self, x: Array, map: IndexMap) -> Any:
        shape = map.shape
        if isinstance(x, Viewed):
            x, map = x.inputs[0], map.through(x.map)
        if isinstance(x, Constant):
            return self._add(Constant(x.dtype, shape, (), x.node))
        if not x.shape:
            map = IndexMap(shape, (), (None,) * len(shape))
        return x if map.is_identity(x.shape) else self._add(Viewed(x.dtype, shape, (x,), map))

    def _reshaped(self, x: Array, shape: Shape) -> Any:
        if isinstance(x, Reshaped):
            x = x.inputs[0]
        if split := maps.splitting(x.shape, shape):
            return self.viewed(x, split)
        if isinstance(x, Constant):
            return self._add(Constant(x.dtype, shape, (), x.node))
        memory = None
        if isinstance(x, Given):
            memory = x.view
        elif isinstance(x, Viewed) and isinstance(x.inputs[0], Given):
            memory = x.map.view(x.inputs[0].view, x.shape)
        elif isinstance(x, Viewed) and _only_splits(x):
            return self._reshaped(x.inputs[0], shape)
        if memory and (view := maps.reshaped_view(memory, shape)):
            return self._add(Given(x.dtype, shape, (), view))
        return self._add(Reshaped(x.dtype, shape, (x,)))

    def _joined(self, inputs: list[Array], axis: int, shape: Shape) -> Any:
        parts = tuple(x for x in inputs if x.shape[axis] != 0)
        if len(parts) == 1:
            return parts[0]
        return self._add(Joined(parts[0].dtype, shape, parts, axis, [x.shape[axis] for x in parts]))

    def _updated(self, base: Array, value: Array, window: IndexMap) -> Any:
        if 0 in window.shape:
            return base
        broadcast = maps.broadcasting(value.shape, window.shape)
        if window.is_identity(base.shape):
            return self.viewed(value, broadcast)
        return self._add(Updated(base.dtype, base.shape, (base, value), window, broadcast))

    def _applied(self, node: Node, inputs: list[Any], given: list[Any], found: Any) -> Any:
        if isinstance(node.operation, Take):  # the indices are checked before any kernel runs
            node = node._replace(operation=TAKE_UNCHECKED)
        # Arrays here are in the machine's byte order, whatever that of their memory.
        given = [
            x._replace(dtype=format_of(x.dtype).dtype) if type(x) is ArrayType else x for x in given
        ]
        traits = traits_of(node.operation, node.options, given)
        several = type(found) is tuple
        types = found if several else [found]
        # The results of one random draw must come from one kernel.
        if traits is None or (several and traits.is_random):
            opaque = self._add(Opaque(types[0].dtype, (), tuple(inputs), node, []))
            opaque.results += (self._add(OpaqueResult(x.dtype, x.shape, (opaque,))) for x in types)
            return opaque.results if several else opaque.results[0]
        for i in traits.tables:
            inputs[i] = self._as_table(inputs[i])
        if not several:
            return self._computed(node, inputs, traits, found, None)
        return [self._computed(node, inputs, traits, x, item) for item, x in enumerate(types)]

    def _as_table(self, x: Array) -> Any:
        """A table is a whole array in the machine's byte order, so some operands are copied."""
        if not isinstance(x, Given):
            return x
        if x.view is self._arguments[x.view.slot] and x.view.dtype.isnative:
            return x
        return self._add(Viewed(x.dtype, x.shape, (x,), maps.identity(x.shape)))

    def _computed(
        self, node: Node, inputs: list[Any], traits: Traits, found: ArrayType, item: int | None
    ) -> Any:
        if 0 in found.shape:
            return self._empty(found)
        if not traits.is_pointwise and should_unroll(traits, inputs, found.shape):
            return self._unrolled(node, inputs[0], traits, found)
        if not traits.is_pointwise:
            return self._add(Whole(*found, tuple(inputs), node, traits, item))
        broadcasts = tuple(
            maps.broadcasting(x.shape, found.shape)
            if isinstance(x, Array) and i not in traits.tables and x.shape != found.shape
            else None
            for i, x in enumerate(inputs)
        )
        return self._add(Pointwise(*found, tuple(inputs), node, traits, item, broadcasts))

    def _unrolled(self, node: Node, x: Array, traits: Traits, found: ArrayType) -> Any:
        lengths = tuple(int(x.shape[axis]) for axis in sorted(traits.reduced_axes))
        terms = [
            self.viewed(x, maps.indexing(x.shape, i)) for i in slices(traits, lengths, len(x.shape))
        ]
        node = node._replace(operation=unrolled(traits, lengths), options=())
        pointwise = traits_of(node.operation, (), [ArrayType(x.dtype, found.shape)] * len(terms))
        assert pointwise
        return self._computed(node, terms, pointwise, found, None)


def _only_splits(x: Viewed) -> bool:
    """Whether a view has all the elements of its source, in the same C order."""
    source = x.inputs[0]
    if math.prod(x.shape) != math.prod(source.shape):
        return False
    split = maps.splitting(source.shape, x.shape)
    return split is not None and split.same_as(x.map)
