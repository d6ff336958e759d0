"""Sums over a task's weights, for the report."""

from typing import Any

import numpy as np

import fastops


@fastops.fuse(strict=True)
def energies(x: Any, stored: Any) -> tuple[Any, Any]:
    """The sums of the squares of `x`, and of its errors."""
    x = fastops.cast(x, np.float32)
    error = x - fastops.cast(stored, np.float32)
    return fastops.sum(x * x), fastops.sum(error * error)


@fastops.fuse(strict=True)
def amax(x: Any) -> Any:
    return fastops.max(abs(fastops.cast(x, np.float32)))
