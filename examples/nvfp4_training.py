"""Quantization-aware training: a small network whose weights and activations are NVFP4.

It trains a float32 network, and measures it as it is and in NVFP4. Then it goes on training with
the quantization in place, which wins back a part of what that lost.
"""

import numpy as np
import torch

import fastops
import fastops.torch


@fastops.torch.fuse
def norm_and_activation(x, gain):
    """RMSNorm and SiLU, written in NumPy. The backward pass is derived from it, and fused too."""
    return fastops.silu(x * fastops.rsqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(32, 64), torch.nn.Linear(64, 16)
        self.gain = torch.nn.Parameter(torch.ones(64))

    def forward(self, x, quantized):
        def linear(layer, x):
            weight = layer.weight
            if quantized:  # the gradient passes through the rounding as if it were not there
                x, weight = (fastops.torch.fake_quantize(t, "nvfp4") for t in (x, weight))
            return torch.nn.functional.linear(x, weight, layer.bias)

        return linear(self.second, norm_and_activation(linear(self.first, x), self.gain))


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
teacher, network = Network().to(device).requires_grad_(False), Network().to(device)


def loss_on(x, quantized):
    return torch.nn.functional.mse_loss(network(x, quantized), teacher(x, False))


def train(steps, rate, quantized):
    optimizer = torch.optim.Adam(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_on(torch.randn(256, 32, device=device), quantized).backward()
        optimizer.step()
        schedule.step()


unseen = torch.randn(8192, 32, device=device)
train(500, 1e-2, quantized=False)
print(f"float32                 {loss_on(unseen, False):.5f}")
print(f"NVFP4, after training   {loss_on(unseen, True):.5f}")
train(500, 2e-3, quantized=True)
print(f"NVFP4, trained in it    {loss_on(unseen, True):.5f}")
