"""The public moving windows, which follow the conventions of the bottleneck library."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import FLOAT32, FLOAT64, Format
from fastops._ir.values import F32, F64, U64, Lane, Value, const
from fastops._lowering import windows
from fastops._lowering.floats import compute_type_of, encode
from fastops._lowering.windows import Needs, Statistic
from fastops._ops.docstrings import documented
from fastops._ops.grouping import whole_or_none
from fastops._ops.options import array_operand
from fastops._ops.public import public
from fastops._ops.reduction_rules import checked_ddof, converted, one_axis
from fastops._ops.rules import lanes_of
from fastops._ops.signatures import Mover
from fastops._settings import Backend
from fastops._trace.derived import ShapeOf
from fastops._trace.swept import swept
from fastops._trace.trace import Scalar, Trace, Traced, combine

_LONGEST = (1 << 31) - 1  # a window's count is an int32


def _count(name: str, given: Any, most: int, bound: str) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise FastopsTypeError(f"{name} must be an integer, not {given!r}") from None
    if not 1 <= number <= most:
        raise FastopsValueError(f"{name} must be from 1 to {bound}, not {number}")
    return number


def _result_format(x: Format) -> Format:
    """The result's format for elements of format `x`. It must be able to hold NaN."""
    if not x.is_float:
        return FLOAT64
    return x if x.has_nan else FLOAT32


class Window(Elementwise):
    """A moving window. Its options are `(axis, window, min_count, *more)`.

    `statistic(x, needs, result, *more)` says what is computed, from the elements as floats.
    """

    def __init__(self, name: str, statistic: Callable[..., Statistic]) -> None:
        super().__init__(name, self._apply)
        self._statistic = statistic

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        return super().run_traced(trace, args, (into, *options), into)

    def _apply(
        self, x: Any, into: Format | None, axis: Any, window: Any, min_count: Any, *more: Any
    ) -> Traced:
        x = x.as_array() if isinstance(x, Scalar) else x
        axis = one_axis(axis, x.ndim)
        window = _count("window", window, _LONGEST, "2**31 - 1")
        min_count = window if min_count is None else min_count
        min_count = _count("min_count", min_count, window, f"the window, {window}")

        def check(shape_of: ShapeOf) -> None:
            if (length := shape_of(x.extent)[axis]) < window:
                raise FastopsValueError(
                    f"a window of {window} is longer than axis {axis}, which has {length} elements"
                )

        x.trace.shape_checks.append((x.trace.current, check))
        own = _result_format(x.format)
        result = into if into and into.is_float else own
        needs: Needs = "all" if min_count == window else "one" if min_count == 1 else "some"
        # A result narrower than float32 is rounded once, from float64.
        lane = F32 if result is FLOAT32 else F64
        terms, monoid, finish = self._statistic(lanes_of(x, own), needs, lane, *more)
        wide = compute_type_of(finish(monoid.empty, const(window, U64), const(min_count, U64)))
        numbers = window, min_count
        found = swept(x, terms, wide, "window", monoid, finish, (axis,), False, window, numbers)
        return converted(combine(result, encode(found.value, result), found), into)


def _total(x: Value, needs: Needs, result: Lane, mean: bool) -> Statistic:
    return windows.total(x, needs, mean, result)


def _spread(x: Value, needs: Needs, result: Lane, ddof: Any, root: bool) -> Statistic:
    return windows.spread(x, checked_ddof(ddof), root, result)


def _extreme(x: Value, needs: Needs, result: Lane, least: bool) -> Statistic:
    return windows.extreme(x, needs, least)


_RULES: dict[str, Callable[..., Statistic]] = {
    "move_sum": partial(_total, mean=False),
    "move_mean": partial(_total, mean=True),
    "move_var": partial(_spread, root=False),
    "move_std": partial(_spread, root=True),
    "move_min": partial(_extreme, least=True),
    "move_max": partial(_extreme, least=False),
}
WINDOWS = {name: Window(name, rule).registered() for name, rule in _RULES.items()}

_COMMON = """ of the `window` elements that end at each element. NaN is skipped.

Floats keep their type, or give float32 if it has no NaN; other types give float64. A result is
computed from the values inside its window alone, in a fixed order, and sums are kept in float64.
x: An array.
window: The window's length, from 1 to that of the axis.
min_count: A window with fewer elements that are not NaN gives NaN. None stands for `window`.
axis: The axis to move along.
ddof: The sum of squares is divided by the count less this. If that is not positive, it is NaN."""


def _move(name: str, x: Any, out: Any, backend: Any, integers: Options, *more: Any) -> Any:
    options = *(n if n is None or type(n) is int else whole_or_none(n) for n in integers), *more
    return call(WINDOWS[name], (array_operand(x),), options, out, backend)


def _plain(name: str, text: str) -> Any:
    def function(
        x: Any,
        window: int,
        min_count: int | None = None,
        axis: int = -1,
        *,
        out: Any = None,
        backend: Backend | None = None,
    ) -> Any:
        return _move(name, x, out, backend, (axis, window, min_count))

    return public(function, name, documented(text + _COMMON, function))


def _with_ddof(name: str, text: str) -> Any:
    def function(
        x: Any,
        window: int,
        min_count: int | None = None,
        axis: int = -1,
        ddof: float = 0,
        *,
        out: Any = None,
        backend: Backend | None = None,
    ) -> Any:
        return _move(name, x, out, backend, (axis, window, min_count), ddof)

    return public(function, name, documented(text + _COMMON, function))


move_sum: Mover = _plain("move_sum", "The sum")
move_mean: Mover = _plain("move_mean", "The mean")
move_var: Mover = _with_ddof("move_var", "The variance")
move_std: Mover = _with_ddof("move_std", "The standard deviation")
move_min: Mover = _plain("move_min", "The least")
move_max: Mover = _plain("move_max", "The largest")
