"""Numbers as the sum of two floats, for expansions in which large terms cancel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fastops._ir.values import F64, Value, const, fma, rarely, select
from fastops._lowering.arithmetic import is_finite
from fastops._lowering.math.exponential import long_exp, normal_reach, scaled
from fastops._lowering.math.logarithm import long_log
from fastops._lowering.math.series import exact_product


@dataclass(frozen=True, eq=False)
class DoubleDouble:
    """`high` is about what plain arithmetic gives, infinities included, and `low` corrects it."""

    high: Value
    low: Value | None = None

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, None if self.low is None else -self.low)

    def __add__(self, given: Operand) -> DoubleDouble:
        other = _lifted(given)
        total = self.high + other.high
        share = total - self.high
        low = (self.high - (total - share)) + (other.high - share)
        for part in (self.low, other.low):
            low = low if part is None else low + part
        return DoubleDouble(total, low)

    def __sub__(self, other: Operand) -> DoubleDouble:
        return self + -_lifted(other)

    def __rsub__(self, other: float) -> DoubleDouble:
        return -self + other

    def __mul__(self, given: Operand) -> DoubleDouble:
        other = _lifted(given)
        product, low = exact_product(self.high, other.high)
        for high, part in ((self.high, other.low), (other.high, self.low)):
            low = low if part is None else fma(high, part, low)
        return DoubleDouble(product, low)

    def __truediv__(self, given: Operand) -> DoubleDouble:
        other = _lifted(given)
        quotient = self.high / other.high
        rest = fma(-quotient, other.high, self.high) + fma(-quotient, other.error, self.error)
        return DoubleDouble(quotient, rest / other.high)

    @property
    def error(self) -> Value:
        return const(0, F64) if self.low is None else self.low

    def rounded(self) -> Value:
        if self.low is None:
            return self.high
        return select(is_finite(self.low), self.high + self.low, self.high)

    def normalized(self) -> DoubleDouble:
        """The same number with `low` under the last place of `high`, for use after cancellation."""
        return DoubleDouble(self.high) + select(is_finite(self.error), self.error, 0)


Operand = DoubleDouble | Value | float


def _lifted(x: Operand) -> DoubleDouble:
    if isinstance(x, DoubleDouble):
        return x
    return DoubleDouble(x if isinstance(x, Value) else const(x, F64))


def constant(parts: Sequence[float]) -> DoubleDouble:
    return DoubleDouble(const(parts[0], F64), const(parts[1], F64))


def choose(condition: Value, then: Operand, otherwise: Operand) -> DoubleDouble:
    a, b = _lifted(then), _lifted(otherwise)
    return DoubleDouble(select(condition, a.high, b.high), select(condition, a.error, b.error))


def log(x: DoubleDouble) -> DoubleDouble:
    """The logarithm of a normalized `x` that is positive and finite."""
    high, low = long_log(x.high)
    return DoubleDouble(high, low if x.low is None else low + x.low / x.high)


def exp(x: DoubleDouble) -> Value:
    """exp(x), rounded once, so that a result which fits the type is exact. `x` must not be NaN."""
    rough = x.rounded()
    near_one, binade = long_exp(x.high, x.error)
    far = scaled(near_one, binade, rough)
    return rarely(abs(rough) > normal_reach(rough) - 1, far, near_one * binade.scale)
