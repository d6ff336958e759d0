"""The arrays that PyTorch, CuPy and JAX keep on NVIDIA GPUs. None of the three is imported here."""

import sys
from collections.abc import Callable
from typing import Any

from fastops._interop.cuda import cupy, jax, torch
from fastops._interop.cuda.arrays import CudaArray, Place

__all__ = ["CudaArray", "Place", "describe"]

_LIBRARIES: tuple[tuple[str, str, Callable[[Any], CudaArray | None]], ...] = (
    ("torch", "Tensor", torch.describe),
    ("cupy", "ndarray", cupy.describe),
    ("jax", "Array", jax.describe),
)


def describe(given: Any) -> CudaArray | None:
    """Describe an array on an NVIDIA GPU. Returns None for any other object."""
    for module, name, function in _LIBRARIES:
        if isinstance(given, getattr(sys.modules.get(module), name, ())):
            return function(given)
    return None
