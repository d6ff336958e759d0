"""A session: one command queue, with the memory pool and staging buffers that go with it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import pyopencl as cl
import pyopencl.tools

from fastops import _forks
from fastops._backends.opencl.devices import (
    check_process,
    describe,
    driver_errors,
    find,
    translated,
)
from fastops._backends.opencl.programs import build_kernel
from fastops._errors import BackendError, FastopsValueError

_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
_lock = _forks.safe_lock()


class Session:
    name = "opencl"
    build = staticmethod(build_kernel)

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.context: cl.Context = queue.context
        self.device = describe(queue.device)
        self.in_order = not queue.properties & _OUT_OF_ORDER
        # This allocator touches each buffer, so that a lack of memory shows at once.
        self._allocate = pyopencl.tools.ImmediateAllocator(queue)
        self._pool = pyopencl.tools.MemoryPool(self._allocate)
        # On an out-of-order queue, the next call waits for these events of the latest call.
        self.latest: list[cl.Event] = []
        # OpenCL lets threads share a queue, but NVIDIA's driver crashes or hangs when they do.
        self.lock = threading.RLock()
        self.staging: list[Any] = []

    def buffer(self, size: int) -> Any:
        check_process()
        # NVIDIA reports a quarter of its memory as the limit, and allocates more all the same.
        limit = self.device.memory if "NVIDIA" in self.device.driver else self.device.max_buffer
        if size > limit:
            raise BackendError(
                f"out of device memory: {size} bytes do not fit in one buffer on"
                f" {self.device.name}, which allows {limit}; split the array"
            )
        try:
            with self.lock:
                return self._take(size, limit)
        except cl.Error as error:
            raise translated(error) from error

    def _take(self, size: int, limit: int) -> Any:
        if not self.in_order:  # Reusing a buffer is safe only on a queue that runs in order.
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
        near_limit = size > limit // 2  # the pool rounds sizes up
        if (
            near_limit
            or self._pool.managed_bytes - self._pool.active_bytes > self.device.memory // 4
        ):
            self._pool.free_held()
        return self._allocate(size) if near_limit else self._pool.allocate(size)

    @cached_property
    def timing_queue(self) -> cl.CommandQueue:
        """A separate queue, since `queue` may be the user's, and time stamps would slow it."""
        return cl.CommandQueue(self.context, self.device.handle, _PROFILING)


@lru_cache(16)
def _of_queue(queue: cl.CommandQueue) -> Session:
    return Session(queue)


@lru_cache(16)
def _queue_for(context: cl.Context) -> cl.CommandQueue:
    return cl.CommandQueue(context, context.devices[0])


@cache
def _own_context(device: cl.Device) -> cl.Context:
    """fastops' context for a device. It is cached for good, as Intel's queues do not hold it."""
    return cl.Context([device])


@cache
def _own_queue(device: cl.Device) -> cl.CommandQueue:
    return cl.CommandQueue(_own_context(device), device)


_forks.keep_after_fork(_of_queue, _queue_for, _own_queue, _own_context)


def of_device(wanted: Any) -> Session:
    """The session of a queue, a context, or whatever `find` takes."""
    check_process()
    with _lock, driver_errors():
        if isinstance(wanted, cl.Context):
            wanted = _queue_for(wanted)
        return _of_queue(
            wanted if isinstance(wanted, cl.CommandQueue) else _own_queue(find(wanted))
        )


def of_arrays(arrays: Sequence[Any]) -> Session:
    """The session of the first device array that has a queue."""
    check_process()
    if len({array.context for array in arrays}) > 1:
        raise FastopsValueError(
            "the device arrays belong to different contexts; put them in one with to_device"
        )
    return of_device(next((a.queue for a in arrays if a.queue is not None), arrays[0].context))
