"""Operators on integer lanes: division by one number, common divisors and counts of bits."""

from collections.abc import Callable

from fastops._ir.values import (
    MASK,
    U8,
    U16,
    Lane,
    Value,
    larger,
    leading_zeros,
    multiply_high,
    rarely,
    select,
    smaller,
)
from fastops._lowering.arithmetic import floor_divide

# `from_divisor(lane, f)` gives `f(divisor)` as a value of type `lane`. The host evaluates `f`.
FromDivisor = Callable[[Lane, Callable[[int], int]], Value]


def _magnitude(x: Value) -> Value:
    """The magnitude as an unsigned integer, which is right even for the most negative value."""
    return abs(x).view(x.lane.unsigned)


def _unsigned_quotient(n: Value, from_divisor: FromDivisor) -> Value:
    """Granlund and Montgomery's multiplication by a rounded reciprocal of the divisor's size."""
    lane = n.lane
    if lane == U8:
        multiplier = from_divisor(U16, lambda d: d and 0xFFFF // abs(d))
        return multiply_high(n.to(U16) + 1, multiplier).to(U8)

    def places(d: int) -> int:
        return (abs(d) - 1).bit_length()

    # The reciprocal lacks its leading bit, which the addition below makes up for.
    def reciprocal(d: int) -> int:
        return d and (((1 << places(d)) - abs(d)) << lane.bits) // abs(d) + 1

    high = multiply_high(n, from_divisor(lane, reciprocal))
    shift = from_divisor(lane, places)
    first = smaller(shift, 1)
    return (high + ((n - high) >> first)) >> (shift - first)


def floor_divide_by_number(a: Value, b: Value, from_divisor: FromDivisor) -> Value:
    """`floor_divide`, where `b` is the same in every lane."""
    if a.lane.kind == "u":
        quotient = _unsigned_quotient(a, from_divisor)
    else:
        # For a negative divisor, negate both. Then a negative n gives ~(~n // d). The least value
        # is still negative once negated, but stands for a positive one.
        top = a.lane.bits - 1
        flip = b >> top
        n = (a ^ flip) - flip
        below = (n & ~(a & flip)) >> top
        size = _unsigned_quotient((n ^ below).view(a.lane.unsigned), from_divisor)
        quotient = size.view(a.lane) ^ below
    return quotient & (0 - b.ne(0).to(a.lane))


def _trailing_zeros(x: Value) -> Value:
    return (x.lane.bits - 1) - leading_zeros(x & -x)


def _odd_gcd(a: Value, b: Value, steps: int) -> Value:
    """Stein's algorithm, for an odd `a`. Each step halves `a + b`, and `b` ends as 0."""
    for _ in range(8):
        odd = select(b.eq(0), a, b >> _trailing_zeros(b))
        a, b = smaller(a, odd), larger(a, odd) - smaller(a, odd)
    return rarely(b.ne(0), _odd_gcd(a, b, steps - 8), a) if steps > 8 else a


def gcd(a: Value, b: Value) -> Value:
    x, y = _magnitude(a), _magnitude(b)
    high, low = larger(x, y), smaller(x, y)  # `high` is then 0 only if both numbers are 0
    odd = _odd_gcd(high >> _trailing_zeros(high), low, a.lane.bits)
    return (odd << _trailing_zeros(x | y)).view(a.lane)


def lcm(a: Value, b: Value) -> Value:
    divisor = gcd(a, b).view(a.lane.unsigned)
    return (floor_divide(_magnitude(a), divisor) * _magnitude(b)).view(a.lane)


def bitwise_count(x: Value) -> Value:
    """The ones in the magnitude, summed in ever wider fields."""
    if x.lane == MASK:
        return x.to(U8)
    x, ones = _magnitude(x), (1 << x.lane.bits) - 1
    x -= (x >> 1) & (ones // 3)
    x = (x & (ones // 5)) + ((x >> 2) & (ones // 5))
    x = (x + (x >> 4)) & (ones // 17)
    return ((x * (ones // 255)) >> (x.lane.bits - 8)).to(U8)
