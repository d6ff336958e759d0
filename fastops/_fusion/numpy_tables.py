"""NumPy's functions that look values up in a table, or mix channels by a small matrix."""

from functools import reduce
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops._fusion import indexes, recorded
from fastops._fusion.numpy_functions import as_symbolic, in_common_type, into, stands_for
from fastops._fusion.recorded import Symbolic, as_recorded
from fastops._fusion.selections import Selection
from fastops._fusion.tape import Tape
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.internal import take_unchecked

MAX_CHANNELS = 16  # the longest axis that a product or a look-up is written out along


def _table(tape: Tape, given: Any) -> Any:
    """Real arrays stay real, so that NumPy takes their rows and columns."""
    return given if isinstance(given, Symbolic) else tape.adopt(given)


@stands_for(np.take)
def take(
    tape: Tape, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise"
) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise tape.refusal(
            f'the mode of np.take must be "raise", "wrap" or "clip", not {mode!r}',
            FastopsValueError,
        )
    if isinstance(indices, Selection):  # the others need not be in range
        inside = ops.where(indices.spread_mask(), indices.whole, 0)
        return into(out, Selection(take(tape, a, inside, axis, None, mode), indices.mask))
    table = _table(tape, a)
    tape.check_unlabelled("indexing")
    if axis is not None and type(indices) is int:
        return into(out, table.part(indexes.along(axis, indices)))
    rows = table.ndim == 2 and axis in (0, -2) and table.shape[1] <= MAX_CHANNELS
    if not (rows or (table.ndim == 1 and axis in (None, 0, -1))):
        raise tape.refusal(
            f"a table must have one axis, or up to {MAX_CHANNELS} columns to look rows up in,"
            f" but this has shape {table.shape}"
        )
    indices = as_symbolic(tape, indices)
    if mode != "raise":
        indices, last = cast(indices, np.int64), len(table) - 1
        indices = ops.clip(indices, 0, last) if mode == "clip" else indices % len(table)
    if table.ndim == 1:
        return into(out, ops.take(table, indices))
    columns = [ops.take(table[:, j], indices) for j in range(table.shape[1])]
    return into(out, recorded.stack(tape, columns, -1))


@stands_for(np.choose)
def _choose(tape: Tape, a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    choices, dtype = in_common_type(tape, choices)
    which = take(tape, np.arange(len(choices), dtype=np.int32), a, mode=mode)
    result = choices[0]
    for i, choice in enumerate(choices):
        result = ops.where(which == i, choice, result, dtype=dtype)
    return into(out, result)


@stands_for(np.searchsorted)
def _searchsorted(tape: Tape, a: Any, v: Any, side: str = "left", sorter: None = None) -> Any:
    """A binary search without branches. NaNs sort last."""
    table, v = _table(tape, a), as_recorded(tape, v)
    if table.ndim != 1 or sorter is not None or side not in ("left", "right"):
        raise tape.refusal('np.searchsorted needs a sorted row, and side "left" or "right"')
    length, found = len(table), np.zeros_like(v, np.int32)
    for bit in reversed(range(length.bit_length())):
        further = ops.minimum(found + (1 << bit), length)
        entry = take_unchecked(table, further - 1)
        before = entry < v if side == "left" else entry <= v
        if v.dtype.kind not in "biu":
            before |= ops.isnan(v) if side == "right" else ops.isnan(v) & ~ops.isnan(entry)
        found = ops.where(before, further, found)
    return cast(found, np.intp)


def rising(tape: Tape, points: Any, function: str) -> np.ndarray[Any, Any]:
    """Points whose order decides the steps, and which must therefore have values."""
    if recorded.first_symbolic(points) is not None:
        raise tape.refusal(
            f"the points of {function} must have values; capture them, or pass them as a tuple"
        )
    points = np.asarray(tape.adopt(points))
    if points.ndim != 1 or not points.size or not (points[:-1] <= points[1:]).all():
        raise tape.refusal(f"the points of {function} must rise; sort them", FastopsValueError)
    return points  # type: ignore[no-any-return]


@stands_for(np.digitize)
def _digitize(tape: Tape, x: Any, bins: Any, right: bool = False) -> Any:
    return _searchsorted(tape, rising(tape, bins, "np.digitize"), x, "left" if right else "right")


@stands_for(np.interp)
def _interp(
    tape: Tape, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: None = None
) -> Any:
    """NumPy's own steps, in float64."""
    xs, x = rising(tape, xp, "np.interp").astype(np.float64), cast(x, np.float64)
    ys = np.asarray(fp).astype(np.float64, casting="same_kind")
    if period is not None or xs.shape != ys.shape or len(xs) < 2 or not np.isfinite([xs, ys]).all():
        raise tape.refusal("np.interp fuses with two or more finite points, and no period")
    with np.errstate(all="ignore"):  # the slope between equal points is never used
        slopes = np.append(np.diff(ys) / np.diff(xs), 0)
    segment = ops.maximum(_searchsorted(tape, xs, x, "right") - 1, 0)
    start, base, slope = (take_unchecked(table, segment) for table in (xs, ys, slopes))
    y = ops.where(x == start, base, slope * (x - start) + base)
    y = ops.where(x < xs[0], ys[0] if left is None else left, y)
    return ops.where(x > xs[-1], ys[-1] if right is None else right, y)


def _is_small(shape: tuple[int, ...]) -> bool:
    return bool(shape) and all(0 < length <= MAX_CHANNELS for length in shape)


def matmul(a: Any, b: Any) -> Any:
    """A product with a short vector or a small matrix, as colours are mixed, written out."""
    tape = (a if isinstance(a, Symbolic) else b).tape
    a, b = _table(tape, a), _table(tape, b)
    left, right = (tuple(getattr(x, "shape", ())) for x in (a, b))
    on_right = len(right) <= 2 and _is_small(right)
    if not (left and right and (on_right or _is_small(left[-2:]))):
        raise tape.refusal(
            f"a matrix product fuses only with a vector or matrix of up to {MAX_CHANNELS} rows"
            " and columns; compute it outside the function"
        )
    if left[-1] != right[-2:][0]:
        raise tape.refusal(f"shapes {left} and {right} have no product", FastopsValueError)
    dtype = np.result_type(a.dtype, b.dtype)
    wide = np.float32 if dtype == np.float16 else dtype  # NumPy sums these in float32 too
    whole, after = as_recorded(tape, a if on_right else b), () if on_right else (indexes.ALL,)
    channels = [cast(whole.part((..., i, *after)), wide) for i in range(left[-1])]

    def mixed(weights: Any) -> Any:
        return cast(reduce(ops.add, map(ops.multiply, channels, weights)), dtype)

    if len(right if on_right else left) == 1:
        return mixed(b if on_right else a)
    if on_right:
        return recorded.stack(tape, [mixed(b[:, j]) for j in range(right[1])], -1)
    spread = (None,) * (len(left) > 2)  # each of a stack of matrices meets a whole row of `b`
    rows = [[a[..., j, i, *spread] for i in range(left[-1])] for j in range(left[-2])]
    return recorded.stack(tape, list(map(mixed, rows)), -2)


@stands_for(np.dot)
def _dot(tape: Tape, a: Any, b: Any, out: Any = None) -> Any:
    if np.ndim(a) > 1 and np.ndim(b) > 2:
        raise tape.refusal("np.dot of stacked matrices pairs each with each; write @ to broadcast")
    if np.ndim(a) and np.ndim(b):
        return into(out, matmul(a, b))
    return into(out, as_symbolic(tape, a) * as_symbolic(tape, b))
