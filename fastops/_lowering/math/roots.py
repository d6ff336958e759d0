"""rsqrt, cbrt and hypot."""

import math

from fastops._ir.values import F32, I32, Value, const, fma, rarely, select, sqrt
from fastops._lowering.math.series import (
    by_width,
    exact_product,
    flip_sign,
    polynomial,
    precision,
)


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def _rough_inverse_cbrt(x: Value) -> Value:
    """x^(-1/3) within 3.5%. A float's bits are nearly its logarithm, so divide those by -3."""
    dropped = x.lane.bits - 32
    fraction, bias, _ = precision(x)
    top = (x.bits >> dropped).to(I32).to(x.lane)
    start = (4 * bias / 3 - 0.0662) * 2 ** (fraction - dropped)
    return (fma(top, -1 / 3, start).to(I32).to(x.lane.signed) << dropped).view(x.lane)


def cbrt(x: Value) -> Value:
    """Refine the inverse root, which needs no division, and end with Newton's step on the root."""
    size = abs(x.loose)
    # Small inputs are scaled up, so that the last residual is not subnormal.
    small = size < 2.0**-60
    lifted = size * select(small, const(2.0**120, x.lane), 1)
    inverse = _rough_inverse_cbrt(lifted)
    series = (1 / 3, 2 / 9, 14 / 81)  # of ((1 - h)^(-1/3) - 1) / h
    for terms in [series] if x.lane == F32 else [series, series[:1]]:
        h = fma(-lifted * inverse, inverse * inverse, 1)
        inverse = fma(inverse * h, polynomial(h, terms), inverse)
    inverse_square = inverse * inverse
    root = lifted * inverse_square
    square, error = exact_product(root, root)
    residual = fma(-error, root, fma(-square, root, lifted))
    root = fma(residual, inverse_square * (1 / 3), root)
    root *= select(small, const(2.0**-40, x.lane), 1)
    return flip_sign(select(size < math.inf, root, size), x.loose)


def hypot(a: Value, b: Value) -> Value:
    a, b = abs(a.loose), abs(b.loose)
    long, short = select(a > b, a, b), select(a > b, b, a)

    def length(x: Value, y: Value) -> Value:
        return sqrt(fma(x, x, y * y))

    limit, step = 2.0 ** by_width(a, 50, 480), 2.0 ** by_width(a, 90, 600)
    scale = select(long < 1, const(step, a.lane), 1 / step)
    rescaled = select(
        a.eq(math.inf) | b.eq(math.inf), math.inf, length(long * scale, short * scale) / scale
    )
    usual = ((long >= 1 / limit) | long.eq(0)) & (a + b < limit)
    return rarely(~usual, rescaled, length(long, short))
