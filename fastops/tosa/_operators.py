"""One rule per operator: it checks the operands and attributes, and gives the step to run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastops._dispatch.elementwise import lift
from fastops._formats.scalars import BOOL, FLOAT16, FLOAT32, FORMATS, INT8, INT64, Format
from fastops._ir.values import Value, leading_zeros
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.rules import finish, lanes_of
from fastops._trace.trace import Traced, combine
from fastops.tosa import _lanes
from fastops.tosa._model import Computation, Read, TosaTensor, require, shown
from fastops.tosa._schema import TYPE_FORMATS

_INT16, _INT32 = FORMATS["int16"], FORMATS["int32"]
_FLOATS = (FLOAT16, FORMATS["bfloat16"], FLOAT32)
_NARROW, _WIDE = (INT8, _INT16), (_INT32, INT64)
_INTEGERS, _NUMBERS = _NARROW + _WIDE, _WIDE + _FLOATS
_ANY = tuple(TYPE_FORMATS.values())

Compute = Callable[..., Traced]
# Takes the result, the operands, and the attributes as keywords.
Rule = Callable[..., Computation]


def _check_type(tensor: TosaTensor, *formats: Format) -> None:
    require(tensor.format in formats, f"{tensor} must be {' or '.join(map(str, formats))}")


def _check_shape(tensor: TosaTensor, shape: Sequence[int]) -> None:
    require(tensor.shape == tuple(shape), f"{tensor} must have the shape {list(shape)}")


def _check_range(tensor: TosaTensor, low: float, high: float) -> None:
    """Check the range of a constant. Values that come at run time cannot be checked, so `_lanes`
    defines a result for all of them.
    """
    if tensor.bounds:
        least, most = tensor.bounds
        wanted = f"{low}" if low == high else f"from {low} to {high}"
        wrong = most if low <= least else least
        require(low <= least and most <= high, f"{tensor} holds {wrong}, but must be {wanted}")


def _broadcast(result: TosaTensor, *operands: TosaTensor) -> list[Read]:
    shapes = [x.shape for x in operands]
    listed = " and ".join(map(str, operands))
    require(len(set(map(len, shapes))) == 1, f"{listed} must have the same rank")
    axes = list(zip(*shapes, strict=True))
    require(all(len({*lengths, 1}) <= 2 for lengths in axes), f"{listed} do not broadcast")
    _check_shape(result, [max(lengths) for lengths in axes])
    return [Read(x, x.shape) for x in operands]


def _parameter(
    result: TosaTensor, tensor: TosaTensor, format: Format, per_channel: bool = False
) -> Read:
    """One value for the whole result, or one for each place along its last axis."""
    _check_type(tensor, format)
    _check_shape(tensor, result.shape[-1:] if per_channel else [1])
    return Read(tensor, tensor.shape if per_channel else ())


def _on_lanes(lanes: Callable[..., Value], format: Format | None = None) -> Compute:
    """The result has the first operand's format, unless one is given."""

    def compute(*operands: Traced) -> Traced:
        target = format or operands[0].format
        value = lanes(*(lanes_of(x, x.format) for x in operands))
        return combine(target, finish(value, target), *operands)

    return compute


def _plain(compute: Compute | None, formats: Sequence[Format], gives: Format | None = None) -> Rule:
    """The rule of an operator whose operands have one type and broadcast together."""

    def rule(result: TosaTensor, *operands: TosaTensor) -> Computation:
        _check_type(operands[0], *formats)
        _check_type(operands[-1], operands[0].format)
        _check_type(result, gives or operands[0].format)
        return Computation(result, _broadcast(result, *operands), compute)

    return rule


def _ignores_nan(x: TosaTensor, nan_mode: str | None) -> bool:
    require(nan_mode or not x.format.is_float, "nan_mode must be PROPAGATE or IGNORE")
    return nan_mode == "IGNORE"


def _extreme(on_floats: Callable[..., Value], on_integers: Compute) -> Rule:
    def rule(result: TosaTensor, a: TosaTensor, b: TosaTensor, nan_mode: str | None) -> Computation:
        floats = _on_lanes(partial(on_floats, ignore_nan=_ignores_nan(a, nan_mode)))
        return _plain(floats if a.format.is_float else on_integers, _NUMBERS)(result, a, b)

    return rule


def _clamp(
    result: TosaTensor,
    x: TosaTensor,
    min_val: memoryview,
    max_val: memoryview,
    nan_mode: str | None,
) -> Computation:
    dtype, ignore_nan = x.format.dtype, _ignores_nan(x, nan_mode)
    _check_type(x, *_NARROW, *_FLOATS)
    require(
        min(len(min_val), len(max_val)) >= dtype.itemsize,
        f"min_val and max_val must each hold a {x.format}",
    )
    low, high = (np.frombuffer(data, dtype, 1)[0] for data in (min_val, max_val))
    require(float(low) <= float(high), f"min_val ({low}) must be at most max_val ({high})")

    def lanes(value: Value, least: Value, most: Value) -> Value:
        raised = _lanes.maximum(value, least, ignore_nan=ignore_nan)
        return _lanes.minimum(raised, most, ignore_nan=False)

    def compute(value: Traced) -> Traced:
        clamp = _on_lanes(lanes) if value.format.is_float else ops.clip
        return clamp(value, lift(value.trace, low), lift(value.trace, high))

    return _plain(compute, _ANY)(result, x)


