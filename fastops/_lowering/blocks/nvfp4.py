"""NVFP4: 16 four-bit floats under an fp8 scale, and all under one float32. A lane is an element."""

from collections.abc import Sequence

from fastops._formats.blocks import E2M1, E4M3
from fastops._formats.scalars import FLOAT32
from fastops._ir.loop import Shape
from fastops._ir.program import Port
from fastops._ir.structs import by_lane, exchange, pattern
from fastops._ir.values import (
    F32,
    I32,
    U8,
    U32,
    Value,
    clamp,
    const,
    fma,
    is_nan,
    larger,
    never_nan,
    rarely,
    select,
    smaller,
)
from fastops._lowering import floats
from fastops._lowering.blocks.codec import Part, Scales, Task
from fastops._lowering.blocks.elements import narrowed
from fastops._lowering.blocks.fields import across
from fastops._lowering.blocks.planar import (
    PlanarCodec,
    kept_nonzero,
    largest_in_block,
    rounded_unless_broken,
)
from fastops._lowering.blocks.search import Block
from fastops._lowering.rounding import NEAREST, Rounding

# The product of this tensor scale and the least block scale is still a normal number.
LEAST_TENSOR_SCALE = 2.0**FLOAT32.min_exponent / E4M3.step
# A search tries this many scale codes above the standard one, and five below. A step of eight
# codes doubles the scale.
_MOST_UP = 10


def tensor_scale(largest: Value) -> Value:
    return select(largest.eq(0), 1, larger(largest / (E4M3.max * E2M1.max), LEAST_TENSOR_SCALE))


def _divide(x: Value, divisor: Value, largest: Value) -> Value:
    """`x / divisor`, with one real division for all the lanes that share a divisor.

    A correctly rounded reciprocal and one correction give the correctly rounded quotient
    (Markstein), unless the residual underflows or the quotient overflows. Overflow needs a tensor
    scale that is far too small for `largest`, the block's largest magnitude.
    """
    inverse = 1 / divisor
    guess = x * inverse
    quotient = fma(-fma(guess, divisor, -x.loose), inverse, guess)
    extreme = (divisor < 2.0**-80) | (divisor > 2.0**80) | (largest > 2.0**40)
    return rarely(extreme, x / divisor, quotient)


def _nearest_magnitude(size: Value) -> Value:
    """The nearest E2M1 number. Adding 2^22 times its power of two leaves one fraction bit."""
    bits = smaller(size.bits, const(E2M1.max, F32).bits)  # x86 has more units for integers
    anchor = ((larger(bits, const(1, F32).bits) & 0x7F800000) + (22 << 23)).view(F32)
    return (bits.view(F32) + anchor) - anchor


def _whole_block(x: Value, block: int) -> list[Value]:
    """Give each lane the values of all the lanes of its block."""
    values = [x]
    while len(values) < block:
        values += [exchange(value, len(values)) for value in values]
    return values


def _search(x: Value, weight: Value | None, outer: Value, standard: Value, lanes: int) -> Value:
    """Find the best scale code. Each of a block's 16 lanes tries one code on the whole block."""
    weights = None if weight is None else _whole_block(weight, lanes)
    block = Block(_whole_block(abs(x) / outer, lanes), weights)

    def code_for(lane: Value) -> Value:
        move = select(lane > _MOST_UP, lane - lanes, lane)
        return clamp(standard.to(I32) + move, 1, E4M3.max_code).to(U8)

    lane = by_lane(pattern(0, (lanes, 1)), I32)
    scale = floats.decode(code_for(lane), E4M3).loose
    (error,) = block.sums(
        lambda size: [(fma(-scale, _nearest_magnitude(size * (1 / scale)), size),) * 2]
    )
    # The lane's index replaces the error's last bits, so ties go to lane 0, which has the standard
    # code.
    key = (smaller(error, FLOAT32.max).bits & -lanes) | lane
    return code_for(across(smaller, key, lanes) & (lanes - 1))


class Nvfp4Codec(PlanarCodec):
    """`d` is the float8 code of the block's scale."""

    has_tensor_scale = True

    def parts(self, shape: Shape) -> list[Part]:
        return [*super().parts(shape), Part(FLOAT32.dtype, ())]

    def ports(self, span: int = 1) -> list[Port]:
        return [*super().ports(span), Port(U32, group=self.format.block // span)]

    def is_broken(self, elements: Sequence[Value]) -> Value:
        return super().is_broken([narrowed(elements[0])])

    def choose_scales(self, task: Task) -> Scales:
        x, outer, block = narrowed(task.elements[0]), task.tensor_scale, self.format.block
        assert outer is not None
        largest, broken = largest_in_block(x, block)
        wanted = clamp(largest / E2M1.max / outer, E4M3.step, E4M3.max)
        rounding = Rounding("ceil") if task.rule == "round_up" else NEAREST
        code = floats.encode(never_nan(wanted), E4M3, True, rounding)
        if task.rule == "search":
            code = _search(x, task.weights[0] if task.weights else None, outer, code, block)
        return Scales(code, broken, tensor_scale=outer)

    def read_scales(self, parts: Sequence[Value], span: int = 1) -> Scales:
        _, code, outer = parts
        return Scales(code, is_nan(floats.decode(code, E4M3)), tensor_scale=outer.view(F32))

    def scale_and_offset(self, scales: Scales) -> tuple[Value, None]:
        assert scales.tensor_scale is not None
        return floats.decode(scales.d, E4M3) * scales.tensor_scale, None

    def round(self, task: Task, scales: Scales) -> Value:
        x = narrowed(task.elements[0])
        largest, _ = largest_in_block(x, self.format.block)
        scaled = _divide(x, self.scale_and_offset(scales)[0], largest)
        return rounded_unless_broken(
            kept_nonzero(scaled, x, task.rounding), scales.broken, E2M1, task.rounding
        )

    def _scale_code(self, scales: Scales) -> Value:
        return select(scales.broken, E4M3.nan_code, scales.d)
