"""Layouts of the block formats: MX, NVFP4 and GGUF's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastops
from fastops import BlockQuantized
from fastops._errors import FastopsValueError
from fastops.checkpoints._containers import gguf_file
from fastops.checkpoints._containers.tensor import Array, Shape, Tensor
from fastops.checkpoints._layouts.layout import (
    Arrays,
    Layout,
    Part,
    Rows,
    ScaledLayout,
    WritableLayout,
    ceil_divide,
    transposed,
)
from fastops.checkpoints._layouts.magnitudes import weighted_by_magnitude

# The GGUF formats that fastops has kernels for. Each maps to llama.cpp's name for a file that is
# mostly in that format.
GGUF_FORMATS = {name: name.upper() for name in ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1")}
GGUF_FORMATS |= {"q2_k": "Q2_K", "q3_k": "Q3_K_S", "q4_k": "Q4_K_S", "q5_k": "Q5_K_S"}
GGUF_FORMATS |= {"q6_k": "Q6_K", "iq4_nl": "IQ4_NL", "iq4_xs": "IQ4_XS", "gguf_mxfp4": "MXFP4_MOE"}
GGUF_FORMATS |= {"iq3_s": "IQ3_S", "iq3_xxs": "IQ3_XXS"}
GGUF_FORMATS |= {"iq2_s": "IQ2_M", "iq2_xs": "IQ2_XS", "iq2_xxs": "IQ2_XXS"}

_NVFP4_RANGE = np.float32(448 * 6)  # the largest scale times the largest element


def _searched(x: Array, format: str, importance: Array | None, **options: Any) -> BlockQuantized:
    return fastops.quantize_blocks(x, format, scale_rule="search", importance=importance, **options)


def _decoded(data: Array, scales: Array | None, shape: Shape, format: str, dtype: Any) -> Array:
    blocks = BlockQuantized(data, scales, None, shape, format)
    values: Array = fastops.dequantize_blocks(blocks, dtype)
    return values


def _fp4_codes(x: Array, scale: Array, block: int) -> Array:
    codes = fastops.quantize(x, fastops.float4_e2m1fn, scale, block_size=block)
    packed: Array = fastops.pack(codes).reshape(len(x), -1)
    return packed


def _per_row(shape: Shape, block: int) -> Shape:
    return (*shape[:-1], ceil_divide(shape[-1], block))


@dataclass(frozen=True)
class Mx(ScaledLayout):
    """MXFP8 or MXFP4, with each scale's exponent as a byte."""

    bits: int

    @property
    def name(self) -> str:
        return f"mxfp{self.bits}"

    @property
    def block(self) -> int:
        return 32

    @property
    def _format(self) -> str:
        return "mxfp8_e4m3" if self.bits == 8 else "mxfp4"

    def parts(self, shape: Shape) -> dict[str, Part]:
        packed = Part("_packed", np.uint8, _per_row(shape, 2))
        codes = Part("", fastops.float8_e4m3fn, shape) if self.bits == 8 else packed
        return {"codes": codes, "scale": Part("_scale", np.uint8, _per_row(shape, self.block))}

    def encode(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        height = len(x)
        if importance is None and self.bits == 4:
            x, importance = weighted_by_magnitude(x, self.block)
        blocks = _searched(x, self._format, importance)
        scale = blocks.scales.view(np.uint8).reshape(height, -1)
        return {"codes": blocks.data.reshape(height, -1), "scale": scale}

    def choose_scales(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        return {"scale": self.encode(x, importance, constants)["scale"]}

    def round(self, x: Array, scales: Arrays, constants: Arrays) -> Arrays:
        scale = fastops.cast(scales["scale"].view(fastops.float8_e8m0fnu), np.float32)
        if self.bits == 4:
            return {"codes": _fp4_codes(x, scale, self.block), **scales}
        codes = fastops.quantize(x, fastops.float8_e4m3fn, scale, block_size=self.block)
        return {"codes": codes, **scales}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        return _decoded(parts["codes"], parts["scale"], rows.shape, self._format, dtype)


@dataclass(frozen=True)
class Nvfp4(ScaledLayout):
    """NVFP4. compressed-tensors divides by the global scale, and ModelOpt multiplies by it."""

    divides: bool = True

    @property
    def name(self) -> str:
        return "nvfp4"

    @property
    def block(self) -> int:
        return 16

    def parts(self, shape: Shape) -> dict[str, Part]:
        return {
            "codes": Part("_packed", np.uint8, _per_row(shape, 2)),
            "scale": Part("_scale", fastops.float8_e4m3fn, _per_row(shape, self.block)),
            "global": Part("_global_scale", np.float32, (1,), band=0),
        }

    def constants(self, shape: Shape, amax: Callable[[], float]) -> Arrays:
        # The floor of 2**-100 keeps the global scale from overflowing.
        largest = np.float32(max(amax() or _NVFP4_RANGE, 2.0**-100))
        return {"global": np.array([_NVFP4_RANGE / largest])}

    def encode(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        blocks = _searched(x, "nvfp4", importance, tensor_scale=1 / constants["global"])
        return {"codes": blocks.data, "scale": blocks.scales}

    def choose_scales(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        return {"scale": self.encode(x, importance, constants)["scale"]}

    def round(self, x: Array, scales: Arrays, constants: Arrays) -> Arrays:
        scale = self.joined_scale({**scales, **constants})
        return {"codes": _fp4_codes(x, scale, self.block), **scales}

    def joined_scale(self, parts: Arrays) -> Array:
        """Combine the block scales with the global scale, in float32.

        compressed-tensors and ModelOpt both do this first, which rounds differently from
        `dequantize_blocks`.
        """
        join = fastops.divide if self.divides else fastops.multiply
        scale: Array = join(parts["scale"], parts["global"].reshape(1), dtype=np.float32)
        return scale

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        scale = self.joined_scale(parts)
        codes = fastops.unpack(parts["codes"], fastops.float4_e2m1fn, rows.shape)
        values: Array = fastops.dequantize(codes, scale, block_size=self.block, dtype=dtype)
        return values


@dataclass(frozen=True)
class GptOss(Layout):
    """MXFP4 experts. Their blocks run down the columns of the float weight, `(E, K, N)`."""

    @property
    def name(self) -> str:
        return "mxfp4"

    def band(self, shape: Shape) -> int:
        return shape[-2] or 1

    def parts(self, shape: Shape) -> dict[str, Part]:
        blocks, band = (*shape[:-2], shape[-1], shape[-2] // 32), self.band(shape)
        return {
            "codes": Part("_blocks", np.uint8, (*blocks, 16), band),
            "scale": Part("_scales", np.uint8, blocks, band),
        }

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        data, scales = (parts[role].reshape(rows.shape[1], -1) for role in ("codes", "scale"))
        return transposed(_decoded(data, scales, rows.shape[::-1], "mxfp4", dtype))


@dataclass(frozen=True)
class GgufBlocks(WritableLayout):
    """One tensor, whose blocks hold their own scales."""

    format: str

    @property
    def name(self) -> str:
        return self.format

    @property
    def block(self) -> int:
        return gguf_file.block_of(self.format)[0]

    def tensors(self, name: str, shape: Shape) -> dict[str, Tensor]:
        return {"codes": gguf_file.tensor_of(name, self.format, shape)}

    def parts(self, shape: Shape) -> dict[str, Part]:
        return {"codes": Part("", np.uint8, self.tensors("", shape)["codes"].shape)}

    def encode(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        height = len(x)
        if importance is None and self.format == "iq4_nl":
            x, importance = weighted_by_magnitude(x, self.block)
        return {"codes": _searched(x, self.format, importance).data.reshape(height, -1)}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        if self.format in GGUF_FORMATS:
            return _decoded(parts["codes"], None, rows.shape, self.format, dtype)
        values: Array = fastops.cast(self._decode_rare(parts["codes"]), np.dtype(dtype))
        return values.reshape(rows.shape)

    def _decode_rare(self, data: Array) -> Array:
        """Decode a format that fastops reads but does not write."""
        from gguf.quants import dequantize

        if self.format == "f8_e4m3":
            return np.asarray(data.view(fastops.float8_e4m3fn))
        if self.format in ("q1_0", "q2_0"):  # a float16 scale, then the codes from the low bits
            blocks = data.reshape(-1, gguf_file.block_of(self.format)[1])
            scale, packed = (np.ascontiguousarray(x) for x in np.split(blocks, [2], axis=1))
            levels = np.array([-1, 1] if self.format == "q1_0" else [-1, 0, 1, 2], np.float32)
            codes = fastops.unpack(packed, f"uint{self.format[1]}", (len(blocks), self.block))
            values = fastops.take(levels, codes.view(np.uint8))
            scaled: Array = fastops.multiply(values, scale.view("<f2"), dtype=np.float32)
            return scaled
        try:
            return dequantize(data, gguf_file.ggml_type(self.format))
        except NotImplementedError:
            raise FastopsValueError(f"its layout, {self.format}, is unknown") from None
