"""`pytest --cuda LIBRARY`: what a test asks of OpenCL on host arrays runs on CUDA arrays instead.

Each operand's memory is copied to the GPU with its gaps, alignment and overlaps, and viewed in the
same layout by the library. What the library cannot express, such as a negative stride in PyTorch,
is described to fastops directly, still in the library's memory. A call whose kernels or allocations
are being counted stays as it is.
"""

import sys
import tracemalloc
from collections import Counter

import numpy as np
from numpy.lib.array_utils import byte_bounds

import fastops
from fastops import _profile
from fastops._addresses import array_at
from fastops._dispatch import dispatcher, operands
from fastops._interop.cuda import CudaArray, Place, describe
from fastops._interop.cuda.arrays import ALIGNMENT
from tests.cuda.libraries import CuPy, Jax, Torch

counts = Counter()


class _Region:
    """A run of the host's memory, with a margin that shows stray writes, and its copy."""

    MARGIN, FILL = 256, 0x5A

    def __init__(self, library, low, high):
        self.library, self.low, self.high = library, low, high
        self.host = array_at(low, 1, (high - low,), None, None)
        self.lead = self.MARGIN + low % ALIGNMENT
        self.sent = np.pad(
            self.host, (self.lead, self.MARGIN + 8 - high % 8), constant_values=self.FILL
        )
        self.copy = library.put(self.sent)

    def view(self, x):
        whole, start = describe(self.copy), self.lead + x.ctypes.data - self.low
        steps = (start, *x.strides)
        if (
            whole.place.names(x.dtype)
            and x.dtype.isnative
            and not any(s % x.itemsize for s in steps)
        ):
            if isinstance(self.library, CuPy):
                counts["the library's arrays"] += 1
                return self.library.type(x.shape, x.dtype, self.copy.data + start, x.strides)
            if min(steps) >= 0:
                counts["the library's arrays"] += 1
                first, *strides = (step // x.itemsize for step in steps)
                typed = self.copy.view(getattr(self.library.module, x.dtype.name))
                return typed.as_strided(x.shape, strides, first)
        counts["described arrays"] += 1
        address = whole.address + start
        layout = x.dtype, x.shape, x.strides, address % ALIGNMENT
        return CudaArray(self.copy, whole.place, address, *layout)

    def bring_back(self):
        now = self.library.get(self.copy)
        inside = slice(self.lead, self.lead + self.host.size)
        if not np.array_equal(now, self.sent):
            self.host[:] = now[inside]
            now[inside] = self.FILL
            assert (now == self.FILL).all(), "bytes outside every operand were written"


def _regions(library, arrays):
    runs = []
    for low, high in sorted(map(byte_bounds, arrays)):
        if runs and low <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], high)
        else:
            runs.append([low, high])
    return [_Region(library, *run) for run in runs]


def _fetched(result, dtypes):
    """A result on the host. `dtypes` are those of its arrays, which the library may lack."""
    if isinstance(result, tuple | list):
        return type(result)(_fetched(x, dtypes) for x in result)
    if isinstance(result, dict):
        return {name: _fetched(x, dtypes) for name, x in result.items()}
    if result is None:
        return None
    host = fastops.to_host(result)
    return host.view(dtypes.pop(0)) if isinstance(host, np.ndarray) else host


def install(name, patch):
    """JAX has neither views nor `out`, so PyTorch stands in for it where those are needed."""
    memory, run = CuPy() if name == "cupy" else Torch(), dispatcher.run
    immutable = Jax() if name == "jax" else None

    def suits_jax(x, outs):
        place = describe(immutable.put(np.zeros(1, np.uint8))).place
        shared = any(np.may_share_memory(x, out) for out in outs)
        return x.flags.c_contiguous and x.dtype.isnative and not shared and place.names(x.dtype)

    def mirrored(request):
        hosts = [x for x in request.arrays if type(x) is np.ndarray]
        if request.backend_name != "opencl" or not hosts or len(hosts) < len(request.arrays):
            return run(request)
        if _profile.recording or tracemalloc.is_tracing():
            return run(request)
        dtypes = [view.dtype for view in request.checked_schedule().results]
        outs = request.outs or ()
        # A 0-d operand stays on the host, as numbers do, unless nothing else could go.
        moved = [x for x in hosts if x.ndim or any(x is out for out in outs)] or hosts[:1]
        regions = _regions(memory, moved)

        def move(x):
            if not any(x is array for array in moved):
                return x
            if immutable and suits_jax(x, outs):
                counts["JAX's arrays"] += 1
                return describe(immutable.put(x))
            low = byte_bounds(x)[0]
            return operands.adopt(next(r for r in regions if r.low <= low <= r.high).view(x))

        counts["calls"] += 1
        there = request._replace(args=tuple(map(move, request.args)))
        result = run(there._replace(outs=request.outs and tuple(map(move, outs))))
        for region in regions:
            region.bring_back()
        if outs:
            return outs if isinstance(result, tuple) else outs[0]
        return _fetched(result, dtypes)

    patch.setattr(Place, "check", lambda self, dtype: None)
    if immutable:
        immutable.module.config.update("jax_enable_x64", True)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("fastops.") and vars(module).get("run") is run:
            patch.setattr(module, "run", mirrored)
