"""The typing rule of `saturate=True`."""

from collections.abc import Sequence

from fastops._errors import FastopsOverflowError, FastopsTypeError
from fastops._formats.scalars import (
    UINT64,
    Format,
    smallest_integer,
)
from fastops._ir.values import F64, I64, MASK, U8, U64, Value
from fastops._lowering.casts import default_rounding, from_float
from fastops._lowering.memory import lane_of
from fastops._lowering.saturation import Integer, Wide, saturating
from fastops._ops.rules import Lanes, Rule, lanes_of, true_division
from fastops._trace.promotion import Operand
from fastops._trace.trace import Scalar, Traced, combine, float64_bits


def _python_integer(x: Scalar, bound: int, exact: bool) -> Integer:
    """A Python integer, clamped to `-bound` and `bound`, beyond which the result is the same. With
    `exact`, a number beyond them is an error.
    """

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
        first, *rest = operands
        assert isinstance(first, Scalar)
        arrays = [first.as_array()]
        operands = [*arrays, *rest]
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


def saturated(
    name: str,
    typed: Rule,
    float_lanes: Lanes | None,
    operands: list[Operand],
    dtype: Format | None,
    target: Format | None,
) -> Traced:
    if all(map(_is_integer, operands)) and name != "divide":
        if target is None:
            # The plain rule knows the result's type. Python integers need not fit it here.
            zeros = [
                x if isinstance(x, Traced) else Scalar(x.trace, int, literal=0) for x in operands
            ]
            target = typed(zeros, None).format
        return combine(target, _saturate_integers(name, operands, target), *operands)
    format = true_division(operands)
    if float_lanes is None:
        raise FastopsTypeError(f"the operands must be integers, not {format}; cast first")
    if dtype and dtype.is_float and dtype.holds(format):
        format = dtype
    target = target or format
    exact = float_lanes(*(lanes_of(x, format) for x in operands))
    return combine(target, from_float(exact, target, True, default_rounding(target)), *operands)
