"""NumPy's functions that look values up in a table, or mix channels by a small matrix."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops._fusion.nodes import as_lazy, as_recorded, values_of
from fastops._fusion.numpy_functions import in_common_type, in_place
from fastops._fusion.numpy_moves import stack
from fastops._fusion.numpy_views import copied, ravel
from fastops._fusion.recorded import Lazy, RecordedScalar, new_array
from fastops._fusion.selections import Selection
from fastops._fusion.steps import RULES, Gives, method, stands_for
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._fusion.writes import into_same_shape
from fastops._graph.interpolation import interpolate
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.internal import take_unchecked

MAX_CHANNELS = 16  # the longest axis that a product or a look-up is written out along


def _looked_up(tape: Tape, columns: list[Any], indices: Any, mode: str) -> list[Any]:
    length = len(columns[0])
    if indices.dtype.kind not in "iub" or not length:
        raise Unrecordable("the indices are not integers, or the table is empty")
    if mode != "raise":
        indices = cast(indices, np.int64)
        indices = ops.clip(indices, 0, length - 1) if mode == "clip" else indices % length
    elif tape.is_resident or tape.is_valueless:
        return [ops.take(column, indices) for column in columns]
    elif indices.dtype.kind == "b":
        if length < 2:
            raise Unrecordable("the table is too short for all bools")
    elif np.iinfo(indices.dtype).max >= length or np.iinfo(indices.dtype).min < -length:
        tape.forbid((indices >= length) | (indices < -length), "an index is out of range")
    return [take_unchecked(column, indices) for column in columns]


def look_up(tape: Tape, a: Any, indices: Any, mode: str = "raise") -> Any:
    """`a[indices]`, in C order."""
    table = as_recorded(tape, a)
    if isinstance(indices, Selection):  # indices outside the mask need not be in range
        inside = ops.where(indices.spread_mask(), indices.whole, 0)
        return Selection(look_up(tape, table, inside, mode), indices.mask)
    indices = as_recorded(tape, indices)
    if table.ndim == 1:
        node = _looked_up(tape, [table], indices, mode)[0].node
    elif table.ndim == 2 and 0 < table.shape[1] <= MAX_CHANNELS:
        node = stack(tape, _looked_up(tape, list(table.T), indices, mode), -1).node
    else:
        raise Unrecordable(
            f"a table must have one axis, or up to {MAX_CHANNELS} columns to look rows up in,"
            f" but this has shape {table.shape}"
        )
    if not tape.graph.types[node].ndim:
        return new_array(tape, node, kind=RecordedScalar)
    return new_array(tape, node, None, table.dtype)


@stands_for(np.take, method("take"), gives=Gives.MOVED)
def _take(
    tape: Tape, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise"
) -> Any:
    table = as_recorded(tape, a)
    if mode not in ("raise", "wrap", "clip"):
        raise FastopsValueError(f'the mode must be "raise", "wrap" or "clip", not {mode!r}')
    if axis is None:
        table, axis = ravel(tape, table), 0
    axis = range(table.ndim)[axis]
    if type(indices) is int and mode == "raise":
        part = table[(slice(None),) * axis + (indices,)]
        result = part if type(part) is RecordedScalar else copied(part, "C")
    elif axis == 0:
        result = look_up(tape, table, as_lazy(tape, indices), mode)
    else:
        raise Unrecordable("indices are looked up only along the first axis")
    if out is not None and out.dtype != result.dtype:
        raise Unrecordable("out has another type")
    return into_same_shape(tape, out, result)


@stands_for(np.choose, method("choose"))
def _choose(tape: Tape, a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    choices, dtype = in_common_type(tape, choices)
    which: Any = as_recorded(tape, a)
    if mode == "raise":
        tape.forbid((which < 0) | (which >= len(choices)), "a choice is out of range")
    if mode != "raise" or tape.is_resident or tape.is_valueless:
        which = look_up(tape, np.arange(len(choices), dtype=np.int32), which, mode)
    result = choices[0]
    for i, choice in enumerate(choices):
        result = ops.where(which == i, choice, result, dtype=dtype)
    return into_same_shape(tape, out, result)


@stands_for(np.searchsorted, method("searchsorted"))
def _searchsorted(tape: Tape, a: Any, v: Any, side: str = "left") -> Any:
    """A binary search without branches. NaNs sort last."""
    table, v = as_recorded(tape, a), as_recorded(tape, v)
    length, found = table.shape[0], np.zeros_like(v, np.int32)
    for bit in reversed(range(length.bit_length())):
        further = ops.minimum(found + (1 << bit), length)
        entry = take_unchecked(table, further - 1)
        before = entry < v if side == "left" else entry <= v
        if v.dtype.kind not in "biu":
            before |= ops.isnan(v) if side == "right" else ops.isnan(v) & ~ops.isnan(entry)
        found = ops.where(before, further, found)
    return cast(found, np.intp)


def _rising(tape: Tape, given: Any) -> Any:
    """Check the points of a binary search, which gives NumPy's answers only if they are one row
    that never decreases.
    """
    points: Any = as_recorded(tape, given)
    if points.ndim != 1 or not points.shape[0]:
        raise FastopsValueError("the points must be one row")
    if isinstance(given, Lazy) or points.memory.is_derived:
        tape.forbid(~(points[:-1] <= points[1:]), "the points must rise")
    elif not ((values := values_of(tape, given))[:-1] <= values[1:]).all():
        raise FastopsValueError("the points must rise")
    return points


def _in_c_order(tape: Tape, x: Any) -> Any:
    return new_array(tape, x.node) if x.ndim else new_array(tape, x.node, kind=RecordedScalar)


@stands_for(np.digitize, gives=Gives.MOVED)
def _digitize(tape: Tape, x: Any, bins: Any, right: bool = False) -> Any:
    if isinstance(bins, Lazy) and not tape.can_break:
        raise Unrecordable("the bins must have values, since they may fall; capture them")
    found = _searchsorted(tape, _rising(tape, bins), x, "left" if right else "right")
    return _in_c_order(tape, found)


@stands_for(np.interp, gives=Gives.COMPUTED)
def _interp(tape: Tape, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xs, ys = _rising(tape, xp), as_recorded(tape, fp)
    if xs.shape != ys.shape or xs.shape[0] < 2:
        raise Unrecordable("it fuses with two or more points, and a value for each")
    ends = [None if end is None else as_recorded(tape, end) for end in (left, right)]
    if any(end is not None and end.ndim for end in ends):
        raise Unrecordable("left and right must be numbers")
    low, high = (None if end is None else end.node for end in ends)
    node = interpolate(tape.graph, as_recorded(tape, x).node, xs.node, ys.node, low, high)
    return _in_c_order(tape, new_array(tape, node))


def _is_small(shape: tuple[int, ...]) -> bool:
    return bool(shape) and all(0 < length <= MAX_CHANNELS for length in shape)


def _weights(tape: Tape, given: Any) -> Any:
    """The matrix of a product. A captured one stays real, so that its elements become numbers
    rather than arrays.
    """
    is_known = not isinstance(given, Lazy) and type(given) in (np.ndarray, list, tuple)
    try:
        return values_of(tape, given) if is_known else as_recorded(tape, given)
    except Unrecordable:
        return as_recorded(tape, given)


@stands_for(operator.matmul, np.matmul)
def _matmul(tape: Tape, first: Any, second: Any) -> Any:
    """Write out a product with a short vector or a small matrix, such as one that mixes colours."""
    a, b = as_recorded(tape, first), as_recorded(tape, second)
    left, right = a.shape, b.shape
    on_right = len(right) <= 2 and _is_small(right)
    if not (left and right and (on_right or _is_small(left[-2:]))):
        raise Unrecordable(
            f"a matrix product fuses only with a vector or matrix of up to {MAX_CHANNELS} rows"
            " and columns"
        )
    if left[-1] != right[-2:][0]:
        raise FastopsValueError(f"shapes {left} and {right} have no product")
    dtype = np.result_type(a.dtype, b.dtype)
    wide = np.float32 if dtype == np.float16 else dtype  # NumPy sums these in float32 too
    whole: Any = a if on_right else b
    matrix = _weights(tape, second if on_right else first)
    after = () if on_right else (slice(None),)
    channels = [cast(whole[..., i, *after], wide) for i in range(left[-1])]

    def mixed(weights: Any) -> Any:
        return cast(reduce(ops.add, map(ops.multiply, channels, weights)), dtype)

    if matrix.ndim == 1:
        return mixed(matrix)
    if on_right:
        return stack(tape, [mixed(matrix[:, j]) for j in range(right[1])], -1)
    spread = (None,) * (len(left) > 2)  # each of a stack of matrices meets a whole row of `b`
    rows = [[matrix[..., j, i, *spread] for i in range(left[-1])] for j in range(left[-2])]
    return stack(tape, list(map(mixed, rows)), -2)


def _square_matmul(tape: Tape, a: Any, b: Any) -> Any:
    result = _matmul(tape, a, b)
    if result.shape != a.shape or np.ndim(b) < 2:
        raise FastopsValueError("the product does not fit the array")
    return result


RULES[operator.imatmul] = in_place(_square_matmul)


@stands_for(np.dot, method("dot"))
def _dot(tape: Tape, a: Any, b: Any) -> Any:
    if np.ndim(a) > 1 and np.ndim(b) > 2:
        raise Unrecordable("np.dot of stacked matrices pairs each with each; write @ to broadcast")
    if np.ndim(a) and np.ndim(b):
        return _matmul(tape, a, b)
    return as_lazy(tape, a) * as_lazy(tape, b)
