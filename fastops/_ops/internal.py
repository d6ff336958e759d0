"""Operators that fused code reaches only through NumPy or Python's own syntax."""

from collections.abc import Callable
from typing import Any

from fastops._dispatch.dispatcher import call
from fastops._errors import FastopsValueError
from fastops._formats.scalars import Format
from fastops._lowering.memory import load, store
from fastops._ops import rules
from fastops._ops.operators import power_gradient
from fastops._ops.take import TAKE_UNCHECKED
from fastops._ops.ufunc import Gradient, Ufunc
from fastops._trace.trace import Scalar, Traced, combine


def _function(
    name: str, rule: rules.Rule, arity: int, gradient: Gradient | None = None
) -> Callable[..., Any]:
    return function_of(Ufunc(name, rule, arity, gradient=gradient))


def function_of(operation: Ufunc) -> Callable[..., Any]:
    def function(*args: Any, dtype: Any = None) -> Any:
        return call(operation, args, (dtype, False, "K"), None, None)

    function.__name__ = operation.registered().name
    return function


def _view(operands: Any, dtype: Format | None) -> Traced:
    (x,) = operands
    x = x.as_array() if isinstance(x, Scalar) else x
    target = dtype or x.format
    if target.dtype.itemsize != x.dtype.itemsize:
        raise FastopsValueError(
            f"{x.format} and {target} differ in size; take the view outside the fused function"
        )
    return combine(target, load(store(x.value, x.format), target), x)


take_unchecked = function_of(TAKE_UNCHECKED)
VIEW = Ufunc("view", _view, 1).registered()  # reinterprets the bits as `dtype`
# NumPy takes a single exponent of 0.5 as `sqrt`, which gives NaN for -inf and keeps -0. `**` does
# so in every type, and `np.power` in float32 and float64.
power_operator = _function("**", rules.power(sqrt_from_bits=0), 2, power_gradient)
numpy_power = _function("numpy_power", rules.power(sqrt_from_bits=32), 2, power_gradient)
