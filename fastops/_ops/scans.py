"""The public scans: running sums, products and extremes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View, dense
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._formats.scalars import Format
from fastops._ops import scan_rules
from fastops._ops.docstrings import documented
from fastops._ops.grouping import whole_or_none
from fastops._ops.options import array_operand
from fastops._ops.public import public
from fastops._ops.reduction_rules import Over, converted, one_axis
from fastops._ops.scan_rules import Accumulation, skipping_nan
from fastops._ops.signatures import Reducer
from fastops._settings import Backend
from fastops._trace.derived import reshaped
from fastops._trace.swept import swept
from fastops._trace.trace import Scalar, Trace, Traced


class Scan(Elementwise):
    """A scan. Its options are `(axis, *more)`, and `accumulation(x, into, *more)` says what it
    computes.
    """

    def __init__(self, name: str, accumulation: Callable[..., Accumulation]) -> None:
        super().__init__(name, self._apply)
        self.accumulation = accumulation

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        return super().run_traced(trace, args, (into, *options), into)

    def operand_views(self, schedule: Schedule, options: Options) -> Arguments:
        """With `axis=None`, flatten an operand in C order without a copy."""
        (x,) = schedule.arguments
        if options[0] is not None or not isinstance(x, View):
            return [x]
        if x.steps(0) != dense(x.dtype, x.shape).steps(0):
            return [x]
        return [x._replace(shape=(x.size,), strides=(x.dtype.itemsize,))]

    def _apply(self, x: Any, into: Format | None, axis: Any, *more: Any) -> Traced:
        x = x.as_array() if isinstance(x, Scalar) else x
        if x.ndim == 0 or (axis is None and x.ndim > 1):
            x = reshaped(x, (-1,))
        axes = (one_axis(0 if axis is None else axis, x.ndim),)
        found = self.accumulation(x, into, *more)
        Over(x, axes).require_exact(found)
        result = swept(x, found.terms, found.format, "scan", found.monoid, found.finish, axes)
        return converted(result, into)


_RULES: dict[str, Callable[..., Accumulation]] = {
    "cumsum": scan_rules.sums,
    "nancumsum": skipping_nan(scan_rules.sums),
    "cumprod": scan_rules.products,
    "nancumprod": skipping_nan(scan_rules.products),
    "cummax": partial(scan_rules.extremes, least=False),
    "cummin": partial(scan_rules.extremes, least=True),
}
SCANS = {name: Scan(name, rule).registered() for name, rule in _RULES.items()}

_COMMON = """
x: An array.
axis: The axis to run along. None runs over the flattened array.
dtype: The type that the elements are converted to, which is also the result's.
saturate: Clamp each exact sum of integers, or each sum of floats, to the result's type."""


def _public(function: Callable[..., Any], name: str, text: str) -> Any:
    return public(function, name, documented(text + _COMMON, function))


def _scan(name: str, x: Any, axis: Any, out: Any, backend: Any, *options: Any) -> Any:
    plain = axis if axis is None or type(axis) is int else whole_or_none(axis)
    return call(SCANS[name], (array_operand(x),), (plain, *options), out, backend)


def _sums(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: int | None = None,
        *,
        dtype: Any = None,
        out: Any = None,
        saturate: bool = False,
        backend: Backend | None = None,
    ) -> Any:
        return _scan(name, x, axis, out, backend, dtype, saturate)

    text += """ Types are as for `sum`.

Each float result has the bits that `sum` gives for the elements up to it. So its error
grows with the logarithm of the length, and its bits are the same on every back end."""
    return _public(function, name, text)


def _products(name: str, text: str) -> Any:
    def function(
        x: Any,
        axis: int | None = None,
        *,
        dtype: Any = None,
        out: Any = None,
        backend: Backend | None = None,
    ) -> Any:
        return _scan(name, x, axis, out, backend, dtype)

    return _public(function, name, text + " Each is what `prod` gives for the elements up to it.")


def _extremes(name: str, which: str) -> Any:
    def function(
        x: Any, axis: int | None = None, *, out: Any = None, backend: Backend | None = None
    ) -> Any:
        return _scan(name, x, axis, out, backend)

    text = f"The {which} element so far, or NaN from the first NaN on. -0 is less than +0."
    return _public(function, name, text)


cumsum: Reducer[Any] = _sums("cumsum", "The running sums.")
nancumsum: Reducer[Any] = _sums("nancumsum", "The running sums, with NaN taken as 0.")
cumprod: Reducer[Any] = _products("cumprod", "The running products.")
nancumprod: Reducer[Any] = _products("nancumprod", "The running products, with NaN taken as 1.")
cummax: Reducer[Any] = _extremes("cummax", "largest")
cummin: Reducer[Any] = _extremes("cummin", "least")
