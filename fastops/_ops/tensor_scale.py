"""NVFP4's tensor scale: the one that the caller gives, or else one from the largest element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops._formats.scalars import FLOAT32
from fastops._ir.loop import Shape
from fastops._ir.program import rebind
from fastops._ir.values import Value
from fastops._lowering import reductions
from fastops._lowering.blocks import nvfp4
from fastops._lowering.blocks.elements import as_float32, narrowed
from fastops._ops.group_reductions import over_groups
from fastops._ops.grouping import Grouping
from fastops._ops.importance import check_values_of
from fastops._trace.derived import reshaped
from fastops._trace.trace import Extent, Traced


def tensor_scale_of(x: Traced) -> Traced:
    ((keys, value_of),) = reductions.reaches(x.value, x.format, symmetric=True)

    def finish(largest: Value, count: Value) -> Value:
        return nvfp4.tensor_scale(narrowed(value_of(largest)))

    return over_groups(x, Grouping(None), "max", keys, FLOAT32, finish)


def _check_value(number: Any) -> None:
    least = nvfp4.LEAST_TENSOR_SCALE
    if isinstance(number, np.ndarray | np.generic) and not least <= number.item() <= FLOAT32.max:
        raise FastopsValueError(
            f"tensor_scale must be finite and positive, from {least:.2g} up, not {number}"
        )


def given_tensor_scale(given: Traced) -> Traced:
    """Check that the caller's tensor scale has one element, and return it as a 0-d float32."""

    def check_shape(shape_of: Callable[[Extent], Shape]) -> None:
        if (shape := shape_of(given.extent)) not in ((), (1,)):
            raise FastopsValueError(f"tensor_scale must be one number, not of shape {shape}")

    given.trace.shape_checks.append((given.trace.current, check_shape))
    check_values_of(given, _check_value)
    if given.origin is None and given.ndim:
        given = reshaped(given, [])
    value = as_float32(given.value, given.format)
    if given.ndim:  # a source without axes is read at its first element
        value = rebind(value, lambda source: source._replace(axes=()))
    return Traced(given.trace, FLOAT32, value, frozenset(), 0)
