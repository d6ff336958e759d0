"""`fake_quantize` into block formats, against fastops' two steps and against torchao."""

import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor

import fastops
from tests.support import assert_same_bits, refused

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(64, 256)) * 2.0 ** RNG.integers(-20, 20, (64, 1))).astype(np.float32)
X[0, :32] = 0


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("mxfp4", {"rounding": "stochastic", "seed": 5, "axis": 0}),
        ("nvfp4", {"tensor_scale": 2.0, "scale_rule": "round_up"}),
        ("q4_0", {"importance": RNG.random(256)}),
    ],
)
def test_it_is_quantize_blocks_and_then_dequantize_blocks(format, options):
    x = X[:, :256].clip(-100, 100).astype(fastops.bfloat16)
    expected = fastops.dequantize_blocks(fastops.quantize_blocks(x, format, **options), x.dtype)
    assert_same_bits(fastops.fake_quantize(x, format, **options), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("format", "element"),
    [
        ("mxfp4", torch.float4_e2m1fn_x2),
        ("mxfp8_e4m3", torch.float8_e4m3fn),
        ("mxfp8_e5m2", torch.float8_e5m2),
    ],
)
def test_mx_formats_equal_torchaos(format, element, dtype):
    x = torch.tensor(X).to(dtype)
    theirs = MXTensor.to_mx(x, element, 32, ScaleCalculationMode.FLOOR).dequantize(dtype)
    assert_same_bits(fastops.fake_quantize(x, format), fastops.to_host(theirs))


def test_options_of_the_other_kind_of_format_are_refused():
    with refused(ValueError, "fake_quantize: ", "no block format"):
        fastops.fake_quantize(X, "float16", tensor_scale=2.0)
    with refused(TypeError, "fake_quantize: ", "'mxfp5'", "mxfp4", "FloatFormat"):
        fastops.fake_quantize(X, "mxfp5")


@pytest.mark.parametrize("format", ["q8_0", "q4_1", "q6_k"])
def test_the_largest_float16_stays_finite(format):
    x = np.resize(np.float16([-65504, 0, 300, 65504]), 256)
    levels = fastops.dequantize_blocks(fastops.quantize_blocks(x, format))
    assert abs(levels).max() >= 65520
    assert_same_bits(fastops.fake_quantize(x, format), levels.clip(-65504, 65504).astype(x.dtype))
