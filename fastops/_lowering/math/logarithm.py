"""Logarithms.

With x = 2^e (1 + f) and s = f / (2 + f), log(x) is e ln 2 + 2 s + 2 s^3 / 3 + 2 s^5 / 5 + ...
"""

import math
from collections.abc import Callable, Sequence

from fastops._ir.values import I32, Lane, Value, const, fma, rarely, select
from fastops._lowering.math.exponential import exp, exp2
from fastops._lowering.math.series import exact_product, exact_sum, polynomial, precision, with_sign

# Adding 1 to a number this large changes nothing, and its square is still finite in float32.
HUGE = 2.0**60


def _normalized_bits(x: Value) -> Value:
    """The bits that a subnormal would have if the exponent field went on below zero."""
    fraction = precision(x).fraction
    return (x * 2.0**fraction).bits - (fraction << fraction)


def _split(bits: Value, lane: Lane) -> tuple[Value, Value]:
    """e and f, with 1 + f between sqrt(1 / 2) and sqrt(2)."""
    start = const(math.sqrt(0.5), lane)
    fraction = precision(start).fraction
    offset = bits - start.bits
    significand = ((offset & ((1 << fraction) - 1)) + start.bits).view(lane)
    # AVX2 converts no 64-bit integers.
    return (offset >> fraction).to(I32).to(lane), significand - 1


def _excess(f: Value, terms: Sequence[float]) -> tuple[Value, Value]:
    """s, and (log(1 + f) - f) / s. Since 2 s is f - s f, the largest term, f, stays exact."""
    s = f / (f + 2)
    square = s * s
    return s, fma(polynomial(square, terms), square, -f)


def _natural(e: Value, f: Value) -> Value:
    fitted = precision(f).fitted
    return fma(e, fitted.ln2[0], f + fma(*_excess(f, fitted.log), e * fitted.ln2[1]))


def _times(f: Value, factor: Sequence[float], small: Value | float) -> Value:
    """log(1 + f) times a constant in two parts, plus a small term."""
    s, excess = _excess(f, precision(f).fitted.log)
    return fma(f, factor[0], fma(s * excess, factor[0], fma(f, factor[1], small)))


def _binary(e: Value, f: Value) -> Value:
    return e + _times(f, precision(f).fitted.log2_e, 0)


def _decimal(e: Value, f: Value) -> Value:
    fitted = precision(f).fitted
    return fma(e, fitted.log10_2[0], _times(f, fitted.log10_e, e * fitted.log10_2[1]))


def with_special_logs(x: Value, usual: Value) -> Value:
    """The logarithm of `x`: `usual` if `x` is positive and finite, and else -inf, inf or NaN."""
    special = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), usual, special)


def _logarithm(x: Value, of_parts: Callable[[Value, Value], Value]) -> Value:
    x = x.loose
    normal = (x >= precision(x).least_normal) & (x < math.inf)
    unusual = with_special_logs(x, of_parts(*_split(_normalized_bits(x), x.lane)))
    return rarely(~normal, unusual, of_parts(*_split(x.bits, x.lane)))


def log(x: Value) -> Value:
    return _logarithm(x, _natural)


def log2(x: Value) -> Value:
    return _logarithm(x, _binary)


def log10(x: Value) -> Value:
    return _logarithm(x, _decimal)


def log_of_one_plus(x: Value, low: Value | None = None) -> Value:
    """log(1 + x + low), for `x` above -1 and below `HUGE`, and a small correction `low`.

    Here 1 + f lies between 3 / 4 and 3 / 2, so f can be computed from `x` without rounding.
    """
    fraction, _, fitted = precision(x)
    offset = (x + 1).bits - const(0.75, x.lane).bits
    e = (offset >> fraction).to(I32).to(x.lane)
    down = (const(1, x.lane).bits - (offset & -(1 << fraction))).view(x.lane)  # 2^-e
    f = fma(x, down, down - 1)
    s, excess = _excess(f, fitted.log1p)
    small = e * fitted.ln2[1]
    if low is not None:
        small = fma(low * down, polynomial(s, (1, -2, 2)), small)  # nearly 1 / (1 + f)
    return fma(e, fitted.ln2[0], f + fma(s, excess, small))


def log1p(x: Value) -> Value:
    x = x.loose
    return rarely(~((x > -1) & (x < HUGE)), log(x + 1), with_sign(log_of_one_plus(x), x))


def _larger_and_gap(a: Value, b: Value) -> tuple[Value, Value]:
    """The larger operand, and the smaller less the larger. Equal infinities are 0 apart."""
    a, b = a.loose, b.loose
    return select(a > b, a, b), select(a.eq(b), 0, -abs(a - b))


def logaddexp(a: Value, b: Value) -> Value:
    larger, gap = _larger_and_gap(a, b)
    return larger + log_of_one_plus(exp(gap))


def logaddexp2(a: Value, b: Value) -> Value:
    larger, gap = _larger_and_gap(a, b)
    return larger + log_of_one_plus(exp2(gap)) * math.log2(math.e)


def long_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a sum, with a dozen more bits than a float, for positive finite `x`."""
    fitted = precision(x).fitted
    bits = rarely(x < precision(x).least_normal, _normalized_bits(x), x.bits)
    e, f = _split(bits, x.lane)
    inverse = 1 / (f + 2)
    s = f * inverse
    s_error = fma(-s, f, fma(s, -2, f)) * inverse
    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(square, s)

    factor, factor_error = fitted.two_thirds
    twice = s + s
    high = fma(cube, factor, twice)
    low = fma(cube, factor, twice - high)
    low = fma(fma(square_error, s, cube_error), factor, low)
    low = fma(s_error, polynomial(square, (2, 2, 2)), low)  # the series' slope
    low = fma(cube, polynomial(square, (factor_error, *fitted.long_log)), low)

    high, carry = exact_sum(e * fitted.ln2[0], high)
    return high, fma(e, fitted.ln2[1], low + carry)
