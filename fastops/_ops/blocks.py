"""`quantize_blocks`, `dequantize_blocks` and `BlockQuantized`, for every row of block formats."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._formats.blocks import BLOCK_FORMATS, BlockFormat, PlanarFormat
from fastops._formats.scalars import FLOAT32, UINT8, format_of
from fastops._interop.cuda import CudaArray
from fastops._ir.loop import Shape
from fastops._ir.program import Program, copy_of_bytes
from fastops._lowering.blocks import STRUCT_INPUTS, decoder, encoder, float32_copier, rules_of
from fastops._ops.importance import (
    check_importance,
    check_importance_shape,
    rule_with_importance,
)
from fastops._ops.options import array_operand
from fastops._ops.public import public
from fastops._ops.tensor_scale import choose_tensor_scale, copy_tensor_scale
from fastops._settings import Backend, one_of

_PARTS = ("data", "scales", "tensor_scale")


def _block_format(name: Any) -> BlockFormat:
    return BLOCK_FORMATS[one_of("format", name, tuple(BLOCK_FORMATS))]


def layout_of_parts(format: BlockFormat, shape: Shape) -> list[tuple[np.dtype[Any], Shape]]:
    """The dtypes and shapes of data and, if the format has them, of scales and tensor_scale."""
    if not shape:
        raise FastopsValueError(
            "a 0-d array has no axis for blocks to run along; reshape it to (1,)"
        )
    *rows, length = shape
    blocks = -(-length // format.block)
    if isinstance(format, PlanarFormat):
        packed = format.element.bits == 4
        data = (UINT8.dtype, (*rows, -(-length // 2))) if packed else (format.element.dtype, shape)
        parts = [data, (format.scale.dtype, (*rows, blocks)), (FLOAT32.dtype, ())]
        return parts[: 2 + (format.family == "nvfp4")]
    if length % format.block:
        other = 'a format of 32, such as "q5_0"' if length % 32 == 0 else "an MX format"
        raise FastopsValueError(
            f"{format.name} needs rows of whole blocks of {format.block}, but the last axis has"
            f" {length} elements; pad it to {blocks * format.block}, or use {other}"
        )
    parts = [(UINT8.dtype, (*rows, blocks * format.size)), (FLOAT32.dtype, (*rows, blocks))]
    return parts[: 1 + (format.family == "nf4")]


@dataclass(frozen=True, eq=False, init=False)
class BlockQuantized:
    """An array of `shape`, quantized in blocks along its last axis.

    To rebuild one from a file, pass its fields; `data` and `scales` may be raw bytes. A GGUF
    format has only `data`, and only "nvfp4" has a `tensor_scale`; the others are None.
    """

    data: Any
    scales: Any
    tensor_scale: Any
    shape: Shape
    format: str

    def __init__(
        self, data: Any, scales: Any, tensor_scale: Any, shape: Iterable[int], format: str
    ) -> None:
        with naming("BlockQuantized"):
            format = str(format) if isinstance(format, str | np.ndarray) else format
            shape = operands.shape_of(shape)
            layout = layout_of_parts(_block_format(format), shape)
            if (tensor_scale is None) != (len(layout) < 3):
                needed = "None" if len(layout) < 3 else "a float32 number"
                raise FastopsValueError(f"tensor_scale must be {needed} for {format}")
            if scales is not None and len(layout) < 2:
                raise FastopsValueError(f"scales must be None for {format}: its data holds them")
            fields = {"data": data, "scales": scales, "tensor_scale": tensor_scale}
            for name, expected in zip(list(fields), layout, strict=False):
                fields[name] = _checked(name, fields[name], *expected, f"{format} of shape {shape}")
            outer = fields["tensor_scale"]
            if isinstance(outer, np.ndarray) and not 0 < outer.item() < math.inf:
                raise FastopsValueError(f"tensor_scale must be finite and positive, not {outer}")
        vars(self).update(fields, shape=shape, format=format)

    def _arrays(self) -> tuple[Any, ...]:
        return tuple(x for x in (self.data, self.scales, self.tensor_scale) if x is not None)

    def _moved(self, move: Callable[[Any], Any]) -> "BlockQuantized":
        parts = [
            None if x is None else move(x) for x in (self.data, self.scales, self.tensor_scale)
        ]
        return BlockQuantized(parts[0], parts[1], parts[2], self.shape, self.format)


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


def _copied(schedule: Schedule, view: View, program: Program, dtype: np.dtype[Any]) -> View:
    copy = schedule.temporary(dtype, view.shape)
    schedule.map(program, view.shape, [view, copy])
    return copy


def _has_gaps(view: View) -> bool:
    return view.strides[-1] != view.dtype.itemsize


def _map(schedule: Schedule, program: Program, shape: Shape, views: list[View]) -> None:
    """Run a program. Where a port has structs, each is a run of the view's last axis."""
    for i, (view, port) in enumerate(zip(views, program.ports, strict=True)):
        if port.role == "struct":
            count = view.shape[-1] // (port.lane.size // view.dtype.itemsize)
            views[i] = view._replace(
                shape=(*view.shape[:-1], count), strides=(*view.strides[:-1], port.lane.size)
            )
    schedule.map(program, shape, views)


