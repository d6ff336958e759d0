"""Measures the link between the host and a GPU."""

import math
import time
from collections.abc import Sequence
from functools import cache

import numpy as np

from fastops._backends.opencl import transfers
from fastops._backends.opencl.devices import driver_errors
from fastops._backends.opencl.sessions import Session
from fastops._errors import BackendError
from fastops._ir.loop import Loop


@cache
def _measure(session: Session, copy: transfers.Copier) -> tuple[float, float, float]:
    """The seconds that a transfer takes to start, and then for each byte up and each byte down."""
    memory = np.ones(64 << 20, np.uint8)
    buffer = session.buffer(memory.size)

    def seconds(size: int, up: bool) -> float:
        best = math.inf
        for _ in range(3):
            start = time.perf_counter()
            if up:
                transfers.upload(session, buffer, memory[:size], copy)
            else:
                transfers.download(session, memory[:size], buffer, 0, [], copy)
            best = min(best, time.perf_counter() - start)
        return best

    size = memory.size
    return seconds(1, True), seconds(size, True) / size, seconds(size, False) / size


def trip_seconds(session: Session, loops: Sequence[Loop], copy: transfers.Copier) -> float:
    """The seconds that copying the loops' host operands to the GPU and back would take."""
    if session.device.is_cpu:
        raise BackendError(f"{session.device.name} runs on the same cores as the CPU path")
    if session.device.shares_memory:
        return 0.0
    with driver_errors():
        latency, up, down = _measure(session, copy)
    total = 0.0
    for loop in loops:
        for port, access in enumerate(loop.accesses):
            low, high = loop.span(port) if access.slot >= 0 else (0, 0)
            total += latency + (high - low) * (up if port < loop.program.inputs else down)
    return total
