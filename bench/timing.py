"""Times contenders in turns."""

import statistics
import time
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import NamedTuple

from bench.model import Contender, role


class Budget(NamedTuple):
    rounds: int
    burst: float  # seconds for one contender in one round
    slow_rounds: int  # for a peer that is far behind


QUICK = Budget(3, 0.01, 1)
NORMAL = Budget(9, 0.04, 3)
_SLOW_SECONDS = 0.02
_SLOW_FACTOR = 4
# Their threads can wake on one core and block each other, so one round proves nothing.
_MAY_STALL = ("torch", "torch.compile", "jax")
_LONG_SECONDS = 0.2  # such a call gains nothing from a warm-up
_MAX_CALLS = 2000
_COLD_FACTOR = 10  # a short call's first time is mostly cache misses, and must not size the samples


def _settle() -> None:
    """Wait until the last contender's workers have stopped spinning."""
    for _ in range(60):
        used = time.process_time()
        time.sleep(0.005)  # longer than a scheduler tick, at which their time is counted
        if time.process_time() - used < 0.001:
            return


def _sample(contender: Contender, calls: int) -> float:
    run = contender.run
    contender.before()
    start = time.perf_counter()
    for _ in repeat(None, calls):
        run()
    contender.after()
    return (time.perf_counter() - start) / calls


def _burst(contender: Contender, seconds: float) -> list[float]:
    _settle()
    estimate = _sample(contender, 1)  # wakes its workers
    if estimate > _LONG_SECONDS:
        return [estimate]
    calls = 1
    for _ in range(2):  # also warms caches and clocks
        if estimate < _COLD_FACTOR * contender.sample_seconds:
            estimate = _sample(contender, calls)
            calls = min(int(contender.sample_seconds / estimate) + 1, _MAX_CALLS)
    end = time.perf_counter() + seconds
    samples = [_sample(contender, calls)]
    while time.perf_counter() < end:
        samples.append(_sample(contender, calls))
    return samples


def race(
    contenders: Mapping[str, Contender], budget: Budget, failed: Callable[[str, Exception], None]
) -> dict[str, list[float]]:
    """Seconds a call, for each contender that did not fail. Each has been called once already."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}

    def is_far_behind(name: str) -> bool:
        if role(name) != "peers" or name in _MAY_STALL or not samples.get("fastops"):
            return False
        limit = max(_SLOW_SECONDS, _SLOW_FACTOR * statistics.median(samples["fastops"]))
        return min(samples[name]) > limit

    for turn in range(budget.rounds):
        for name in list(samples):
            if turn >= budget.slow_rounds and is_far_behind(name):
                continue
            try:
                samples[name] += _burst(contenders[name], budget.burst)
            except Exception as error:
                del samples[name]
                failed(name, error)
    return samples


def summary(samples: list[float]) -> dict[str, float]:
    """The median and the quartiles."""
    low, median, high = (
        statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else samples * 3
    )
    return {"median": median, "low": low, "high": high, "samples": len(samples)}
