"""x ** y, as exp(y log x) with enough spare bits that a result which fits the type is exact.

The commonest exponents have short forms, which are as accurate.
"""

import math
from collections.abc import Callable

from fastops._ir.values import Value, after, const, fma, rarely, select, sqrt
from fastops._lowering.arithmetic import is_finite
from fastops._lowering.math.exponential import long_exp, normal_reach, scaled
from fastops._lowering.math.logarithm import long_log, with_special_logs
from fastops._lowering.math.series import (
    exact_product,
    flip_sign,
    precision,
    with_sign,
)
from fastops._lowering.rounding import rint

Forms = dict[float, Callable[[Value], Value]]


def _with_special_cases(x: Value, y: Value, magnitude: Value) -> Value:
    """C's rules for signs, and for the powers that are 1 even of NaN."""
    magnitude = select(y.eq(0) | abs(x).eq(1), 1, magnitude)
    whole, half = rint(y).eq(y), y * 0.5
    signed = select(whole & rint(half).ne(half), flip_sign(magnitude, x), magnitude)
    undefined = ~whole & (x < 0) & (x > -math.inf)
    return select(undefined, math.nan, signed)


def _general_power(x: Value, y: Value) -> Value:
    log_high, log_low = long_log(abs(x))
    high, error = exact_product(y, log_high)
    near_one, binade = long_exp(high, fma(y, log_low, error))
    usual = (x > 0) & (x < math.inf) & (abs(high) < normal_reach(x) - 1)

    exponent = y * with_special_logs(abs(x), log_high + log_low)
    magnitude = select(exponent.eq(exponent), scaled(near_one, binade, exponent), math.nan)
    return rarely(~usual, _with_special_cases(x, y, magnitude), near_one * binade.scale)


def _if_finite(corrected: Value, plain: Value) -> Value:
    """`corrected`, unless a zero or an infinity spoilt it. Such inputs need no correction."""
    return select(is_finite(corrected), corrected, plain)


def _square_of_sum(high: Value, low: Value) -> Value:
    return _if_finite(fma(high, high, (high + high) * low), high * high)


def _cube(x: Value) -> Value:
    square, error = exact_product(x, x)
    return _if_finite(with_sign(fma(square, x, error * x), x), square * x)


def _inverse_square(x: Value) -> Value:
    inverse = 1 / x
    return _square_of_sum(inverse, fma(-inverse, x, 1) * inverse)


def _root(x: Value) -> Value:
    """The square root as C's `pow` has it: positive also for -0 and -inf."""
    return select(x.eq(-math.inf), math.inf, abs(sqrt(x)))


def _inverse_root(x: Value) -> Value:
    rough = 1 / _root(x)
    root, error = exact_product(x, rough)
    residual = fma(-error, rough, fma(-root, rough, 1))
    return _if_finite(fma(residual * 0.5, rough, rough), rough)


def _root_cubed(x: Value) -> Value:
    root, size = _root(x), abs(x)
    return _if_finite(abs(fma(size, root, fma(-root, root, x) * (root * 0.5))), size * root)


SHORT_EXPONENTS: Forms = {
    0: lambda x: const(1, x.lane),
    1: lambda x: x,
    2: lambda x: x * x,
    3: _cube,
    4: lambda x: _square_of_sum(*exact_product(x, x)),
    -1: lambda x: 1 / x,
    -2: _inverse_square,
    0.5: _root,
    -0.5: _inverse_root,
    1.5: _root_cubed,
}


def power(x: Value, y: Value, forms: Forms) -> Value:
    """`x ** y`. Each lane picks its own form, so the bits do not depend on broadcasting `y`."""
    x, y = x.loose, y.loose
    # The NaN with all bits set marks the lanes without a short form. No form returns that NaN
    # unless its input is NaN.
    short = missing = const(-1, x.lane.signed)
    for exponent, form in forms.items():
        short = rarely(y.eq(exponent), form(x).bits, short)
    # The short exponents have at most two significant bits, so one test rules out nearly all
    # others.
    few_bits = (y.bits & ((1 << (precision(y).fraction - 1)) - 1)).eq(0)
    short = rarely(few_bits, short, missing)
    return after(x, rarely(short.eq(missing), _general_power(x, y), short.view(x.lane)))
