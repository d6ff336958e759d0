"""What the tests of reductions share."""

from types import SimpleNamespace

import numpy as np

import fastops
from fastops._dispatch import plans
from tests.oracle import arrays
from tests.oracle import reductions as oracle
from tests.support import assert_matches, assert_same_bits

NAMES = ("sum", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin")


def spread(shape, dtype=np.float32, seed=0):
    """Numbers of many sizes, so that a sum in any other order has other bits."""
    rng = np.random.default_rng(seed)
    values = np.ldexp(rng.uniform(-1, 1, shape), rng.integers(-6, 6, shape))
    return np.asarray(values, dtype) if np.dtype(dtype).itemsize > 2 else arrays.cast(values, dtype)


def names_for(x, axis):
    """The reductions that NumPy allows on these axes."""
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).astype(int)
    names = NAMES[:-2] if isinstance(axis, tuple) else NAMES
    empty = any(x.shape[a] == 0 for a in axes)
    return tuple(name for name in names if not (empty and name[-3:] in ("max", "min")))


def check(x, axis, backend, names=None, **options):
    """Reductions match the oracle, and have the CPU's bits. Fused, they take few kernels."""
    names = names or names_for(x, axis)
    fused = fastops.fuse(lambda x: tuple(getattr(fastops, n)(x, axis, **options) for n in names))
    results = fused(x, backend=backend)
    on_cpu = results if backend == "cpu" else fused(x, backend="cpu")
    plain = x.astype(x.dtype.newbyteorder("=")) if not x.dtype.isnative else x
    for name, result, twin in zip(names, results, on_cpu, strict=True):
        note = f"{name} of {x.dtype}{list(x.shape)} with strides {x.strides} over {axis}"
        assert_matches(result, getattr(oracle, name)(plain, axis, **options), note=note)
        assert_same_bits(result, twin, note=note)


def schedule_of(function, *args, **options):
    return plans._request(function, args, options).schedule()


def kernels_run(function, *args, **options):
    """How many loops a call runs, and how many temporaries they need."""
    schedule = schedule_of(function, *args, **options)
    arrays_made = sum(not array.compute for array in schedule.new_arrays)
    return len(schedule.loops), arrays_made - len(schedule.results)


# Each function takes this, or fastops. The tests of exp and rsqrt are elsewhere.
ORACLE = SimpleNamespace(
    **{name: getattr(oracle, name) for name in NAMES},
    exp=fastops.exp,
    rsqrt=fastops.rsqrt,
    cast=arrays.cast,
)
