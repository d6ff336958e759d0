"""Typing rules of the operators that look at a float's type, and not only at its value."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from fastops._errors import FastopsTypeError
from fastops._formats.scalars import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FORMATS,
    INT64,
    UINT64,
    Format,
)
from fastops._ir.values import I32, I64, MASK, U8, Value, const, copy_sign, is_nan, rarely, select
from fastops._lowering import arithmetic, float_parts
from fastops._lowering.casts import cast, from_float
from fastops._lowering.floats import decode
from fastops._lowering.math.series import with_sign
from fastops._lowering.memory import wrap
from fastops._lowering.rounding import Rounding, rint
from fastops._ops.predicates import check_bool
from fastops._ops.rules import (
    checked_format,
    computed,
    convert,
    finish,
    float_number,
    lanes_of,
    true_division,
    truth,
)
from fastops._trace.promotion import Operand, promote, promote_to_float
from fastops._trace.trace import Scalar, Traced, combine

INT32 = FORMATS["int32"]


def _float_format(operands: Sequence[Operand], dtype: Format | None) -> Format:
    return checked_format(operands, dtype, "float", promote_to_float)


def signbit(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    check_bool(dtype)
    format = promote(operands)
    x = convert(operands[0], format)
    if format.is_float and format.signed:
        return combine(BOOL, (x.bits << (x.lane.bits - format.bits)) < 0, *operands)
    return combine(
        BOOL, x < 0 if format.signed and format is not BOOL else const(0, MASK), *operands
    )


def copysign(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    """The rule of `copysign`. In float32 and float64, a NaN takes the sign too."""
    format = _float_format(operands, dtype)
    a, b = (lanes_of(x, format) for x in operands)
    if format.bits < 32:
        return combine(format, finish(copy_sign(a, b), format), *operands)
    return combine(format, with_sign(finish(abs(a.loose), format), b), *operands)


def frexp(operands: Sequence[Operand], dtype: Format | None) -> tuple[Traced, Traced]:
    format = _float_format(operands, dtype)
    if format.min_exponent > -1:
        raise FastopsTypeError(f"{format} cannot hold a significand below 1; cast to float16 first")
    significand, exponent = float_parts.frexp(lanes_of(operands[0], format))
    return combine(format, finish(significand, format), *operands), combine(
        INT32, exponent, *operands
    )


def ldexp(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    x, n = operands
    if promote([n]).is_float or promote([n]) is UINT64:
        raise FastopsTypeError(
            f"the exponent must fit int64, and cannot be {promote([n])}; cast it"
        )
    if isinstance(x, Scalar) and x.kind is int and isinstance(n, Traced) and n.format is not BOOL:
        # NumPy takes its first ufunc loop that fits, which is float16's.
        format = _float_format([x], dtype or FLOAT16)
    else:
        format = _float_format([x], dtype)
    if isinstance(n, Scalar):
        count = n.bits(I32, lambda number: min(max(number, -(2**30)), 2**30))
    else:
        count = n.value.to(I32 if INT32.holds(n.format) else I64)
    return combine(format, finish(float_parts.ldexp(lanes_of(x, format), count), format), x, n)


def _next(a: Value, b: Value, format: Format) -> Value:
    """The value of the format after `a`, toward `b`."""
    stepped = float_parts.nextafter(a, b)
    if format.bits >= 32:
        return finish(stepped, format)
    # Rounding float32's next value in the same direction gives the narrow format's next value.
    up, down = (from_float(stepped, format, False, Rounding(mode)) for mode in ("ceil", "floor"))
    return select(b > a, up, down)


def nextafter(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    format = _float_format(operands, dtype)
    a, b = (lanes_of(x, format) for x in operands)
    return combine(format, _next(a, b, format), *operands)


def spacing(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    format = _float_format(operands, dtype)
    x = lanes_of(operands[0], format)
    end = const(math.inf, x.lane)
    # NumPy steps away from zero, except in float16, where it always steps up.
    neighbour = decode(
        _next(x, end if format is FLOAT16 else select(x < 0, -end, end), format), format
    )
    gap = select(arithmetic.is_inf(x), math.nan, neighbour - x)
    return combine(format, finish(gap, format), *operands)


def _power_of_ten(decimals: int) -> float:
    """10 ** abs(decimals) by repeated products, as in NumPy. Past 10^22 it is not the nearest
    float.
    """
    return math.prod([10.0] * min(abs(decimals), 309))


def round(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    """NumPy's steps, each rounded as there: scale, round to a whole number, and scale back."""
    x, decimals = operands
    if not (isinstance(decimals, Scalar) and decimals.kind is int):
        raise FastopsTypeError("decimals must be one integer; scale by an array and use rint")
    format = promote([x])
    format = FLOAT16 if format is BOOL else format
    work = (
        format
        if format is FLOAT16 or format is FLOAT64
        else FLOAT32
        if format.is_float
        else FLOAT64
    )
    given = convert(x, format)
    value = decode(cast(given, format, work), work)
    factor = float_number(decimals, work, _power_of_ten)
    coarse = decimals.bits(U8, lambda number: number < 0).to(MASK)

    def whole(scaled: Value) -> Value:
        return rint(decode(finish(scaled, work), work))

    if format.is_float:
        result = rarely(coarse, whole(value / factor) * factor, whole(value * factor) / factor)
        return combine(format, finish(result, format), x)
    rounded = whole(value / factor) * factor
    result = wrap(cast(rounded, FLOAT64, format if format.bits == 64 else INT64), format)
    return combine(format, rarely(coarse, result, given), x)


def nan_to_num(operands: Sequence[Any], dtype: Format | None) -> Traced:
    x, *replacements = operands
    format = promote([x])
    result = convert(x, format)
    if not format.is_float:
        return combine(format, result, x)
    value = decode(result, format)
    tests = is_nan(value), value.eq(math.inf), value.eq(-math.inf)
    for test, given, default in zip(tests, replacements, (0, format.max, format.min), strict=True):
        other = (
            finish(const(default, value.lane), format) if given is None else convert(given, format)
        )
        result = select(test, other, result)
    return combine(format, result, x, *(given for given in replacements if given is not None))


def isclose(operands: Sequence[Operand], dtype: Format | None) -> Traced:
    """NumPy's formula, with each step in the type that NumPy would take for it."""
    a, b, rtol, atol, equal_nan = operands

    def step(function: Any, *given: Operand) -> Any:
        numbers = [x for x in given if isinstance(x, Scalar)]
        if len(numbers) == len(given):
            return a.trace.number(float, lambda *xs: float(function(*xs)), *numbers)
        return computed(function, "float", true_division)(given, None)

    b = step(lambda x: x, b)  # a float, so that the difference cannot wrap
    tolerance = step(operator.add, atol, step(operator.mul, rtol, step(abs, b)))
    gap = step(abs, step(operator.sub, a, b))
    x, y = (lanes_of(x, promote([a, b])) for x in (a, b))
    near, limit = (lanes_of(x, promote([gap, tolerance])) for x in (gap, tolerance))
    close = ((near <= limit) & arithmetic.is_finite(y)) | x.eq(y)
    return combine(BOOL, close | (truth(equal_nan) & is_nan(x) & is_nan(y)), *operands)
