"""Training with `fastops.torch`: layers forward and backward, and an optimizer's step."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import peers
from bench.data import checked, matrix, sample
from bench.model import LEVEL, Array, Case, Contender, Work, speed

Layer = Callable[..., Any]


def _tensors(cuda: bool, *arrays: Array) -> list[Any]:
    peers.cuda_torch() if cuda else peers.library("torch")
    return [peers.tensor(x).to("cuda" if cuda else "cpu", copy=True) for x in arrays]


def _contender(run: Callable[[], Any], cuda: bool) -> Contender:
    contender = Contender(run, partial(checked, to_numpy=fastops.to_host))
    return peers.on_device(contender, peers.cuda_torch().cuda.synchronize) if cuda else contender


def _both_passes(make: Callable[[], Layer], tensors: list[Any], shown: int) -> Contender:
    """The last tensor is the result's gradient. It gives the result, or else a gradient."""
    torch, layer = peers.library("torch"), make()
    *operands, given = tensors
    operands = [x.detach().requires_grad_() for x in operands]

    def run() -> Any:
        result = layer(*operands)
        return (result, *torch.autograd.grad(result, operands, given))[shown]

    return _contender(run, given.is_cuda)


def _compiled(layer: Layer) -> Layer:
    torch = peers.library("torch")
    torch.compiler.reset()
    return torch.compile(layer, dynamic=False, fullgraph=True)


def _torchao_fake(format: str) -> Layer:
    """Its quantization and dequantization, with a backward pass that does no work."""
    torch = peers.library("torch")
    peers.library("torchao")
    from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

    # Inductor's C++ fails for want of a type for the MX scales, which torchao only views as bytes.
    DTYPE_TO_CPP.setdefault(torch.float8_e8m0fnu, "uint8_t")

    class Fake(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            if format == "mxfp4":
                return mx_tensor.MXTensor.to_mx(x, torch.float4_e2m1fn_x2, 32).dequantize(x.dtype)
            scale = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
            return nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale).dequantize(x.dtype)

        @staticmethod
        def backward(ctx: Any, given: Any) -> Any:
            return given

    return _compiled(lambda x: Fake.apply(x))


def _fake(format: str, cuda: bool, size: int) -> Work:
    x = sample("bfloat16", *matrix(size))
    tensors = _tensors(cuda, x, x)
    layers = {
        "fastops": lambda: partial(fastops.torch.fake_quantize, format=format),
        "torchao": partial(_torchao_fake, format),
    }
    expected = fastops.dequantize_blocks(fastops.quantize_blocks(x, format), x.dtype)
    contenders = {name: partial(_both_passes, make, tensors, 0) for name, make in layers.items()}
    return Work(contenders, 2 * x.nbytes, checked(expected))


def _rms_norm(x: Any, weight: Any) -> Any:
    wide = x.astype(np.float32)
    scale = fastops.rsqrt(np.mean(wide * wide, axis=-1, keepdims=True) + 1e-6)
    return (wide * scale * weight).astype(x.dtype)


def _swiglu(gate: Any, up: Any) -> Any:
    return (fastops.silu(gate.astype(np.float32)) * up).astype(up.dtype)


def _layer(name: str, size: int) -> Work:
    functional, shape = peers.cuda_torch().nn.functional, matrix(size)
    ours, theirs, second, passes = {
        "rms_norm": (
            _rms_norm,
            lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6),
            shape[1:],
            5,
        ),
        "swiglu": (_swiglu, lambda gate, up: functional.silu(gate) * up, shape, 8),
    }[name]
    shapes = enumerate([shape, second, shape])
    tensors = _tensors(True, *(sample("bfloat16", *n, spread=1, seed=i) for i, n in shapes))
    layers = {
        "fastops": lambda: fastops.torch.fuse(ours),
        "torch": lambda: theirs,
        "torch.compile": lambda: _compiled(theirs),
    }
    exact = _both_passes(lambda: theirs, [x.float() for x in tensors], 1).run()
    contenders = {name: partial(_both_passes, make, tensors, 1) for name, make in layers.items()}
    return Work(contenders, 2 * size * passes, checked(exact.bfloat16(), fastops.to_host), 0.02)


_RATE, _DECAY, _BETAS, _EPS = 0.1, 0.01, (0.9, 0.999), 1e-8


def _adamw(weight: Any, gradient: Any, mean: Any, square: Any, rate: float, gain: float) -> None:
    gradient = gradient.astype(np.float32)
    mean[...] = m = _BETAS[0] * mean.astype(np.float32) + (1 - _BETAS[0]) * gradient
    square[...] = v = _BETAS[1] * square.astype(np.float32) + (1 - _BETAS[1]) * gradient**2
    change = rate * m / (np.sqrt(v) * gain + _EPS)
    exact = weight.astype(np.float32) * (1 - _RATE * _DECAY) - change
    weight[...] = fastops.cast(exact, weight.dtype, rounding="stochastic")


def _optimizer(cuda: bool, size: int) -> Work:
    """Weights, gradients and both moments are bfloat16, and the weights round stochastically."""
    start, gradient = (sample("bfloat16", *matrix(size), spread=1, seed=seed) for seed in (0, 1))

    def ours() -> Contender:
        zeros = np.zeros_like(start)
        tensors, steps = _tensors(cuda, start, gradient, zeros, zeros), itertools.count(1)
        update = fastops.torch.fuse(_adamw)

        def run() -> Any:
            step = next(steps)
            update(*tensors, _RATE / (1 - _BETAS[0] ** step), 1 / math.sqrt(1 - _BETAS[1] ** step))
            return tensors[0]

        return _contender(run, cuda)

    def torchao() -> Contender:
        peers.library("torchao")
        from torchao.optim import _AdamW  # it compiles its own step

        weight, weight_gradient = _tensors(cuda, start, gradient)
        weight.grad = weight_gradient
        optimizer = _AdamW([weight], _RATE, _BETAS, _EPS, _DECAY, bf16_stochastic_round=True)
        return _contender(lambda: optimizer.step() or weight, cuda)

    first = checked(start).astype(np.float32) * (1 - _RATE * _DECAY)
    expected = first - _RATE * np.sign(checked(gradient).astype(np.float32))
    return Work(
        {"fastops": ours, "torchao": torchao}, 14 * size, expected.astype(start.dtype), 0.01
    )


CASES = [
    *(
        Case(group, title, power, partial(build, cuda), (speed(bound, "torchao"),))
        for group, cuda, power in [("training", False, 24), ("cuda-training", True, 28)]
        for title, build, bound in [
            ("fake-mxfp4", partial(_fake, "mxfp4"), 2),
            ("fake-nvfp4", partial(_fake, "nvfp4"), 2),
            ("adamw", _optimizer, 1),
        ]
    ),
    *(
        Case("cuda-training", name, 28, partial(_layer, name), (speed(LEVEL, "torch.compile"),))
        for name in ("rms_norm", "swiglu")
    ),
]
