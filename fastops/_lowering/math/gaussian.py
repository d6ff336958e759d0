"""The error function, and its kin: erfc, the normal distribution and gelu."""

import math

from fastops._ir.values import Value, fma, rarely, select, smaller
from fastops._lowering.math.exponential import Binade, exp_factors
from fastops._lowering.math.series import (
    at_most,
    by_width,
    flip_sign,
    paired_polynomial,
    polynomial,
    precision,
)


def erf(x: Value) -> Value:
    x, fitted = x.loose, precision(x).fitted
    size = at_most(abs(x), by_width(x, 4, 6))
    small = fma(polynomial(size * size, fitted.erf), size, size)
    near_one, binade = exp_factors(polynomial(size - 1, fitted.erfc))
    return flip_sign(select(size < 1, small, fma(-near_one, binade.scale, 1)), x)


def _tail(x: Value, rate: float, shift: int) -> Value:
    """2^shift erfc(z), where z^2 = rate x^2 and `rate` is a power of two.

    erfc(z) is exp(-z^2) (1 + v P(v)) / (1 + 2 z), with v = z / (z + 3). The constants must match
    those of the fit.
    """
    fitted, root = precision(x).fitted, math.sqrt(rate)
    # Beyond this limit, the result rounds to zero.
    size = at_most(abs(x), by_width(x, 10.3, 27.4) / root)
    v = size / (size + 3 / root)
    factor = fma(v, paired_polynomial(v - 0.5, fitted.erfcx), 1) / fma(size, 2 * root, 1)
    negated = size * -rate
    binade = Binade(negated * size, shift=shift)
    # The square is rounded only after most of it has cancelled.
    r = fma(binade.n, -fitted.ln2[1], fma(negated, size, binade.n * -fitted.ln2[0]))
    tail = fma(factor, fma(r * r, paired_polynomial(r, fitted.exp), r), factor)
    return rarely(size > by_width(x, 9, 26.4) / root, binade.times(tail), tail * binade.scale)


def erfc(x: Value) -> Value:
    tail = _tail(x.loose, 1, 0)
    return select(x < 0, 2 - tail, tail)


def ndtr(x: Value) -> Value:
    """The distribution function of the standard normal."""
    tail = _tail(x.loose, 0.5, -1)
    return select(x > 0, 1 - tail, tail)


def gelu(x: Value) -> Value:
    """relu(x) less a dip, u exp(P(u) - x^2 / 2) / 4, where u = |x| / (9 |x| / 32 + 7 / 8).

    Nothing cancels, so the negative tail is as accurate as the rest. The constants in u came from
    a search for the least rounding error, and must match those of the fit.
    """
    x, fitted = x.loose, precision(x).fitted
    size = at_most(abs(x), by_width(x, 14.5, 39))  # Beyond this limit, the dip rounds to zero.
    u = size / fma(size, 0.28125, 0.875)
    rest = paired_polynomial(u - by_width(x, 0, 1), fitted.gelu)
    half = size * -0.5
    binade = Binade(fma(half, size, rest), shift=-2)
    # The square is rounded only after most of it has cancelled.
    r = fma(half, size, binade.n * -fitted.ln2[0]) + fma(binade.n, -fitted.ln2[1], rest)
    dip = fma(u, fma(r * r, paired_polynomial(r, fitted.exp), r), u)
    # The relu works on the bits, so that each zero keeps its sign.
    relu = smaller(x.view(x.lane.unsigned), 1 << (x.lane.bits - 1)).view(x.lane)
    usual = fma(-dip, binade.scale, relu)
    return rarely(size > by_width(x, 13, 37.5), select(x > 0, x, -binade.times(dip)), usual)
