"""The definition of a cast, one exact value at a time."""

import math
from fractions import Fraction

from tests.oracle.formats import BOOL, format_of, holds, is_nan, is_negative

ROUNDINGS = ["nearest_even", "nearest_away", "toward_zero", "floor", "ceil"]


def default_rounding(target):
    return "nearest_even" if target.is_float else "toward_zero"


def shrinks(rounding, negative):
    """Whether this rounding takes every value of this sign toward zero."""
    return rounding in ("toward_zero", "ceil" if negative else "floor")


def _round_magnitude(magnitude, rounding, negative):
    """A non-negative fraction, to a whole number."""
    if rounding == "nearest_even":
        return round(magnitude)
    if rounding == "nearest_away":
        return math.floor(magnitude + Fraction(1, 2))
    return math.floor(magnitude) if shrinks(rounding, negative) else math.ceil(magnitude)


def _to_integer(value, target, rounding):
    if is_nan(value):
        return 0
    if abs(value) != math.inf:
        whole = _round_magnitude(abs(Fraction(value)), rounding, value < 0)
        value = -whole if value < 0 else whole
    return min(max(value, target.min), target.max)


def _to_float(value, target, saturate, rounding):
    if is_nan(value):
        return math.nan if target.nan else 0
    if (value < 0 and not target.signed) or (value == 0 and not target.has_zero):
        return target.min if saturate else math.nan

    negative = is_negative(value)
    magnitude = abs(value)
    if 0 < magnitude < math.inf:
        # With no fraction bits a tie lies between 1 and 2 steps, so "even" takes it up.
        step = target.spacing(magnitude)
        magnitude = step * _round_magnitude(Fraction(magnitude) / step, rounding, negative)
        if shrinks(rounding, negative):
            magnitude = min(magnitude, target.max)
        if not target.has_zero:
            magnitude = max(magnitude, target.tiny)

    if magnitude > target.max:
        if saturate or not target.nan:
            magnitude = target.max
        elif target.has_inf:
            magnitude = math.inf
        else:
            return math.nan
    if magnitude == 0:
        return -0.0 if negative and target.has_minus_zero else 0
    return -magnitude if negative else magnitude


def round_value(value, target, *, saturate=False, rounding=None):
    """Any real number, inf or NaN, to a value of `target`. Integer targets clamp."""
    rounding = rounding or default_rounding(target)
    assert rounding in ROUNDINGS
    if target is BOOL:
        return int(value != 0)
    if target.is_float:
        return _to_float(value, target, saturate, rounding)
    return _to_integer(value, target, rounding)


def wraps(source, target, saturate):
    return not (saturate or source.is_float or target.is_float or target is BOOL)


def cast_exactly(x, dtype, *, saturate=False, rounding=None):
    """`fastops.cast`, slowly."""
    source, target = format_of(x.dtype), format_of(dtype)
    values = source.values(x)
    if wraps(source, target, saturate):
        values = [target.decode(value % 2**target.bits) for value in values]
    elif not holds(target, source):
        values = [round_value(v, target, saturate=saturate, rounding=rounding) for v in values]
    return target.array(values).reshape(x.shape)
