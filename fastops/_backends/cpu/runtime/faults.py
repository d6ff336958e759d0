"""Takes the page faults of new memory in parallel. One of the pool's threads touches each page."""

from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.intrinsics import on_stack, words
from fastops._backends.cpu.runtime.pool import run_job, start_workers
from fastops._backends.cpu.runtime.translator import compiled

_NANOSECONDS = 50_000  # for the system to clear a huge page, at the least


@compiled
def touch_pages(job: int, address: int, first: int, last: int) -> int:
    for page in range(first, last):
        words(address + page * r.HUGE_PAGE)[0] = 0
    return 0


@compiled
def fault_in(pool: int, worker: int, driver: int, address: int, pages: int, threads: int) -> int:
    """Fault in fresh pages, which must hold no data. `driver` is the address of `touch_pages`."""
    job = on_stack(8 * r.JOB_HEADER)
    fields = words(job)
    fields[r.JOB_DRIVER], fields[r.JOB_TILES], fields[r.JOB_BATCH] = driver, pages, 1
    fields[r.JOB_THREADS], fields[r.JOB_NANOSECONDS] = min(threads, pages), pages * _NANOSECONDS
    start_workers(pool, fields[r.JOB_THREADS], worker)
    run_job(pool, job, address, 0, 0)
    return 0
