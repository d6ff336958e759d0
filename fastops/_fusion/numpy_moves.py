"""NumPy's functions that fill a new array with other arrays' elements, or with one value."""

import operator
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fastops._fusion import layouts, views
from fastops._fusion.nodes import as_lazy, as_recorded, values_of
from fastops._fusion.numpy_views import as_array, astype, broadcast_to, copied, order_for, ravel
from fastops._fusion.recorded import Recorded, new_array
from fastops._fusion.selections import Selection
from fastops._fusion.steps import RULES, Gives, Rule, method, stands_for
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._fusion.writes import assigned, filled, into_same_shape
from fastops._graph import indexes
from fastops._ops import operators as ops
from fastops._ops.casts import cast


def _shape_of(given: Any) -> tuple[int, ...]:
    return layouts.blank(tuple(given) if np.iterable(given) else (given,)).shape


@stands_for(np.full, gives=Gives.MOVED)
def _full(
    tape: Tape,
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
) -> Any:
    if device not in (None, "cpu") or order not in ("C", "F"):
        raise Unrecordable("its device or order is unknown")
    shape = _shape_of(shape)
    dtype = as_recorded(tape, fill_value).dtype if dtype is None else np.dtype(dtype)
    axes = tuple(range(len(shape)))[::-1] if order == "F" else None
    return new_array(tape, filled(tape, shape, fill_value, dtype), axes, dtype)


