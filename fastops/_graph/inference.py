"""The type of a node, from the types of its inputs. Lengths may be symbolic."""

from collections.abc import Sequence
from typing import Any

from fastops._errors import FastopsValueError, naming
from fastops._graph import indexes
from fastops._graph.nodes import ArrayType, AxisOf, Kind, Node
from fastops._graph.traits import scratch_schedule, traits_of
from fastops._ir.loop import Shape
from fastops._trace.derived import new_shape


def infer(node: Node, inputs: Sequence[Any]) -> Any:
    """The type of any node but an operand. Unsuitable inputs raise an error that names the node."""
    try:
        if node.kind is Kind.APPLY:
            return _applied(node, inputs)
        if node.kind is Kind.LITERAL:
            return node.options[1]
        if node.kind is Kind.CONSTANT:
            return ArrayType(node.options[1], ())
        if node.kind is Kind.ITEM:
            return inputs[0][node.options]
        return ArrayType(inputs[0].dtype, _shape(node, [x.shape for x in inputs]))
    except Exception:
        with naming(node.name):
            raise


def _applied(node: Node, inputs: Sequence[Any]) -> Any:
    if traits := traits_of(node.operation, node.options, inputs):
        return traits.result_types(inputs)
    schedule = scratch_schedule(node.operation.name, inputs)
    node.operation.build(schedule, node.options)
    found = tuple(ArrayType(view.dtype, view.shape) for view in schedule.results)
    return found if schedule.finish or len(found) > 1 else found[0]


def _shape(node: Node, shapes: list[Shape]) -> Shape:
    kind, options, shape = node.kind, node.options, shapes[0]
    if kind is Kind.INDEX:
        return indexes.indexed_shape(shape, options)
    if kind is Kind.TRANSPOSE:
        if sorted(options) != list(range(len(shape))):
            raise FastopsValueError(f"{options} must list each of {len(shape)} axes once")
        return tuple(shape[axis] for axis in options)
    if kind is Kind.RESHAPE:
        return new_shape(shape, [shape[n.axis] if type(n) is AxisOf else n for n in options])
    if kind is Kind.BROADCAST:
        whole: Shape = shapes[1] if options is None else options
        _check_fits(shape, whole)
        return whole
    if kind is Kind.WINDOWS:
        axis, size = options
        if not 0 <= size <= shape[axis]:
            raise FastopsValueError(f"an axis of length {shape[axis]} has no windows of {size}")
        return *shape[:axis], shape[axis] - size + 1, *shape[axis + 1 :], size
    if kind is Kind.JOIN:
        return _joined_shape(shapes, options)
    _check_fits(shapes[1], indexes.indexed_shape(shape, options))
    return shape


def _check_fits(shape: Shape, whole: Shape) -> None:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    if len(shape) > len(whole) or not all(own == length or own == 1 for own, length in pairs):
        raise FastopsValueError(
            f"a value of shape {shape} does not fit an array of shape {whole}; make a new array,"
            " as in y = y + z"
        )


def _joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    for shape in shapes:
        others = shape[:axis], shape[axis + 1 :]
        if len(shape) != len(first) or others != (first[:axis], first[axis + 1 :]):
            raise FastopsValueError(
                f"shapes {first} and {shape} cannot be joined along axis {axis}; the other axes"
                " must be equal in length"
            )
    return *first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :]
