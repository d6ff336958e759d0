"""NumPy's arithmetic, order and shifts, on integer and float lanes."""

import math
from collections.abc import Callable

from fastops._ir.values import (
    F32,
    F64,
    I32,
    MASK,
    Value,
    const,
    copy_sign,
    either,
    fma,
    is_nan,
    larger,
    primitive,
    rarely,
    select,
    smaller,
)
from fastops._lowering.rounding import floor, trunc

Divide = Callable[[Value, Value], Value]


def add(a: Value, b: Value) -> Value:
    return a | b if a.lane == MASK else a + b


def multiply(a: Value, b: Value) -> Value:
    return a & b if a.lane == MASK else a * b


def square(x: Value) -> Value:
    return x * x


def sign(x: Value) -> Value:
    unit = (x > 0).to(x.lane) - (x < 0).to(x.lane)
    return select(is_nan(x), x, unit) if x.lane.kind == "f" else unit


def absdiff(a: Value, b: Value) -> Value:
    return abs(a - b) if a.lane.kind == "f" else larger(a, b) - smaller(a, b)


def minimum(a: Value, b: Value) -> Value:
    """The smaller operand. A NaN in either gives NaN, and -0 is less than +0."""
    if a.lane.kind != "f":
        return a & b if a.lane == MASK else smaller(a, b)
    # Each order of comparing yields its second operand on a tie or a NaN. The union of their
    # bits keeps a NaN a NaN, and a minus sign on zero.
    a, b = a.loose, b.loose
    return (select(a < b, a, b).bits | select(b < a, b, a).bits).view(a.lane)


def maximum(a: Value, b: Value) -> Value:
    if a.lane.kind != "f":
        return a | b if a.lane == MASK else larger(a, b)
    return -minimum(-a.loose, -b.loose)


def ignoring_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def chosen(a: Value, b: Value) -> Value:
        if a.lane.kind != "f":
            return choose(a, b)
        return choose(select(is_nan(a), b.loose, a.loose), select(is_nan(b), a.loose, b.loose))

    return chosen


def relu(x: Value) -> Value:
    return x if x.lane == MASK else select(x <= 0, 0, x.loose)


def leaky_relu(x: Value, slope: Value) -> Value:
    return select(x > 0, x.loose, x * slope)


def is_finite(x: Value) -> Value:
    return abs(x.loose) < math.inf if x.lane.kind == "f" else const(True, MASK)


def is_inf(x: Value) -> Value:
    return abs(x.loose).eq(math.inf) if x.lane.kind == "f" else const(False, MASK)


def _within_width(count: Value) -> Value:
    return count.view(count.lane.unsigned) < count.lane.bits


def left_shift(x: Value, count: Value) -> Value:
    """`x << count`. A negative count gives zero, as a count past the width does."""
    return select(_within_width(count), x << count, 0)


def right_shift(x: Value, count: Value) -> Value:
    if x.lane.kind == "u":
        return select(_within_width(count), x >> count, 0)
    return x >> select(_within_width(count), count, x.lane.bits - 1)


def _integer_quotient(a: Value, b: Value) -> Value:
    """The floor of a / b. Zero for b = 0; the least value over -1 wraps."""
    lane = a.lane
    special = b.eq(0) | b.eq(-1) if lane.kind == "i" else b.eq(0)
    divisor = select(special, 1, b)
    # No CPU divides integer vectors, but a float with twice the bits has the same floor.
    if lane.bits <= 16:
        quotient = floor(a.to(I32).to(F32) / divisor.to(I32).to(F32)).to(I32).to(lane)
    else:
        quotient = a / divisor
        if lane.kind == "i":
            quotient -= ((quotient * divisor).ne(a) & ((a ^ divisor) < 0)).to(lane)
        if lane.bits == 32:
            quotient = either("fast_float64", floor(a.to(F64) / divisor.to(F64)).to(lane), quotient)
    return select(special, a * b, quotient)


def _fmod(a: Value, b: Value) -> Value:
    size, divisor = abs(a.loose), abs(b.loose)
    quotient = trunc(size / divisor)
    # This remainder is exact as long as the quotient is exact.
    rest = fma(-quotient, divisor, size)
    rest = select(rest < 0, rest + divisor, rest)
    usual = (quotient < 2.0 ** (23 if a.lane == F32 else 52)) & (divisor < math.inf)
    return copy_sign(rarely(~usual, primitive("fmod", size, divisor), rest), a.loose)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's divmod, which is also NumPy's."""
    rest = _fmod(a, b)
    quotient = (a - rest) / b
    opposed = rest.ne(0) & ((b < 0) ^ (rest < 0))
    rest = select(opposed, rest + b, select(rest.eq(0), copy_sign(rest, b.loose), rest))
    quotient = select(opposed, quotient - 1, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    whole = select(quotient.eq(0), copy_sign(quotient, a / b), whole)
    return select(b.eq(0), a / b, whole), rest


# The next four functions take `divide`, the floor of an integer quotient, so that a caller can
# supply a quicker one.


def divmod(a: Value, b: Value, divide: Divide = _integer_quotient) -> tuple[Value, Value]:
    if a.lane.kind == "f":
        return _float_divmod(a, b)
    quotient = divide(a, b)
    return quotient, select(b.eq(0), 0, a - quotient * b)


def floor_divide(a: Value, b: Value, divide: Divide = _integer_quotient) -> Value:
    return divmod(a, b, divide)[0]


def remainder(a: Value, b: Value, divide: Divide = _integer_quotient) -> Value:
    return divmod(a, b, divide)[1]


def fmod(a: Value, b: Value, divide: Divide = _integer_quotient) -> Value:
    """The remainder with the sign of `a`."""
    if a.lane.kind == "f":
        return _fmod(a, b)
    rest = remainder(a, b, divide)
    return rest if a.lane.kind == "u" else select(rest.ne(0) & ((a ^ b) < 0), rest - b, rest)


def reciprocal(x: Value) -> Value:
    return 1 / x if x.lane.kind == "f" else select(abs(x).eq(1), x, 0)


def integer_power(base: Value, exponent: Value) -> Value:
    """`base ** exponent`, wrapping. A negative exponent gives the reciprocal's integer part."""
    base = select(exponent < 0, reciprocal(base), base)
    exponent = select(exponent < 0, (exponent & 1) + 2, exponent)

    def multiply_bits(result: Value, base: Value, bits: range) -> tuple[Value, Value]:
        for bit in bits:
            result = select(((exponent >> bit) & 1).ne(0), result * base, result)
            base = base * base
        return result, base

    small, base = multiply_bits(const(1, base.lane), base, range(4))
    return rarely(exponent >= 16, multiply_bits(small, base, range(4, base.lane.bits))[0], small)
