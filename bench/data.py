"""Operands. A random block is tiled once, and every case takes a view of it."""

import math
from typing import Any

import numpy as np

from bench.model import Array

POISON = 0x55
_BLOCK = 65537  # a prime, so that rows differ
_RUNS = 6
_RUN_ELEMENTS = 1 << 14
_RUN_ROWS = 17  # at 4096 columns, more than a block
_buffers: dict[Any, Array] = {}


def _tiled(key: Any, block: Array, size: int) -> Array:
    if key not in _buffers or _buffers[key].size < size:
        raw = block.view(f"u{block.itemsize}")
        _buffers[key] = np.tile(raw, size // block.size + 1).view(block.dtype)
    return _buffers[key][:size]


def sample(
    dtype: Any, *shape: int, spread: float = 16, positive: bool = False, seed: int = 0
) -> Array:
    """Integers over their whole range, or normal floats. By default int8 can hold the floats."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        block = np.frombuffer(random.bytes(_BLOCK * dtype.itemsize), dtype)
    else:
        values = random.standard_normal(_BLOCK, np.float32) * spread
        block = (abs(values) if positive else values).astype(dtype)
    return _tiled((dtype.name, spread, positive, seed), block, math.prod(shape)).reshape(shape)


def scratch(dtype: Any, *shape: int) -> Array:
    """Memory for `out`, shared and already paged in. Its checked rows hold no earlier result."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = _tiled("scratch", np.full(_BLOCK, POISON, np.uint8), size).reshape(shape[0], -1)
    for rows in checked_rows(shape):
        raw[rows] = POISON
    return raw.view(dtype).reshape(shape)


def matrix(size: int) -> tuple[int, int]:
    columns = min(4096, 1 << size.bit_length() // 2)
    return size // columns, columns


def checked_rows(shape: tuple[int, ...]) -> list[slice]:
    """Results are checked on a few runs of rows, spread from the first to the last."""
    count = min(shape[0], _RUN_ROWS if len(shape) > 1 else _RUN_ELEMENTS)
    starts = {(shape[0] - count) * i // (_RUNS - 1) for i in range(_RUNS)}
    return [slice(start, start + count) for start in sorted(starts)]


def checked(array: Any, to_numpy: Any = np.asarray) -> Array:
    return np.concatenate([to_numpy(array[rows]) for rows in checked_rows(array.shape)])
