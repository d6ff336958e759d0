"""Checks of the arguments that several functions share."""

from typing import Any, get_args

import numpy as np

from fastops._dispatch.layout import View, dense
from fastops._errors import FastopsValueError
from fastops._ops.signatures import Order
from fastops._settings import one_of
from fastops._trace.trace import Scalar, Traced


def axis_order(order: Any, views: list[View], kept: list[int]) -> list[int]:
    """A result's axes from the outermost, under NumPy's `order`. `kept` is the answer for "K"."""
    letter = order.upper() if isinstance(order, str) else "K" if order is None else order
    if one_of("order", letter, get_args(Order)) == "K":
        return kept
    fortran = letter == "F" or (letter == "A" and all(map(_is_fortran, views)))
    return sorted(kept, reverse=fortran)


def _is_fortran(view: View) -> bool:
    return view.steps(0) == dense(view.dtype, view.shape, range(len(view.shape))[::-1]).steps(0)


def flag(name: str, value: Any) -> bool:
    if isinstance(value, Scalar | Traced) or value not in (True, False):
        raise FastopsValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def array_operand(x: Any) -> Any:
    """Turn a Python number into a NumPy scalar, for functions that treat it as a 0-d array."""
    return np.asarray(x)[()] if type(x) in (int, float) else x
