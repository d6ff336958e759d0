"""Rewrites a graph for operands that have one more leading axis, as `vmap` needs."""

from collections.abc import Collection, Sequence
from typing import Any

from fastops._graph import indexes
from fastops._graph.graph import Graph
from fastops._graph.nodes import ArrayType, AxisOf, Kind, Node
from fastops._lowering.blocks import codec_of
from fastops._ops.block_steps import ROUND_TRIP
from fastops._ops.reduction_rules import Reduction, axes_of
from fastops._ops.scans import Scan
from fastops._ops.take import Take
from fastops._ops.windows import Window


class NotBatchableError(Exception):
    """A step would mix the samples of a batch, so the caller must run each sample alone."""


def _shifted(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


class _Batcher:
    def __init__(self, single: Graph, size: int) -> None:
        self.single, self.graph, self.size = single, Graph(), size
        self.numbers: dict[Any, Any] = {None: None}  # for each node of `single`, the new one
        self.batched: set[int] = set()  # the nodes of `single` that have gained the axis

    def aligned(self, old: Any, ndim: int) -> Any:
        """The new node for `old`, shaped to broadcast sample by sample against samples of `ndim`
        axes.
        """
        if old not in self.batched:
            return self.numbers[old]
        missing = ndim - self.single.types[old].ndim
        return self.graph.index(self.numbers[old], (indexes.ALL, *[None] * missing))

    def with_axis(self, old: int) -> int:
        """A node with the batch's axis, even if all samples share its value."""
        if old in self.batched:
            return int(self.numbers[old])
        return self.graph.broadcast(self.numbers[old], (self.size, *self.single.types[old].shape))

    def moved(self, node: Node, result: ArrayType) -> int:
        graph, options, first = self.graph, node.options, node.inputs[0]
        x = self.numbers[first]
        match node.kind:
            case Kind.ITEM:
                return graph.add(Kind.ITEM, (x,), options)
            case Kind.INDEX:
                return graph.index(x, (indexes.ALL, *options))
            case Kind.TRANSPOSE:
                return graph.transpose(x, (0, *map(_shifted, options)))
            case Kind.RESHAPE:
                return graph.reshape(x, (AxisOf(0), *result.shape))
            case Kind.BROADCAST:
                return graph.broadcast(self.aligned(first, result.ndim), (self.size, *result.shape))
            case Kind.WINDOWS:
                return graph.windows(x, options[0] + 1, options[1])
            case Kind.JOIN:
                return graph.join(list(map(self.with_axis, node.inputs)), options + 1)
            case Kind.UPDATE:
                value = self.aligned(node.inputs[1], sum(type(i) is not int for i in options))
                return graph.update(self.with_axis(first), (indexes.ALL, *options), value)
        raise NotBatchableError

    def applied(self, number: int, node: Node) -> int:
        operation, options, first = node.operation, node.options, node.inputs[0]
        if self.single.is_random(number):  # the noise follows an element's place in its sample
            raise NotBatchableError
        if self.single.is_pointwise(number):
            if isinstance(operation, Take) and first in self.batched:
                raise NotBatchableError
            result = self.single.types[number]
            ndim = (result if type(result) is ArrayType else result[0]).ndim
            inputs = [self.aligned(old, ndim) for old in node.inputs]
            return self.graph.apply(operation, inputs, options, node.location)
        if self.batched.intersection(node.inputs[1:]):
            raise NotBatchableError
        x, *others = (self.numbers[old] for old in node.inputs)
        ndim = self.single.types[first].ndim
        if operation is ROUND_TRIP:
            if codec_of(options[0]).has_tensor_scale and others[1] is None:
                raise NotBatchableError
            options = (*options[:2], _shifted(options[2]), *options[3:])
        elif not isinstance(operation, Reduction | Scan | Window):
            raise NotBatchableError
        elif ndim and type(options[0]) is int:
            options = (_shifted(options[0]), *options[1:])
        elif isinstance(operation, Reduction) and "arg" not in operation.name:
            options = (tuple(map(_shifted, axes_of(options[0], ndim))), *options[1:])
        else:  # the operation runs along the flattened sample
            flat = self.graph.reshape(x, (AxisOf(0), -1))
            found = self.graph.apply(operation, [flat, *others], (1, *options[1:]), node.location)
            return self.graph.reshape(found, (AxisOf(0), *self.single.types[number].shape))
        return self.graph.apply(operation, [x, *others], options, node.location)


def batched(
    single: Graph, results: Sequence[int], positions: Collection[int], size: int
) -> tuple[Graph, list[int]]:
    """The graph and its results, when the operands at these positions hold `size` samples each."""
    batcher = _Batcher(single, size)
    graph, numbers = batcher.graph, batcher.numbers
    for number, node in enumerate(single.nodes):
        if node.kind is Kind.OPERAND:
            kind = single.types[number]
            if node.options in positions:
                kind = ArrayType(kind.dtype, (size, *kind.shape))
                batcher.batched.add(number)
            numbers[number] = graph.operand(kind)
        elif not batcher.batched.intersection(node.inputs):
            numbers[number] = graph.add(node.kind, tuple(map(numbers.get, node.inputs)), *node[2:])
        else:
            if node.kind is Kind.APPLY:
                numbers[number] = batcher.applied(number, node)
            else:
                numbers[number] = batcher.moved(node, single.types[number])
            batcher.batched.add(number)
    return graph, list(map(batcher.with_axis, results))
