"""The checks of `importance`: one weight for each position of an array's last axis."""

import math
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops._formats.scalars import format_of
from fastops._ir.loop import Shape


def rule_with_importance(rule: str, default: str) -> str:
    if rule not in (default, "search"):
        raise FastopsValueError(f'importance needs scale_rule="search", not {rule!r}')
    return "search"


def check_importance_shape(shape: Shape, of: Shape) -> None:
    if not of or shape != of[-1:]:
        raise FastopsValueError(
            f"importance has shape {shape}, but an array of shape {of} needs"
            f" {of[-1:] or 'an axis'}: one weight for each position of the last axis"
        )


def check_importance(weights: Any) -> None:
    """Weights on a device are not checked."""
    if not isinstance(weights, np.ndarray) or not weights.size:
        return
    weights = weights if format_of(weights.dtype).in_numpy else weights.astype(np.float32)
    for weight in (weights.min(), weights.max()):
        if not 0 <= weight < math.inf:
            raise FastopsValueError(f"importance must be finite and 0 or more, not {weight}")