def _arithmetic_right_shift(
    result: TosaTensor, a: TosaTensor, b: TosaTensor, rounded: bool
) -> Computation:
    compute = _on_lanes(_lanes.rounding_right_shift) if rounded else ops.right_shift
    return _plain(compute, _INTEGERS)(result, a, b)


def _select(result: TosaTensor, condition: TosaTensor, a: TosaTensor, b: TosaTensor) -> Computation:
    _check_type(condition, BOOL)
    _check_type(a, BOOL, *_INTEGERS, *_FLOATS)
    _check_type(b, a.format)
    _check_type(result, a.format)
    return Computation(result, _broadcast(result, condition, a, b), ops.where)


def _multiply(result: TosaTensor, a: TosaTensor, b: TosaTensor, shift: TosaTensor) -> Computation:
    count = _parameter(result, shift, INT8)
    _check_type(a, *_INTEGERS, *_FLOATS)
    _check_range(shift, 0, 63 if a.format is _INT32 else 0)
    if a.format in _NARROW:
        return _plain(_on_lanes(_lanes.widening_multiply, _INT32), _ANY, _INT32)(result, a, b)
    step = _plain(ops.multiply, _ANY)(result, a, b)
    if a.format is _INT32 and shift.bounds != (0, 0):
        return Computation(result, [*step.reads, count], _on_lanes(_lanes.shifting_multiply))
    return step


def _zero_point(
    result: TosaTensor, tensor: TosaTensor, format: Format, unsigned: bool = False
) -> Read:
    read = _parameter(result, tensor, format)
    if format is _INT16 and unsigned:
        value = tensor.bounds[0] % 65536 if tensor.bounds else 0
        require(value in (0, 32768), f"{tensor} holds {value}, but must be 0 or 32768")
    elif format is not INT8:
        _check_range(tensor, 0, 0)
    return read


def _negate(
    result: TosaTensor, x: TosaTensor, input_zp: TosaTensor, output_zp: TosaTensor
) -> Computation:
    step = _plain(ops.negative, _INTEGERS + _FLOATS)(result, x)
    zeros = [_zero_point(result, zero, x.format) for zero in (input_zp, output_zp)]
    if x.format.is_float:
        return step
    return Computation(result, [*step.reads, *zeros], _on_lanes(_lanes.negate))


def _table(result: TosaTensor, x: TosaTensor, table: TosaTensor) -> Computation:
    _check_type(x, *_NARROW)
    _check_type(table, x.format)
    _check_shape(table, [256 if x.format is INT8 else 513])
    target = INT8 if x.format is INT8 else _INT32
    _check_type(result, target)

    def compute(index: Traced, entries: Traced) -> Traced:
        return combine(target, _lanes.table(index.value, entries.table()), index)

    return Computation(result, [*_broadcast(result, x), Read(table, table.shape)], compute)


def _cast(result: TosaTensor, x: TosaTensor, input_unsigned: bool = False) -> Computation:
    if input_unsigned:
        require(x.format in _INTEGERS, f"{x} must be an integer type to be read as unsigned")
    source, target = f"u{x.format}" if input_unsigned else x.format.name, result.format.name

    def compute(value: Traced) -> Any:
        return cast(cast(value, source), target, rounding="nearest_even")

    return Computation(result, _broadcast(result, x), compute)


def _rescale(
    result: TosaTensor,
    x: TosaTensor,
    multiplier: TosaTensor,
    shift: TosaTensor,
    input_zp: TosaTensor,
    output_zp: TosaTensor,
    scale32: bool,
    rounding_mode: str | None,
    per_channel: bool,
    input_unsigned: bool,
    output_unsigned: bool,
) -> Computation:
    modes = ["SINGLE_ROUND", "INEXACT_ROUND"]
    if scale32:
        modes.append("DOUBLE_ROUND")
    require(
        rounding_mode in modes,
        f"rounding_mode is {rounding_mode or 'unknown'}, but with scale32={scale32} must be"
        f" {' or '.join(modes)}",
    )
    require(not (input_unsigned and output_unsigned), "input and output cannot both be unsigned")
    for side in (x, result):
        _check_type(side, *_NARROW, _INT32)
        require(
            side.format in _NARROW or not (input_unsigned or output_unsigned),
            f"{side} must be int8 or int16, since one side is unsigned",
        )
    require(x.shape or not per_channel, f"per_channel needs an axis, but {x} has none")
    reads = [
        *_broadcast(result, x),
        _parameter(result, multiplier, _INT32 if scale32 else _INT16, per_channel),
        _parameter(result, shift, INT8, per_channel),
        _zero_point(result, input_zp, x.format, input_unsigned),
        _zero_point(result, output_zp, result.format, output_unsigned),
    ]
    _check_range(multiplier, 0, multiplier.format.max)
    _check_range(shift, _lanes.MIN_SHIFT, _lanes.MAX_SHIFT)
    lanes = partial(
        _lanes.rescale,
        rounding_mode=rounding_mode,
        input_unsigned=input_unsigned,
        output_unsigned=output_unsigned,
    )
    return Computation(result, reads, _on_lanes(lanes, result.format))


