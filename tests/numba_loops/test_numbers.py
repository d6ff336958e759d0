"""`fastops.numba`: formats and operators on numbers, with the bits that arrays get."""

import inspect
import re

import gfloat
import numba
import numpy as np
import pytest
import torch
from gfloat.formats import format_info_p3109
from numba.core.errors import TypingError

import fastops
from fastops._formats.scalars import FORMATS
from fastops._ops.operator_table import OPERATORS
from fastops.numba import decode, encode
from tests.support import assert_same_bits, run_python

RNG = np.random.default_rng(0)
EDGES = [0.0, -0.0, 1, -1, 0.5, 2.5, 448, 464, 65520, 1e-40, 3e38, np.inf, -np.inf, np.nan]
SPREAD = RNG.normal(size=2000) * 2.0 ** RNG.integers(-30, 30, 2000)
FLOATS = np.concatenate([EDGES, SPREAD, RNG.normal(size=2000)]).astype(np.float32)


def round_trip(dtype, saturate=False, rounding=None, **options):
    @numba.njit(**options)
    def loop(x, codes, values):
        for i in range(len(x)):
            codes[i] = encode(x[i], dtype, saturate, rounding)
            values[i] = decode(codes[i], dtype)

    return loop


def check_round_trip(x, name, spelling=None, saturate=False, rounding=None, **options):
    expected = fastops.cast(x, name, saturate=saturate, rounding=rounding)
    exact = fastops.cast(expected, np.float64 if name == "float64" else np.float32)
    codes, values = np.empty(x.shape, f"u{expected.itemsize}"), np.empty_like(exact)
    round_trip(spelling or name, saturate, rounding, **options)(x, codes, values)
    assert_same_bits(codes.view(expected.dtype), expected)
    assert_same_bits(values, exact)


@pytest.mark.parametrize("name", [name for name, row in FORMATS.items() if row.is_float])
def test_each_float_format_has_the_bits_of_cast(name):
    check_round_trip(FLOATS, name, getattr(fastops, name))


@pytest.mark.parametrize(
    ("name", "spelling", "options"),
    [
        ("float8_e4m3fn", None, {"saturate": True, "fastmath": True}),
        ("float16", np.dtype("f2"), {"rounding": "floor"}),
        ("float16", None, {"fastmath": True}),
        ("bfloat16", np.dtype("bfloat16"), {"rounding": "nearest_away"}),
        ("float8_e5m2", torch.float8_e5m2, {}),
        ("int4", None, {"rounding": "nearest_even"}),
        ("int16", np.int16, {}),
        ("bool", None, {}),
    ],
)
def test_spellings_and_options(name, spelling, options):
    check_round_trip(FLOATS, name, spelling, **options)


def test_float64_and_integers_are_rounded_once():
    check_round_trip(np.array([1 + 2.0**-8 + 2.0**-40, -0.0, 1e300]), "bfloat16")
    check_round_trip(np.array([2**40 + 2**32 + 1, -3]), "bfloat16")


def test_a_format_of_the_users_own_has_gfloats_codes():
    info, format = format_info_p3109(8, 3), fastops.FloatFormat(5, 2, bias=16, negative_zero=False)
    exact = gfloat.decode_ndarray(info, np.arange(256)).astype(np.float32)
    codes, values = np.empty(256, np.uint8), np.empty(256, np.float32)
    round_trip(format)(exact, codes, values)
    assert codes.tolist() == list(range(256))
    assert np.array_equal(values, exact, equal_nan=True)


def test_a_format_may_be_an_argument():
    code_of = numba.njit(lambda x, dtype: encode(x, dtype))
    formats = fastops.bfloat16, np.float16, fastops.FloatFormat(8, 10), fastops.FloatFormat(3, 2)
    assert [code_of(1.0, format) for format in formats] == [0x3F80, 0x3C00, 127 << 10, 3 << 2]


def test_stochastic_rounding_takes_the_loops_own_noise():
    @numba.njit
    def mean(x, noise):
        total = 0.0
        for bits in noise:
            total += decode(encode(x, "bfloat16", rounding="stochastic", noise=bits), "bfloat16")
        return total / len(noise)

    assert mean(np.float32(1 + 2**-9), np.arange(1 << 16, dtype=np.uint32)) == 1 + 2**-9


