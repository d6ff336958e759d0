"""Codes times a float scale, less a zero point where there is one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastops
from fastops.checkpoints._containers.tensor import Array, Shape
from fastops.checkpoints._layouts.layout import (
    Arrays,
    Layout,
    Part,
    Rows,
    ScaledLayout,
    ceil_divide,
    transposed,
)
from fastops.checkpoints._layouts.magnitudes import weighted_by_magnitude

_AWQ_SHIFTS = 4 * np.array([0, 4, 1, 5, 2, 6, 3, 7], np.uint32)  # each element's bit offset


def _unpacked(words: Array, bits: int) -> Array:
    """Each row of words as a row of unsigned elements, the first from the low bits."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return data
    values: Array = fastops.unpack(data, f"uint{bits}", (len(data), data.shape[1] * 8 // bits))
    return values.view(np.uint8)


def _by_group(
    codes: Array, scale: Array, zero: Any, group: int, groups: Array | None, dtype: Any
) -> Array:
    """Dequantize codes that have a scale and a zero point for each `group` columns.

    If the columns of a group are not adjacent, `groups` gives each column's group.
    """
    if groups is not None:
        scale, zero = (x.take(groups, axis=1) if np.ndim(x) else x for x in (scale, zero))
        group = 1
    values: Array = fastops.dequantize(codes, scale, zero, block_size=group, dtype=dtype)
    return values


@dataclass(frozen=True)
class Scaled(ScaledLayout):
    """One fp8 or int8 code a weight, and a scale for each tile. A side of 0 is the whole axis."""

    codes: np.dtype[Any]
    tile: tuple[int, int]
    scale_type: np.dtype[Any]
    asymmetric: bool = False

    @property
    def name(self) -> str:
        name = "int8" if self.codes.kind == "i" else "fp8"
        return f"{name}_block" if all(self.tile) else name

    def band(self, shape: Shape) -> int:
        return self.tile[0] or 1

    def parts(self, shape: Shape) -> dict[str, Part]:
        height, width = (side or n or 1 for side, n in zip(self.tile, shape[-2:], strict=True))
        grid = (*shape[:-2], ceil_divide(shape[-2], height), ceil_divide(shape[-1], width))
        parts = {
            "codes": Part("", self.codes, shape),
            "scale": Part("_scale", self.scale_type, grid, height),
        }
        if self.asymmetric:
            parts["zero"] = Part("_zero_point", self.codes, grid, height)
        return parts

    def _grouping(self) -> dict[str, Any]:
        if self.tile[1]:
            return {"block_size": self.tile[1] if self.tile[0] == 1 else self.tile}
        return {"axis": 0} if self.tile[0] else {}

    def choose_scales(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        return {"scale": best_scale(x, self.codes, self.scale_type, importance, self._grouping())}

    def round(self, x: Array, scales: Arrays, constants: Arrays) -> Arrays:
        codes = fastops.quantize(x, self.codes, scales["scale"], **self._grouping())
        return {"codes": codes, **scales}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        codes, scale, zero = parts["codes"], parts["scale"], parts.get("zero")
        values: Array = fastops.dequantize(codes, scale, zero, dtype=dtype, **self._grouping())
        return values


def best_scale(
    x: Array, codes: Any, scale_type: Any, importance: Array | None, grouping: dict[str, Any]
) -> Array:
    """Search for the scales in the type that stores them, so the codes suit what a loader reads."""
    scale: Array = fastops.choose_scale(
        x, codes, scale_rule="search", importance=importance, scale_dtype=scale_type, **grouping
    )[0]
    return scale


@dataclass(frozen=True)
class Packed(ScaledLayout):
    """compressed-tensors' integers: each row in int32 words, with half the range added."""

    bits: int
    group: int  # 0 for one scale a row
    scale_type: np.dtype[Any]
    asymmetric: bool = False
    reordered: bool = False

    @property
    def name(self) -> str:
        return f"int{self.bits}"

    @property
    def block(self) -> int:
        return self.group or 1

    def band(self, shape: Shape) -> int:
        return 32 // self.bits if self.asymmetric else 1

    def parts(self, shape: Shape) -> dict[str, Part]:
        (*outer, height, width), per_word = shape, 32 // self.bits
        groups = ceil_divide(width, self.group) if self.group else 1
        parts = {
            "codes": Part("_packed", np.int32, (*outer, height, ceil_divide(width, per_word))),
            "scale": Part("_scale", self.scale_type, (*outer, height, groups)),
            "shape": Part("_shape", np.int64, (len(shape),), band=0),
        }
        if self.asymmetric:  # zero points are packed down the columns
            zeros = (*outer, ceil_divide(height, per_word), groups)
            parts["zero"] = Part("_zero_point", np.int32, zeros, per_word)
        if self.reordered:
            parts["groups"] = Part("_g_idx", np.int32, (width,), band=0)
        return parts

    def constants(self, shape: Shape, amax: Callable[[], float]) -> Arrays:
        return {"shape": np.array(shape, np.int64)}

    def _grouping(self) -> dict[str, Any]:
        return {"block_size": self.group} if self.group else {"axis": 0}

    def choose_scales(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        searched = x
        if importance is None and self.bits == 4:
            searched, importance = weighted_by_magnitude(x, self.group)
        scale = best_scale(searched, self.name, self.scale_type, importance, self._grouping())
        return {"scale": scale.reshape(len(x), -1)}

    def round(self, x: Array, scales: Arrays, constants: Arrays) -> Arrays:
        scale, zero = scales["scale"], 1 << (self.bits - 1)
        codes = fastops.quantize(x, f"u{self.name}", scale, zero, **self._grouping())
        if padding := -x.shape[1] % (32 // self.bits):
            codes = np.pad(codes, ((0, 0), (0, padding)))
        data = codes if self.bits == 8 else fastops.pack(codes)
        return {"codes": data.view(np.int32).reshape(len(x), -1), "scale": scale}

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        height, width = rows.shape
        codes = _unpacked(parts["codes"], self.bits)[:, :width]
        zero: Any = 1 << (self.bits - 1)
        if self.asymmetric:
            zero = transposed(_unpacked(parts["zero"].T, self.bits)[:, :height])
        scale, groups = parts["scale"], parts.get("groups")
        return _by_group(codes, scale, zero, self.group or width, groups, dtype)


@dataclass(frozen=True)
class _Transposed(Layout):
    """A layout stored as inputs by outputs.

    A run of the weight's rows is a run of columns in every part, so the parts are read whole.
    """

    bits: int
    group: int

    def band(self, shape: Shape) -> int:
        return 32 // self.bits

    def _scales_and_zeros(self, shape: Shape) -> dict[str, Part]:
        height, groups = shape[0], ceil_divide(shape[1], self.group)
        return {
            "scale": Part("scales", None, (groups, height), band=0),
            "zero": Part("qzeros", np.int32, (groups, height * self.bits // 32), band=0),
        }

    def _words(self, rows: Rows) -> slice:
        return slice(rows.first * self.bits // 32, rows.last * self.bits // 32)


@dataclass(frozen=True)
class Gptq(_Transposed):
    """Codes are packed along the inputs, and zero points along the outputs."""

    zero_offset: int  # the first version of the format stores a zero point less 1
    reordered: bool
    borrows: bool = False  # the offsets were subtracted from whole words, not from each element

    @property
    def name(self) -> str:
        return f"gptq_int{self.bits}"

    def parts(self, shape: Shape) -> dict[str, Part]:
        height, width = shape
        parts = {"codes": Part("qweight", np.int32, (width * self.bits // 32, height), band=0)}
        if self.reordered:
            parts["groups"] = Part("g_idx", np.int32, (width,), band=0)
        return parts | self._scales_and_zeros(shape)

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        outputs = slice(rows.first, rows.last)
        codes = _unpacked(transposed(parts["codes"][:, outputs]), self.bits)
        words, largest = parts["zero"][:, self._words(rows)].view(np.uint32), (1 << self.bits) - 1
        if self.borrows:
            offsets = np.uint32(self.zero_offset * 0xFFFFFFFF // largest)  # 0x11111111 for 4 bits
            zero = transposed(_unpacked(words + offsets, self.bits))
        else:
            zero = (transposed(_unpacked(words, self.bits)) + self.zero_offset) & largest
        scale = transposed(parts["scale"][:, outputs])
        return _by_group(codes, scale, zero, self.group, parts.get("groups"), dtype)


@fastops.fuse(strict=True)
def _nibbles(words: Any, shifts: Any) -> Any:
    return fastops.cast((words >> shifts) & 15, np.uint8)


@dataclass(frozen=True)
class Awq(_Transposed):
    """Codes and zero points are both packed along the outputs, in an order of AWQ's own."""

    @property
    def name(self) -> str:
        return "awq_int4"

    def parts(self, shape: Shape) -> dict[str, Part]:
        codes = Part("qweight", np.int32, (shape[1], shape[0] // 8), band=0)
        return {"codes": codes} | self._scales_and_zeros(shape)

    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        def unpacked(role: str) -> Array:
            words = transposed(parts[role][:, self._words(rows)]).view(np.uint32)
            values: Array = _nibbles(words[:, None, :], _AWQ_SHIFTS[:, None])
            return values.reshape(rows.shape[0], -1)

        scale = transposed(parts["scale"][:, rows.first : rows.last])
        return _by_group(unpacked("codes"), scale, unpacked("zero"), self.group, None, dtype)
