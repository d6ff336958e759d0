"""Grids: the values that a format offers each weight, once its scales are chosen."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastops._formats.blocks import StructFormat
from fastops._formats.scalars import FORMATS, format_of
from fastops._lowering.blocks import codec_of
from fastops._lowering.feedback import columns_together
from fastops._ops.block_steps import round_like, scales_of
from fastops._ops.blocks import BlockQuantized, quantize_blocks
from fastops._ops.casts import cast
from fastops._ops.scales import choose_scale
from fastops._settings import Backend

Array = np.ndarray[Any, Any]


class Rounded(NamedTuple):
    values: Array  # float32, outputs by inputs
    scales: Array  # as `Grid.search` gives them


class Grid(ABC):
    """A weight's value is `level * scale + offset`, for one of the levels of `format`."""

    format: str  # the name of a scalar format or of a block format
    # Scales are chosen for each run of `block` columns of each row on its own. With 0, they are
    # chosen only for whole matrices.
    block: int
    group: int  # the columns under one scale; 0 for all of them
    backend: Backend | None = None
    has_free_scales = False  # whether each scale is a float of its own, of 16 bits or more

    @property
    def bits(self) -> int:
        """The bits that name one level."""
        if self.format in FORMATS:
            return FORMATS[self.format].bits
        return (len(codec_of(self.format).levels) - 1).bit_length()

    @property
    def together(self) -> int:
        return columns_together(self.format)

    @abstractmethod
    def search(self, x: Array, importance: Array) -> Array:
        """The scales of `x`, as they are stored. Each block has its own columns of the result."""

    @abstractmethod
    def expand(self, stored: Array) -> tuple[Array, Array | None]:
        """The float32 scale and offset of each group of each row."""

    def rescaled(self, stored: Array, scale: Array) -> Array:
        """A copy of `stored` with the float32 `scale`, rounded. The grid must have free scales."""
        result: Array = cast(scale, stored.dtype, saturate=True, backend=self.backend)
        return result


class NumberGrid(Grid):
    """The multiples of a scale by the numbers of a scalar type, as `quantize` has them."""

    def __init__(self, format: str, block: int, scale_dtype: Any, backend: Backend | None) -> None:
        self.format, self.block, self.group, self.backend = format, block, block, backend
        self.grouping: dict[str, Any] = {"block_size": block} if block else {"axis": 0}
        self._scale_dtype = scale_dtype
        self.has_free_scales = scale_dtype is None or format_of(scale_dtype).bits >= 16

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
        self._struct = codec.format
        self.has_free_scales = codec.format.family in ("plain", "iq4_nl")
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

    def rescaled(self, stored: Array, scale: Array) -> Array:
        assert isinstance(self._struct, StructFormat)
        halves = cast(scale, np.float16, saturate=True, backend=self.backend)
        result, place = stored.copy(), slice(self._struct.d, self._struct.d + 2)
        result.reshape(*scale.shape, -1)[..., place] = halves[..., None].view(np.uint8)
        return result

    def pack(self, values: Array, stored: Array) -> BlockQuantized:
        return round_like(values, self._blocks(stored), backend=self.backend)
