"""exp, exp2 and expm1, and the logistic functions.

exp(x) is 2^n exp(r), where n is the whole number nearest to x / ln 2 and r is what remains.
"""

import math

from fastops._ir.values import Value, const, fma, rarely, select, smaller
from fastops._lowering.math.series import (
    at_most,
    by_width,
    exact_sum,
    paired_polynomial,
    polynomial,
    precision,
    with_sign,
)


class Binade:
    """The power of two nearest to exp(sign * x), and scaling by 2^shift times that."""

    def __init__(self, x: Value, sign: float = 1, shift: int = 0) -> None:
        self._type = precision(x)
        rounder = self._type.rounder + self._type.bias + shift
        self._biased = fma(x, sign / math.log(2), rounder)
        self.n = self._biased - rounder
        # Outside the normal range the scale is meaningless, but it is never NaN or subnormal.
        self.scale = (self._biased.bits << self._type.fraction).view(x.lane)

    def times(self, x: Value) -> Value:
        """`x * scale` for a positive `x`, also a little way outside the normal range.

        It works on the bits, since x86 takes a hundred cycles over a product that underflows.
        """
        fraction, bias, _ = self._type
        bits = x.bits + self.scale.bits - (bias << fraction)
        # Lifted into the normal range, a subnormal is rounded by adding the least normal number.
        lift = 3 * fraction
        least = const(self._type.least_normal * 2.0**lift, x.lane)
        subnormal = ((bits + (lift << fraction)).view(x.lane) + least).bits - least.bits
        normal = smaller(bits, const(math.inf, x.lane).bits)
        return select(bits < (1 << fraction), subnormal, normal).view(x.lane)


def normal_reach(x: Value) -> float:
    """The magnitude of `x` up to which exp(x) and its reciprocal are normal numbers."""
    return by_width(x, 87, 708)


def scaled(near_one: Value, binade: Binade, x: Value) -> Value:
    """exp(x) from its two factors, also where it is subnormal or out of range."""
    result = select(x < by_width(x, -104, -746), 0, binade.times(near_one))
    return select(x > by_width(x, 89, 710), math.inf, result)


def exp_factors(x: Value, sign: float = 1) -> tuple[Value, Binade]:
    """exp(sign * x), as a number near one and a power of two. `sign` is a signed power of two."""
    fitted, binade = precision(x).fitted, Binade(x, sign)
    for part in fitted.ln2:
        x = fma(binade.n, -part / sign, x)
    terms = [term * sign**power for power, term in enumerate((1, 1, *fitted.exp))]
    return polynomial(x, terms), binade


def exp(x: Value) -> Value:
    x = x.loose
    near_one, binade = exp_factors(x)
    return rarely(abs(x) > normal_reach(x), scaled(near_one, binade, x), near_one * binade.scale)


def long_exp(high: Value, low: Value) -> tuple[Value, Binade]:
    """The two factors of exp(high + low)."""
    fitted, binade = precision(high).fitted, Binade(high + low)
    r, r_error = exact_sum(fma(binade.n, -fitted.ln2[0], high), fma(binade.n, -fitted.ln2[1], low))
    linear, carry = exact_sum(const(1, r.lane), r)
    return linear + fma(r * r, polynomial(r, fitted.exp), fma(r_error, linear, carry)), binade


def exp2(x: Value) -> Value:
    x = x.loose
    binade = Binade(x, math.log(2))
    near_one = polynomial(x - binade.n, (1, *precision(x).fitted.exp2))
    extreme = scaled(near_one, binade, x * math.log(2))
    return rarely(abs(x) > precision(x).bias - 2, extreme, near_one * binade.scale)


def remainder_of_ln2(x: Value, binade: Binade) -> tuple[Value, Value]:
    """x - n ln 2, as an exact part and a small correction."""
    high, low = precision(x).fitted.ln2
    return fma(binade.n, -high, x), binade.n * -low


def expm1(x: Value) -> Value:
    """(2^n - 1 + 2^n r) + 2^n (exp(r) - 1 - r). The first term is exact where the two cancel."""
    x = x.loose
    floored = select(x < -40, -40, x)
    binade = Binade(floored)
    high, low = remainder_of_ln2(floored, binade)
    r, scale = high + low, binade.scale
    rest = fma(r * r, paired_polynomial(r, precision(x).fitted.expm1), low)
    usual = with_sign(fma(scale, rest, fma(scale, high, scale - 1)), x)
    return rarely(x > normal_reach(x), scaled(*exp_factors(x), x), usual)


def one_plus_exp(x: Value, sign: float) -> Value:
    near_one, binade = exp_factors(x, sign)
    return fma(near_one, binade.scale, 1)


def _logistic_divisor(x: Value) -> Value:
    """1 + exp(-x), for any `x` outside the far negative tail."""
    reach = normal_reach(x)
    return one_plus_exp(at_most(select(x < -reach, -reach, x), reach), -1)


def sigmoid(x: Value) -> Value:
    x = x.loose
    return rarely(x < -normal_reach(x), scaled(*exp_factors(x), x), 1 / _logistic_divisor(x))


def silu(x: Value) -> Value:
    x = x.loose
    near_one, binade = exp_factors(x)
    tail = -select(x < by_width(x, -110, -753), 0, binade.times(near_one * -x))
    return rarely(x < -normal_reach(x), tail, x / _logistic_divisor(x))
