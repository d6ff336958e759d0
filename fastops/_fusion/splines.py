"""SciPy's splines at arrays without values, by the same recurrences as SciPy uses.

Nothing here imports SciPy: the function that is recorded has done so.
"""

import inspect
import math
import sys
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from fastops._fusion.numpy_tables import MAX_CHANNELS, rising
from fastops._fusion.recorded import Recorded, first_symbolic, stack
from fastops._fusion.selections import Selection
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.internal import take_unchecked

_Function = Callable[..., Any]
_MODULE = "scipy.interpolate"
# What a spline is outside its range: True goes on with the outer pieces, and a float is the result.
_Outside = bool | float | str
_BY_EXT: dict[int, _Outside] = {0: True, 1: 0.0, 3: "clip"}


def _evaluated(
    given: Recorded, breaks: Any, outside: _Outside, coefficients: Any, terms: _Function
) -> Any:
    """The sum of coefficients times weights. `terms(x, piece)` gives each place and its weight.

    `coefficients` has one axis, or a second for the channels of the result.
    """
    tape, x = given.tape, cast(given, np.float64)
    breaks = rising(tape, breaks, "a spline")
    if (
        coefficients.dtype.kind == "c"
        or coefficients.shape[1:] > (MAX_CHANNELS,)
        or coefficients.ndim > 2
    ):
        raise tape.refusal(f"a spline fuses with one real value, or a row of up to {MAX_CHANNELS}")
    first, last = breaks[0], breaks[-1]
    if outside == "periodic":
        x, outside = first + (x - first) % (last - first), math.nan
    elif outside == "clip":
        x = ops.clip(x, first, last)
    weighted = terms(x, cast(np.searchsorted(breaks[1:-1], x, "right"), np.int32))

    def channel(column: Any) -> Any:
        table = np.array(column, np.float64)
        total = reduce(add, (take_unchecked(table, place) * weight for place, weight in weighted))
        if type(outside) is float:
            total = ops.where((x < first) | (x > last), outside, total)
        return ops.where(ops.isnan(x), x, total).as_array()

    if coefficients.ndim == 1:
        return channel(coefficients)
    return stack(tape, list(map(channel, coefficients.T)), -1)


def _in_basis(given: Recorded, tck: Any, derivative: int, outside: _Outside) -> Any:
    """De Boor and Cox's recurrence, whose last steps differentiate."""
    knots, coefficients, degree = np.array(tck[0], np.float64), np.asarray(tck[1]), tck[2]
    breaks = knots[degree : len(knots) - degree]
    if not 0 <= derivative <= degree or not 1 < len(breaks) <= len(coefficients) - degree + 1:
        raise given.tape.refusal(
            "a B-spline fuses with a coefficient for each basis function, and a derivative from 0"
            " to its degree"
        )
    if degree and (breaks[0] == breaks[1] or breaks[-2] == breaks[-1]):
        raise given.tape.refusal("the first or last piece of this spline is empty; drop that knot")

    def terms(x: Any, piece: Any) -> list[tuple[Any, Any]]:
        near = {
            i: take_unchecked(knots, piece + (degree + i)) for i in range(1 - degree, degree + 1)
        }
        basis: list[Any] = [1.0]
        for order in range(1, degree + 1):
            lower, basis = basis, [0.0]
            for i, value in enumerate(lower, 1):
                start, end = near[i - order], near[i]
                if order <= degree - derivative:
                    share = value / (end - start)
                    basis[-1:] = basis[-1] + share * (end - x), share * (x - start)
                else:
                    share = order * value / (end - start)
                    basis[-1:] = basis[-1] - share, share
        return [(piece + i, weight) for i, weight in enumerate(basis)]

    return _evaluated(given, breaks, outside, coefficients, terms)


def _splev(x: Recorded, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if first_symbolic(tck) is not None:
        raise x.tape.refusal("a spline's knots and coefficients must have values; capture them")
    if ext not in _BY_EXT or (der and ext == 3) or np.ndim(tck[1]) > 1:
        raise x.tape.refusal("splev fuses for one value, with ext of 0 or 1, or 3 without der")
    return _in_basis(x, tck, der, _BY_EXT[ext])


def _outside(x: Recorded, spline: Any, extrapolate: Any) -> _Outside:
    if spline.axis:
        raise x.tape.refusal("a spline fuses only along axis 0; transpose its values")
    mode = spline.extrapolate if extrapolate is None else extrapolate
    return "periodic" if mode == "periodic" else bool(mode) or math.nan


def _b_spline(self: Any, x: Recorded, nu: int = 0, extrapolate: Any = None) -> Any:
    return _in_basis(x, self.tck, nu, _outside(x, self, extrapolate))


def _polynomial(self: Any, x: Recorded, nu: int = 0, extrapolate: Any = None) -> Any:
    if not isinstance(self, sys.modules[_MODULE].PPoly):
        raise x.tape.refusal("this spline cannot be fused; convert it to a PPoly")
    if nu < 0:
        raise x.tape.refusal("nu cannot be negative here; call the spline's antiderivative()")
    breaks, rows = np.array(self.x), (self.derivative(nu) if nu else self).c[::-1]

    def terms(x: Any, piece: Any) -> list[tuple[Any, Any]]:
        offset, powers = x - take_unchecked(breaks, piece), [1.0]
        while len(powers) < len(rows):
            powers.append(powers[-1] * offset)
        return [(piece + i * rows.shape[1], power) for i, power in enumerate(powers)]

    coefficients = rows.reshape(-1, *rows.shape[2:])
    return _evaluated(x, breaks, _outside(x, self, extrapolate), coefficients, terms)


def _evaluator(original: _Function) -> _Function | None:
    if not str(original.__module__).startswith(_MODULE):
        return None
    module = sys.modules[_MODULE]
    if original.__name__ == "splev":  # the public one takes a BSpline too, and then calls this
        return None if original is module.splev else _splev
    return {module.BSpline.__call__: _b_spline, module.PPoly.__call__: _polynomial}.get(original)


def substitute(original: _Function) -> _Function | None:
    """What to call in place of a function of SciPy's, if it evaluates a spline."""
    own = _evaluator(original)
    if own is None:
        return None

    def evaluate(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(own).bind(*args, **kwargs).arguments
        x = given["x"]
        if type(x) is Selection:
            return Selection(own(**given | {"x": x.whole}), x.mask)
        return own(**given) if type(x) is Recorded else original(*args, **kwargs)

    return evaluate
