"""The profiler: what ran, where, and for how long."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

Kind = Literal["kernel", "compile", "tune", "transfer"]


@dataclass(frozen=True)
class Event:
    """One piece of work in a `profile`.

    Attributes:
        name: The function that it was done for.
        kind: "kernel", "compile", "tune" or "transfer".
        backend: "cpu", "opencl" or "cuda".
        bytes: How many it read and wrote.
        seconds: How long it took; for a kernel on a device, by that device's clock.
        start: The `time.perf_counter()` at which the host asked for it.
        thread: The `threading.get_ident()` of the thread that asked.
    """

    name: str
    kind: Kind
    backend: str
    bytes: int
    seconds: float
    start: float
    thread: int


recording: list["profile"] = []


def record(
    name: str, kind: Kind, backend: str, size: int, start: float, seconds: Callable[[], float]
) -> None:
    """Add an event to each profile. `seconds` is called later, so as not to wait for a device."""
    thread = threading.get_ident()
    for recorder in tuple(recording):
        recorder._pending.append(lambda: Event(name, kind, backend, size, seconds(), start, thread))


@contextmanager
def timed(name: str, kind: Kind, backend: str, size: int = 0) -> Iterator[None]:
    start = time.perf_counter()
    yield
    elapsed = time.perf_counter() - start
    record(name, kind, backend, size, start, lambda: elapsed)


class profile:  # noqa: N801 - used as a function
    """Record the kernels, compiles, tunings and transfers of all threads inside a `with` block.

        with fastops.profile() as p:
            fastops.cast(x, fastops.bfloat16)
        print(p)

    Printing it gives a table of calls, bytes and times. `events` has each piece of work, and
    `save` writes them as a trace.
    """

    def __init__(self) -> None:
        self._pending: list[Callable[[], Event]] = []
        self._events: list[Event] = []

    def __enter__(self) -> Self:
        recording.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        recording.remove(self)

    @property
    def events(self) -> list[Event]:
        """What was recorded, in order. Waits for the recorded device work to end.

        Each has a `name`, `kind`, `backend`, `bytes`, `seconds`, `start` and `thread`.
        """
        count = len(self._pending)
        self._events += [finish() for finish in self._pending[:count]]
        del self._pending[:count]
        return list(self._events)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for chrome://tracing or Perfetto."""
        entries = [
            {
                "name": event.name,
                "cat": event.kind,
                "ph": "X",
                "ts": event.start * 1e6,
                "dur": event.seconds * 1e6,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"backend": event.backend, "bytes": event.bytes},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": entries}), encoding="utf-8")

    def __str__(self) -> str:
        groups: dict[tuple[str, str, str], list[Event]] = {}
        for event in self.events:
            groups.setdefault((event.name, event.kind, event.backend), []).append(event)
        width = max([4, *(len(name) for name, _, _ in groups)])
        row = f"{{:<{width}}}  {{:<8}}  {{:<7}}  {{:>7}}  {{:>10}}  {{:>10}}  {{:>8}}".format
        lines = [row("name", "kind", "backend", "calls", "MB", "ms", "GB/s")]
        for labels, events in groups.items():
            size = sum(event.bytes for event in events)
            seconds = sum(event.seconds for event in events)
            rate = f"{size / seconds / 1e9:.1f}" if size and seconds else "-"
            lines.append(
                row(*labels, len(events), f"{size / 1e6:.1f}", f"{seconds * 1e3:.3f}", rate)
            )
        return "\n".join(lines)
