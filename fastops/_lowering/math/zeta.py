"""Riemann's and Hurwitz's zeta functions on float64 lanes. Poles give SciPy's results.

The first terms are summed one by one, and the rest by the Euler-Maclaurin formula.
"""

import math
from collections.abc import Sequence

from fastops._ir.folds import array, fold
from fastops._ir.values import F64, Value, const, fma, is_nan, rarely, select
from fastops._lowering.math.coefficients import BERNOULLI, LOG_TWO_PI
from fastops._lowering.math.double_double import DoubleDouble, choose, constant, exp, log
from fastops._lowering.math.gamma import log_of_positive
from fastops._lowering.math.series import at_most
from fastops._lowering.math.trigonometric import sin_and_cos_pi
from fastops._lowering.rounding import ceil, floor, rint

_TERMS = 9
_CORRECTIONS = [b / math.factorial(2 * k) for k, b in enumerate(BERNOULLI, 1)]
_HUGE_POWER = 2.0**70  # From this exponent on, every power is 0, 1 or inf.


def _sum(s: DoubleDouble, q: DoubleDouble) -> DoubleDouble:
    """The sum of (q + k)^-s over all k from 0, for a positive `q`."""

    def step(total: Sequence[Value], k: Value) -> tuple[Value, Value]:
        more = DoubleDouble(*total) + exp(-s * log(q + k))
        return more.high, more.error

    first = fold(step, [const(0, F64)] * 2, array([const(k, F64) for k in range(_TERMS)]))
    start, excess = q + _TERMS, (s - 1).normalized()
    inverse, series = 1 / start.high, const(_CORRECTIONS[-1], F64)
    for k in range(len(_CORRECTIONS) - 1, 0, -1):
        growth = ((s.high + (2 * k - 1)) * inverse) * ((s.high + 2 * k) * inverse)
        series = fma(series, growth, _CORRECTIONS[k - 1])
    factor = DoubleDouble(const(1, F64)) / excess + fma(series, s.high * inverse, 0.5) * inverse
    power = exp(-excess * log(start))
    return DoubleDouble(*first) + choose(power.eq(0), 0, factor * power)


def hurwitz(s: Value, q: Value) -> Value:
    order, given = DoubleDouble(at_most(s, _HUGE_POWER)), DoubleDouble(q)
    positive = _sum(order, choose(q > 0, given, given - floor(q)))
    # The terms below zero are, but for their sign, the difference of two more such sums.
    sign = select(rint(s * 0.5).eq(s * 0.5), const(1, F64), -1)
    near, far = (_sum(order, x) * sign for x in (DoubleDouble(ceil(q) - q), 1 - given))
    below_zero = select(rint(s).eq(s), (positive + near - far).rounded(), math.nan)
    result = rarely(q <= 0, select(rint(q).eq(q), math.inf, below_zero), positive.rounded())
    result = select(q < math.inf, result, select(is_nan(q), q, 0))
    return select(s > 1, result, select(s.eq(1), const(math.inf, F64), math.nan))


def riemann(s: Value) -> Value:
    size = DoubleDouble(at_most(abs(s), _HUGE_POWER))
    order = choose(s < 0, size + 1, size)
    direct = _sum(order, DoubleDouble(const(1, F64))).rounded()
    # The functional equation: 2 sin(pi s / 2) zeta(1 - s) gamma(1 - s) / (2 pi)^(1 - s).
    factor = DoubleDouble(sin_and_cos_pi(DoubleDouble(s * 0.5))[0] * 2) * direct
    negative = factor.high < 0
    total = log(choose(negative, -factor, factor)) + log_of_positive(order)
    magnitude = exp((total - order * constant(LOG_TWO_PI)).normalized())
    reflected = select(factor.high.eq(0), 0, select(negative, -magnitude, magnitude))
    result = select(abs(s) < 2.0**-60, -0.5, rarely(s < 0, reflected, direct))
    return select(s > -math.inf, result, math.nan)
