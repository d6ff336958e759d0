"""The public reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._ops import reduction_rules
from fastops._ops.docstrings import documented
from fastops._ops.grouping import whole_or_none
from fastops._ops.options import array_operand
from fastops._ops.public import public
from fastops._ops.reduction_rules import Reduction
from fastops._ops.signatures import Reducer
from fastops._settings import Backend

Axis: TypeAlias = int | tuple[int, ...] | None

_RULES: dict[str, Callable[..., Any]] = {
    "sum": reduction_rules.sum_of,
    "mean": reduction_rules.mean_of,
    "var": partial(reduction_rules.variance_of, root=False),
    "std": partial(reduction_rules.variance_of, root=True),
    "max": partial(reduction_rules.extreme_of, least=False),
    "min": partial(reduction_rules.extreme_of, least=True),
    "any": reduction_rules.any_of,
    "all": partial(reduction_rules.any_of, every=True),
    "argmax": partial(reduction_rules.index_of, least=False),
    "argmin": partial(reduction_rules.index_of, least=True),
    "prod": reduction_rules.product_of,
    "count_nonzero": reduction_rules.count_nonzero_of,
}
_SKIPPING_NAN = ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin")
REDUCTIONS = {
    name: Reduction(name, rule).registered()
    for name, rule in _RULES.items()
    if not name.startswith("arg")
}
REDUCTIONS |= {
    name: reduction_rules.IndexReduction(name, least=name == "argmin").registered()
    for name in ("argmax", "argmin")
}
REDUCTIONS |= {
    f"nan{name}": Reduction(f"nan{name}", _RULES[name], skips_nan=True).registered()
    for name in _SKIPPING_NAN
}

# The reductions for `x[mask].max()` and the like in a fused function. They take the mask as their
# `where`.
OF_SELECTIONS = {
    name: Reduction(
        f"{name} of a selection",
        partial(reduction_rules.extreme_of_selection, least=name.endswith("min")),
        skips_nan=name.startswith("nan"),
    ).registered()
    for name in ("max", "min", "nanmax", "nanmin")
}
REDUCTIONS |= {operation.name: operation for operation in OF_SELECTIONS.values()}

_COMMON = """
x: An array.
axis: The axis to reduce, or a tuple of them. None reduces them all, to a 0-d array.
keepdims: Keep the reduced axes, with length 1, so that the result broadcasts with `x`.
dtype: The type that the elements are converted to, which is also the result's.
where: A bool mask that broadcasts to `x`. Only the elements where it is True count.
initial: One more element, which each result takes in last.
saturate: Clamp the exact sum of integers, or the sum of floats, to the result's type.
ddof: The sum of squares is divided by the count less this.
mean: The mean, with the reduced axes kept, if it is known already."""
_ORDER = """

The order of a float sum is fixed, so its bits are the same on every back end, layout and number
of threads: neighbours are added in pairs, then those sums in pairs, and so on. Several axes are
summed one by one, from the last. Floats under 32 bits are added in float32, and rounded once."""


def _public(function: Callable[..., Any], name: str, text: str, own: str = "") -> Any:
    return public(function, name, documented(text + _COMMON + own, function))


def _operands(x: Any, where: Any = True, start: Any = None) -> tuple[Any, ...]:
    if where is True and start is None:
        return (array_operand(x),)
    return array_operand(x), None if where is True else where, start


def _reduce(
    name: str, operands: tuple[Any, ...], axis: Axis, out: Any, backend: Any, *options: Any
) -> Any:
    plain = axis if axis is None or type(axis) is int else whole_or_none(axis)
    return call(REDUCTIONS[name], operands, (plain, *options), out, backend)


def _sum(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        saturate: bool = False,
        backend: Backend | None = None,
    ) -> Any:
        operands = _operands(x, where, initial)
        return _reduce(name, operands, axis, out, backend, keepdims, dtype, saturate)

    text += " Bools and integers give 64-bit integers, which wrap; floats keep their type."
    return _public(function, name, text + _ORDER)


def _product(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        backend: Backend | None = None,
    ) -> Any:
        return _reduce(name, _operands(x, where, initial), axis, out, backend, keepdims, dtype)

    text += """ Types and the order are as for `sum`.

