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
    elif isinstance(want, np.ndarray | np.generic):
        assert type(got) is type(want), note
        assert_matches(np.asarray(got), np.asarray(want), note=note)
    elif not isinstance(want, tuple | list):
        assert type(got) is type(want) and got == want, note


def check(function, *args, backend="cpu", kernels=None, strict=True, **kwargs):
    """The fused function gives the plain one's bits, and does the same to its arguments."""
    fused = fastops.fuse(function, strict=strict)
    outer = fastops.fuse(lambda *args, **kwargs: fused(*args, **kwargs))
    expected = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        want = function(*expected, **kwargs)
    # The last call is the first that may skip the recording.
    for name, each in [("nested", outer), ("first", fused), ("second", fused), ("third", fused)]:
        given = copy.deepcopy(args)
        got = each(*given, backend=backend, **kwargs)
        assert_alike(got, want, f"the {name} call")
        for arg, plain in zip(given, expected, strict=True):
            if isinstance(arg, np.ndarray):
                assert_alike(arg, plain, f"an argument of the {name} call")
    if kernels:  # a profile would not do: on the CPU it has one event for a whole call
        assert kernels_run(fused, *args, backend=backend, **kwargs) == (kernels, 0)
    return got


def strict(function):
    return fastops.fuse(function, strict=True)
