"""sin, cos and tan: take away the nearest multiple of pi / 2, and expand around zero."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastops._ir.values import Value, const, fma, multiply_high, rarely, select
from fastops._lowering.math.coefficients import TWO_OVER_PI, TWO_OVER_PI_BITS
from fastops._lowering.math.double_double import DoubleDouble, constant
from fastops._lowering.math.series import (
    by_width,
    exact_product,
    exact_sum,
    flip_sign,
    paired_polynomial,
    polynomial,
    precision,
)
from fastops._lowering.rounding import rint


class _Angle(NamedTuple):
    """`quarters * pi / 2 + high + low`. Only the two lowest bits of `quarters` count."""

    quarters: Value
    high: Value
    low: Value


def _reduce(size: Value) -> _Angle:
    """Cody and Waite's method: subtract the multiple of pi / 2 in three parts."""
    first, second, third = precision(size).fitted.half_pi
    rounder = precision(size).rounder
    shifted = fma(size, 2 / math.pi, rounder)
    n = shifted - rounder
    product, error = exact_product(n, const(-second, size.lane))
    high, carry = exact_sum(fma(n, -first, size), product)
    return _Angle(shifted.bits, high, fma(n, -third, error) + carry)


def _window_of_two_over_pi(exponent: Value, largest: int) -> list[Value]:
    """The three words of 2 / pi that start at bit `exponent` of a table with two words of zeros."""
    lane, width = exponent.lane, exponent.lane.bits
    steps = (largest // width).bit_length()
    places = (TWO_OVER_PI_BITS - width * (i - 1) for i in range(2**steps + 3))
    words = [const(TWO_OVER_PI >> place if place >= 0 else 0, lane) for place in places]
    for step in reversed(range(steps)):
        skip = (exponent & (width << step)).ne(0)
        words = [select(skip, b, a) for a, b in zip(words, words[2**step :], strict=False)]
    return [(words[i] << exponent) | ((words[i + 1] >> 1) >> ~exponent) for i in range(3)]


def _reduce_huge(size: Value) -> _Angle:
    """Payne and Hanek's method: multiply by only those bits of 2 / pi that matter modulo 4."""
    fraction, bias, fitted = precision(size)
    lane, width = size.lane, size.lane.bits
    bits = size.view(lane.unsigned)
    significand = (bits & ((1 << fraction) - 1)) | (1 << fraction)
    offset = 2 * width - 2 - fraction
    a, b, c = _window_of_two_over_pi((bits >> fraction) + (offset - bias), bias + offset)

    # Quarter turns in fixed point: two bits before the point, and two words in all.
    carried = multiply_high(significand, c)
    lower = significand * b + carried
    upper = significand * a + multiply_high(significand, b) + (lower < carried).to(bits.lane)
    quarters = (upper + (1 << (width - 3))) >> (width - 2)
    upper = upper - (quarters << (width - 2))

    # Cut the fraction into three pieces, each short enough to be a float.
    cut, half, unit = width // 4, width // 2, 2.0 ** (2 - width)
    top = (upper.bits >> cut).to(lane) * (unit * 2**cut)
    middle = ((upper & ((1 << cut) - 1)) << half) | (lower >> half)
    turns, rest = exact_sum(top, middle.bits.to(lane) * (unit / 2**half))
    rest = fma((lower & ((1 << half) - 1)).bits.to(lane), unit / 2**width, rest)

    high, low = exact_product(turns, const(fitted.half_pi[0], lane))
    low = fma(rest, fitted.half_pi[0], fma(turns, fitted.half_pi[1], low))
    return _Angle(quarters.bits, *exact_sum(high, low))


def _is_odd(quarters: Value) -> Value:
    return (quarters << (quarters.lane.bits - 1)) < 0


def _sine(angle: _Angle, ahead: int) -> Value:
    """The sine of `angle` plus `ahead` quarter turns. With one quarter, that is the cosine."""
    _, r, low = angle
    quarters, fitted = angle.quarters + ahead, precision(r).fitted
    square = r * r
    sine = r + fma(square * r, polynomial(square, fitted.sin), low)
    cosine = 1 + fma(square, polynomial(square, fitted.cos), -(r * low))
    return flip_sign(select(_is_odd(quarters), cosine, sine), quarters << (r.lane.bits - 2))


def _tangent(angle: _Angle) -> Value:
    quarters, r, low = angle
    square = r * r
    slope = polynomial(square, (1, 1, 1))  # near enough to 1 + tan^2
    rest = fma(square * r, paired_polynomial(square, precision(r).fitted.tan), low * slope)
    tangent, error = exact_sum(r, rest)
    inverse = -1 / tangent
    cotangent = fma(fma(inverse, error, fma(inverse, tangent, 1)), inverse, inverse)
    return select(_is_odd(quarters), cotangent, tangent)


def _of_size(x: Value, function: Callable[[_Angle], Value]) -> Value:
    """A periodic function of the magnitude of `x`."""
    size = abs(x.loose)
    huge = select(size < math.inf, function(_reduce_huge(size)), math.nan)
    return rarely(size > by_width(size, 2**17, 2**40), huge, function(_reduce(size)))


def sin(x: Value) -> Value:
    return flip_sign(_of_size(x, lambda angle: _sine(angle, 0)), x.loose)


def cos(x: Value) -> Value:
    return _of_size(x, lambda angle: _sine(angle, 1))


def tan(x: Value) -> Value:
    return flip_sign(_of_size(x, _tangent), x.loose)


def sin_and_cos_pi(x: DoubleDouble) -> tuple[Value, Value]:
    """sin(pi x) and cos(pi x), which are exact at every multiple of a half."""
    high, low = (fma(rint(part * 0.5), -2, part) for part in (x.high, x.error))
    turns, rounder = DoubleDouble(high) + low, precision(high).rounder
    shifted = fma(turns.high, 2, rounder)
    rest = DoubleDouble(fma(shifted - rounder, -0.5, turns.high)) + turns.error
    radians = rest * constant([2 * part for part in precision(high).fitted.half_pi])
    angle = _Angle(shifted.bits, radians.high, radians.error)
    return _sine(angle, 0), _sine(angle, 1)
