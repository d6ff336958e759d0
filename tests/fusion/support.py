"""Compares a function, fused and plain."""

import copy

import numpy as np

import fastops
from tests.reductions.support import kernels_run
from tests.support import assert_matches

RNG = np.random.default_rng(0)
X, Y = RNG.normal(0, 4, (2, 9, 70)).astype(np.float32)
RGB = RNG.integers(0, 256, (9, 37, 3), np.uint8)


def assert_alike(got, want, note=""):
    if isinstance(want, dict):
        assert type(got) is type(want) and list(got) == list(want), note
        got, want = list(got.values()), list(want.values())
    if isinstance(want, tuple | list):
        assert type(got) is type(want) and len(got) == len(want), note
        for place, pair in enumerate(zip(got, want, strict=True)):
            assert_alike(*pair, f"{note}[{place}]")
    elif want is None:
        assert got is None, note
    else:
        assert_matches(got, np.asarray(want), note=note)


def check(function, *args, backend="cpu", kernels=None, **kwargs):
    """The fused function gives the plain one's bits, and leaves its arguments as they were."""
    before = copy.deepcopy(args)
    fused = fastops.fuse(function)
    got = fused(*args, backend=backend, **kwargs)
    for arg, old in zip(args, before, strict=True):
        if isinstance(arg, np.ndarray):
            assert_alike(arg, old, "an argument")
    with np.errstate(all="ignore"):
        assert_alike(got, function(*before, **kwargs))
    outer = fastops.fuse(lambda *args, **kwargs: fused(*args, **kwargs))
    assert_alike(outer(*args, backend=backend, **kwargs), got, "inside another fused function")
    if kernels:  # a profile would not do: on the CPU it has one event for a whole call
        assert kernels_run(fused, *args, backend=backend, **kwargs) == (kernels, 0)
    return got
