"""Lays out a reduction over blocks, of which the last along an axis may be short."""

import itertools

from fastops._dispatch.layout import View
from fastops._dispatch.passes import blocks_of
from fastops._dispatch.placement import (
    MisfitError,
    Placement,
    Space,
    finest,
    flat,
    regroup,
    size_of,
    view_over,
)
from fastops._ir.loop import Shape
from fastops._trace.derived import Reduced


def _is_ragged(length: int, block: int | None) -> bool:
    return block is not None and block < length and length % block != 0


def cut_blocks(space: Space, x: Reduced) -> Placement:
    """Cut the loop's axes where blocks end, and return the placement of one row or block."""
    rows = []
    for axis, block in x.axes.items():
        own, length = space.root[axis], size_of(space.root[axis])
        if block is None or block >= length:
            rows.append(own)
        elif not _is_ragged(length, block):
            rows.append(regroup(own, (length // block, block))[1])
        elif len(finest(own)) > 1:
            raise MisfitError
        else:
            rows.append(own)
    return rows


def block_views(
    space: Space, x: Reduced, views: list[View], targets: list[View]
) -> list[tuple[list[View], Shape, list[View]]]:
    """A list of (inputs, shape, outputs), one for each loop that the reduction needs.

    The inputs and the shape have the reduced axes last. The outputs have only the kept axes. An
    axis whose last block is short needs two loops: one for the whole blocks, and one for the rest.
    """
    axes, rows = flat(space.root), flat(cut_blocks(space, x))
    ragged = {
        space.root[axis][0]: block
        for axis, block in x.axes.items()
        if block and _is_ragged(size_of(space.root[axis]), block)
    }
    kept = [axis for axis in axes if axis not in rows or axis in ragged]
    stays = [a for a in range(len(space.root)) if a not in x.axes or x.axes[a] or x.keepdims]
    placement = [[axis for axis in finest(space.root[a]) if axis in kept] for a in stays]
    # A ragged axis comes twice: among the kept ones for its blocks, and again within a block.
    order, found = [*kept, *rows], []
    for choice in itertools.product(*(blocks_of(a.length, n) for a, n in ragged.items())):
        parts = dict(zip(ragged, choice, strict=True))
        shape = [parts[axis][1] if axis in parts else axis.length for axis in kept]
        shape += [parts[axis][2] if axis in parts else axis.length for axis in rows]
        inputs = []
        for view in views:
            steps = dict(zip(axes, view.steps(len(axes)), strict=True))
            strides = [steps[axis] * ragged.get(axis, 1) for axis in kept]
            strides += [steps[axis] for axis in rows]
            skip = sum(first * ragged[axis] * steps[axis] for axis, (first, _, _) in parts.items())
            inputs.append(View(view.dtype, (*shape,), (*strides,), view.slot, view.offset + skip))
        outputs = []
        for target in targets:
            view = view_over(target, placement, kept)
            for axis, (first, count, _) in parts.items():
                view = view.cut(order.index(axis), first, first + count)
            outputs.append(view)
        found.append((inputs, (*shape,), outputs))
    return found
