"""Puts a call's kernels on a library's stream. The host does not wait for them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastops import _profile
from fastops._backends.cuda import driver
from fastops._backends.cuda.sessions import Session
from fastops._backends.cuda.streams import enqueue
from fastops._backends.interface import Work
from fastops._backends.opencl.arrays import overlap_check
from fastops._backends.opencl.geometry import LARGE_BYTES
from fastops._backends.opencl.kernels import BoundKernel
from fastops._backends.opencl.pieces import Piece, cut
from fastops._interop.cuda import CudaArray, Place
from fastops._ir.sizes import Sizes
from fastops._settings import Settings

# Memory on the GPU, by piece and port, for host operands. The port is None for a long layout.
_Copies = dict[tuple[Piece, int | None], CudaArray]

_BATCH = 8  # launches between two events, so that the GPU never waits for the host


def _launcher_of(bound: BoundKernel) -> Callable[..., None]:
    """The function that launches a kernel.

    It takes a stream, the counts of blocks and threads, the first parameter and the addresses.
    """
    function: driver.Function = bound.kernel.handle
    return function.launcher(bound.layout_bytes if bound.by_value else 8, len(bound.buffer_ports))


def _is_tuning_due(piece: Piece, traffic: int) -> bool:
    """Whether to tune now. A kernel that stays in the caches is too quick for events to time."""
    return piece.kernel.pending and traffic >= LARGE_BYTES and piece.kernel.is_due(traffic)


class _Stopwatch:
    """Times the tuner's candidates on the call's own stream."""

    def __init__(self, stream: int, cleanup: ExitStack) -> None:
        self._stream, self._cleanup = stream, cleanup

    def scratch(self, size: int) -> int:
        address = driver.allocate(size)
        self._cleanup.callback(driver.free, address)
        return address

    def times(
        self, bound: BoundKernel, buffers: Sequence[int], values: Mapping[int, int], count: int
    ) -> list[float]:
        stream, first = self._stream, bound.layout(bound.numbers, values)
        if not bound.by_value:
            first = _uploaded_layout(first, self.scratch(len(first)), stream)
        launch = partial(
            _launcher_of(bound), stream, bound.numbers[-1], bound.local, first, *buffers
        )
        events = [driver.Event(stream, timed=True)]
        for _ in range(count):
            for _ in range(_BATCH):
                launch()
            events.append(driver.Event(stream, timed=True))
        return [end.seconds_since(start) for start, end in pairwise(events)]


def _uploaded_layout(layout: bytes, address: int, stream: int) -> bytes:
    """Upload a layout that is too long for a parameter, and return its address as one."""
    driver.upload(address, np.frombuffer(layout, np.uint8), stream)
    return address.to_bytes(8, "little")


class SizedPiece(NamedTuple):
    """A piece, with all that follows from a call's sizes. `layout` lacks the host's values."""

    piece: Piece
    launch: Callable[..., None]
    numbers: Sequence[int]
    layout: bytes
    traffic: int


def _steps(launchers: list[tuple[Piece, Callable[..., None]]], sizes: Sizes) -> list[SizedPiece]:
    steps = []
    for piece, launch in launchers:
        numbers, (traffic,) = piece.numbers(sizes), piece.traffic(sizes)
        steps.append(
            SizedPiece(piece, launch, numbers, piece.kernel.bound.layout(numbers, {}), traffic)
        )
    return steps


class Launcher:
    """`Binding.kernels` for the stream of `home`, whose allocator holds copies of host operands."""

    def __init__(self, session: Session, home: Place, work: Work, settings: Settings) -> None:
        loops, footprints, _, offsets, formulas, _ = work
        self.context, self.home, self._resident = session.context, home, list(offsets)
        self._outs = [footprint.slot for footprint in footprints if footprint.written]
        self._is_safe = overlap_check(footprints, formulas, lambda array: (0, array.address))
        self.pieces = [
            Piece(session, part, offsets, settings, formulas)
            for part in cut(session, loops, offsets)
        ]
        launchers = [(piece, _launcher_of(piece.kernel.bound)) for piece in self.pieces]
        self.steps = lru_cache(64)(partial(_steps, launchers))
        self.uploads = any(p.windows or not p.kernel.bound.by_value for p in self.pieces)

    @property
    def source(self) -> str:
        return "\n\n".join(dict.fromkeys(p.kernel.bound.kernel.source for p in self.pieces))

    def __call__(self, sizes: Sizes, *arrays: Any) -> bool:
        driver.check_process()
        outs = [arrays[slot] for slot in self._outs]
        if outs and not (all(out.writeable for out in outs) and self._is_safe(sizes, arrays)):
            return False
        copies = self._room_for_copies(sizes, arrays) if self.uploads else {}
        resident = [*map(arrays.__getitem__, self._resident), *copies.values()]
        enqueue(self.context, self.home, resident, partial(self._launch, sizes, arrays, copies))
        for out in outs:
            out.place.mark_written(out.owner)
        return True

    def _room_for_copies(self, sizes: Sizes, arrays: Sequence[Any]) -> _Copies:
        copies: _Copies = {}
        for piece in self.pieces:
            for port in piece.windows:
                copies[piece, port] = self.home.bytes(piece.window(port, sizes, arrays).size)
            if not piece.kernel.bound.by_value:
                copies[piece, None] = self.home.bytes(piece.kernel.bound.layout_bytes)
        return copies

    def _launch(self, sizes: Sizes, arrays: Sequence[Any], copies: _Copies, stream: int) -> None:
        for piece, launch, numbers, first, traffic in self.steps(sizes):
            bound, values, addresses = piece.kernel.bound, {}, []
            for port, slot in piece.slots:
                if port in piece.windows:
                    memory, address = piece.window(port, sizes, arrays), copies[piece, port].address
                    with _profile.timed("to_device", "transfer", "cuda", memory.size):
                        driver.upload(address, memory, stream)
                    addresses.append(address)
                else:
                    addresses.append(arrays[slot].address - arrays[slot].offset)
            if piece.values:
                values = piece.values_in(arrays)
                first = bound.layout(numbers, values)
            if not bound.by_value:
                first = _uploaded_layout(first, copies[piece, None].address, stream)
            if _is_tuning_due(piece, traffic) and not driver.is_capturing(stream):
                with ExitStack() as cleanup:
                    piece.kernel.tune(sizes, addresses, values, _Stopwatch(stream, cleanup))
            if _profile.recording and not driver.is_capturing(stream):
                with self._profiled(piece.loop.program.name, traffic, stream):
                    launch(stream, numbers[-1], bound.local, first, *addresses)
            else:
                launch(stream, numbers[-1], bound.local, first, *addresses)

    @contextmanager
    def _profiled(self, name: str, traffic: int, stream: int) -> Iterator[None]:
        start, before = time.perf_counter(), driver.Event(stream, timed=True)
        yield
        after = driver.Event(stream, timed=True)

        def seconds() -> float:
            with self.context.current():
                return after.seconds_since(before)

        _profile.record(name, "kernel", "cuda", traffic, start, seconds)
