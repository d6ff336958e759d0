"""Copies that read and write as many bytes as a case does. The fastest is the limit."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import pyopencl as cl

import fastops
from bench import machine, peers
from bench.data import sample, scratch
from bench.model import Array, Contender

Makers = dict[str, Callable[[], Contender]]


def _pair(traffic: int) -> tuple[Array, Array]:
    words = max(traffic // 8, 1)
    return scratch(np.int32, words), sample(np.int32, words)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(machine.threads())


def _memcpy(traffic: int) -> Contender:
    if traffic < 4 << 20:  # handing it to threads would take longer
        return Contender(partial(np.copyto, *_pair(traffic)))
    parts = [np.array_split(x, machine.threads()) for x in _pair(traffic)]
    return Contender(lambda: list(_pool().map(np.copyto, *parts)))


def _torch(traffic: int) -> Contender:
    target, source = map(peers.tensor, _pair(traffic))
    return Contender(partial(target.copy_, source))


def _own(traffic: int) -> Contender:
    """The others may lack non-temporal stores, and so understate what memory can do."""
    target, source = _pair(traffic)
    return Contender(partial(fastops.cast, source, np.int32, out=target, backend="cpu"))


def on_host(traffic: int) -> Makers:
    copies = {"copy:memcpy": _memcpy, "copy:torch": _torch, "copy:fastops": _own}
    return {name: partial(make, traffic) for name, make in copies.items()}


def _opencl(traffic: int, device: Any) -> Contender:
    target, source = (fastops.to_device(x, device) for x in _pair(traffic))

    def copy() -> None:
        cl.enqueue_copy(source.queue, target.base_data, source.base_data, byte_count=source.nbytes)

    return peers.on_device(Contender(copy), source.queue.finish)


def _cuda(traffic: int) -> Contender:
    torch = peers.cuda_torch()
    source = torch.rand(max(traffic // 8, 1), device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    return peers.on_device(Contender(copy), torch.cuda.synchronize)


def on_device(traffic: int, device: Any) -> Makers:
    return {"copy:opencl": partial(_opencl, traffic, device), "copy:cuda": partial(_cuda, traffic)}
