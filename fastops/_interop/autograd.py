"""Tells PyTorch of a call's writes, and finds the operands whose gradients it must track."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastops._errors import FastopsTypeError
from fastops._interop.cuda import CudaArray
from fastops._interop.tensors import is_being_traced, is_tensor, lender_of, needs_gradient


class _Mode(threading.local):
    gives_tensors = False  # whether this thread is inside a function of `fastops.torch`


mode = _Mode()


def tensor_of(operand: Any) -> Any:
    """The tensor that an operand is or was adopted from, or None."""
    if type(operand) is np.ndarray:
        return lender_of(operand)
    owner = operand.owner if type(operand) is CudaArray else operand
    return owner if is_tensor(owner) else None


def involves_pytorch(operands: Iterable[Any]) -> bool:
    """Whether a call is made inside `fastops.torch`, or has an operand that came from a tensor."""
    return mode.gives_tensors or any(tensor_of(x) is not None for x in operands)


def as_lent(operand: Any) -> Any:
    """The CPU tensor that an operand was borrowed from, or else the operand."""
    tensor = lender_of(operand) if type(operand) is np.ndarray else None
    return operand if tensor is None else tensor


def is_tracked(tensor: Any) -> bool:
    """Whether a call on this tensor must go through PyTorch, rather than read its memory."""
    if mode.gives_tensors:
        unwrapped = sys.modules["torch"].func.debug_unwrap(tensor, recurse=False)
        return needs_gradient(tensor) or unwrapped is not tensor or tensor.is_meta
    return bool(tensor.is_cuda) and needs_gradient(tensor)


def check_not_traced(tensor: Any) -> None:
    if is_being_traced(tensor):
        raise FastopsTypeError(
            "torch.jit.trace and make_fx would leave this call out of their graph; use the function"
            " of the same name in fastops.torch, with torch.compile, torch.export or make_fx"
        )


def mark_written(out: Any) -> None:
    """Tell autograd of a write, so that it raises rather than use an overwritten saved tensor.

    `out` may also be a view of an adopted tensor. The CUDA launcher marks its own arrays.
    """
    tensor = tensor_of(out)
    if tensor is None and type(out) is np.ndarray:
        tensor = tensor_of(out.base)
    if tensor is not None and not tensor.is_cuda:
        sys.modules["torch"].autograd.graph.increment_version(tensor)
