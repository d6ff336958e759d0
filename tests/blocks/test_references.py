"""The MX formats equal gfloat's and NVFP4 its exact definition, and so does the oracle."""

import gfloat
import gfloat.formats
import numpy as np
import pytest

import fastops
from tests.oracle import quantization as oracle
from tests.oracle.formats import codes_of
from tests.support import assert_same_bits


def gfloat_format(format):
    return getattr(gfloat.formats, f"format_info_{format}".replace("mxfp4", "mxfp4_e2m1"))


def blocks_of_every_size():
    rng = np.random.default_rng(0)
    sizes = 2.0 ** np.r_[-152:-100:3, -20:20, 100:125:3][:, None]
    smooth = rng.normal(size=(len(sizes), 32)) * 2.0 ** -rng.choice([0, 0, 5, 20], (len(sizes), 32))
    # Numbers of few bits often tie.
    coarse = rng.integers(-255, 256, smooth.shape) // 2 ** rng.integers(6, size=smooth.shape) / 64
    return np.concatenate([smooth * sizes, coarse * sizes, np.zeros((1, 32))]).astype(np.float32)


def least_scale_that_clips_nothing(info):
    def compute_scale(_, values):
        scales = 2.0 ** np.arange(-127, 128)
        return scales[np.argmax(np.abs(values).max() <= info.etype.max * scales)]

    return compute_scale


@pytest.mark.opencl
@pytest.mark.parametrize("rule", oracle.RULES)
@pytest.mark.parametrize("format", oracle.MX_FORMATS)
def test_mx_equals_gfloat(format, rule):
    x, info = blocks_of_every_size(), gfloat_format(format)
    choose = gfloat.compute_scale_amax if rule == "floor" else least_scale_that_clips_nothing(info)
    codes, values = [], []
    for block in x.astype(np.float64):
        scale = choose(info.etype.emax, block)
        codes.append(list(gfloat.encode_block(info, scale, block / scale)))
        values.append(list(gfloat.decode_block(info, codes[-1])))

    results = [oracle.quantize_blocks(x, format, scale_rule=rule)]
    for backend in ("cpu", "opencl"):
        results.append(fastops.quantize_blocks(x, format, scale_rule=rule, backend=backend))
    for b in results:
        stored = np.concatenate([codes_of(b.scales), codes_of(oracle.elements_of(b))], axis=1)
        assert_same_bits(stored, np.uint8(codes))
    assert np.array_equal(oracle.dequantize_blocks(results[0]), values)
    for backend in ("cpu", "opencl"):
        assert np.array_equal(fastops.dequantize_blocks(results[1], backend=backend), values)


@pytest.mark.opencl
@pytest.mark.parametrize("rule", oracle.RULES)
@pytest.mark.parametrize("size", [1, 2.0**-140, 1e-33, 8e37])
def test_nvfp4_equals_its_definition(size, rule):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 16)) * 2.0 ** -rng.uniform(0, 22, (30, 1)) * size
    x = x.astype(np.float32).ravel()[:-5]
    elements, scales, tensor_scale = oracle.nvfp4_exactly(x, rule)
    results = [oracle.quantize_blocks(x, "nvfp4", scale_rule=rule)]
    for backend in ("cpu", "opencl"):
        results.append(fastops.quantize_blocks(x, "nvfp4", scale_rule=rule, backend=backend))
    for b in results:
        assert float(b.tensor_scale) == tensor_scale
        assert oracle.E4M3.values(b.scales) == scales
        assert oracle.ELEMENTS["nvfp4"].values(oracle.elements_of(b)) == elements
