"""Saturating integer arithmetic: the exact result, clamped to a format.

Where the ranges of the operands show that a lane holds the exact result, it is computed there.
Otherwise it is computed as a sign and a 128-bit magnitude.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fastops._formats.scalars import INT64, UINT64, Format, smallest_integer
from fastops._ir.values import (
    F64,
    I64,
    MASK,
    U8,
    U64,
    Value,
    clamp,
    const,
    either,
    leading_zeros,
    multiply_high,
    primitive,
    select,
    smaller,
)
from fastops._lowering import arithmetic
from fastops._lowering.casts import cast, from_float, round_integer
from fastops._lowering.memory import lane_of
from fastops._lowering.rounding import NEAREST

_NO = const(False, MASK)


class Wide(NamedTuple):
    """A magnitude of `size + high * 2^64`. An operand's `high` is 0 or 1.

    Where `vague` is set, the magnitude is 2^64 or more, and `size` and `high` do not give it.
    """

    negative: Value
    size: Value
    high: Value = const(0, U64)
    vague: Value = _NO

    @property
    def huge(self) -> Value:
        return self.high.ne(0) | self.vague

    @property
    def nonzero(self) -> Value:
        return self.size.ne(0) | self.huge

    def __neg__(self) -> Wide:
        return self._replace(negative=~self.negative)


class Integer(NamedTuple):
    """One operand in each form that may be needed. `value` is exact if a lane holds the range."""

    low: int
    high: int
    value: Value
    wide: Wide
    rough: Value  # as a float64

    @classmethod
    def of(cls, x: Value, format: Format) -> Integer:
        x = x.to(U8) if x.lane == MASK else x
        wide = Wide(x < 0, abs(x).view(x.lane.unsigned).to(U64))
        return cls(int(format.min), int(format.max), x, wide, x.to(F64))

    @property
    def reach(self) -> int:
        return max(-self.low, self.high)


def _add(a: Wide, b: Wide) -> Wide:
    alike = ~(a.negative ^ b.negative)
    a_leads = a.huge | (~b.huge & (a.size >= b.size))
    big, small = select(a_leads, a.size, b.size), select(a_leads, b.size, a.size)
    high = a.high + b.high
    return Wide(
        select(a_leads, a.negative, b.negative),
        select(alike, big + small, big - small),
        select(alike, high + (big + small < big).to(U64), high - (big < small).to(U64)),
        a.vague | b.vague,
    )


def _multiply(a: Wide, b: Wide) -> Wide:
    vague = (a.huge & b.nonzero) | (b.huge & a.nonzero)
    return Wide(a.negative ^ b.negative, a.size * b.size, multiply_high(a.size, b.size), vague)


def _divmod(a: Wide, b: Wide) -> tuple[Wide, Wide]:
    """The floor quotient and the remainder. `a` must not be huge."""
    quotient = select(b.huge, 0, arithmetic.floor_divide(a.size, b.size))
    rest = select(b.nonzero, a.size - quotient * b.size, 0)
    opposed = a.negative ^ b.negative
    inexact = opposed & rest.ne(0)
    addend = Wide(
        b.negative, select(inexact, b.size, 0), select(inexact, b.high, 0), b.vague & inexact
    )
    return Wide(opposed, quotient + inexact.to(U64)), _add(Wide(a.negative, rest), addend)


def _clamp_wide(x: Wide, rough: Value, target: Format) -> Value:
    if target.is_float:
        # Keep the leading 64 bits, and set the last if any dropped bit is set. These round as the
        # whole number does.
        dropped = 64 - leading_zeros(x.high)
        top = arithmetic.left_shift(x.high, 64 - dropped) | arithmetic.right_shift(x.size, dropped)
        top |= arithmetic.left_shift(x.size, 64 - dropped).ne(0).to(U64)
        exact = round_integer(top, x.negative & x.nonzero, target, NEAREST).to(F64)
        exact *= ((dropped + 1023) << 52).view(F64)
        return from_float(select(x.vague, rough, exact), target, True, NEAREST)
    size = select(x.huge, -1, x.size)
    below = cast((-smaller(size, 1 << 63)).view(I64), INT64, target, saturate=True)
    return select(x.negative, below, cast(size, UINT64, target, saturate=True))


class Rule(NamedTuple):
    """An operator in two forms, and the range of its result.

    `lanes` is exact on lanes that hold the bounds which `span` gives. `wide` works on `Wide`s.
    """

    lanes: Callable[..., Value]
    wide: Callable[..., Wide]
    span: Callable[..., tuple[int, ...]]


def _products(a: Integer, b: Integer) -> tuple[int, ...]:
    return a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high


def _distance(a: Integer, b: Integer) -> int:
    return max(a.high - b.low, b.high - a.low)


def _quotients(a: Integer, b: Integer) -> tuple[int, ...]:
    return (-a.low, -a.high) if b.low < 0 else ()


_RULES = {
    "add": Rule(Value.__add__, _add, lambda a, b: (a.low + b.low, a.high + b.high)),
    "subtract": Rule(
        Value.__sub__, lambda a, b: _add(a, -b), lambda a, b: (a.low - b.high, a.high - b.low)
    ),
    "multiply": Rule(Value.__mul__, _multiply, _products),
    "floor_divide": Rule(arithmetic.floor_divide, lambda a, b: _divmod(a, b)[0], _quotients),
    "remainder": Rule(arithmetic.remainder, lambda a, b: _divmod(a, b)[1], lambda a, b: ()),
    "negative": Rule(Value.__neg__, Wide.__neg__, lambda x: (-x.low, -x.high)),
    "abs": Rule(Value.__abs__, lambda x: x._replace(negative=_NO), lambda x: (x.reach,)),
    "sign": Rule(arithmetic.sign, lambda x: Wide(x.negative, x.nonzero.to(U64)), lambda x: ()),
    "square": Rule(arithmetic.square, lambda x: _multiply(x, x), lambda x: (x.reach**2,)),
    "absdiff": Rule(
        arithmetic.absdiff,
        lambda a, b: _add(a, -b)._replace(negative=_NO),
        lambda a, b: (_distance(a, b),),
    ),
    "squared_difference": Rule(
        lambda a, b: arithmetic.square(a - b),
        lambda a, b: _multiply(_add(a, -b), _add(a, -b)),
        lambda a, b: (_distance(a, b) ** 2,),
    ),
}


def _power_of_two(count: Integer, target: Format) -> Integer:
    """2^count, no larger than it takes to saturate; zero for a negative count."""
    top = 64 if target.is_float else target.bits
    negative, size, huge = count.wide.negative, count.wide.size, count.wide.huge
    holder = smallest_integer(0, 1 << top) or UINT64
    if smallest_integer(count.low, count.high):
        steps = clamp(count.value, 0, top).to(lane_of(holder))
        negative = count.value < 0
    else:
        steps = select(huge, top, smaller(size, top)).to(lane_of(holder))
    value = select(negative, 0, arithmetic.left_shift(const(1, steps.lane), steps))
    # 2^1024 is inf, which stands for every larger power.
    exponent = clamp(count.rough, 0, 1024).to(I64)
    rough = ((exponent + 1023) << 52).view(F64)
    return Integer(
        0, 1 << top, value, Wide(_NO, value.to(U64), (~negative & (steps >= 64)).to(U64)), rough
    )


def saturating(name: str, operands: list[Integer], target: Format) -> Value:
    if name == "left_shift":
        name, operands = "multiply", [operands[0], _power_of_two(operands[1], target)]
    rule = _RULES[name]
    bounds = [*rule.span(*operands), *(bound for x in operands for bound in (x.low, x.high))]
    if holder := smallest_integer(min(bounds), max(bounds)):
        exact = rule.lanes(*(x.value.to(lane_of(holder)) for x in operands))
        result = cast(exact, holder, target, saturate=True)
    else:
        rough = rule.lanes(*(x.rough for x in operands))
        result = _clamp_wide(rule.wide(*(x.wide for x in operands)), rough, target)

    alike = all((x.low, x.high) == (target.min, target.max) for x in operands)
    if alike and target.kind == "int" and target.bits >= 8 and name in ("add", "subtract"):
        native = primitive(f"{name[:3]}_sat", *(x.value for x in operands))
        return either("saturate", native, result)
    return result
