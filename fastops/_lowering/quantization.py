"""Affine quantization, on float32 or float64 lanes.

A `reach` is the range of a group's finite values. It holds either their largest magnitude, or how
far they extend above zero and how far below it.
"""

import math

from fastops._formats.scalars import Format
from fastops._ir.values import (
    I32,
    I64,
    Value,
    clamp,
    const,
    is_nan,
    larger,
    never_nan,
    rarely,
    select,
    smaller,
)
from fastops._lowering.casts import small_integer
from fastops._lowering.floats import compute_type_of, decode, encode
from fastops._lowering.memory import lane_of
from fastops._lowering.rounding import NEAREST, Rounding, rint, to_whole

Parameters = tuple[Value, Value]  # a scale and a zero point


def quantize(x: Value, scale: Value, zero: Value, target: Format, rounding: Rounding) -> Value:
    """The code of `x`. `zero` is in the target's lane, and is ignored for float targets."""
    y = x / scale
    if target.is_float:
        return encode(y, target, True, rounding)
    y = select(is_nan(y), 0, y)
    if target.bits <= 16:
        zero = zero.to(I32)
        y = clamp(y, (target.min - zero).to(y.lane), (target.max - zero).to(y.lane))
        return (small_integer(y, rounding) + zero).to(lane_of(target))
    whole = to_whole(clamp(y, -(2.0**33), 2.0**33), rounding).to(I64)
    return clamp(whole + zero.to(I64), target.min, target.max).to(lane_of(target))


def dequantize(q: Value, scale: Value, zero: Value, source: Format) -> Value:
    if source.is_float:
        return decode(q, source).to(scale.lane) * scale
    wide = I32 if source.bits <= 16 else I64
    return (q.to(wide) - zero.to(wide)).to(scale.lane) * scale


def _middle(target: Format) -> int:
    return 0 if target.signed else 1 << (target.bits - 1)


def _as_stored(size: Value, stored: Format | None, rounding: Rounding | None = None) -> Value:
    """A positive scale that is a normal number of its own type, and a value of `stored`."""
    own = compute_type_of(size)
    size = clamp(size, 2.0**own.min_exponent, own.max)
    if stored is None or stored.holds(own):
        return size
    # In a type with few digits, rounding the scale down would clip much of the range.
    rounding = rounding or (NEAREST if stored.fraction >= 7 else Rounding("ceil"))
    size = larger(size, stored.step)
    return decode(encode(never_nan(size), stored, True, rounding), stored).loose.to(size.lane)


def _furthest_level(ends: list[Value], scale: Value, zero: Value, target: Format) -> Value:
    codes = (quantize(end, scale, zero, target, NEAREST) for end in ends)
    return larger(*(abs(dequantize(q, const(1, scale.lane), zero, target).loose) for q in codes))


def _home(source: Format, scale: Value) -> Format:
    """The type in which dequantized values of `source` must stay finite."""
    # Integers, and floats without inf or NaN, saturate when they are cast back.
    return source if source.has_nan else compute_type_of(scale)


def overflows(parameters: Parameters, reach: list[Value], source: Format, target: Format) -> Value:
    """Whether a value at either end of the range would come back as inf or NaN in its own type."""
    scale, zero = parameters
    home, limit = _home(source, scale), math.inf
    # A value rounds up to overflow from half a step past the largest finite value.
    if home != compute_type_of(scale):
        limit = home.max + 2.0 ** (home.max_exponent - home.fraction - 1)
    return abs(_furthest_level([reach[0], -reach[-1]], scale, zero, target) * scale) >= limit


def affine_parameters(
    reach: list[Value], source: Format, target: Format, stored: Format | None
) -> Parameters:
    """The scale and zero point that cover the range `reach`.

    The scale is positive, and is made smaller where it `overflows`.
    """
    scale, zero = _covering(reach, target, stored)
    top, ends = _home(source, scale).max, [reach[0], -reach[-1]]
    # Under the smaller scale, the ends may land on further levels, so assume the furthest.
    if stored is not None or target.bits > 16:
        ends = [const(end, scale.lane) for end in (math.inf, -math.inf)]
    under = ((top / _furthest_level(ends, scale, zero, target)).bits - 1).view(scale.lane)
    safe = _as_stored(under, stored, Rounding("floor"))
    safe = select(overflows((scale, zero), reach, source, target), safe, scale)
    return rarely(larger(reach[0], reach[-1]) > top / 4, safe, scale), zero


def _covering(reach: list[Value], target: Format, stored: Format | None) -> Parameters:
    """The scale and zero point that map the range `reach` onto the target's levels."""
    if len(reach) == 1:
        scale = reach[0] / (target.max - _middle(target))
    else:
        steps, width = target.max - target.min, reach[0] + reach[1]
        scale = select(width < math.inf, width / steps, reach[0] / steps + reach[1] / steps)
    scale = select(larger(reach[0], reach[-1]).eq(0), 1, _as_stored(scale, stored))
    zero = const(_middle(target), lane_of(target))
    if len(reach) > 1:
        zero = smaller(rint(reach[1] / scale), 2.0**33).to(I64) + target.min
        zero = smaller(zero, target.max).to(lane_of(target))
    return scale, zero


def trial_parameters(
    reach: list[Value], factors: list[Value], symmetric: bool, target: Format, stored: Format | None
) -> Parameters:
    """The parameters for a range scaled by one factor above zero, and by another below zero."""
    above, below = reach
    if not symmetric:
        top = compute_type_of(above).max
        scaled = [smaller(end * factor, top) for end, factor in zip(reach, factors, strict=True)]
        return _covering(scaled, target, stored)
    # An integer type has one more level below zero than above. If the values reach further above
    # zero, a negative scale gives them that extra level.
    flips = not target.is_float and (stored is None or stored.signed)
    levels = target.max - _middle(target) + flips
    scale = _as_stored(larger(above, below) / levels * factors[0], stored)
    scale = select(above > below, -scale, scale) if flips else scale
    return scale, const(_middle(target), lane_of(target))


def steps_missed(y: Value, zero: Value, target: Format) -> Value:
    """How far a finite value, in units of its scale, lies from its level."""
    if target.is_float:
        return y - decode(encode(never_nan(y), target, True), target).loose.to(y.lane)
    zero = zero.to(I32 if target.bits <= 16 else I64)
    return y - rint(clamp(y, (target.min - zero).to(y.lane), (target.max - zero).to(y.lane)))
