"""Host arrays on OpenCL: a CPU device, and the automatic choice."""

from functools import partial

import fastops
from bench import limits
from bench.cases.casts import PAIRS, cast
from bench.data import checked
from bench.jobs import Job, Staged, pocl
from bench.model import Case, Contender, Target, UnavailableError, Work, speed


def _on_pocl(job: Job, size: int) -> Work:
    device, staged = pocl(), Staged(job, size)

    def subject() -> Contender:
        (x,), out = staged.operands, staged.out()
        with fastops.config(backend="opencl", device=device):  # a plan keeps its settings
            plan = fastops.plan(fastops.cast, x, out.dtype)
        return Contender(partial(plan, x, out=out), checked)

    return staged.work({"fastops": subject} | limits.on_host(staged.bytes))


def _automatic(job: Job, size: int) -> Work:
    if not fastops.devices():
        raise UnavailableError("there is no OpenCL device")
    staged = Staged(job, size)
    backends = {"fastops": "auto", "fastops:cpu": "cpu", "fastops:opencl": "opencl"}
    return staged.work({name: partial(staged.on_host, b) for name, b in backends.items()})


_POCL = (speed(0.6, "copy", mean=True),)
_AUTO = (Target("time", 1.1, ("fastops:cpu", "fastops:opencl")),)

CASES = [
    *(Case("pocl", f"{a}-{b}", 25, partial(_on_pocl, cast(a, b)), _POCL) for a, b in PAIRS),
    *(
        Case("auto", "f32-f16", power, partial(_automatic, cast("f32", "f16")), _AUTO)
        for power in range(4, 29, 4)
    ),
]
