"""Compiled code that reads Python objects, by the layouts in CPython's and NumPy's ABIs."""

from fastops._cpu import records as r
from fastops._cpu.intrinsics import c_function, compiled, read_int, words

new_bool = c_function("PyBool_FromLong")

# Indexes of words. An object's header ends with its type.
_HEADER = object.__basicsize__ // 8
_TYPE, _TUPLE_SIZE, _TUPLE_ITEMS = _HEADER - 1, _HEADER, tuple.__basicsize__ // 8
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 7)
_WRITEABLE = 0x400


@compiled
def data(array: int) -> int:
    address: int = words(array)[_DATA]
    return address


@compiled
def is_writeable(array: int) -> int:
    flag: int = read_int(array + 8 * _FLAGS) & _WRITEABLE
    return flag


@compiled
def _match(item: int, at: int) -> int:
    """The address of the next pattern if the object fits the one at `at`, else 0."""
    pattern, fields = words(at), words(item)
    if pattern[0] == r.SAME_OBJECT:
        return at + 16 if item == pattern[1] else 0
    if fields[_TYPE] != pattern[1]:
        return 0
    if pattern[0] == r.SAME_TYPE:
        return at + 16
    ndim = read_int(item + 8 * _NDIM)
    if fields[_DTYPE] != pattern[2] or ndim != pattern[3]:
        return 0
    differs = 0
    for axis in range(ndim):
        differs |= words(fields[_SHAPE])[axis] ^ pattern[4 + axis]
        differs |= words(fields[_STRIDES])[axis] ^ pattern[4 + ndim + axis]
    return 0 if differs else int(at + 8 * (4 + 2 * ndim))


def matches(record: int, args: int, count: int) -> int:
    """A METH_FASTCALL function: whether the items of its tuples fit the patterns in `self`."""
    at = data(record)
    for i in range(count):
        group = words(words(args)[i])
        at = at + 8 if at and words(at)[0] == group[_TUPLE_SIZE] else 0
        for j in range(group[_TUPLE_SIZE]):
            at = _match(group[_TUPLE_ITEMS + j], at) if at else 0
    result: int = new_bool(at)
    return result
