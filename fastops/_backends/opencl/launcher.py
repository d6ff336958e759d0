"""Runs loops on a device: on its own arrays without waiting, or on host arrays piece by piece."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from fastops import _profile
from fastops._backends.interface import Work
from fastops._backends.opencl import arrays as device_arrays
from fastops._backends.opencl import transfers
from fastops._backends.opencl.devices import check_process, translated
from fastops._backends.opencl.host import HostPiece, run_from_host
from fastops._backends.opencl.pieces import cut
from fastops._backends.opencl.queued import QueuedPiece
from fastops._backends.opencl.sessions import Session
from fastops._ir.sizes import Sizes
from fastops._settings import Settings


class Launcher:
    """`Binding.kernels` for a session."""

    def __init__(
        self, session: Session, work: Work, settings: Settings, copy: transfers.Copier
    ) -> None:
        loops, footprints, _, offsets, formulas, _ = work
        self._session, self._resident = session, list(offsets)
        self._is_safe = device_arrays.overlap_check(footprints, formulas) if footprints else None
        self._written = {a.slot for loop in loops for a in loop.accesses[loop.program.inputs :]}
        parts = list(cut(session, loops, offsets))
        self._on_host = [
            HostPiece(session, part, settings, formulas, copy) for part in parts if not offsets
        ]
        self._pieces: Sequence[QueuedPiece] = self._on_host
        if offsets:
            self._pieces = [
                QueuedPiece(session, part, offsets, settings, formulas) for part in parts
            ]

    @property
    def source(self) -> str:
        return "\n\n".join(dict.fromkeys(p.kernel.bound.kernel.source for p in self._pieces))

    def __call__(self, sizes: Sizes, *arrays: Any) -> bool:
        check_process()
        if self._is_safe and not self._is_safe(sizes, arrays):
            return False
        with self._session.lock:
            if self._resident:
                try:
                    try:
                        self._run_resident(sizes, arrays)
                    except BaseException:
                        # The arrays and other queues may not know yet what they must wait for.
                        self._session.queue.finish()
                        raise
                except cl.Error as error:
                    raise translated(error) from error
            else:
                run_from_host(self._on_host, arrays)
        return True

    def _run_resident(self, sizes: Sizes, arrays: Sequence[Any]) -> None:
        queue = self._session.queue
        # Reads leave no event on an array, so on an out-of-order queue each call follows the last.
        after = list(self._session.latest)
        others: list[cl.CommandQueue] = []
        for slot in self._resident:
            array = arrays[slot]
            after += array.events
            if array.queue is not queue and array.queue not in (None, queue, *others):
                others.append(array.queue)
        # Work on an operand's own queue keeps its order with this call: markers make the call wait
        # for earlier work, and barriers make later work wait for the call.
        for other in others:
            after.append(cl.enqueue_marker(other))
            other.flush()
        for piece in self._pieces:
            buffers = [
                self._snapshot(piece.window(port, sizes, arrays))
                if port in piece.windows
                else arrays[slot].base_data
                for port, slot in piece.slots
            ]
            after = [piece.launch(sizes, arrays, buffers, after)]
        if not self._pieces:
            return
        if not self._session.in_order:
            self._session.latest = after
        for slot in self._written:
            # The launch waited for the old events. `add_event` would make the host wait too.
            arrays[slot].events[:] = after
        for other in others:
            queue.flush()
            cl.enqueue_barrier(other, after)

    def _snapshot(self, memory: transfers.Bytes) -> cl.Buffer:
        """A copy taken now, since the caller may change a host operand once the call returns."""
        with _profile.timed("to_device", "transfer", "opencl", memory.size):
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            return cl.Buffer(self._session.context, flags, hostbuf=memory)
