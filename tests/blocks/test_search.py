"""`scale_rule="search"` and `importance` in `quantize_blocks`."""

import numpy as np
import pytest

import fastops
from fastops._lowering.blocks import codec_of
from fastops._ops.block_steps import scales_of
from tests.quantization.samples import awkward, block_errors, heavy_tailed, importance, restored
from tests.support import assert_same_bits, refused

ROUNDS_UP = ["mxfp4", "mxfp8_e4m3", "mxint8", "nvfp4", "gguf_mxfp4"]
BLOCKS = {"nvfp4": 16, "nf4": 64}
ROUNDING = 1 + 1e-5  # errors are compared as float32 sums


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("format", [*ROUNDS_UP, "q4_0", "q5_1", "nf4"])
def test_search_is_never_worse_on_any_block(format, weighted):
    x = heavy_tailed() if format == "nvfp4" else np.vstack([heavy_tailed(), awkward()[0]])
    x = x[:, :761] if format in ROUNDS_UP[:4] else x  # these may end in a short block
    weights = importance(x.shape[1]) if weighted else None

    def errors(**options):
        y = restored(x, format, **options)
        return block_errors(x, y, BLOCKS.get(format, 32), weights if weighted else 1)

    searched = errors(scale_rule="search", importance=weights)
    assert np.isfinite(searched).all()
    for rule in ["floor", "round_up"] if format in ROUNDS_UP else ["floor"]:
        other = errors(scale_rule=rule)
        assert not (searched > other * ROUNDING).any()
        assert (searched < other).any() or (format, rule) == ("mxfp8_e4m3", "round_up")


def test_nvfp4_finds_nearly_the_best_of_all_scales():
    x = heavy_tailed()
    b = fastops.quantize_blocks(x, "nvfp4", scale_rule="search")
    best = np.inf
    for scale in np.arange(1, 127, dtype=np.uint8).view("float8_e4m3fn").astype("f4"):
        step = scale * b.tensor_scale
        y = np.clip(x / step, -6, 6).astype("float4_e2m1fn").astype("f4") * step
        best = np.minimum(best, block_errors(x, y, 16))
    assert block_errors(x, fastops.dequantize_blocks(b), 16).sum() < 1.002 * best.sum()


@pytest.mark.parametrize("format", ["nvfp4", "q4_0", "q4_k", "q6_k"])
def test_importance_moves_error_to_where_it_matters_less(format):
    x, weights = heavy_tailed(), importance()
    blind, told = restored(x, format, scale_rule="search"), restored(x, format, importance=weights)
    assert (
        block_errors(x, told, 768, weights).sum() < 0.9 * block_errors(x, blind, 768, weights).sum()
    )


@pytest.mark.parametrize("format", ["nvfp4", "q4_k"])
def test_only_the_ratios_of_importance_count(format):
    x, weights = heavy_tailed(), importance()
    expected = restored(x, format, importance=weights)
    for factor in (2.0**-100, 2.0**100):
        assert_same_bits(restored(x, format, importance=weights * np.float32(factor)), expected)
    assert_same_bits(restored(x, format, importance=weights.tolist()), expected)
    unweighted = restored(x, format, scale_rule="search")
    assert_same_bits(restored(x, format, importance=np.zeros(768, "f4")), unweighted)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(
            ({"importance": np.float32([1] * 31 + [bad])}, ["0 or more", str(bad)])
            for bad in (-1.0, np.nan, np.inf)
        ),
        ({"importance": np.ones(31)}, ["(31,)", "(32,)"]),
        ({"importance": np.ones((2, 32))}, ["(2, 32)", "(32,)"]),
        ({"importance": 1.0}, ["()", "(32,)"]),
        ({"importance": np.ones(32), "scale_rule": "round_up"}, ["search"]),
    ],
)
def test_bad_importance(options, words):
    x = np.ones((2, 32), np.float32)
    fastops.quantize_blocks(x, "mxfp4", importance=np.ones(32, np.float32))
    with refused(ValueError, "quantize_blocks", "importance", *words):
        fastops.quantize_blocks(x, "mxfp4", **options)
    assert words[0] in fastops.validate(fastops.quantize_blocks, x, "mxfp4", **options).reason


@pytest.mark.parametrize(
    ("format", "d", "most"),
    [("q3_k", 108, 0.01), ("q6_k", 208, 0.04), ("q4_k", 0, 0.08), ("q2_k", 80, 0.06)],
)
def test_a_sub_block_seldom_has_a_better_multiple_next_to_its_own(format, d, most):
    """`d` is the byte at which a block's float16 scale starts, and any `m` follows it."""
    x, codec = heavy_tailed(), codec_of(format)
    b = fastops.quantize_blocks(x, format)
    halves = np.pad(b.data.reshape(-1, codec.format.size), [(0, 0), (0, 2)])[:, d : d + 4]
    units = halves.copy().view("f2").astype("f8").repeat(256 // codec.sub_block, 0).T[..., None]
    scale, offset = (0.0 if y is None else y.reshape(-1, 1) for y in scales_of(b))
    x, field = x.reshape(len(scale), -1), codec.format.scales

    def error(scale_step, offset_step):
        multiple = np.clip(np.rint(scale / units[0]) + scale_step, field.least, field.most)
        moved = offset
        if codec.format.m is not None:
            moved = -units[1] * np.clip(np.rint(-offset / units[1]) + offset_step, 0, field.most)
        values = multiple * units[0] * np.array(codec.levels) + moved
        return np.square(x[..., None] - values[:, None]).min(-1).sum(-1)

    best = np.min([error(*steps) for steps in [(-1, 0), (1, 0), (0, -1), (0, 1)]], axis=0)
    # Without the search among neighbours, these shares are from 4% to 18%.
    assert np.mean(best < error(0, 0) / ROUNDING) < most
