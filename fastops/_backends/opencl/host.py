"""Runs a piece on host arrays: lends or copies their memory to the device, and waits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from fastops._backends.opencl import transfers
from fastops._backends.opencl.devices import driver_errors
from fastops._backends.opencl.geometry import LARGE_BYTES
from fastops._backends.opencl.queued import QueuedPiece
from fastops._backends.opencl.sessions import Session
from fastops._errors import BackendError
from fastops._ir.loop import Loop
from fastops._ir.sizes import Formulas
from fastops._settings import Settings

_FLAGS = cl.mem_flags


class _Window(NamedTuple):
    """Host memory and its buffer, which is that memory itself if `lent`, or else a copy."""

    memory: transfers.Bytes
    buffer: Any
    lent: bool


class HostPiece(QueuedPiece):
    """A piece whose arrays are all on the host. Its formulas are pinned, so it needs no sizes."""

    def __init__(
        self,
        session: Session,
        loop: Loop,
        settings: Settings,
        formulas: Formulas,
        copy: transfers.Copier,
    ) -> None:
        program = loop.program
        # Streaming needs aligned elements. `_may_lend` sends a misaligned output through a buffer.
        stream = (
            session.device.is_pocl_cpu
            and loop.traffic >= LARGE_BYTES
            and [access.strides for access in loop.accesses[program.inputs :]]
            == [(program.ports[-1].lane.size,)]
            and program.group == 1
            and program.ports[-1].role == "array"
        )
        super().__init__(session, loop, {}, settings, formulas, stream)
        self._copy = copy

    def run(self, arrays: Sequence[Any]) -> None:
        """Run the piece. Even after an exception, the device is done with the arrays' memory."""
        session, queue, wrote = self._session, self._session.queue, False
        try:
            with driver_errors():
                try:
                    windows = self._send(arrays)
                    done = self.launch(b"", arrays, [w.buffer for w in windows.values()], [])
                    if not session.device.shares_memory:
                        done.wait()
                    wrote = True
                    outputs = range(self.loop.program.inputs, len(self.loop.accesses))
                    events = [self._receive(port, windows[port], done) for port in outputs]
                    # On a CPU, a wait costs a good part of a kernel's time. Waiting for the last
                    # event first means that only one wait blocks.
                    for event in reversed(events):
                        event.wait()
                except BaseException:
                    queue.finish()  # see "Interrupts" in `transfers`
                    raise
        except BackendError as error:
            error.wrote = wrote
            raise

    def _send(self, arrays: Sequence[Any]) -> dict[int, _Window]:
        """A window for each port that takes a buffer. Ports on the same bytes share theirs."""
        session, loop = self._session, self.loop
        memories = {port: self.window(port, b"", arrays) for port, _ in self.slots}
        places = {port: (memory.ctypes.data, memory.size) for port, memory in memories.items()}
        known: dict[tuple[int, int], _Window] = {}
        for port, place in places.items():
            if place in known:
                continue
            memory, ports = memories[port], [i for i in places if places[i] == place]
            if self._may_lend(ports, memory, list(known.values())):
                access = _FLAGS.READ_WRITE if ports[-1] >= loop.program.inputs else _FLAGS.READ_ONLY
                buffer = cl.Buffer(session.context, access | _FLAGS.USE_HOST_PTR, hostbuf=memory)
                known[place] = _Window(memory, buffer, lent=True)
            else:
                known[place] = _Window(memory, session.buffer(memory.size), lent=False)
                if port < loop.program.inputs:
                    transfers.upload(session, known[place].buffer, memory, self._copy)
        return {port: known[place] for port, place in places.items()}

    def _may_lend(self, ports: list[int], memory: transfers.Bytes, others: list[_Window]) -> bool:
        """Whether the device may use the memory of these ports where it lies.

        OpenCL lets a driver work on a copy of lent memory, as Intel's do. Mapping an output back
        would then undo another thread's writes to its gaps, and buffers that overlap are
        undefined. PoCL always works in place on a CPU.
        """
        device, loop, program = self._session.device, self.loop, self.loop.program
        if not device.shares_memory or memory.ctypes.data % program.ports[ports[0]].alignment:
            return False
        return device.is_pocl_cpu or not (
            any(port >= program.inputs and loop.bytes(port) != memory.size for port in ports)
            or any(other.lent and np.may_share_memory(memory, other.memory) for other in others)
        )

    def _receive(self, port: int, window: _Window, done: cl.Event) -> cl.Event:
        """Bring an output to the host. It is there once the event is complete."""
        session, loop, (memory, buffer, lent) = self._session, self.loop, window
        if lent and session.device.is_pocl_cpu:
            # PoCL has worked in place, and each further command would wake all its threads.
            return done
        if lent:
            # Mapping is what makes a device's writes visible in the host's memory.
            queue, access = session.queue, cl.map_flags.READ
            mapped, seen = cl.enqueue_map_buffer(
                queue, buffer, access, 0, memory.size, np.uint8, wait_for=[done], is_blocking=False
            )
            return mapped.base.release(queue, [seen])
        if loop.bytes(port) == memory.size:
            transfers.download(session, memory, buffer, 0, [done], self._copy)
        else:
            # The bytes between the elements are not ours: another thread may be writing them.
            spare = np.empty_like(memory)
            transfers.download(session, spare, buffer, 0, [done], self._copy)
            _, offset, strides = loop.accesses[port]
            start = offset - loop.span(port)[0]
            shape, kind = loop.elements(port), f"V{loop.program.ports[port].lane.size}"
            target, source = (np.ndarray(shape, kind, x, start, strides) for x in (memory, spare))
            np.copyto(target, source)
        return done


def run_from_host(pieces: Sequence[HostPiece], arrays: Sequence[Any]) -> None:
    for index, piece in enumerate(pieces):
        try:
            piece.run(arrays)
        except BackendError as error:
            error.wrote |= index > 0
            raise
