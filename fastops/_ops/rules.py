"""Typing rules: how an operator on lanes becomes one on arrays of every format."""

from collections.abc import Callable, Sequence
from typing import Any

from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View, broadcast
from fastops._dispatch.schedule import Arguments, Options
from fastops._dispatch.trace import Scalar, Trace, Traced, combine, float64_bits
from fastops._errors import FastopsOverflowError, FastopsTypeError, FastopsValueError
from fastops._formats import (
    BOOL,
    FLOAT64,
    INT8,
    UINT64,
    Format,
    format_of,
    smallest_integer,
)
from fastops._ir import arithmetic
from fastops._ir.casts import cast, default_rounding, from_float
from fastops._ir.floats import decode, encode
from fastops._ir.loop import Shape
from fastops._ir.memory import lane_of, wrap
from fastops._ir.saturation import Integer, Wide, saturating
from fastops._ir.values import F64, I8, I64, MASK, U8, U64, Value, select, tidy
from fastops._ops.options import flag
from fastops._ops.promotion import Operand, check_same_kind, promote, promote_to_float

Lanes = Callable[..., Value]
# Takes the operands and the format asked for, if any.
Rule = Callable[[Sequence[Any], Format | None], Traced]
# Takes the operands, and gives the format to compute in.
Typing = Callable[[Sequence[Operand]], Format]


def convert(x: Operand, format: Format) -> Value:
    return x.to(format) if isinstance(x, Scalar) else cast(x.value, x.format, format)


def lanes_of(x: Operand, format: Format) -> Value:
    """The operand in `format`, as the hardware computes with it: narrow floats as float32."""
    if format.is_float and isinstance(x, Traced) and x.format.is_float and format.holds(x.format):
        exact = decode(x.value, x.format)
        return exact.to(F64) if format is FLOAT64 else exact
    return decode(convert(x, format), format) if format.is_float else convert(x, format)


def finish(x: Value, format: Format) -> Value:
    """Round or wrap computed lanes to their format."""
    if format.is_float:
        return tidy(x) if format.bits >= 32 else encode(x, format)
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


