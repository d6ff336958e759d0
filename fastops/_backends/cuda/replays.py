"""Replays: CUDA calls prepared once for the exact layouts of their arrays, to be repeated fast."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastops._backends.cuda.launcher import Launcher, Step
from fastops._backends.interface import CallPattern, Outline, Work
from fastops._backends.opencl.geometry import LARGE_BYTES
from fastops._interop.cuda import CudaArray, describe
from fastops._interop.cuda.arrays import ALIGNMENT, Maker
from fastops._ir.loop import Shape, span
from fastops._ir.sizes import Measure, Sizes

MAX_LAYOUTS = 256
_BYTE = np.dtype(np.uint8)


class Start(NamedTuple):
    """One start of a kernel. Each buffer is an array's number and an offset from its address."""

    launch: Callable[..., None]
    blocks: int
    threads: int
    layout: bytes
    buffers: list[tuple[int, int]]


class Overlap(NamedTuple):
    """Array `other` overlaps `written` if `low < other's address - written's address < high`."""

    other: int
    written: int
    low: int
    high: int
    in_place: bool  # whether the two may be the very same memory


class Replay:
    """A call, prepared for exact layouts. Given arrays are numbered first, then the `makers`'."""

    def __init__(self, replays: "Replays", sizes: Sizes, by_slot: dict[int, Any]) -> None:
        launcher, work, outline = replays.launcher, replays.work, replays.outline
        given = {slot: x for slot, x in by_slot.items() if type(x) is CudaArray}
        number = {slot: i for i, slot in enumerate(given)}
        self.sizes, self._outline, self._steps = sizes, outline, launcher.steps(sizes)
        self.tunable = [step for step in self._steps if step.traffic >= LARGE_BYTES]
        self.written = [number[x.slot] for x in work.footprints if x.written]
        self.overlaps = _overlaps(work, given, number)
        self._located = {slot: (number[slot], -x.offset) for slot, x in given.items()}

        # All temporaries share one allocation, since each allocation takes a microsecond or more.
        self.makers: list[Maker] = []
        temporaries, end = {}, 0
        for slot, layout, (shape, strides) in zip(
            outline.allocated, work.allocations, replays.new_layouts(sizes), strict=True
        ):
            if slot in outline.results:
                number[slot] = len(given) + len(self.makers)
                self._located[slot] = number[slot], 0
                self.makers.append(launcher.home.maker(layout.dtype, shape, strides))
            else:
                temporaries[slot] = end
                end += -(-span(shape, strides, layout.dtype.itemsize)[1] // ALIGNMENT) * ALIGNMENT
        if temporaries:
            shared = len(given) + len(self.makers)
            self._located |= {slot: (shared, start) for slot, start in temporaries.items()}
            self.makers.append(launcher.home.maker(_BYTE, (end,), (1,)))
        self.results = [number[slot] for slot in outline.results]

        # The checks of a call's numbers may look at its arrays' layouts, but need no memory.
        self._arguments = {
            slot: CudaArray(None, x.place, 0, x.dtype, x.shape, x.strides)
            for slot, x in given.items()
        }
        self._host_slots = [
            slot for slot, x in by_slot.items() if x is not None and slot not in given
        ]
        # The key of the latest call's numbers, and the starts that hold their values.
        self.latest: tuple[Any, list[Start]] = None, []

    def starts_for(self, numbers: Sequence[Any]) -> list[Start]:
        """The starts for a call whose host operands are `numbers`, which are also checked."""
        known = self._arguments | dict(zip(self._host_slots, numbers, strict=True))
        known |= self._outline.host_values([*map(known.get, range(self._outline.arguments))])
        return [self._start(step, known) for step in self._steps]

    def is_simple(self, starts: Sequence[Start]) -> bool:
        """Whether one kernel that needs no tuning reads the first array, and writes one new one."""
        if self.tunable or self.written or len(starts) != 1 or len(self.makers) != 1:
            return False
        return [array for array, _ in starts[0].buffers] == [0, 1]

    def _start(self, step: Step, known: Any) -> Start:
        piece, bound = step.piece, step.piece.kernel.bound
        layout = bound.layout(step.numbers, piece.values_in(known)) if piece.values else step.layout
        buffers = [self._located[slot] for _, slot in piece.slots]
        return Start(step.launch, step.numbers[-1], bound.local, layout, buffers)


def _overlaps(work: Work, given: dict[int, CudaArray], number: dict[int, int]) -> list[Overlap]:
    footprints = [x for x in work.footprints if x.slot in given]
    spans = {slot: span(x.shape, x.strides, x.dtype.itemsize) for slot, x in given.items()}
    found = []
    for i, target in enumerate(footprints):
        for other in footprints[:i] if target.written else ():
            (low, high), (start, end) = spans[other.slot], spans[target.slot]
            in_place = other.kind == target.kind and not other.written
            pair = number[other.slot], number[target.slot]
            found.append(Overlap(*pair, start - high, end - low, in_place))
    return found


class Replays(dict[tuple[Hashable, ...], Replay]):
    """A launch's replays, by the keys of a call's operands. The example's arrays are not kept.

    The operands are those that the pattern gives, then those that it fixes, and then `out`.
    """

    def __init__(
        self,
        launcher: Launcher,
        work: Work,
        measure: Measure,
        new_layouts: Callable[[Sizes], Sequence[tuple[Shape, Shape]]],
        pattern: CallPattern,
    ) -> None:
        assert work.outline
        self.launcher, self.work, self.new_layouts = launcher, work, new_layouts
        self.outline: Outline = work.outline
        self._measure, self._same_shapes = measure, pattern.same_shapes
        example = (*pattern.given, *pattern.fixed.values(), pattern.out)
        self._kinds = list(map(self._kind, example))
        given = [slot for slot in range(self.outline.arguments) if slot not in pattern.fixed]
        self._slots = [*given, *pattern.fixed, *self.outline.outs]

    def _kind(self, x: Any) -> object:
        if not isinstance(x, CudaArray | np.ndarray):
            return type(x)
        return getattr(x, "place", None), x.dtype, x.shape if self._same_shapes else x.ndim

    def learn(self, key: tuple[Hashable, ...], operands: Sequence[Any]) -> Replay | None:
        """Make and keep the replay for these operands. None if the launch does not serve them."""
        described: list[Any] = [describe(x) or x for x in operands]
        if list(map(self._kind, described)) != self._kinds:
            return None
        by_slot: dict[int, Any] = dict(zip(self._slots, described, strict=False))
        slots = [*range(self.outline.arguments), *self.outline.outs]
        sizes = self._measure(*map(by_slot.get, slots))
        written = (by_slot[x.slot] for x in self.work.footprints if x.written)
        if sizes is None or not all(x.writeable for x in written):
            return None
        if len(self) >= MAX_LAYOUTS:
            self.clear()
        return self.setdefault(key, Replay(self, sizes, by_slot))
