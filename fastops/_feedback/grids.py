"""Grids: the values that a format offers each weight, once its scales are chosen."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastops._lowering.blocks import codec_of
from fastops._ops.block_steps import round_like, scales_of
from fastops._ops.blocks import BlockQuantized, quantize_blocks
from fastops._ops.scales import choose_scale
from fastops._settings import Backend

Array = np.ndarray[Any, Any]


class Grid(ABC):
    """A weight's value is `level * scale + offset`, for one of the levels of `format`."""

    format: str  # the name of a scalar format or of a block format
    # Scales are chosen for each run of `block` columns of each row on its own. With 0, they are
    # chosen only for whole matrices.
    block: int
    group: int  # the columns under one scale; 0 for all of them
    backend: Backend | None = None

    @abstractmethod
    def search(self, x: Array, importance: Array) -> Array:
        """The scales of `x`, as they are stored. Each block has its own columns of the result."""

    @abstractmethod
    def expand(self, stored: Array) -> tuple[Array, Array | None]:
        """The float32 scale and offset of each group of each row."""


class NumberGrid(Grid):
    """The multiples of a scale by the numbers of a scalar type, as `quantize` has them."""

    def __init__(self, format: str, block: int, scale_dtype: Any, backend: Backend | None) -> None:
        self.format, self.block, self.group, self.backend = format, block, block, backend
        self.grouping: dict[str, Any] = {"block_size": block} if block else {"axis": 0}
        self._scale_dtype = scale_dtype

    def search(self, x: Array, importance: Array) -> Array:
        options = {"scale_dtype": self._scale_dtype, "backend": self.backend, **self.grouping}
        scale: Array = choose_scale(x, self.format, importance=importance, **options)[0]
        return scale.reshape(len(x), -1)

    def expand(self, stored: Array) -> tuple[Array, Array | None]:
        return stored.astype(np.float32), None


class BlockGrid(Grid):
    """A format of `quantize_blocks`. If blocks hold their own scales, `stored` is whole blocks."""

    def __init__(self, format: str, tensor_scale: Any = None, backend: Backend | None = None):
        codec = codec_of(format)
        self.format, self.backend = format, backend
        self.block, self.group = codec.format.block, codec.sub_block
        self._tensor_scale = tensor_scale
        self._one_block = self._searched(np.zeros((1, self.block), np.float32), None)

    def _searched(self, x: Array, importance: Array | None) -> BlockQuantized:
        options = {"tensor_scale": self._tensor_scale, "backend": self.backend}
        return quantize_blocks(
            x, self.format, scale_rule="search", importance=importance, **options
        )

    def _blocks(self, stored: Array) -> BlockQuantized:
        """Blocks that have the scales `stored`. Their codes are arbitrary."""
        one = self._one_block
        if one.scales is None:
            data, scales, count = stored, None, stored.shape[1] // one.data.size
        else:
            scales, count = stored, stored.shape[1]
            data = np.zeros((len(stored), count * one.data.size), one.data.dtype)
        shape = len(stored), count * self.block
        return BlockQuantized(data, scales, self._tensor_scale, shape, self.format)

    def search(self, x: Array, importance: Array) -> Array:
        blocks = self._searched(x, importance)
        stored: Array = blocks.data if blocks.scales is None else blocks.scales
        return stored

    def expand(self, stored: Array) -> tuple[Array, Array | None]:
        scale, offset = scales_of(self._blocks(stored), backend=self.backend)
        return scale, offset

    def pack(self, values: Array, stored: Array) -> BlockQuantized:
        return round_like(values, self._blocks(stored), backend=self.backend)
