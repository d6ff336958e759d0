"""Q8_0, Q4_0, Q4_1, Q5_0 and Q5_1: 32 whole numbers under a float16 scale, or scale and offset."""

import math
from collections.abc import Sequence
from functools import reduce

from fastops._formats.blocks import StructFormat
from fastops._ir.values import (
    F32,
    I32,
    U32,
    Value,
    const,
    copy_sign,
    larger,
    rarely,
    select,
    smaller,
)
from fastops._lowering.blocks import halves
from fastops._lowering.blocks.codec import Scales, Task
from fastops._lowering.blocks.fields import Stored, code_of, write_codes
from fastops._lowering.blocks.search import (
    Block,
    Levels,
    fit_line,
    fit_scale,
    line_trials,
    reciprocal,
    spaced,
)
from fastops._lowering.blocks.structs import StructCodec

_UNDER_HALF = 0.5 - 2.0**-25  # adding it and truncating rounds ties away from zero


def _signed_extreme(elements: Sequence[Value]) -> Value:
    """The first element of the largest magnitude; NaN or inf if any element is."""
    # Read as signed integers, the largest bits belong to the highest number. Read as unsigned, they
    # belong to the lowest number.
    above = reduce(larger, (x.bits for x in elements))
    below = reduce(larger, (x.view(U32) for x in elements)).bits
    depth = below ^ (1 << 31)  # `depth` is negative if no element is negative.
    first = reduce(
        lambda later, x: select((x.bits & 0x7FFFFFFF).eq(above), x, later), elements[::-1]
    )
    return rarely(above.eq(depth), first, select(above > depth, above, below).view(F32))


def _standard_scale(
    format: StructFormat, elements: Sequence[Value]
) -> tuple[Value, Value | None, Value]:
    """ggml's scale `d` and offset `m` before they are rounded, and the largest magnitude."""
    largest = halves.largest_magnitude(elements)
    if format.m is not None:
        # Of two zeros ggml takes the first, and stores its sign.
        low = reduce(lambda low, x: select(x < low, x, low), elements)
        high = reduce(lambda high, x: select(high < x, x, high), elements)
        return (high - low) / format.codes.most, low, largest
    if format.codes.signed:
        return largest / format.codes.most, None, largest
    extreme = _signed_extreme(elements)
    return (extreme + 0.0) / format.codes.least, None, halves.largest_magnitude([extreme])


def _standard_codes(
    format: StructFormat, elements: Sequence[Value], d: Value, m: Value | None
) -> Stored:
    inverse, numbers = reciprocal(d), format.codes

    def code(x: Value) -> Value:
        y = (x if m is None else x - m) * inverse
        if numbers.signed:
            return code_of((y + copy_sign(const(_UNDER_HALF, F32), y)).to(I32), numbers)
        return smaller((y + (0.5 - numbers.least)).to(I32), numbers.most - numbers.least).view(U32)

    # Here ggml converts inf or NaN to an integer, which gives 0 on x86.
    usable = (abs(inverse) < math.inf) & (abs(d) < math.inf)
    stored = write_codes(format, list(map(code, elements)))
    return [(select(usable, word, 0), offsets) for word, offsets in stored]


class PlainCodec(StructCodec):
    """The rule "floor" repeats ggml's arithmetic, which picks codes before it rounds the scale."""

    def choose_scales(self, task: Task) -> Scales:
        format = self.format
        d, m, largest = _standard_scale(format, task.elements)
        broken = halves.is_broken(largest)
        if task.rule != "search":
            return Scales(d, broken, m)

        block, levels = Block(halves.clipped(format, task.elements), task.weights), Levels(format)
        d = halves.to_half(d)
        if m is None:
            spread = 0.6 if format.codes.least == -8 else 1
            targets = spaced(levels.least + 2.5 * spread, levels.least - 1.5 * spread, 16)
            scale = halves.to_half(fit_scale(block, levels, targets))
            better = block.error(levels, scale) < block.error(levels, d)
            return Scales(select(better, scale, d), broken)
        m = halves.to_half(m)
        line = fit_line(block, levels, line_trials(5), below_zero=False)
        scale, offset = map(halves.to_half, line)
        better = block.error(levels, scale, offset) < block.error(levels, d, m)
        return Scales(select(better, scale, d), broken, select(better, offset, m))

    def round(self, task: Task, scales: Scales) -> Stored:
        if task.rule == "search":
            return super().round(task, scales)
        return _standard_codes(self.format, task.elements, scales.d, scales.m)
