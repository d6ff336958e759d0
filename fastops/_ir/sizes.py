"""Sizes that stand for any length, so that one launch serves many shapes.

A launch is prepared by ordinary integer code, run once on `Size`s in place of its operands' lengths
and strides. Arithmetic on them is recorded as formulas. A comparison gives the answer for the
operands at hand, and records a guard: a range that some formula must stay in. For any operands
that pass the guards, the code would have taken the same branches, so evaluating the formulas gives
what running it again would.

Whatever needs a real `int` (a hash, an index, text) gets one, and pins the size to that value.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

_Item = TypeVar("_Item")

# The values of a launch's exported formulas for one call, as int64s.
Sizes = bytes
# From a call's operands to their sizes, or None if a guard fails.
Measure = Callable[..., Sizes | None]

# Every formula stays within this of zero, so that a sum of two fits an int64.
LIMIT = (1 << 62) - 1

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


def _recorded(op: str, reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, int | Size):
            return _apply(op, other, self) if reflected else _apply(op, self, other)
        return _OPERATORS[op](*((other, int(self)) if reflected else (int(self), other)))

    return method


def _compared(test: Callable[[int, int], bool], ranges: Callable[[int], Sequence[Any]]) -> Any:
    """`ranges(bound)` cuts the integers into runs on each of which `test(x, bound)` is constant."""

    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, int | Size):
            return test(int(self), other) if hasattr(other, "__float__") else NotImplemented
        a, b = _current(self), _current(other)
        x, bound = (_apply("-", a, b), 0) if isinstance(b, Size) else (a, b)
        if not isinstance(x, Size):
            return test(x, bound)
        x.guard(*next((low, high) for low, high in ranges(bound) if low <= x.value <= high))
        if x.low == x.high == 0 and isinstance(a, Size) and isinstance(b, Size):
            first, second = sorted((a, b), key=operator.attrgetter("number"))
            second.twin = first
        return test(x.value, bound)

    return method


def _pinning(name: str) -> Any:
    def method(self: Size, *others: Any) -> Any:
        return getattr(int(self), name)(*(int(x) if isinstance(x, Size) else x for x in others))

    return method


def _below_or_not(bound: int) -> Sequence[tuple[int, int]]:
    return (-LIMIT, bound - 1), (bound, LIMIT)


def _above_or_not(bound: int) -> Sequence[tuple[int, int]]:
    return (-LIMIT, bound), (bound + 1, LIMIT)


def _either_side(bound: int) -> Sequence[tuple[int, int]]:
    return (-LIMIT, bound - 1), (bound, bound), (bound + 1, LIMIT)


class Size:
    """A formula, `op` of `a` and `b`, with its `value` for the operands at hand.

    An input has an operand's attribute as `op`, that operand's index as `a`, and the axis as `b`.
    The formula lies from `low` to `high`: by its nature, or because that is `guarded`.
    """

    __slots__ = ("a", "b", "formulas", "guarded", "high", "low", "number", "op", "twin", "value")

    def __init__(
        self, formulas: Formulas, op: str, a: Any, b: Any, value: int, low: int, high: int
    ) -> None:
        self.formulas, self.op, self.a, self.b, self.value = formulas, op, a, b, value
        self.low, self.high, self.guarded = low, high, False
        self.twin: Size | None = None  # an earlier formula that a guard keeps equal to this one
        self.number = len(formulas.recorded)
        formulas.recorded.append(self)
        self.guard(*((-LIMIT, LIMIT) if abs(value) <= LIMIT else (value, value)))

    def guard(self, low: int, high: int) -> None:
        if low > self.low or high < self.high:
            self.low, self.high, self.guarded = max(low, self.low), min(high, self.high), True

    def __index__(self) -> int:
        x = _current(self)
        if isinstance(x, Size):
            x.guard(x.value, x.value)
        return self.value

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __lshift__(self, count: int) -> Any:
        return self * (1 << count)

    def __rshift__(self, count: int) -> Any:
        return self // (1 << count)

    def bit_length(self) -> int:
        return size_class(abs(self), 1)

    __add__, __radd__ = _recorded("+"), _recorded("+", reflected=True)
    __sub__, __rsub__ = _recorded("-"), _recorded("-", reflected=True)
    __mul__, __rmul__ = _recorded("*"), _recorded("*", reflected=True)
    __floordiv__, __rfloordiv__ = _recorded("//"), _recorded("//", reflected=True)
    __mod__, __rmod__ = _recorded("%"), _recorded("%", reflected=True)
    __lt__, __ge__ = _compared(operator.lt, _below_or_not), _compared(operator.ge, _below_or_not)
    __gt__, __le__ = _compared(operator.gt, _above_or_not), _compared(operator.le, _above_or_not)
    __eq__, __ne__ = _compared(operator.eq, _either_side), _compared(operator.ne, _either_side)


for _name in ("hash", "repr", "format", "float", "invert", "rlshift", "rrshift"):
    setattr(Size, f"__{_name}__", _pinning(f"__{_name}__"))
for _name in ("truediv", "pow", "and", "or", "xor"):
    setattr(Size, f"__{_name}__", _pinning(f"__{_name}__"))
    setattr(Size, f"__r{_name}__", _pinning(f"__r{_name}__"))


def _settled(x: Any) -> Any:
    """The simplest form that the guards allow: a constant, or the first of equal formulas."""
    while isinstance(x, Size):
        if x.low == x.high:
            return x.value
        if x.twin is None:
            break
        x = x.twin
    return x


def _current(x: Any) -> Any:
    x = _settled(x)
    if isinstance(x, Size) and x.formulas.closed:
        raise TypeError("a launch serves many shapes; read this length from the call's arrays")
    return x


def _range_of(x: Any) -> tuple[int, int]:
    return (x.low, x.high) if isinstance(x, Size) else (x, x)


def _as_sum(x: Any) -> tuple[Any, int]:
    """Split `x` into a formula and a constant, so that slices of slices get equal lengths."""
    if isinstance(x, Size) and x.op == "+" and not isinstance(x.b, Size):
        return _settled(x.a), x.b
    return x, 0


def _shortened(op: str, a: Any, b: Any) -> Any:
    """The result of `op` in a simpler form, or None if it needs a new formula of `a` and `b`."""
    if op in ("min", "max"):
        (a_low, a_high), (b_low, b_high) = _range_of(a), _range_of(b)
        if a is b or a_high <= b_low:
            return a if op == "min" else b
        return (b if op == "min" else a) if b_high <= a_low else None
    if a is b:
        return {"-": 0, "//": 1, "%": 0}.get(op)
    if isinstance(b, Size):
        (x, first), (y, second) = _as_sum(a), _as_sum(b)
        return first - second if op == "-" and x is y else None
    if (op, b) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return a
    if op == "-":
        return a + -b
    if op == "+" and a.op == "+" and not isinstance(a.b, Size):
        return a.a + (a.b + b)
    if a.op == "*" and not isinstance(a.b, Size):
        if op == "*":
            return a.a * (a.b * b)
        if op in ("//", "%") and a.b % b == 0:
            return a.a * (a.b // b) if op == "//" else 0
    return None


def _apply(op: str, a: Any, b: Any) -> Any:
    if op in ("//", "%") and isinstance(b, Size) and b <= 0:
        b = int(b)  # formulas divide by positive numbers only
    a, b = _current(a), _current(b)
    if op in ("+", "*", "min", "max") and not isinstance(a, Size):
        a, b = b, a
    value = _OPERATORS[op](*(x.value if isinstance(x, Size) else x for x in (a, b)))
    if not (isinstance(a, Size) or isinstance(b, Size)):
        return value
    if (short := _shortened(op, a, b)) is not None:
        return short
    ranges = _range_of(a), _range_of(b)
    if max(map(abs, (value, *ranges[0], *ranges[1]))) > LIMIT or (
        op in ("//", "%") and ranges[1][0] <= 0
    ):
        return _OPERATORS[op](int(a), int(b))
    formulas = (a if isinstance(a, Size) else b).formulas
    key = (op, *((x.number,) if isinstance(x, Size) else x for x in (a, b)))
    if key not in formulas.known:
        if op == "%":
            ends = [0, ranges[1][1] - 1]
        else:  # each of the others is monotonic in each operand
            ends = [_OPERATORS[op](x, y) for x in ranges[0] for y in ranges[1]]
        formulas.known[key] = Size(formulas, op, a, b, value, min(ends), max(ends))
    return _settled(formulas.known[key])


def at_most(x: int, bound: int) -> int:
    """`min`, as a formula. The built-in would record a guard, and so serve fewer shapes."""
    return cast(int, _apply("min", x, bound))


def at_least(x: int, bound: int) -> int:
    """`max`, as a formula."""
    return cast(int, _apply("max", x, bound))


def ceil_div(x: int, divisor: int) -> int:
    """`x / divisor` for a positive divisor, rounded up."""
    return 1 if _current(x) is _current(divisor) else (x + (divisor - 1)) // divisor


def value_of(x: int) -> int:
    """The value for the operands at hand, with no guard: for choices that affect only speed."""
    return x.value if isinstance(x, Size) else x


def size_class(x: int, bits: int) -> int:
    """`x.bit_length() // bits` of a size that is not negative, guarded only to that class."""
    found = value_of(x).bit_length() // bits
    if isinstance(size := _current(x), Size):
        size.guard((1 << (found * bits)) // 2, (1 << ((found + 1) * bits - 1)) - 1)
    return found


def _substituted(item: Any, change: Callable[[Size], Any]) -> Any:
    if isinstance(item, tuple):
        parts = [_substituted(part, change) for part in item]
        return getattr(item, "_make", tuple)(parts)
    return change(item) if isinstance(item, Size) else item


class Formulas:
    """The formulas and guards of one launch. With `pinned`, it serves only one layout."""

    def __init__(self, pinned: bool = False) -> None:
        self.pinned = pinned
        self.recorded: list[Size] = []
        self.known: dict[tuple[Any, ...], Size] = {}
        self.exported: list[Any] = []
        self.closed = False
        self.expired = False  # set by a back end that would now bind the same loops better

    def input(self, operand: int, attribute: str, axis: int | None, value: int) -> int:
        """Stands for `operands[operand].attribute[axis]`, or for the attribute itself."""
        low = 0 if attribute == "shape" else -(1 << 63)
        size = Size(self, attribute, operand, axis, int(value), low, 1 << 63)
        return int(size) if self.pinned else cast(int, _settled(size))

    def place(self, values: Sequence[int]) -> int:
        """Make these part of each call's `Sizes`. Returns the index of the first."""
        self.exported += values
        return len(self.exported) - len(values)

    def export(self, values: Sequence[int]) -> Callable[[Sizes], tuple[int, ...]]:
        """A function that gives these values for a call, from its `Sizes`."""
        settled = tuple(map(_settled, values))
        if not any(isinstance(x, Size) for x in settled):
            return lambda sizes: settled
        start, unpack = 8 * self.place(values), struct.Struct(f"{len(values)}q").unpack_from
        return lambda sizes: unpack(sizes, start)

    def export_nested(self, item: _Item) -> Callable[[Sizes], _Item]:
        """`export` for the sizes within nested tuples. The function is slow, so call it rarely."""
        found: list[Any] = []
        _substituted(item, found.append)
        read = self.export(found)

        def rebuilt(sizes: Sizes) -> _Item:
            values = iter(read(sizes))
            return cast(_Item, _substituted(item, lambda size: next(values)))

        return rebuilt

    def close(self) -> list[Size]:
        """End the recording. Returns the formulas that a call must evaluate, in order."""
        self.closed = True
        self.exported = list(map(_settled, self.exported))
        needed = {x.number for x in self.exported if isinstance(x, Size)}
        for size in reversed(self.recorded):
            if size.guarded or size.number in needed:
                needed.add(size.number)
                # Operands are not replaced by their twins here, because one of these formulas is
                # the guard that makes the twins equal.
                size.a, size.b = (
                    x.value if isinstance(x, Size) and x.low == x.high else x
                    for x in (size.a, size.b)
                )
                needed.update(x.number for x in (size.a, size.b) if isinstance(x, Size))
        steps = [size for size in self.recorded if size.number in needed]
        self.recorded, self.known = [], {}
        return steps

    def in_python(self) -> Measure:
        """Close, and give the formulas as a Python function."""

        def text(x: Any) -> str:
            return f"s{x.number}" if isinstance(x, Size) else str(int(x))

        lines = ["def measure(*operands):", "if formulas.expired: return None"]
        for size in self.close():
            if size.op in ("min", "max"):
                formula = f"{size.op}({text(size.a)}, {text(size.b)})"
            elif size.op in _OPERATORS:
                formula = f"{text(size.a)} {size.op} {text(size.b)}"
            else:
                formula = f"operands[{size.a}].{size.op}"
                if size.b is not None:
                    formula += f"[{size.b}]"
            lines.append(f"{text(size)} = {formula}")
            if size.guarded:
                lines.append(f"if not {size.low} <= {text(size)} <= {size.high}: return None")
        lines.append(f"return pack({', '.join(map(text, self.exported))})")
        names: dict[str, Any] = {"formulas": self}
        names["pack"] = struct.Struct(f"{len(self.exported)}q").pack
        # Generated source runs five times as fast as a loop over the formulas.
        exec("\n    ".join(lines), names)
        # A function that stayed in its own globals would be a reference cycle.
        return cast(Measure, names.pop("measure"))
