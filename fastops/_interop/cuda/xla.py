"""Runs host code as one step of a JAX computation, through XLA's foreign function interface.

JAX shows its stream and the addresses of its results to a custom call alone. Work enqueued from
inside one is in order with all that JAX does, including its reuse of freed and donated arrays.
The structs are those of xla/ffi/api/c_api.h, up to the last field that is read here.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from fastops import _forks

# Takes the stream, and the addresses of the inputs and then of the results.
Work = Callable[[int, list[int]], None]
Result = tuple[tuple[int, ...], np.dtype[Any]]  # shape and dtype

_METADATA = 1  # the extension by which XLA asks a handler for its version
_VERSION = 0, 1  # the oldest that has these layouts
_HEADER = ("struct_size", c_size_t), ("extension", c_void_p)


class _Version(ctypes.Structure):
    _fields_ = (*_HEADER, ("major", c_int), ("minor", c_int))


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _Extension(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),
    )


class _StreamQuery(ctypes.Structure):
    _fields_ = (*_HEADER, ("context", c_void_p), ("stream", c_size_t))


class _Api(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("version", _Version),
        ("unused", c_void_p * 5),
        ("get_stream", ctypes.CFUNCTYPE(c_void_p, POINTER(_StreamQuery))),
    )


class _Buffer(ctypes.Structure):
    _fields_ = (*_HEADER, ("dtype", c_int), ("data", c_size_t))


class _Buffers(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("count", c_int64),
        ("types", c_void_p),
        ("items", POINTER(POINTER(_Buffer))),
    )


class _Frame(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("api", POINTER(_Api)),
        ("context", c_void_p),
        ("stage", c_int),
        ("inputs", _Buffers),
        ("results", _Buffers),
    )


class _Job:
    def __init__(self, work: Work) -> None:
        self.work, self.done = work, threading.Event()
        self.error: BaseException | None = None


# A call is compiled once for all jobs of its shapes, so only one job at a time may be waiting.
_lock = _forks.safe_lock()
_waiting: dict[int, _Job] = {}
# XLA may yet run the call of a job that was given up, which must not take the next job. So each
# such failure starts a new generation, with a handler of its own.
_generation = 0


def _handle(generation: int, pointer: Any) -> None:
    frame = pointer.contents
    if (
        frame.extension
        and (extension := _Extension.from_address(frame.extension)).type == _METADATA
    ):
        metadata = extension.metadata.contents
        metadata.version = _Version(ctypes.sizeof(_Version), None, *_VERSION)
        metadata.traits = 0  # XLA must call the handler each time, not replay a graph of it
        return
    if not (job := _waiting.pop(generation, None)):
        return
    try:
        query = _StreamQuery(ctypes.sizeof(_StreamQuery), None, frame.context)
        frame.api.contents.get_stream(query)
        lists = frame.inputs, frame.results
        job.work(
            query.stream, [x.contents.data for part in lists for x in part.items[: part.count]]
        )
    except BaseException as error:  # nothing may be raised through XLA
        job.error = error
    job.done.set()


@cache
def _target(platform: str, generation: int) -> str:
    """Register a handler, and return its name. The handler's None is a null pointer: no error."""
    ffi, name = sys.modules["jax"].ffi, f"fastops_{generation}"
    handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))(partial(_handle, generation))
    _forks.keep_forever(handler)
    ffi.register_ffi_target(name, ffi.pycapsule(handler), "CUDA" if platform == "gpu" else platform)
    return name


@lru_cache(1024)
def _compiled(device: Any, results: tuple[Result, ...], generation: int) -> Any:
    jax = sys.modules["jax"]
    shapes = [jax.ShapeDtypeStruct(*result) for result in results]
    call = jax.ffi.ffi_call(_target(device.platform, generation), shapes)
    return jax.jit(call, out_shardings=jax.sharding.SingleDeviceSharding(device))


def run(device: Any, inputs: Sequence[Any], results: tuple[Result, ...], work: Work) -> list[Any]:
    """New arrays on `device`, filled by `work`. Waits until the work is enqueued, not done."""
    global _generation
    job = _Job(work)
    # Inside the caller's own `jit`, even a call on plain arrays would be traced and not run.
    with _lock, sys.modules["jax"].ensure_compile_time_eval():
        try:
            _waiting[_generation] = job
            arrays = _compiled(device, results, _generation)(*inputs)
            # XLA may call the handler later from a thread of its own, or fail before it does.
            while not job.done.wait(0.1):
                if arrays[0].is_ready():
                    arrays[0].block_until_ready()
        finally:
            if _waiting.pop(_generation, None):
                _generation += 1
    if job.error:
        raise job.error
    return list(arrays)
