"""The transcendental functions' error bounds, special values and types, on both back ends."""

import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest
import scipy.special

import fastops
from fastops._lowering.math.powers import SHORT_EXPONENTS
from tests.operators.support import BINARY, BOUNDS, _all_functions, evaluate, operands
from tests.oracle import samples
from tests.oracle.formats import FLOATS
from tests.support import assert_matches, assert_same_bits
from tools import references

UNARY = [name for name in BOUNDS if name not in BINARY]
INF, NAN = math.inf, math.nan

both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_within(bound, name, result, *inputs):
    errors = references.errors(name, result, *inputs)
    i = errors.argmax()
    assert errors[i] <= bound, f"{name}{[x[i] for x in inputs]} = {result[i]}: {errors[i]} ulp"


@cache
def sample(name, dtype):
    return references.sample(name, dtype, 2**18 if dtype is np.float32 else 2400, seed=2**31)


@both_widths
@pytest.mark.parametrize("name", BOUNDS)
def test_errors_are_within_the_bounds(name, dtype):
    inputs = sample(name, dtype)
    result = evaluate(*inputs)[name]
    assert result.dtype == dtype
    assert_within(BOUNDS[name], name, result, *inputs)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_measure_of_error_sees_an_ulp_a_sign_and_a_nan(dtype):
    results = np.array([0.5, 0.5 + np.finfo(dtype).eps, -0.5, NAN], dtype)
    errors = references.errors("rsqrt", results, np.full(4, 4, dtype))
    assert errors.tolist() == [0, 2, INF, INF]


@pytest.mark.opencl
@both_widths
def test_the_back_ends_give_the_same_bits(dtype):
    base, exponent = (
        np.concatenate([sample(n, dtype)[i][: 2**15] for n in BINARY]) for i in (0, 1)
    )
    x = np.concatenate([base, *(sample(name, dtype)[0][: 2**15] for name in UNARY)])
    x = np.concatenate([x, samples.mixed(dtype, 50_000)])
    y = np.concatenate([exponent, samples.mixed(dtype, x.size - base.size, seed=1)])
    on_device = evaluate(x, y, "opencl")
    for name, expected in evaluate(x, y).items():
        assert_same_bits(on_device[name], expected, x, y, note=name)


@both_widths
def test_a_result_does_not_depend_on_its_neighbours(dtype, backend):
    """Unusual values send their whole vector down another path."""
    x, y = np.linspace(0.01, 12, 4096, dtype=dtype), np.full(4096, 2, dtype)
    alone = evaluate(x, y, backend)
    x[::4], y[::4] = np.resize([1e30, -INF, NAN, 0, -100, np.finfo(dtype).tiny / 8], 1024), 0.3
    for name, result in evaluate(x, y, backend).items():
        assert_same_bits(result.reshape(-1, 4)[:, 1:], alone[name].reshape(-1, 4)[:, 1:], note=name)


@both_widths
def test_special_values(dtype, backend):
    x = np.array([0.0, -0.0, INF, -INF, NAN, -NAN], dtype)
    expected = {
        "exp": [1, 1, INF, 0],
        "log": [-INF, -INF, INF, NAN],
        "tanh": [0.0, -0.0, 1, -1],
        "erf": [0.0, -0.0, 1, -1],
        "sigmoid": [0.5, 0.5, 1, 0],
        "silu": [0.0, -0.0, INF, -0.0],
        "gelu": [0.0, -0.0, INF, -0.0],
        "rsqrt": [INF, -INF, 0, NAN],
        "sin": [0.0, -0.0, NAN, NAN],
        "cos": [1, 1, NAN, NAN],
        "erfc": [1, 1, 0, 2],
    }
    with np.errstate(all="ignore"):
        expected = {n: expected.get(n) or getattr(np, n)(np.float64(x[:4])) for n in UNARY}
    results = evaluate(x, backend=backend)
    for name in UNARY:
        assert_matches(results[name], np.array([*expected[name], NAN, NAN], dtype), x, note=name)


