"""The runtime's C entry points."""

from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.driver import port_at, run_tiles
from fastops._backends.cpu.runtime.faults import fault_in, touch_pages
from fastops._backends.cpu.runtime.intrinsics import (
    on_stack,
    swap_float_mode,
    words,
)
from fastops._backends.cpu.runtime.objects import (
    allocate,
    content,
    data,
    is_writeable,
    new_bool,
    set_error,
)
from fastops._backends.cpu.runtime.pool import (
    IEEE_MODE,
    release_gil,
    run_job,
    serve,
    start_workers,
    take_gil,
)
from fastops._backends.cpu.runtime.shortcut import shortcut
from fastops._backends.cpu.runtime.sizes import measure
from fastops._backends.cpu.runtime.translator import compiled

__all__ = [
    "allocate",
    "fault_in",
    "launch",
    "measure",
    "run_tiles",
    "set_float_mode",
    "shortcut",
    "touch_pages",
    "worker",
]

# Shorter work keeps the GIL, since getting it back could take longer than the work.
_GIL_NANOSECONDS = 2_000


@compiled
def _is_checked(record: int, args: int, count: int) -> bool:
    """Whether a launch has been given its sizes, and an array in each slot that it uses."""
    fields, objects = words(record), words(args)
    if count < 1 or words(objects[0])[abi.SIZE] != fields[r.LAUNCH_SIZES_BYTES]:
        return False
    at = content(objects[0]) + 8 * fields[r.LAUNCH_CALL]
    call = words(at)
    slots = words(
        at + 8 * (r.CALL_HEADER + call[r.CALL_ARRAYS] * r.ARRAY_FIELDS + call[r.CALL_JOBS])
    )
    for i in range(call[r.CALL_SLOTS]):
        if slots[i] + 1 >= count:
            return False
        if words(objects[slots[i] + 1])[abi.TYPE] != fields[r.LAUNCH_ARRAY_TYPE]:
            return False
    return True


@compiled
def _is_safe(table: int, count: int, arrays: int) -> bool:
    """Whether each written array is writeable, and overlaps no other except in place."""
    objects = words(arrays)
    for i in range(count):
        out = words(table + 8 * i * r.ARRAY_FIELDS)
        if not out[r.ARRAY_WRITTEN]:
            continue
        if not is_writeable(objects[out[r.ARRAY_SLOT]]):
            return False
        for j in range(i):
            other = words(table + 8 * j * r.ARRAY_FIELDS)
            gap = data(objects[other[r.ARRAY_SLOT]]) - data(objects[out[r.ARRAY_SLOT]])
            apart = (
                gap + other[r.ARRAY_LOW] >= out[r.ARRAY_HIGH]
                or gap + other[r.ARRAY_HIGH] <= out[r.ARRAY_LOW]
            )
            alike = other[r.ARRAY_KIND] == out[r.ARRAY_KIND] and not other[r.ARRAY_WRITTEN]
            if not (apart or (alike and gap == 0)):
                return False
    return True


@compiled
def _start(pool: int, job: int, arrays: int, state: int, mode: int) -> bool:
    ports = words(job)[r.JOB_PORTS]
    bases = on_stack(8 * ports)
    for i in range(ports):
        port = words(port_at(job, i))
        slot = port[r.PORT_SLOT]
        words(bases)[i] = port[r.PORT_OFFSET] + (data(words(arrays)[slot]) if slot >= 0 else 0)
    return run_job(pool, job, bases, state, mode)


@compiled
def launch(record: int, args: int, count: int) -> int:
    """`Binding.kernels`, as a METH_FASTCALL function whose `self` is a launch's record."""
    fields = words(data(record))
    if not _is_checked(data(record), args, count):
        set_error(fields[r.LAUNCH_ERROR])
        return 0
    sizes, arrays = content(words(args)[0]), args + 8
    at = sizes + 8 * fields[r.LAUNCH_CALL]
    call = words(at)
    table = at + 8 * r.CALL_HEADER
    safe = _is_safe(table, call[r.CALL_ARRAYS], arrays)
    if safe:
        jobs = words(table + 8 * call[r.CALL_ARRAYS] * r.ARRAY_FIELDS)
        pool = call[r.CALL_POOL]
        for i in range(call[r.CALL_JOBS]):
            start_workers(pool, words(sizes)[jobs[i] + r.JOB_THREADS], call[r.CALL_WORKER])
        state = release_gil() if call[r.CALL_NANOSECONDS] > _GIL_NANOSECONDS else 0
        mode = swap_float_mode(IEEE_MODE)
        finished = True
        for i in range(call[r.CALL_JOBS]):
            finished = finished and bool(_start(pool, sizes + 8 * jobs[i], arrays, state, mode))
        swap_float_mode(mode)
        if state:
            take_gil(state)
        if not finished:
            return 0  # with the error that a signal handler raised
    result: int = new_bool(safe)
    return result


@compiled
def worker(slot: int) -> int:
    serve(slot)
    return 0


@compiled
def set_float_mode(mode: int) -> int:
    """Set the thread's float mode (-1 means IEEE's), and return the previous mode."""
    return int(swap_float_mode(IEEE_MODE if mode == -1 else mode))
