"""The results of fastops' own functions, as tensors."""

from functools import cache
from typing import Any

import numpy as np
import torch

from fastops._errors import FastopsTypeError
from fastops._interop.tensors import dtypes, lender_of


@cache
def torch_dtype(dtype: np.dtype[Any], raw: bool = False) -> torch.dtype:
    """PyTorch's dtype for `dtype`. With `raw`, a type that PyTorch lacks gives uint8, to hold its
    codes.
    """
    for own, known in dtypes().items():
        if known.name == dtype.name:
            assert isinstance(own, torch.dtype)
            return own
    if raw:
        return torch.uint8
    raise FastopsTypeError(
        f"a tensor cannot hold {dtype}; use fake_quantize for its values, or return"
        " result.view(np.uint8) from a fused function for its codes"
    )


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_tensor(result: Any, raw: bool = False) -> Any:
    """A NumPy array or scalar as a tensor on the same memory. Anything else stays as it is."""
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = np.asarray(result)
    if (lender := lender_of(array)) is not None:
        return lender
    dtype = torch_dtype(array.dtype, raw)
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="))
    # `from_numpy` knows only NumPy's own types, so every type crosses as integers.
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
