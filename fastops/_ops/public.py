"""Marks a function as public, and as one that `plan` and `validate` take."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from fastops._interop.dynamo import one_graph_break
from fastops._ops.docstrings import documented

_Function = TypeVar("_Function", bound=Callable[..., Any])


def public(function: _Function, name: str = "", doc: str = "") -> _Function:
    """Mark a function as public. It must pass `backend` to `dispatcher.call`, and return the
    result.
    """
    function.__name__ = function.__qualname__ = name or function.__name__
    function.__doc__ = doc or function.__doc__
    function.__module__ = "fastops"  # where pickle looks for it
    function._dispatched = True  # type: ignore[attr-defined]
    return one_graph_break(function)


def described(shared: str = "") -> Callable[[_Function], _Function]:
    """`public`, with every parameter documented. The function's own lines override `shared`."""

    def describe(function: _Function) -> _Function:
        summary, _, own = (inspect.getdoc(function) or "").partition("\n\n")
        return public(function, doc=documented(f"{summary}{shared}\n{own}".rstrip(), function))

    return describe
