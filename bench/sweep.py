"""Random calls against NumPy and PyTorch, to find the kinds of call on which fastops loses."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastops
from bench import peers
from bench.data import sample
from bench.model import Array

FIXED_SECONDS = 10e-6  # of fastops' time, which the limit on each call leaves out
LIMIT = 1.25

FLOATS = ("float32", "float32", "float64", "float16", "bfloat16")
INTEGERS = ("uint8", "int16", "int32", "int64")
# The number of operands, the types, and PyTorch's name.
OPERATORS = {
    "cast": (1, FLOATS + INTEGERS, "to"),
    "add": (2, FLOATS + INTEGERS, "add"),
    "multiply": (2, FLOATS + INTEGERS, "mul"),
    "maximum": (2, FLOATS + INTEGERS, "maximum"),
    "less": (2, FLOATS + INTEGERS, "lt"),
    "abs": (1, FLOATS + INTEGERS, "abs"),
    "bitwise_xor": (2, INTEGERS, "bitwise_xor"),
    "divide": (2, FLOATS, "div"),
    "sqrt": (1, FLOATS, "sqrt"),
    "exp": (1, FLOATS, "exp"),
    "log": (1, FLOATS, "log"),
    "tanh": (1, FLOATS, "tanh"),
}
_LAYOUTS = ("dense", "dense", "dense", "permuted", "cropped", "stepped", "reversed")


class Result(NamedTuple):
    call: str
    seconds: float
    peer: str
    peer_seconds: float

    def behind(self, fixed: float) -> float:
        """How many times the peer's time the call took, beyond the fixed cost."""
        return (self.seconds - fixed) / self.peer_seconds


def random_shape(rng: np.random.Generator, max_power: int) -> tuple[int, ...]:
    cuts = np.sort(rng.uniform(0, 1, rng.integers(0, 4)))
    powers = np.diff([0, *cuts, 1]) * rng.uniform(10, max_power)
    return tuple(max(round(2**power), 1) for power in powers)


def _operand(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> tuple[Array, str]:
    layout, seed = rng.choice(_LAYOUTS), int(rng.integers(2))
    make = partial(sample, dtype, spread=2, positive=True, seed=seed)
    if layout == "permuted":
        order = rng.permutation(len(shape))
        return make(*np.take(shape, order)).transpose(np.argsort(order)), layout
    if layout == "cropped":
        return make(*shape[:-1], shape[-1] + int(rng.integers(1, 9)))[..., : shape[-1]], layout
    if layout == "stepped":
        return make(*shape[:-1], 2 * shape[-1])[..., ::2], layout
    return np.flip(make(*shape), rng.integers(len(shape)) if layout == "reversed" else ()), layout


def median_seconds(run: Callable[[], Any]) -> float:
    """The median of a few samples, after a first call. Each result is dropped."""
    run()
    samples: list[float] = []
    calls, end = 1, time.perf_counter() + 0.02
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        samples.append((time.perf_counter() - start) / calls)
        calls = math.ceil(2e-4 / samples[-1])
    return statistics.median(samples)


def _one_call(rng: np.random.Generator, max_power: int) -> Result:
    torch, name = peers.library("torch"), str(rng.choice(list(OPERATORS)))
    arity, types, torch_name = OPERATORS[name]
    dtype, shape = str(rng.choice(types)), random_shape(rng, max_power)
    broadcast = tuple(n if rng.random() < 0.7 else 1 for n in shape)
    arrays, layouts = zip(
        *(_operand(rng, dtype, s) for s in (shape, broadcast)[:arity]), strict=True
    )
    extra = [str(rng.choice([t for t in types if t != dtype]))] if name == "cast" else []
    theirs = {"numpy": partial(np.ndarray.astype if extra else getattr(np, name), *arrays, *extra)}
    if min(stride for x in arrays for stride in x.strides) >= 0:  # PyTorch has no others
        tensors = [*map(peers.tensor, arrays), *(getattr(torch, t) for t in extra)]
        theirs["torch"] = partial(getattr(torch.Tensor, torch_name), *tensors)
    runs = {"fastops": partial(getattr(fastops, name), *arrays, *extra, backend="cpu")} | theirs
    times = dict.fromkeys(runs, math.inf)
    # New operands take tens of milliseconds to settle in the caches, at the cost of whoever goes
    # first. So each contender has the better of two turns.
    for _ in range(2):
        times = {who: min(times[who], median_seconds(run)) for who, run in runs.items()}
        time.sleep(0.02)  # PyTorch's workers go on spinning
    seconds = times.pop("fastops")
    shown = [f"{dtype}{list(x.shape)} {how}" for x, how in zip(arrays, layouts, strict=True)]
    peer = min(times, key=times.__getitem__)
    return Result(f"{name}({', '.join(shown + extra)})", seconds, peer, times[peer])


def results(seed: int, count: int, max_power: int) -> Iterator[Result]:
    for index in range(count):
        with np.errstate(all="ignore"):
            yield _one_call(np.random.default_rng([seed, index]), max_power)


def summary(found: list[Result], fixed: float = FIXED_SECONDS, shown: int = 12) -> list[str]:
    worst = sorted(found, key=lambda result: -result.behind(fixed))
    behind = sum(x.behind(fixed) > LIMIT for x in found)
    mean = statistics.geometric_mean(x.peer_seconds / x.seconds for x in found)
    return [
        *(
            f"{x.seconds / x.peer_seconds:5.2f}× {x.peer}, {x.seconds * 1e6:7.0f} µs: {x.call}"
            for x in worst[:shown]
        ),
        f"{behind} of {len(found)} calls take over {LIMIT} times the"
        f" faster peer's time, beyond {fixed * 1e6:g} µs.",
        f"Geometric mean: {mean:.2f} times the faster peer's speed.",
    ]
