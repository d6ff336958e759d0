"""Puts a piece on an OpenCL queue."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import pyopencl as cl

from fastops import _profile
from fastops._backends.opencl.kernels import BoundKernel
from fastops._backends.opencl.pieces import Piece
from fastops._backends.opencl.sessions import Session
from fastops._ir.sizes import Sizes


class _Stopwatch:
    """Times the tuner's candidates on the session's timing queue."""

    def __init__(self, session: Session, after: list[cl.Event]) -> None:
        self._session, self._after, self.scratch = session, after, session.buffer

    def times(
        self, bound: BoundKernel, buffers: Sequence[Any], values: Mapping[int, int], count: int
    ) -> list[float]:
        cl.enqueue_marker(self._session.queue, self._after).wait()
        self._session.queue.finish()
        queue = self._session.timing_queue
        try:
            runs = [bound.enqueue(queue, bound.numbers, buffers, values, []) for _ in range(count)]
        finally:  # after Ctrl-C too, since the inputs and the scratch results may then be freed
            queue.finish()
        return [run.profile.end - run.profile.start for run in runs]


class QueuedPiece(Piece):
    def __init__(self, session: Session, *details: Any) -> None:
        super().__init__(session, *details)
        self._session = session

    def launch(
        self, sizes: Sizes, arrays: Sequence[Any], buffers: list[Any], after: list[cl.Event]
    ) -> cl.Event:
        """Enqueue the piece. Even if this raises, finishing the session's queue ends its work."""
        values = self.values_in(arrays)
        if self.kernel.pending and self.kernel.is_due(*self.traffic(sizes)):
            self.kernel.tune(sizes, buffers, values, _Stopwatch(self._session, after))
        queue, numbers = self._session.queue, self.numbers(sizes)
        if not _profile.recording:
            return self.kernel.bound.enqueue(queue, numbers, buffers, values, after)
        start, clocked = time.perf_counter(), self._session.timing_queue
        after = [*after, cl.enqueue_marker(queue)]
        queue.flush()
        try:
            event = self.kernel.bound.enqueue(clocked, numbers, buffers, values, after)
            clocked.flush()
            cl.enqueue_barrier(queue, [event])
        except BaseException:
            clocked.finish()
            raise

        def seconds() -> float:
            event.wait()
            return float(event.profile.end - event.profile.start) / 1e9

        (traffic,) = self.traffic(sizes)
        _profile.record(self.loop.program.name, "kernel", "opencl", traffic, start, seconds)
        return event
