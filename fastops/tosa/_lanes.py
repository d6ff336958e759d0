"""TOSA's arithmetic where it is not NumPy's. Each function is defined for all its inputs."""

from fastops._formats.scalars import FORMATS
from fastops._ir.values import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Lane,
    Value,
    clamp,
    const,
    either,
    is_nan,
    look_up,
    select,
)
from fastops._lowering import arithmetic, casts
from fastops._lowering.rounding import NEAREST

MIN_SHIFT, MAX_SHIFT = 2, 62  # the range of RESCALE's shift


def _saturated(x: Value, lane: Lane) -> Value:
    low = -(1 << (lane.bits - 1)) if lane.kind == "i" else 0
    return clamp(x, low, low + (1 << lane.bits) - 1).to(lane)


def logical_right_shift(x: Value, count: Value) -> Value:
    unsigned = x.lane.unsigned
    return arithmetic.right_shift(x.view(unsigned), count.view(unsigned)).view(x.lane)


def rounding_right_shift(x: Value, count: Value) -> Value:
    """Shift right, and round ties up. This adds the last bit shifted out, since adding a half
    before the shift could overflow.
    """
    last = select(count.eq(0), 0, arithmetic.right_shift(x, count - 1) & 1)
    return arithmetic.right_shift(x, count) + last


def divide(a: Value, b: Value) -> Value:
    """Divide, rounding toward zero. Division by 0 gives 0, and the least value over -1 wraps."""
    special = b.eq(0) | b.eq(-1)
    divisor = select(special, 1, b)
    quotient = a / divisor
    if a.lane == I32:  # no CPU divides integer vectors
        quotient = either("fast_float64", (a.to(F64) / divisor.to(F64)).to(I32), quotient)
    return select(special, a * b, quotient)


def widening_multiply(a: Value, b: Value) -> Value:
    return a.to(I32) * b.to(I32)


def shifting_multiply(a: Value, b: Value, shift: Value) -> Value:
    return rounding_right_shift(a.to(I64) * b.to(I64), shift.to(I64)).to(I32)


def negate(x: Value, input_zero: Value, output_zero: Value) -> Value:
    if x.lane.bits >= 32:
        return input_zero - x + output_zero
    return _saturated(input_zero.to(I32) - x.to(I32) + output_zero.to(I32), x.lane)


def _scale_exactly(value: Value, multiplier: Value, shift: Value, double_round: bool) -> Value:
    value, count = value.to(I64), shift.to(I64)
    half = const(1, I64) << (count - 1)
    if double_round:
        # As if the product had first been rounded to its upper 32 bits, away from zero.
        nudge = select(count > 31, const(1 << 30, I64), 0)
        half += select(value < 0, -nudge, nudge)
    return (value * multiplier.to(I64) + half) >> count


def _scale_inexactly(value: Value, multiplier: Value, shift: Value) -> Value:
    """TOSA gives only an error bound. Arm's model works in float32, and rounds ties to even."""
    power = ((127 - shift.to(I32)) << 23).view(F32)  # 2 ** -shift
    product = value.to(F32) * (multiplier.to(I32).to(F32) * power)
    return casts.from_float(product, FORMATS["int32"], True, NEAREST)


def rescale(
    x: Value,
    multiplier: Value,
    shift: Value,
    input_zero: Value,
    output_zero: Value,
    *,
    rounding_mode: str | None,
    input_unsigned: bool,
    output_unsigned: bool,
) -> Value:
    source = x.lane.unsigned if input_unsigned else x.lane
    target = output_zero.lane.unsigned if output_unsigned else output_zero.lane
    value = x.view(source).to(I32) - input_zero.view(source).to(I32)
    shift = clamp(shift, MIN_SHIFT, MAX_SHIFT)
    if rounding_mode == "INEXACT_ROUND":
        scaled = _scale_inexactly(value, multiplier, shift)
        # Leave room for the zero point, without 64-bit lanes where the result is narrow.
        scaled = scaled.to(I64) if target.bits == 32 else clamp(scaled, -(1 << 30), 1 << 30)
    else:
        scaled = _scale_exactly(value, multiplier, shift, rounding_mode == "DOUBLE_ROUND")
    moved = scaled + output_zero.view(target).to(scaled.lane)
    return _saturated(moved, target).view(output_zero.lane)


def table(x: Value, entries: Value) -> Value:
    if x.lane == I8:
        return look_up(entries, x.to(I32) + 128).view(I8)
    # The upper 9 bits choose a segment, and the lower 7 a point along it.
    index, fraction = (x.to(I32) >> 7) + 256, x.to(I32) & 127
    start, end = (look_up(entries, i).view(I16).to(I32) for i in (index, index + 1))
    return (start << 7) + (end - start) * fraction


def maximum(a: Value, b: Value, *, ignore_nan: bool) -> Value:
    """The larger operand. If both are zeros, of either sign, the result is `a`."""
    a, b = a.loose, b.loose
    return select((a < b) | is_nan(a if ignore_nan else b), b, a)


def minimum(a: Value, b: Value, *, ignore_nan: bool) -> Value:
    """The smaller operand. If both are zeros, of either sign, the result is `b`."""
    a, b = a.loose, b.loose
    return select((a < b) | is_nan(b if ignore_nan else a), a, b)
