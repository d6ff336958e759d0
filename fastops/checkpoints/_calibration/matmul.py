"""Sends large matrix products to the fastest library that PyTorch has for them.

On a CPU, PyTorch multiplies float32 with MKL, which leaves AVX-512 unused on AMD's processors.
PyTorch also carries oneDNN, which is over twice as fast there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fastops._ops.casts import cast
from fastops.checkpoints._containers.tensor import Array

_CPU = torch.cpu.get_capabilities()
_HAS_ONEDNN = bool(_CPU.get("avx512_f")) and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_HAS_BFLOAT16 = _HAS_ONEDNN and bool(_CPU.get("avx512_bf16"))
# oneDNN compiles a kernel for each shape, which a product with fewer multiplications never repays.
_LEAST_WORK = 1 << 24


def _suits_onednn(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> bool:
    tensors = [x, weight] if bias is None else [x, weight, bias]
    return (
        _HAS_ONEDNN
        and not torch.is_grad_enabled()  # The operator has no gradient.
        and all(t.is_cpu and t.dtype == torch.float32 for t in tensors)
        and weight.ndim == 2
        and x.ndim >= 2
        and x.numel() * len(weight) >= _LEAST_WORK
    )


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`x @ weight.T + bias`."""
    if not _suits_onednn(x, weight, bias):
        return functional.linear(x, weight, bias)
    # The public way to oneDNN copies both matrices twice, which halves the speed of a small layer.
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


def transposed(x: torch.Tensor) -> torch.Tensor:
    """A contiguous copy of `x.T`. On a CPU, PyTorch's own takes several times as long."""
    if not x.is_cpu:
        return x.T.contiguous()
    return torch.from_numpy(cast(x.numpy().T, np.float32, order="C", backend="cpu"))


class FastLinear(TorchFunctionMode):
    """Within this context, a model's linear layers use `linear`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.linear and not kwargs:
            return linear(*args)
        return func(*args, **(kwargs or {}))


def rough_multiplier(device: torch.device, matrix: Array) -> Callable[[Array], Array]:
    """The function `x -> x @ matrix.T`. It computes in bfloat16 on a CPU where that is faster."""
    dtype = torch.bfloat16 if device.type == "cpu" and _HAS_BFLOAT16 else torch.float32
    held = torch.from_numpy(matrix).to(device, dtype)
    return lambda x: linear(torch.from_numpy(x).to(held), held).float().cpu().numpy()
