"""Plans the loops of a reduction: one pass if the rows allow it, else several."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastops._dispatch.layout import View, order_of_copy
from fastops._dispatch.placement import is_power_of_two
from fastops._dispatch.schedule import Schedule
from fastops._ir.loop import Access, Loop, Shape
from fastops._ir.program import Program
from fastops._ir.reductions import lead_port, runs_across

# A row is cut into runs, whose totals are reduced in turn, if the rows alone are too few to keep
# a machine busy. A run's length is a power of two, so that a sum pairs the same elements.
_RUN, _ENOUGH_ROWS, _LONGEST_ROW = 8192, 256, 1 << 30
# The thresholds for rows that lie side by side. Such rows share vectors, so many more of them are
# needed to keep a machine busy.
_RUN_ACROSS, _ENOUGH_ROWS_ACROSS, _SMALL_ACROSS = 128, 1 << 19, 1 << 14
# Below `_LARGE_ACROSS` elements, runs are short, since long ones would leave a GPU underused.
_SHORT_RUN_ACROSS, _LARGE_ACROSS = 32, 1 << 23
_SHORT_ROW = 64
# A GPU's work-group shares side-by-side rows among many work-items. One kernel is enough if the
# rows are no longer than this, or if this many bytes lie side by side, since that makes a group for
# most multiprocessors.
_ONE_GROUP_ACROSS, _ENOUGH_BYTES_ACROSS = 2048, 6144
# On a large array a second kernel costs little, and each group then reads longer stretches.
_LARGE_ON_GPU, _ENOUGH_BYTES_IF_LARGE = 1 << 24, 1 << 16
_GPU_RUN_ACROSS, _LONG_GPU_RUN_ACROSS = 128, 1024
_WIDEST_VECTOR = 16

# An axis: its length, and a stride for each view.
_Axis = tuple[int, Shape]
# Gives the program of a pass, from whether the pass is the first and whether it is the last.
Programs = Callable[[bool, bool], Program]


def _axes(views: Sequence[View], shape: Shape) -> list[_Axis]:
    steps = [view.steps(len(shape)) for view in views]
    return [(length, tuple(step[i] for step in steps)) for i, length in enumerate(shape)]


def _lead(views: Sequence[View]) -> int:
    """The view that has the most bytes."""

    def size(view: View) -> int:
        lengths = (n for n, stride in zip(view.shape, view.strides, strict=True) if stride)
        return math.prod(lengths) * view.dtype.itemsize * (view.slot >= 0)

    return max(range(len(views)), key=lambda i: size(views[i]))


def _merged(axes: list[_Axis], ports: int, lead: int, ordered: bool = False) -> list[_Axis]:
    """Merge axes into as few as possible, but at least one. Unless `ordered`, sort them first by
    the strides of the view `lead`.
    """
    axes = [axis for axis in axes if axis[0] > 1]
    if not ordered:
        axes.sort(key=lambda axis: (axis[1][lead] == 0, abs(axis[1][lead])), reverse=True)
    merged: list[_Axis] = []
    for length, strides in reversed(axes):
        if merged:
            inner, steps = merged[-1]
            gapless = strides == tuple(inner * step for step in steps)
            if gapless and (not ordered or is_power_of_two(inner)):
                merged[-1] = inner * length, steps
                continue
        merged.append((length, strides))
    return merged[::-1] or [(1, (0,) * ports)]


def with_rows(
    views: Sequence[View], shape: Shape, kept: int, ordered: bool
) -> tuple[list[View], Shape]:
    """Merge the axes past `kept` where possible, and move the first one to reduce to the end."""
    if not views:  # A constant reads no arrays.
        return [], shape if len(shape) > kept else (*shape, 1)
    axes = _axes(views, shape)
    rows = _merged(axes[kept:], len(views), _lead(views), ordered)
    if not ordered and rows[-1][0] < _SHORT_ROW:
        rows.sort(key=lambda axis: axis[0])
    shape, strides = zip(*axes[:kept], *rows, strict=True)
    each = zip(views, zip(*strides, strict=True), strict=True)
    return [view._replace(shape=shape, strides=own) for view, own in each], shape


def _loop(program: Program, axes: Sequence[_Axis], views: Sequence[View]) -> Loop:
    shape, strides = zip(*axes, strict=True)
    each = zip(views, zip(*strides, strict=True), strict=True)
    return Loop(program, shape, tuple(Access(view.slot, view.offset, own) for view, own in each))


def row_loop(program: Program, shape: Shape, views: Sequence[View]) -> Loop:
    """The loop that reduces along the last axis, with one view for each port."""
    *kept, row = _axes(views, shape)
    return _loop(program, [*_merged(kept, len(views), _lead(views)), row], views)


def _with_a_short_run(program: Program, shape: Shape, views: Sequence[View], rest: int) -> Loop:
    """As `row_loop`, where the last two axes are runs, and the last run has `rest` elements."""
    *kept, runs, row = _axes(views, shape)
    others = [axis for axis in _merged(kept, len(views), _lead(views)) if axis[0] > 1]
    return _loop(program, [runs, *others, row], views)._replace(short_rows=rest)


def loop_over_tiles(program: Program, shape: Shape, views: Sequence[View]) -> Loop | None:
    """The loop that reduces along the last two axes, as over a tile, if a GPU's kernel can."""
    *kept, (height, down), (width, along) = axes = _axes(views, shape)
    lead = _lead(views)
    if program.group > 1 or width % _WIDEST_VECTOR or not is_power_of_two(width):
        return None
    if abs(along[lead]) != views[lead].dtype.itemsize:
        return None
    if any(bool(a) != bool(b) for a, b in zip(down, along, strict=True)):
        return None
    if height * width > 4 * _RUN and math.prod(shape[:-2]) < _ENOUGH_ROWS:
        return None  # too few tiles to keep the GPU busy
    if height * width > _LONGEST_ROW:
        return None
    return _loop(program, [*_merged(kept, len(views), lead), *axes[-2:]], views)._replace(
        row_axes=2
    )


