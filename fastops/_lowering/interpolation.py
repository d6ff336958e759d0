"""Linear interpolation between the points of a table, by NumPy's own steps."""

from typing import NamedTuple

from fastops._ir.folds import array, fold
from fastops._ir.values import (
    F64,
    I32,
    Value,
    clamp,
    const,
    is_nan,
    look_up,
    rarely,
    select,
    smaller,
)

# For a table whose length has `_GUESS_BITS` bits, a guess is tried first. From `_NEARBY_BITS`, a
# search around a better guess comes next. A guess is right where the points are evenly spaced.
_GUESS_BITS, _NEARBY_BITS = 6, 13
_CORRECTIONS, _WINDOW_BITS = 3, 4


class Points(NamedTuple):
    """Two or more rising points: their tables, the last index, and the first and last `x`.

    `bits` is at least the bit length of the last index.
    """

    xs: Value
    ys: Value
    last: Value
    first_x: Value
    last_x: Value
    bits: int

    def x_at(self, index: Value) -> Value:
        return look_up(self.xs, index).view(F64)

    def y_at(self, index: Value) -> Value:
        return look_up(self.ys, index).view(F64)

    def segment_near(self, position: Value) -> Value:
        return clamp(position, 0.0, (self.last - 1).to(F64)).to(I32)


def _searched(points: Points, x: Value, start: Value, bits: int) -> Value:
    """The last segment that begins at or before `x`, among the `2**bits` from `start`."""

    def step(state: list[Value], stride: Value) -> list[Value]:
        further = smaller(state[0] + stride, points.last - 1)
        return [select(points.x_at(further) <= x, further, state[0])]

    strides = array([const(1 << bit, I32) for bit in reversed(range(bits))])
    return fold(step, [start], strides)[0]


def _on_segment(points: Points, x: Value, segment: Value) -> Value:
    x0, x1 = points.x_at(segment), points.x_at(segment + 1)
    y0, y1 = points.y_at(segment), points.y_at(segment + 1)
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    # Beside an infinite value, NumPy tries the segment's other end.
    other = slope * (x - x1) + y1
    mended = select(is_nan(other) & y0.eq(y1), y0, other)
    return select(x.eq(x0), y0, rarely(is_nan(y), mended, y))


def _misses(points: Points, x: Value, segment: Value) -> Value:
    is_inside = (points.first_x <= x) & (x < points.last_x)
    return is_inside & ~((points.x_at(segment) <= x) & (x < points.x_at(segment + 1)))


def interpolated(points: Points, x: Value) -> Value:
    """Interpolate where `first_x <= x < last_x`. Any other `x` gives an arbitrary number."""
    y = _on_segment(points, x, _searched(points, x, const(0, I32), points.bits))
    if points.bits < _GUESS_BITS:
        return y
    rate = points.last.to(F64) / (points.last_x - points.first_x)
    guess = points.segment_near((x - points.first_x) * rate)
    if points.bits >= _NEARBY_BITS:
        better = guess
        for _ in range(_CORRECTIONS):
            better = points.segment_near(better.to(F64) + (x - points.x_at(better)) * rate)
        start = points.segment_near(better.to(F64) - (1 << _WINDOW_BITS) // 2)
        nearby = _searched(points, x, start, _WINDOW_BITS)
        y = rarely(_misses(points, x, nearby), y, _on_segment(points, x, nearby))
    return rarely(_misses(points, x, guess), y, _on_segment(points, x, guess))
