"""AdamW with weights and moments in bfloat16, as one kernel that updates them in place.

bfloat16 has 8 significant bits, so a step of under 1/512 of a weight rounds away to nothing. The
step is therefore computed in float32, and rounded stochastically, which keeps it on average.
"""

import math

import numpy as np
import torch

import fastops
import fastops.torch

RATE, DECAY, BETA1, BETA2, EPS = 1e-3, 0.01, 0.9, 0.999, 1e-8


@fastops.torch.fuse
def adamw(weight, gradient, mean, square, rate, gain, rounding):
    gradient = gradient.astype(np.float32)
    m = BETA1 * mean.astype(np.float32) + (1 - BETA1) * gradient
    v = BETA2 * square.astype(np.float32) + (1 - BETA2) * gradient**2
    change = rate * m / (np.sqrt(v) * gain + EPS)
    w = weight.astype(np.float32) * (1 - RATE * DECAY) - change
    for stored, exact in [(weight, w), (mean, m), (square, v)]:
        stored[...] = fastops.cast(exact, stored.dtype, rounding=rounding)


def train(dtype, rounding):
    """Move weights from 2 toward 1.5, and give their mean."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weight = torch.nn.Parameter(torch.full((4096,), 2, dtype=dtype, device=device))
    mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
    for step in range(1, 301):
        (gradient,) = torch.autograd.grad((weight - 1.5).square().sum(), weight)
        # These corrections change at each step. As arguments, they need no new recording.
        rate, gain = RATE / (1 - BETA1**step), 1 / math.sqrt(1 - BETA2**step)
        with torch.no_grad():
            adamw(weight, gradient, mean, square, rate, gain, rounding)
    return weight.float().mean().item()


print(f"float32               {train(torch.float32, 'nearest_even'):.3f}")
print(f"bfloat16, nearest     {train(torch.bfloat16, 'nearest_even'):.3f}")
print(f"bfloat16, stochastic  {train(torch.bfloat16, 'stochastic'):.3f}")