class QuantizeBlocks(Operation):
    def build(self, schedule: Schedule, options: Options) -> None:
        x, (importance, tensor_scale) = schedule.array(0), schedule.arguments[1:]
        format = _block_format(options[0])
        rule = one_of("scale_rule", options[1], rules_of(format))
        results = [schedule.result(*part) for part in layout_of_parts(format, x.shape)]
        inputs = {"x": x}
        if importance is not None:
            rule = rule_with_importance(rule, "floor")
            check_importance_shape(importance.shape, x.shape)
            schedule.checks.append(lambda args: check_importance(args[1]))
            copier = float32_copier(importance.dtype)
            inputs["importance"] = _copied(schedule, importance, copier, FLOAT32.dtype)
        if format.family == "nvfp4":
            inputs["tensor_scale"] = outer = results.pop()
            if tensor_scale is None:
                choose_tensor_scale(schedule, x, outer)
            else:
                copy_tensor_scale(schedule, tensor_scale, outer)
        elif tensor_scale is not None:
            raise FastopsValueError(f"{format.name} has no tensor scale; leave out tensor_scale")

        lanes = x.shape
        if not isinstance(format, PlanarFormat):
            lanes = (*x.shape[:-1], x.shape[-1] // format.sub_block)
            if x.dtype not in STRUCT_INPUTS or _has_gaps(x):
                inputs["x"] = _copied(schedule, x, float32_copier(x.dtype), FLOAT32.dtype)
        program = encoder(format, inputs["x"].dtype, rule, importance is not None)
        _map(schedule, program, lanes, [*map(inputs.__getitem__, program.sources), *results])

        fixed = {"scales": None, "tensor_scale": None, "format": format.name}

        def finish(parts: list[Any], shape: Shape) -> BlockQuantized:
            # The constructor's checks take longer than quantizing 2^15 elements.
            result = object.__new__(BlockQuantized)
            vars(result).update(fixed, shape=shape)
            vars(result).update(zip(_PARTS, parts, strict=False))
            return result

        schedule.finish, schedule.finish_shape = finish, x.shape
        schedule.raw_results = True


def _form_of(b: BlockQuantized) -> tuple[str, bool]:
    """With the data's shape, this gives `b.shape`. So one launch serves all shapes."""
    return b.format, b.shape[-1] % 2 == 1


def decoded_shape(format: BlockFormat, data: Shape, odd: bool) -> Shape:
    *rows, size = data
    if not isinstance(format, PlanarFormat):
        return (*rows, size // format.size * format.block)
    return (*rows, 2 * size - odd) if format.element.bits == 4 else data


class DequantizeBlocks(Operation):
    def planned_operands(self, given: Arguments, options: Options) -> Arguments:
        if len(given) != 1 or not isinstance(b := given[0], BlockQuantized):
            return given
        if _form_of(b) != options[:2]:
            rows = "odd" if options[1] else "even"
            raise FastopsValueError(
                f"b is {b.format} of shape {b.shape}, but the plan is for {options[0]} with rows"
                f" of {rows} length"
            )
        return b._arrays()

    def build(self, schedule: Schedule, options: Options) -> None:
        name, odd, dtype = options
        format = BLOCK_FORMATS[name]
        shape = decoded_shape(format, schedule.array(0).shape, odd)
        target = format_of(dtype)
        if not target.is_float:
            raise FastopsTypeError(f"dtype must be a float type, not {target}")
        if schedule.outs is not None and len(schedule.outs) != 1:
            raise FastopsValueError(f"out has {len(schedule.outs)} arrays, but there is 1 result")
        result = schedule.result(target.dtype, shape)
        parts = dict(zip(_PARTS, schedule.arguments, strict=False))
        if not isinstance(format, PlanarFormat) and _has_gaps(parts["data"]):
            parts["data"] = _copied(schedule, parts["data"], copy_of_bytes(), UINT8.dtype)
        program = decoder(format, target, not result.dtype.isnative)
        _map(schedule, program, shape, [*map(parts.__getitem__, program.sources), result])


_QUANTIZE_BLOCKS = QuantizeBlocks("quantize_blocks").registered()
_DEQUANTIZE_BLOCKS = DequantizeBlocks("dequantize_blocks").registered()


@public
def quantize_blocks(
    x: Any,
    format: str,
    *,
    scale_rule: Literal["floor", "round_up", "search"] = "floor",
    importance: Any = None,
    tensor_scale: Any = None,
    backend: Backend | None = None,
) -> BlockQuantized:
    """Quantize in blocks along the last axis, to a `BlockQuantized`.

    Parameters
    ----------
    x
        An array of any type, on the host, on a device or in dask.
    format
        An MX format ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8"),
        "nvfp4", a GGUF format ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k" to "q6_k", "iq4_nl",
        "iq4_xs", "gguf_mxfp4") or "nf4". The last two kinds need rows of whole blocks.
    scale_rule
        "floor" is the format's standard rule. "round_up" clips nothing, in the MX formats and
        NVFP4. "search" looks for the least squared error, as the K and IQ formats always do.
    importance
        A weight of 0 or more for each position of the last axis. It weighs the squared errors,
        and implies "search".
    tensor_scale
        Replaces the one that NVFP4 takes from `x`, so that several tensors can share one.
    backend
        "cpu", "opencl" or "auto". None takes the one set by `config`.
    """
    args = array_operand(x), array_operand(importance), array_operand(tensor_scale)
    result: BlockQuantized = call(_QUANTIZE_BLOCKS, args, (format, scale_rule), None, backend)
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
    return call(_DEQUANTIZE_BLOCKS, b._arrays(), (*_form_of(b), dtype), out, backend)
