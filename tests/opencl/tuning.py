"""A pretended clock for the tuner, and a call that is large enough to be tuned."""

import math

import numpy as np

import fastops
from fastops import to_device, to_host
from fastops._backends.opencl import tuner
from tests.support import assert_same_bits, kinds

X = np.arange(300_007, dtype=np.int32)


class Stopwatch:
    """Stands for a device on which `best` is the fastest, and its neighbours are next."""

    def __init__(self, monkeypatch, best):
        self.best, self.tried = best, []
        monkeypatch.setattr(tuner.TunedKernel, "_stopwatch", lambda *_: self)

    def __call__(self, tuning):
        self.tried.append(tuning)
        return 1 + sum(abs(math.log2(a / b)) for a, b in zip(tuning, self.best, strict=True))


def run(mode, x=X):
    """The kinds of event in one checked call."""
    with fastops.config(tuning=mode), fastops.profile() as p:
        assert_same_bits(to_host(fastops.add(to_device(x), 1)), x + 1)
    return kinds(p)
