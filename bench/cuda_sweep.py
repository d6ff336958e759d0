"""Random operators and reductions on CUDA tensors against PyTorch, host and device together."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import peers
from bench.sweep import FLOATS, INTEGERS, OPERATORS, Result, random_shape

FIXED_SECONDS = 5e-6

# The types, and PyTorch's idiom.
_REDUCTIONS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "sum": (FLOATS + INTEGERS, lambda x, axis: x.sum(axis)),
    "mean": (FLOATS, lambda x, axis: x.mean(axis)),
    "max": (FLOATS + INTEGERS, lambda x, axis: x.amax(() if axis is None else axis)),
    "argmax": (FLOATS + INTEGERS, lambda x, axis: x.argmax(axis)),
    "var": (FLOATS, lambda x, axis: x.var(axis, correction=0)),
}
_LAYOUTS = ("dense", "dense", "dense", "permuted", "cropped", "stepped")


def _operand(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> tuple[Any, str]:
    torch, layout = peers.cuda_torch(), str(rng.choice(_LAYOUTS))

    def make(*lengths: int) -> Any:
        return (torch.rand(lengths, device="cuda") * 8 + 1).to(getattr(torch, dtype))

    if layout == "permuted":
        order = rng.permutation(len(shape))
        return make(*(shape[i] for i in order)).permute(*np.argsort(order).tolist()), layout
    if layout == "cropped":
        return make(*shape[:-1], shape[-1] + int(rng.integers(1, 9)))[..., : shape[-1]], layout
    if layout == "stepped":
        return make(*shape[:-1], 2 * shape[-1])[..., ::2], layout
    return make(*shape), layout


def random_call(rng: np.random.Generator, max_power: int) -> tuple[str, Any, Any]:
    """Its description, and the call through fastops and through PyTorch."""
    torch, shape = peers.cuda_torch(), random_shape(rng, max_power)
    name = str(rng.choice([*OPERATORS, *_REDUCTIONS]))
    if name in _REDUCTIONS:
        types, idiom = _REDUCTIONS[name]
        dtype = str(rng.choice(types))
        x, layout = _operand(rng, dtype, shape)
        axis = [None, *range(len(shape))][rng.integers(len(shape) + 1)]
        call = f"{name}({dtype}{list(shape)} {layout}, {axis})"
        return call, partial(getattr(fastops, name), x, axis), partial(idiom, x, axis)
    arity, types, torch_name = OPERATORS[name]
    dtype = str(rng.choice(types))
    shapes = (shape, tuple(n if rng.random() < 0.7 else 1 for n in shape))[:arity]
    tensors, layouts = zip(*(_operand(rng, dtype, s) for s in shapes), strict=True)
    extra = [str(rng.choice([t for t in types if t != dtype]))] if name == "cast" else []
    shown = [f"{dtype}{list(s)} {how}" for s, how in zip(shapes, layouts, strict=True)]
    return (
        f"{name}({', '.join(shown + extra)})",
        partial(getattr(fastops, name), *tensors, *extra),
        partial(getattr(torch.Tensor, torch_name), *tensors, *(getattr(torch, t) for t in extra)),
    )


def seconds(run: Callable[[], Any]) -> float:
    """The best of a few batches of calls, each of which ends when the GPU does."""
    wait, best = peers.cuda_torch().cuda.synchronize, float("inf")
    for calls in (2, 20, 20, 20):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        best = min(best, (time.perf_counter() - start) / calls)
    return best


def results(seed: int, count: int, max_power: int) -> Iterator[Result]:
    for index in range(count):
        call, ours, theirs = random_call(np.random.default_rng([seed, index]), max_power)
        yield Result(call, seconds(ours), "torch", seconds(theirs))
