"""The compiled thread pool.

numba's own threading layers kill a forked child or abort when two threads call at once, and a
Python pool takes a millisecond to wake. Here each thread has a share of the tiles, and steals
from the others when it is done, so the caller never waits long for a thread that is still asleep.
Workers spin briefly after a job and then park on a lock.
"""

import sys

from fastops._backends.cpu import jit
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.intrinsics import (
    atomic_add,
    atomic_read,
    atomic_swap,
    c_function,
    call,
    drain_stores,
    on_stack,
    pause,
    swap_float_mode,
    words,
)
from fastops._backends.cpu.runtime.translator import compiled

# CPython's portable threads and locks need no GIL.
_start_thread = c_function("PyThread_start_new_thread")
_new_lock = c_function("PyThread_allocate_lock")
_acquire = c_function("PyThread_acquire_lock")
_acquire_timed = c_function("PyThread_acquire_lock_timed")
_release = c_function("PyThread_release_lock")
# CPython's clock needs no GIL either. It became public in 3.13.
_PUBLIC_CLOCK = sys.version_info >= (3, 13)
_clock = c_function("PyTime_MonotonicRaw" if _PUBLIC_CLOCK else "_PyTime_GetMonotonicClock")
release_gil = c_function("PyEval_SaveThread")
take_gil = c_function("PyEval_RestoreThread")
_check_signals = c_function("PyErr_CheckSignals")

_SPINS = 8000  # 0.1 to 0.5 ms
# Waking a worker costs the caller some microseconds, so sleeping workers are woken only once this
# much work has come up.
_WAKE_NANOSECONDS = 12_000
# A stolen share lies in the wrong core's cache at the next call. So a waking worker's share is left
# alone for `_PATIENCE` times the job's estimate, which is about what one thread takes on cold
# caches.
_PATIENCE, _MAX_PATIENCE_NANOSECONDS = 4, 200_000
# A long job runs in stretches, which grow from an estimated length to a measured one.
_FIRST_STRETCH_NANOSECONDS, _STRETCH_NANOSECONDS = 1_000_000, 20_000_000
# Signals are checked this often. Getting the GIL from a busy thread takes 5 ms.
_SIGNAL_NANOSECONDS = 200_000_000
# Other libraries switch a thread to flushing subnormals; results must not depend on that.
# This is the value at start-up of Arm's FPCR, or of x86's MXCSR.
IEEE_MODE = 0 if jit.target().is_arm else 0x1F80


@compiled
def _slot(pool: int, index: int) -> int:
    return pool + 8 * (r.POOL_SLOTS + index * r.LINE)


@compiled
def _wake_children(pool: int, index: int, threads: int) -> None:
    """Workers wake each other along a tree, which spares the caller the system calls."""
    for child in range(max(4 * index - 2, 1), min(4 * index + 2, threads)):
        slot = _slot(pool, child)
        if atomic_read(slot, r.SLOT_ASLEEP) and atomic_swap(slot, r.SLOT_ASLEEP, 0):
            _release(words(slot)[r.SLOT_LOCK])


if _PUBLIC_CLOCK:

    @compiled
    def _now() -> int:
        cell = on_stack(8)
        _clock(cell)
        return int(words(cell)[0])

else:

    @compiled
    def _now() -> int:
        return int(_clock())


@compiled
def _await_start(slot: int, deadline: int) -> None:
    end = words(slot)[r.SLOT_END]
    while not atomic_read(slot, r.SLOT_BUSY) and atomic_read(slot, r.SLOT_NEXT) < end:
        if _now() >= deadline:
            return
        pause()


@compiled
def _work(pool: int, index: int) -> None:
    job, threads = words(pool)[r.POOL_JOB], words(pool)[r.POOL_THREADS]
    batch, deadline = words(job)[r.JOB_BATCH], words(pool)[r.POOL_DEADLINE]
    for turn in range(threads):
        owner = (index + turn) % threads
        slot = _slot(pool, owner)
        if deadline and owner:
            _await_start(slot, deadline)
        end = words(slot)[r.SLOT_END]
        while atomic_read(slot, r.SLOT_NEXT) < end:
            first = atomic_add(slot, r.SLOT_NEXT, batch)
            call(
                words(job)[r.JOB_DRIVER],
                job,
                words(pool)[r.POOL_BASES],
                first,
                min(first + batch, end),
            )
    drain_stores()


@compiled
def serve(slot: int) -> None:
    """A worker's main loop: join each new job, spin for a while, and then sleep until woken."""
    pool, index = words(slot)[r.SLOT_POOL], words(slot)[r.SLOT_INDEX]
    swap_float_mode(IEEE_MODE)
    seen, idle = 0, 0
    while True:
        epoch = atomic_read(pool, r.POOL_EPOCH)
        if epoch != seen and index < atomic_read(pool, r.POOL_THREADS):
            seen, idle = epoch, 0
            # A worker marks itself busy and then checks that the job is open. The caller closes the
            # job and then waits for busy slots. So at least one of the two sees the other.
            atomic_swap(slot, r.SLOT_BUSY, 1)
            if index < atomic_read(pool, r.POOL_OPEN):
                _work(pool, index)
            atomic_swap(slot, r.SLOT_BUSY, 0)
        elif idle < _SPINS:
            idle += 1
            pause()
        else:
            # A job that starts just now is missed, which costs only time.
            atomic_swap(slot, r.SLOT_ASLEEP, 1)
            _acquire(words(slot)[r.SLOT_LOCK], 1)
            _wake_children(pool, index, atomic_read(pool, r.POOL_THREADS))
            idle = 0


