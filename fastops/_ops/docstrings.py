"""Completes the docstrings of public functions with the parameters that they share."""

import inspect
import re
from collections.abc import Callable
from typing import Any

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
