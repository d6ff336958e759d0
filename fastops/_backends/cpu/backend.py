"""The CPU back end: binds loops to the compiled runtime, as built-in functions.

Asking NumPy for an array's address or shape takes longer than a small cast, so the runtime reads
those from the array object itself.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastops._backends.cpu import recycling, shortcut
from fastops._backends.cpu.formulas import encode
from fastops._backends.cpu.rows.jobs import row_job
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.loader import built_in, load
from fastops._backends.cpu.sweeps.jobs import sweep_job
from fastops._backends.cpu.tiling import Job, make_job
from fastops._backends.interface import Binding, HostBackend, Layout, Work
from fastops._errors import FastopsTypeError
from fastops._ir.loop import Access, Loop
from fastops._ir.program import copy_of_bytes
from fastops._ir.sizes import Formulas, Sizes
from fastops._ir.sweeps import Sweep

_Array = np.ndarray[Any, Any]


class _NotAnArrayError(FastopsTypeError):
    """The runtime raises this rather than read an object of another type as an array."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args or ["a kernel was given something other than a NumPy array"])


def _job_of(loop: Loop, threads: int, driver: int) -> Job:
    if isinstance(loop.program, Sweep):
        return sweep_job(loop, loop.program, threads)
    return row_job(loop, threads) if loop.program.reductions else make_job(loop, threads, driver)


class Cpu(HostBackend):
    name = "cpu"

    def bind(self, work: Work) -> Binding:
        runtime, formulas = load(), work.formulas
        threads = self.settings.threads
        jobs = [_job_of(loop, threads, runtime.driver) for loop in work.loops]
        nanoseconds = sum(job.record[r.JOB_NANOSECONDS] for job in jobs)
        slots = {access.slot for loop in work.loops for access in loop.accesses} - {-1}
        slots.update(footprint.slot for footprint in work.footprints)
        call = [runtime.pool, runtime.worker, len(jobs), len(work.footprints), len(slots)]
        call.append(nanoseconds)
        call += [field for footprint in work.footprints for field in footprint]
        call += [formulas.place(job.record) for job in jobs]
        call += sorted(slots)
        place = formulas.place(call)

        # Compiled code allocates all but large arrays, whose memory is recycled.
        records = [
            None if recycling.is_large(layout) else shortcut.allocator_record(layout, formulas)
            for layout in work.allocations
        ]
        allocators = [
            self.allocator(layout, formulas) if own is None else built_in(runtime.allocate, own)
            for layout, own in zip(work.allocations, records, strict=True)
        ]
        result = records[0] if len(records) == 1 else None
        record = encode(formulas)
        launch = [place, 8 * record[1 + r.FORMULAS_WORDS], id(np.ndarray), id(_NotAnArrayError)]
        kernels = built_in(runtime.launch, np.array(launch, np.int64))
        return Binding(
            built_in(runtime.measure, record),
            allocators,
            kernels,
            "\n\n".join(dict.fromkeys(job.source for job in jobs)),
            partial(shortcut.prepare, record, kernels, result),
        )

    def allocator(self, layout: Layout, formulas: Formulas) -> Callable[[Sizes], _Array]:
        dtype, shape, strides = layout.dtype, *map(formulas.export, layout[1:])
        if recycling.is_large(layout):
            kept = math.prod(layout.shape) * dtype.itemsize <= self.settings.recycle
            return lambda sizes: recycling.allocate(dtype, shape(sizes), strides(sizes), kept)
        return lambda sizes: np.ndarray(shape(sizes), dtype, None, 0, strides(sizes))

    def empty(self, layout: Layout) -> _Array:
        return self.allocator(layout, Formulas())(b"")

    def copy(self, target: _Array, source: _Array) -> None:
        _copier(self, source.size)(source, target)

    @contextmanager
    def ieee_mode(self) -> Iterator[None]:
        swap = load().set_float_mode
        previous = swap(-1)
        try:
            yield
        finally:
            swap(previous)


@lru_cache(16)
def _copier(cpu: Cpu, size: int) -> Callable[[_Array, _Array], object]:
    loop = Loop(copy_of_bytes(), (size,), (Access(0, 0, (1,)), Access(1, 0, (1,))))
    binding = cpu.bind(Work([loop], [], [], {}, Formulas()))
    return partial(binding.kernels, binding.measure())
