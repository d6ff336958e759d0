"""`quantize_blocks`, `dequantize_blocks` and `BlockQuantized`, for every row of block formats."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsAxisError, FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import format_of
from fastops._interop.cuda import CudaArray
from fastops._ir.loop import Shape
from fastops._lowering.blocks import codec_of
from fastops._lowering.blocks.codec import PART_NAMES
from fastops._lowering.rounding import Mode
from fastops._ops.block_loops import add_decoding, codec_named, encoder_for
from fastops._ops.options import array_operand, seed_operand
from fastops._ops.public import public
from fastops._settings import Backend


def block_axis(axis: Any, shape: Shape) -> int:
    """The axis that blocks run along, counted from the last as -1."""
    if not shape:
        raise FastopsValueError(
            "a 0-d array has no axis for blocks to run along; reshape it to (1,)"
        )
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise FastopsTypeError(f"axis must be an integer, not {axis!r}")
    if not -len(shape) <= axis < len(shape):
        raise FastopsAxisError(f"axis {axis} is out of range for an array of shape {shape}")
    return int(axis) % len(shape) - len(shape)


def _with_axis_last(rank: int, axis: int) -> list[int]:
    return [*(other for other in range(rank) if other != axis % rank), axis % rank]


def moved_last(view: View, axis: int) -> View:
    return view.transposed(_with_axis_last(len(view.shape), axis))


def stored_shape(shape: Shape, axis: int) -> Shape:
    """The shape that the stored arrays stand for: `shape`, with the axis of the blocks last."""
    return tuple(shape[other] for other in _with_axis_last(len(shape), axis))


@dataclass(frozen=True, eq=False, init=False)
class BlockQuantized:
    """An array of `shape`, quantized in blocks along `axis`.

    To rebuild one from a file, pass its fields; `data` and `scales` may be raw bytes. A GGUF
    format has only `data`, and only "nvfp4" has a `tensor_scale`; the others are None.
    `data` and `scales` are those of the array with `axis` moved to the end.
    """

    data: Any
    scales: Any
    tensor_scale: Any
    shape: Shape
    format: str
    axis: int = -1  # the default also serves pickles that have no such field

    def __init__(
        self,
        data: Any,
        scales: Any,
        tensor_scale: Any,
        shape: Iterable[int],
        format: str,
        *,
        axis: int = -1,
    ) -> None:
        with naming("BlockQuantized"):
            # `np.load` gives a string or a number as an array with no axes.
            format = str(format) if isinstance(format, str | np.ndarray) else format
            shape, codec = operands.shape_of(shape), codec_named(format)
            axis = block_axis(axis[()] if isinstance(axis, np.ndarray) else axis, shape)
            parts = codec.parts(stored_shape(shape, axis))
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
        """The constructor's checks take longer than quantizing 2^15 elements."""
        result = object.__new__(cls)
        vars(result).update(scales=None, tensor_scale=None, shape=shape, format=format, axis=axis)
        vars(result).update(zip(PART_NAMES, arrays, strict=False))
        return result

    def _arrays(self) -> tuple[Any, ...]:
        return tuple(x for x in (self.data, self.scales, self.tensor_scale) if x is not None)

    def _moved(self, move: Callable[[Any], Any]) -> "BlockQuantized":
        data, scales, tensor_scale = (
            None if x is None else move(x) for x in (self.data, self.scales, self.tensor_scale)
        )
        return BlockQuantized(data, scales, tensor_scale, self.shape, self.format, axis=self.axis)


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
        return given  # its library may have no name for the type, so raw bytes stay as they are
    if isinstance(array, operands.Spec):
        return operands.Spec(shape, dtype)
    if not array.dtype.isnative:
        return array.astype(dtype)
    return array if array.dtype == dtype else array.view(dtype)


class BlockEncoding(Operation):
    """Takes x, importance, tensor_scale and seed. Its options: format, rule, axis, rounding."""

    def vector_axis(self, options: Options) -> int:
        return options[2] if type(options[2]) is int else -1

    def is_random(self, options: Options) -> bool:
        return isinstance(options[3], str) and options[3] == "stochastic"


class QuantizeBlocks(BlockEncoding):
    def build(self, schedule: Schedule, options: Options) -> None:
        x, (name, rule, axis, rounding) = schedule.array(0), options
        codec, axis = codec_named(name), block_axis(axis, x.shape)
        rows = moved_last(x, axis)
        parts = [schedule.result(*part) for part in codec.parts(rows.shape)]
        outer = parts[2] if codec.has_tensor_scale else None
        encoder_for(schedule, codec, rows, rule, rounding, outer).store(schedule, parts)

        def finish(arrays: list[Any], shape: Shape) -> BlockQuantized:
            return BlockQuantized._unchecked(arrays, shape, codec.format.name, axis)

        schedule.finish, schedule.finish_shape = finish, x.shape
        schedule.raw_results = True


class Form(NamedTuple):
    """With the data's shape, this gives a `BlockQuantized`'s. So one launch serves all shapes."""

    format: str
    axis: int
    odd: bool  # whether the length of that axis is

    @classmethod
    def of(cls, b: BlockQuantized) -> "Form":
        return cls(b.format, b.axis, b.shape[b.axis] % 2 == 1)

    def decoded_shape(self, data: Shape) -> Shape:
        *others, size = data
        others.insert(self.axis + len(data), codec_of(self.format).row_length(size, self.odd))
        return tuple(others)


class DequantizeBlocks(Operation):
    """Takes the stored arrays. Its options are the fields of a `Form`, and the dtype."""

    def planned_operands(self, given: Arguments, options: Options) -> Arguments:
        if len(given) != 1 or not isinstance(b := given[0], BlockQuantized):
            return given
        form = Form(*options[:3])
        if Form.of(b) != form:
            raise FastopsValueError(
                f"b is {b.format} of shape {b.shape} along axis {b.axis}, but the plan is for"
                f" {form.format} with rows of {'odd' if form.odd else 'even'} length along axis"
                f" {form.axis}"
            )
        return b._arrays()

    def build(self, schedule: Schedule, options: Options) -> None:
        form, target = Form(*options[:3]), format_of(options[3])
        if not target.is_float:
            raise FastopsTypeError(f"dtype must be a float type, not {target}")
        if schedule.outs is not None and len(schedule.outs) != 1:
            raise FastopsValueError(f"out has {len(schedule.outs)} arrays, but there is 1 result")
        result = schedule.result(target.dtype, form.decoded_shape(schedule.array(0).shape))
        codec = codec_of(form.format)
        add_decoding(schedule, codec, schedule.arguments, moved_last(result, form.axis))


QUANTIZE_BLOCKS = QuantizeBlocks("quantize_blocks").registered()
DEQUANTIZE_BLOCKS = DequantizeBlocks("dequantize_blocks").registered()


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
        The axis that blocks run along. The result stores `x` with that axis moved to the end.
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
    result: BlockQuantized = call(QUANTIZE_BLOCKS, args, options, None, backend)
    return result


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
    return call(DEQUANTIZE_BLOCKS, b._arrays(), (*Form.of(b), dtype), out, backend)