def _run_across_on_gpu(rows: int, length: int, element_bytes: int) -> int | None:
    is_large = rows * length >= _LARGE_ON_GPU
    enough = _ENOUGH_BYTES_IF_LARGE if is_large else _ENOUGH_BYTES_ACROSS
    few = rows * element_bytes < enough or length > _LONGEST_ROW
    if not (few and length > _ONE_GROUP_ACROSS):
        return None
    if length > _GPU_RUN_ACROSS * _ONE_GROUP_ACROSS:
        return _LONG_GPU_RUN_ACROSS
    return _GPU_RUN_ACROSS


def _run_across(rows: int, length: int) -> int | None:
    few = rows < _ENOUGH_ROWS_ACROSS or length > _LONGEST_ROW
    long = length > 2 * _RUN_ACROSS and rows * length > _SMALL_ACROSS
    if not (long and few):
        return None
    return _RUN_ACROSS if rows * length >= _LARGE_ACROSS else _SHORT_RUN_ACROSS


def run_length(loop: Loop, on_gpu: bool) -> int | None:
    """The length of the runs that the loop's rows should be cut into, if any."""
    rows, length = math.prod(loop.shape[:-1]), loop.shape[-1]
    lead = lead_port(loop)
    size = loop.program.ports[lead].lane.size
    if on_gpu and runs_across(loop, on_gpu):
        return _run_across_on_gpu(rows, length, size)
    if runs_across(loop):
        return _run_across(rows, length)
    if on_gpu and abs(loop.accesses[lead].strides[-1]) > size:
        # A GPU loads such elements one by one, so a work-group gets through far fewer of them.
        few = rows < _ENOUGH_ROWS or length > _LONGEST_ROW
        return _RUN // 4 if few and length > _RUN else None
    few = rows < _ENOUGH_ROWS and length > _RUN * rows
    return _RUN if length > 4 * _RUN and (few or length > _LONGEST_ROW) else None


def blocks_of(length: int, block: int) -> list[tuple[int, int, int]]:
    """The first index, count and length of an axis's whole blocks, and then of its short block."""
    whole, rest = divmod(length, block)
    return [part for part in ((0, whole, block), (whole, 1, rest)) if part[1] > 0 and part[2] > 0]


def _extended(view: View, rank: int) -> View:
    """The view with axes of length 1 at its end."""
    extra = rank - len(view.shape)
    return view._replace(shape=(*view.shape, *[1] * extra), strides=(*view.strides, *[0] * extra))


def _in_runs(view: View, start: int, runs: int, length: int, group: int) -> View:
    """Cut runs from the last axis, along which `group` steps share one element."""
    *strides, stride = view.strides
    return view._replace(
        shape=(*view.shape[:-1], runs, length),
        strides=(*strides, length // group * stride, stride),
        offset=view.offset + start // group * stride,
    )


def reduce_in_passes(
    schedule: Schedule,
    programs: Programs,
    views: list[View],
    shape: Shape,
    targets: Sequence[View],
    ordered: bool,
) -> None:
    """Reduce over the axes of `shape` past those of the targets.

    The first pass's sources index `views`; a later one's index the totals so far. For the last
    pass, source -1 is the number of elements.
    """
    kept, first = len(targets[0].shape), True
    count = View(np.dtype(np.uint8), (), (), offset=math.prod(shape[kept:]))
    while True:
        last = programs(first, True)
        if last.group == 1:  # otherwise codes run along the last axis, which must stay as it is
            views, shape = with_rows(views, shape, kept, ordered)
        ports = [[*views, count][i] for i in last.sources]
        loop = row_loop(last, shape, ports + [_extended(x, len(shape)) for x in targets])
        run = run_length(loop, schedule.on_gpu)
        if len(shape) == kept + 1 and run is None:
            schedule.loops.append(loop)
            return
        program, axis, run = programs(first, False), len(shape) - 1, run or shape[-1]
        left = (*shape[:-1], -(-shape[-1] // run))
        order = order_of_copy(ports[lead]) if (lead := lead_port(loop)) < len(views) else None
        totals = [
            schedule.temporary(np.dtype(f"u{port.lane.size}"), left, order)
            for port in program.ports[program.inputs :]
        ]
        blocks, rest = blocks_of(shape[-1], run), None
        if schedule.on_gpu and len(blocks) > 1 and program.group == 1:
            blocks, rest = [(0, left[-1], run)], blocks[1][2]
        for start, runs, length in blocks:
            parts = [
                _in_runs(views[i], start * run, runs, length, port.group)
                for i, port in zip(program.sources, program.ports, strict=False)
            ]
            parts += [_extended(x.cut(axis, start, start + runs), axis + 2) for x in totals]
            lengths = (*shape[:-1], runs, length)
            if rest is None:
                schedule.loops.append(row_loop(program, lengths, parts))
            else:
                schedule.loops.append(_with_a_short_run(program, lengths, parts, rest))
        views, shape, first = totals, left, False
