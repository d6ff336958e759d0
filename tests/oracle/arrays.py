"""Casts of whole arrays. test_oracle.py checks them against the definition in casts.py.

Values travel as float64, through steps that are all exact.
"""

from functools import cache

import numpy as np

from tests.oracle.casts import cast_exactly, default_rounding, shrinks, wraps
from tests.oracle.formats import BOOL, codes_of, format_of, holds


@cache
def value_table(fmt):
    """The value of each code of a format of at most 16 bits."""
    return np.array([float(fmt.decode(code)) for code in range(2**fmt.bits)])


def widen(x):
    """The same values as float64, int64 or uint64."""
    x = np.asarray(x)
    fmt = format_of(x.dtype)
    wide = np.float64 if fmt.is_float else np.int64 if fmt.signed else np.uint64
    if not fmt.is_numpy:
        x = np.asarray(value_table(fmt)[codes_of(x)])
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return x.astype(wide)


def _integers_to_integers(values, source, target, saturate):
    if not wraps(source, target, saturate):
        values = np.clip(values, max(source.min, target.min), min(source.max, target.max))
    return target.from_codes(values.view(np.uint64) & np.uint64(2**target.bits - 1))


def _integers_to_float64(values):
    """Bits that do not fit leave a 1 behind, which rounds to fewer bits just as they would."""
    magnitude = np.abs(values).view(np.uint64)
    sticky = (magnitude >> 11 | (magnitude & 2047 != 0)) << 11
    magnitude = np.where(magnitude < 2**53, magnitude, sticky).astype(np.float64)
    return np.where(values < 0, -magnitude, magnitude)


def _round_magnitudes(magnitude, rounding, toward_zero):
    low = np.floor(magnitude)
    if rounding == "nearest_even":
        return np.rint(magnitude)
    if rounding == "nearest_away":
        return low + (magnitude - low >= 0.5)
    return np.where(toward_zero, low, np.ceil(magnitude))


def _toward_zero(rounding, negative):
    return np.where(negative, shrinks(rounding, True), shrinks(rounding, False))


def _floats_to_integers(values, target, rounding):
    whole = _round_magnitudes(np.abs(values), rounding, _toward_zero(rounding, values < 0))
    whole = np.copysign(whole, values)
    too_high = whole >= float(target.max + 1)
    whole = np.where(too_high | np.isnan(whole), 0, np.maximum(whole, float(target.min)))
    whole = whole.astype(np.int64 if target.signed else np.uint64)
    whole[too_high] = target.max
    return target.from_codes(whole.view(np.uint64) & np.uint64(2**target.bits - 1))


def _round_floats(values, target, saturate, rounding):
    largest = float(target.max)
    toward_zero = _toward_zero(rounding, values < 0)
    step = np.maximum(np.frexp(values)[1] - 1, target.min_exponent) - target.fraction_bits
    steps = _round_magnitudes(np.ldexp(np.abs(values), -step), rounding, toward_zero)
    magnitude = np.ldexp(steps, step)
    if not target.has_zero:
        magnitude = np.maximum(magnitude, float(target.tiny))

    overflow = largest if saturate or not target.nan else np.inf if target.has_inf else np.nan
    overflow = np.where(toward_zero & np.isfinite(values), largest, overflow)
    result = np.copysign(np.where(magnitude > largest, overflow, magnitude), values)
    if not target.signed:
        below = values < 0 if target.has_zero else values <= 0
        result[below] = float(target.min) if saturate else np.nan
    if not target.nan:
        result[np.isnan(values)] = 0
    return result


def _encode_floats(values, target):
    if target.bits > 16:
        return values.astype(target.dtype)
    # inf sorts just past the largest value, and that is its code too.
    codes = np.searchsorted(value_table(target)[: target.max_code + 1], np.abs(values))
    codes += target.sign_bit * (np.signbit(values) if target.has_minus_zero else values < 0)
    return target.from_codes(np.where(np.isnan(values), target.nan_code, codes))


def cast(x, dtype, *, saturate=False, rounding=None):
    """What `fastops.cast` should give, in C order."""
    x = np.asarray(x)
    source, target = format_of(x.dtype), format_of(dtype)
    rounding = rounding or default_rounding(target)
    values = widen(x).ravel()
    with np.errstate(all="ignore"):
        if target is BOOL:
            result = values != 0
        elif not target.is_float and source.is_float:
            result = _floats_to_integers(values, target, rounding)
        elif not target.is_float:
            result = _integers_to_integers(values, source, target, saturate)
        elif holds(target, source):
            result = _encode_floats(values.astype(np.float64), target)
        elif target.bits == 64:
            # From a 64-bit integer: there is nothing wider to work in.
            distinct, where = np.unique(values, return_inverse=True)
            result = cast_exactly(distinct, target, rounding=rounding)[where]
        else:
            values = values if source.is_float else _integers_to_float64(values)
            result = _encode_floats(_round_floats(values, target, saturate, rounding), target)
    return result.reshape(x.shape)
