"""The gamma function, its logarithm and derivative, and quotients of it, on float64 lanes.

Each argument is reflected if it is negative, and then raised to where Stirling's series converges.
Logarithms are summed in double-double, so factorials and binomials that fit the type are exact.
Poles give SciPy's results.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, mul, or_
from typing import NamedTuple

from fastops._ir.values import F64, MASK, Value, const, is_nan, larger, rarely, select
from fastops._lowering.arithmetic import is_finite
from fastops._lowering.math.coefficients import BERNOULLI, LOG_TWO_PI
from fastops._lowering.math.double_double import DoubleDouble, choose, constant, exp, log
from fastops._lowering.math.series import polynomial
from fastops._lowering.math.trigonometric import sin_and_cos_pi

_SHIFT = 10  # from here on, the series' error is under 2^-62
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI[:9], 1)]
_DIGAMMA = [b / (2 * k) for k, b in enumerate(BERNOULLI[:9], 1)]


def _is_reflected(x: DoubleDouble) -> Value:
    """Whether to reflect. Just below zero, shifting works too and avoids a subnormal sine."""
    return (x.high < -0.5) | x.high.eq(0)


def _paired_factors(y: DoubleDouble) -> list[DoubleDouble]:
    """y (y + 9), (y + 1) (y + 8) and so on, which differ only by constants."""
    first = y * (y + (_SHIFT - 1))
    return [first, *(first + k * (_SHIFT - 1 - k) for k in range(1, _SHIFT // 2))]


class _Reduced(NamedTuple):
    """log |gamma(x)| is `power` times the leading term of Stirling's series at `z`, plus `rest`.

    At a pole, the fields describe the logarithm of the residue.
    """

    z: DoubleDouble
    power: Value  # 1 or -1
    rest: DoubleDouble
    negative: Value
    pole: Value


def _shifted(y: DoubleDouble) -> _Reduced:
    small = y.high < _SHIFT
    z = choose(small, y + _SHIFT, y)
    product = choose(small, reduce(mul, _paired_factors(y)), 1)
    negative, inverse = product.high < 0, 1 / z.high
    series = inverse * polynomial(inverse * inverse, _STIRLING)
    rest = constant(LOG_TWO_PI) * 0.5 - 0.5 + series - log(choose(negative, -product, product))
    return _Reduced(z, const(1, F64), rest, negative, const(False, MASK))


def _reflected(x: DoubleDouble) -> _Reduced:
    """gamma(x) gamma(1 - x) is pi / sin(pi x)."""
    flips = _is_reflected(x)
    z, power, rest, negative, _ = _shifted(choose(flips, 1 - x, x))
    sine, cosine = sin_and_cos_pi(x)
    pole = sine.eq(0)
    divisor = select(pole, cosine, sine / math.pi)
    rest = choose(flips, -rest - log(DoubleDouble(abs(divisor))), rest)
    negative = select(flips, divisor < 0, negative)
    return _Reduced(z, select(flips, -power, power), rest, negative, flips & pole)


def _of_reduced(function: Callable[..., Value], *arguments: DoubleDouble) -> Value:
    flips = reduce(or_, map(_is_reflected, arguments))
    usual = function(*map(_shifted, arguments))
    return rarely(flips, function(*map(_reflected, arguments)), usual)


def _logarithm(x: _Reduced) -> DoubleDouble:
    return (x.z - 0.5) * (log(x.z) - 1) * x.power + x.rest


def log_of_positive(x: DoubleDouble) -> DoubleDouble:
    return _logarithm(_shifted(x))


def _signed(magnitude: Value, negative: Value) -> Value:
    return select(negative, -magnitude, magnitude)


def gamma(x: Value) -> Value:
    def value(y: _Reduced) -> Value:
        return select(y.pole, math.nan, _signed(exp(_logarithm(y)), y.negative))

    result = select(x.eq(0), 1 / x, _of_reduced(value, DoubleDouble(x)))
    return select(is_finite(x), result, x + math.inf)


def log_gamma(x: Value) -> Value:
    def value(y: _Reduced) -> Value:
        return select(y.pole, math.inf, _logarithm(y).rounded())

    result = select(x.eq(1) | x.eq(2), 0, _of_reduced(value, DoubleDouble(x)))
    return select(is_finite(x), result, x)


def _digamma(y: DoubleDouble) -> DoubleDouble:
    small, one = y.high < _SHIFT, DoubleDouble(const(1, F64))
    z = choose(small, y + _SHIFT, y)
    inverse = one / z
    square = inverse.high * inverse.high
    series = log(z) - inverse * 0.5 - square * polynomial(square, _DIGAMMA)
    skipped = reduce(add, [one / pair for pair in _paired_factors(y)]) * (y * 2 + (_SHIFT - 1))
    return series - choose(small, skipped, 0)


def digamma(x: Value) -> Value:
    given, flips = DoubleDouble(x), x < -0.5
    result = _digamma(choose(flips, 1 - given, given))
    sine, cosine = sin_and_cos_pi(given)
    reflected = (result - DoubleDouble(cosine) * math.pi / sine).rounded()
    found = rarely(flips, select(sine.eq(0), math.nan, reflected), result.rounded())
    return select(is_finite(x), found, x + math.inf)


def _quotient(above: _Reduced, below: Sequence[_Reduced]) -> Value:
    """gamma of one number over gamma of the others.

    Each z is taken relative to the largest z. The weights of that common logarithm sum to a small
    number, so no huge logarithms have to cancel.
    """
    terms = [above, *(x._replace(power=-x.power, rest=-x.rest) for x in below)]
    largest = reduce(larger, [select(is_nan(x.z.high), 1, x.z.high) for x in terms])
    weights = [(x.z - 0.5) * x.power for x in terms]
    total = reduce(add, weights).normalized() * (log(DoubleDouble(largest)) - 1)
    for x, weight in zip(terms, weights, strict=True):
        total += weight * log(x.z / largest) + x.rest
    return _signed(exp(total.normalized()), reduce(Value.__xor__, [x.negative for x in terms]))


def pochhammer(a: Value, m: Value) -> Value:
    """gamma(a + m) / gamma(a)."""

    def value(above: _Reduced, below: _Reduced) -> Value:
        lone_pole = select(above.pole, const(math.inf, F64), 0)
        return select(above.pole ^ below.pole, lone_pole, _quotient(above, [below]))

    end = DoubleDouble(a) + m
    result = _of_reduced(value, end, DoubleDouble(a))
    grows = end.high.eq(math.inf) & (a > 0)
    limit = select(grows, select(m > 0, end.high, 0), math.nan)
    return select(m.eq(0), 1, select(is_finite(end.high), result, limit))


def binomial(n: Value, k: Value) -> Value:
    """gamma(n + 1) / (gamma(k + 1) gamma(n - k + 1))."""

    def value(above: _Reduced, *below: _Reduced) -> Value:
        found = select(below[0].pole | below[1].pole, 0, _quotient(above, below))
        return select(above.pole, math.nan, found)

    others = (DoubleDouble(n) - k + 1).normalized()
    result = _of_reduced(value, DoubleDouble(n) + 1, DoubleDouble(k) + 1, others)
    limit = select(k > 0, n, select(k < 0, const(0, F64), 1))
    limit = select(n.eq(math.inf) & is_finite(k), limit, math.nan)
    return select(is_finite(others.high), result, limit)
