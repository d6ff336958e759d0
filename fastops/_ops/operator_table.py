"""The table of operators, and the functions that make an operator and enter it there."""

# These definitions are typed by the protocols that they are returned as.
# mypy: disable-error-code="no-untyped-def, return-value"

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Never, TypeVar

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._ops.docstrings import documented
from fastops._ops.public import public
from fastops._ops.rules import Lanes, Rule, Typing, computed, floating
from fastops._ops.signatures import Binary, Pair, Unary
from fastops._ops.ufunc import Gradient, Ufunc, masked
from fastops._trace.promotion import promote

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Operator(NamedTuple):
    function: Callable[..., Any]
    operation: Ufunc
    transcendental: bool  # accurate within an error bound, rather than exactly rounded
    results: int = 1


OPERATORS: dict[str, Operator] = {}
# From NumPy's ufuncs and functions to ours, which take the same operands in the same order.
NUMPY: dict[Any, Callable[..., Any]] = {}


def register(
    operation: Ufunc, summary: str = "", transcendental: bool = False
) -> Callable[[_Function], _Function]:
    """Enter a function in the table, under the name of the operation that it calls."""

    def enter(function: _Function) -> _Function:
        name = operation.registered().name
        public(function, name, documented(summary or inspect.getdoc(function) or "", function))
        OPERATORS[name] = Operator(function, operation, transcendental)
        if name in np.__dict__:
            NUMPY[np.__dict__[name]] = function
        return function

    return enter


# The four functions below differ only in their parameters. Each is written out, so that `help`
# shows its true signature and a call costs a single Python frame.


def unary(
    name: str,
    rule: Rule,
    summary: str,
    transcendental: bool = False,
    gradient: Gradient | None = None,
) -> Unary[Never]:
    operation = Ufunc(name, rule, 1, gradient=gradient)

    @register(operation, summary, transcendental)
    def function(x, /, out=None, *, dtype=None, where=True, order="K", backend=None):
        args = (x,) if where is True else masked((x,), where, out)
        return call(operation, args, (dtype, False, order), out, backend)

    return function


def binary(
    name: str,
    rule: Rule,
    summary: str,
    transcendental: bool = False,
    gradient: Gradient | None = None,
) -> Binary[Never]:
    operation = Ufunc(name, rule, 2, gradient=gradient)

    @register(operation, summary, transcendental)
    def function(a, b, /, out=None, *, dtype=None, where=True, order="K", backend=None):
        args = (a, b) if where is True else masked((a, b), where, out)
        return call(operation, args, (dtype, False, order), out, backend)

    return function


def saturating_unary(
    name: str,
    lanes: Lanes,
    kinds: str,
    summary: str,
    typing: Typing = promote,
    gradient: Gradient | None = None,
) -> Unary[bool]:
    operation = _saturating(name, 1, lanes, kinds, computed(lanes, kinds, typing), gradient)

    @register(operation, summary)
    def function(
        x, /, out=None, *, dtype=None, saturate=False, where=True, order="K", backend=None
    ):
        args = (x,) if where is True else masked((x,), where, out)
        return call(operation, args, (dtype, saturate, order), out, backend)

    return function


def saturating_binary(
    name: str,
    lanes: Lanes,
    kinds: str,
    summary: str,
    typing: Typing = promote,
    rule: Callable[..., Rule] = computed,
    gradient: Gradient | None = None,
) -> Binary[bool]:
    operation = _saturating(name, 2, lanes, kinds, rule(lanes, kinds, typing), gradient)

    @register(operation, summary)
    def function(
        a, b, /, out=None, *, dtype=None, saturate=False, where=True, order="K", backend=None
    ):
        args = (a, b) if where is True else masked((a, b), where, out)
        return call(operation, args, (dtype, saturate, order), out, backend)

    return function


def _saturating(
    name: str, arity: int, lanes: Lanes, kinds: str, rule: Rule, gradient: Gradient | None
) -> Ufunc:
    float_lanes = lanes if "float" in kinds else None
    return Ufunc(name, rule, arity, float_lanes=float_lanes, gradient=gradient)


def pair(name: str, rule: Rule, arity: int, summary: str, gradient: Gradient) -> Pair:
    """An operator with two results."""
    summary += "\n\nout: A tuple of two arrays, of the results' own types, to write them to."
    function: Any = (unary if arity == 1 else binary)(name, rule, summary, gradient=gradient)
    OPERATORS[name] = OPERATORS[name]._replace(results=2)
    return function  # type: ignore[no-any-return]


def transcendental(lanes: Lanes, summary: str, gradient: Gradient | None = None) -> Unary[Never]:
    """Make a transcendental operator of one float, named after its lowering `lanes`."""
    return unary(lanes.__name__, floating(lanes), summary, True, gradient)


def transcendental_binary(
    lanes: Lanes, summary: str, gradient: Gradient | None = None
) -> Binary[Never]:
    return binary(lanes.__name__, floating(lanes), summary, True, gradient)
