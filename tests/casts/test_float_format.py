"""`FloatFormat` and `fake_quantize` into scalar formats, against gfloat."""

import pickle

import gfloat
import numpy as np
import pytest
from gfloat import Domain, RoundMode, Signedness
from gfloat.formats import format_info_p3109, sample_formats

import fastops
from fastops import FloatFormat
from tests.support import assert_same_bits, refused

MODES = {
    "nearest_even": RoundMode.TiesToEven,
    "nearest_away": RoundMode.TiesToAway,
    "toward_zero": RoundMode.TowardZero,
    "floor": RoundMode.TowardNegative,
    "ceil": RoundMode.TowardPositive,
}


def ours(info):
    return FloatFormat(
        info.expBits,
        info.tSignificandBits,
        bias=info.bias,
        signed=info.is_signed,
        infinities=info.domain is Domain.Extended,
        nans=info.num_high_nans,
        negative_zero=info.has_nz,
        subnormals=info.has_subnormals,
        twos_complement=info.is_twos_complement,
    )


def theirs(exponent_bits, fraction_bits, **options):
    format = FloatFormat(exponent_bits, fraction_bits, **options)
    return gfloat.FormatInfo(
        f"e{exponent_bits}m{fraction_bits}{''.join(f'-{k}={v}' for k, v in options.items())}",
        format.bits,
        fraction_bits + 1,
        bias=format.bias,
        is_signed=format.signed,
        domain=Domain.Extended if format.infinities else Domain.Finite,
        has_nz=format.negative_zero,
        num_high_nans=format.nans,
        has_subnormals=format.subnormals,
        is_twos_complement=False,
    )


