"""`quantize`, `dequantize` and `requantize`: ONNX's affine quantization."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Conversion
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsRangeError, FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import FLOAT32, FLOAT64, Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.values import Value, canonicalize_nan, const
from fastops._lowering import quantization
from fastops._lowering.casts import cast
from fastops._lowering.memory import lane_of
from fastops._lowering.rounding import NEAREST, Mode
from fastops._ops.group_reductions import spread
from fastops._ops.grouping import Grouping, check_quantized, grouping_of, whole_or_none
from fastops._ops.public import described
from fastops._ops.rounding import rounding_of, seed_operand
from fastops._ops.rules import lanes_of
from fastops._ops.signatures import Gives, converter
from fastops._settings import Backend
from fastops._trace.promotion import Operand
from fastops._trace.trace import Extent, HostValue, Scalar, Traced, combine


def _array(x: Operand | None, name: str) -> Traced:
    if x is None:
        raise FastopsTypeError(f"{name} is None; pass an array or a number")
    return x.as_array() if isinstance(x, Scalar) else x


def _spread(parameter: Operand, name: str, x: Traced, grouping: Grouping) -> Operand:
    """A scale or zero point, laid along `x` once its shape has been checked."""
    if isinstance(parameter, Scalar) or parameter.ndim == 0:
        return parameter

    def check(shape_of: Callable[[Extent], Shape]) -> None:
        found, whole = shape_of(parameter.extent), shape_of(x.extent)
        needed, single = grouping.shape(whole), found == (1,) and not grouping.blocks
        if not (found == needed or single or grouping.broadcasts(found, whole)):
            hint = ", or pass axis" if grouping.axis is None else ""
            raise FastopsValueError(
                f"{name} has shape {found}, but an array of shape {whole} {grouping}"
                f" needs shape {needed}{hint}"
            )

    x.trace.shape_checks.append((x.trace.current, check))
    return spread(parameter, x, grouping)


def _check_range(parameter: Operand, name: str, fits: Callable[[Any], bool], needed: str) -> None:
    """Check the values at each call, if they are on the host and not computed by the kernel."""
    function = parameter.trace.current
    origin = None if isinstance(parameter, Scalar) else parameter.origin

    def check(numbers: Arguments) -> None:
        if isinstance(parameter, Scalar):
            extremes = [parameter.get(numbers)]
        else:
            array = origin.like if isinstance(origin, HostValue) else numbers[origin or 0]
            if not isinstance(array, np.ndarray) or not array.size:
                return
            array = array if parameter.format.in_numpy else array.astype(np.float32)
            extremes = (
                [array.item()] if array.size == 1 else [array.min().item(), array.max().item()]
            )
            if name.endswith("scale") and extremes[0] <= 0 <= extremes[-1]:
                extremes.append(np.abs(array).min().item())
        for value in extremes:
            if not fits(value):
                with naming(function):
                    error = FastopsRangeError if name.endswith("zero_point") else FastopsValueError
                    raise error(f"{name} must be {needed}, not {value}")

    if isinstance(parameter, Scalar) or origin is not None:
        parameter.trace.value_checks.append(check)


def _scale(
    scale: Operand | None,
    name: str,
    x: Traced,
    grouping: Grouping,
    compute_type: Format,
    divides: bool,
) -> Value:
    if scale is None:
        raise FastopsTypeError(f"{name} is None; pass an array or a number")
    # Magnitudes between these bounds round to neither zero nor inf.
    low, high = (
        (compute_type.step / 2, 2**128 - 2**103)
        if compute_type is FLOAT32
        else (0, 2**1024 - 2**970)
    )
    low, needed = (low, "finite and non-zero") if divides else (-1, "finite")
    _check_range(scale, name, lambda value: low < abs(value) < high, f"{needed} in {compute_type}")
    return lanes_of(_spread(scale, name, x, grouping), compute_type)


def _zero_point(
    zero: Operand | None, name: str, x: Traced, grouping: Grouping, format: Format
) -> Value:
    lane = lane_of(format)
    if zero is None:
        return const(0, lane)
    if format.is_float:
        _check_range(zero, name, lambda value: value == 0, f"0 or None for {format}")
        _spread(zero, name, x, grouping)
        return const(0, lane)
    if zero.kind is not int if isinstance(zero, Scalar) else zero.format.kind != "int":
        kind = zero.kind.__name__ if isinstance(zero, Scalar) else zero.format
        raise FastopsTypeError(f"{name} must be an integer for {format}, not {kind}")
    low, high = format.min, format.max
    _check_range(
        zero, name, lambda value: low <= value <= high, f"from {low} to {high} for {format}"
    )
    zero = _spread(zero, name, x, grouping)
    if isinstance(zero, Scalar):
        return zero.bits(lane, int)
    return cast(zero.value, zero.format, format, saturate=True)


def _quantized(
    x: Traced,
    scale: Any,
    zero: Any,
    seed: Any,
    dtype: Any,
    grouping: Grouping,
    mode: Any,
    prefix: str,
) -> Traced:
    target = check_quantized(format_of(dtype))
    compute_type = FLOAT64 if x.format is FLOAT64 else FLOAT32
    value = quantization.quantize(
        lanes_of(x, compute_type),
        _scale(scale, f"{prefix}scale", x, grouping, compute_type, divides=True),
        _zero_point(zero, f"{prefix}zero_point", x, grouping, target),
        target,
        rounding_of(mode, NEAREST, x, seed),
    )
    return combine(target, value, x)


def _quantize(
    x: Any, scale: Any, zero: Any, seed: Any, dtype: Any, axis: Any, block: Any, mode: Any
) -> Traced:
    x = _array(x, "x")
    return _quantized(x, scale, zero, seed, dtype, grouping_of(axis, block, x.ndim), mode, "")


def _dequantize(q: Any, scale: Any, zero: Any, dtype: Any, axis: Any, block: Any) -> Traced:
    q, target = _array(q, "q"), format_of(dtype)
    grouping = grouping_of(axis, block, q.ndim)
    if not target.is_float:
        raise FastopsTypeError(f"dtype must be a float type, not {target}; use requantize")
    compute_type = FLOAT64 if target is FLOAT64 else FLOAT32
    value = quantization.dequantize(
        q.value,
        _scale(scale, "scale", q, grouping, compute_type, divides=False),
        _zero_point(zero, "zero_point", q, grouping, check_quantized(q.format)),
        q.format,
    )
    return combine(target, cast(canonicalize_nan(value), compute_type, target), q)


def _requantize(
    q: Any, scale: Any, zero: Any, new_scale: Any, new_zero: Any, seed: Any, *options: Any
) -> Traced:
    dtype, axis, block, mode = options
    x = _dequantize(q, scale, zero, np.float32, axis, block)
    return _quantized(
        x, new_scale, new_zero, seed, dtype, grouping_of(axis, block, x.ndim), mode, "new_"
    )


class _Affine(Conversion):
    """An affine conversion, whose second option is the axis of the scales."""

    def vector_axis(self, options: Options) -> int:
        return options[1] if type(options[1]) is int else -1


_QUANTIZE = _Affine("quantize", _quantize).registered()
_DEQUANTIZE = _Affine("dequantize", _dequantize).registered()
_REQUANTIZE = _Affine("requantize", _requantize).registered()

_PARAMETERS = """
x: An array.
q: A quantized array.
dtype: The quantized type: an integer of 2 to 32 bits, or a signed float of 16 bits or fewer.
scale: One number; or one for each index of `axis`; or with `block_size`, one for each block.
    It may be negative, but not zero.
