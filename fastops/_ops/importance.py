"""The checks of `importance`: one weight for each position of an array's last axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsValueError, naming
from fastops._formats.scalars import format_of
from fastops._ir.loop import Shape
from fastops._trace.trace import Extent, HostValue, Scalar, Traced


def rule_with_importance(rule: str, default: str) -> str:
    if rule not in (default, "search"):
        raise FastopsValueError(f'importance needs scale_rule="search", not {rule!r}')
    return "search"


def check_importance_shape(shape: Shape, of: Shape, axis: int = -1) -> None:
    needed = (of[axis],) if of else None
    if shape != needed:
        raise FastopsValueError(
            f"importance has shape {shape}, but an array of shape {of} needs"
            f" {needed or 'an axis'}: one weight for each position of"
            f" {'the last axis' if axis == -1 else f'axis {axis}'}"
        )


def check_importance(weights: Any) -> None:
    """Check that the weights are finite and not negative. Weights on a device are skipped."""
    if not isinstance(weights, np.ndarray) or not weights.size:
        return
    weights = weights if format_of(weights.dtype).in_numpy else weights.astype(np.float32)
    for weight in (weights.min(), weights.max()):
        if not 0 <= weight < math.inf:
            raise FastopsValueError(f"importance must be finite and 0 or more, not {weight}")


def check_values_of(operand: Traced, check: Callable[[Any], None]) -> None:
    """Check an operand's values at each call, unless a fused function computes the operand."""
    origin, function = operand.origin, operand.trace.current

    def check_values(numbers: Arguments) -> None:
        with naming(function):
            check(origin.like if isinstance(origin, HostValue) else numbers[origin or 0])

    if origin is not None:
        operand.trace.value_checks.append(check_values)


def checked_importance(given: Traced | Scalar, x: Traced, axis: int = -1) -> Traced:
    importance = given.as_array() if isinstance(given, Scalar) else given

    def check_shape(shape_of: Callable[[Extent], Shape]) -> None:
        check_importance_shape(shape_of(importance.extent), shape_of(x.extent), axis)

    x.trace.shape_checks.append((x.trace.current, check_shape))
    check_values_of(importance, check_importance)
    return importance
