"""The steps of `quantize_blocks` one at a time, and encoding followed at once by decoding.

Error feedback chooses a block's scales first, and then rounds values that it has changed since.
None of these functions is public.
"""

from typing import Any

from fastops._dispatch.dispatcher import call
from fastops._dispatch.layout import View, order_of_copy
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Schedule
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import FLOAT32, format_of
from fastops._lowering.blocks import codec_of, programs
from fastops._lowering.blocks.programs import Encoding
from fastops._lowering.rounding import Mode
from fastops._ops import block_loops as loops
from fastops._ops.blocks import (
    BlockEncoding,
    BlockQuantized,
    block_axis,
    encoder_operands,
    moved_last,
)
from fastops._settings import Backend


class RoundTrip(BlockEncoding):
    def build(self, schedule: Schedule, options: Options) -> None:
        x, (name, rule, axis, rounding) = schedule.array(0), options
        codec, axis = loops.codec_named(name), block_axis(axis, x.shape)
        if not format_of(x.dtype).is_float:
            raise FastopsTypeError(f"x must be of a float type, not {format_of(x.dtype)}")
        result = schedule.result(format_of(x.dtype).dtype, x.shape, order_of_copy(x))
        x, result = moved_last(x, axis), moved_last(result, axis)
        parts = codec.parts(x.shape)
        outer = schedule.temporary(*parts[2]) if codec.has_tensor_scale else None
        encoder = loops.encoder_for(schedule, codec, x, rule, rounding, outer)
        if codec.span == 1:
            program = programs.round_tripper(encoder.encoding, result.dtype)
            encoder.add_loop(schedule, program, [result])
            return
        # A lane encodes a whole sub-block, but decodes one element, so the blocks are stored.
        stored = [schedule.temporary(*part) for part in parts]
        encoder.store(schedule, stored)
        loops.add_decoding(schedule, codec, stored, result)


class _ScalesOf(Operation):
    def build(self, schedule: Schedule, options: Options) -> None:
        codec, (*rows, size) = codec_of(options[0]), schedule.array(0).shape
        shape = (*rows, -(-codec.row_length(size, False) // codec.sub_block))
        program = programs.scale_reader(codec)
        results = [schedule.result(FLOAT32.dtype, shape) for _ in program.ports[program.inputs :]]
        sources = loops.stored_sources(schedule, codec, schedule.arguments)
        loops.add_loop(schedule, program, shape, sources, results)
        schedule.finish = tuple


class _RoundLike(Operation):
    def build(self, schedule: Schedule, options: Options) -> None:
        codec, (x, importance, *stored) = codec_of(options[0]), schedule.arguments
        sources = loops.stored_sources(schedule, codec, stored)
        sources["x"] = loops.element_source(schedule, x, codec.span)
        weighted = importance is not None and codec.together > 1
        if weighted:
            sources["importance"] = loops.importance_source(schedule, 1, x.shape)
        encoding = Encoding(codec, sources["x"].dtype, weighted=weighted)
        results = [schedule.result(*part) for part in codec.parts(x.shape)[:2]]
        encoder = loops.Encoder(encoding, x.shape, sources)
        encoder.add_loop(schedule, programs.rounder(encoding), results)
        schedule.finish, schedule.raw_results = tuple, True


def _one_a_row(name: str, view: View, rows: tuple[int, ...]) -> View:
    if view.dtype != FLOAT32.dtype or view.shape not in (rows, (*rows, 1)):
        raise FastopsValueError(
            f"{name} must be float32 of shape {rows}, not {view.dtype} of shape {view.shape}"
        )
    return view._replace(shape=(*rows, 1), strides=(*view.strides[: len(rows)], 0))


class _NearestValues(Operation):
    def build(self, schedule: Schedule, options: Options) -> None:
        codec, (x, scale, offset, importance) = codec_of(options[0]), schedule.arguments
        if x.dtype != FLOAT32.dtype or not x.shape or x.shape[-1] % codec.together:
            raise FastopsValueError(
                f"x must be float32 with rows of a multiple of {codec.together}, not {x.dtype} of"
                f" shape {x.shape}"
            )
        sources = {"x": loops.element_source(schedule, x, codec.together)}
        sources["scale"] = _one_a_row("scale", scale, x.shape[:-1])
        if offset is not None:
            sources["offset"] = _one_a_row("offset", offset, x.shape[:-1])
        if importance is not None and codec.together > 1:
            sources["importance"] = loops.importance_source(schedule, 3, x.shape)
        program = programs.nearest_finder(codec, "offset" in sources, "importance" in sources)
        result = schedule.result(FLOAT32.dtype, x.shape)
        loops.add_loop(
            schedule, program, loops.lanes_of(x.shape, codec.together), sources, [result]
        )


ROUND_TRIP = RoundTrip("fake_quantize_blocks").registered()
_SCALES_OF, _ROUND_LIKE = _ScalesOf("scales_of"), _RoundLike("round_like")
_NEAREST_VALUES = _NearestValues("nearest_values")


def round_trip(
    x: Any,
    format: str,
    *,
    scale_rule: str = "floor",
    importance: Any = None,
    tensor_scale: Any = None,
    axis: int = -1,
    rounding: Mode | None = None,
    seed: Any = None,
    out: Any = None,
    backend: Backend | None = None,
) -> Any:
    """`dequantize_blocks(quantize_blocks(x, format, ...), x.dtype)`, laid out like `x`."""
    args = encoder_operands("fake_quantize", x, importance, tensor_scale, seed)
    return call(ROUND_TRIP, args, (format, scale_rule, axis, rounding), out, backend)


def scales_of(b: BlockQuantized, *, backend: Backend | None = None) -> tuple[Any, Any]:
    """The float32 scale and offset of each sub-block. The offset is None if the format has none.

    An element of the sub-block stands for `level * scale + offset`.
    """
    scale, *offset = call(_SCALES_OF, b._arrays(), (b.format,), None, backend)
    return scale, offset[0] if offset else None


def nearest_values(
    x: Any,
    format: str,
    scale: Any,
    offset: Any = None,
    importance: Any = None,
    *,
    backend: Backend | None = None,
) -> Any:
    """The values nearest to float32 `x` that a format can store under one scale for each row.

    `importance` matters only in formats that round several elements together.
    """
    return call(_NEAREST_VALUES, (x, scale, offset, importance), (format,), None, backend)


def round_like(
    x: Any, b: BlockQuantized, importance: Any = None, *, backend: Backend | None = None
) -> BlockQuantized:
    """Blocks with the scales of `b`, and the codes that are nearest to `x` under them."""
    if x.shape != b.shape or b.axis != -1:
        raise FastopsValueError(
            f"round_like: x has shape {x.shape}, and b has shape {b.shape} and axis {b.axis}; the"
            " shapes must be equal, and the axis -1"
        )
    data, *scales = call(_ROUND_LIKE, (x, importance, *b._arrays()), (b.format,), None, backend)
    return BlockQuantized(data, scales[0] if scales else None, b.tensor_scale, b.shape, b.format)
