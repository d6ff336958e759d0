"""Typing rules: how an operator on lanes becomes one on arrays of every format."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from fastops._errors import FastopsTypeError
from fastops._formats.scalars import (
    BOOL,
    FLOAT64,
    INT8,
    UINT8,
    Format,
)
from fastops._ir.values import F32, F64, MASK, U8, Value, canonicalize_nan, select, sqrt
from fastops._lowering import arithmetic, integers
from fastops._lowering.casts import cast
from fastops._lowering.floats import decode, encode
from fastops._lowering.math import powers
from fastops._lowering.memory import wrap
from fastops._trace.promotion import Operand, check_same_kind, promote, promote_to_float
from fastops._trace.trace import Scalar, Traced, combine, float32_bits, float64_bits

Lanes = Callable[..., Any]  # gives a Value, or a tuple of them
# Takes the operands and the format asked for, if any.
Rule = Callable[[Sequence[Any], Format | None], Any]
# Takes the operands, and gives the format to compute in.
Typing = Callable[[Sequence[Operand]], Format]


def convert(x: Operand, format: Format) -> Value:
    return x.to(format) if isinstance(x, Scalar) else cast(x.value, x.format, format)


def _rounded_in_range(number: float, format: Format) -> float:
    """A number rounded to a narrow float format, or unchanged if it would overflow or vanish."""
    if number == 0:
        return number if format.signed and not format.negative_zero_is_nan else 0
    if not abs(number) < 2.0**128:
        return number
    place = max(math.frexp(number)[1] - 1, format.min_exponent) - format.fraction
    # A long integer must not be rounded to float64 on the way.
    units = (
        Fraction(number) / 2**place if abs(number) > 2**53 and place > 0 else number / 2.0**place
    )
    rounded = math.ldexp(round(units), place)
    return rounded if rounded and format.min <= rounded <= format.max else number


def float_number(x: Scalar, format: Format, of: Callable[[Any], float] = lambda x: x) -> Value:
    """A Python number as an operand beside arrays of a float format, in the lane that the format
    computes in.
    """
    if format is FLOAT64:
        return x.bits(F64, lambda number: float64_bits(of(number)))
    if format.bits == 32:
        return x.bits(F32, lambda number: float32_bits(of(number)))
    return x.bits(F32, lambda number: float32_bits(_rounded_in_range(of(number), format)))


def lanes_of(x: Operand, format: Format) -> Value:
    """The operand in `format`, as the hardware computes with it: narrow floats as float32."""
    if format.is_float and isinstance(x, Scalar):
        return float_number(x, format)
    if format.is_float and isinstance(x, Traced) and x.format.is_float and format.holds(x.format):
        exact = decode(x.value, x.format)
        return exact.to(F64) if format is FLOAT64 else exact
    return decode(convert(x, format), format) if format.is_float else convert(x, format)


def finish(x: Value, format: Format) -> Value:
    """Round or wrap computed lanes to their format."""
    if format.is_float:
        return canonicalize_nan(x) if format.bits >= 32 else encode(x, format)
    return x if format is BOOL else wrap(x, format)


def common(operands: Sequence[Operand], dtype: Format | None, typing: Typing = promote) -> Format:
    if dtype is None:
        return typing(operands)
    for x in operands:
        check_same_kind(x, dtype, "dtype")
    return dtype


def bool_as_int8(operands: Sequence[Operand]) -> Format:
    format = promote(operands)
    return INT8 if format is BOOL else format


def true_division(operands: Sequence[Operand]) -> Format:
    format = promote(operands)
    return format if format.is_float else FLOAT64


def checked_format(
    operands: Sequence[Operand], dtype: Format | None, kinds: str, typing: Typing = promote
) -> Format:
    """The format to compute in, whose kind ("bool", "int" or "float") must be among `kinds`."""
    format = common(operands, dtype, typing)
    if format.kind not in kinds.split():
        names = " and ".join(str(getattr(x, "format", "a Python number")) for x in operands)
        raise FastopsTypeError(
            f"{names} would be computed in {format}, but the type must be"
            f" {' or '.join(kinds.split())}; cast first"
        )
    return format


def computed(lanes: Lanes, kinds: str, typing: Typing = promote) -> Rule:
    """The usual rule: the operands and the results all have one format."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Any:
        format = checked_format(operands, dtype, kinds, typing)
        result = lanes(*(lanes_of(x, format) for x in operands))
        if isinstance(result, tuple):
            return tuple(combine(format, finish(x, format), *operands) for x in result)
        return combine(format, finish(result, format), *operands)

    return rule


