"""The running states of scans and products: what each holds, and how two are merged."""

from functools import cache

from fastops._ir.reductions import is_ordered
from fastops._ir.sweeps import Monoid, State
from fastops._ir.values import F64, I64, Lane, Value, const, larger, select
from fastops._lowering.float_parts import frexp, ldexp


@cache
def sums(*lanes: Lane) -> Monoid:
    """A state with one sum for each of `lanes`. A zero float sum's sign depends on the target."""

    def merge(earlier: State, later: State) -> State:
        return tuple(a + b for a, b in zip(earlier, later, strict=True))

    empty = tuple(const(0, lane) for lane in lanes)
    return Monoid(empty, merge, any(map(is_ordered, lanes)), reducer="add")


@cache
def largest(lane: Lane) -> Monoid:
    """The largest of some unsigned integers."""
    return Monoid((const(0, lane),), lambda a, b: (larger(a[0], b[0]),), False, reducer="max")


@cache
def wrapping_product(lane: Lane) -> Monoid:
    return Monoid((const(1, lane),), lambda a, b: (a[0] * b[0],), ordered=False)


def _scaled_product(earlier: State, later: State) -> State:
    significand = earlier[0] * later[0]
    small = abs(significand) < 0.5
    exponent = earlier[1] + later[1] + select(small, const(-1, I64), 0)
    return select(small, significand + significand, significand), exponent


# A float product is a float64 significand from 0.5 to 1, and a power of two. So no part of a tree
# overflows by itself, which would turn a product that has a zero factor into NaN.
SCALED_PRODUCT = Monoid((const(0.5, F64), const(1, I64)), _scaled_product, ordered=True)


def as_factor(x: Value) -> State:
    significand, exponent = frexp(x.to(F64))
    return significand, exponent.to(I64)


def product_of(state: State) -> Value:
    return ldexp(*state)
