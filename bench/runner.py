"""Runs cases in a worker process, so that a crash or a hang costs only its own case."""

import json
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from bench import cases
from bench.measure import Options, blank_record, describe, measure
from bench.model import Case, Record


class Worker:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    def call(self, timeout: float, function: Callable[..., Any], *args: Any) -> Any:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._pid = self._pool.submit(os.getpid).result()
        try:
            return self._pool.submit(function, *args).result(timeout)
        except BrokenProcessPool:
            self.stop()
            raise
        except TimeoutError:
            os.kill(self._pid, signal.SIGKILL)
            self.stop()
            raise TimeoutError(f"no result after {timeout:g} s") from None

    def stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None


def _measure_by_name(name: str, options: Options) -> Record:
    return measure(cases.ALL[name], options)


def records(
    worker: Worker, chosen: Sequence[Case], options: Options, timeout: float, deadline: float
) -> Iterator[Record]:
    """`deadline` is the `time.monotonic()` after which no case starts."""
    for case in chosen:
        record, start = blank_record(case, options), time.monotonic()
        if start > deadline:
            record["skipped"] = "out of time"
        else:
            try:
                record = worker.call(timeout, _measure_by_name, case.name, options)
            except (BrokenProcessPool, TimeoutError) as error:
                record["errors"]["case"] = describe(error)
        yield record | {"took": round(time.monotonic() - start, 2)}


def save(run: Record, path: Path) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(run, indent=1) + "\n")
    partial.replace(path)
