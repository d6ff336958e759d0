"""Makes the function that recognises a call in compiled code.

Recognising a call in Python would take longer than a small cast.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops import _profile
from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.loader import built_in, load
from fastops._backends.interface import MISS, CallPattern, Layout
from fastops._ir.sizes import Formulas


class _Record(np.ndarray[Any, Any]):
    objects: list[Any]  # kept alive, so that their addresses are not reused


def allocator_record(layout: Layout, formulas: Formulas) -> np.ndarray[Any, Any]:
    """What compiled code needs to allocate an array, whose lengths it finds in a call's sizes."""
    dtype, shape, strides = layout
    fields = [abi.new_array_function(), id(np.ndarray), id(dtype), len(shape)]
    record = np.array([*fields, formulas.place([*shape, *strides])], np.int64).view(_Record)
    record.objects = [dtype]
    return record


def _pattern(item: Any, is_operand: bool, same_shape: bool, objects: list[Any]) -> list[int]:
    if is_operand and type(item) is np.ndarray:
        objects.append(item.dtype)
        shape = item.shape if same_shape else ()
        return [r.SAME_ARRAY, id(np.ndarray), id(item.dtype), item.ndim, len(shape), *shape]
    if is_operand and type(item) in (int, float):
        return [r.SAME_TYPE, id(type(item))]
    objects.append(item)
    return [r.SAME_OBJECT, id(item)]


def prepare(
    formulas: np.ndarray[Any, Any],
    kernels: Callable[..., bool],
    result: np.ndarray[Any, Any] | None,
    call: CallPattern,
    run: Callable[..., Any],
    direct: bool,
) -> Callable[..., Any]:
    """`Binding.shortcut`. Without the result's allocator or an `out`, only `run` can allocate."""
    count = len(call.given) + len(call.fixed)
    direct = direct and (result is not None or call.out is not None)
    header = {
        r.SHORTCUT_FORMULAS: formulas[1:].ctypes.data,
        r.SHORTCUT_ARGUMENTS: count,
        r.SHORTCUT_RUN: id(run),
        r.SHORTCUT_MISS: id(MISS),
        r.SHORTCUT_TRUE: id(True),
        r.SHORTCUT_NONE: id(None),
        r.SHORTCUT_PROFILES: id(_profile.recording),
        r.SHORTCUT_KERNELS: id(kernels) if direct else 0,
        r.SHORTCUT_ALLOCATOR: 0 if result is None else result.ctypes.data,
    }
    objects = [formulas, kernels, result, run, *call.fixed.values()]
    fields = [header[field] for field in range(r.SHORTCUT_HEADER)]
    fields += [id(call.fixed[i]) if i in call.fixed else 0 for i in range(count)]
    for index, argument in enumerate((call.given, call.out, *call.context)):
        if type(argument) is tuple:
            fields += r.SAME_ITEMS, len(argument)
        for item in argument if type(argument) is tuple else [argument]:
            fields += _pattern(item, index < 2, call.same_shapes, objects)
    record = np.array(fields, np.int64).view(_Record)
    record.objects = objects
    return built_in(load().shortcut, record)
