"""Makes one graph of a TOSA graph's steps, and runs it on checked inputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Conversion, Elementwise
from fastops._errors import FastopsTypeError
from fastops._graph.graph import Graph
from fastops._graph.nodes import Result
from fastops._interop.cuda import CudaArray
from fastops._ir.loop import Shape
from fastops._ops.transfers import to_device, to_host
from fastops.tosa._lowering import Lowered
from fastops.tosa._model import TosaTensor

# Copies its first operand to the device and the array library of its second operand.
_COPY_BESIDE = Conversion("tosa", lambda constant, beside: constant)


class _Nodes:
    """The node of each tensor. Constant arrays become operands of the graph, after the inputs."""

    def __init__(self, lowered: Lowered) -> None:
        self.graph = Graph(max_nodes=None)  # a file's size bounds the number of its operators
        self._nodes = {x: self.graph.operand(_spec(x)) for x in lowered.inputs}
        operation_of: Callable[[Any], Elementwise] = cache(lambda rule: Elementwise("tosa", rule))
        for result, reads, compute in lowered.steps:
            inputs = [
                self.graph.transpose(self.node(tensor, shape), order or range(len(shape)))
                for tensor, shape, order in reads
            ]
            node = self.graph.apply(operation_of(compute), inputs, ()) if compute else inputs[0]
            self._nodes[result] = node

    def node(self, tensor: TosaTensor, shape: Shape) -> int:
        """The tensor's elements in C order, in this shape."""
        graph = self.graph
        if tensor not in self._nodes:
            assert tensor.constant is not None
            if tensor.size == 1:
                self._nodes[tensor] = graph.constant(tensor.constant.ravel()[0])
            else:
                self._nodes[tensor] = graph.operand(tensor.constant)
        node = self._nodes[tensor]
        return node if graph.types[node].shape == shape else graph.reshape(node, shape)


def _spec(tensor: TosaTensor) -> operands.Spec:
    return operands.Spec(tensor.shape, tensor.format.dtype)


class Execution:
    def __init__(self, lowered: Lowered) -> None:
        nodes = _Nodes(lowered)
        results = [
            Result(nodes.node(holder, output.shape), tuple(range(len(output.shape))))
            for output, holder in lowered.outputs
        ]
        self._names = [output.name for output, _ in lowered.outputs]
        self._operation = nodes.graph.operation("tosa", results)
        self._constants = nodes.graph.operands[len(lowered.inputs) :]
        self._resident: tuple[Any, list[Any]] | None = None

    def run(self, inputs: Sequence[Any], backend: Any, constants: Any = None) -> dict[str, Any]:
        found = call(self._operation, (*inputs, *(constants or self._constants)), (), None, backend)
        if len(self._names) == 1:
            return {self._names[0]: found}
        return dict(zip(self._names, found, strict=True))

    def run_beside(self, resident: Any, inputs: Sequence[Any], backend: Any) -> dict[str, Any]:
        """Run on the device of the input `resident`. The constants stay there for the next run."""
        place, kept = operands.place_of(resident), self._resident
        if kept is None or kept[0] is not place:
            kept = self._resident = place, [_beside(x, resident) for x in self._constants]
        return self.run(inputs, backend, kept[1])


def _beside(constant: Any, resident: Any) -> Any:
    """The constant on the device of an array, or as it is if it must go there at each run."""
    if not isinstance(resident, CudaArray):
        return to_device(constant, operands.place_of(resident))
    # Inside a JAX trace, the copy would belong to that one trace, so none is kept.
    if not resident.place.deferred:
        with suppress(FastopsTypeError):  # the library lacks the constant's type
            copy = call(_COPY_BESIDE, (constant, resident), (), None, None)
            to_host(copy)  # this waits for the copy, which a later run may read on another stream
            return copy
    return constant
