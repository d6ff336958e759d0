"""`quantize_blocks` and `dequantize_blocks` on dask arrays, in chunks that split no block."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from fastops._dask.grid import whole_blocks
from fastops._dask.rules import across_chunks, refuse_lazy
from fastops._dask.tasks import call_on_chunks
from fastops._dispatch.operation import Options
from fastops._dispatch.request import Request
from fastops._errors import FastopsValueError
from fastops._formats.scalars import FLOAT32
from fastops._lowering.blocks import codec_of
from fastops._lowering.blocks.codec import Codec
from fastops._ops import operators as ops
from fastops._ops.block_rules import Form
from fastops._ops.block_steps import RoundTrip
from fastops._ops.blocks import (
    QUANTIZE_BLOCKS,
    BlockQuantized,
    DequantizeBlocks,
    QuantizeBlocks,
)
from fastops._ops.casts import cast


def _check_known(arrays: Sequence[Any]) -> None:
    if any(math.isnan(length) for x in arrays for length in x.shape):
        raise FastopsValueError("a length is not known; call compute_chunk_sizes() first")


def _part_chunks(codec: Codec, lengths: Sequence[int], part: int) -> tuple[int, ...]:
    """The chunk lengths of the data (part 0) or scales (part 1), given those of the values."""
    return tuple(codec.parts((length,))[part].shape[0] for length in lengths)


def _part(b: BlockQuantized, index: int) -> Any:
    return b._arrays()[index]


def _tensor_scale(x: Any, name: str, backend: Any) -> Any:
    """The tensor scale of `x`, which depends only on its largest finite magnitude."""
    size = ops.abs(cast(x, np.float32, saturate=True, backend=backend), backend=backend)
    finite = ops.where(ops.isfinite(x, backend=backend), size, 0.0, backend=backend)
    largest = finite.max().reshape(1) if x.size else da.zeros(1, np.float32)
    args, options = (largest, None, None, None), (name, "floor", -1, None)
    meta = np.empty(0, np.float32)
    whole = call_on_chunks(QUANTIZE_BLOCKS, args, options, backend, largest.chunks, meta)
    return whole.map_blocks(lambda b: b.tensor_scale.reshape(1), meta=meta)[0]


def _encoder_call(request: Request) -> tuple[tuple[Any, ...], Options]:
    """The arguments and options for each chunk, whose blocks are whole and along its last axis."""
    (x, importance, outer, seed), (name, rule, axis, rounding) = request.args, request.options
    refuse_lazy(importance=importance, tensor_scale=outer)
    _check_known([x])
    codec, x = codec_of(name), da.moveaxis(x, axis, -1)
    x = x.rechunk({-1: whole_blocks(x, x.ndim - 1, codec.format.block)})
    if importance is not None:
        importance = da.from_array(importance.copy(), x.chunks[-1:], name=False)
    if outer is not None:
        outer = cast(outer.reshape(()), FLOAT32.dtype, backend="cpu")
    elif codec.has_tensor_scale:
        outer = _tensor_scale(x, name, request.backend)
    return (x, importance, outer, seed), (name, rule, -1, rounding)


@across_chunks.register
def _quantize(operation: QuantizeBlocks, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    (name, _, axis, _), shape = request.options, request.args[0].shape
    args, options = _encoder_call(request)
    (x, _, outer, _), codec = args, codec_of(name)
    metas = [np.empty((0,) * x.ndim, dtype) for dtype in dtypes[:2]]
    blocks = call_on_chunks(operation, args, options, request.backend, x.chunks, metas[0])
    rows = (
        blocks.map_blocks(
            _part, i, chunks=(*x.chunks[:-1], _part_chunks(codec, x.chunks[-1], i)), meta=meta
        )
        for i, meta in enumerate(metas)
    )
    data, *scales = (da.moveaxis(part, -1, axis) for part in rows)
    return BlockQuantized(data, scales[0] if scales else None, outer, shape, name)


@across_chunks.register
def _round_trip(operation: RoundTrip, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    args, options = _encoder_call(request)
    meta = np.empty((0,) * args[0].ndim, dtypes[0])
    values = call_on_chunks(operation, args, options, request.backend, args[0].chunks, meta)
    return da.moveaxis(values, -1, request.options[2])


@across_chunks.register
def _dequantize(operation: DequantizeBlocks, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    """The values follow the chunks of the data, as far as blocks allow."""
    form, parts = Form(*request.options[:3]), request.args
    data, *_ = rows = [da.moveaxis(da.asarray(part), form.axis, -1) for part in parts[:2]]
    codec = codec_of(form.format)
    block = codec.format.block
    (size,) = _part_chunks(codec, [block], 0)
    lengths = [-(-length // size) * block for length in whole_blocks(data, data.ndim - 1, size)]
    # Every chunk is decoded to an even length, and an odd row loses its last element afterwards.
    lengths[-1] -= sum(lengths) - codec.row_length(data.shape[-1], odd=False)
    cut = [
        part.rechunk((*data.chunks[:-1], _part_chunks(codec, lengths, i)))
        for i, part in enumerate(rows)
    ]
    chunks, meta = (*data.chunks[:-1], tuple(lengths)), np.empty((0,) * data.ndim, dtypes[0])
    options = (*Form(form.format, axis=-1, odd=False), request.options[3])
    x = call_on_chunks(operation, (*cut, *parts[2:]), options, request.backend, chunks, meta)
    return da.moveaxis(x[..., : codec.row_length(data.shape[-1], form.odd)], -1, form.axis)
