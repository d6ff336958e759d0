"""Fused functions whose speed depends on how their graph is cut, and the time to plan one."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import peers
from bench.cases.whole_functions import FUNCTIONS
from bench.data import checked
from bench.model import LEVEL, Case, Contender, Target, Work, speed
from bench.whole.function import normal, square, uniform


def heat(u: Any, steps: int) -> Any:
    u = u.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    return u


def gradient(x: Any) -> Any:
    return np.gradient(x)


def blank_boxes(x: Any) -> Any:
    y, step = x * 2, len(x) // 25
    for i in range(20):
        y[i * step : i * step + 10, i * step // 2 : i * step // 2 + 10] = 0
    return y


def sparse_mask(x: Any) -> Any:
    """Kepler's equation by Newton's method, for one element in a thousand."""
    y, rare = x.copy(), x > 0.999
    e = x[rare]
    for _ in range(10):
        e = e - (e - 0.5 * np.sin(e) - x[rare]) / (1 - 0.5 * np.cos(e))
    y[rare] = e
    return y


def resample(at: Any, times: Any, signal: Any) -> Any:
    return np.interp(at, times, signal)


def small_factor(cube: Any, wavelength: Any) -> Any:
    return cube * (wavelength**-5 / np.expm1(1.4 / wavelength))


def scale_rows_and_columns(k: Any) -> Any:
    for _ in range(20):
        k = k / k.sum(0)
        k = k / k.sum(1, keepdims=True)
    return k


def _read(result: Any) -> Any:
    return checked(np.asarray(result[0] if isinstance(result, tuple | list) else result))


def _beside_numpy(function: Any, operands: Callable[[int], Any], size: int) -> Work:
    args = operands(size)
    runs = {"fastops": fastops.fuse(function), "numpy": function}
    makers = {name: partial(Contender, partial(run, *args), _read) for name, run in runs.items()}
    return Work(makers, expected=_read(function(*args)), tolerance=1e-9)


def _pooling(size: int) -> Work:
    """PyTorch's own idiom, on a tensor."""
    (function,) = (x for x in FUNCTIONS if x.plain.__name__ == "mean_pooling")
    work, (image,) = _beside_numpy(function.plain, function.operands, size), function.operands(size)

    def pool(torch: Any, x: Any, out: None) -> Any:
        return torch.nn.functional.avg_pool2d(x[None], 2)[0]

    compiled = partial(peers.ON_HOST["torch.compile"], pool, (image,), None)
    return Work({**work.contenders, "torch.compile": compiled}, 0, work.expected, 1e-6)


def _first_call(function: Any, *args: Any) -> float:
    """The seconds to record, plan, compile and run. A new name makes it a new graph."""
    fused = fastops.fuse(function)
    fused.__name__ = f"{function.__name__}_{time.perf_counter_ns()}"
    start = time.perf_counter()
    fused(*args)
    return time.perf_counter() - start


def _unseen(function: Any, operands: Callable[[int], Any], size: int) -> Work:
    """Only the first sample compiles, so it is the only one."""
    fastops.add(np.ones(3), 1)  # starts the compiler and loads the runtime
    return Work({}, timed_apart={"fastops": [_first_call(function, *operands(size))]})


def _planning(steps: int, size: int) -> Work:
    """Beside it is the time of ten steps, scaled up. The kernels have been compiled."""
    u = normal(*square(size))
    _first_call(heat, u, 10)
    ten = [_first_call(heat, u, 10) * steps / 10 for _ in range(5)]
    own = [_first_call(heat, u, steps) for _ in range(3)]
    return Work({}, timed_apart={"fastops": own, "ten steps, scaled": ten})


def _grid(size: int) -> tuple[Any, ...]:
    return (uniform(0, 1, *square(size)),)


def _signal(spacing: Callable[[int], Any], size: int) -> tuple[Any, ...]:
    times = spacing(size)
    return np.linspace(times[0], times[-1], size * 48 // 44), times, normal(size)


def _case(title: str, power: int, function: Any, operands: Any, ratio: float) -> Case:
    build = partial(_beside_numpy, function, operands)
    return Case("cuts", title, power, build, (speed(ratio, "numpy"),))


def _heat(steps: int) -> Callable[[int], tuple[Any, ...]]:
    return lambda size: (*_grid(size), steps)


_EVEN, _JITTERED = partial(np.arange, dtype=float), lambda size: np.cumsum(uniform(0.1, 1, size))
CASES = [
    *(
        Case(
            "planning",
            f"heat-{n}-steps",
            10,
            partial(_planning, n),
            (Target("time", 1.25, ("peers",)),),
        )
        for n in (10, 100, 1000)
    ),
    Case(
        "first-call",
        "heat-100-steps",
        10,
        partial(_unseen, heat, _heat(100)),
        (Target("seconds", 2),),
    ),
    Case(
        "first-call",
        "scaling",
        18,
        partial(_unseen, scale_rows_and_columns, _grid),
        (Target("seconds", 0.5),),
    ),
    _case("heat-100-steps", 10, heat, _heat(100), LEVEL),
    _case("heat-100-steps", 18, heat, _heat(100), 3),
    _case("gradient", 20, gradient, _grid, 3),
    _case("boxes", 20, blank_boxes, _grid, LEVEL),
    _case("sparse-mask", 20, sparse_mask, lambda size: (uniform(0, 1, size),), LEVEL),
    _case("interp-even", 20, resample, partial(_signal, _EVEN), LEVEL),
    _case("interp-jittered", 20, resample, partial(_signal, _JITTERED), LEVEL),
    _case(
        "small-factor",
        21,
        small_factor,
        lambda n: (normal(*square(n // 200), 200), np.linspace(0.5, 1.5, 200)),
        LEVEL,
    ),
    _case("scaling", 18, scale_rows_and_columns, _grid, 2),
    Case("cuts", "pooling", 24, _pooling, (speed(1, "torch.compile"),)),
]
