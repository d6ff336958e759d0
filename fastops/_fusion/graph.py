"""The graph of a fused function, and the types and shapes of its nodes.

A node is a plain tuple, `(step, options, location, *inputs)`, since one is made and hashed for
each operator at each call. `step` is an operation, or one of the names below. An input is the
place of an earlier node, or None for an operand that was left out.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastops._dispatch.elementwise import Conversion
from fastops._dispatch.layout import broadcast
from fastops._dispatch.operation import Operation, Options
from fastops._errors import FastopsValueError, naming
from fastops._formats.scalars import format_of
from fastops._fusion import indexes
from fastops._fusion.steps import STEPS
from fastops._ir.loop import Shape
from fastops._ops.reshape import RESHAPE
from fastops._ops.take import Take
from fastops._ops.ufunc import Ufunc
from fastops._trace.promotion import promote_formats
from fastops._trace.trace import Scalar, Trace, Traced

Node = tuple[Any, ...]

OPERAND = "operand"  # options: its position among the call's operands
LITERAL = "literal"  # options: a Python number that is compiled in; see `literal`
CONSTANT = "constant"  # options: the bytes, dtype and shape of a small array that is compiled in
ITEM = "item"  # options: which result of its input, an operation with several
INDEX = "indexing"  # options: the index, or the transposition
JOIN = "concatenate"  # options: the axis

DEFAULT_OPTIONS = (None, False, "K")  # of an operator


def literal(number: float) -> Node:
    """The type and the text tell apart numbers that are equal, such as 1 and 1.0, or 0 and -0."""
    return LITERAL, (number, type(number), number == 0 and str(number)), ""


def constant(array: np.ndarray[Any, Any]) -> Node:
    return CONSTANT, (array.tobytes(), array.dtype, array.shape), ""


def constant_value(options: Options) -> Any:
    data, dtype, shape = options
    return np.frombuffer(data, dtype).reshape(shape)[()]


def is_random(node: Node) -> bool:
    return type(node[1]) is tuple and "stochastic" in node[1]


def name_of(node: Node) -> str:
    """How errors name the node."""
    step, _, location = node[:3]
    return f"{step if type(step) is str else step.name}{location}"


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int


class _Probe(NamedTuple):
    """What lowering one operation has shown."""

    result: ArrayType | list[ArrayType]
    checks_shapes: bool


@lru_cache(4096)
def probe(operation: Operation, options: Options, types: tuple[Any, ...]) -> _Probe:
    """`types` has an ArrayType, `int`, `float` or None for each operand."""
    trace = Trace(operation.name, len(types))
    args = [
        trace.array(i, *kind) if isinstance(kind, ArrayType) else kind and Scalar(trace, kind, i)
        for i, kind in enumerate(types)
    ]
    result = operation.inline(args, options)
    found = [ArrayType(x.dtype, x.ndim) for x in ([result] if type(result) is Traced else result)]
    return _Probe(found[0] if type(result) is Traced else found, bool(trace.shape_checks))


def axis_from_end(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise FastopsValueError(f"axis {axis} is out of range for an array with {ndim} axes")
    return axis - ndim if axis >= 0 else axis


class Graph:
    """Nodes, and the operands that they read. Types and shapes are worked out when asked for."""

    def __init__(self, nodes: list[Node], operands: list[Any]) -> None:
        self.nodes = nodes
        self.operands = operands  # anything with a dtype and a shape; a number, or its type
        self._types: list[Any] = []
        self._shapes: list[Shape] = []

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _extended(self, known: list[Any], place: int, infer: Any) -> Any:
        for node in self.nodes[len(known) : place + 1]:
            try:
                known.append(infer(node, [i if i is None else known[i] for i in node[3:]]))
            except Exception:
                with naming(name_of(node)):
                    raise
        return known[place]

    def type_of(self, place: int) -> Any:
        """An ArrayType, a list of them for several results, `int` or `float`."""
        return self._extended(self._types, place, self._infer_type)

    def shape_of(self, place: int) -> Shape:
        return self._extended(self._shapes, place, self._infer_shape)  # type: ignore[no-any-return]

    def _infer_type(self, node: Node, inputs: list[Any]) -> Any:
        step, options = node[:2]
        if type(step) is not str:
            return probe(step, options, tuple(inputs)).result
        if step == OPERAND:
            operand = self.operands[options]
            if isinstance(operand, int | float | type):
                return operand if isinstance(operand, type) else type(operand)
            return ArrayType(operand.dtype, len(operand.shape))
        if step == INDEX and isinstance(options, indexes.Transposition):
            return inputs[0]
        if step == INDEX:
            index = indexes.expanded(options, inputs[0].ndim)
            return inputs[0]._replace(ndim=sum(type(item) is not int for item in index))
        if step == JOIN:
            format = promote_formats([format_of(x.dtype) for x in inputs])
            return ArrayType(format.dtype, inputs[0].ndim)
        if step == CONSTANT:
            return ArrayType(options[1], len(options[2]))
        return inputs[0][options] if step == ITEM else options[1]

    def _infer_shape(self, node: Node, inputs: list[Any]) -> Any:
        step, options = node[:2]
        if step == OPERAND:
            return tuple(getattr(self.operands[options], "shape", ()))
        if step == INDEX:
            return indexes.indexed_shape(inputs[0], options)
        if step == JOIN:
            return _joined_shape(inputs, options)
        if step == CONSTANT:
            return options[2]
        if isinstance(step, Conversion):
            return inputs[0]
        if isinstance(step, Take):
            return inputs[1]
        if step is RESHAPE:
            return RESHAPE.shape_of(inputs, options)
        if hasattr(step, "shape_of"):  # a reduction
            return step.shape_of(inputs[0], options)
        return broadcast([shape for shape in inputs if shape])

    def is_pointwise(self, node: Node) -> bool:
        """Whether each element of the result is a function of its broadcast inputs alone."""
        step, options = node[:2]
        if isinstance(step, Conversion) and not is_random(node):
            types = tuple(i if i is None else self.type_of(i) for i in node[3:])
            return not probe(step, options, types).checks_shapes  # as scales along an axis do
        return type(step) is Ufunc or step in STEPS or step == ITEM


def _joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    axis = len(first) + axis_from_end(axis, len(first))
    for shape in shapes:
        others = shape[:axis], shape[axis + 1 :]
        if len(shape) != len(first) or others != (first[:axis], first[axis + 1 :]):
            raise FastopsValueError(
                f"shapes {first} and {shape} cannot be joined along axis {axis}; the other axes"
                " must be equal in length"
            )
    return *first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :]