def test_plain_python_gets_the_same():
    assert encode(500.0, fastops.float8_e4m3fn, saturate=True) == 0x7E
    value = decode(0x3FC0, "bfloat16")
    assert value == 1.5 and type(value) is np.float32


@pytest.mark.parametrize(("source", "target"), [("bfloat16", "float8_e4m3fn"), ("float16",) * 2])
def test_a_loop_vectorizes(source, target):
    @numba.njit
    def loop(x, out):
        for i in range(len(x)):
            out[i] = encode(decode(x[i], source) * np.float32(3), target, True)

    loop(np.zeros(4, np.uint16), np.zeros(4, f"u{np.dtype(target).itemsize}"))
    assert re.search(r"fmul <\d+ x float>", loop.inspect_llvm(loop.signatures[0]))


def operator_cases(names):
    return [pytest.param(name, marks=() if name in names else pytest.mark.full) for name in ROWS]


ROWS = {name: row for name, row in OPERATORS.items() if name != "take"}
QUICK = "sin sqrt gcd frexp less clip bitwise_count"


@pytest.mark.parametrize("name", operator_cases(QUICK.split()))
def test_an_operator_has_the_bits_that_it_has_on_arrays(name):
    row = ROWS[name]
    parameters = inspect.signature(row.function).parameters.values()
    count = 3 if name == "clip" else sum(x.default is x.empty for x in parameters)
    names = {"f": row.function}
    call = f"f({', '.join(f'x[{k}, i]' for k in range(count))})"
    results = "first[i], second[i]" if row.results == 2 else "first[i]"
    exec(f"def loop(x, first, second):\n for i in range(len(first)): {results} = {call}", names)
    loop, tried = numba.njit(names["loop"]), 0
    for dtype in ("float32", "float64", "int32"):
        x = fastops.cast(np.array([FLOATS, FLOATS[::-1], RNG.permutation(FLOATS)]), dtype)
        if fastops.validate(row.function, *x[:count]):
            expected = row.function(*x[:count])
            expected = expected if row.results == 2 else (expected,)
            found = [np.empty_like(expected[0]), np.empty_like(expected[-1])]
            loop(x, *found)
            for ours, theirs in zip(found, expected, strict=False):
                assert_same_bits(ours, theirs)
            tried += 1
    assert tried


def test_an_integer_that_is_written_out_takes_its_neighbours_type():
    @numba.njit
    def function(x):
        return (
            fastops.add(x, 100, saturate=True),
            fastops.floor_divide(x, 7),
            fastops.clip(x, max=50),
            fastops.exp(x - x, dtype=np.float32),
            fastops.leaky_relu(np.float32(-2)),
        )

    assert function(np.uint8(200)) == (255, 28, 50, 1, np.float32(-2) * np.float32(0.01))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: encode(x[0], "float9"), "encode: 'float9' is not supported"),
        (lambda x: encode(x[0], "float16", x[1] > 0), "saturate must be known"),
        (lambda x: encode(x[0], "float16", False, "stochastic"), "noise"),
        (lambda x: decode(x[0], "float16"), "code must be an integer"),
        (lambda x: fastops.exp(x), "loop over an array"),
        (lambda x: fastops.exp(np.int8(1)), "float16, which numba lacks"),
    ],
)
def test_a_wrong_call_is_refused_when_it_is_compiled(function, reason):
    with pytest.raises(TypingError, match=reason):
        numba.njit(function)(np.ones(2))


_CACHED = """
import numba, fastops, fastops.numba

@numba.njit(cache=True)
def code_of(x):
    return fastops.numba.encode(fastops.exp(x), fastops.bfloat16)

print(code_of(0.0), len(code_of.stats.cache_hits))
"""


def test_numbas_cache_keeps_the_code(tmp_path):
    (script := tmp_path / "cached.py").write_text(_CACHED)
    assert [run_python(str(script)) for _ in range(2)] == ["16256 0\n", "16256 1\n"]
