"""Cuts loops into pieces that one start of a kernel can take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fastops._backends.opencl import transfers
from fastops._backends.opencl.geometry import MAX_BYTES, MAX_POSITIONS
from fastops._backends.opencl.programs import Builder
from fastops._backends.opencl.tuner import TunedKernel
from fastops._ir.loop import Loop
from fastops._ir.sizes import Formulas, Sizes, ceil_div
from fastops._settings import Settings


class Piece:
    """One start of a kernel, and where each of its ports' bytes come from.

    `offsets` maps the slot of each array on the device to that array's byte offset in its buffer.
    """

    def __init__(
        self,
        session: Builder,
        loop: Loop,
        offsets: Mapping[int, int],
        settings: Settings,
        formulas: Formulas,
        stream: bool = False,
    ) -> None:
        self.loop, self.traffic = loop, formulas.export([loop.traffic])
        self.values: dict[int, int] = {}  # port: slot
        self.windows: dict[int, Callable[[Sizes], Sequence[int]]] = {}  # port: its span
        starts: dict[int, int | None] = {}
        for i, (access, port) in enumerate(zip(loop.accesses, loop.program.ports, strict=True)):
            if access.slot < 0 or access.slot in offsets:
                starts[i] = access.offset + offsets.get(access.slot, 0)
                continue
            low, high = loop.span(i)
            lone = (low, high) == (0, port.lane.size) and port.role == "array" and port.group == 1
            if lone and loop.program.may_repeat(i):
                starts[i], self.values[i] = None, access.slot
            else:
                starts[i], self.windows[i] = access.offset - low, formulas.export([low, high])
        self.kernel = TunedKernel(session, loop, starts, stream, settings.tuning, formulas)
        self.numbers = formulas.export(self.kernel.bound.numbers)
        self.slots = [(i, loop.accesses[i].slot) for i in self.kernel.bound.buffer_ports]

    def window(self, port: int, sizes: Sizes, arrays: Sequence[Any]) -> transfers.Bytes:
        """The host memory that a port touches."""
        slot, (low, high) = self.loop.accesses[port].slot, self.windows[port](sizes)
        if self.loop.program.ports[port].role == "table":
            high = arrays[slot].nbytes
        return transfers.window(arrays[slot], low, high)

    def values_in(self, arrays: Sequence[Any]) -> dict[int, int]:
        """The bits of each port that is passed by value."""
        return {
            port: int.from_bytes(transfers.first_element(arrays[slot]), "little", signed=True)
            for port, slot in self.values.items()
        }


def cut(session: Builder, loops: Sequence[Loop], offsets: Mapping[int, int]) -> Iterator[Loop]:
    """Parts of the loops whose offsets fit 32 bits, and whose host operands fit the device."""
    for loop in loops:
        limit = MAX_BYTES
        if any(access.slot >= 0 and access.slot not in offsets for access in loop.accesses):
            room = session.device.memory // (2 * len(loop.accesses))
            limit = min(limit, session.device.max_buffer, room)
        # Padding can double the positions of a loop, or more with short rows of blocks.
        padding = 2 * ceil_div(loop.program.group, loop.shape[-1])
        yield from loop.pieces(limit, MAX_POSITIONS // padding)
