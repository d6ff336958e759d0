"""`quantize_with_feedback`, and its kernel."""

from functools import partial

import numpy as np
import pytest

import fastops
from fastops._feedback import factors
from fastops._formats.blocks import BLOCK_FORMATS
from fastops._ops.feedback import round_tile, round_vectors
from tests.support import assert_same_bits, refused

USUAL = ["q4_0", "q4_k", "nvfp4", "mxfp4"]
FORMATS = [
    name if name in USUAL else pytest.param(name, marks=pytest.mark.full) for name in BLOCK_FORMATS
]


def layer(height=24, width=512, tokens=2048, seed=0):
    """A weight, and inputs that are correlated and of uneven size, as a real layer's are."""
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(width, width)) / np.arange(1, width + 1)[:, None] ** 0.7
    inputs = random.normal(size=(tokens, width)) @ mixing * random.lognormal(0, 0.5, width)
    return random.standard_t(6, (height, width)).astype(np.float32), inputs


def output_error(values, weight, inputs):
    return np.square(inputs @ (values.astype(np.float64) - weight).T).sum(0)


def as_integers(weight, moments, dtype="int4", block_size=64, **options):
    grouping = {"block_size": block_size} if block_size else {"axis": 0}
    found = fastops.quantize_with_feedback(weight, moments, dtype, block_size=block_size, **options)
    return fastops.dequantize(*found, **grouping)


@pytest.mark.parametrize("format", FORMATS)
def test_a_block_format_gains_on_unseen_inputs(format):
    weight, inputs = layer()
    seen, unseen = inputs[:1536], inputs[1536:]
    blocks = fastops.quantize_with_feedback(weight, seen.T @ seen, format)
    assert (blocks.format, blocks.shape) == (format, weight.shape)
    plain = fastops.quantize_blocks(weight, format, importance=np.square(seen).sum(0))
    errors = [output_error(fastops.dequantize_blocks(b), weight, unseen) for b in (blocks, plain)]
    assert errors[0].sum() < 0.5 * errors[1].sum()


@pytest.mark.parametrize("format", [*FORMATS, "int4"])
@pytest.mark.parametrize("sweeps", [0, 6])
@pytest.mark.opencl
def test_both_back_ends_give_the_same_bits(format, sweeps):
    weight, inputs = layer(height=37, width=256, tokens=300)

    def values(backend):
        options = {"sweeps": sweeps, "backend": backend}
        if format == "int4":
            return as_integers(weight, inputs.T @ inputs, **options)
        blocks = fastops.quantize_with_feedback(weight, inputs.T @ inputs, format, **options)
        return fastops.dequantize_blocks(blocks)

    with fastops.profile() as profile:
        found = values("opencl")
    assert "quantize_with_feedback" in str(profile)
    assert_same_bits(found, values("cpu"))


@pytest.mark.parametrize("dtype, width", [("int8", 100), ("float8_e4m3fn", 288), ("int4", 7)])
def test_one_scale_a_row_is_gptq(dtype, width):
    """The oracle is the paper's algorithm: it updates the inverse of the moments at each step."""
    weight, inputs = layer(height=40, width=width)
    moments = inputs.T @ inputs
    moments += np.diag(moments.diagonal()) / 10  # so that float32 is exact enough
    codes, scale = fastops.quantize_with_feedback(weight, moments, dtype, damping=0)
    assert (codes.dtype.name, scale.shape) == (dtype, (40,))
    levels = np.arange(256, dtype=np.uint8).view(codes.dtype).astype(np.float64)
    levels = np.unique(levels[np.isfinite(levels)])
    rest, inverse = weight.astype(np.float64), np.linalg.inv(moments)
    expected = np.empty_like(rest)
    for j in np.argsort(-moments.diagonal()):
        expected[:, j] = levels[abs(rest[:, j, None] / scale[:, None] - levels).argmin(1)]
        rest -= np.outer(rest[:, j] - expected[:, j] * scale, inverse[j] / inverse[j, j])
        inverse -= np.outer(inverse[j], inverse[j] / inverse[j, j])
    # A near tie that float32 breaks the other way changes the rest of its row.
    assert (codes.astype(np.float64) == expected).all(1).mean() >= 0.9


