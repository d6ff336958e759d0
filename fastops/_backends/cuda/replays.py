"""Replays: CUDA calls prepared once for the exact layouts of their arrays, to be repeated fast."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastops._backends.cuda.launcher import Launcher, SizedPiece
from fastops._backends.cuda.straight_line import Structure, runner
from fastops._backends.interface import MISS, CallPattern, Outline, Work
from fastops._backends.opencl.geometry import LARGE_BYTES
from fastops._errors import FastopsError, naming
from fastops._interop.cuda import CudaArray, describe
from fastops._interop.cuda.arrays import ALIGNMENT, Maker
from fastops._ir.loop import Shape, span
from fastops._ir.sizes import Measure, Sizes

_MAX_LAYOUTS = 256
_BYTE = np.dtype(np.uint8)


class Overlap(NamedTuple):
    """Array `other` overlaps `written` if `low < other's address - written's address < high`."""

    other: int
    written: int
    low: int
    high: int
    in_place: bool  # whether the two may be the very same memory


class Replay:
    """A call, prepared for exact layouts. Given arrays are numbered first, then the new ones."""

    def __init__(self, replays: "Replays", sizes: Sizes, by_slot: dict[int, Any]) -> None:
        launcher, work, outline = replays.launcher, replays.work, replays.outline
        given = {slot: x for slot, x in by_slot.items() if type(x) is CudaArray}
        number = {slot: i for i, slot in enumerate(given)}
        self._outline, self._steps = outline, launcher.steps(sizes)
        located = {slot: (number[slot], -x.offset) for slot, x in given.items()}

        # All temporaries share one allocation, since each allocation takes a microsecond or more.
        makers: list[Maker] = []
        temporaries, end = {}, 0
        for slot, layout, (shape, strides) in zip(
            outline.allocated, work.allocations, replays.new_layouts(sizes), strict=True
        ):
            if slot in outline.results:
                number[slot] = len(given) + len(makers)
                located[slot] = number[slot], 0
                makers.append(launcher.home.maker(layout.dtype, shape, strides))
            else:
                temporaries[slot] = end
                end += -(-span(shape, strides, layout.dtype.itemsize)[1] // ALIGNMENT) * ALIGNMENT
        if temporaries:
            shared = len(given) + len(makers)
            located |= {slot: (shared, start) for slot, start in temporaries.items()}
            makers.append(launcher.home.maker(_BYTE, (end,), (1,)))

        tunable = [step for step in self._steps if step.traffic >= LARGE_BYTES]
        overlaps = _overlaps(work, given, number)
        structure = Structure(
            len(given),
            len(makers),
            len(tunable),
            tuple((x.other, x.written, x.in_place) for x in overlaps),
            tuple(number[x.slot] for x in work.footprints if x.written),
            tuple(tuple(located[slot][0] for _, slot in x.piece.slots) for x in self._steps),
            tuple(number[slot] for slot in outline.results),
            outline.finish is not None,
        )
        constants: list[Any] = [launcher.home.stream, launcher.home.mark_written, replays.failed]
        constants.append(outline.finish and partial(outline.finish, sizes))
        constants += (x for step in tunable for x in (step.piece.kernel, step.traffic))
        constants += (bound for x in overlaps for bound in (x.low, x.high))
        constants += makers
        for piece, launch, numbers, *_ in self._steps:
            constants += launch, numbers[-1], piece.kernel.bound.local
            constants += (located[slot][1] for _, slot in piece.slots)
        # `run(layouts, *arrays, *addresses)` makes the call, or misses before any kernel starts.
        self.run = runner(structure)(*constants)

        # The checks of a call's numbers may look at its arrays' layouts, but need no memory.
        self._arguments = {
            slot: CudaArray(None, x.place, 0, x.dtype, x.shape, x.strides)
            for slot, x in given.items()
        }
        self._host_slots = [
            slot for slot, x in by_slot.items() if x is not None and slot not in given
        ]
        # The key of the latest call's numbers, and the kernels' layouts, which hold their values.
        self.latest: tuple[Any, list[bytes]] = None, []

    def layouts_for(self, numbers: Sequence[Any]) -> list[bytes]:
        """Each kernel's first parameter, filled in with the host operands `numbers`.

        A number that the operation does not accept raises here, as it would in a first call.
        """
        known = self._arguments | dict(zip(self._host_slots, numbers, strict=True))
        known |= self._outline.host_values([*map(known.get, range(self._outline.arguments))])
        return [_layout(step, known) for step in self._steps]


def _layout(step: SizedPiece, known: Any) -> bytes:
    piece = step.piece
    if not piece.values:
        return step.layout
    return piece.kernel.bound.layout(step.numbers, piece.values_in(known))


def _failed(launcher: Launcher, name: str, error: FastopsError) -> Any:
    # The driver refuses the very first kernel in a thread that has another context, or none.
    # Asking for the context beforehand would add a tenth to every call.
    if not launcher.context.is_current():
        return MISS
    with naming(name):
        raise error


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


class Replays:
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
        self.failed = partial(_failed, launcher, work.outline.name)
        self._known: dict[tuple[Hashable, ...], Replay | None] = {}
        self._measure, self._same_shapes = measure, pattern.same_shapes
        example = (*pattern.given, *pattern.fixed.values(), pattern.out)
        self._kinds = list(map(self._kind, example))
        given = [slot for slot in range(self.outline.arguments) if slot not in pattern.fixed]
        self._slots = [*given, *pattern.fixed, *self.outline.outs]

    def _kind(self, x: Any) -> object:
        if not isinstance(x, CudaArray | np.ndarray):
            return type(x)
        return getattr(x, "place", None), x.dtype, x.shape if self._same_shapes else x.ndim

    def of(self, key: tuple[Hashable, ...], operands: Sequence[Any]) -> Replay | None:
        """The replay for these operands, or None if the launch does not serve them."""
        try:
            return self._known[key]
        except KeyError:
            if len(self._known) >= _MAX_LAYOUTS:
                self._known.clear()
        return self._known.setdefault(key, self._new_replay(operands))

    def _new_replay(self, operands: Sequence[Any]) -> Replay | None:
        described: list[Any] = [describe(x) or x for x in operands]
        if list(map(self._kind, described)) != self._kinds:
            return None
        by_slot: dict[int, Any] = dict(zip(self._slots, described, strict=False))
        slots = [*range(self.outline.arguments), *self.outline.outs]
        sizes = self._measure(*map(by_slot.get, slots))
        written = (by_slot[x.slot] for x in self.work.footprints if x.written)
        if sizes is None or not all(x.writeable for x in written):
            return None
        return Replay(self, sizes, by_slot)
