"""Arranges a loop as rows, and decides which ports are staged: copied through a dense buffer."""

import math
from typing import NamedTuple

from fastops._backends.cpu import cells, movers
from fastops._backends.cpu.runtime import records as r
from fastops._ir.loop import Access, Loop, Shape
from fastops._ir.program import Port
from fastops._ir.sizes import ceil_div

# A loop of up to this many elements does not repay compiling a copy loop or another kernel.
SMALL = 1 << 12
# A loop of fewer elements does not repay compiling a copy loop for one shape of cell.
LARGE = 1 << 16
_SHORT_ROW = 512  # below this, tails cost more than staging
_SMALL_TILE = 256  # A tile of fewer elements takes longer to locate than to compute.
_MIN_LANES = 8
# Work that costs less than this for an element is quicker to compute twice than to stage.
_CHEAP_PICOSECONDS = 500
_STAGING_PICOSECONDS = 100  # for an element of one port
_MAX_CHANNELS = 4  # A kernel can pick one of up to this many channels with shuffles.
_CELL_COLUMNS = 16  # longer rows are copied as rows


class Arrangement(NamedTuple):
    """A loop whose last two axes are rows and columns, and the mode of each port.

    If it is `flat`, the kernel sees a tile as one long row. `patterns` has, by port, where the
    elements of a row lie, if the copy loop of a cell is to stage them. With `short_tails`,
    rows are short, and the last vector of each overlaps the one before it.
    """

    loop: Loop
    lanes: int
    flat: bool
    modes: list[int]
    patterns: dict[int, Shape]
    short_tails: bool = False

    def steps(self) -> tuple[int, ...]:
        """For each port, how many elements apart the kernel finds those of a row."""
        triples = zip(self.modes, self.loop.accesses, self.loop.program.ports, strict=True)
        return tuple(
            _channels(access, port) if mode == r.DIRECT else int(mode != r.SPLAT)
            for mode, access, port in triples
        )


def _with_rows(loop: Loop) -> Loop:
    """Choose the axis of rows, and put it second from last.

    The best choice is the axis along which a transposed operand is contiguous.
    """
    shape, accesses = loop.shape, loop.accesses
    if len(shape) == 1:
        return Loop(
            loop.program, (1, *shape), tuple(a._replace(strides=(0, *a.strides)) for a in accesses)
        )
    best = len(shape) - 2
    if shape[-1] * shape[best] < _SMALL_TILE:
        best = max(range(len(shape) - 1), key=shape.__getitem__)
    for access, port in zip(accesses, loop.program.ports, strict=True):
        transposed = access.slot >= 0 and abs(access.strides[-1]) > r.CACHE_LINE
        if transposed and port.lane.size in access.strides[:-1]:
            axis = access.strides.index(port.lane.size)
            best = axis if shape[-1] * shape[axis] >= _SMALL_TILE else best
    order = [*(axis for axis in range(len(shape) - 1) if axis != best), best, len(shape) - 1]
    accesses = tuple(a._replace(strides=tuple(a.strides[axis] for axis in order)) for a in accesses)
    return Loop(loop.program, tuple(shape[axis] for axis in order), accesses)


def _channels(access: Access, port: Port) -> int:
    """The stride along a row, in elements, if a kernel can read with it; otherwise 0."""
    counts = range(1, _MAX_CHANNELS + 1)
    return next((n for n in counts if access.strides[-1] == n * port.lane.size), 0)


def _reads_channel(loop: Loop, index: int) -> bool:
    """Whether the kernel should read one channel of an input as it computes, with no staging."""
    access, port, program = loop.accesses[index], loop.program.ports[index], loop.program
    if index >= program.inputs or port.role != "array" or program.group > 1:
        return False
    if not _channels(access, port) or loop.size <= SMALL or loop.shape[-1] < _SHORT_ROW:
        return False
    down, across = access.strides[-2:]
    return not 0 < abs(down) < across  # rows that share cache lines are staged together


def _modes(loop: Loop, flat: bool) -> list[int]:
    modes, columns = [], loop.shape[-1]
    for i, (access, port) in enumerate(zip(loop.accesses, loop.program.ports, strict=True)):
        down, across = access.strides[-2:]
        contiguous = across == port.lane.size and not (flat and down != across * columns)
        if port.role == "counter":
            modes.append(r.COUNTER)
        elif across == 0 and not (flat and down) and loop.program.may_repeat(i):
            modes.append(r.SPLAT)
        elif contiguous or (not flat and _reads_channel(loop, i)):
            modes.append(r.DIRECT)
        else:
            modes.append(r.STAGED)
    return modes


