"""The hyperbolic functions and their inverses."""

import math

from fastops._ir.values import Value, const, fma, larger, rarely, select, sqrt
from fastops._lowering.math.exponential import (
    Binade,
    exp_factors,
    normal_reach,
    one_plus_exp,
    remainder_of_ln2,
)
from fastops._lowering.math.logarithm import HUGE, log, log_of_one_plus
from fastops._lowering.math.series import (
    at_most,
    by_width,
    exact_sum,
    flip_sign,
    polynomial,
    precision,
)


def _half_sum_of_exps(size: Value, sign: int) -> Value:
    """(exp(size) + sign exp(-size)) / 2, by the addition formula for size = n ln 2 + r."""
    fitted, binade = precision(size).fitted, Binade(size, shift=-1)
    high, low = remainder_of_ln2(size, binade)
    r, up = high + low, binade.scale
    down = (const(0.5, size.lane).bits * 2 - up.bits).view(size.lane)  # 2^(-n - 1)
    down = down if sign > 0 else -down
    (value, error), slope = exact_sum(up, down), up - down
    square = r * r
    odd = fma(square * r, polynomial(square, fitted.sinh), low)
    rest = fma(slope, odd, fma(value, square * polynomial(square, fitted.cosh), error))
    far = select(size > by_width(size, 90, 711), math.inf, binade.times(exp_factors(size)[0]))
    return rarely(size > normal_reach(size) - 2, far, fma(slope, high, value) + rest)


def sinh(x: Value) -> Value:
    return flip_sign(_half_sum_of_exps(abs(x.loose), -1), x.loose)


def cosh(x: Value) -> Value:
    return _half_sum_of_exps(abs(x.loose), 1)


def tanh(x: Value) -> Value:
    x = x.loose
    size = at_most(abs(x), by_width(x, 10, 20))
    square = size * size
    small = fma(polynomial(square, precision(x).fitted.tanh) * square, size, size)
    return flip_sign(select(size < 0.625, small, 1 - 2 / one_plus_exp(size, 2)), x)


def _log_of_twice(x: Value) -> Value:
    return log(x) + math.log(2)


def arcsinh(x: Value) -> Value:
    """log(x + sqrt(x^2 + 1)), with the rounding errors of the root and the sum carried along."""
    size = abs(x.loose)
    root = sqrt(fma(size, size, 1))
    residual = fma(size, size, fma(-root, root, 1))
    high, low = exact_sum(size, root - 1)
    usual = log_of_one_plus(high, low + residual / (root + root))
    return flip_sign(rarely(size > HUGE / 4, _log_of_twice(size), usual), x.loose)


def arccosh(x: Value) -> Value:
    """log(x + sqrt(x^2 - 1)), with the rounding errors of the root and the sum carried along."""
    above = x - 1
    twice = above + above
    root = sqrt(fma(above, above, twice))
    residual = fma(above, above, fma(-root, root, twice))
    high, low = exact_sum(root, above)
    usual = log_of_one_plus(high, low + residual / larger(root + root, 2**-30))
    unusual = select(x < 1, math.nan, _log_of_twice(x))
    return rarely((x < 1) | (x > HUGE / 4), unusual, usual)


def arctanh(x: Value) -> Value:
    """log(1 + 2 x / (1 - x)) / 2, with the rounding error of the quotient carried along."""
    size = abs(x.loose)
    below, below_error = exact_sum(const(1, x.lane), -size)
    twice, inverse = size + size, 1 / below
    high = twice * inverse
    low = fma(-high, below_error, fma(-high, below, twice)) * inverse
    unusual = select(size.eq(1), const(math.inf, x.lane), math.nan)
    return flip_sign(rarely(size >= 1, unusual, log_of_one_plus(high, low) * 0.5), x.loose)