def test_the_kernel_exactly(backend):
    """With few digits in every number, no step of the arithmetic rounds."""
    random = np.random.default_rng(1)
    targets = random.integers(-999, 999, (16, 45)).astype(np.float32) / 64
    scales = random.choice(np.float32([-1, 0, 0.5, 1, 2]), targets.shape)
    factor = random.integers(-4, 5, (16, 16)).astype(np.float32) / 16
    expected = np.zeros_like(targets)
    for j, scale in enumerate(scales):
        moved = targets[j] + factor[:j, j] @ (targets - expected)[:j]
        expected[j] = np.rint(moved / np.where(scale, scale, 1)).clip(-8, 7) * scale
    np.testing.assert_array_equal(round_tile(targets, scales, factor, "int4", backend), expected)


def test_the_sweeps_kernel_exactly(backend):
    random = np.random.default_rng(2)
    targets = random.integers(-999, 999, (7, 3, 45)).astype(np.float32) / 64
    scales = random.choice(np.float32([-1, 0, 0.5, 1, 2]), (7, 3, 1))
    expected = np.rint(targets / np.where(scales, scales, 1)).clip(-8, 7) * scales
    found = round_vectors(targets, scales, np.ones(45, np.float32), "int4", backend)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("width", [5, 256, 601])
def test_the_shifted_inverse(width):
    inputs = layer(width=width)[1]
    moments = inputs.T @ inputs / np.square(inputs).sum(0).mean()
    shift = moments.diagonal() / 2
    found = factors.shifted_inverse(factors.Damped(moments, 0), shift.astype(np.float32))
    expected = np.linalg.inv(moments + np.diag(shift))
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def damped_error(values, weight, inputs, damping):
    """The error of each row that the rounding is to lower."""
    squares = np.square(inputs).sum(0)
    added = damping * (squares + np.median(squares)) / 2
    return output_error(values, weight, inputs) + np.square(values - weight) @ added


@pytest.mark.parametrize("sweeps", [1, 2, 16])
@pytest.mark.parametrize("block_size", [16, 64, None])
def test_sweeps_harm_no_row(block_size, sweeps):
    weight, inputs = layer(height=600)  # more rows than one chunk
    before, after = (
        as_integers(weight, inputs.T @ inputs, block_size=block_size, sweeps=n) for n in (0, sweeps)
    )
    errors = [damped_error(x, weight, inputs, 0.1) for x in (before, after)]
    assert (errors[1] <= errors[0] * 1.0001).all()
    assert sweeps < 16 or errors[1][-50:].sum() < errors[0][-50:].sum()


@pytest.mark.parametrize("format", FORMATS)
def test_sweeps_gain_on_unseen_inputs(format):
    weight, inputs = layer(height=48, tokens=6144)
    seen, unseen = inputs[:4096], inputs[4096:]
    blocks = (
        fastops.quantize_with_feedback(weight, seen.T @ seen, format, sweeps=n) for n in (0, 16)
    )
    before, after = (output_error(fastops.dequantize_blocks(b), weight, unseen) for b in blocks)
    assert after.sum() < 0.97 * before.sum()


@pytest.mark.parametrize("format", ["int4", "q4_0", "q5_1", "iq4_nl"])
def test_sweeps_gain_by_refitting_the_scales(format, monkeypatch):
    weight, inputs = layer(height=96)
    options = {"block_size": 32, "scale_dtype": fastops.bfloat16}

    def error():
        if format == "int4":
            values = as_integers(weight, inputs.T @ inputs, sweeps=16, **options)
        else:
            blocks = fastops.quantize_with_feedback(weight, inputs.T @ inputs, format, sweeps=16)
            values = fastops.dequantize_blocks(blocks)
        return damped_error(values.astype(np.float32), weight, inputs, 0.1).sum()

    refitted = error()
    monkeypatch.setattr("fastops._feedback.refinement._SCALE_STEP", 0.0)
    assert refitted < 0.995 * error()


@pytest.mark.parametrize("size", [2.0**-100, 2.0**100])
def test_sweeps_gain_where_the_squares_of_the_weights_leave_float32(size):
    weight, inputs = layer(width=128)
    weight[3], weight[4, :64] = 0, 0
    weight *= size
    before, after = (
        damped_error(
            as_integers(weight, inputs.T @ inputs, sweeps=n).astype("d"), weight, inputs, 0.1
        )
        for n in (0, 16)
    )
    assert (after <= before * 1.0001).all() and after.sum() < before.sum()


