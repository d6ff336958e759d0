"""Tensors and layers for the tests of `fastops.torch`."""

import numpy as np
import torch

import fastops
import fastops.torch as ft


def uniform(*shape, low=-2.0, high=2.0, dtype=torch.float64, seed=0):
    values = np.random.default_rng([seed, *shape]).uniform(low, high, shape)
    return torch.tensor(values).to(dtype).requires_grad_()


def gradients(function, *tensors, seed=1):
    """The result, and then each tensor's gradient for a fixed gradient of the result."""
    tensors = [x.detach().clone().requires_grad_() for x in tensors]
    result = function(*tensors)
    weights = uniform(*result.shape, dtype=result.dtype, seed=seed).detach().to(result.device)
    return result, *torch.autograd.grad(result, tensors, weights)


def assert_equal(found, expected):
    """Tensors, or sequences of them, with the same types and bits."""
    if not isinstance(expected, torch.Tensor):
        for pair in zip(found, expected, strict=True):
            assert_equal(*pair)
        return
    assert isinstance(found, torch.Tensor)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert fastops.to_host(found).tobytes() == fastops.to_host(expected).tobytes()


def gradcheck(function, *tensors):
    assert torch.autograd.gradcheck(function, tensors, atol=1e-6, rtol=1e-5)


@ft.fuse
def rms_norm(x, weight, eps=1e-6):
    wide = x.astype(np.float32)
    scale = fastops.rsqrt(np.mean(wide * wide, axis=-1, keepdims=True) + eps)
    return (wide * scale * weight).astype(x.dtype)


@ft.fuse
def swiglu(x):
    half = x.shape[-1] // 2
    return fastops.silu(x[..., :half]) * x[..., half:]


class Transformer(torch.nn.Module):
    """One block, whose norms, activation and quantization are fastops'."""

    def __init__(self, width=32):
        super().__init__()
        self.norms = torch.nn.ParameterList(torch.ones(width) for _ in range(2))
        self.qkv, self.up = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, 4 * width)
        self.down = torch.nn.Linear(2 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(rms_norm(x, self.norms[0])).chunk(3, -1)
        x = x + torch.softmax(q @ k.mT / 8, -1) @ v
        h = ft.fake_quantize(rms_norm(x, self.norms[1]), "mxfp8_e4m3")
        h = torch.nn.functional.linear(h, ft.fake_quantize(self.up.weight, "nvfp4"))
        return x + self.down(swiglu(h))
