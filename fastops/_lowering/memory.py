"""How a format's values sit in memory and in lanes.

In lanes, bool is a mask, integers are extended to 8 bits or more, float32 and float64 are
themselves, and every narrower float is its unsigned code.
"""

from fastops._formats.scalars import Format
from fastops._ir.values import MASK, Lane, Value


def lane_of(format: Format) -> Lane:
    if format.kind == "bool":
        return MASK
    if format.is_float and format.bits >= 32:
        return Lane("f", format.bits)
    return Lane("i" if format.kind == "int" and format.signed else "u", stored_lane(format).bits)


def stored_lane(format: Format) -> Lane:
    return Lane("u", next(bits for bits in (8, 16, 32, 64) if bits >= format.bits))


def wrap(x: Value, format: Format) -> Value:
    """Keep the format's low bits of an integer."""
    x = x.to(lane_of(format))
    if format.bits >= 8:
        return x
    low = x & ((1 << format.bits) - 1)
    if x.lane.kind == "u":
        return low
    return (low ^ (1 << (format.bits - 1))) - (1 << (format.bits - 1))


def _swap_bytes(raw: Value) -> Value:
    # Compilers recognise this pattern, and emit one shuffle.
    last = raw.lane.bits - 8
    swapped = raw >> last
    for position in range(0, last, 8):
        swapped |= ((raw >> position) & 0xFF) << (last - position)
    return swapped


def load(raw: Value, format: Format, swapped: bool = False) -> Value:
    if format.kind == "bool":
        return raw.ne(0)
    x = (_swap_bytes(raw) if swapped else raw).view(lane_of(format))
    return wrap(x, format) if format.bits < 8 else x


def store(x: Value, format: Format, swapped: bool = False) -> Value:
    lane = stored_lane(format)
    raw = x.to(lane) if format.kind == "bool" else x.view(lane)
    if x.lane.kind == "i" and format.bits < 8:
        raw &= (1 << format.bits) - 1
    return _swap_bytes(raw) if swapped else raw
