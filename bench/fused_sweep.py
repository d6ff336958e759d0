"""Random NumPy programs, fused and plain, to find the kinds of function on which `@fuse` loses."""

import math
import random
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import fastops
from bench.sweep import LIMIT, median_seconds

_MIN_POWER = 14
# Each step reads the latest array `x`, so none is dead. `y` is an earlier one that broadcasts to
# it. `{k}` is an axis, and `{at}` the colons that lead up to it in an index.
_ANY_TYPE = (
    "x + y",
    "x * 3 - y",
    "np.maximum(x, y)",
    "np.where(x > y, x, y + 1)",
    "np.clip(x, 1, 90)",
    "np.abs(x - y)",
    "x[{at}1:] - x[{at}:-1]",
    "x[{at}2:] + x[{at}:-2] - 2 * x[{at}1:-1]",
    "x[{at}::2] + 1",
    "x[{at}::-1] + x",
    "np.roll(x, 1, {k}) + x",
    "np.swapaxes(x, {k}, -1) + 1",
    "np.concatenate([x, x + 1], {k})",
    "np.stack([x, x * 2], -1)",
    "np.pad(x, 1) + 1",
    "np.repeat(x, 2, {k})",
    "x - x.max({k}, keepdims=True)",
    "x.sum({k})",
    "x.min({k})",
    "x.reshape(len(x), -1) + 1",
    "x.astype(np.float32)",
    "x.copy(); x[x > y] = 0",
    "x + 1; x[{at}0] = 0",
    "x + 1; x[{at}1:-1] += x[{at}2:]",
    "x + 1; x[{at}::2] = 1",
)
_FLOATS = (
    "x / (np.abs(y) + 1)",
    "np.sqrt(np.abs(x))",
    "np.exp(-np.abs(x) / 64)",
    "np.log1p(np.abs(x))",
    "np.tanh(x) * y",
    "np.sin(x) + x**2",
    "x - x.mean({k}, keepdims=True)",
    "x / (x.std() + 1)",
    "x.mean({k})",
    "np.cumsum(x, {k}) / 64",
    "x.copy(); m = x > 0.9 * x.max(); x[m] = np.cos(x[m])",
)
_INTEGERS = ("x ^ y", "(x >> 1) & 63", "x // 3", "x % 7")
_DTYPES = ("float32", "float32", "float64", "float64", "int32", "int64", "uint8", "int16")


class Result(NamedTuple):
    program: str
    seconds: float
    numpy_seconds: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.numpy_seconds


def _operands(rng: random.Random, max_power: int) -> list[Any]:
    cuts = sorted(rng.random() for _ in range(rng.randrange(3)))
    power, dtype = rng.uniform(_MIN_POWER, max_power), rng.choice(_DTYPES)
    shape = [math.ceil(2 ** (power * share)) + 2 for share in np.diff([0, *cuts, 1])]
    values = np.random.default_rng(rng.getrandbits(32)).uniform(0, 100, (2, *shape)).astype(dtype)
    other = values[1][tuple(slice(1 if rng.random() < 0.25 else None) for _ in shape)].copy()
    return [np.array(values[0], order=rng.choice("CCCF")), other]  # type: ignore[call-overload]


def _fits(y: Any, x: Any) -> bool:
    pairs = zip(y.shape[::-1], x.shape[::-1], strict=False)
    return y.ndim <= x.ndim and all(own in (1, length) for own, length in pairs)


def program(rng: random.Random, max_power: int) -> tuple[str, list[Any]]:
    """The source of a function `f`, and its arguments. It has two to eight steps."""
    args = _operands(rng, max_power)
    arrays, lines = {"b": args[1], "a": args[0]}, ["def f(a, b):", "x = a"]
    x = args[0]
    for number in range(rng.randint(2, 8)):
        axis = rng.randrange(x.ndim)
        step = rng.choice(_ANY_TYPE + (_FLOATS if x.dtype.kind == "f" else _INTEGERS))
        names = [name for name, y in arrays.items() if _fits(y, x) and y.dtype.kind == x.dtype.kind]
        name = rng.choice(names or ["x"])
        line = f"y = {name}; x = " + step.format(k=axis, at=":, " * axis)
        scope = {"np": np, "x": x, **arrays}
        exec(line, scope)
        x = arrays[f"v{number}"] = scope["x"]
        lines.append(f"{line}; v{number} = x")
        if x.size < 64 or x.size > 4 << max_power or min(x.shape) < 1:
            break
    return "\n    ".join([*lines, "return x"]), args


def _one_program(rng: random.Random, max_power: int) -> Result:
    source, args = program(rng, max_power)
    scope: dict[str, Any] = {"np": np}
    exec(source, scope)
    runs = partial(fastops.fuse(scope["f"]), *args, backend="cpu"), partial(scope["f"], *args)
    got, want = (run() for run in runs)
    if got.shape != want.shape or (want.dtype.kind != "f" and not np.array_equal(got, want)):
        raise AssertionError(f"the values differ for {source}")
    turns = [[median_seconds(run) for run in runs] for _ in range(2)]
    shown = ", ".join(f"{x.dtype}{list(x.shape)}" for x in args)
    order = "" if args[0].flags.c_contiguous else ", the first in Fortran order"
    return Result(f"{shown}{order}\n{source}", *map(min, zip(*turns, strict=True)))


def results(seed: int, count: int, max_power: int) -> Iterator[Result]:
    for index in range(count):
        with np.errstate(all="ignore"):
            yield _one_program(random.Random(f"{seed} {index}"), max_power)


def summary(found: list[Result], shown: int = 8) -> list[str]:
    worst = sorted(found, key=lambda result: -result.ratio)[:shown]
    mean = statistics.geometric_mean(1 / x.ratio for x in found)
    return [
        *(f"{x.ratio:.2f}× NumPy's time, {x.seconds * 1e6:.0f} µs: {x.program}" for x in worst),
        f"{sum(x.ratio > LIMIT for x in found)} of {len(found)} programs take over {LIMIT} times"
        " NumPy's time.",
        f"Geometric mean: {mean:.2f} times NumPy's speed.",
    ]
