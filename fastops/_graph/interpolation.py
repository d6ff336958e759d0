"""`np.interp` as nodes of a graph."""

from typing import Any

from fastops._dispatch.elementwise import Elementwise
from fastops._formats.scalars import FLOAT64
from fastops._graph.graph import Graph
from fastops._ir.values import I32, canonicalize_nan, is_nan, select
from fastops._lowering.interpolation import Points, interpolated
from fastops._trace.tables import length_of
from fastops._trace.trace import Traced, combine


def _interp(x: Traced, xs: Traced, ys: Traced, *more: Any) -> Traced:
    *numbers, bits = more
    first_x, last_x, last_y, left, right = (each.value.loose for each in numbers)
    value = x.value.loose
    points = Points(xs.table(), ys.table(), length_of(xs).to(I32) - 1, first_x, last_x, bits)
    y = select(value.eq(last_x), last_y, interpolated(points, value))
    y = select(value < first_x, left, select(value > last_x, right, y))
    return combine(FLOAT64, canonicalize_nan(select(is_nan(value), value, y)), x)


_INTERP = Elementwise("interp", _interp).registered()


def interpolate(
    graph: Graph, x: int, xs: int, ys: int, left: int | None, right: int | None, location: str = ""
) -> int:
    """Add the nodes of `np.interp(x, xs, ys, left, right)`, with all converted to float64.

    `xs` and `ys` are rows of one length, from 2 to 2**31 - 1, and `xs` must not decrease. `left`
    and `right` have no axes.
    """
    x, xs, ys = (graph.convert(node, FLOAT64.dtype, location) for node in (x, xs, ys))
    first_x, last_x, first_y, last_y = (
        graph.index(table, (end,), location) for table in (xs, ys) for end in (0, -1)
    )
    left = first_y if left is None else graph.convert(left, FLOAT64.dtype, location)
    right = last_y if right is None else graph.convert(right, FLOAT64.dtype, location)
    inputs = x, xs, ys, first_x, last_x, last_y, left, right
    return graph.apply(_INTERP, inputs, ((graph.types[xs].shape[0] - 1).bit_length(),), location)
