"""SciPy's splines at arrays without values. Each is evaluated as a polynomial in pieces.

Nothing here imports SciPy: the function that is recorded has done so.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion.numpy_tables import rising
from fastops._fusion.recorded import Recorded, first_symbolic
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.internal import take_unchecked

_Function = Callable[..., Any]
_MODULE = "scipy.interpolate"
_OUTSIDE = {0: True, 1: 0.0, 3: "clip"}  # by `ext` of `splev`


def _pieces(given: Recorded, breaks: Any, coefficients: Any, outside: Any) -> Any:
    """`coefficients` has a row for each power, from 0, and a column for each piece.

    `outside` is True to go on with the outer pieces, "periodic", "clip", or a float for the result.
    """
    tape, x = given.tape, cast(given, np.float64)
    breaks = rising(tape, breaks, "a spline")
    if coefficients.ndim != 2 or coefficients.dtype != np.float64:
        raise tape.refusal("only a spline with one real value fuses; make one for each channel")
    first, last = breaks[0], breaks[-1]
    if outside == "periodic":
        x, outside = first + (x - first) % (last - first), math.nan
    elif outside == "clip":
        x = ops.clip(x, first, last)
    piece = np.searchsorted(breaks[1:-1], x, "right")
    offset = x - take_unchecked(breaks, piece)
    # Rising powers, as SciPy sums them.
    result, power = take_unchecked(coefficients[0], piece), None
    for row in coefficients[1:]:
        power = offset if power is None else power * offset
        result = result + take_unchecked(row, piece) * power
    if type(outside) is float:
        result = ops.where((x < first) | (x > last), outside, result)
    return ops.where(ops.isnan(x), x, result).as_array()


def _of_basis(x: Recorded, spline: Any, derivative: int, outside: Any) -> Any:
    knots, degree = spline.t[spline.k : len(spline.t) - spline.k], spline.k
    if knots[0] == knots[1] or knots[-2] == knots[-1]:
        raise x.tape.refusal("the first or last piece of this spline is empty; drop that knot")
    breaks = np.unique(knots)
    terms = [
        spline(breaks[:-1], derivative + power) / math.factorial(power)
        for power in range(max(degree - derivative, 0) + 1)
    ]
    return _pieces(x, breaks, np.array(terms), outside)


def _splev(x: Recorded, tck: Any, der: int = 0, ext: int = 0) -> Any:
    knots, coefficients, degree = tck
    if first_symbolic(tck) is not None:
        raise x.tape.refusal(
            "the knots and coefficients of a spline must have values; capture them"
        )
    if (
        ext not in _OUTSIDE
        or not 0 <= der <= degree
        or (der and ext == 3)
        or np.ndim(coefficients) > 1
    ):
        raise x.tape.refusal(
            "splev fuses for a spline with one value, der up to its degree, and ext of 0 or 1, or"
            " 3 without der"
        )
    spline = sys.modules[_MODULE].BSpline(knots, coefficients, degree)
    return _of_basis(x, spline, der, _OUTSIDE[ext])


def _outside(spline: Any, extrapolate: Any) -> Any:
    mode = spline.extrapolate if extrapolate is None else extrapolate
    return mode if mode == "periodic" else bool(mode) or math.nan


def _b_spline(x: Recorded, spline: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    return _of_basis(x, spline, nu, _outside(spline, extrapolate))


def _polynomial(x: Recorded, spline: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not isinstance(spline, sys.modules[_MODULE].PPoly) or nu < 0:
        raise x.tape.refusal("only a PPoly and its derivatives fuse; convert this spline to one")
    terms = (spline.derivative(nu) if nu else spline).c[::-1]
    return _pieces(x, spline.x, terms, _outside(spline, extrapolate))


def _evaluator(original: _Function) -> tuple[_Function | None, int]:
    """What stands for a function of SciPy's, and the place of `x` among its arguments."""
    if not str(original.__module__).startswith(_MODULE):
        return None, 0
    if original.__name__ == "splev":  # the public one takes a BSpline too, and then calls this
        return _splev if original is not sys.modules[_MODULE].splev else None, 0
    classes = {sys.modules[_MODULE].BSpline: _b_spline, sys.modules[_MODULE].PPoly: _polynomial}
    return next((own for kind, own in classes.items() if original is kind.__call__), None), 1


def substitute(original: _Function) -> _Function | None:
    own, place = _evaluator(original)
    if own is None:
        return None

    def evaluate(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= place or type(args[place]) is not Recorded:
            return original(*args, **kwargs)
        return own(args[place], *args[:place], *args[place + 1 :], **kwargs)

    return evaluate


def inherited_call(kind: type[Any]) -> Any:
    """The `__call__` of a class such as `CubicSpline`, which has that of a base class."""
    return kind.__call__ if kind.__module__.startswith(_MODULE) else None
