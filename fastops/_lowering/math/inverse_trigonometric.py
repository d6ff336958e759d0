"""arcsin, arccos and arctan. Each is a multiple of pi / 4 plus a short series."""

import math

from fastops._ir.values import Value, const, fma, rarely, select, sqrt
from fastops._lowering.math.series import flip_sign, paired_polynomial, precision


def _offset(quarters: Value, leading: Value, rest: Value) -> Value:
    """quarters pi / 2 + leading + rest. Each term is smaller than a nonzero term before it."""
    high, low, _ = precision(leading).fitted.half_pi
    total = fma(quarters, high, leading)
    carry = fma(quarters, high, -total) + leading
    return total + (fma(quarters, low, rest) + carry)


def _arcsine(x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| > 1 / 2, and an angle in two parts: arccos |x| if so, and else arcsin |x|."""
    size = abs(x)
    far = size > 0.5
    square = select(far, fma(size, -0.5, 0.5), x * x)
    root = sqrt(square)
    leading = select(far, root + root, size)
    series = paired_polynomial(square, precision(x).fitted.arcsin)
    return far, leading, leading * square * series


def arcsin(x: Value) -> Value:
    far, leading, rest = _arcsine(x.loose)
    sign = select(far, const(-1, x.lane), 1)
    return flip_sign(_offset(far.to(x.lane), leading * sign, rest * sign), x.loose)


def arccos(x: Value) -> Value:
    far, leading, rest = _arcsine(x.loose)
    sign = flip_sign(select(far, const(1, x.lane), -1), x.loose)
    return _offset(select(far, 1 - sign, 1), leading * sign, rest * sign)


def _arctangent(y: Value, x: Value) -> tuple[Value, Value]:
    """q and t, with arctan(y / x) = q pi / 2 + arctan(t) and |t| up to 0.55, for magnitudes.

    That limit keeps `y - x` exact, and the sum away from the finer binade below 1 / 2.
    """
    low, high = y < x * 0.55, x < y * 0.55
    t = select(low, y, select(high, -x, y - x)) / select(low, x, select(high, y, y + x))
    return select(low, 0, select(high, const(1, y.lane), 0.5)), t


def _angle(quarters: Value, t: Value) -> Value:
    square = t * t
    return _offset(quarters, t, t * square * paired_polynomial(square, precision(t).fitted.arctan))


def arctan(x: Value) -> Value:
    return flip_sign(_angle(*_arctangent(abs(x.loose), const(1, x.lane))), x.loose)


def arctan2(y: Value, x: Value) -> Value:
    y, x = y.loose, x.loose
    rise, run = abs(y), abs(x)
    total = rise + run
    # At the origin, at infinity and where `total` overflows, use another point in the same
    # direction.
    unusual = total.eq(0) | total.eq(math.inf)
    infinite = rise.eq(math.inf) | run.eq(math.inf)
    rise, run = (
        rarely(unusual, select(infinite, size.eq(math.inf).to(x.lane), other), size)
        for size, other in [(rise, rise * 0.5), (run, select(total.eq(0), 1, run * 0.5))]
    )
    quarters, t = _arctangent(rise, run)
    return flip_sign(_angle(select(x.bits < 0, 2 - quarters, quarters), flip_sign(t, x)), y)
