"""`axis`, `rounding` and `seed` in `quantize_blocks`."""

import io
import pickle

import dask
import dask.array as da
import numpy as np
import pytest

import fastops
from tests.oracle import arrays
from tests.oracle import quantization as oracle
from tests.support import assert_same_bits, refused


def sample(*shape):
    return np.random.default_rng(0).standard_t(4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("format", "shape", "axis"),
    [
        ("mxfp4", (45, 7), 0),
        ("nvfp4", (3, 40, 5), -2),
        ("q4_0", (64, 3, 2), 0),
        ("nf4", (2, 64), 1),
    ],
)
def test_another_axis_gives_the_blocks_of_the_last_moved_there(format, shape, axis, backend):
    x = sample(*shape)
    b = fastops.quantize_blocks(x, format, axis=axis, backend=backend)
    moved = fastops.quantize_blocks(np.moveaxis(x, axis, -1).copy(), format)
    assert (b.shape, b.axis) == (shape, axis % len(shape) - len(shape))
    for ours, theirs in zip(b._arrays(), moved._arrays(), strict=True):
        assert ours.flags.c_contiguous
        assert_same_bits(ours, np.moveaxis(theirs, -1, axis) if theirs.ndim else theirs)
    expected = np.moveaxis(fastops.dequantize_blocks(moved), -1, axis)
    assert_same_bits(fastops.dequantize_blocks(b, backend=backend), expected)


def test_importance_runs_along_the_axis():
    x, weights = sample(64, 64), np.geomspace(1, 1e4, 64, dtype=np.float32)
    b = fastops.quantize_blocks(x, "nvfp4", axis=0, importance=weights)
    assert_same_bits(b.scales, fastops.quantize_blocks(x.T, "nvfp4", importance=weights).scales.T)


def test_the_axis_survives_pickling_and_saving():
    b = fastops.quantize_blocks(sample(32, 32), "q8_0", axis=0)
    file = io.BytesIO()
    np.savez(file, data=b.data, shape=b.shape, format=b.format)
    file.seek(0)
    saved = fastops.BlockQuantized(**np.load(file), scales=None, tensor_scale=None)
    for copy in (saved, pickle.loads(pickle.dumps(b)), fastops.to_host(b)):
        assert_same_bits(fastops.dequantize_blocks(copy), fastops.dequantize_blocks(b))


def test_an_axis_of_a_dask_array():
    x = sample(71, 6, 4)
    lazy = fastops.quantize_blocks(da.from_array(x, (20, 4, 3)), "nvfp4", axis=0)
    expected = fastops.dequantize_blocks(fastops.quantize_blocks(x, "nvfp4", axis=0))
    assert_same_bits(fastops.dequantize_blocks(lazy).compute(), expected)
    assert_same_bits(fastops.dequantize_blocks(*dask.compute(lazy)), expected)


def test_a_plan_refuses_blocks_along_another_axis():
    x = sample(32, 32)
    plan = fastops.plan(fastops.dequantize_blocks, fastops.quantize_blocks(x, "q8_0"))
    with refused(ValueError, "axis -2", "axis -1"):
        plan(fastops.quantize_blocks(x, "q8_0", axis=0))


def steps_of(b):
    """The value of one unit of each element."""
    steps = b.scales.astype(np.float64) * oracle.unit_of(b.format)
    if b.format == "nvfp4":
        steps = b.scales.astype(np.float32) * b.tensor_scale
    return oracle.spread(steps, b.shape, -1, oracle.block_size_of(b.format))


@pytest.mark.parametrize(
    ("format", "dtype", "rounding"),
    [
        ("mxfp4", "bfloat16", "floor"),
        ("mxfp8_e4m3", "float32", "ceil"),
        ("mxfp6_e3m2", "float32", "nearest_away"),
        ("mxint8", "float32", "floor"),
        ("nvfp4", "float32", "toward_zero"),
        ("nvfp4", "float32", "ceil"),
    ],
)
def test_rounding_changes_the_elements_and_not_the_scales(format, dtype, rounding, backend):
    x = np.round(sample(20, 75) * 64) / 64
    x[0, :3] = 1e30, 1e-30, -1e-30  # the small ones underflow when they are scaled
    x[1:] *= 1e29
    x = fastops.cast(x, dtype)
    b = fastops.quantize_blocks(x, format, rounding=rounding, backend=backend)
    assert_same_bits(b.scales, oracle.quantize_blocks(x, format).scales)
    ratio = x.astype(np.float64) / steps_of(b)
    if format == "nvfp4":  # which divides in float32
        ratio = np.where(np.abs(ratio) < 1e-30, ratio, ratio.astype(np.float32))
    expected = arrays.cast(ratio, oracle.ELEMENTS[format], saturate=True, rounding=rounding)
    assert np.array_equal(oracle.elements_of(b), expected)


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_stochastic_rounding_is_unbiased_and_follows_its_seed(format, backend):
    row = np.linspace(-6, 6, 32, dtype=np.float32)
    x = np.tile(row, (4000, 1))

    def restored(x, seed, backend=backend):
        b = fastops.quantize_blocks(x, format, rounding="stochastic", seed=seed, backend=backend)
        return fastops.dequantize_blocks(b)

    y = restored(x, 7)
    assert np.abs(y.mean(0) - row).max() < 0.06  # rounding to the nearest misses by up to 1
    assert np.abs(y - x).max() < 2
    assert_same_bits(restored(np.asfortranarray(x), 7, "cpu"), y)
    assert not np.array_equal(restored(x, 8), y)
    assert not np.array_equal(restored(x, None), restored(x, None))


@pytest.mark.parametrize(
    ("format", "options", "error", "words"),
    [
        ("mxfp4", {"axis": 2}, np.exceptions.AxisError, ["axis 2", "2 axes"]),
        ("mxfp4", {"axis": None}, TypeError, ["axis", "None"]),
        ("mxfp4", {"axis": [0]}, TypeError, ["axis", "[0]"]),
        ("q4_0", {"axis": 0}, ValueError, ["whole blocks", "3 elements"]),
        ("mxfp4", {"rounding": "up"}, ValueError, ["rounding", "'up'"]),
        ("q4_0", {"rounding": "stochastic"}, ValueError, ["q4_0", "stochastic", "nvfp4"]),
        ("mxfp4", {"rounding": "stochastic", "seed": 1.5}, TypeError, ["seed", "1.5"]),
    ],
)
def test_bad_options(format, options, error, words):
    with refused(error, "quantize_blocks", *words):
        fastops.quantize_blocks(sample(3, 32), format, **options)
