"""Measure the worst errors of the transcendental functions, for docs/accuracy.md.

python -m tools.measure_errors float32
python -m tools.measure_errors float64 exp gelu
"""

import argparse

import numpy as np
import torch

import fastops
from tools import references

CHUNK = 2**15  # small enough to stay in the cache


def batches(name, dtype):
    if dtype == "float64":
        return (references.sample(name, dtype, CHUNK, seed) for seed in range(4))
    if name in ("sin", "cos", "power"):
        return (references.sample(name, dtype, CHUNK, seed) for seed in range(2**27 // CHUNK))
    codes = np.arange(CHUNK, dtype=np.uint32)
    return (((codes + start).view(dtype),) for start in range(0, 2**32, CHUNK))


@np.errstate(all="ignore")
def correctly_rounded(name, result, *inputs):
    """A quick check, which most float32 chunks pass: they are tiny, saturated or undefined."""
    true = references.IN_FLOAT64[name](*(x.astype(np.float64) for x in inputs)).astype(np.float32)
    same = result.view(np.uint32) == true.view(np.uint32)
    return (same | np.isnan(result) & np.isnan(true)).all()


def measure(name, dtype):
    worst, where, count = 0.5, "most", 0
    for inputs in batches(name, dtype):
        result = getattr(fastops, name)(*inputs)
        count += result.size
        if dtype == "float32" and correctly_rounded(name, result, *inputs):
            continue
        errors = references.errors(name, result, *inputs)
        if errors[i := errors.argmax()] > worst:
            worst, where = errors[i], ", ".join(str(x[i]) for x in inputs)
    print(f"{name} {dtype}: {worst:.3f} ulp at {where}, of {count} inputs", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dtype", choices=["float32", "float64"])
    parser.add_argument("names", nargs="*", default=references.NAMES)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with fastops.config(backend="cpu", threads=1):
        for name in arguments.names:
            measure(name, arguments.dtype)


if __name__ == "__main__":
    main()
