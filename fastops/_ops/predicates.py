"""Typing rules of the operators that give bool: comparisons, tests and logic."""

from collections.abc import Callable, Sequence
from typing import Any

from fastops._errors import FastopsTypeError
from fastops._formats.scalars import (
    BOOL,
    FLOAT64,
    Format,
)
from fastops._ir.values import I8, U64, Value, select
from fastops._lowering.memory import lane_of
from fastops._ops.rules import Lanes, Rule, bool_as_int8, convert, lanes_of, truth
from fastops._trace.promotion import Operand, promote
from fastops._trace.trace import Scalar, Traced, combine


def check_bool(dtype: Format | None) -> None:
    if dtype not in (None, BOOL):
        raise FastopsTypeError(
            f"the result is bool, so dtype cannot be {dtype}; cast it, or use out"
        )


def predicate(lanes: Lanes) -> Rule:
    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        check_bool(dtype)
        return combine(BOOL, lanes(lanes_of(operands[0], promote(operands))), *operands)

    return rule


def logical(lanes: Lanes) -> Rule:
    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        check_bool(dtype)
        return combine(BOOL, lanes(*map(truth, operands)), *operands)

    return rule


def _clamped(x: Scalar, low: float, high: float, format: Format) -> Value:
    return x.bits(lane_of(format), lambda number: int(min(max(number, low), high)))


def comparison(lanes: Callable[[Value, Any], Value]) -> Rule:
    """The rule of a comparison. Integers are compared exactly, whatever their types."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        check_bool(dtype)
        a, b = operands
        if isinstance(a, Scalar) and isinstance(b, Scalar) and a.kind is b.kind is int:
            order = a.trace.number(int, _order, a, b).bits(I8, int)
            return combine(BOOL, lanes(order, 0), a, b)
        format = bool_as_int8(operands)
        if {getattr(x, "format", FLOAT64).kind for x in operands} == {"int"} and format.is_float:
            # A signed type is compared with uint64. A negative number is always the lesser, and any
            # other number fits in uint64.
            x, y = (x.value.to(U64) for x in operands)  # type: ignore[union-attr]
            negative = [(x.value < 0).to(I8) for x in operands]  # type: ignore[union-attr]
            side = negative[1] - negative[0]
        elif format.kind == "int" and (isinstance(a, Scalar) or isinstance(b, Scalar)):
            # A number beyond the format's range is on one side of every element.
            low, high = format.min, format.max
            x, y = (
                _clamped(x, low, high, format) if isinstance(x, Scalar) else convert(x, format)
                for x in operands
            )
            number, sign = (a, 1) if isinstance(a, Scalar) else (b, -1)
            assert isinstance(number, Scalar)
            side = number.bits(I8, lambda n: sign * ((n > high) - (n < low)))
        else:
            return combine(BOOL, lanes(lanes_of(a, format), lanes_of(b, format)), a, b)
        return combine(BOOL, select(side.eq(0), lanes(x, y), lanes(side, 0)), a, b)

    return rule


def _order(a: int, b: int) -> int:
    return (a > b) - (a < b)
