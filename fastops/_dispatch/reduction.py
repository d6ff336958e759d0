"""The largest values along some axes, as a few passes of ordinary kernels.

Along the axis that is innermost in memory, a pass reduces each block of lanes. Along any other
it takes the maximum of several slices, which may overlap. Each pass shrinks the array some
16 times, so all but the first cost little.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from fastops._dispatch.layout import View, order_of_copy
from fastops._dispatch.schedule import Schedule
from fastops._ir.program import Port, Program, read
from fastops._ir.values import Lane, Value, group_max, larger

_SLICES = 16


class Measure(NamedTuple):
    """`function(raw, *options)` makes 32- or 64-bit integers of 0 or more of an element's bits."""

    function: Callable[..., list[Value]]
    options: tuple[Hashable, ...]


def _raw_port(view: View) -> Port:
    return Port(Lane("u", 8 * view.dtype.itemsize))


@lru_cache(256)
def _program(
    name: str, ports: tuple[Port, ...], measure: Measure | None, slices: int, block: int
) -> Program:
    """An input's source is its slice and its array."""
    found = []
    for i in range(slices):
        raw = [read(port, (i, j)) for j, port in enumerate(ports)]
        found.append(measure.function(*raw, *measure.options) if measure else raw)
    maxima = [
        reduce(larger, [x.view(x.lane.unsigned) for x in values])
        for values in zip(*found, strict=True)
    ]
    maxima = [group_max(x, block) if block > 1 else x for x in maxima]
    return Program(name, [(x, Port(x.lane, group=block)) for x in maxima])


def _merged(view: View, kept: int) -> View:
    """Merge the axes past `kept`, as far as their strides allow, into at least one."""
    axes: list[tuple[int, int]] = []
    for stride, length in sorted(
        zip(view.strides[kept:], view.shape[kept:], strict=True), key=lambda axis: abs(axis[0])
    ):
        if axes and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0], axes[-1][1] * length
        elif length > 1 and stride:
            axes.append((stride, length))
    strides, shape = zip(*axes or [(0, 1)], strict=True)
    return view._replace(shape=view.shape[:kept] + shape, strides=view.strides[:kept] + strides)


def _shrink(schedule: Schedule, views: list[View], measure: Measure | None) -> list[View]:
    """One pass along the last axis."""
    first = views[0]
    *outer, length = first.shape
    steps = [abs(step) for step in first.steps(0)]
    innermost = all(steps[-1] <= step for step in steps if step)
    block = 1 if length <= 8 or not innermost else 16 if length <= 16 else 32
    slices = 1 if block > 1 else min(1 << (length - 1).bit_length(), _SLICES)
    left = -(-length // (block * slices))
    program = _program(schedule.name, tuple(map(_raw_port, views)), measure, slices, block)
    order = None if block > 1 else order_of_copy(first)
    results = [
        schedule.temporary(np.dtype(f"u{port.lane.size}"), (*outer, left), order)
        for port in program.ports[program.inputs :]
    ]
    width = length if block > 1 else left
    starts = [min(i * width, length - width) for i in range(slices)]
    inputs = [views[j].cut(len(outer), starts[i], starts[i] + width) for i, j in program.sources]
    schedule.map(program, (*outer, width), inputs + results)
    return results


def largest(schedule: Schedule, view: View, kept: int, measure: Measure) -> list[View]:
    """The maxima of `measure` over all but the first `kept` axes. None may be empty."""
    views, first = [_merged(view, kept)], True
    while first or any(length > 1 for length in views[0].shape[kept:]):
        shape = views[0].shape
        longest = max(range(kept, len(shape)), key=shape.__getitem__)
        order = [*(axis for axis in range(len(shape)) if axis != longest), longest]
        views = _shrink(
            schedule, [view.transposed(order) for view in views], measure if first else None
        )
        first = False
    return [view._replace(shape=view.shape[:kept], strides=view.strides[:kept]) for view in views]