@compiled
def _held_lock() -> int:
    lock: int = _new_lock()
    _acquire(lock, 1)
    return lock


@compiled
def start_workers(pool: int, threads: int, worker: int) -> None:
    """Start any missing workers. If another call has the pool, leave them to a later call."""
    fields = words(pool)
    # Owning the pool keeps two callers apart where there is no GIL to do so.
    if fields[r.POOL_STARTED] + 1 >= threads or atomic_swap(pool, r.POOL_OWNED, 1):
        return
    if not fields[r.POOL_NAP_LOCK]:
        fields[r.POOL_NAP_LOCK] = _held_lock()
    while fields[r.POOL_STARTED] + 1 < threads:
        fields[r.POOL_STARTED] += 1
        slot = _slot(pool, fields[r.POOL_STARTED])
        words(slot)[r.SLOT_POOL], words(slot)[r.SLOT_INDEX] = pool, fields[r.POOL_STARTED]
        words(slot)[r.SLOT_LOCK] = _held_lock()
        # If the thread fails to start, the other threads take over its share.
        _start_thread(worker, slot)
    atomic_swap(pool, r.POOL_OWNED, 0)


@compiled
def _should_wake(pool: int, job: int, threads: int) -> bool:
    asleep = 0
    for index in range(1, threads):
        asleep |= atomic_read(_slot(pool, index), r.SLOT_ASLEEP)
    unshared = (words(pool)[r.POOL_UNSHARED_NANOSECONDS] + words(job)[r.JOB_NANOSECONDS]) * asleep
    words(pool)[r.POOL_UNSHARED_NANOSECONDS] = unshared if unshared < _WAKE_NANOSECONDS else 0
    return bool(unshared >= _WAKE_NANOSECONDS)


@compiled
def _share_out(pool: int, job: int, bases: int, first: int, tiles: int) -> None:
    """Run `tiles` of a job's tiles from `first` on, and return when all threads are done."""
    threads = words(job)[r.JOB_THREADS]
    # While another call has the pool, its cores are busy anyway.
    if threads == 1 or atomic_swap(pool, r.POOL_OWNED, 1):
        call(words(job)[r.JOB_DRIVER], job, bases, first, first + tiles)
        drain_stores()
        return
    fields = words(pool)
    wake = _should_wake(pool, job, threads)
    for index in range(threads):
        slot = words(_slot(pool, index))
        slot[r.SLOT_NEXT] = first + tiles * index // threads
        slot[r.SLOT_END] = first + tiles * (index + 1) // threads
    fields[r.POOL_JOB], fields[r.POOL_BASES], fields[r.POOL_THREADS] = job, bases, threads
    patience = min(_PATIENCE * words(job)[r.JOB_NANOSECONDS], _MAX_PATIENCE_NANOSECONDS)
    fields[r.POOL_DEADLINE] = _now() + patience if wake else 0
    atomic_swap(pool, r.POOL_OPEN, threads)
    atomic_add(pool, r.POOL_EPOCH, 1)
    if wake:
        for index in range(threads):
            if index == 0 or not atomic_read(_slot(pool, index), r.SLOT_ASLEEP):
                _wake_children(pool, index, threads)
    _work(pool, 0)
    atomic_swap(pool, r.POOL_OPEN, 0)
    waited = 0
    for index in range(1, threads):
        while atomic_read(_slot(pool, index), r.SLOT_BUSY):
            waited += 1
            if waited < _SPINS:
                pause()
            else:  # the worker has lost its core, so sleep and let it have this one
                _acquire_timed(fields[r.POOL_NAP_LOCK], 20, 0)
    atomic_swap(pool, r.POOL_OWNED, 0)


@compiled
def _handler_raised(state: int, mode: int) -> bool:
    """Run Python's signal handlers. The pool is idle, so they may call fastops, or fork."""
    swap_float_mode(mode)
    take_gil(state)
    failed = _check_signals() & 1  # a C int, 0 or -1
    release_gil()
    swap_float_mode(IEEE_MODE)
    return bool(failed)


@compiled
def run_job(pool: int, job: int, bases: int, state: int, mode: int) -> bool:
    """Run a job. Returns False, with the job unfinished and the error set, if a handler raised.

    Python's signal handlers run during a long job. `state` is what `release_gil` gave, or 0, and
    `mode` is the caller's own float mode.
    """
    tiles, nanoseconds = words(job)[r.JOB_TILES], words(job)[r.JOB_NANOSECONDS]
    threads = words(job)[r.JOB_THREADS]
    if nanoseconds < 2 * threads * _FIRST_STRETCH_NANOSECONDS or not state:
        _share_out(pool, job, bases, 0, tiles)
        return True
    first, count = 0, max(tiles // (nanoseconds // _FIRST_STRETCH_NANOSECONDS), 1) * threads
    checked = start = _now()
    while True:
        _share_out(pool, job, bases, first, min(count, tiles - first))
        first += count
        if first >= tiles:
            return True
        end = _now()
        if end - start < _STRETCH_NANOSECONDS:
            count *= 4
        elif end - start > _SIGNAL_NANOSECONDS:
            count = max(count // 4, threads)
        if end - checked > _SIGNAL_NANOSECONDS:
            if _handler_raised(state, mode):
                return False
            checked = end = _now()
        start = end
