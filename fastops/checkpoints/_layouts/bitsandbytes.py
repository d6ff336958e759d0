"""bitsandbytes' layouts: NF4 and FP4 in blocks, and int8 by rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastops
from fastops import BlockQuantized
from fastops.checkpoints._containers.tensor import Array, Shape
from fastops.checkpoints._layouts.layout import Arrays, Layout, Part, Rows, ceil_divide

_BLOCK = 64  # the least block size; a larger block is decoded as several under one scale
# bitsandbytes' FP4 is not E2M1: its levels have another order, and another least magnitude.
_FP4_MAGNITUDES = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3], np.float32) / np.float32(12)
_FP4_LEVELS = np.concatenate([_FP4_MAGNITUDES, 0 - _FP4_MAGNITUDES])
_FP4_PAIRS = np.stack([_FP4_LEVELS.repeat(16), np.tile(_FP4_LEVELS, 16)], 1)  # by byte


@fastops.fuse(strict=True)
def _times(levels: Any, scale: Any, dtype: Any) -> Any:
    return fastops.cast(levels * scale, dtype)


@fastops.fuse(strict=True)
def _int8_values(codes: Any, largest: Any, dtype: Any) -> Any:
    return fastops.cast(fastops.cast(codes, np.float32) * largest * np.float32(1 / 127), dtype)


@dataclass(frozen=True)
class FourBit(Layout):
    """Blocks that run through the flattened weight, with the first code in a byte's high half.

    With `nested`, the scales are themselves codes, in blocks of that many.
    """

    kind: str  # "nf4" or "fp4"
    blocksize: int
    nested: int = 0
    offset: float = 0.0

    @property
    def name(self) -> str:
        return "nf4" if self.kind == "nf4" else "bnb_fp4"

    def band(self, shape: Shape) -> int:
        return self.blocksize // math.gcd(self.blocksize, shape[-1])

    def parts(self, shape: Shape) -> dict[str, Part]:
        size = math.prod(shape)
        blocks = ceil_divide(size, self.blocksize)
        parts = {
            "codes": Part("", np.uint8, (ceil_divide(size, 2),), band=0),
            "scale": Part(".absmax", np.uint8 if self.nested else np.float32, (blocks,), band=0),
        }
        if self.nested:
            outer = (ceil_divide(blocks, self.nested),)
            parts["outer"] = Part(".nested_absmax", np.float32, outer, band=0)
            parts["table"] = Part(".nested_quant_map", np.float32, (256,), band=0)
        return parts

    def _values(self, data: Array, scale: Array, dtype: Any) -> Array:
        values: Array
        if self.kind == "nf4":
            blocks = BlockQuantized(data, scale, None, (2 * len(data),), "nf4")
            values = fastops.dequantize_blocks(blocks, dtype)
        else:
            # One look-up gives both levels of a byte.
            levels = fastops.take(_FP4_PAIRS.view(np.uint64)[:, 0], data).view(np.float32)
            values = _times(levels.reshape(-1, _BLOCK), scale[:, None], dtype)
        return np.ravel(values)

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        first, last = rows.elements
        start = first - first % _BLOCK  # a later matrix of a stack may begin inside a block
        blocks = np.arange(start, last, _BLOCK) // self.blocksize
        scale = parts["scale"][blocks]
        if self.nested:
            scale = parts["table"][scale] * parts["outer"][blocks // self.nested] + self.offset
        size = len(blocks) * _BLOCK // 2
        data = parts["codes"][start // 2 :][:size]
        if len(data) < size:  # the weight's last block is short
            data = np.pad(data, (0, size - len(data)))
        return self._values(data, scale, dtype)[first - start : last - start].reshape(rows.shape)


@dataclass(frozen=True)
class Int8Rows(Layout):
    """LLM.int8(): the code 127 stands for its row's largest magnitude."""

    @property
    def name(self) -> str:
        return "bnb_int8"

    def parts(self, shape: Shape) -> dict[str, Part]:
        return {"codes": Part("", np.int8, shape), "scale": Part("SCB", np.float32, shape[:-1])}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        values: Array = _int8_values(parts["codes"], parts["scale"], dtype)
        return values
