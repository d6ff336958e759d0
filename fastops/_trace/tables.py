"""Looking a traced array up at traced indices."""

from typing import NamedTuple

from fastops._formats.scalars import FORMATS, UINT64
from fastops._ir.program import Port, inputs_of, read, substitute
from fastops._ir.values import I32, I64, U8, U64, Value, clamp, either, look_up, select, smaller
from fastops._trace.derived import reshaped
from fastops._trace.trace import Extent, Source, Traced


class Length(NamedTuple):
    """The `origin` of a `Source` that gives the length of a 1-D array."""

    extent: Extent


def length_of(table: Traced) -> Value:
    return read(Port(U64, "counter"), Source(Length(table.extent)))


def _position(indices: Traced, length: Value) -> Value:
    if indices.format is UINT64:
        return smaller(indices.value, length - 1).to(I32)
    lane = I32 if FORMATS["int32"].holds(indices.format) else I64
    index, length = indices.value.to(lane), length.to(lane)
    if not indices.format.signed:
        return smaller(index, length - 1).to(I32)
    return clamp(select(index < 0, index + length, index), 0, length - 1).to(I32)


def entries(table: Traced, indices: Traced) -> Value:
    """`table[indices]`. Negative indices count from the end, and all are clamped to the table."""
    stored = table if table.origin is not None else reshaped(table, [-1])
    ((source, port),) = inputs_of(stored.value)
    whole, index = read(Port(port.lane, "table"), Source(source.origin, table=True)), indices.value
    # A table of bytes that is indexed by bytes is padded, so the index needs no clamp.
    if port.lane == index.lane == U8:
        found = either("pick", look_up(whole, index), look_up(whole, index.to(I32)))
    else:
        found = look_up(whole, _position(indices, length_of(table)))
    return substitute(stored.value, {(source, port): found})
