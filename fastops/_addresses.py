"""NumPy arrays over raw addresses."""

from types import SimpleNamespace
from typing import Any

import numpy as np


def array_at(
    address: int,
    size: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    owner: object,
    read_only: bool = False,
) -> np.ndarray[Any, Any]:
    """An array of unsigned `size`-byte elements at `address`, which keeps `owner` alive.

    Without `strides`, the array is in C order.
    """
    interface = {
        "version": 3,
        "shape": shape,
        "strides": strides,
        "typestr": f"|u{size}",
        "data": (address, read_only),
    }
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface))
