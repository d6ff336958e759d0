"""The rule of each scan: its types, its terms, and how a running state becomes a result."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastops._errors import FastopsTypeError
from fastops._formats.scalars import BOOL, FLOAT64, INT64, UINT64, Format, format_of
from fastops._ir.sweeps import Monoid, State
from fastops._ir.values import F64, I64, U8, U64, Value, is_nan, select
from fastops._lowering import monoids, reductions
from fastops._lowering.casts import cast
from fastops._lowering.floats import decode, encode
from fastops._lowering.memory import wrap
from fastops._ops.options import flag
from fastops._ops.rules import convert, lanes_of
from fastops._trace.trace import Traced, combine

MOST_SATURATED = 1 << 32  # The most terms of 32 bits or more that a saturated sum adds exactly.


class Accumulation(NamedTuple):
    """`finish` makes an element of `format` from a state. `most` limits the number of terms."""

    terms: State
    monoid: Monoid
    finish: Callable[[State], Value]
    format: Format
    most: int | None = None


def sum_format(x: Traced, dtype: Format | None) -> Format:
    """The type of NumPy's sums and products."""
    if dtype or x.format.is_float:
        return dtype or x.format
    return UINT64 if x.format.name[0] == "u" else INT64


def float_terms(x: Traced, dtype: Format | None, into: Format | None) -> tuple[Value, Format]:
    """The elements as they are added, in float32 or float64, and the result's format."""
    if dtype and not dtype.is_float:
        raise FastopsTypeError(f"dtype must be a float type, not {dtype}; cast the result instead")
    own = dtype or (x.format if x.format.is_float else FLOAT64)
    result = into if into and into.is_float and not dtype else own
    terms = lanes_of(x, own)
    return terms.to(F64) if result is FLOAT64 else terms, result


def is_missing(x: Traced) -> Value | None:
    """Where an array is NaN; None if its type has none."""
    return is_nan(decode(x.value, x.format)) if x.format.is_float and x.format.has_nan else None


def optional_format(spelling: Any) -> Format | None:
    return None if spelling is None else format_of(spelling)


def _saturated_sums(x: Traced, target: Format) -> Accumulation:
    if target.kind != "int":
        raise FastopsTypeError(f"a saturated sum of {x.format} must be an integer, not {target}")
    signed, most = x.format.signed, MOST_SATURATED if x.format.bits >= 32 else None
    if x.format.bits == 64:

        def clamped(state: State) -> Value:
            return reductions.clamped_sum(state[0], state[1], signed, target)

        halves = reductions.halves(x.value)
        return Accumulation(halves, monoids.sums(U64, U64), clamped, target, most)

    def narrowed(state: State) -> Value:
        return cast(
            state[0].view(I64 if signed else U64), INT64 if signed else UINT64, target, True
        )

    terms = (reductions.widened(x.value, x.format),)
    return Accumulation(terms, monoids.sums(U64), narrowed, target, most)


def sums(x: Traced, into: Format | None, spelling: Any, saturate: Any) -> Accumulation:
    dtype, saturate = optional_format(spelling), flag("saturate", saturate)
    own = sum_format(x, dtype)
    if saturate and not x.format.is_float:
        return _saturated_sums(x, dtype or into or own)
    if own.is_float or saturate:
        terms, result = float_terms(x, dtype, into)

        def finish(state: State) -> Value:
            # Adding zero makes a sum of zeros +0 on every target.
            return encode(state[0] + 0.0, result, saturate)

        return Accumulation((terms,), monoids.sums(terms.lane), finish, result)
    if own is BOOL:
        return extremes(combine(BOOL, convert(x, BOOL), x), into, least=False)
    # Wrapping commutes with adding, so a narrow sum needs no wider lanes.
    terms = convert(x, own)
    lane = terms.lane.unsigned
    return Accumulation((terms.view(lane),), monoids.sums(lane), lambda s: wrap(s[0], own), own)


def products(x: Traced, into: Format | None, spelling: Any) -> Accumulation:
    dtype = optional_format(spelling)
    own = sum_format(x, dtype)
    if own.is_float:
        factors, result = float_terms(x, dtype, into)

        def finish(state: State) -> Value:
            return encode(monoids.product_of(state), result)

        return Accumulation(monoids.as_factor(factors), monoids.SCALED_PRODUCT, finish, result)
    factors = convert(x, own)
    if own is BOOL:
        return Accumulation(
            (factors.to(U8),), monoids.wrapping_product(U8), lambda s: s[0].ne(0), own
        )
    lane = factors.lane.unsigned
    monoid = monoids.wrapping_product(lane)
    return Accumulation((factors.view(lane),), monoid, lambda s: wrap(s[0], own), own)


def extremes(x: Traced, into: Format | None, least: bool) -> Accumulation:
    keys, value_of = reductions.ranking(x.value, x.format, least)
    return Accumulation((keys,), monoids.largest(keys.lane), lambda s: value_of(s[0]), x.format)


def only_where(found: Accumulation, wanted: Value | None) -> Accumulation:
    """The accumulation with the elements that are not `wanted` left out."""
    if wanted is None:
        return found
    pairs = zip(found.terms, found.monoid.empty, strict=True)
    return found._replace(terms=tuple(select(wanted, x.loose, empty) for x, empty in pairs))


def skipping_nan(rule: Callable[..., Accumulation]) -> Callable[..., Accumulation]:
    def skipping(x: Traced, *options: Any) -> Accumulation:
        missing = is_missing(x)
        return only_where(rule(x, *options), None if missing is None else ~missing)

    return skipping
