"""Arrays that a trace computes, and then reads like any operand: reductions and reshapes.

Whether one is ever stored is decided for each call, once the shapes are known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastops._errors import FastopsValueError
from fastops._formats.scalars import Format
from fastops._ir.loop import Shape
from fastops._ir.program import Port, inputs_of, read
from fastops._ir.reductions import Reducer
from fastops._ir.values import U64, Value
from fastops._lowering.memory import store, stored_lane
from fastops._trace.trace import Derived, Extent, Source, Traced, plain_axes

ShapeOf = Callable[[Extent], Shape]
# Makes a result from a reduction's total and its count of elements, which is a uint64.
Finish = Callable[[Value, Value], Value]
# A length of a new shape: a number, -1 for what is left, or an axis of some other array.
Length = int | tuple[Extent, int]


class Position(NamedTuple):
    """The `origin` of a `Source` that gives each element's index along one axis."""

    extent: Extent
    axis: int


@dataclass(frozen=True, eq=False)
class Reduced(Derived):
    """The result of a reduction.

    `axes` maps each reduced axis to the length of its blocks, or to None for the whole axis. An
    axis that has blocks always stays, and its last block may be short.
    """

    depth: int  # the longest chain of reductions that comes before this one
    op: Reducer
    axes: Mapping[int, int | None]
    keepdims: bool
    finish: Finish

    def shape(self, shape_of: ShapeOf) -> Shape:
        return reduced_shape(shape_of(self.extent), self.axes, self.keepdims)


@dataclass(frozen=True, eq=False)
class Reshaped(Derived):
    depth: int
    lengths: tuple[Length, ...]

    def shape(self, shape_of: ShapeOf) -> Shape:
        lengths = [shape_of(n[0])[n[1]] if isinstance(n, tuple) else n for n in self.lengths]
        return new_shape(shape_of(self.extent), lengths)


def stored_bits(x: Derived, ndim: int) -> Value:
    """An array's bits, as they are in memory."""
    return read(Port(stored_lane(x.format)), Source(x, plain_axes(ndim)))


def reduced_shape(shape: Shape, axes: Mapping[int, int | None], keepdims: bool) -> Shape:
    lengths = []
    for axis, length in enumerate(shape):
        if axis not in axes:
            lengths.append(length)
        elif block := axes[axis]:
            lengths.append(-(-length // block))
        elif keepdims:
            lengths.append(1)
    return tuple(lengths)


def new_shape(shape: Shape, lengths: Sequence[int]) -> Shape:
    """NumPy's rule for a reshape: one length may be -1, and the size stays."""
    given = [n for n in lengths if n >= 0]
    size, known, unknown = math.prod(shape), math.prod(given), len(lengths) - len(given)
    if unknown == 0 and known == size:
        return tuple(lengths)
    if unknown == 1 and known > 0 and size % known == 0:
        return tuple(n if n >= 0 else size // known for n in lengths)
    raise FastopsValueError(
        f"cannot reshape an array of shape {shape} into {tuple(lengths)}; the size must stay the"
        " same, and only one length may be -1"
    )


def read_derived(x: Traced, origin: Derived, ndim: int) -> Traced:
    x.trace.derived.append(origin)
    x.trace.extents.setdefault(frozenset([origin]), origin.function)
    return x.trace.array(origin, origin.format.dtype, ndim)


def depth_of(value: Value) -> int:
    origins = [source.origin for source, _ in inputs_of(value)]
    earlier: list[Any] = [x for x in origins if isinstance(x, Derived) and hasattr(x, "depth")]
    return max([x.depth + (not isinstance(x, Reshaped)) for x in earlier], default=0)


def reduced(
    x: Traced,
    op: Reducer,
    value: Value,
    axes: Mapping[int, int | None],
    keepdims: bool,
    format: Format,
    finish: Finish,
) -> Traced:
    """The sums or maxima of `value`, which has the shape of `x`, as an array of `format`.

    `axes` are counted from the first. See `Reduced` for them, and `reduce_row` for `op`.
    """
    value = value.loose if value.lane.kind == "f" else value  # any NaN makes a sum NaN
    in_order = dict(sorted(axes.items()))
    origin = Reduced(
        x.trace.current, format, value, x.extent, depth_of(value), op, in_order, keepdims, finish
    )
    return read_derived(x, origin, len(reduced_shape((1,) * x.ndim, axes, keepdims)))


def reshaped(x: Traced, lengths: Sequence[Length]) -> Traced:
    """The same elements in C order, in another shape."""
    value = store(x.value, x.format)
    origin = Reshaped(x.trace.current, x.format, value, x.extent, depth_of(value), tuple(lengths))
    return read_derived(x, origin, len(lengths))


def position(x: Traced, axis: int) -> Value:
    """Each element's index along an axis."""
    return read(Port(U64, "counter"), Source(Position(x.extent, axis), ((axis - x.ndim, 1),)))
