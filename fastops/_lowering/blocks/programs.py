"""The programs that run a codec on arrays in memory.

Their sources are named: "x" and "importance" are what is encoded, "index" and "key" make the noise
of stochastic rounding, and the stored arrays go by `PART_NAMES`.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastops._formats.scalars import FLOAT32, FORMATS, Format, format_of
from fastops._ir.program import Port, Program, read
from fastops._ir.structs import Pattern, field, struct_of, struct_port
from fastops._ir.values import F32, U16, U32, U64, Value, canonicalize_nan, select
from fastops._lowering.blocks.codec import PART_NAMES, Codec, Task
from fastops._lowering.blocks.elements import as_float32, widened
from fastops._lowering.memory import load, store, stored_lane
from fastops._lowering.rounding import Mode, Rounding, random_bits

# The types of which a lane reads several elements as they are. Any other is converted first.
RUN_TYPES = tuple(FORMATS[name].dtype for name in ("float32", "bfloat16", "float16"))


class Encoding(NamedTuple):
    """All that an encoder's program depends on."""

    codec: Codec
    dtype: np.dtype[Any]  # of the elements; one of `RUN_TYPES` if the codec's span is over 1
    rule: str = "search"
    weighted: bool = False
    rounding: Mode = "nearest_even"


def _read_element(dtype: np.dtype[Any]) -> tuple[Value, Format]:
    format = format_of(dtype)
    return load(read(Port(stored_lane(format)), "x"), format, not dtype.isnative), format


@lru_cache(64)
def float32_copier(dtype: np.dtype[Any]) -> Program:
    return Program("quantize_blocks", [(as_float32(*_read_element(dtype)).view(U32), Port(U32))])


def _words(source: str, size: int) -> list[Value]:
    """The words of a run of `size` bytes, of which each lane has its own."""
    if size == 4:
        return [read(Port(U32), source)]
    struct = read(struct_port(size), source)
    return [field(struct, U32, Pattern(offset)) for offset in range(0, size, 4)]


def _elements(dtype: np.dtype[Any], count: int) -> list[Value]:
    if count == 1:
        return [widened(*_read_element(dtype))]
    words, format = _words("x", count * dtype.itemsize), format_of(dtype)
    if dtype.itemsize == 4:
        return [word.view(F32) for word in words]
    if dtype.name == "bfloat16":
        return [bits.view(F32) for word in words for bits in (word << 16, word & 0xFFFF0000)]
    return [widened(half.to(U16), format).loose for word in words for half in (word, word >> 16)]


def _weights(count: int) -> list[Value]:
    """Importance on a device is not checked: what is negative or not finite counts as 0."""
    words = _words("importance", 4 * count)
    return [select(word > FLOAT32.max_code, 0, word).view(F32) for word in words]


def _read_parts(codec: Codec, span: int = 1) -> list[Value]:
    return list(map(read, codec.ports(span), PART_NAMES))


def _task(encoding: Encoding) -> Task:
    codec, rounding, tensor_scale = encoding.codec, Rounding(encoding.rounding), None
    if encoding.rounding == "stochastic":
        noise = random_bits(read(Port(U64, "counter"), "index"), read(Port(U64), "key"))
        rounding = Rounding(encoding.rounding, noise)
    if codec.has_tensor_scale:
        tensor_scale = _read_parts(codec)[-1].view(F32)
    weights = _weights(codec.span) if encoding.weighted else None
    return Task(
        _elements(encoding.dtype, codec.span), weights, encoding.rule, rounding, tensor_scale
    )


def _storing_parts(codec: Codec, parts: list[Value]) -> Program:
    return Program("quantize_blocks", list(zip(parts, codec.ports(codec.span), strict=False)))


def _storing_floats(name: str, x: Value, dtype: np.dtype[Any]) -> Program:
    format = format_of(dtype)
    return Program(name, [(store(x, format, not dtype.isnative), Port(stored_lane(format)))])


@lru_cache(256)
def encoder(encoding: Encoding) -> Program:
    """Each lane stands for the codec's `span` elements."""
    return _storing_parts(encoding.codec, encoding.codec.encode(_task(encoding)))


@lru_cache(64)
def rounder(encoding: Encoding) -> Program:
    """As `encoder`, but under the scales of the stored arrays that it reads."""
    codec = encoding.codec
    return _storing_parts(codec, codec.encode_like(_task(encoding), _read_parts(codec, codec.span)))


@lru_cache(256)
def decoder(codec: Codec, dtype: np.dtype[Any]) -> Program:
    x = codec.decode(_read_parts(codec), format_of(dtype))
    return _storing_floats("dequantize_blocks", x, dtype)


@lru_cache(256)
def round_tripper(encoding: Encoding, dtype: np.dtype[Any]) -> Program:
    """Encodes and decodes within the registers. The codec's span must be 1."""
    codec = encoding.codec
    parts = codec.encode(_task(encoding))
    x = codec.decode([*parts, *_read_parts(codec)[len(parts) :]], format_of(dtype))
    return _storing_floats("fake_quantize", x, dtype)


@lru_cache(64)
def scale_reader(codec: Codec) -> Program:
    """Each lane is a sub-block. The outputs are its scale, and its offset if it has one."""
    scales = codec.read_scales(_read_parts(codec, codec.sub_block), codec.sub_block)
    found = [canonicalize_nan(x) for x in codec.scale_and_offset(scales) if x is not None]
    return Program("scales_of", [(x.view(U32), Port(U32)) for x in found])


@lru_cache(64)
def nearest_finder(codec: Codec, has_offset: bool, weighted: bool) -> Program:
    """Each lane rounds `codec.together` float32 elements under the sources "scale" and "offset"."""
    count = codec.together
    scale, offset = (read(Port(U32), name).view(F32) for name in ("scale", "offset"))
    values = codec.nearest(
        _elements(FLOAT32.dtype, count),
        scale,
        offset if has_offset else None,
        _weights(count) if weighted else None,
    )
    words = [canonicalize_nan(x).view(U32) for x in values]
    if count == 1:
        return Program("nearest_values", [(words[0], Port(U32))])
    port, fields = struct_port(4 * count), [(x, Pattern(4 * i)) for i, x in enumerate(words)]
    return Program("nearest_values", [(struct_of(port, fields), port)])
