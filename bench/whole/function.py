"""What the suite knows of a function, and the operands that the functions share."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.data import sample
from bench.model import Array


class Function(NamedTuple):
    """`plain` is the NumPy function, and `operands(size)` its arguments.

    `loop` is the same work written as loops for `numba.njit`. `numexpr(evaluate, *operands)` is
    given where numexpr can do most of the work, and `functional` where `plain` assigns, which JAX
    does not allow.
    """

    plain: Callable[..., Any]
    operands: Callable[[int], tuple[Any, ...]]
    loop: Callable[..., Any]
    numexpr: Callable[..., Any] | None = None
    functional: Callable[..., Any] | None = None


def uniform(low: float, high: float, *shape: int, seed: int = 0, dtype: Any = np.float64) -> Array:
    values: Array = low + sample("uint16", *shape, seed=seed) * ((high - low) / 65535)
    return values.astype(dtype)


def normal(*shape: int, seed: int = 0, dtype: Any = np.float64) -> Array:
    return sample(dtype, *shape, spread=1, seed=seed).copy()


def square(size: int) -> tuple[int, int]:
    rows = math.isqrt(size) // 2 * 2
    return rows, size // rows // 2 * 2


def rows_of(length: int, size: int) -> tuple[int, int]:
    """At least four rows, each of up to `length` elements."""
    length = min(length, size // 4)
    return size // length, length
