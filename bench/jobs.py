"""A job is one computation in each library's idiom. This stages it on the host or on a device."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import fastops
from bench import limits, peers
from bench.data import checked, checked_rows, scratch
from bench.model import Array, Contender, UnavailableError, Work
from bench.peers import Idiom, Operands


@dataclass(frozen=True)
class Job:
    title: str
    operands: Callable[[int], Operands]
    fastops: Callable[..., Any]  # takes the operands, `out` and `backend`
    idioms: Mapping[str, Idiom] = field(default_factory=dict)
    into_out: bool = True
    reference: Idiom | None = None  # NumPy's idiom, unless given
    tolerance: float = 0.0
    more_bytes: float = 0.0  # moved for each element, beyond the operands and the result
    by_row: tuple[int, ...] = (0,)  # the operands whose first axis is the result's


class Staged:
    """A job's operands at one size, and what is known of its result."""

    def __init__(self, job: Job, size: int) -> None:
        self.job, self.operands = job, job.operands(size)
        first = self.operands[0]
        rows = np.r_[*checked_rows(first.shape)]
        parts = [x[rows] if i in job.by_row else x for i, x in enumerate(self.operands)]
        self.expected = self._reference(parts)
        self.shape = (len(first), *self.expected.shape[1:])
        self.result_bytes = len(first) * self.expected[0].nbytes
        read = sum(x.nbytes for x in self.operands)
        self.bytes = read + self.result_bytes + int(job.more_bytes * first.size)

    def _reference(self, parts: list[Array]) -> Array:
        result = (self.job.reference or self.job.idioms["numpy"])(np, *parts, None)
        return result[0] if isinstance(result, tuple) else result

    def out(self) -> Array | None:
        return scratch(self.expected.dtype, *self.shape) if self.job.into_out else None

    def on_host(self, backend: str) -> Contender:
        return Contender(partial(self.job.fastops, *self.operands, self.out(), backend), checked)

    def upload(self, device: Any) -> list[Any]:
        """The operands and `out`, on a device."""
        arrays = [*self.operands, self.out()]
        return [None if x is None else fastops.to_device(x, device) for x in arrays]

    def on_device(self, device: Any) -> Contender:
        arrays = self.upload(device)
        return launching(partial(self.job.fastops, *arrays, None), arrays[0].queue)

    def peers(self, adapters: Mapping[str, peers.Adapter]) -> limits.Makers:
        def make(name: str) -> Contender:
            return adapters[name](self.job.idioms[name], self.operands, self.out())

        return {name: partial(make, name) for name in adapters if name in self.job.idioms}

    def work(self, contenders: limits.Makers) -> Work:
        return Work(contenders, self.bytes, self.expected, self.job.tolerance)


def launching(run: Callable[[], Any], queue: cl.CommandQueue) -> Contender:
    return peers.on_device(Contender(run, partial(checked, to_numpy=fastops.to_host)), queue.finish)


def gpu() -> Any:
    """The first GPU, or None for the device that the user named."""
    if os.environ.get("FASTOPS_DEVICE"):
        return None
    return _device(cl.device_type.GPU, "there is no OpenCL GPU")


def pocl() -> Any:
    return _device(cl.device_type.CPU, "there is no OpenCL CPU device")


def _device(kind: int, otherwise: str) -> Any:
    for device in fastops.devices():
        if device.type & kind:
            return device
    raise UnavailableError(otherwise)


def on_cpu(job: Job, size: int) -> Work:
    staged = Staged(job, size)
    subject = {"fastops": partial(staged.on_host, "cpu")}
    return staged.work(subject | limits.on_host(staged.bytes) | staged.peers(peers.ON_HOST))


def on_gpu(job: Job, size: int) -> Work:
    device, staged = gpu(), Staged(job, size)
    subject = {"fastops": partial(staged.on_device, device)}
    copies = limits.on_device(staged.bytes, device)
    return staged.work(subject | copies | staged.peers(peers.ON_GPU))
