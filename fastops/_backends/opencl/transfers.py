"""Moves bytes between host memory and device buffers.

A GPU reads ordinary memory at a fraction of the link's speed. Large transfers therefore go in
chunks through pinned buffers: the CPU fills one while the link drains another.

Interrupts: Ctrl-C can raise between any two calls, even before an event has been stored. So code
that lets a device use the host's memory catches every exception, and finishes the whole queue.
That call comes first in the handler and goes straight to C, where no second Ctrl-C can precede it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from fastops._addresses import array_at
from fastops._backends.opencl.sessions import Session
from fastops._profile import timed

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
# Copies its second argument into its first, on all cores.
Copier = Callable[[Bytes, Bytes], object]

_CHUNK = 16 << 20
_STAGES = 3
_STAGED = 4 << 20  # smaller transfers are as quick through the driver's own staging


class _Stage(NamedTuple):
    buffer: cl.Buffer
    memory: Bytes


def window(array: np.ndarray[Any, Any], low: int, high: int) -> Bytes:
    """The bytes from `low` to `high`, counted from an array's first element."""
    return array_at(array.ctypes.data + low, 1, (high - low,), (1,), array)


def _stages(session: Session) -> list[_Stage]:
    while len(session.staging) < _STAGES:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(session.context, flags, _CHUNK)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        memory, _ = cl.enqueue_map_buffer(session.queue, buffer, access, 0, _CHUNK, np.uint8)
        session.staging.append(_Stage(buffer, memory))
    return session.staging


def upload(session: Session, buffer: Any, source: Bytes, copy: Copier) -> None:
    """Copy `source` to `buffer`, and return once the bytes are on the device."""
    queue = session.queue
    with session.lock, timed("to_device", "transfer", "opencl", source.size):
        if source.size < _STAGED or session.device.shares_memory:
            cl.enqueue_copy(queue, buffer, source)
            return
        stages = _stages(session)
        events: list[cl.Event] = []
        try:
            for i, start in enumerate(range(0, source.size, _CHUNK)):
                chunk = source[start : start + _CHUNK]
                pinned = stages[i % _STAGES].memory[: chunk.size]
                if i >= _STAGES:
                    events[i - _STAGES].wait()
                copy(pinned, chunk)
                events.append(
                    cl.enqueue_copy(queue, buffer, pinned, dst_offset=start, is_blocking=False)
                )
                queue.flush()
            for event in events[-_STAGES:]:
                event.wait()
        except BaseException:
            queue.finish()
            raise


def download(
    session: Session, target: Bytes, buffer: Any, offset: int, after: list[cl.Event], copy: Copier
) -> None:
    queue = session.queue
    with session.lock, timed("to_host", "transfer", "opencl", target.size):
        if isinstance(buffer, cl.SVMPointer):
            buffer = buffer.as_buffer(session.context)
        if target.size < _STAGED or session.device.shares_memory:
            cl.enqueue_copy(queue, target, buffer, src_offset=offset, wait_for=after)
            return
        stages = _stages(session)
        pending: list[tuple[cl.Event, Bytes, Bytes]] = []

        def drain() -> None:
            event, chunk, pinned = pending.pop(0)
            event.wait()
            copy(chunk, pinned)

        try:
            for i, start in enumerate(range(0, target.size, _CHUNK)):
                if len(pending) == _STAGES:
                    drain()
                chunk = target[start : start + _CHUNK]
                pinned = stages[i % _STAGES].memory[: chunk.size]
                event = cl.enqueue_copy(
                    queue,
                    pinned,
                    buffer,
                    src_offset=offset + start,
                    wait_for=after,
                    is_blocking=False,
                )
                queue.flush()
                pending.append((event, chunk, pinned))
            while pending:
                drain()
        except BaseException:
            queue.finish()
            raise


def first_element(array: np.ndarray[Any, Any]) -> bytes:
    return (array[(slice(1),) * array.ndim] if array.ndim else array).tobytes()