def common_power(power: int, length: int) -> int:
    """The largest power of two, up to `power`, that divides `length`."""
    while length % power:
        power //= 2
    return power


def _as_cells(loop: Loop) -> tuple[Loop, dict[int, Shape]] | None:
    """Make one row of the short inner axes, along which every port stays close to its start."""
    ports, first = loop.program.ports, len(loop.shape)
    while first > 1 and math.prod(loop.shape[first - 1 :]) <= cells.MAX_ELEMENTS:
        pairs = zip(loop.accesses, ports, strict=True)
        if any(abs(x.strides[first - 1]) > cells.MAX_ELEMENTS * p.lane.size for x, p in pairs):
            break
        first -= 1
    cell = loop.shape[first:]
    if not cell or (len(cell) == 1 and cell[0] > _CELL_COLUMNS):
        return None
    accesses, patterns = [], {}
    for i, (access, port) in enumerate(zip(loop.accesses, ports, strict=True)):
        patterns[i] = offsets = cells.offsets_of(cell, access.strides[first:])
        step = offsets[1]
        if offsets != tuple(step * column for column in range(len(offsets))):
            if port.role == "counter":
                return None
            step = -port.lane.size  # Any stride that makes the driver stage the port will do.
        accesses.append(access._replace(strides=(*access.strides[:first], step)))
    return Loop(loop.program, (*loop.shape[:first], len(offsets)), tuple(accesses)), patterns


def _fewer_lanes(loop: Loop, lanes: int, cost: int) -> int | None:
    """The lanes of a kernel that reads short rows in place, or None if staging is quicker."""
    columns, group = loop.shape[-1], loop.program.group
    if columns % 16 == 0:  # such as a block with one scale
        return max(common_power(lanes, columns), group)
    if group > 1 or columns < _MIN_LANES:
        return None
    # A row that is broadcast is staged only once.
    pairs = zip(_modes(loop, flat=True), loop.accesses, strict=True)
    moved = sum(mode == r.STAGED and access.strides[-2] != 0 for mode, access in pairs)
    if not moved or max(_modes(loop, flat=False)) >= r.STAGED:
        return None
    # On average half a vector of each row is computed twice.
    if cost > _CHEAP_PICOSECONDS and cost * lanes > 2 * columns * moved * _STAGING_PICOSECONDS:
        return None
    # The last vector of a row overlaps the one before it, so narrower vectors repeat less work.
    while lanes > columns or (lanes > _MIN_LANES and 4 * (-columns % lanes) > columns):
        lanes //= 2
    return lanes


def arrange(loop: Loop, lanes: int, cost: int) -> Arrangement:
    """Arrange a loop as rows. `lanes` and `cost` come from `costs.shape_of_work`."""
    program, rows = loop.program, _with_rows(loop)
    columns = rows.shape[-1]
    if len(loop.shape) > 1 and columns < _SHORT_ROW and loop.size > SMALL:
        fewer = _fewer_lanes(rows, lanes, cost)
        large = loop.size >= LARGE
        may_be_cells = large and len(loop.shape) > 2 and columns < _CELL_COLUMNS
        if fewer and not may_be_cells:
            modes = _modes(rows, flat=False)
            short_tails = program.group == 1 and columns % fewer != 0
            return Arrangement(rows, fewer, False, modes, {}, short_tails)
        plain = program.group == 1 and all(port.role != "struct" for port in program.ports)
        if large and plain and (found := _as_cells(loop)):
            rows = _with_rows(found[0])
            return Arrangement(rows, lanes, True, _modes(rows, flat=True), found[1])
    longest = min(_SHORT_ROW, ceil_div(8 * _SHORT_ROW, len(program.ports)))
    flat = len(loop.shape) > 1 and program.group == 1 and columns < longest and columns % lanes != 0
    return Arrangement(rows, lanes, flat, _modes(rows, flat), {})


def copy_loop(arranged: Arrangement, index: int, pitch: int) -> int:
    """The address of a loop that stages a port to rows `pitch` apart, or 0 for the general one."""
    loop = arranged.loop
    port, (down, across) = loop.program.ports[index], loop.accesses[index].strides[-2:]
    size, inward = port.lane.size, index < loop.program.inputs
    if arranged.modes[index] != r.STAGED or port.group > 1 or port.role == "struct":
        return 0
    if arranged.patterns:
        return cells.mover(size, arranged.patterns[index], down, inward)
    if loop.size <= SMALL:
        return 0
    strides = (pitch, size, down, across) if inward else (down, across, pitch, size)
    return movers.mover(size, strides, *loop.shape[-2:])