zero_point: What stands for 0, in the same forms as the scale. None is 0.
axis: The axis that the scales, or the blocks, run along.
block_size: How many elements along `axis` share a scale. A pair tiles the last two axes.
rounding: As for `cast`, but the default is "nearest_even" into integers too.
seed: An integer that makes stochastic rounding repeatable."""


@converter
@described(_PARAMETERS)
def quantize(
    x: Any,
    dtype: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    rounding: Mode | None = None,
    seed: int | np.integer[Any] | None = None,
    out: Any = None,
    backend: Backend | None = None,
) -> Any:
    """Quantize an array: `clamp(round(x / scale) + zero_point)`, with a true division."""
    options = dtype, whole_or_none(axis), whole_or_none(block_size), rounding
    return call(
        _QUANTIZE, (x, scale, zero_point, seed_operand("quantize", seed)), options, out, backend
    )


@Gives[np.float32]()
@described(_PARAMETERS)
def dequantize(
    q: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    dtype: Any = np.float32,
    out: Any = None,
    backend: Backend | None = None,
) -> Any:
    """The values that a quantized array stands for: `(q - zero_point) * scale`.

    scale: As for `quantize`, but it may be zero.
    dtype: The result's float type.
    """
    options = dtype, whole_or_none(axis), whole_or_none(block_size)
    return call(_DEQUANTIZE, (q, scale, zero_point), options, out, backend)


@converter
@described(_PARAMETERS)
def requantize(
    q: Any,
    dtype: Any,
    scale: Any,
    zero_point: Any,
    new_scale: Any,
    new_zero_point: Any,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    rounding: Mode | None = None,
    seed: int | np.integer[Any] | None = None,
    out: Any = None,
    backend: Backend | None = None,
) -> Any:
    """`dequantize` to float32 and then `quantize`, in one pass.

    scale: That of `q`, as for `dequantize`.
    zero_point: That of `q`, or None for 0.
    new_scale: That of the result, as for `quantize`.
    new_zero_point: That of the result, or None for 0.
    """
    operands = q, scale, zero_point, new_scale, new_zero_point, seed_operand("requantize", seed)
    options = dtype, whole_or_none(axis), whole_or_none(block_size), rounding
    return call(_REQUANTIZE, operands, options, out, backend)
