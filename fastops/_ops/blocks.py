"""`quantize_blocks`, `dequantize_blocks` and `BlockQuantized`, for every row of block formats."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._interop.cuda import CudaArray
from fastops._ir.loop import Shape
from fastops._lowering.blocks.codec import PART_NAMES, Codec
from fastops._lowering.rounding import Mode
from fastops._ops.block_rules import (
    Form,
    block_axis,
    codec_named,
    dequantize_rule,
    parts_along,
    quantize_rule,
)
from fastops._ops.options import array_operand
from fastops._ops.public import public
from fastops._ops.rounding import seed_operand
from fastops._settings import Backend


@dataclass(frozen=True, eq=False, init=False)
class BlockQuantized:
    """An array of `shape`, quantized in blocks along `axis`.

    To rebuild one from a file, pass its fields; `data` and `scales` may be raw bytes. A GGUF
    format has only `data`, and only "nvfp4" has a `tensor_scale`; the others are None.
    `axis` is the one along which their shapes differ from `shape`, counted from the last as -1.
    """

    data: Any
    scales: Any
    tensor_scale: Any
    shape: Shape
    format: str
    axis = -1  # `axis` is not a field, since it follows from the shapes. Old pickles lack it.

    def __init__(
        self, data: Any, scales: Any, tensor_scale: Any, shape: Iterable[int], format: str
    ) -> None:
        with naming("BlockQuantized"):
            format = str(format) if isinstance(format, str | np.ndarray) else format
            shape, codec = operands.shape_of(shape), codec_named(format)
            axis = block_axis(_axis_of(codec, shape, [data, scales]), len(shape))
            parts = parts_along(codec, shape, axis)
            if (tensor_scale is not None) != codec.has_tensor_scale:
                needed = "a float32 number" if codec.has_tensor_scale else "None"
                raise FastopsValueError(f"tensor_scale must be {needed} for {format}")
            if scales is not None and len(parts) < 2:
                raise FastopsValueError(f"scales must be None for {format}: its data holds them")
            fields = {"data": data, "scales": scales, "tensor_scale": tensor_scale}
            for name, part in zip(PART_NAMES, parts, strict=False):
                fields[name] = _checked(name, fields[name], *part, f"{format} of shape {shape}")
            outer = fields["tensor_scale"]
            if isinstance(outer, np.ndarray) and not 0 < outer.item() < math.inf:
                raise FastopsValueError(f"tensor_scale must be finite and positive, not {outer}")
        vars(self).update(fields, shape=shape, format=format, axis=axis)

    @classmethod
    def _unchecked(
        cls, arrays: Iterable[Any], shape: Shape, format: str, axis: int
    ) -> "BlockQuantized":
        """Skip the constructor's checks, which take longer than quantizing 2^15 elements."""
        result = object.__new__(cls)
        vars(result).update(scales=None, tensor_scale=None, shape=shape, format=format, axis=axis)
        vars(result).update(zip(PART_NAMES, arrays, strict=False))
        return result

    @property
    def _form(self) -> Form:
        return Form(self.format, self.axis, self.shape[self.axis] % 2 == 1)

    def _arrays(self) -> tuple[Any, ...]:
        return tuple(x for x in (self.data, self.scales, self.tensor_scale) if x is not None)

    def _moved(self, move: Callable[[Any], Any]) -> "BlockQuantized":
        data, scales, tensor_scale = (
            None if x is None else move(x) for x in (self.data, self.scales, self.tensor_scale)
        )
        return BlockQuantized(data, scales, tensor_scale, self.shape, self.format)


def _axis_of(codec: Codec, shape: Shape, arrays: list[Any]) -> int:
    """The axis of the blocks that gives the data and the scales their shapes, or else the last.

    Two axes fit only if each has at most one element, and then either gives the same values.
    """
    shapes = [tuple(getattr(x, "shape", ())) for x in arrays if x is not None]
    for axis in range(-1, -len(shape) - 1, -1):
        with suppress(FastopsValueError):  # the axis may not hold whole blocks
            if shapes == [part.shape for part in parts_along(codec, shape, axis)[:2]]:
                return axis
    return -1


def _checked(name: str, given: Any, dtype: np.dtype[Any], shape: Shape, owner: str) -> Any:
    array = (
        np.array(given, dtype)
        if type(given) in (int, float) and not shape
        else operands.adopt_values(given)
    )
    if not operands.is_array(array):
        raise FastopsTypeError(f"{name} must be an array, not {given!r}")
    raw = array.dtype in (np.dtype("u1"), np.dtype("V1")) and dtype.itemsize == 1
    if not raw and array.dtype.name != dtype.name:
        raise FastopsTypeError(f"{name} has dtype {array.dtype}, but {owner} needs {dtype}")
    on_gpu = isinstance(array, CudaArray)
    if array.shape == (1,) and not shape:  # as some file formats store a number
        return _checked(name, given.reshape(()) if on_gpu else array.reshape(()), dtype, (), owner)
    if array.shape != shape:
        raise FastopsValueError(f"{name} has shape {array.shape}, but {owner} needs {shape}")
    if on_gpu:
        # The array's library may have no name for the type, so raw bytes stay as they are.
        return given
    if isinstance(array, operands.Spec):
        return operands.Spec(shape, dtype)
    if not array.dtype.isnative:
        return array.astype(dtype)
    return array if array.dtype == dtype else array.view(dtype)


