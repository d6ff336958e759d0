"""Random functions of reductions, reshapes and broadcasts, each on several shapes in turn."""

import itertools
import math
import random

import numpy as np
import pytest

import fastops
from tests.reductions.support import ORACLE, spread
from tests.support import Layout, assert_matches

_LENGTHS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 33, 64, 96, 300, 1024, 40_000]


def _reshaped(x, draw):
    """Split an axis, merge two, or take any other shape of the same size."""
    shape, axis = list(x.shape), draw.randrange(max(x.ndim, 1))
    kind, block = draw.randrange(4), draw.choice([2, 3, 4, 8, 32])
    if kind < 2 and shape and shape[axis] % block == 0 and x.ndim < 4:
        shape[axis : axis + 1] = -1, block
    elif kind == 2 and x.ndim > 1:
        shape[axis : axis + 2] = [-1]
    else:
        shape = shape[::-1]
    return x.reshape(tuple(shape))


def _reduced(xp, x, draw):
    axes = [axis for axis in range(x.ndim) if draw.random() < 0.4]
    axis = draw.choice([-1, -1, 0, tuple(axes), None]) if x.ndim else None
    name, keepdims = draw.choice(["sum", "mean", "max", "argmin"]), draw.random() < 0.7
    name = "min" if name == "argmin" and isinstance(axis, tuple) else name
    return getattr(xp, name)(x, axis, keepdims=keepdims).astype(np.float32)


def _joined(a, b):
    """`a - b`, in whatever shape lets them meet."""
    pairs = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))
    if all(m == n or 1 in (m, n) for m, n in pairs):
        small = math.prod(map(max, pairs)) < 1 << 20
        return a - b if small else -a
    return a - b.reshape(a.shape) if math.prod(a.shape) == math.prod(b.shape) else -a


def evaluate(xp, seed, *values):
    draw, values = random.Random(seed), list(values)
    for step in range(draw.randrange(3, 9)):
        x, other = draw.choice(values[-2:]), draw.choice(values)
        choice, own = draw.random(), random.Random(f"{seed} {step}")
        if choice < 0.4:
            values.append(_reduced(xp, x, own))
        elif choice < 0.6:
            values.append(_reshaped(x, own))
        else:
            values.append(_joined(x, other))
    return values[-1], draw.choice(values[2:])


def placed(shape, draw, plain):
    order = tuple(range(len(shape)) if plain else draw.sample(range(len(shape)), len(shape)))
    steps = tuple(1 if plain else draw.choice([1, 1, 1, 2, -1]) for _ in shape)
    return Layout(order, steps).place(spread(shape, seed=draw.randrange(99)))


def check(seed, backend):
    draw, fused = random.Random(seed), fastops.fuse(lambda a, b: evaluate(fastops, seed, a, b))
    rank, plain = draw.randrange(1, 4), draw.random() < 0.6
    shape = [1] * rank
    for changes in (rank * 3, 1, 1):  # a launch serves later shapes, if its guards allow
        for _ in range(changes):
            axis = draw.randrange(rank)
            shape[axis] = 1
            shape[axis] = draw.choice([n for n in _LENGTHS if n * math.prod(shape) < 200_000])
        a, b = placed(tuple(shape), draw, plain), placed(tuple(shape[seed % 2 - 1 :]), draw, plain)
        for found, expected in zip(
            fused(a, b, backend=backend), evaluate(ORACLE, seed, a, b), strict=True
        ):
            assert_matches(found, expected, note=f"{a.shape} with strides {a.strides}")


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed):
    check(seed, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(6, 300))
def test_many_more_graphs(seed, backend):
    check(seed, backend)
