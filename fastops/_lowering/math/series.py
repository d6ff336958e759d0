"""What all expansions need: the two types' constants, polynomials and exact sums."""

from collections.abc import Sequence
from typing import NamedTuple

from fastops._ir.values import F32, Value, const, fma, select
from fastops._lowering.math.coefficients import FLOAT32, FLOAT64, Coefficients


class Precision(NamedTuple):
    fraction: int  # stored bits of the significand
    bias: int  # of the exponent
    fitted: Coefficients

    @property
    def rounder(self) -> float:
        """A constant that, when added, rounds a small number to a whole one in the low bits."""
        return 1.5 * 2.0**self.fraction

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


def precision(x: Value) -> Precision:
    return Precision(23, 127, FLOAT32) if x.lane == F32 else Precision(52, 1023, FLOAT64)


def by_width(x: Value, single: float, double: float) -> float:
    return single if x.lane == F32 else double


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = const(coefficients[-1], x.lane)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def paired_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial two terms at a time.

    That halves the latency of `polynomial`, for one more product and a little more error.
    """
    pairs = [polynomial(x, coefficients[i : i + 2]) for i in range(0, len(coefficients), 2)]
    total, square = pairs.pop(), x * x
    for pair in reversed(pairs):
        total = fma(total, square, pair)
    return total


def exact_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """The sum and its rounding error. `large` must be a multiple of the last place of `small`."""
    total = large + small
    return total, large - total + small


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The product and its rounding error."""
    product = a * b
    return product, fma(a, b, -product)


def at_most(x: Value, bound: float) -> Value:
    """The minimum of `x` and `bound`. Unlike `smaller`, it keeps a NaN."""
    return select(x > bound, bound, x)


def flip_sign(x: Value, sign: Value) -> Value:
    """Negate `x` where the top bit of `sign` is set."""
    return (x.bits ^ _sign_bit(sign)).view(x.lane)


def with_sign(x: Value, sign: Value) -> Value:
    """Set the sign bit of `x` where `sign` has it. Callers use this to give a zero its sign."""
    return (x.bits | _sign_bit(sign)).view(x.lane)


def _sign_bit(x: Value) -> Value:
    return x.bits & (1 << (x.lane.bits - 1))