class BlockEncoding(Elementwise):
    """Takes x, importance, tensor_scale and seed. Its options: format, rule, axis, rounding."""

    def vector_axis(self, options: Options) -> int:
        return options[2] if type(options[2]) is int else -1


class QuantizeBlocks(BlockEncoding):
    def build(self, schedule: Schedule, options: Options) -> None:
        super().build(schedule, options)
        shape = schedule.array(0).shape
        name, axis = codec_named(options[0]).format.name, block_axis(options[2], len(shape))
        schedule.finish = partial(BlockQuantized._unchecked, format=name, axis=axis)
        schedule.finish_shape, schedule.raw_results = shape, True


class DequantizeBlocks(Elementwise):
    """Takes the stored arrays. Its options are the fields of a `Form`, and the dtype."""

    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return list(range(rank))

    def planned_operands(self, given: Arguments, options: Options) -> Arguments:
        if len(given) != 1 or not isinstance(b := given[0], BlockQuantized):
            return given
        form = Form(*options[:3])
        if b._form != form:
            raise FastopsValueError(
                f"b is {b.format} of shape {b.shape} along axis {b.axis}, but the plan is for"
                f" {form.format} with rows of {'odd' if form.odd else 'even'} length along axis"
                f" {form.axis}"
            )
        return b._arrays()


QUANTIZE_BLOCKS = QuantizeBlocks("quantize_blocks", quantize_rule).registered()
DEQUANTIZE_BLOCKS = DequantizeBlocks("dequantize_blocks", dequantize_rule).registered()


def encoder_operands(
    function: str, x: Any, importance: Any, tensor_scale: Any, seed: Any
) -> tuple[Any, ...]:
    seed = seed_operand(function, seed)
    return array_operand(x), array_operand(importance), array_operand(tensor_scale), seed


@public
def quantize_blocks(
    x: Any,
    format: str,
    *,
    scale_rule: Literal["floor", "round_up", "search"] = "floor",
    importance: Any = None,
    tensor_scale: Any = None,
    axis: int = -1,
    rounding: Mode | None = None,
    seed: int | np.integer[Any] | None = None,
    backend: Backend | None = None,
) -> BlockQuantized:
    """Quantize in blocks along one axis, to a `BlockQuantized`.

    Parameters
    ----------
    x
        An array of any type, on the host, on a device or in dask.
    format
        An MX format ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8"),
        "nvfp4", a GGUF format ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k" to "q6_k", "iq4_nl",
        "iq4_xs", "iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "gguf_mxfp4") or "nf4". The last
        two kinds need rows of whole blocks.
    scale_rule
        "floor" is the format's standard rule. "round_up" clips nothing, in the MX formats and
        NVFP4. "search" looks for the least squared error, as the K and IQ formats always do.
    importance
        A weight of 0 or more for each position along `axis`. It weighs the squared errors,
        and implies "search".
    tensor_scale
        Replaces the one that NVFP4 takes from `x`, so that several tensors can share one.
    axis
        The axis that blocks run along.
    rounding
        How the MX formats and NVFP4 round their elements, with the names that `cast` takes. None
        is "nearest_even". It does not change the scales.
    seed
        An integer that makes stochastic rounding reproducible.
    backend
        "cpu", "opencl" or "auto". None takes the one set by `config`.
    """
    args = encoder_operands("quantize_blocks", x, importance, tensor_scale, seed)
    options = format, scale_rule, axis, rounding
    result = call(QUANTIZE_BLOCKS, args, options, None, backend)
    if isinstance(result, BlockQuantized):
        return result
    # Inside a fused function, the call gives the recorded parts.
    shape = args[0].shape
    return BlockQuantized._unchecked(result, shape, format, block_axis(axis, len(shape)))


@public
def dequantize_blocks(
    b: BlockQuantized, dtype: Any = np.float32, *, out: Any = None, backend: Backend | None = None
) -> Any:
    """The values that a `BlockQuantized` stands for.

    Parameters
    ----------
    b
        From `quantize_blocks`, or rebuilt from a file.
    dtype
        The float type of the result.
    out
        An array of that type and of `b.shape`, to write the result to.
    backend
        "cpu", "opencl" or "auto". None takes the one set by `config`.
    """
    if not isinstance(b, BlockQuantized):
        raise FastopsTypeError(
            f"dequantize_blocks: b must be a BlockQuantized, not a {type(b).__name__}"
        )
    return call(DEQUANTIZE_BLOCKS, b._arrays(), (*b._form, dtype), out, backend)