def magnitudes(info):
    """Every finite value from 0 up, or of a wide format those at both ends and a sample."""
    count = info.code_of_max + 1
    codes = np.arange(min(count, 1 << 15))
    codes = np.unique([codes, count - 1 - codes, codes * (count // len(codes))])
    return gfloat.decode_ndarray(info, codes)


def hard_inputs(info, dtype):
    """The values, the ties between them, the floats next to both, and what is out of range."""
    values = magnitudes(info)
    last = values[-1] - values[-2] if info.precision > 1 else values[-1]
    values = np.append(values, values[-1] + last * np.arange(1, 3))
    limits = np.finfo(dtype)
    with np.errstate(over="ignore"):
        x = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(dtype)
        x = np.concatenate([x, np.nextafter(x, dtype(0)), np.nextafter(x, dtype(np.inf))])
    x = np.append(x, np.array([1e-45, limits.tiny, 3e38, np.inf], dtype))
    if not info.has_subnormals:  # below this, gfloat gives numbers that the format lacks
        x = x[x >= values[info.has_zero * 1]]
    return np.concatenate([x, -x]) if info.is_signed else x


def check(info, dtype, backend="cpu", modes=MODES):
    format, x = ours(info), hard_inputs(info, dtype)
    can_overflow = info.num_nans or info.num_infs
    if info.num_nans:
        x = np.append(x, dtype(np.nan))
    cases = [(mode, saturate) for mode in modes for saturate in (False, True)]

    @fastops.fuse
    def every_way(x):
        return [fastops.fake_quantize(x, format, rounding=mode, saturate=s) for mode, s in cases]

    for (mode, saturate), found in zip(cases, every_way(x, backend=backend), strict=True):
        with np.errstate(all="ignore"):
            exact = gfloat.round_ndarray(
                info, x.astype(float), MODES[mode], saturate or not can_overflow
            )
        expected = np.where(np.isnan(exact), np.nan, exact).astype(dtype)
        wrong = found.view(f"u{x.itemsize}") != expected.view(f"u{x.itemsize}")
        assert not wrong.any(), (
            mode,
            saturate,
            x[wrong][:4],
            found[wrong][:4],
            expected[wrong][:4],
        )


SAMPLES = [info for info in sample_formats if info.k <= 16]
UNUSUAL = [
    theirs(8, 10),
    theirs(8, 3, bias=140),
    theirs(7, 16),
    theirs(5, 23),
    theirs(3, 2, bias=-120),
    theirs(4, 3, bias=130),
    theirs(5, 0),
    theirs(4, 3, subnormals=False),
    theirs(4, 3, infinities=False, nans=3, negative_zero=False),
    theirs(1, 2, nans=0),
]
P3109 = [
    format_info_p3109(bits, precision, sign, domain)
    for bits in range(3, 17)
    for precision in range(1, bits + 1)
    for sign in Signedness
    for domain in Domain
]


@pytest.mark.parametrize("info", SAMPLES + UNUSUAL, ids=str)
def test_every_value_and_tie_rounds_as_in_gfloat(info):
    check(info, np.float32)


@pytest.mark.parametrize("info", [*SAMPLES[9:11], SAMPLES[-1], *UNUSUAL[:2]], ids=str)
def test_float64_is_rounded_once_on_every_back_end(info, backend):
    check(info, np.float64, backend, ["nearest_even", "ceil"])
    check(info, np.float32, backend, ["nearest_even", "ceil"])


@pytest.mark.full
@pytest.mark.parametrize("info", P3109, ids=str)
def test_every_p3109_format_is_right_or_does_not_fit_float32(info):
    if info.expBits > 8 or info.max > np.finfo(np.float32).max.item() or info.smallest < 2.0**-149:
        with refused(ValueError, "float32"):
            ours(info)
    else:
        check(info, np.float32)


@pytest.mark.parametrize("info", [SAMPLES[9], SAMPLES[11], SAMPLES[-1], *UNUSUAL[1::3]], ids=str)
def test_stochastic_rounding_picks_a_neighbour_without_bias(info):
    values = magnitudes(info)
    places = np.array([0, 1, len(values) // 2, len(values) - 2])
    low, high = values[places, None], values[places + 1, None]
    x = np.broadcast_to(low + (high - low) / 4, (4, 20_000)).astype(np.float32)
    found = fastops.fake_quantize(x, ours(info), rounding="stochastic", seed=1)
    assert ((found == low) | (found == high)).all()
    assert np.allclose((found == high).mean(axis=1), 0.25, atol=0.015)


def test_without_subnormals_a_small_number_becomes_zero_or_the_least_value():
    format, least = FloatFormat(4, 3, subnormals=False), 2.0**-7 * 1.125
    x = np.array([1e-40, least / 2, np.nextafter(np.float32(least / 2), 1), 2.0**-7], np.float32)
    assert fastops.fake_quantize(x, format).tolist() == [0, 0, least, least]
    assert fastops.fake_quantize(x, format, rounding="ceil").tolist() == [least] * 4
    assert fastops.fake_quantize(x, format, rounding="floor").tolist() == [0] * 4


@pytest.mark.parametrize("source", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float4_e2m1fn", "float8_e8m0fnu", "int4"])
def test_a_dtype_gives_what_two_casts_give(source, name):
    x = np.arange(1 << 16, dtype=np.uint16).view(source)
    for options in ({"rounding": "nearest_even"}, {"rounding": "stochastic", "seed": 3}):
        expected = fastops.cast(fastops.cast(x, name, **options), source)
        assert_same_bits(fastops.fake_quantize(x, name, **options), expected)


def test_integers_round_to_nearest_by_default():
    assert fastops.fake_quantize(np.array([1.7, 2.5, -300]), np.int8).tolist() == [2, 2, -128]


def test_the_defaults_are_ieee_like():
    assert FloatFormat(5, 10).max == 65504 and FloatFormat(8, 23).max == np.finfo(np.float32).max
    assert FloatFormat(4, 3, infinities=False).max == 448
    format = FloatFormat(4, 3, bias=8, negative_zero=False)
    assert format == ours(format_info_p3109(8, 4)) == pickle.loads(pickle.dumps(format))
    assert eval(repr(format)) == format and format.bits == 8


@pytest.mark.parametrize(
    ("args", "options", "kind", "reason"),
    [
        ((11, 52), {}, ValueError, "float32"),
        ((5, 24), {}, ValueError, "float32"),
        ((8, 7), {"infinities": False}, ValueError, "larger bias"),
        ((8, 23), {"bias": 128}, ValueError, "finer than float32"),
        ((0, 3), {}, ValueError, "no code for a positive number"),
        ((4, 3), {"twos_complement": True}, ValueError, "exponent_bits=0"),
        ((4.0, 3), {}, TypeError, "integer"),
        ((4, 3), {"signed": "no"}, TypeError, "True or False"),
    ],
)
def test_a_format_that_cannot_be_held_is_refused_with_the_reason(args, options, kind, reason):
    with refused(kind, "FloatFormat: ", reason):
        FloatFormat(*args, **options)


def test_wrong_uses_are_refused():
    with refused(TypeError, "fake_quantize: ", "float type"):
        fastops.fake_quantize(np.arange(3), "float16")
    with refused(TypeError, "cast: ", "FloatFormat(4, 3"):
        fastops.cast(np.ones(3), FloatFormat(4, 3))
