"""SciPy's special functions inside fused functions."""

import math

import numpy as np
import pytest
import scipy.interpolate as interpolate
import scipy.special as special

import fastops
from tests.fusion.support import RNG, X
from tests.oracle import operators
from tests.support import assert_matches, assert_same_bits
from tools import measure_special

EDGES = np.array([-200.5, -3, -2.5, -1, -0.25, -0.0, 0, 0.5, 1, 2, 3, 30.5, 172])
EXTREMES = np.array([-np.inf, -1e300, -1e-300, 1e-300, 1e300, np.inf, np.nan])


def assert_close(function, *args, backend="cpu", rtol=1e-12, atol=0):
    got, want = fastops.fuse(function)(*args, backend=backend), function(*args)
    for ours, theirs in zip(got, want, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol, atol)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64])
def test_special_functions_have_scipys_types(dtype):
    def function(x):
        names = ("expit", "erf", "erfc", "ndtr", "gamma", "gammaln", "zeta")
        pairs = special.binom(x, 2), special.poch(0.5, x), special.xlogy(x, [3] * 70)
        return [*(getattr(special, name)(x) for name in names), *pairs, special.xlog1py(x, 2)]

    assert_close(function, (X if dtype(0.5) else abs(X) // 4).astype(dtype), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("name", measure_special.REFERENCES)
def test_special_functions_are_within_their_bounds(name, backend):
    inputs = measure_special.sample(name, 180, seed=1)
    fused = fastops.fuse(measure_special.REFERENCES[name].function)
    results = fused(*inputs, backend=backend)
    assert measure_special.errors(name, results, *inputs).max() < (16 if name == "zeta" else 8)
    assert_same_bits(results, fused(*inputs, backend="cpu"), *inputs)


def test_the_public_operators_are_the_same_kernels():
    x = abs(X).astype(np.float64)
    theirs = {"hurwitz_zeta": special.zeta}
    for name in operators.SPECIAL:
        args = (x + 2, x)[: 2 if name in ("poch", "binom", "hurwitz_zeta") else 1]
        want = theirs.get(name) or getattr(special, name)
        np.testing.assert_allclose(getattr(fastops, name)(*args), want(*args), 1e-12)


def test_poles_and_other_special_values_are_scipys():
    x = np.concatenate([EDGES, EXTREMES])
    singles = special.gamma, special.gammaln, special.digamma, special.zeta
    assert_close(lambda x: [f(x) for f in singles], x)
    assert_close(lambda a, b: [special.xlogy(a, b), special.xlog1py(a, b)], x[:, None], x)
    for function in (special.poch, special.binom, special.zeta):
        assert_close(lambda *xs, f=function: [f(*xs)], EDGES[1:-1, None], EDGES[1:-1], rtol=1e-9)


def test_a_number_takes_the_type_that_scipy_computes_in():
    assert_close(lambda x: [special.xlogy(1e-50, x)], EDGES.astype(np.float32), atol=1e-44)


def test_limits_where_scipy_has_none():
    inf, nan = np.inf, np.nan
    for function, rows in {
        special.poch: [(inf, 3, inf), (inf, -3, 0), (inf, 0, 1), (2, inf, inf), (0, nan, nan)],
        special.binom: [(inf, 0.5, inf), (inf, 0, 1), (0, 1e-300, 1), (3, 1e300, 0), (3, inf, nan)],
        special.zeta: [(inf, 2, 0), (inf, 1, 1), (inf, 0.5, inf), (2, inf, 0), (nan, 0, nan)],
    }.items():
        a, b, want = np.array(rows, float).T
        assert_matches(fastops.fuse(function)(a, b), want, a, b)


def test_counts_that_fit_float64_are_exact():
    pairs = [(n, k) for n in [*range(200), 10**5, 10**9, 2**52] for k in range(min(n + 2, 60))]
    for function, count in [(special.comb, math.comb), (special.perm, math.perm)]:
        n, k, want = np.array([(*x, count(*x)) for x in pairs if count(*x) < 2**53]).T
        assert_matches(fastops.fuse(function)(n, k), want.astype(float), n, k)
    want = [0, 0, *map(math.factorial, range(23))]
    assert_matches(fastops.fuse(special.factorial)(np.arange(-2, 23)), np.array(want, float))


def test_polygamma():
    assert_close(
        lambda n, x: [special.polygamma(n, x)], np.arange(4)[:, None], X[0] * 1.0, rtol=1e-5
    )


def test_a_spline_is_a_break():
    spline = interpolate.CubicSpline(np.arange(5.0), RNG.normal(size=5))
    assert_close(lambda x: [spline(x * 2) + 1], X.astype(np.float64))
    assert len(fastops.explain(lambda x: spline(x * 2) + 1, X).breaks) == 1
