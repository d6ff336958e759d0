"""IQ4_NL, NF4 and GGUF's MXFP4: four-bit indexes into a code book, under one scale a block."""

from collections.abc import Sequence

from fastops._formats.blocks import E2M1, E8M0
from fastops._formats.scalars import FLOAT32
from fastops._ir.loop import Shape
from fastops._ir.program import Port
from fastops._ir.structs import Pattern, field, from_book
from fastops._ir.values import F32, I32, MASK, U8, U32, Value, clamp, const, select
from fastops._lowering.arithmetic import is_finite
from fastops._lowering.blocks import halves, mx
from fastops._lowering.blocks.codec import Part, Scales, Task
from fastops._lowering.blocks.fields import Stored, write_nibbles
from fastops._lowering.blocks.planar import level_of, rounded
from fastops._lowering.blocks.search import Block, Levels, fit_scale, spaced
from fastops._lowering.blocks.structs import StructCodec

# The levels at which the trials put a block's extreme element.
_IQ4_TARGETS = [*spaced(-104, -140, 7), *spaced(98, 126, 6)]
_NF4_TARGETS = [*spaced(0.86, 1.16, 6), *spaced(-0.86, -1.16, 6)]


class Iq4Codec(StructCodec):
    def choose_scales(self, task: Task) -> Scales:
        block = Block(halves.clipped(self.format, task.elements), task.weights)
        d = halves.to_half(fit_scale(block, Levels(self.format), _IQ4_TARGETS))
        return Scales(d, self.is_broken(task.elements))


class GgufMxfp4Codec(StructCodec):
    """The scales and elements of "mxfp4", in one struct. `d` is the exponent."""

    rules = ("floor", "round_up", "search")

    def choose_scales(self, task: Task) -> Scales:
        block = Block(task.elements, task.weights)
        exponent = mx.choose_exponent(
            halves.largest_magnitude(task.elements),
            E2M1,
            task.rule,
            lambda residual: block.sums(lambda x: [(residual(x),) * 2])[0],
        )
        return Scales(exponent, self.is_broken(task.elements))

    def read_scales(self, parts: Sequence[Value], span: int = 1) -> Scales:
        """Read the exponent. In GGUF, the byte 255 is a power of two too, and not NaN."""
        code = field(parts[0], U8, Pattern(self.format.d))
        return Scales(code.to(I32) - E8M0.bias, const(False, MASK))

    def scale_and_offset(self, scales: Scales) -> tuple[Value, None]:
        """The book is doubled, so the scale is halved. The two least scales are subnormal."""
        code = (scales.d + E8M0.bias).view(U32)
        bits = select(code < 2, const(1 << 21, U32) << code, (code - 1) << FLOAT32.fraction)
        return bits.view(F32), None

    def nearest_levels(
        self, ys: Sequence[Value], weights: Sequence[Value] | None = None
    ) -> list[Value]:
        return [2 * level_of(rounded(0.5 * y, E2M1), E2M1) for y in ys]

    def round(self, task: Task, scales: Scales) -> Stored:
        return write_nibbles(
            self.format, task.elements, lambda x: mx.element_of(x, scales.d, E2M1).to(U32)
        )

    def pack(self, scales: Scales, codes: Stored) -> list[Value]:
        """A broken block takes the largest scale and the largest elements, and decodes to inf."""
        scale = select(scales.broken, E8M0.nan_code, scales.d + E8M0.bias).to(U8)
        marked = [(select(scales.broken, 0x77777777, word), offsets) for word, offsets in codes]
        return [self._struct([(scale, Pattern(self.format.d)), *marked])]


def _over(x: Value, scale: Value) -> Value:
    """`x / scale` by a real division, since the reciprocal of a subnormal scale overflows."""
    return x / select(scale.eq(0), 1, scale)


class Nf4Codec(StructCodec):
    """NF4, whose struct has only codes. The scales are float32, in an array of their own."""

    def parts(self, shape: Shape) -> list[Part]:
        scales = Part(FLOAT32.dtype, (*shape[:-1], shape[-1] // self.format.block))
        return [*super().parts(shape), scales]

    def ports(self, span: int = 1) -> list[Port]:
        return [*super().ports(span), Port(U32, group=self.format.block // span)]

    def choose_scales(self, task: Task) -> Scales:
        scale, levels = halves.largest_magnitude(task.elements), Levels(self.format)
        if task.rule == "search":
            block = Block([_over(x, scale) for x in task.elements], task.weights)
            found = clamp(scale * fit_scale(block, levels, _NF4_TARGETS), -FLOAT32.max, FLOAT32.max)
            better = block.error(levels, _over(found, scale)) < block.error(levels, const(1, F32))
            scale = select(better, found, scale)
        return Scales(scale, self.is_broken(task.elements))

    def read_scales(self, parts: Sequence[Value], span: int = 1) -> Scales:
        scale = parts[1].view(F32)
        return Scales(scale, ~is_finite(scale))

    def round(self, task: Task, scales: Scales) -> Stored:
        return Levels(self.format).stored(task.elements, lambda x: _over(x, scales.d))

    def pack(self, scales: Scales, codes: Stored) -> list[Value]:
        cleared = [(select(scales.broken, 0, word), offsets) for word, offsets in codes]
        return [self._struct(cleared), select(scales.broken, FLOAT32.nan_code, scales.d.view(U32))]

    def _level(self, code: Value) -> Value:
        return from_book(self.format.book, F32, code)
