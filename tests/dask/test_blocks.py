"""Block formats and searched scales on dask arrays give the bytes of one whole call."""

import dask
import dask.array as da
import numpy as np
import pytest

import fastops
from tests.quantization.samples import heavy_tailed, importance
from tests.support import assert_same_bits, refused

X = heavy_tailed(10, 768)
X[:3] = 0  # a chunk of zeros must not set NVFP4's tensor scale


@pytest.mark.parametrize(
    ("format", "columns", "options"),
    [
        ("q4_k", 768, {"importance": importance()}),
        ("q4_0", 768, {}),
        ("nf4", 768, {}),
        ("mxfp8_e4m3", 761, {}),
        ("nvfp4", 761, {}),
        ("nvfp4", 768, {"tensor_scale": 0.001}),
        ("q4_0", 0, {}),
    ],
)
def test_both_ways(format, columns, options):
    x = X[:, :columns]
    expected = fastops.quantize_blocks(x, format, **options)
    lazy = fastops.quantize_blocks(da.from_array(x, (3, 100)), format, **options)
    assert isinstance(lazy.data, da.Array)
    (b,) = dask.compute(lazy)
    for part, want in zip(b._arrays(), expected._arrays(), strict=True):
        assert_same_bits(part, want)
    values = fastops.dequantize_blocks(expected)
    assert_same_bits(fastops.dequantize_blocks(lazy).compute(), values)
    # As from a file: the chunks of the data split blocks, and the scales are in memory.
    stored = fastops.BlockQuantized(
        da.from_array(b.data, (4, 50)), b.scales, b.tensor_scale, x.shape, format
    )
    restored = fastops.dequantize_blocks(stored)
    assert restored.shape == x.shape
    assert_same_bits(restored.compute(), values)


@pytest.mark.parametrize("grouping", [{"axis": 0}, {"block_size": 64}])
def test_searched_scales(grouping):
    for options in ({"scale_rule": "search"}, {"importance": importance()}):
        lazy, _ = fastops.choose_scale(da.from_array(X, (3, 100)), "int4", **grouping, **options)
        assert_same_bits(lazy.compute(), fastops.choose_scale(X, "int4", **grouping, **options)[0])


def test_errors_come_at_once():
    lazy = da.from_array(X, (3, 100))
    with refused(ValueError, "whole blocks"):
        fastops.quantize_blocks(lazy[:, 1:], "q4_0")
    with refused(ValueError, "importance", "-1"):
        fastops.quantize_blocks(lazy, "q4_0", importance=-np.ones(768))
    with refused(TypeError, "importance", "compute it"):
        fastops.quantize_blocks(X, "q4_0", importance=lazy[0])
    with refused(ValueError, "compute_chunk_sizes"):
        fastops.quantize_blocks(lazy[lazy[:, 0] > 0], "q4_0")
