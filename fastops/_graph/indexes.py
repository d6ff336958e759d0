"""NumPy's basic indexes in a form that can be hashed, and their arithmetic on symbolic lengths."""

import operator
from typing import Any

from fastops._errors import FastopsIndexError, FastopsValueError
from fastops._ir.loop import Shape
from fastops._ir.sizes import ceil_div
from fastops._trace.trace import Tracer

Slice = tuple[int | None, int | None, int]  # Python's own is not hashable before 3.12
Index = tuple[Any, ...]  # of integers, `Slice`s, None and ...
ALL: Slice = (None, None, 1)


def _item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if type(item) is slice:
        parts = item.start, item.stop, 1 if item.step is None else item.step
        return tuple(part if part is None else operator.index(part) for part in parts)
    if isinstance(item, bool | Tracer):  # NumPy takes a bool as a mask
        raise TypeError(item)
    return operator.index(item)


def basic(key: Any) -> Index | None:
    """A subscript's key as an `Index`, or None if the key is an array or holds one."""
    try:
        return tuple(map(_item, key)) if isinstance(key, tuple) else (_item(key),)
    except TypeError:
        return None


def as_key(index: Index) -> tuple[Any, ...]:
    """An expanded index as NumPy takes it. The `...` keeps a single element an array."""
    return *(slice(*item) if type(item) is tuple else item for item in index), ...


def expanded(index: Index, ndim: int) -> Index:
    """The index with one item for each axis, beside any None."""
    missing = ndim - sum(item is not None and item is not ... for item in index)
    if missing < 0:
        raise FastopsIndexError(f"{ndim - missing} indices are too many for {ndim} axes")
    if index.count(...) > 1:
        raise FastopsIndexError("an index may have only one ellipsis")
    place = index.index(...) if ... in index else len(index)
    return *index[:place], *[ALL] * missing, *index[place + 1 :]


def along(axis: int, item: Any) -> Index:
    """The index with `item` at one axis."""
    return (*[ALL] * axis, item) if axis >= 0 else (..., item, *[ALL] * (-axis - 1))


def position(item: int, length: int) -> int:
    if item >= length or item < -length:
        raise FastopsIndexError(f"index {item} is out of range for an axis of length {length}")
    return item + length if item < 0 else item


def bounds(item: Slice, length: int) -> tuple[int, int]:
    """The first position and the count. Unlike `slice.indices`, it takes symbolic lengths."""
    start, stop, step = item
    if item == ALL:
        return 0, length
    if step == 0:
        raise FastopsValueError("the step of a slice cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(end: int | None, default: int) -> int:
        if end is None:
            return default
        return max(end + length, low) if end < 0 else min(end, high)

    first = clamped(start, low if step > 0 else high)
    last = clamped(stop, high if step > 0 else low)
    count = ceil_div(last - first if step > 0 else first - last, abs(step))
    return (first, count) if count > 0 else (0, 0)


def indexed_shape(shape: Shape, index: Index) -> Shape:
    """The shape that an expanded index selects."""
    lengths, result = iter(shape), []
    for item in index:
        if type(item) is int:
            position(item, next(lengths))
        else:
            result.append(1 if item is None else bounds(item, next(lengths))[1])
    return tuple(result)
