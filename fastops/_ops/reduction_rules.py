"""The rule of each reduction: its types, and the sums and maxima that it is made of."""

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsAxisError, FastopsTypeError, FastopsValueError
from fastops._formats.scalars import BOOL, FLOAT64, INT64, UINT64, Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.reductions import Reducer
from fastops._ir.values import F64, I64, U64, Value, is_nan, larger, select, sqrt
from fastops._lowering import reductions
from fastops._lowering.casts import cast
from fastops._lowering.floats import compute_type_of, encode
from fastops._lowering.memory import wrap
from fastops._ops.options import flag
from fastops._ops.rules import convert, lanes_of
from fastops._trace.derived import Finish, ShapeOf, position, reduced, reduced_shape
from fastops._trace.promotion import check_same_kind
from fastops._trace.trace import Scalar, Trace, Traced, combine

_MOST_SATURATED = 1 << 32


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """NumPy's `axis`, as axes counted from the first."""
    if axis is None:
        return tuple(range(ndim))
    try:
        given = [operator.index(a) for a in (axis if isinstance(axis, tuple) else [axis])]
    except TypeError:
        raise FastopsTypeError(
            f"axis must be an integer, a tuple of them or None, not {axis!r}"
        ) from None
    if ndim == 0 and axis in (0, -1):  # NumPy allows this
        return ()
    for a in given:
        if not -ndim <= a < ndim:
            raise FastopsAxisError(f"axis {a} is out of bounds for an array of {ndim} axes")
    axes = sorted({a % ndim for a in given})
    if len(axes) < len(given):
        raise FastopsValueError(f"axis={axis} names an axis twice")
    return tuple(axes)


class Over(NamedTuple):
    """An array, and the axes to reduce it over."""

    x: Traced
    axes: tuple[int, ...]
    keepdims: bool
    single: bool  # whether `axis` was not a tuple

    def total(self, op: Reducer, value: Value, format: Format, finish: Finish) -> Traced:
        return reduced(self.x, op, value, dict.fromkeys(self.axes), self.keepdims, format, finish)

    def beside(self, inner: Traced) -> "Over":
        """The same axes, for values that also depend on an earlier reduction."""
        return self._replace(x=combine(self.x.format, self.x.value, self.x, inner))

    def require(self, fits: Callable[[int], bool], problem: str) -> None:
        """Refuse a call unless the number of elements in each result `fits`."""

        def check(shape_of: ShapeOf) -> None:
            shape = shape_of(self.x.extent)
            if not fits(math.prod(shape[axis] for axis in self.axes)):
                raise FastopsValueError(
                    f"an array of shape {shape}, over axes {self.axes}, {problem}"
                )

        self.x.trace.shape_checks.append((self.x.trace.current, check))


class Reduction(Elementwise):
    """`rule(over, into, *more)` gives the result. The options are `(axis, keepdims, *more)`.

    `into` is the format of `out`, to which a float result may be rounded at once.
    """

    def __init__(self, name: str, rule: Callable[..., Traced]) -> None:
        super().__init__(name, self._apply)
        self._rule = rule

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        return super().run_traced(trace, args, (into, *options), into)

    def shape_of(self, shape: Shape, options: Options) -> Shape:
        return reduced_shape(shape, dict.fromkeys(axes_of(options[0], len(shape))), options[1])

    def _apply(self, x: Any, into: Format | None, axis: Any, keepdims: Any, *more: Any) -> Traced:
        x = x.as_array() if isinstance(x, Scalar) else x
        single = not isinstance(axis, tuple)
        result = self._rule(
            Over(x, axes_of(axis, x.ndim), flag("keepdims", keepdims), single), into, *more
        )
        if into is None or into is result.format:
            return result
        check_same_kind(result, into, "an out of")
        return combine(into, cast(result.value, result.format, into), result)


def _float_terms(x: Traced, dtype: Format | None, into: Format | None) -> tuple[Value, Format]:
    """The elements as they are added, in float32 or float64, and the result's format."""
    if dtype and not dtype.is_float:
        raise FastopsTypeError(f"dtype must be a float type, not {dtype}; cast the result instead")
    own = dtype or (x.format if x.format.is_float else FLOAT64)
    result = into if into and into.is_float and not dtype else own
    terms = lanes_of(x, own)
    return terms.to(F64) if result is FLOAT64 else terms, result


