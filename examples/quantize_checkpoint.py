"""Quantize the matrices of a checkpoint in four ways, and print the size, error and speed."""

import sys
import time

import numpy as np
from checkpoint import load_weights

import fastops


def per_channel(x, dtype):
    """Returns the arrays to store, and a function that restores the values."""
    scale, _ = fastops.choose_scale(x, dtype, axis=0)
    q = fastops.quantize(x, dtype, scale, axis=0)
    return [q, scale], lambda: fastops.dequantize(q, scale, axis=0)


def in_blocks(x, format):
    b = fastops.quantize_blocks(x, format)
    stored = [part for part in (b.data, b.scales, b.tensor_scale) if part is not None]
    return stored, lambda: fastops.dequantize_blocks(b)


SCHEMES = {
    "int8 per channel": lambda x: per_channel(x, fastops.int8),
    "MXFP8": lambda x: in_blocks(x, "mxfp8_e4m3"),
    "MXFP4": lambda x: in_blocks(x, "mxfp4"),
    "NVFP4": lambda x: in_blocks(x, "nvfp4"),
}


def energy(x):
    return fastops.square(x, dtype=np.float64).sum()


matrices = [x for x in load_weights(__doc__).values() if x.ndim >= 2 and x.size]
if not matrices:
    sys.exit("The checkpoint has no matrices.")
count, original = sum(x.size for x in matrices), sum(x.nbytes for x in matrices)
signal = sum(map(energy, matrices))
print(f"{len(matrices)} matrices, {count:,} values, {original / 1e6:.1f} MB")
print(f"{'':<18}{'MB':>8}{'bits':>7}{'RMS error':>11}{'ms':>9}{'GB/s':>7}")

for label, quantize in SCHEMES.items():
    size = noise = seconds = 0
    for x in matrices:
        stored, restore = quantize(x)  # this first call compiles, and is not timed
        size += sum(part.nbytes for part in stored)
        noise += energy(fastops.subtract(restore(), x))
        start = time.perf_counter()
        quantize(x)
        seconds += time.perf_counter() - start
    print(
        f"{label:<18}{size / 1e6:8.1f}{8 * size / count:7.2f}{np.sqrt(noise / signal):11.2%}"
        f"{seconds * 1e3:9.1f}{(original + size) / seconds / 1e9:7.1f}"
    )