@stands_for(np.full_like, gives=Gives.MOVED)
def _full_like(
    tape: Tape,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    if device not in (None, "cpu"):
        raise Unrecordable(f"{device!r} is no device of NumPy's")
    x = as_lazy(tape, a)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if isinstance(x, Selection) and x.ndim == 1 and shape is None:
        return Selection(_full_like(tape, x.whole, x.unmasked(fill_value), dtype), x.mask)
    x = as_recorded(tape, x)
    if shape is None:
        node = tape.graph.broadcast_like(assigned(tape, fill_value, dtype), x.node)
        return new_array(tape, node, order_for(x, order), dtype)
    shape, axes = _shape_of(shape), order_for(x, order)
    if axes is not None and len(shape) != x.ndim:
        raise Unrecordable("the new shape has other axes")
    return new_array(tape, filled(tape, shape, fill_value, dtype), axes, dtype)


def _maker(value: int) -> Rule:
    """The rule of a function like `np.zeros`, which fills a shape with `value`."""

    def make(tape: Tape, shape: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _full(tape, shape, value, np.dtype(dtype), *args, **kwargs)

    return Rule(make, Gives.MOVED)


def _imitator(value: int) -> Rule:
    """The rule of a function like `np.zeros_like`, which fills with `value`."""
    return Rule(
        lambda tape, a, *args, **more: _full_like(tape, a, value, *args, **more), Gives.MOVED
    )


MAKERS: dict[Any, Rule] = {np.zeros: _maker(0), np.empty: _maker(0), np.ones: _maker(1)}
MAKERS[np.full] = RULES[np.full]
RULES |= MAKERS
RULES |= {np.zeros_like: _imitator(0), np.empty_like: _imitator(0), np.ones_like: _imitator(1)}


def _joined(tape: Tape, parts: list[Recorded], axis: int, out: Any, dtype: Any, how: Any) -> Any:
    if dtype is not None:
        parts = [astype(tape, x, dtype, casting=how) for x in parts]
    node = tape.graph.join([x.node for x in parts], operator.index(axis))
    return into_same_shape(tape, out, new_array(tape, node), how)


def _parts(tape: Tape, arrays: Any) -> list[Recorded]:
    if type(arrays) not in (list, tuple) and not isinstance(arrays, Recorded):
        raise Unrecordable("the arrays are in no list or tuple")
    return [as_array(tape, x) for x in arrays]


@stands_for(np.concatenate)
def _concatenate(
    tape: Tape,
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    parts = _parts(tape, arrays)
    if axis is None:
        parts, axis = [ravel(tape, x) for x in parts], 0
    return _joined(tape, parts, axis, out, dtype, casting)


@stands_for(np.stack)
def stack(
    tape: Tape,
    arrays: Any,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    layers: list[Any] = [np.expand_dims(x, axis) for x in _parts(tape, arrays)]
    return _joined(tape, layers, axis, out, dtype, casting)


@stands_for(np.roll, gives=Gives.MOVED)
def _roll(tape: Tape, a: Any, shift: Any, axis: Any = None) -> Any:
    x, graph = as_array(tape, a), tape.graph
    if axis is None:
        flat = _roll(tape, ravel(tape, x), shift, 0)
        return new_array(tape, views.reshaped(graph, flat.node, x.shape), None, x.dtype)
    shifts, node = [0] * x.ndim, x.node
    for own, along in np.broadcast(
        values_of(tape, shift), normalize_axis_tuple(axis, x.ndim, None, True)
    ):
        shifts[along] += operator.index(own)
    for along, total in enumerate(shifts):
        node = graph.roll(node, total, along)
    return new_array(tape, node, order_for(x, "K"), x.dtype)


def _borders(mode: str, before: int, after: int) -> tuple[indexes.Slice, indexes.Slice]:
    """The slices of an axis that `np.pad` puts before and after it."""
    if mode == "wrap":
        return (-before, None, 1), (None, after, 1)
    skipped = int(mode == "reflect")  # "reflect" does not repeat the edge
    first = before - 1 + skipped, 0 if skipped else None, -1
    return first, (-1 - skipped, -1 - skipped - after, -1)


@stands_for(np.pad, gives=Gives.MOVED)
def _pad(tape: Tape, array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    x, graph = as_array(tape, array), tape.graph
    value: Any = kwargs.pop("constant_values", 0) if mode == "constant" else None
    if kwargs or mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or np.ndim(value):
        raise Unrecordable("only a constant, edge, wrap, reflect or symmetric border fuses")
    widths = np.broadcast_to(values_of(tape, pad_width), (x.ndim, 2))
    if widths.dtype.kind != "i" or (widths < 0).any() or 0 in x.shape:
        raise Unrecordable("its widths or lengths are unusual")
    node = x.node
    for axis, pair in enumerate(widths.tolist()):
        shape = graph.types[node].shape
        sides: list[list[int]] = []
        if mode not in ("constant", "edge") and max(pair) > shape[axis] - (mode == "reflect"):
            raise Unrecordable("the border is wider than the array")
        for side, width in enumerate(pair):
            own = *shape[:axis], width, *shape[axis + 1 :]
            if not width:
                sides.append([])
            elif mode == "constant":
                sides.append([filled(tape, own, value, x.dtype)])
            elif mode == "edge":
                edge = graph.index(node, indexes.along(axis, (-1, None, 1) if side else (0, 1, 1)))
                sides.append([_spread(tape, edge, own) if width > 1 else edge])
            else:
                sides.append([graph.index(node, indexes.along(axis, _borders(mode, *pair)[side]))])
        if any(pair):
            node = graph.join([*sides[0], node, *sides[1]], axis)
    return new_array(tape, node, order_for(x, "A"), x.dtype)


def _spread(tape: Tape, node: int, shape: tuple[int, ...]) -> int:
    return tape.graph.broadcast_like(node, tape.graph.operand(layouts.blank(shape)))


@stands_for(np.repeat, method("repeat"), gives=Gives.MOVED)
def _repeat(tape: Tape, a: Any, repeats: Any, axis: Any = None) -> Any:
    x = ravel(tape, a) if axis is None else as_array(tape, a)
    axis, count = normalize_axis_index(axis or 0, x.ndim), operator.index(repeats)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(tape, np.expand_dims(x, axis + 1), (*before, length, count, *after))
    node = views.reshaped(tape.graph, spread.node, (*before, length * count, *after))
    return new_array(tape, node, None, x.dtype)


@stands_for(np.tile, gives=Gives.MOVED)
def _tile(tape: Tape, a: Any, /, reps: Any) -> Any:
    x, counts = as_array(tape, a), _shape_of(reps)
    x = x[(None,) * max(len(counts) - x.ndim, 0) + (...,)]
    counts = (1,) * (x.ndim - len(counts)) + counts
    if set(counts) <= {1}:
        return copied(x)
    if 0 in x.shape and tape.can_break:
        raise Unrecordable("NumPy gives a view of an empty array")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = broadcast_to(tape, x[(None, slice(None)) * x.ndim], sum(pairs, ()))
    node = views.reshaped(tape.graph, spread.node, tuple(count * n for count, n in pairs))
    return new_array(tape, node, None, x.dtype)


@stands_for(np.packbits, gives=Gives.MOVED)
def _packbits(tape: Tape, a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    x = ravel(tape, a) if axis is None else as_array(tape, a)
    axis = normalize_axis_index(axis or 0, x.ndim)
    if x.dtype.kind not in "biu" or bitorder not in ("big", "little"):
        raise Unrecordable("it takes integers, and a bitorder of big or little")
    bits = cast(cast(x, bool), np.uint8)
    if missing := -x.shape[axis] % 8:
        bits = _pad(tape, bits, [(0, missing if i == axis else 0) for i in range(x.ndim)])
    shifts = range(8) if bitorder == "little" else range(7, -1, -1)
    lanes = [bits[(slice(None),) * axis + (slice(i, None, 8),)] for i in range(8)]
    packed: Any = reduce(ops.bitwise_or, map(ops.left_shift, lanes, shifts))
    return new_array(tape, packed.node, order_for(x, "A"))
