"""Casts give the oracle's bits: every code of a narrow source, every midpoint from a wide one."""

import itertools

import numpy as np
import pytest

import fastops
from tests.oracle import arrays, samples
from tests.oracle.casts import ROUNDINGS
from tests.oracle.formats import FORMATS, codes_of, format_of
from tests.support import assert_matches, run_together

MODES = [
    {"rounding": rounding, "saturate": saturate}
    for rounding, saturate in itertools.product(ROUNDINGS, [False, True])
]


def check_casts(source, casts, backend):
    """`casts` has (target, options) pairs. All run on one input, of which each has a part."""
    x, parts = source.every_value() if source.bits <= 16 else source.array([]), {}
    for target in dict(casts):
        start = 0
        if source.bits > 16:
            start, x = len(x), np.concatenate([x, samples.cast_inputs(source, target)])
        parts[target] = slice(start, len(x))
    # Long enough for whole vectors, and of a length that leaves a tail.
    x = np.resize(x, max(len(x), 256) + 3)
    calls = [(fastops.cast, (x, target.dtype), options) for target, options in casts]
    for (target, options), result in zip(casts, run_together(calls, backend), strict=True):
        part = parts[target] if source.bits > 16 else ...
        expected = arrays.cast(x[part], target, **options)
        assert_matches(result[part], expected, x[part], note=f"{source} to {target}, {options}")


@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_every_pair(source, backend):
    # The modes rotate, so that each source and each target meets all of them.
    first = FORMATS.index(source) + 5 * (backend == "opencl")
    modes = itertools.islice(itertools.cycle([{}, *MODES]), first, None)
    check_casts(source, list(zip(FORMATS, modes, strict=False)), backend)


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        ("float32", ["float16", "bfloat16", "float8_e4m3fn", "uint8"]),
        ("float32", ["float8_e5m2", "float8_e8m0fnu", "int8", "int32"]),
        ("float64", ["float32", "float16", "int64"]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_every_mode_of_the_common_pairs(source, targets, backend):
    casts = list(itertools.product(map(format_of, targets), MODES))
    check_casts(format_of(source), casts, backend)


@pytest.mark.full
@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_every_pair_in_every_mode(source, backend):
    for start in range(0, len(FORMATS), 4):
        check_casts(source, list(itertools.product(FORMATS[start : start + 4], MODES)), backend)


@pytest.mark.full
@pytest.mark.parametrize("source", FORMATS, ids=str)
def test_every_pair_unfused(source, backend):
    for target in FORMATS:
        x = samples.cast_inputs(source, target)
        result = fastops.cast(x, target.dtype, backend=backend)
        assert_matches(result, arrays.cast(x, target), x, note=target)


def runs_of_equal_results(target):
    """The first float32 magnitude code that rounds to each code of `target`, then to overflow."""
    values = arrays.value_table(target)[: target.max_code + 1]
    values = np.r_[values, values[-1] + float(target.spacing(target.max))]
    midpoints = codes_of(((values[:-1] + values[1:]) / 2).astype(np.float32)).astype(np.int64)
    # A tie stays with the code below it if that code is even.
    return np.r_[0, midpoints + (np.arange(len(midpoints)) % 2 == 0)]


def check_float32_codes(target, start, count, backend):
    """Checks consecutive float32 codes of one sign, in the default mode and saturating."""
    x = np.arange(start, start + count, dtype=np.uint32).view(np.float32)
    negative, first = divmod(start, 2**31)
    first_nan = 0x7F800001
    bounds = np.clip(np.r_[runs_of_equal_results(target), first_nan], first, first + count)
    numbers = bounds[-1] - first
    for saturate in [False, True]:
        # The code past the largest is inf, or NaN in a type that has no inf.
        codes = np.minimum(np.arange(len(bounds) - 1), target.max_code + (not saturate))
        expected = np.repeat(target.from_codes(codes + negative * target.sign_bit), np.diff(bounds))
        result = fastops.cast(x, target.dtype, saturate=saturate, backend=backend)
        if not saturate and not target.has_inf:
            # A NaN's sign is unspecified.
            nan = codes_of(result) % target.sign_bit == target.nan_code
            result.view(target.code_dtype)[nan] = target.nan_code + negative * target.sign_bit
        assert_matches(result[:numbers], expected, x[:numbers], note=f"saturate={saturate}")
        assert np.isnan(arrays.widen(result[numbers:])).all()


SWEPT = [format_of(name) for name in ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]]


@pytest.mark.parametrize("target", SWEPT, ids=str)
def test_consecutive_float32_values(target, backend):
    edges = np.float32([target.tiny / 2, -1, target.max, -target.max, np.inf])
    for code in codes_of(edges).tolist():
        check_float32_codes(target, code - 2**14, 2**17, backend)


@pytest.mark.full
@pytest.mark.parametrize("sixteenth", range(16))
@pytest.mark.parametrize("target", SWEPT, ids=str)
def test_every_float32_value(target, sixteenth, backend):
    for start in range(sixteenth * 2**28, (sixteenth + 1) * 2**28, 2**22):
        check_float32_codes(target, start, 2**22, backend)
