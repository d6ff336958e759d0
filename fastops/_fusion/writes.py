"""Writes to lazy arrays: assignment, in-place operators and `out`."""

from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops._fusion import layouts
from fastops._fusion.containers import NUMBERS, lazy_leaves
from fastops._fusion.nodes import as_lazy, as_recorded, node_of, values_of
from fastops._fusion.recorded import Lazy, Recorded, RecordedArray, RecordedScalar, new_array
from fastops._fusion.selections import Selection, select
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._ir.loop import Shape
from fastops._ops import operators as ops


def assigned(tape: Tape, value: Any, dtype: np.dtype[Any]) -> int:
    """The node of `value` as assignment to an array of `dtype` converts it."""
    kind = type(value)
    if kind in (list, tuple) and not lazy_leaves(value):
        # Convert each number straight to `dtype`, not through the numbers' common type.
        value = values_of(tape, value, dtype)
    elif dtype.kind in "iub" and (kind in NUMBERS or issubclass(kind, np.generic)):
        cell = np.empty(1, dtype)
        cell[0] = value  # raises for NaN, and for what does not fit
        if kind is not int or dtype.kind == "b":
            value = cell[0]
    elif kind is RecordedScalar and dtype.kind in "iu" and not np.can_cast(value.dtype, dtype):
        if tape.can_break:
            raise Unrecordable(f"NumPy raises if this number does not fit {dtype}")
    elif kind is int:
        float(value)  # raises if it is too large
    return tape.graph.convert(node_of(tape, value), dtype)


def filled(tape: Tape, shape: Shape, value: Any, dtype: np.dtype[Any]) -> int:
    """A node of `shape` filled with `value`. The shape comes from an operand, so that one graph
    serves many shapes.
    """
    node = assigned(tape, value, dtype)
    return tape.graph.broadcast_like(node, tape.graph.operand(layouts.blank(shape)))


def _target(tape: Tape, given: Any) -> Any:
    target = given if isinstance(given, Lazy) else tape.lift(given)
    if type(target) not in (RecordedArray, Selection):
        raise Unrecordable("only an array can be written to")
    return target


def update(tape: Tape, given: Any, value: Any, casting: Any = "same_kind") -> Any:
    """Give an array the values of another, and keep its type and shape."""
    target = _target(tape, given)
    if type(target) is Selection:
        update(tape, target.whole, target.unmasked(value), casting)
        return target
    tape.note_lengths()  # the value is broadcast only if its shape differs
    graph = tape.graph
    node = graph.convert(node_of(tape, value), target.dtype, same_kind=casting != "unsafe")
    if graph.types[node].shape != target.shape:
        node = graph.broadcast_like(node, target.node)
    target.overwrite(node)
    return target


def into(tape: Tape, out: Any, result: Any, mask: Any = True, casting: Any = "same_kind") -> Any:
    """What a NumPy function returns, given its `out` and `where`."""
    if out is None:
        return result if mask is True else ops.where(mask, result, np.zeros_like(result))
    target = _target(tape, out)
    if mask is not True:
        new = update(tape, np.copy(target), result, casting)
        result = ops.where(as_lazy(tape, mask), new, target)
    return update(tape, target, result, casting)


def into_same_shape(tape: Tape, out: Any, result: Any, casting: Any = "same_kind") -> Any:
    """`into` for the functions that do not broadcast their result to `out`."""
    if out is not None and _target(tape, out).shape != result.shape:
        raise FastopsValueError(f"out must have the shape {result.shape}")
    return into(tape, out, result, casting=casting)


def assign_where(tape: Tape, target: Recorded, mask: Recorded, value: Any) -> None:
    """`target[mask] = value`."""
    old = select(target, mask)
    if type(value) in (list, tuple):
        value = new_array(tape, assigned(tape, value, target.dtype))
    if not isinstance(value, np.generic | bool):
        value = old.unmasked(value)
    new = new_array(tape, assigned(tape, value, target.dtype))
    update(tape, target, ops.where(old.spread_mask(), new, as_recorded(tape, target)))
