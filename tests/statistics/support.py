"""What the tests of statistics share."""

import numpy as np

import fastops
from tests.oracle import arrays
from tests.oracle import statistics as oracle
from tests.reductions.support import spread
from tests.support import assert_matches, assert_same_bits

NAN_REDUCTIONS = (
    *("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"),
    *("nanargmax", "nanargmin", "count_nonzero"),
)
SCANS = ("cumsum", "cumprod", "nancumsum", "nancumprod", "cummax", "cummin")
WINDOWS = ("move_sum", "move_mean", "move_var", "move_std", "move_min", "move_max")


def with_gaps(shape, dtype=np.float32, share=0.05, seed=0):
    """Numbers whose sums have other bits in any other order, with some NaN among them."""
    x = spread(shape, np.float64, seed)
    x[np.random.default_rng(seed + 1).random(shape) < share] = np.nan
    return arrays.cast(x, dtype)


def check(name, x, *args, backend, **options):
    """A call matches the oracle, and has the CPU's bits, those of NaN too."""
    function = getattr(fastops, name)
    result = function(x, *args, **options, backend=backend)
    plain = x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))
    note = f"{name}{args} of {x.dtype}{list(x.shape)} with strides {x.strides}"
    assert_matches(result, getattr(oracle, name)(plain, *args, **options), note=note)
    if backend != "cpu":
        assert_same_bits(result, function(x, *args, **options, backend="cpu"), note=note)
