"""The allocating cases again, for a program that keeps its results.

The other groups drop each result at once, so fastops recycles its memory. Here every contender's
result lies in fresh pages, and pays for their faults; only ONNX Runtime's arena escapes that.
"""

import ctypes
import platform
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import peers
from bench.cases.casts import PAIRS, cast
from bench.cases.operators import FUSED
from bench.cases.quantization import MX, NVFP4
from bench.data import sample
from bench.jobs import Job, on_cpu
from bench.model import Case, Contender, Work, role, speed


def keeping(make: Any) -> Contender:
    contender, results = make(), []

    def run() -> Any:
        results.append(contender.run())
        return results[-1]

    def release() -> None:
        """Between samples, untimed, hand the results' pages back to the system."""
        results.clear()
        with fastops.config(recycle=0):
            if platform.libc_ver()[0] == "glibc":  # it keeps freed blocks of up to 32 MiB
                ctypes.CDLL(None).malloc_trim(0)

    return replace(contender, run=run, before=release)


def _kept(job: Job, size: int) -> Work:
    work = on_cpu(job, size)
    makers = {name: make for name, make in work.contenders.items() if role(name) != "copy"}
    return replace(work, contenders={name: partial(keeping, x) for name, x in makers.items()})


def _checkpoint(size: int) -> Work:
    """Every tensor of a model in the shapes of SmolLM2-135M, from bfloat16 to float32."""
    layer = [(576,), (576, 576), (192, 576), (1536, 576)] * 2 + [(576, 1536)]
    shapes = [(49152, 576), (576,), *layer * 30] if size > 1 << 20 else layer
    arrays = [sample("bfloat16", *shape).copy() for shape in shapes]

    def each(convert: Any, wrap: Any = np.asarray) -> Contender:
        inputs = list(map(wrap, arrays))
        return Contender(lambda: list(map(convert, inputs)), sample_seconds=0)

    makers = {
        "fastops": partial(each, partial(fastops.cast, dtype=np.float32)),
        "numpy": partial(each, lambda x: x.astype(np.float32)),
        "torch": partial(each, lambda x: x.float(), peers.tensor),
    }
    kept = {name: partial(keeping, make) for name, make in makers.items()}
    return Work(kept, 3 * sum(x.nbytes for x in arrays))


_JOBS = [*(cast(*pair, into_out=False) for pair in PAIRS), *(job for job, _ in FUSED), *MX, NVFP4]

CASES = [
    *(Case("kept", job.title, 25, partial(_kept, job)) for job in _JOBS),
    Case("kept", "checkpoint", 27, _checkpoint, (speed(2, "torch"),)),
]
