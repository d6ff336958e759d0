"""Fused functions that have breaks, beside the plain ones."""

from functools import partial
from typing import Any

import numpy as np

import fastops
from bench.data import checked
from bench.model import Case, Contender, Work, speed
from bench.whole.function import uniform


def branch(x: Any) -> Any:
    if x.max() > 1:
        x = x / 255
    return x * 2 + 1


def check(x: Any) -> Any:
    if np.any(x < 0):
        raise ValueError("negative")
    return np.sqrt(x)


def sort(x: Any) -> Any:
    return np.sort(x * 2) + 1


def median(x: Any) -> Any:
    return (x - np.median(x)) * 2


def select(x: Any) -> Any:
    return x[x > 0.5] * 2


def spectrum(x: Any) -> Any:
    return np.abs(np.fft.rfft(x + 1))


def halve_until_small(x: Any) -> Any:
    while x.max() > 0.01:
        x = x * 0.5
    return x


def scale_by_first(x: Any) -> Any:
    return x * float(x[0])


def sort_a_few(x: Any) -> Any:
    y, rare = x.copy(), x > 0.999
    y[rare] = np.sort(x[rare])
    return y


def _work(function: Any, size: int) -> Work:
    x = uniform(0, 1, size)
    runs = {"fastops": fastops.fuse(function), "numpy": function}
    makers = {name: partial(Contender, partial(run, x), checked) for name, run in runs.items()}
    return Work(makers, expected=checked(function(x)), tolerance=1e-6)


_FUNCTIONS = (branch, check, sort, median, select, spectrum)
CASES = [
    Case("breaks", x.__name__.replace("_", "-"), 20, partial(_work, x), (speed(1 / 1.2, "numpy"),))
    for x in (*_FUNCTIONS, halve_until_small, scale_by_first, sort_a_few)
]
