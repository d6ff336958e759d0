"""Values: the nodes of a graph of primitives, built with Python's operators."""

from __future__ import annotations

import struct
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

from fastops._ir.primitives import FEATURES, LANEWISE


class Lane(NamedTuple):
    """The type of one lane of a vector: a mask, a signed or unsigned integer, or a float."""

    kind: Literal["b", "i", "u", "f"]
    bits: int

    @property
    def size(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def signed(self) -> Lane:
        return Lane("i", self.bits)

    @property
    def unsigned(self) -> Lane:
        return Lane("u", self.bits)


MASK = Lane("b", 1)
I8, I16, I32, I64 = (Lane("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Lane("u", bits) for bits in (8, 16, 32, 64))
F32, F64 = Lane("f", 32), Lane("f", 64)
LANES = {f"{x.kind}{x.bits}": x for x in (MASK, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64)}

Operand: TypeAlias = "Value | float"


class Value:
    """A node of the graph. Python numbers in an expression take the other operand's lane.

    `loose` is a cheaper value that differs at most in which NaN it is. Float arithmetic and
    comparisons read that one, so a chain of them pays for `canonicalize_nan` once.
    """

    __slots__ = ("args", "attr", "lane", "loose", "op")

    def __init__(self, op: str, lane: Lane, args: tuple[Value, ...] = (), attr: Any = None) -> None:
        self.op, self.lane, self.args, self.attr = op, lane, args, attr
        self.loose = self

    def __bool__(self) -> NoReturn:
        raise TypeError("a lane's value is not known while lowering; use select()")

    def __add__(self, other: Operand) -> Value:
        return primitive("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return primitive("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return primitive("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return primitive("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        """Integers truncate; the caller rules out a zero divisor and the least value over -1."""
        return primitive("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return primitive("div", other, self)

    def __and__(self, other: Operand) -> Value:
        return primitive("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return primitive("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return primitive("xor", self, other)

    def __lshift__(self, count: Operand) -> Value:
        """Both shifts take their count modulo the lane's width."""
        return primitive("shl", self, count)

    def __rshift__(self, count: Operand) -> Value:
        return primitive("shr", self, count)

    __radd__, __rmul__ = __add__, __mul__

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return Value("neg", self.lane, (self,)) if self.lane.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        """The magnitude. A NaN may keep its sign."""
        if self.lane.kind == "f":
            return Value("abs", self.lane, (self,))
        if self.lane.kind != "i":
            return self
        size = larger(self, -self)
        if self.lane.bits > 8:
            return size
        # NVIDIA's compiler can take a signed byte's sign from the bits beside it. So on its GPUs,
        # the magnitude is computed from unsigned bytes alone.
        byte = self.view(self.lane.unsigned)
        return either("ptx", smaller(byte, -byte).view(self.lane), size)

    def __lt__(self, other: Operand) -> Value:
        return primitive("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return primitive("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return primitive("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return primitive("le", other, self)

    def eq(self, other: Operand) -> Value:
        return primitive("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return primitive("ne", self, other)

    def to(self, lane: Lane) -> Value:
        """Convert the number. A float becomes an integer by truncation, and must fit it."""
        if lane == self.lane:
            return self
        if self.lane == MASK:
            return select(self, const(1, lane), 0)
        if lane == MASK:
            return self.ne(0)
        return Value("convert", lane, (self.loose if self.lane.kind == "f" else self,))

    def view(self, lane: Lane) -> Value:
        """Reinterpret the bits."""
        if lane == self.lane:
            return self
        return self.args[0].view(lane) if self.op == "view" else Value("view", lane, (self,))

    @property
    def bits(self) -> Value:
        """The bits, as a signed integer: x86 compares those faster than unsigned ones."""
        return self.view(self.lane.signed)


def const(number: float, lane: Lane) -> Value:
    if lane.kind == "f":
        number = int.from_bytes(struct.pack("<f" if lane == F32 else "<d", number), "little")
    return Value("const", lane, attr=int(number) % (1 << lane.bits))


def _alike(*operands: Operand) -> tuple[Value, ...]:
    (lane,) = {operand.lane for operand in operands if isinstance(operand, Value)}
    return tuple(x if isinstance(x, Value) else const(x, lane) for x in operands)


def primitive(op: str, *operands: Operand) -> Value:
    """Apply a row of `primitives.LANEWISE`."""
    row, args = LANEWISE[op], _alike(*operands)
    kind, bits = lane = args[0].lane
    if len(args) != row.arity or not {kind, f"{kind}{bits}"} & {*row.operands.split()}:
        raise TypeError(f"{op} takes {row.arity} of {row.operands}, not {len(args)} of {lane}")
    if kind == "f":
        args = tuple(arg.loose for arg in args)
    return Value(op, LANES.get(row.result, lane), args)


def select(condition: Value, then: Operand, otherwise: Operand) -> Value:
    then, otherwise = _alike(then, otherwise)
    if then.lane == MASK:
        return (condition & then) | (~condition & otherwise)
    return Value("select", then.lane, (condition, then, otherwise))


def rarely(condition: Value, then: Value, otherwise: Value) -> Value:
    """`select`, but `then` is computed only for vectors in which some lane needs it."""
    return Value("rarely", then.lane, (condition, *_alike(then, otherwise)))


def after(first: Value, then: Value) -> Value:
    """`then`, with `first` computed beforehand, so that branches need not each compute `first`."""
    return Value("after", then.lane, (first, then))


def either(feature: str, native: Value, portable: Value) -> Value:
    """`native` on targets that have the feature, else `portable`. Both give the same bits."""
    if feature not in FEATURES:
        raise TypeError(f"{feature!r} is not in the table of features")
    chosen = Value("either", native.lane, _alike(native, portable), feature)
    if native.loose is not native or portable.loose is not portable:
        chosen.loose = either(feature, native.loose, portable.loose)
    return chosen


def smaller(x: Value, bound: Operand) -> Value:
    """The minimum. A float `bound` must not be NaN. A NaN `x` gives `bound`, and zeros tie.

    Of two zeros, either may be the result.
    """
    return primitive("min", x, bound)


def larger(x: Value, bound: Operand) -> Value:
    """The maximum, with the same rules for floats as `smaller`."""
    return primitive("max", x, bound)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """`x` limited to the range from `low` to `high`. A NaN gives `low`."""
    return smaller(larger(x, low), high)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once."""
    return primitive("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return primitive("sqrt", x)


def leading_zeros(x: Value) -> Value:
    return primitive("clz", x)


def multiply_high(a: Value, b: Operand) -> Value:
    """The upper half of the double-width product of unsigned integers."""
    return primitive("mul_hi", a, b)


def group_max(x: Value, group: int) -> Value:
    """The largest unsigned integer in each aligned run of `group` lanes, in all its lanes."""
    return Value("group_max", x.lane, (x,), group)


def look_up(table: Value, index: Value) -> Value:
    """`table[index]`, for an input with the role "table". The int32 index must be in range.

    A table of bytes is padded to 256 entries with its last. With the feature "pick", its index
    may be a uint8.
    """
    return Value("look_up", table.lane, (table, index))


def constant_entry(table: bytes, lane: Lane, index: Value) -> Value:
    """An entry of a table of unsigned integers that is compiled in. The int32 index must fit."""
    return Value("constant_entry", lane, (index,), table)


def never_nan(x: Value) -> Value:
    """Promise that `x` is not NaN, which drops later checks. If it is, the result is undefined."""
    return Value("number", x.lane, (x.loose,))


def is_nan(x: Value) -> Value:
    return const(False, MASK) if x.op == "number" or x.lane.kind != "f" else x.ne(x)


def copy_sign(magnitude: Value, sign: Value) -> Value:
    return (abs(magnitude).bits | (sign.bits & (1 << (sign.lane.bits - 1)))).view(magnitude.lane)


def with_loose(exact: Value, loose: Value) -> Value:
    """`exact`, with a cheaper stand-in that differs at most in which NaN it is."""
    marked = Value(exact.op, exact.lane, exact.args, exact.attr)
    marked.loose = loose
    return marked


def canonicalize_nan(x: Value) -> Value:
    """Make every NaN the positive quiet one, so that all targets give the same bits."""
    quiet = 0x7FC << 20 if x.lane == F32 else 0x7FF8 << 48
    return with_loose(select(is_nan(x), quiet, x.loose.bits).view(x.lane), x.loose)
