"""NumPy's spellings of reductions and `reshape` inside a fused function."""

import dask.array as da
import numpy as np

import fastops
from tests.fusion.support import RGB, RNG, assert_alike, check

# Small whole numbers, whose sums are exact in any order.
WHOLE = RNG.integers(-9, 9, (4, 6, 32)).astype(np.float32)


def test_methods_and_functions():
    def function(x):
        return (
            *(x.sum(-1), np.sum(x, -1, np.float64, None, True), x.mean(axis=-1), x.var(-1, ddof=0)),
            *(x.max(-1), np.amin(x, axis=-1), x.argmax(-1), np.any(x > 7, -1), (x > -9).all(-1)),
            *(np.maximum.reduce(x, -1), np.ptp(x, -1), np.add.reduce(x, axis=(2,), keepdims=True)),
        )

    check(function, WHOLE)


def test_an_axis_put_back_by_indexing_shares_the_kernel(backend):
    check(lambda x: x / (abs(x).max(-1) + 1)[..., None], WHOLE, backend=backend, kernels=1)


def test_indexing_around_reductions():
    def function(x, rgb):
        low, high = x.min(1), x.max((0, 2), keepdims=True)
        return (
            *(low[1:, None, 3], high[:, ::2], np.stack([x.min(-1), x.max(-1)], -1), x.sum()[None]),
            *(x[..., 1:].max(-1), np.stack([rgb[..., 0], rgb[..., 2]], -1).min(-1)),
        )

    check(function, WHOLE, RGB)


def test_reshape():
    def function(x):
        blocks = (x * 2).reshape(*x.shape[:-1], -1, 8)
        blocks /= abs(blocks).max(-1, keepdims=True) + 1
        pairs = x.astype(np.uint8).reshape(4, 6, 16, 2)
        packed = (pairs[..., 0] & 15) | (pairs[..., 1] << 4)
        return blocks.reshape(x.shape), packed, x.ravel(), np.reshape(x, (-1, 3)), x.flatten()

    check(function, np.abs(WHOLE))


def test_a_reshaped_array_shares_its_elements_where_numpys_would():
    def function(x):
        y = x + 1
        flat = y.reshape(-1)
        flat *= 2
        return y

    check(function, WHOLE)
    check(function, WHOLE.T)


def test_reductions_across_dask_chunks():
    def function(x):
        return x - x.max(-1)[..., None], x[0].sum(0)

    results = fastops.fuse(function)(da.from_array(WHOLE, (2, 3, 16)))
    assert_alike(tuple(np.asarray(x) for x in results), function(WHOLE))