@both_widths
def test_the_ends_of_the_ranges(dtype, backend):
    """Each number within 8 steps of where results overflow, turn subnormal or vanish."""
    info = np.finfo(dtype)
    logs = [math.log(x) for x in (info.max, info.tiny, info.smallest_subnormal)]
    logs += logs[0] + math.log(2), logs[2] - math.log(2), info.maxexp, info.minexp - info.nmant - 1
    ends = np.array([1, 0.5, info.tiny, info.max, *logs], dtype)
    codes = np.append(ends.view(f"u{ends.itemsize}"), np.uint8(9))
    x = np.concatenate([codes + np.uint8(step) - np.uint8(8) for step in range(17)]).view(dtype)
    x = x[np.isfinite(x)]
    x = np.concatenate([x, -x])
    results = evaluate(x, backend=backend)
    for name in UNARY:
        inside = references.is_inside(name, x)
        assert_within(BOUNDS[name], name, results[name][inside], x[inside])
        edge = (abs(x) == 1) & (name not in ("log", "log2", "log10", "rsqrt", "arccosh"))
        assert np.isnan(results[name][~inside & ~edge]).all()


@both_widths
def test_sin_and_cos_nearest_to_their_zeros(dtype, backend):
    """In each binade, continued fractions find a number very near to a multiple of pi / 2."""
    info, hardest = np.finfo(dtype), []
    with mp.workprec(1400):
        two_over_pi = Fraction(int(mp.ldexp(2 / mp.pi, 1300)), 2**1300)
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        quarters = two_over_pi * Fraction(2) ** exponent
        significand = quarters.limit_denominator(2 ** (info.nmant + 1) - 1).denominator
        hardest.append(math.ldexp(significand, exponent))
    x = np.array(hardest, dtype)
    results = evaluate(x, backend=backend)
    assert np.minimum(abs(results["sin"]), abs(results["cos"])).min() < info.eps / 32
    for name in ("sin", "cos", "tan"):
        assert_within(BOUNDS[name], name, results[name], x)


@both_widths
def test_power_follows_the_table_of_c(dtype, backend):
    info = np.finfo(dtype)
    odd = 2 ** (info.nmant + 1) - 1
    sizes = [
        0,
        info.smallest_subnormal,
        0.25,
        0.5,
        1,
        1.5,
        2,
        3,
        4,
        odd,
        odd + 1,
        info.max,
        INF,
        NAN,
    ]
    values = np.array([*sizes, *(-float(size) for size in sizes)], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    result = evaluate(x, y, backend)["power"]
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.float64), y).astype(dtype)
    special = ~np.isfinite(expected) | np.isin(abs(expected), [0, 1])
    assert_matches(result[special], expected[special], x[special], y[special])
    assert_within(BOUNDS["power"], "power", result[~special], x[~special], y[~special])


@both_widths
def test_power_is_exact_where_the_result_fits(dtype, backend):
    info = np.finfo(dtype)
    cases = [
        (base, n, base**n)
        for base in range(-300, 301)
        for n in range(54)
        if abs(base**n) <= 2 ** (info.nmant + 1)
    ]
    cases += [(2, n, 2.0**n) for n in range(info.minexp - info.nmant, info.maxexp)]
    cases += [(root**2, n / 2, root**n) for root in range(1, 4000) for n in (1, 3 * (root < 256))]
    cases += [(4, -0.5, 0.5), (81, 0.25, 3), (0.25, -1.5, 8), (10, 10, 1e10), (1.5, 5, 7.59375)]
    x, y, expected = np.array(cases, dtype).T.copy()
    assert_same_bits(evaluate(x, y, backend)["power"], expected, x, y)


@both_widths
def test_the_first_and_second_powers_are_x_and_its_square(dtype, backend):
    x = samples.mixed(dtype, 20_000)
    with np.errstate(all="ignore"):
        assert_matches(fastops.power(x, 1, backend=backend), x, x)
        assert_matches(fastops.power(x, 2, backend=backend), x * x, x)


@both_widths
@np.errstate(all="ignore")
def test_functions_of_two_special_values(dtype, backend):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1, 3, 4, info.max, INF, NAN], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.r_[sizes, -sizes]] * 2))
    results, usual = evaluate(x, y, backend), np.isfinite(x * 0 + y * 0) & (x != 0) & (y != 0)
    for name in set(BINARY) - {"power"}:
        assert_within(BOUNDS[name], name, results[name][usual], x[usual], y[usual])
        expected = getattr(np, name)(np.float64(x), y).astype(dtype)
        exact = ~usual & (np.isfinite(x * 0 + y * 0) <= (not name.startswith("log")))
        assert_matches(results[name][exact], expected[exact], x[exact], y[exact], note=name)


