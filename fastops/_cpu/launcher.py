"""Binds loops to the compiled runtime, as a built-in function that takes the arrays.

Asking NumPy for an array's address takes longer than a small cast, so the runtime reads it from
the array object itself.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from fastops import _forks
from fastops._cpu import jit
from fastops._cpu import records as r
from fastops._cpu.tiling import make_job
from fastops._ir.loop import Footprint, Loop
from fastops._settings import MAX_THREADS

_METH_FASTCALL = 0x80
_GIL_NANOSECONDS = 2_000  # shorter work is not worth a fight to get the GIL back
_RUNTIME_MODULES = ("entry", "objects", "pool", "driver", "intrinsics", "records")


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


class _Runtime(NamedTuple):
    launch: int
    matches: int
    worker: int
    driver: int
    pool: int


_lock = _forks.safe_lock()


@cache
def _load_runtime() -> _Runtime:
    source = "".join((files(__package__) / f"{name}.py").read_text() for name in _RUNTIME_MODULES)

    def compiled(name: str, arity: int) -> int:
        return jit.compile_function(
            name + source, lambda: getattr(import_module("fastops._cpu.entry"), name), arity
        )

    methods = [
        _MethodDef(name.encode(), compiled(name, 3), _METH_FASTCALL, None)
        for name in ("launch", "matches")
    ]
    pool = np.zeros(r.POOL_SEATS + (MAX_THREADS + 1) * r.LINE, np.int64)
    _forks.keep_forever(methods, pool)  # workers and built-in functions outlive this module
    # A child has no workers: an empty pool makes it start its own.
    _forks.after_fork(lambda: pool.fill(0))
    aligned = pool.ctypes.data + -pool.ctypes.data % (8 * r.LINE)
    launch, matches = map(ctypes.addressof, methods)
    return _Runtime(launch, matches, compiled("worker", 1), compiled("run_tiles", 4), aligned)


def prepare(
    loops: Sequence[Loop], footprints: Sequence[Footprint], threads: int
) -> tuple[Callable[..., bool], str]:
    """A function that runs the loops on its arrays, and the kernels' source.

    It returns False, having done nothing, if the footprints show a hazard.
    """
    with _lock:
        runtime = _load_runtime()
    jobs = [make_job(loop, threads, runtime.driver) for loop in loops]
    heavy = sum(job.record[r.JOB_NANOSECONDS] for job in jobs) > _GIL_NANOSECONDS
    head = [runtime.pool, runtime.worker, len(jobs), len(footprints), heavy]
    head += [field for footprint in footprints for field in footprint]
    record = np.array(
        [*head, *[0] * len(jobs), *(field for job in jobs for field in job.record)], np.int64
    )
    address = record.ctypes.data + 8 * (len(head) + len(jobs))
    for i, job in enumerate(jobs):
        record[len(head) + i] = address
        address += 8 * len(job.record)
    source = "\n\n".join(dict.fromkeys(job.kernel.source for job in jobs))
    return _new_function(runtime.launch, record, None), source


class _Patterns(np.ndarray[Any, Any]):
    objects: list[Any]  # kept alive, so that their addresses are not reused


def matcher(*groups: tuple[Any, ...]) -> Callable[..., bool]:
    """A function that tells, in nanoseconds, whether its tuples are like these.

    In the first two, arrays must have the same layout and numbers the same type. All else must
    be the very same object.
    """
    fields, objects = [], []
    for index, group in enumerate(groups):
        fields.append(len(group))
        for item in group:
            if type(item) is np.ndarray and index < 2:
                objects.append(item.dtype)
                fields += r.SAME_LAYOUT, id(np.ndarray), id(item.dtype), item.ndim
                fields += item.shape + item.strides
            elif type(item) in (int, float) and index < 2:
                fields += r.SAME_TYPE, id(type(item))
            else:
                objects.append(item)
                fields += r.SAME_OBJECT, id(item)
    record = np.array(fields, np.int64).view(_Patterns)
    record.objects = objects
    return _new_function(_load_runtime().matches, record, None)  # type: ignore[no-any-return]