Floats are multiplied in float64 with an exponent of their own, so only the result can overflow."""
    return _public(function, name, text)


def _mean(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        where: Any = True,
        backend: Backend | None = None,
    ) -> Any:
        return _reduce(name, _operands(x, where), axis, out, backend, keepdims, dtype)

    return _public(function, name, f"{text} Bools and integers give float64.{_ORDER}")


def _spread(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        backend: Backend | None = None,
    ) -> Any:
        return _reduce(name, _operands(x, where, mean), axis, out, backend, keepdims, dtype, ddof)

    return _public(function, name, text + " Types and the order of the sums are as for `mean`.")


def _extreme(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        backend: Backend | None = None,
    ) -> Any:
        return _reduce(name, _operands(x, where, initial), axis, out, backend, keepdims)

    text += " -0 is less than +0. An empty axis, or `where`, needs `initial`."
    return _public(function, name, text)


def _logical(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        where: Any = True,
        backend: Backend | None = None,
    ) -> Any:
        return _reduce(name, _operands(x, where), axis, out, backend, keepdims)

    return _public(function, name, text)


def _integer(name: str, text: str, own: str = "") -> Any:
    def function(
        x: Any,
        axis: Axis = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        backend: Backend | None = None,
    ) -> Any:
        return _reduce(name, _operands(x), axis, out, backend, keepdims)

    return _public(function, name, text, own)


_EXTREME = "The {} element, or NaN if there is one."
_NAN_EXTREME = "The {} element that is not NaN, or NaN if all are."
_INDEX = "The index of the first {} element, or of the first NaN, as an int64."
_NAN_INDEX = """The index of the first {} element that is not NaN, as an int64.

A slice that is all NaN raises ValueError, so on a device the call waits for its result."""
_ONE_AXIS = "\naxis: The axis to search along. None gives the index into the flattened array."

sum: Reducer[Any] = _sum("sum", "The sum.")
prod: Reducer[Any] = _product("prod", "The product.")
mean: Reducer[Any] = _mean("mean", "The sum over the count.")
var: Reducer[Any] = _spread("var", "The variance: the mean squared distance from the mean.")
std: Reducer[Any] = _spread("std", "The standard deviation: the square root of `var`.")
max: Reducer[Any] = _extreme("max", _EXTREME.format("largest"))
min: Reducer[Any] = _extreme("min", _EXTREME.format("least"))
any: Reducer[np.bool] = _logical("any", "Whether some element is not zero.")
all: Reducer[np.bool] = _logical("all", "Whether no element is zero.")
argmax: Reducer[np.int64] = _integer("argmax", _INDEX.format("largest"), _ONE_AXIS)
argmin: Reducer[np.int64] = _integer("argmin", _INDEX.format("least"), _ONE_AXIS)
count_nonzero: Reducer[np.int64] = _integer(
    "count_nonzero", "How many elements are not zero, as an int64. NaN counts."
)
nansum: Reducer[Any] = _sum("nansum", "The sum, with NaN taken as 0.")
nanprod: Reducer[Any] = _product("nanprod", "The product, with NaN taken as 1.")
nanmean: Reducer[Any] = _mean("nanmean", "The mean of the elements that are not NaN, or NaN.")
nanvar: Reducer[Any] = _spread(
    "nanvar", "The variance of the elements that are not NaN. It is NaN for `ddof` or fewer."
)
nanstd: Reducer[Any] = _spread("nanstd", "The square root of `nanvar`.")
nanmax: Reducer[Any] = _extreme("nanmax", _NAN_EXTREME.format("largest"))
nanmin: Reducer[Any] = _extreme("nanmin", _NAN_EXTREME.format("least"))
nanargmax: Reducer[np.int64] = _integer("nanargmax", _NAN_INDEX.format("largest"), _ONE_AXIS)
nanargmin: Reducer[np.int64] = _integer("nanargmin", _NAN_INDEX.format("least"), _ONE_AXIS)
