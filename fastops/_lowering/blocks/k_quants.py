"""The K formats and IQ4_XS: 256 elements, whose sub-blocks have whole multiples of `d` and `m`.

Each sub-block first finds its ideal scale and offset. The largest ideals set `d` and `m`. Then each
sub-block tries the multiples near its ideals, and keeps the ones with the least error.
"""

import operator
from collections.abc import Sequence

from fastops._formats.blocks import Field, StructFormat
from fastops._ir.values import F32, I32, U32, Value, const, larger, select
from fastops._lowering.blocks import halves
from fastops._lowering.blocks.codec import Scales, Task
from fastops._lowering.blocks.fields import Stored, across, number_of, read_codes, write_numbers
from fastops._lowering.blocks.search import (
    Block,
    Levels,
    fit_line,
    fit_scale,
    least_of,
    line_trials,
    reciprocal,
    relative_weight,
    spaced,
    whole,
)
from fastops._lowering.blocks.structs import StructCodec
from fastops._lowering.rounding import Rounding, floor

# The levels at which the trials put a sub-block's extreme element.
_TARGETS = {
    "q3_k": spaced(-2.8, -4.8, 8),
    "q6_k": spaced(-29, -32.5, 12),
    "iq4_xs": [*spaced(-108, -140, 5), *spaced(100, 124, 4)],
}
# Steps from the multiples of `d` and of `m` that are nearest to the ideal. Each pair is tried.
_NEIGHBOURS = [(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)]
_DOMINANT = 0.3  # a sub-block with this share of its block's importance gets an exact scale


def _is_dominant(block: Block, lanes: int) -> Value | None:
    """Whether the lane has the most weight in its block, and over `_DOMINANT` of the total."""
    if block.largest_weight is None:
        return None
    own = block.weight * relative_weight(
        block.largest_weight, across(larger, block.largest_weight, lanes)
    )
    return own.eq(across(larger, own, lanes)) & (own > _DOMINANT * across(operator.add, own, lanes))


def _unit(ideal: Value, numbers: Field, lanes: int, dominant: Value | None) -> Value:
    """The float16 unit that makes the block's extreme ideal the field's extreme multiple.

    The unit is rounded away from zero, since a subnormal unit has few digits and would clip that
    ideal. Where a lane is dominant, the unit grows a little, until that lane's ideal is a whole
    multiple too.
    """
    # The sign is the key's lowest bit, so that it only breaks ties.
    key = across(larger, (abs(ideal).view(U32) << 1) | (ideal > 0).to(U32), lanes)
    size = (key >> 1).view(F32) / (-numbers.least or numbers.most)
    if dominant is not None:
        exact = across(larger, select(dominant, abs(ideal), 0), lanes)
        # The extreme ideal is a whole multiple already, and 0.01 allows for its rounding error.
        multiple = floor(exact / size + 0.01)
        size = select(multiple >= 2, exact / multiple, size)
    size = halves.to_half(size, Rounding("ceil"))
    return select((key & 1).ne(0), -size, size) if numbers.least else size


def _symmetric(format: StructFormat, block: Block, scales: Field) -> tuple[Value, Value]:
    """`d`, and the lane's multiple of it."""
    levels, lanes = Levels(format), format.block // format.sub_block
    ideal = fit_scale(block, levels, _TARGETS[format.name])
    d = _unit(ideal, scales, lanes, _is_dominant(block, lanes))
    near = whole(ideal * reciprocal(d), scales.least, scales.most)

    def trial(best: list[Value], move: Value) -> list[Value]:
        multiple = whole(near + move, scales.least, scales.most)
        return [block.error(levels, d * multiple), multiple]

    return d, least_of(trial, [near], [(0,), (-1,), (1,)])[0]


def _with_minimums(format: StructFormat, block: Block, scales: Field) -> list[Value]:
    """`d`, `m`, and the lane's multiples of them. Scales and minimums have one range."""
    levels, lanes = Levels(format), format.block // format.sub_block
    ideal, offset = fit_line(block, levels, line_trials(3), below_zero=True)
    dominant = _is_dominant(block, lanes)
    d, m = (_unit(part, scales, lanes, dominant) for part in (ideal, offset))
    near = whole(ideal * reciprocal(d), 0, scales.most)
    centre = (block.mean - offset) * reciprocal(ideal)

    def trial(best: list[Value], scale_move: Value, minimum_move: Value) -> list[Value]:
        multiple = whole(near + scale_move, 0, scales.most)
        # The offset that keeps the mean where it was, under this scale.
        follows = (d * multiple * centre - block.mean) * reciprocal(m)
        minimum = whole(follows + minimum_move, 0, scales.most)
        return [block.error(levels, d * multiple, -(m * minimum)), multiple, minimum]

    return [d, m, *least_of(trial, [near, const(0, F32)], _NEIGHBOURS)]


class KCodec(StructCodec):
    def __init__(self, format: StructFormat) -> None:
        super().__init__(format)
        # The fields of each sub-block's multiple of `d` and, if the format has one, of `m`.
        self._fields = [field for field in (format.scales, format.minimums) if field is not None]

    def choose_scales(self, task: Task) -> Scales:
        format, broken = self.format, self.is_broken(task.elements)
        block = Block(halves.clipped(format, task.elements), task.weights)
        if format.minimums is None:
            d, multiple = _symmetric(format, block, self._fields[0])
            return Scales(d, broken, multiple=multiple)
        d, m, multiple, minimum = _with_minimums(format, block, self._fields[0])
        return Scales(d, broken, m, multiple, minimum)

    def read_scales(self, parts: Sequence[Value], span: int = 1) -> Scales:
        lanes, lanes_each = self.format.block // span, self.sub_block // span
        numbers = [
            number_of(read_codes(parts[0], field, lanes, lanes_each), field)
            for field in self._fields
        ]
        d, broken, m, *_ = super().read_scales(parts, span)
        return Scales(d, broken, m, *numbers)

    def scale_and_offset(self, scales: Scales) -> tuple[Value, Value | None]:
        assert scales.multiple is not None
        if scales.m is None or scales.minimum is None:
            return scales.d * scales.multiple, None
        return scales.d * scales.multiple, -(scales.m * scales.minimum)

    def pack(self, scales: Scales, codes: Stored) -> list[Value]:
        numbers = [x.to(I32) for x in (scales.multiple, scales.minimum) if x is not None]
        fields = write_numbers(list(zip(self._fields, numbers, strict=True)), self.lanes)
        return super().pack(scales, [*fields, *codes])