def computed(lanes: Lanes, kinds: str, typing: Typing = promote) -> Rule:
    """The usual rule. `kinds` lists those of "bool", "int" and "float" that `lanes` takes."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        format = common(operands, dtype, typing)
        if format.kind not in kinds.split():
            names = " and ".join(str(getattr(x, "format", "a Python number")) for x in operands)
            raise FastopsTypeError(
                f"{names} would be computed in {format}, but the type must be"
                f" {' or '.join(kinds.split())}; cast first"
            )
        result = lanes(*(lanes_of(x, format) for x in operands))
        return combine(format, finish(result, format), *operands)

    return rule


def floating(lanes: Lanes) -> Rule:
    return computed(lanes, "float", promote_to_float)


def _check_bool(dtype: Format | None) -> None:
    if dtype not in (None, BOOL):
        raise FastopsTypeError(
            f"the result is bool, so dtype cannot be {dtype}; cast it, or use out"
        )


def predicate(lanes: Lanes) -> Rule:
    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        _check_bool(dtype)
        return combine(BOOL, lanes(lanes_of(operands[0], promote(operands))), *operands)

    return rule


def truth(x: Operand) -> Value:
    return x.bits(U8, bool).to(MASK) if isinstance(x, Scalar) else convert(x, BOOL)


def logical(lanes: Lanes) -> Rule:
    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        _check_bool(dtype)
        return combine(BOOL, lanes(*map(truth, operands)), *operands)

    return rule


def _clamped(x: Scalar, low: float, high: float, format: Format) -> Value:
    return x.bits(lane_of(format), lambda number: int(min(max(number, low), high)))


def comparison(lanes: Callable[[Value, Any], Value]) -> Rule:
    """Integers are compared exactly, whatever their types."""

    def rule(operands: Sequence[Operand], dtype: Format | None) -> Traced:
        _check_bool(dtype)
        a, b = operands
        if isinstance(a, Scalar) and isinstance(b, Scalar) and a.kind is b.kind is int:
            order = a.trace.number(int, _order, a, b).bits(I8, int)
            return combine(BOOL, lanes(order, 0), a, b)
        format = bool_as_int8(operands)
        if {getattr(x, "format", FLOAT64).kind for x in operands} == {"int"} and format.is_float:
            # A signed type against uint64: a negative number is less, and the rest fit.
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


def _python_integer(x: Scalar, bound: int, exact: bool) -> Integer:
    """A Python integer, cut down to `bound`, past which the result no longer changes."""

    def cut(number: int) -> int:
        if exact and abs(number) > bound:
            raise FastopsOverflowError("a Python integer to be divided must fit in 64 bits")
        return min(max(number, -bound), bound)

    wide = Wide(
        x.bits(U8, lambda number: number < 0).to(MASK),
        x.bits(U64, lambda number: abs(cut(number))),
        x.bits(U64, lambda number: abs(cut(number)) >> 64),
        x.bits(U8, lambda number: abs(number) > bound >= (1 << 65) - 1).to(MASK),
    )
    holder = smallest_integer(-bound, bound)
    value = x.bits(lane_of(holder) if holder else I64, cut)
    rough = x.bits(F64, lambda number: float64_bits(min(max(number, -(2**1023)), 2**1023)))
    return Integer(-bound, bound, value, wide, rough)


def _saturate_integers(name: str, operands: Sequence[Operand], target: Format) -> Value:
    arrays = [x for x in operands if isinstance(x, Traced)]
    if not arrays:
        arrays = [operands[0].as_array()]
        operands = [*arrays, *operands[1:]]
    reach = max(-arrays[0].format.min, arrays[0].format.max)
    limit = 1 << 65 if target.is_float else max(-target.min, target.max)
    bound = min(int(limit if name == "multiply" else limit + reach) + 1, (1 << 65) - 1)
    integers = []
    for i, x in enumerate(operands):
        if isinstance(x, Traced):
            integers.append(Integer.of(x.value, x.format))
        elif i == 0 and name in ("floor_divide", "remainder"):
            integers.append(_python_integer(x, int(UINT64.max), exact=True))
        else:
            integers.append(_python_integer(x, bound, exact=False))
    return saturating(name, integers, target)


def _is_integer(x: Operand) -> bool:
    return x.kind is int if isinstance(x, Scalar) else not x.format.is_float


class Operator(Elementwise):
    """An operator with NumPy's `dtype` and `out`. Its options are `dtype` and `saturate`.

    `float_lanes` is the operator on floats, for those that can saturate.
    """

    def __init__(self, name: str, typed: Rule, required: int, float_lanes: Lanes | None) -> None:
        super().__init__(name, self._apply, required)
        self._typed, self._float_lanes = typed, float_lanes

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        return super().run_traced(trace, args, (*options, into), into)

    def result_shape(self, shape: Shape, out: View | None) -> Shape:
        try:  # operands broadcast to `out`; if they do not, the usual error follows
            return broadcast([shape, out.shape]) if out else shape
        except FastopsValueError:
            return shape

    def _apply(self, *arguments: Any) -> Traced:
        *operands, spelling, saturate, into = arguments
        dtype = None if spelling is None else format_of(spelling)
        if saturate := flag("saturate", saturate):
            result = self._saturated(operands, dtype, dtype or into)
        else:
            result = self._typed(operands, dtype)
        if into is None or into is result.format:
            return result
        if not saturate:
            check_same_kind(result, into, "an out of")
        elif result.format.is_float:
            value = decode(result.value, result.format)
            return combine(into, from_float(value, into, True, default_rounding(into)), result)
        return combine(into, cast(result.value, result.format, into, saturate), result)

    def _saturated(
        self, operands: list[Operand], dtype: Format | None, target: Format | None
    ) -> Traced:
        if all(map(_is_integer, operands)) and self.name != "divide":
            if target is None:
                # The plain rule knows the result's type. Python integers need not fit it here.
                zeros = [
                    x if isinstance(x, Traced) else Scalar(x.trace, int, literal=0)
                    for x in operands
                ]
                target = self._typed(zeros, None).format
            return combine(target, _saturate_integers(self.name, operands, target), *operands)
        format = true_division(operands)
        if self._float_lanes is None:
            raise FastopsTypeError(f"the operands must be integers, not {format}; cast first")
        if dtype and dtype.is_float and dtype.holds(format):
            format = dtype
        target = target or format
        exact = self._float_lanes(*(lanes_of(x, format) for x in operands))
        return combine(target, from_float(exact, target, True, default_rounding(target)), *operands)
