"""Cast every weight of a checkpoint to float32 and to saturated fp8, on both back ends."""

import sys
import time

import numpy as np
from checkpoint import load_weights

import fastops

weights = load_weights(__doc__)
print(f"{len(weights)} tensors, {sum(x.size for x in weights.values()):,} values")
backends = ["cpu", "opencl"] if fastops.devices() else ["cpu"]

for dtype in (fastops.float32, fastops.float8_e4m3fn):
    seconds, moved = dict.fromkeys(backends, 0.0), 0
    for name, x in weights.items():
        # These first calls compile what they need, and are not timed.
        results = [fastops.cast(x, dtype, saturate=True, backend=b) for b in backends]
        if results[0].tobytes() != results[-1].tobytes():
            sys.exit(f"{name} differs between the back ends")
        moved += x.nbytes + results[0].nbytes
        for backend, out in zip(backends, results, strict=True):
            start = time.perf_counter()
            fastops.cast(x, dtype, saturate=True, out=out, backend=backend)
            seconds[backend] += time.perf_counter() - start
    for backend, spent in seconds.items():
        label = f"to {np.dtype(dtype)} on {backend}"
        print(f"{label:<28}{spent * 1e3:8.1f} ms {moved / spent / 1e9:6.1f} GB/s")

if "opencl" in backends:
    print("Both back ends gave the same bits.")
else:
    print("There is no OpenCL device, so only the CPU ran.")
