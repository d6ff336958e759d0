"""`array[key]` and `array[key] = value`: a view, a mask or a table, by the kind of key."""

import operator
from typing import Any

import numpy as np

from fastops._fusion import layouts
from fastops._fusion.nodes import as_lazy, as_recorded, values_of
from fastops._fusion.numpy_moves import stack
from fastops._fusion.numpy_tables import MAX_CHANNELS, look_up
from fastops._fusion.numpy_views import as_array, copied, sliced
from fastops._fusion.recorded import Lazy, Recorded, RecordedArray, RecordedScalar, new_array
from fastops._fusion.selections import Position, Selection, select
from fastops._fusion.steps import Gives, method, stands_for
from fastops._fusion.tape import Tape
from fastops._fusion.views import Sliced, Unrecordable
from fastops._fusion.writes import assign_where, assigned
from fastops._graph import indexes

_BOUNDS = frozenset([int, type(None)])


def _basic(key: Any) -> indexes.Index | None:
    """The key as a basic index, or None if it has an array. NumPy makes a copy even for an array
    without axes.
    """
    items = key if type(key) is tuple else (key,)
    return None if np.ndarray in map(type, items) else indexes.basic(key)


def _mask_of(items: tuple[Any, ...]) -> Recorded | None:
    """The mask, if these are the arrays that `np.nonzero` gave for it."""
    if not all(type(x) is Position and x.mask is items[0].mask for x in items):
        return None
    return items[0].mask if [x.axis for x in items] == list(range(items[0].mask.ndim)) else None


def _index_array(tape: Tape, array: Recorded, key: Any) -> tuple[Recorded, Any]:
    """The array and its index in `x[index]`, `x[index, :]`, `x[index, ...]` or `x[mask, 0]`."""
    items = key if type(key) is tuple else (key,)
    if (mask := _mask_of(items)) is not None:
        return array, mask
    first, *rest = items
    whole = _basic(tuple(rest))
    if whole is None or _basic(first) is not None:
        raise Unrecordable("an array can index only the first axis of another; use np.where")
    index = as_lazy(tape, first)
    covered = index.ndim if index.dtype == bool else 1
    if len(whole) == 1 and type(whole[0]) is int and index.ndim:
        return sliced(array, indexes.along(covered, whole[0])), index
    indexes.expanded(whole, array.ndim - covered)  # raises if there are too many
    if not {*whole} <= {..., indexes.ALL} or (whole and not index.ndim):
        raise Unrecordable("an array can index only the first axis of another; use np.where")
    return array, index


def _listed_channels(tape: Tape, array: Recorded, key: Any) -> Recorded | None:
    """`rgb[..., [2, 1, 0]]` or `rgb[:, :, [2, 1, 0]]`, if the key is like that."""
    if type(key) is not tuple or len(key) < 2 or type(key[-1]) is not list:
        return None
    if _basic(key[:-1]) not in [(...,), (indexes.ALL,) * (array.ndim - 1)]:
        return None
    chosen = values_of(tape, key[-1])
    if chosen.dtype.kind != "i" or chosen.ndim != 1 or len(chosen) > MAX_CHANNELS:
        return None
    node = stack(tape, [sliced(array, (..., i)) for i in chosen.tolist()], -1).node
    model = layouts.miniature(array, array.dtype)[..., [0] * len(chosen)]
    return new_array(tape, node, layouts.order_of(model.shape, model.strides), array.dtype)


def usual_slice(tape: Tape, array: Any, key: Any) -> Recorded | None:
    """`array[key]` for the commonest case, slices of a NumPy array, or None if this is another."""
    if type(array) is not RecordedArray or tape.has_libraries or array.successor is not None:
        return None
    index: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            step = item.step
            item = item.start, item.stop, 1 if step is None else step
            if not _BOUNDS.issuperset(map(type, item)) or step == 0:
                return None
        elif item is not None and item is not ...:
            return None
        index.append(item)
    is_valid = len(index) - index.count(None) <= array.ndim and index.count(...) < 2
    return sliced(array, tuple(index)) if is_valid and array.tape is tape and index else None


@stands_for(operator.getitem, gives=Gives.MOVED)
def _get(tape: Tape, given: Any, key: Any) -> Any:
    if isinstance(given, Selection):
        return select(given.whole, given.narrowed(key))
    array = as_array(tape, given)
    if (index := _basic(key)) is not None:
        view = sliced(array, index)
        if view.ndim or ... in index:
            return view
        return new_array(tape, view.node, kind=RecordedScalar)
    if type(key) is np.ndarray and not key.ndim and key.dtype.kind in "iu" and array.ndim > 1:
        return copied(sliced(array, (int(values_of(tape, key)),)))
    if (channels := _listed_channels(tape, array, key)) is not None:
        return channels
    array, index_array = _index_array(tape, array, key)
    if index_array.dtype == bool:
        return select(array, as_recorded(tape, index_array))
    if type(index_array) is RecordedScalar and array.ndim > 1:
        raise Unrecordable("the row that a number picks is a view")
    is_usual = isinstance(index_array, Selection) or layouts.is_in_c_order(
        index_array.shape, index_array.strides
    )
    result = look_up(tape, array, index_array)
    if is_usual and array.ndim < 3:
        return result
    model = layouts.miniature(array, array.dtype)[layouts.miniature(index_array, index_array.dtype)]
    return new_array(tape, result.node, layouts.order_of(model.shape, model.strides), array.dtype)


def _assign(tape: Tape, target: Recorded, index: indexes.Index, value: Any) -> None:
    index = indexes.expanded(index, target.ndim)
    if isinstance(value, Recorded) and value.memory is target.memory and target.writeable:
        is_child = len(value.path) == len(target.path) + 1
        is_child = is_child and all(map(operator.is_, value.path, target.path))
        if is_child and type(value.path[-1]) is Sliced and value.path[-1].key == index:
            return  # the last step of `x[index] += y`
    shape = indexes.indexed_shape(target.shape, index)
    if not shape and np.ndim(value):
        raise Unrecordable("an array is assigned to one element")
    if np.ndim(value) > len(shape):  # NumPy drops the first axes if their length is 1
        tape.note_lengths()
    target.overwrite(tape.graph.update(target.node, index, assigned(tape, value, target.dtype)))


@stands_for(operator.setitem, gives=Gives.COMPUTED)
def _set(tape: Tape, given: Any, key: Any, value: Any) -> None:
    if isinstance(given, Selection):
        return assign_where(tape, given.whole, given.narrowed(key), value)
    if type(given) is RecordedScalar:
        raise Unrecordable("a scalar cannot be assigned to")
    target = given if isinstance(given, Lazy) else tape.lift(given)
    target = as_recorded(tape, target)
    if (index := _basic(key)) is not None:
        return _assign(tape, target, index, value)
    target, mask = _index_array(tape, target, key)
    if mask.dtype != bool:
        raise Unrecordable("assigning to an array of indices is not elementwise; use a bool mask")
    return assign_where(tape, target, as_recorded(tape, mask), value)


@stands_for(method("fill"), gives=Gives.COMPUTED)
def _fill(tape: Tape, array: Any, value: Any, /) -> None:
    if np.ndim(value):
        raise Unrecordable("the value is no number")
    _set(tape, array, ..., value)