def division(lanes: Lanes, kinds: str, typing: Typing = bool_as_int8) -> Rule:
    """Like `computed`, but division by a Python integer becomes a multiplication."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Any:
        chosen = lanes
        if isinstance(divisor := operands[1], Scalar):
            divide = partial(integers.floor_divide_by_number, from_divisor=divisor.bits)
            chosen = partial(lanes, divide=divide)
        return computed(chosen, kinds, typing)(operands, dtype)

    return rule


_WITH_SQRT = powers.SHORT_EXPONENTS | {0.5: sqrt}
_POWER = partial(powers.power, forms=powers.SHORT_EXPONENTS)
_POWER_WITH_SQRT = partial(powers.power, forms=_WITH_SQRT)


def power(typing: Typing = bool_as_int8, sqrt_from_bits: float = math.inf) -> Rule:
    """In formats of `sqrt_from_bits` or more, a single exponent of 0.5 is `sqrt`, not C's `pow`."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        format = checked_format(operands, dtype, "int float", typing)
        base, exponent = operands
        x, y = lanes_of(base, format), lanes_of(exponent, format)
        forms, general = powers.SHORT_EXPONENTS, _POWER
        if format.bits >= sqrt_from_bits and (isinstance(exponent, Scalar) or not exponent.ndim):
            forms, general = _WITH_SQRT, _POWER_WITH_SQRT
        known = exponent.literal if isinstance(exponent, Scalar) else None
        if not format.is_float:
            result = arithmetic.integer_power(x, y)
        elif known in forms and _rounded_in_range(known, format) == known:
            result = forms[known](x.loose)
        else:
            result = base.trace.expand(general, x, y)
        return combine(format, finish(result, format), *operands)

    return rule


def bitwise_count(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    if dtype not in (None, UINT8):
        raise FastopsTypeError(f"the result is uint8, so dtype cannot be {dtype}; cast it")
    x = lanes_of(operands[0], checked_format(operands, None, "bool int"))
    return combine(UINT8, integers.bitwise_count(x), *operands)


def floating(lanes: Lanes) -> Rule:
    def rule(operands: Sequence[Operand], dtype: Format | None) -> Any:
        expanded = partial(operands[0].trace.expand, lanes)
        return computed(expanded, "float", promote_to_float)(operands, dtype)

    return rule


def in_float64(lanes: Lanes) -> Rule:
    """`floating`, for an expansion that exists only in float64."""

    def widened(*args: Value) -> Value:
        result: Value = lanes(*(x.loose.to(F64) for x in args))
        return result.to(args[0].lane)

    return floating(widened)


def activation(lanes: Lanes, of_bfloat16: Lanes) -> Rule:
    """`floating`, with a shorter form that gives the same bfloat16 results, as codes."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Any:
        format = common(operands, dtype, promote_to_float)
        if format.name != "bfloat16":
            return floating(lanes)(operands, dtype)
        (x,) = operands
        return combine(format, x.trace.expand(of_bfloat16, lanes_of(x, format)), x)

    return rule


def whole(lanes: Lanes) -> Rule:
    """For rounding to a whole number, which leaves integers as they are."""
    return computed(lambda x: lanes(x) if x.lane.kind == "f" else x, "bool int float")


def truth(x: Operand) -> Value:
    return x.bits(U8, bool).to(MASK) if isinstance(x, Scalar) else convert(x, BOOL)


def where(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    condition, *choices = operands
    format = common(choices, dtype)
    chosen = select(truth(condition), *(convert(x, format) for x in choices))
    return combine(format, chosen, *operands)


def clip(operands: Sequence[Any], dtype: Format | None) -> Traced:
    present = [x for x in operands if x is not None]
    format = common(present, dtype)
    x = lanes_of(operands[0], format)
    sides = ((arithmetic.maximum, max, format.min), (arithmetic.minimum, min, format.max))
    for bound, (lanes, tighter, end) in zip(operands[1:], sides, strict=True):
        if isinstance(bound, Scalar) and format.kind == "int":
            # A bound beyond the format's range clips nothing.
            bound = bound.trace.number(int, tighter, bound, Scalar(bound.trace, int, literal=end))
        if bound is not None:
            x = lanes(x, lanes_of(bound, format))
    return combine(format, finish(x, format), *present)
