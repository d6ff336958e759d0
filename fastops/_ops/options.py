"""Options that several functions share."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from fastops._dispatch.layout import View, dense
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._ir.values import U64
from fastops._lowering.rounding import Mode, Rounding, random_bits
from fastops._ops.signatures import Order
from fastops._settings import one_of
from fastops._trace.trace import Scalar, Traced, stream

_OPERAND = "An array, or a Python number."
_MEANINGS = {
    "x": _OPERAND,
    "a": _OPERAND,
    "b": "The same. The operands broadcast together.",
    "out": "An array to write the result to, which may overlap the operands.",
    "dtype": "The type to compute in. By default it follows NumPy's promotion.",
    "saturate": "Clamp the exact result to the result's type, rather than wrap or overflow.",
    "where": "A bool mask. Where it is False, `out` keeps its elements; a new array has 0.",
    "order": 'The layout of a new array: "C", "F", "A", or "K" to follow the operands.',
    "backend": '"cpu", "opencl" or "auto". None takes the one set by `config`.',
}


def documented(text: str, function: Callable[..., Any]) -> str:
    """A docstring that lists every parameter. Lines `name: ...` in `text` describe parameters."""
    summary, *own = re.split(r"\n(\w+): ", text)
    meanings = _MEANINGS | dict(zip(own[::2], own[1::2], strict=True))
    lines = [summary.rstrip(), "", "Parameters", "----------"]
    for name in inspect.signature(function).parameters:
        lines += name, *(f"    {line.strip()}" for line in meanings[name].splitlines())
    return "\n".join(lines)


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


def noise_key(seed: int | None) -> int:
    """The 64-bit key of stochastic rounding's noise. Without a seed, each call has a new one."""
    if seed is None:
        return int.from_bytes(os.urandom(8))
    text = f"{seed:x}{stream.get()}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def rounding_of(mode: Any, default: Rounding, x: Traced, seed: Scalar | None) -> Rounding:
    """The rounding for the elements of `x`. Noise depends on their index and the seed."""
    if mode is None:
        return default
    if one_of("rounding", mode, get_args(Mode)) != "stochastic":
        return Rounding(mode)

    def key(numbers: Arguments) -> int:
        return noise_key(None if seed is None else seed.get(numbers))

    return Rounding(mode, random_bits(x.index(), x.trace.host_bits(U64, key)))


def seed_operand(function: str, seed: Any) -> Any:
    """A seed is an operand, so that a new one compiles nothing."""
    if seed is None or (isinstance(seed, Scalar) and seed.kind is int):
        return seed
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise FastopsTypeError(f"{function}: seed must be a Python integer or None, not {seed!r}")
    return int(seed)


def array_operand(x: Any) -> Any:
    """Turn a Python number into a NumPy scalar, for functions that treat it as a 0-d array."""
    return np.asarray(x)[()] if type(x) in (int, float) else x