@both_widths
def test_results_that_are_whole_are_exact(dtype, backend):
    n = np.arange(11.0)
    cases = {
        "log10": (10**n, n),
        "log2": (2**-n, 0 - n),
        "exp2": (-n, 2**-n),
        "cbrt": (-(n**3), -n),
    }
    for name, (x, expected) in (cases | {"hypot": (3 * n, 5 * n)}).items():
        result = evaluate(x.astype(dtype), (4 * n).astype(dtype), backend)[name]
        assert_same_bits(result, expected.astype(dtype), x, note=name)


@both_widths
def test_an_exponent_gives_the_same_bits_however_it_comes(dtype):
    x = np.concatenate([samples.mixed(dtype, 3000), sample("log", dtype)[0][:2000]])
    exponents = [*SHORT_EXPONENTS, 2.5]
    literals = fastops.fuse(lambda x: tuple(fastops.power(x, y) for y in exponents))(x)
    inside = np.isfinite(x) & (x > 0)
    for y, literal in zip(exponents, literals, strict=True):
        spread = np.full_like(x, y)
        assert_same_bits(literal, evaluate(x, spread)["power"], x, note=y)
        assert_same_bits(fastops.power(x, y), literal, x, note=y)
        assert_within(1, "power", literal[inside][::4], x[inside][::4], spread[inside][::4])


@both_widths
def test_the_normal_distribution_function(dtype):
    x = references.sample("gelu", dtype, 1200)[0]
    result = fastops.fuse(scipy.special.ndtr)(x, backend="cpu")
    with mp.workprec(100):
        true = [mp.ncdf(min(max(value, -50), 50)) for value in x.tolist()]
        errors = [
            float(abs(a - b) / np.spacing(dtype(b)).item())
            for a, b in zip(result.tolist(), true, strict=True)
        ]
    assert max(errors) <= 4


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float(dtype, backend):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    y = np.random.default_rng(0).integers(-24, 24, x.size).astype(dtype) / dtype(4)
    for name, result in evaluate(x, y, backend).items():
        assert result.dtype == dtype
        assert_within(0.501, name, result, *operands(name, x, y))


def test_the_short_forms_for_bfloat16_equal_float32_rounded_on_every_input(backend):
    x = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    for function in (fastops.gelu, fastops.silu, fastops.tanh):
        wide = function(fastops.cast(x, np.float32), backend="cpu")
        assert_same_bits(function(x, backend=backend), fastops.cast(wide, x.dtype), x)


@pytest.mark.parametrize("fmt", [fmt for fmt in FLOATS if fmt.bits <= 8], ids=str)
def test_narrow_floats_are_computed_in_float32_and_rounded_once(fmt):
    x = fmt.every_value()
    wide = fastops.gelu(x.astype(np.float32), backend="cpu")
    assert_matches(fastops.gelu(x, backend="cpu"), fastops.cast(wide, fmt.dtype, backend="cpu"), x)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int16, np.uint32, np.int64])
def test_integers_give_the_type_that_numpy_gives(dtype):
    x = np.arange(1, 11).astype(dtype)
    expected = np.exp(x).dtype
    for name in UNARY:
        assert getattr(fastops, name)(x[:0], backend="cpu").dtype == expected, name
    result = fastops.exp(x, backend="cpu")
    assert_within(BOUNDS["exp"], "exp", result, x.astype(expected))


def test_float32_needs_no_float64():
    spec = fastops.Spec((64,), np.float32)
    source = fastops.plan(_all_functions, spec, spec, backend="cpu").source
    assert "x float>" in source
    assert "double" not in source


@pytest.mark.full
@pytest.mark.parametrize("name", UNARY)
def test_every_61st_float32(name, backend):
    for start in range(0, 2**32, 2**26):
        x = np.arange(start, start + 2**26, 61, dtype=np.uint32).view(np.float32)
        assert_within(BOUNDS[name], name, getattr(fastops, name)(x, backend=backend), x)
