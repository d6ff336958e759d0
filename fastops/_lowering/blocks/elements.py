"""Brings elements of any format into the float types that a codec computes in."""

from fastops._formats.scalars import FLOAT32, FLOAT64, Format
from fastops._ir.values import F32, U32, Value, select
from fastops._lowering.arithmetic import is_inf
from fastops._lowering.casts import cast


def widened(x: Value, format: Format) -> Value:
    """The element as a float32, unless it is a float64."""
    return cast(x, format, FLOAT64 if format is FLOAT64 else FLOAT32)


def narrowed(x: Value) -> Value:
    """A float32 or float64 as a float32. A finite number stays finite."""
    if x.lane == F32:
        return x
    return select(is_inf(x), x.to(F32), cast(x, FLOAT64, FLOAT32, saturate=True))


def as_float32(x: Value, format: Format) -> Value:
    return narrowed(widened(x, format))


def as_weight(importance: Value) -> Value:
    """The importance as a weight. Devices do not check it, so negative, inf and NaN count as 0."""
    bits = importance.view(U32)
    return select(bits > FLOAT32.max_code, 0, bits).view(F32)
