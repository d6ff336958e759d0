"""Taking floats apart and putting them together: exponents, fractions and neighbours."""

import math

from fastops._ir.values import I32, Lane, Value, clamp, const, copy_sign, is_nan, rarely, select
from fastops._lowering.arithmetic import is_finite, is_inf
from fastops._lowering.math.series import precision
from fastops._lowering.rounding import trunc


def modf(x: Value) -> tuple[Value, Value]:
    whole = trunc(x)
    return copy_sign(select(is_inf(x), 0, x - whole), x.loose), whole


def frexp(x: Value) -> tuple[Value, Value]:
    """Zeros, infinities and NaN stay as they are, with the exponent 0."""
    x = x.loose
    fraction, bias, _ = precision(x)
    subnormal = abs(x) < precision(x).least_normal
    bits = (x * select(subnormal, const(2.0**fraction, x.lane), 1)).bits
    excess = ((bits >> fraction) & (2 * bias + 1)) - (bias - 1)
    ordinary = is_finite(x) & x.ne(0)
    exponent = select(ordinary, select(subnormal, excess - fraction, excess), 0)
    return select(ordinary, (bits - (excess << fraction)).view(x.lane), x), exponent.to(I32)


def _power_of_two(n: Value, lane: Lane) -> Value:
    fraction, bias, _ = precision(const(0, lane))
    return ((n + bias).to(lane.signed) << fraction).view(lane)


def ldexp(x: Value, n: Value) -> Value:
    """x 2^n, rounded once. `n` is a signed integer of at least 32 bits."""
    n, bias = clamp(n, -4096, 4096).to(I32), precision(x).bias
    significand, exponent = frexp(x)
    # The power of two is applied in two halves, and the first product is exact.
    total = clamp(n + exponent, 4 - 2 * bias, 2 * bias - 4)
    far = significand * _power_of_two(total >> 1, x.lane)
    far *= _power_of_two(total - (total >> 1), x.lane)
    return rarely(abs(n) >= bias, far, x * _power_of_two(n, x.lane))


def nextafter(a: Value, b: Value) -> Value:
    a, b = a.loose, b.loose
    outward = (b > a) ^ (a < 0)
    stepped = select(outward, a.bits + 1, a.bits - 1).view(a.lane)
    from_zero = copy_sign(const(1, a.lane.signed).view(a.lane), b)
    result = select(a.eq(b), b, select(a.eq(0), from_zero, stepped))
    return select(is_nan(a) | is_nan(b), math.nan, result)


def heaviside(x: Value, at_zero: Value) -> Value:
    return select(x.eq(0), at_zero.loose, select(is_nan(x), x.loose, (x > 0).to(x.lane)))


def radians(x: Value) -> Value:
    return x * (const(math.pi, x.lane) / 180)  # rounded in the lane's type, as NumPy's factor is


def degrees(x: Value) -> Value:
    return x * (180 / const(math.pi, x.lane))