@pytest.mark.parametrize("sweeps", [0, 6])
@pytest.mark.parametrize("format", FORMATS)
def test_weights_at_the_top_of_float32_do_not_overflow_in_feedback(format, sweeps):
    weight, inputs = layer(height=8, width=256)
    weight = np.clip(weight, -1, 1) * np.float32(3e38)
    found = fastops.quantize_with_feedback(weight, inputs.T @ inputs, format, sweeps=sweeps)
    searched = fastops.quantize_blocks(
        weight, format, scale_rule="search", importance=np.square(inputs).sum(0)
    )
    ours, plain = (
        output_error(fastops.dequantize_blocks(x, np.float64), weight, inputs).sum()
        for x in (found, searched)
    )
    assert ours <= 1.2 * plain


def test_scales_are_rounded_before_the_codes_are_chosen():
    weight, inputs = layer()
    errors = [
        output_error(as_integers(weight, inputs.T @ inputs, "int8", scale_dtype=t), weight, inputs)
        for t in (fastops.bfloat16, None)
    ]
    assert errors[0].sum() < 1.1 * errors[1].sum()


@pytest.mark.parametrize("sweeps", [0, 8])
@pytest.mark.parametrize("damping", [0, 0.1])
@pytest.mark.parametrize("kind", ["few tokens", "dead inputs", "equal inputs", "one huge input"])
def test_singular_moments(kind, damping, sweeps):
    weight, inputs = layer(width=128, tokens=5 if kind == "few tokens" else 400)
    if kind == "dead inputs":
        inputs[:, 10:90] = 0
    if kind == "equal inputs":
        inputs[:, 64:] = inputs[:, :64]
    if kind == "one huge input":
        inputs[0, 3] = 1e4
    moments = inputs.T @ inputs
    scale = fastops.choose_scale(weight, "int4", block_size=64, importance=moments.diagonal())[0]
    codes = fastops.quantize(weight, "int4", scale, block_size=64)
    plain = fastops.dequantize(codes, scale, block_size=64)
    found = as_integers(weight, moments, damping=damping, sweeps=sweeps)
    assert output_error(found, weight, inputs).sum() < output_error(plain, weight, inputs).sum()


def test_moments_of_zero_give_the_nearest_values():
    weight = layer(width=128)[0]
    weight[3] = 0
    found = as_integers(weight, np.zeros((128, 128)), sweeps=4)
    assert not found[3].any()
    assert np.linalg.norm(found - weight) < 0.12 * np.linalg.norm(weight)


def test_layout_type_and_the_size_of_the_moments_do_not_matter():
    weight, inputs = layer(width=128)
    weight, moments = weight.astype(fastops.bfloat16), (inputs.T @ inputs).astype(np.float32)
    rounded = partial(as_integers, sweeps=4)
    expected = rounded(weight.astype(np.float32), moments)
    before = moments.copy()
    assert_same_bits(rounded(np.asfortranarray(weight), moments.astype(">f8")), expected)
    assert_same_bits(rounded(weight, np.asfortranarray(moments) * 2.0**70), expected)
    assert_same_bits(moments, before)


EYE, ONES = np.eye(64), np.ones((2, 64))


@pytest.mark.parametrize(
    "weight, moments, format, options, words",
    [
        (ONES[0], EYE, "q4_0", {}, "weight must be a matrix"),
        (ONES * np.nan, EYE, "q4_0", {}, "weight must be finite"),
        (ONES, np.ones((200, 64)), "q4_0", {}, "x.T @ x"),
        (ONES, -EYE, "q4_0", {}, "negative"),
        (ONES, np.triu(EYE + 1), "q4_0", {}, "symmetric"),
        (ONES, 9 - 8 * EYE - 18 * EYE[::-1], "q4_0", {}, "semidefinite"),
        (ONES, EYE, "q4_k", {}, "no multiple of the block of 256"),
        (ONES, EYE, "q4_0", {"block_size": 32}, "its own scales"),
        (ONES, EYE, "uint4", {}, "signed type"),
        (ONES, EYE, "q4", {}, "'q4'"),
        (ONES, EYE, "int4", {"damping": -1}, "damping"),
        (ONES, EYE, "int4", {"sweeps": 1.5}, "sweeps"),
    ],
)
def test_bad_input(weight, moments, format, options, words):
    with refused(ValueError, "quantize_with_feedback", words):
        fastops.quantize_with_feedback(weight, moments, format, **options)
