"""`array[key]` and `array[key] = value`: a view, a mask or a table, by the kind of key."""

from typing import Any

import numpy as np

from fastops._fusion import indexes
from fastops._fusion.numpy_functions import as_symbolic
from fastops._fusion.numpy_tables import take
from fastops._fusion.recorded import Recorded, as_recorded, assign, first_symbolic, stack
from fastops._fusion.selections import Positions, Selection, assign_where, select
from fastops._fusion.tape import Tape


def _index_array(tape: Tape, key: Any) -> Any:
    """The array in `x[array]`, `x[array, :]` or `x[array, ...]`."""
    first, *rest = key if type(key) is tuple else (key,)
    whole = indexes.basic(tuple(rest))
    if whole is None or not {*whole} <= {..., indexes.ALL} or indexes.basic(first) is not None:
        raise tape.refusal(
            "an array can index only the first axis of another; index the other axes apart, or"
            " use np.where"
        )
    return first.mask if isinstance(first, Positions) else as_symbolic(tape, first)


def _masked_channel(key: Any) -> bool:
    """Whether the key is like that of `rgb[mask, 0]`."""
    return type(key) is tuple and len(key) == 2 and type(key[0]) is Recorded and type(key[1]) is int


def _lists_channels(array: Any, key: Any) -> bool:
    """Whether the key is like that of `rgb[..., [2, 1, 0]]` or `rgb[:, :, [2, 1, 0]]`."""
    if type(key) is not tuple or not isinstance(key[-1], list) or np.ndim(key[-1]) != 1:
        return False
    return indexes.basic(key[:-1]) in [(...,), (indexes.ALL,) * (array.ndim - 1)]


def _channel(array: Recorded, mask: Recorded, channel: int) -> Recorded:
    axis = mask.ndim if mask.dtype == bool else 1
    return array.indexed((*indexes.along(axis, channel), ...))


def subscript(tape: Tape, array: Any, key: Any) -> Any:
    """At least one of the two has no values."""
    if isinstance(array, Selection):
        return array[key]
    if (index := indexes.basic(key)) is not None:
        tape.check_unlabelled("indexing")
        items = key if isinstance(key, tuple) else (key,)
        copies = np.ndarray in map(type, items)  # as any array index does, even one without axes
        return array.part(index) if copies else array.indexed(index)
    if _lists_channels(array, key):
        picked = [array.part((..., int(i))) for i in np.arange(array.shape[-1])[key[-1]]]
        return stack(tape, picked, -1)
    if _masked_channel(key):
        array, key = _channel(as_recorded(tape, array), *key), key[0]
    key = _index_array(tape, key)
    if key.dtype == bool:
        return select(as_recorded(tape, array), as_recorded(tape, key))
    return take(tape, array, key, 0)


def assign_to(array: Recorded, key: Any, value: Any) -> None:
    if type(value) in (list, tuple) and first_symbolic(value) is None:
        value = np.asarray(value, array.dtype)  # not by way of the numbers' common type
    if (index := indexes.basic(key)) is not None:
        array.tape.check_unlabelled("indexing")
        return assign(array, index, value)
    if _masked_channel(key):
        array, key = _channel(array, *key), key[0]
    mask = _index_array(array.tape, key)
    if mask.dtype != bool:
        raise array.tape.refusal(
            "an array of indices cannot be assigned to, since that is not elementwise; use a bool"
            " mask or np.where"
        )
    return assign_where(array, as_recorded(array.tape, mask), value)
