"""The float16 scales of the GGUF formats, and the range of elements that they can reach."""

from collections.abc import Sequence
from functools import reduce

from fastops._formats.blocks import StructFormat
from fastops._formats.scalars import FLOAT16, FLOAT32
from fastops._ir.structs import Pattern, field
from fastops._ir.values import F32, U16, Value, clamp, larger
from fastops._lowering.floats import decode, encode
from fastops._lowering.rounding import NEAREST, Rounding

_LARGEST = 2.0**30  # past what any format reaches with a float16 scale


def read_half(struct: Value, offset: int) -> Value:
    return decode(field(struct, U16, Pattern(offset)), FLOAT16).loose


def to_half(x: Value, rounding: Rounding = NEAREST) -> Value:
    """Round to a finite float16, as a float32. Zero is made positive, as targets differ on it."""
    return decode(encode(x, FLOAT16, True, rounding), FLOAT16).loose + 0.0


def largest_magnitude(elements: Sequence[Value]) -> Value:
    """The largest magnitude. It is NaN or inf if any element is, as those have the largest bits."""
    return reduce(larger, (x.bits & 0x7FFFFFFF for x in elements)).view(F32)


def is_broken(largest: Value) -> Value:
    return largest.bits > FLOAT32.max_code


def clipped(format: StructFormat, elements: Sequence[Value]) -> list[Value]:
    """Clip the elements, so that a search neither overflows nor aims at what it cannot store."""
    low, high = -_LARGEST, _LARGEST
    if format.minimums is not None:
        low = -FLOAT16.max * format.minimums.most
        high = -low * format.codes.most
    return [clamp(x, low, high) for x in elements]
