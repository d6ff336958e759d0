"""`quantize_blocks` and `dequantize_blocks` on dask arrays, in chunks that split no block."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from fastops._dask.grid import whole_blocks
from fastops._dask.rules import across_chunks, refuse_lazy
from fastops._dask.tasks import call_on_chunks
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._errors import FastopsValueError
from fastops._formats.blocks import BLOCK_FORMATS
from fastops._formats.scalars import FLOAT32
from fastops._ir.loop import Shape
from fastops._ops import operators as ops
from fastops._ops.blocks import (
    BlockQuantized,
    DequantizeBlocks,
    QuantizeBlocks,
    decoded_shape,
    layout_of_parts,
)
from fastops._ops.casts import cast

# The dtype and shape of each part that stands for an array of some shape.
Layout = Callable[[Shape], list[tuple[np.dtype[Any], Shape]]]


def _check_known(arrays: Sequence[Any]) -> None:
    if any(math.isnan(length) for x in arrays for length in x.shape):
        raise FastopsValueError("a length is not known; call compute_chunk_sizes() first")


def _part_chunks(layout: Layout, lengths: Sequence[int], part: int) -> tuple[int, ...]:
    """A part's chunks along the last axis, where the array's chunks have these lengths."""
    return tuple(layout((length,))[part][1][0] for length in lengths)


def _part(b: Any, index: int) -> Any:
    return b._arrays()[index]


def _tensor_scale(operation: Operation, x: Any, options: Options, backend: Any) -> Any:
    """The tensor scale of `x`, which depends only on its largest finite magnitude."""
    size = ops.abs(cast(x, np.float32, saturate=True, backend=backend), backend=backend)
    finite = ops.where(ops.isfinite(x, backend=backend), size, 0.0, backend=backend)
    largest = finite.max().reshape(1) if x.size else da.zeros(1, np.float32)
    args, meta = (largest, None, None), np.empty(0, np.float32)
    whole = call_on_chunks(operation, args, options, backend, largest.chunks, meta)
    return whole.map_blocks(lambda b: b.tensor_scale.reshape(1), meta=meta)[0]


def _quantized(
    operation: Operation,
    args: Sequence[Any],
    options: Options,
    backend: Any,
    block: int,
    layout: Layout,
) -> list[Any]:
    """The parts of the result."""
    x, importance, outer = args
    _check_known([x])
    parts = layout(x.shape)
    x = x.rechunk({-1: whole_blocks(x, x.ndim - 1, block)})
    if importance is not None:
        importance = da.from_array(importance.copy(), x.chunks[-1:], name=False)
    if len(parts) == 3:
        outer = (
            _tensor_scale(operation, x, options, backend)
            if outer is None
            else cast(outer.reshape(()), FLOAT32.dtype, backend="cpu")
        )
    metas = [np.empty((0,) * x.ndim, dtype) for dtype, _ in parts[:2]]
    blocks = call_on_chunks(operation, (x, importance, outer), options, backend, x.chunks, metas[0])
    arrays = [
        blocks.map_blocks(
            _part, i, chunks=(*x.chunks[:-1], _part_chunks(layout, x.chunks[-1], i)), meta=meta
        )
        for i, meta in enumerate(metas)
    ]
    return [*arrays, outer][: len(parts)]


def _dequantized(
    operation: Operation,
    parts: Sequence[Any],
    options: Options,
    backend: Any,
    block: int,
    layout: Layout,
    shape: Shape,
    dtype: np.dtype[Any],
) -> Any:
    """The values for `shape`. They follow the chunks of the data, as far as blocks allow."""
    data = da.asarray(parts[0])
    (size,) = _part_chunks(layout, [block], 0)
    counts = [-(-length // size) for length in whole_blocks(data, data.ndim - 1, size)]
    lengths = [count * block for count in counts]
    lengths[-1] -= sum(lengths) - shape[-1]
    cut = [
        da.asarray(part).rechunk((*data.chunks[:-1], _part_chunks(layout, lengths, i)))
        for i, part in enumerate(parts[:2])
    ]
    chunks, meta = (*data.chunks[:-1], tuple(lengths)), np.empty((0,) * len(shape), dtype)
    return call_on_chunks(operation, (*cut, *parts[2:]), options, backend, chunks, meta)


@across_chunks.register
def _quantize(operation: QuantizeBlocks, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    args, options = request.args, request.options
    refuse_lazy(importance=args[1], tensor_scale=args[2])
    format = BLOCK_FORMATS[options[0]]
    layout = partial(layout_of_parts, format)
    parts = _quantized(operation, args, options, request.backend, format.block, layout)
    data, scales, outer = [*parts, None, None][:3]
    return BlockQuantized(data, scales, outer, args[0].shape, format.name)


@across_chunks.register
def _dequantize(operation: DequantizeBlocks, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    args, (name, odd, dtype) = request.args, request.options
    format = BLOCK_FORMATS[name]
    shape, layout = decoded_shape(format, args[0].shape, False), partial(layout_of_parts, format)
    options = (name, False, dtype)
    x = _dequantized(
        operation, args, options, request.backend, format.block, layout, shape, dtypes[0]
    )
    return x[..., : decoded_shape(format, args[0].shape, odd)[-1]]