def _reshape(result: TosaTensor, x: TosaTensor, shape: TosaTensor) -> Computation:
    assert shape.constant is not None
    lengths = shape.constant.tolist()
    _check_type(result, x.format)
    require(x.size == result.size, f"{x} and {result} must have the same number of elements")
    require(
        len(lengths) == len(result.shape)
        and lengths.count(-1) <= 1
        and all(asked in (-1, given) for asked, given in zip(lengths, result.shape, strict=True)),
        f"{result} must have the shape {shown(lengths)}",
    )
    return Computation(result, [Read(x, result.shape)])


def _transpose(result: TosaTensor, x: TosaTensor, perms: tuple[int, ...]) -> Computation:
    require(
        sorted(perms) == list(range(len(x.shape))),
        f"perms is {shown(list(perms))}, but must list each axis of {x} once",
    )
    _check_type(result, x.format)
    _check_shape(result, [x.shape[axis] for axis in perms])
    return Computation(result, [Read(x, x.shape, perms)])


# The number of operands, and the rule.
RULES: dict[str, tuple[int, Rule]] = {
    "ABS": (1, _plain(ops.abs, _NUMBERS)),
    "ADD": (2, _plain(ops.add, _NUMBERS)),
    "ARITHMETIC_RIGHT_SHIFT": (2, _arithmetic_right_shift),
    "BITWISE_AND": (2, _plain(ops.bitwise_and, _INTEGERS)),
    "BITWISE_NOT": (1, _plain(ops.invert, _INTEGERS)),
    "BITWISE_OR": (2, _plain(ops.bitwise_or, _INTEGERS)),
    "BITWISE_XOR": (2, _plain(ops.bitwise_xor, _INTEGERS)),
    "CAST": (1, _cast),
    "CEIL": (1, _plain(ops.ceil, _FLOATS)),
    "CLAMP": (1, _clamp),
    "CLZ": (1, _plain(_on_lanes(leading_zeros), _WIDE)),
    "COS": (1, _plain(ops.cos, _FLOATS)),
    "EQUAL": (2, _plain(ops.equal, _NUMBERS, BOOL)),
    "ERF": (1, _plain(ops.erf, _FLOATS)),
    "EXP": (1, _plain(ops.exp, _FLOATS)),
    "FLOOR": (1, _plain(ops.floor, _FLOATS)),
    "GREATER": (2, _plain(ops.greater, _NUMBERS, BOOL)),
    "GREATER_EQUAL": (2, _plain(ops.greater_equal, _NUMBERS, BOOL)),
    "IDENTITY": (1, _plain(None, _ANY)),
    "INTDIV": (2, _plain(_on_lanes(_lanes.divide), _WIDE)),
    "LOG": (1, _plain(ops.log, _FLOATS)),
    "LOGICAL_AND": (2, _plain(ops.logical_and, [BOOL])),
    "LOGICAL_LEFT_SHIFT": (2, _plain(ops.left_shift, _INTEGERS)),
    "LOGICAL_NOT": (1, _plain(ops.logical_not, [BOOL])),
    "LOGICAL_OR": (2, _plain(ops.logical_or, [BOOL])),
    "LOGICAL_RIGHT_SHIFT": (2, _plain(_on_lanes(_lanes.logical_right_shift), _INTEGERS)),
    "LOGICAL_XOR": (2, _plain(ops.logical_xor, [BOOL])),
    "MAXIMUM": (2, _extreme(_lanes.maximum, ops.maximum)),
    "MINIMUM": (2, _extreme(_lanes.minimum, ops.minimum)),
    "MUL": (3, _multiply),
    "NEGATE": (3, _negate),
    "POW": (2, _plain(ops.power, _FLOATS)),
    "RECIPROCAL": (1, _plain(ops.reciprocal, _FLOATS)),
    "RESCALE": (5, _rescale),
    "RESHAPE": (2, _reshape),
    "RSQRT": (1, _plain(ops.rsqrt, _FLOATS)),
    "SELECT": (3, _select),
    "SIGMOID": (1, _plain(ops.sigmoid, _FLOATS)),
    "SIN": (1, _plain(ops.sin, _FLOATS)),
    "SUB": (2, _plain(ops.subtract, _NUMBERS)),
    "TABLE": (2, _table),
    "TANH": (1, _plain(ops.tanh, _FLOATS)),
    "TRANSPOSE": (1, _transpose),
}
