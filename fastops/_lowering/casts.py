"""The cast between any two formats: round the exact value once, then handle overflow."""

from fastops._formats.scalars import FLOAT32, FLOAT64, Format
from fastops._ir.values import (
    F32,
    F64,
    I32,
    MASK,
    Value,
    clamp,
    either,
    is_nan,
    larger,
    leading_zeros,
    primitive,
    select,
    smaller,
)
from fastops._lowering.floats import compute_type_of, decode, encode
from fastops._lowering.memory import lane_of, wrap
from fastops._lowering.rounding import NEAREST, Rounding, increment, to_whole


def default_rounding(target: Format) -> Rounding:
    return NEAREST if target.is_float else Rounding("toward_zero")


def cast(
    x: Value,
    source: Format,
    target: Format,
    saturate: bool = False,
    rounding: Rounding | None = None,
) -> Value:
    if source is target:
        return x
    if target.holds(source):
        saturate, rounding = False, None
    rounding = rounding or default_rounding(target)
    if source.is_float:
        x = decode(x, source)
        if target is compute_type_of(x):
            return x
        return from_float(x, target, saturate, rounding)
    if target.is_float:
        return _integer_to_float(x, source, target, saturate, rounding)
    if target.kind == "bool":
        return x.to(MASK)
    if saturate and source.min < target.min:
        x = larger(x, target.min)
    if saturate and source.max > target.max:
        x = smaller(x, target.max) if source.kind == "int" else x & False
    return wrap(x, target)


def from_float(x: Value, target: Format, saturate: bool, rounding: Rounding) -> Value:
    """Convert a float32 or float64. Unlike `cast`, it saturates inf even to the same format."""
    if target.is_float:
        return encode(x, target, saturate, rounding)
    if target.kind == "bool":
        return x.to(MASK)
    x = x.loose
    if target.bits <= 16:
        # The bounds are whole and exact, so clamping before rounding is the same as after.
        x = select(is_nan(x), 0, x) if target.signed else x
        result = small_integer(clamp(x, target.min, target.max), rounding)
        if x.lane == F32 and rounding.mode == "toward_zero":
            # The instructions that narrow integers also clamp them, at no extra cost.
            whole = primitive("to_int", select(x > target.max, target.max, x))
            result = either("to_int", clamp(whole, target.min, target.max), result)
        return result.to(lane_of(target))
    # The largest value may not be a float, but the power of two after it is.
    whole = x if rounding.mode == "toward_zero" else to_whole(x, rounding)
    top = float(target.max + 1)
    inside = larger(select(whole < top, whole, 0), target.min)
    return select(whole >= top, target.max, inside.to(lane_of(target)))


def small_integer(x: Value, rounding: Rounding) -> Value:
    """Round a float under 2^22 in magnitude to an int32."""
    if rounding.mode == "nearest_even" and x.lane == F32:
        # The sum's last bit has the weight 1. This is cheaper than rounding and converting.
        return (x + 1.5 * 2**23).bits - 0x4B400000
    return (x if rounding.mode == "toward_zero" else to_whole(x, rounding)).to(I32)


def _integer_to_float(
    x: Value, source: Format, target: Format, saturate: bool, rounding: Rounding
) -> Value:
    if source.bits < 32:
        x = x.to(I32)
    if target.bits >= 32 and rounding.mode == "nearest_even":
        return x.to(lane_of(target))
    if FLOAT32.holds(source):
        exact = x.to(F32)
    else:
        # Going through a wider float would round twice: round the integer itself.
        size = abs(x).view(x.lane.unsigned)
        exact = round_integer(size, x < 0, target, rounding)
    return exact if target.bits >= 32 else encode(exact, target, saturate, rounding)


def round_integer(size: Value, negative: Value, target: Format, rounding: Rounding) -> Value:
    """An unsigned integer with a sign, rounded to the target's precision, as a hardware float."""
    compute_type, lane = (FLOAT64, F64) if target is FLOAT64 else (FLOAT32, F32)
    spare = size.lane.bits - target.fraction - 1
    count = spare - smaller(leading_zeros(size), spare)
    kept = size >> count
    kept += (size - (kept << count) + increment(size, count, negative, rounding)) >> count
    scale = ((count.to(lane.signed) + compute_type.bias) << compute_type.fraction).view(lane)
    magnitude = kept.to(lane.signed).to(lane) * scale
    return select(negative, -magnitude, magnitude)
