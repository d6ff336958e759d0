"""The MX formats: 32 small floats or integers under a power of two. Each lane is one element."""

import operator
from collections.abc import Callable, Sequence

from fastops._formats.blocks import E2M1, E8M0
from fastops._formats.scalars import FORMATS, Format
from fastops._ir.values import (
    F32,
    I16,
    I32,
    U8,
    U16,
    Value,
    clamp,
    const,
    either,
    larger,
    rarely,
    select,
    smaller,
)
from fastops._lowering import floats
from fastops._lowering.blocks.codec import Scales, Task
from fastops._lowering.blocks.fields import across
from fastops._lowering.blocks.planar import (
    INT8_FRACTION,
    PlanarCodec,
    kept_nonzero,
    largest_in_block,
    level_of,
    rounded,
    rounded_unless_broken,
)
from fastops._lowering.blocks.search import relative_weight
from fastops._lowering.floats import as_bfloat, compute_type_of
from fastops._lowering.rounding import NEAREST, increment

_BFLOAT16 = FORMATS["bfloat16"]

# Takes a function from an element to its float32 residual, and gives the block's squared error.
BlockError = Callable[[Callable[[Value], Value]], Value]


def _error_across_lanes(x: Value, weight: Value | None, block: int) -> BlockError:
    if weight is not None:
        weight = relative_weight(weight, across(larger, weight, block))

    def error(residual: Callable[[Value], Value]) -> Value:
        own = residual(x)
        return across(operator.add, own * own if weight is None else own * own * weight, block)

    return error


def _power_of_two(exponent: Value, like: Value) -> Value:
    compute_type = compute_type_of(like)
    return ((exponent + compute_type.bias) << compute_type.fraction).view(like.lane)


def _scaled(x: Value, exponent: Value, element: Format) -> Value:
    """`x` in the units of the element type."""
    if element.is_float:
        return x * _power_of_two(-exponent, x)
    # The factor is applied in two halves, since the whole can be out of float32's range.
    total = INT8_FRACTION - exponent
    return x * _power_of_two(total >> 1, x) * _power_of_two(total - (total >> 1), x)


def element_of(x: Value, exponent: Value, element: Format) -> Value:
    return rounded(_scaled(x, exponent, element), element)


def choose_exponent(largest: Value, element: Format, rule: str, error: BlockError) -> Value:
    compute_type = compute_type_of(largest)
    top = element.max_exponent if element.is_float else 0
    floor = (largest.bits >> compute_type.fraction) - (compute_type.bias + top)
    floor = clamp(floor, -E8M0.bias, E8M0.bias)
    if rule == "floor":
        return floor
    if rule == "round_up":
        clips = _scaled(largest, floor, element) > element.max
        return smaller(floor + clips.to(floor.lane), E8M0.bias)

    def error_under(exponent: Value) -> Value:
        scale = floats.decode((exponent + E8M0.bias).to(U8), E8M0).to(largest.lane)

        def residual(x: Value) -> Value:
            # The residual is in units of the standard scale, so that its square is a normal number.
            decoded = level_of(element_of(x, exponent, element), element).to(x.lane) * scale
            return _scaled(x - decoded, floor, element).to(F32)

        return error(residual)

    best, least = floor, error_under(floor)
    for other in (smaller(floor + 1, E8M0.bias), larger(floor - 1, -E8M0.bias)):
        found = error_under(other)
        best, least = select(found < least, other, best), select(found < least, found, least)
    return best


def _to_e2m1(codes: Value, exponent: Value) -> Value:
    """The nearest E2M1 to a normal bfloat16 over 2^exponent, on 16-bit lanes."""

    def code_of(number: float) -> int:
        return int(const(number, F32).attr) >> 16

    size = (codes.bits & 0x7FFF) - (exponent.to(I16) << _BFLOAT16.fraction)
    dropped = _BFLOAT16.fraction - E2M1.fraction
    # Count the steps from 1 up, and then the two steps of one half below 1.
    above = (clamp(size, code_of(1), code_of(E2M1.max)) - code_of(1)).view(U16)
    steps = (above + increment(above, dropped, codes.bits < 0, NEAREST)) >> dropped
    for halfway in (code_of(0.25), code_of(0.75) - 1):  # ties go to the even code
        steps = select(size > halfway, steps + 1, steps)
    return (steps | ((codes >> 12) & 8)).to(U8)


class MxCodec(PlanarCodec):
    """`d` is the exponent of the block's scale."""

    def choose_scales(self, task: Task) -> Scales:
        (x,), format = task.elements, self.format
        largest, broken = largest_in_block(x, format.block)
        error = _error_across_lanes(x, task.weights[0] if task.weights else None, format.block)
        return Scales(choose_exponent(largest, format.element, task.rule, error), broken)

    def read_scales(self, parts: Sequence[Value], span: int = 1) -> Scales:
        code = parts[1].to(I32)
        return Scales(code - E8M0.bias, code.eq(E8M0.nan_code))

    def scale_and_offset(self, scales: Scales) -> tuple[Value, None]:
        return floats.decode(self._scale_code(scales), E8M0), None

    def round(self, task: Task, scales: Scales) -> Value:
        (x,), element, broken = task.elements, self.format.element, scales.broken
        exponent = scales.d.to(x.lane.signed)
        y = kept_nonzero(_scaled(x, exponent, element), x, task.rounding)
        codes = rounded_unless_broken(y, broken, element, task.rounding)
        halves = as_bfloat(x)
        if element is not E2M1 or halves is None or task.rounding.mode != NEAREST.mode:
            return codes
        # Under a smaller scale, subnormals would not all round to zero.
        safe = larger(exponent, _BFLOAT16.min_exponent + 2)
        largest, _ = largest_in_block(x, self.format.block)
        unusual = broken | (safe.ne(exponent) & largest.bits.ne(0))
        return either("short_lanes", rarely(unusual, codes, _to_e2m1(halves, safe)), codes)

    def _scale_code(self, scales: Scales) -> Value:
        return select(scales.broken, E8M0.nan_code, scales.d + E8M0.bias).to(U8)