def _saturated_sum(over: Over, target: Format) -> Traced:
    x = over.x
    if target.kind != "int":
        raise FastopsTypeError(f"a saturated sum of {x.format} must be an integer, not {target}")
    whole, terms = INT64 if x.format.signed else UINT64, reductions.widened(x.value, x.format)
    if x.format.bits >= 32:
        problem = "has too many terms to saturate; at most 2**32 are summed exactly"
        over.require(lambda count: count <= _MOST_SATURATED, problem)
    if x.format.bits < 64:
        lane = I64 if x.format.signed else U64
        return over.total(
            "add", terms, target, lambda total, _: cast(total.view(lane), whole, target, True)
        )
    upper, lower = (
        over.total("add", half, UINT64, lambda total, _: total)
        for half in reductions.halves(x.value)
    )
    return combine(
        target,
        reductions.clamped_sum(upper.value, lower.value, x.format.signed, target),
        upper,
        lower,
    )


def sum_of(over: Over, into: Format | None, spelling: Any, saturate: Any) -> Traced:
    x, saturate = over.x, flag("saturate", saturate)
    dtype = None if spelling is None else format_of(spelling)
    own = dtype or (x.format if x.format.is_float else UINT64 if x.format.name[0] == "u" else INT64)
    if saturate and not x.format.is_float:
        return _saturated_sum(over, dtype or into or own)
    if own.is_float or saturate:
        terms, result = _float_terms(x, dtype, into)
        # Adding zero makes a sum of zeros +0, as in NumPy.
        return over.total(
            "add", terms, result, lambda total, _: encode(total + 0.0, result, saturate)
        )
    if own is BOOL:
        return any_of(over, into)
    # Wrapping commutes with adding, so a narrow sum needs no wider lanes.
    terms = convert(x, own)
    return over.total(
        "add", terms.view(terms.lane.unsigned), own, lambda total, _: wrap(total, own)
    )


def _mean(over: Over, terms: Value, result: Format) -> Traced:
    def finish(total: Value, count: Value) -> Value:
        return encode((total + 0.0) / count.to(total.lane), result)

    return over.total("add", terms, result, finish)


def mean_of(over: Over, into: Format | None, spelling: Any) -> Traced:
    dtype = None if spelling is None else format_of(spelling)
    return _mean(over, *_float_terms(over.x, dtype, into))


def variance_of(over: Over, into: Format | None, spelling: Any, ddof: Any, root: bool) -> Traced:
    """As in NumPy, the mean comes first, and then the squares of the distances from it."""
    if not isinstance(ddof, numbers.Real) or not math.isfinite(ddof):
        raise FastopsTypeError(f"ddof must be a finite number, not {ddof!r}")
    terms, result = _float_terms(over.x, None if spelling is None else format_of(spelling), into)
    mean = _mean(over._replace(keepdims=True), terms, compute_type_of(terms))
    distance = terms - mean.value

    def finish(total: Value, count: Value) -> Value:
        variance = total / larger(count.to(total.lane) - float(ddof), 0)
        return encode(sqrt(variance) if root else variance, result)

    return over.beside(mean).total("add", distance * distance, result, finish)


def _best(over: Over, least: bool) -> Traced:
    keys, value_of = reductions.ranking(over.x.value, over.x.format, least)
    return over.total("max", keys, over.x.format, lambda key, _: value_of(key))


def extreme_of(over: Over, into: Format | None, least: bool) -> Traced:
    over.require(lambda count: count > 0, "has no elements to choose from")
    return _best(over, least)


def index_of(over: Over, into: Format | None, least: bool) -> Traced:
    """The first place that holds the best value. Both zeros are equal, and so are all NaNs."""
    x = over.x
    if not over.single:
        raise FastopsTypeError("axis must be an integer or None, not a tuple")
    best = extreme_of(over._replace(keepdims=True), None, least)
    own, wanted = (lanes_of(side, x.format) for side in (x, best))
    index = position(x, over.axes[0]) if len(over.axes) == 1 else x.index()
    keys = select(own.eq(wanted) | is_nan(own), ~index, 0)
    return over.beside(best).total("max", keys, INT64, lambda key, _: (~key).view(I64))


def any_of(over: Over, into: Format | None, every: bool = False) -> Traced:
    """`all` is the least of some bools, and `any` the largest."""
    return _best(over._replace(x=combine(BOOL, convert(over.x, BOOL), over.x)), every)
