"""Recognises a call and runs it with no Python code. `cpu.shortcut` writes the record."""

from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.intrinsics import (
    on_stack,
    read_int,
    words,
)
from fastops._backends.cpu.runtime.objects import call_object, data, decref, incref, new_array
from fastops._backends.cpu.runtime.sizes import sizes_or
from fastops._backends.cpu.runtime.translator import compiled


@compiled
def _match(item: int, at: int) -> int:
    """The address of the next pattern if the object fits the one at `at`, else 0."""
    pattern, fields = words(at), words(item)
    if pattern[0] == r.SAME_OBJECT:
        return at + 16 if item == pattern[1] else 0
    if fields[abi.TYPE] != pattern[1]:
        return 0
    if pattern[0] == r.SAME_TYPE:
        return at + 16
    if fields[abi.DTYPE] != pattern[2] or read_int(item + 8 * abi.NDIM) != pattern[3]:
        return 0
    for axis in range(pattern[4]):
        if words(fields[abi.SHAPE])[axis] != pattern[5 + axis]:
            return 0
    return int(at + 8 * (5 + pattern[4]))


@compiled
def _fits(at: int, args: int, count: int) -> bool:
    """Whether the arguments fit the patterns at `at`."""
    for i in range(count):
        item = words(args)[i]
        if words(at)[0] == r.SAME_ITEMS:
            size = words(item)[abi.SIZE]
            at = at + 16 if size == words(at)[1] else 0
            for j in range(size):
                at = _match(words(item)[abi.TUPLE_ITEMS + j], at) if at else 0
        else:
            at = _match(item, at)
        if not at:
            return False
    return True


@compiled
def _run_directly(at: int, items: int, count: int, out: int) -> int:
    """Call the kernels without `run`. `items` has the sizes, `count` arguments and a spare word."""
    fields, result = words(at), out
    if out == fields[r.SHORTCUT_NONE]:
        result = new_array(fields[r.SHORTCUT_ALLOCATOR], words(items)[0])
        if not result:
            return 0
    else:
        incref(result)
    words(items)[count + 1] = result
    safe: int = call_object(fields[r.SHORTCUT_KERNELS], items, count + 2, 0)
    decref(safe)
    if safe == fields[r.SHORTCUT_TRUE]:
        return result
    decref(result)
    if not safe:  # an exception, such as KeyboardInterrupt
        return 0
    incref(fields[r.SHORTCUT_MISS])
    return int(fields[r.SHORTCUT_MISS])


@compiled
def shortcut(record: int, args: int, count: int) -> int:
    """A METH_FASTCALL function whose `self` is a shortcut record. See `interface.CallPattern`."""
    at = data(record)
    fields, fixed = words(at), at + 8 * r.SHORTCUT_HEADER
    arguments, miss = fields[r.SHORTCUT_ARGUMENTS], int(fields[r.SHORTCUT_MISS])
    if not _fits(fixed + 8 * arguments, args, count):
        incref(miss)
        return miss

    # What `run` takes: the sizes, the arguments, and `out` if there is one.
    items, given, out = on_stack(8 * (arguments + 2)), words(args)[0], words(args)[1]
    for i in range(arguments):
        words(items)[i + 1] = words(fixed)[i] or words(given)[abi.TUPLE_ITEMS]
        given += 0 if words(fixed)[i] else 8
    words(items)[arguments + 1] = out
    sizes = words(items)[0] = sizes_or(fields[r.SHORTCUT_FORMULAS], items + 8, arguments + 1, miss)
    if sizes == miss or not sizes:
        return sizes

    if fields[r.SHORTCUT_KERNELS] and not words(fields[r.SHORTCUT_PROFILES])[abi.SIZE]:
        result = _run_directly(at, items, arguments, out)
    else:
        length = arguments + 1 + (out != fields[r.SHORTCUT_NONE])
        result = call_object(fields[r.SHORTCUT_RUN], items, length, 0)
    decref(sizes)
    return result
