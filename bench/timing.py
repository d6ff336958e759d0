"""Times contenders in turns."""

import statistics
import time
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import NamedTuple

from bench.model import Contender


class Budget(NamedTuple):
    rounds: int
    burst: float  # seconds for one contender in one round
    slow_rounds: int


QUICK = Budget(3, 0.01, 1)
NORMAL = Budget(9, 0.04, 3)
_SLOW_SECONDS = 0.02
_SLOW_FACTOR = 4
_MAX_CALLS = 2000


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
    start = time.perf_counter()
    contender.run()  # wakes its workers
    contender.after()
    estimate = time.perf_counter() - start
    calls = 1
    for _ in range(2):  # also warms caches and clocks
        if estimate < contender.sample_seconds:
            estimate = _sample(contender, calls)
            calls = min(int(contender.sample_seconds / estimate) + 1, _MAX_CALLS)
    end = time.perf_counter() + seconds
    samples = [_sample(contender, calls)]
    while time.perf_counter() < end:
        samples.append(_sample(contender, calls))
    return samples


def race(
    contenders: Mapping[str, Contender],
    first_calls: Mapping[str, float],
    budget: Budget,
    failed: Callable[[str, Exception], None],
) -> dict[str, list[float]]:
    """Seconds a call, for each contender that did not fail. Each has been called once already.

    A peer that is far behind fastops gets few samples, and no warm-up.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}

    def is_slow(name: str) -> bool:
        if name.startswith(("fastops", "copy")) or not samples.get("fastops"):
            return False
        floor = max(_SLOW_SECONDS, _SLOW_FACTOR * statistics.median(samples["fastops"]))
        return min(samples[name] or [first_calls[name]]) > floor

    for turn in range(budget.rounds):
        for name in list(samples):
            try:
                if not is_slow(name):
                    samples[name] += _burst(contenders[name], budget.burst)
                elif turn < budget.slow_rounds:
                    _settle()
                    samples[name].append(_sample(contenders[name], 1))
                    if not is_slow(name):  # only its first call was: it compiled
                        samples[name] = _burst(contenders[name], budget.burst)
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
