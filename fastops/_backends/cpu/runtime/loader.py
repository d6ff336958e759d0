"""Loads the compiled runtime, and makes built-in functions of its entry points."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastops import _forks
from fastops._backends.cpu import jit
from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime import records as r
from fastops._settings import MAX_THREADS

_METH_FASTCALL = 0x80
_METHODS = ("launch", "measure", "shortcut", "allocate")
_EXPORTS = (*_METHODS, "worker", "run_tiles", "set_float_mode", "fault_in", "touch_pages")


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Runtime(NamedTuple):
    launch: int
    measure: int
    shortcut: int
    allocate: int
    worker: int
    driver: int
    pool: int
    set_float_mode: Callable[[int], int]
    fault_in: Callable[[int, int, int], int]  # takes an address, huge pages and threads


_lock = _forks.safe_lock()


def _write(prefix: str) -> str:
    # A process that finds the code in the cache is spared these imports.
    from fastops._backends.cpu.runtime import entry, translator

    return translator.translate({prefix + name: getattr(entry, name) for name in _EXPORTS})


@cache
def _load() -> Runtime:
    abi.check()
    paths = sorted(Path(__file__).parent.glob("*.py"))
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    *entries, worker, driver, mode, faults, touch = jit.compile_functions(_write, _EXPORTS, source)
    methods = [
        _MethodDef(name.encode(), entry, _METH_FASTCALL, None)
        for name, entry in zip(_METHODS, entries, strict=True)
    ]
    pool = np.zeros(r.POOL_SLOTS + (MAX_THREADS + 1) * r.LINE, np.int64)
    _forks.keep_forever(methods, pool)  # workers and built-in functions outlive this module
    # A child has no workers: an empty pool makes it start its own.
    _forks.after_fork(lambda: pool.fill(0))
    aligned = pool.ctypes.data + -pool.ctypes.data % (8 * r.LINE)
    launch, measure, shortcut, allocate = map(ctypes.addressof, methods)
    set_float_mode = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(mode)
    fault_in = partial(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(faults), aligned, worker, touch)
    return Runtime(
        launch, measure, shortcut, allocate, worker, driver, aligned, set_float_mode, fault_in
    )


def load() -> Runtime:
    with _lock:
        return _load()


def built_in(method: int, record: np.ndarray[Any, Any]) -> Callable[..., Any]:
    """One of the runtime's methods, with `record` as its `self`."""
    function: Callable[..., Any] = _new_function(method, record, None)
    return function
