"""Marks a function as public, and as one that `plan` and `validate` take."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def public(function: _Function, name: str = "", doc: str = "") -> _Function:
    """The function must hand its `backend` to `dispatcher.call` and return what that returns."""
    function.__name__ = function.__qualname__ = name or function.__name__
    function.__doc__ = doc or function.__doc__
    function.__module__ = "fastops"  # where pickle looks for it
    function._dispatched = True  # type: ignore[attr-defined]
    return function
