"""Makes a function of `fastops.torch` from the one in `fastops`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastops._errors import FastopsError, naming
from fastops._fusion import fused
from fastops._interop.autograd import mode
from fastops._interop.tensors import is_being_traced
from fastops._ops.blocks import BlockQuantized
from fastops.torch._descriptions import blocks_of
from fastops.torch._recording import key_for
from fastops.torch._results import as_tensor
from fastops.torch._tracing import traced_call

_Function = Callable[..., Any]


def _is_traced(given: Any) -> bool:
    """Whether a tensor among these arguments is fake, or has its operators recorded."""
    if type(given) in (int, float, str, bool):
        return False
    if isinstance(given, torch.Tensor):
        kind = type(torch.func.debug_unwrap(given))
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return True
        return is_being_traced(given) and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if isinstance(given, BlockQuantized):
        return _is_traced(given.data)
    if isinstance(given, dict):
        return any(map(_is_traced, given.values()))
    return isinstance(given, tuple | list) and any(map(_is_traced, given))


def _as_tensors(result: Any) -> Any:
    """The result with a tensor for each array. A container without arrays stays the same object."""
    if isinstance(result, torch.Tensor):
        return result
    if isinstance(result, np.ndarray | np.generic):
        return as_tensor(result)
    if isinstance(result, BlockQuantized):
        parts = (as_tensor(x, raw=True) for x in (result.data, result.scales, result.tensor_scale))
        return blocks_of(*parts, result.shape, result.format, result.axis)
    if not isinstance(result, tuple | list | dict):
        return result
    old = list(result.values() if isinstance(result, dict) else result)
    new = list(map(_as_tensors, old))
    if all(a is b for a, b in zip(old, new, strict=True)):
        return result
    if isinstance(result, dict):
        filled = result.copy()
        filled.update(zip(result, new, strict=True))
        return filled
    return getattr(type(result), "_make", type(result))(new)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _eager_call(inner: _Function, key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_traced(args) or _is_traced(kwargs):
        return traced_call(key, args, kwargs, may_refuse=False)[1]
    before, mode.gives_tensors = mode.gives_tensors, True
    try:
        result = inner(*args, **kwargs)
    finally:
        mode.gives_tensors = before
    try:
        return _as_tensors(result)
    except FastopsError:
        with naming(inner.__name__):
            raise


def _for_tensors(inner: _Function, key: str) -> _Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            refusal, result = traced_call(key, args, kwargs, may_refuse=True)
            if refusal is None:
                return result
            torch._dynamo.graph_break(msg=refusal)
        return _eager_call(inner, key, args, kwargs)

    # Dynamo limits how often it compiles one code object, so each function has its own.
    function.__code__ = function.__code__.replace()
    function._counterpart_of = inner  # type: ignore[attr-defined]  # what `fuse` records instead
    return function


def counterpart(inner: _Function, name: str) -> _Function:
    """A public function of `fastops`, for tensors."""
    function = _for_tensors(inner, key_for(inner, name))
    functools.update_wrapper(function, inner, updated=())
    function.__name__ = function.__qualname__ = name
    function.__module__ = "fastops.torch"
    return function


def fuse(function: _Function | None = None, /, *, strict: bool = False) -> Any:
    """Run a NumPy function of tensors as fused kernels, with a backward pass that is fused too.

    It is `fastops.fuse`, but its results are tensors on the operands' device, and it works under
    autograd, `torch.vmap` and `torch.compile`. The backward pass keeps only the operands, and
    computes the rest again. A step that has no gradient rule, such as a break, is refused by name
    when a gradient is needed.

    Under `torch.compile`, the call is a graph break if the function has a break of its own, or
    uses a tensor that is not among its arguments.

    Args:
        function: Takes and returns arrays, alone or in tuples, lists and dicts.
        strict: Refuse a break even where no gradient is needed.
    """
    if function is None:
        return functools.partial(fuse, strict=strict)
    inner = fused.fuse(function, strict=strict)
    # The dot tells a fused function's key from the name of one of fastops' own.
    key = key_for(inner, f"{getattr(function, '__module__', '')}.{inner.__qualname__}")
    return functools.update_wrapper(_for_tensors(inner, key), function, updated=())
