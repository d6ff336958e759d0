"""Geometry that only GPUs get, such as tiles. Any OpenCL device can play the GPU."""

import numpy as np
import pytest

import fastops
from fastops._backends.opencl import tuner
from fastops._backends.opencl.geometry import Tuning
from tests.opencl.support import altered
from tests.support import Layout, assert_same_bits, writes_only_to

pytestmark = pytest.mark.opencl


@fastops.fuse
def shifted(x, row):
    return (x + row).astype(np.float16)


def test_a_gpu_takes_a_program_of_structs_alone():
    x = np.linspace(-1, 1, 64, dtype=np.float32)
    with altered(is_cpu=False, is_pocl_cpu=False):
        blocks = fastops.quantize_blocks(x, "q8_0", backend="opencl")
    assert_same_bits(blocks.data, fastops.quantize_blocks(x, "q8_0", backend="cpu").data)


@pytest.mark.parametrize("tuning", [None, Tuning(4, 2, 32)], ids=["default", "part of a tile"])
@pytest.mark.parametrize(
    ("shapes", "order"),
    [([(128, 64), (33, 160)], (1, 0)), ([(70, 3, 45), (131, 2, 33)], (2, 1, 0))],
    ids=["whole rows", "padded rows"],
)
def test_transposed_inputs(shapes, order, tuning, monkeypatch):
    if tuning:
        monkeypatch.setattr(tuner, "default_tuning", lambda loop, device: tuning)
    random, ones = np.random.default_rng(0), (1,) * len(order)
    with altered(is_cpu=False, is_pocl_cpu=False):
        for shape in shapes:
            x = Layout(order, ones).place(random.standard_normal(shape, np.float32))
            row = random.standard_normal(shape[-1], np.float32)
            out = Layout(tuple(sorted(order)), ones).place(np.zeros(shape, np.float16))
            plan = fastops.plan(shifted, x, row, out=out, backend="opencl")
            assert "position_in_tiles(LAYOUT_SPACE" in plan.source
            with writes_only_to(out):
                plan(x, row, out=out)
            assert_same_bits(out, (x + row).astype(np.float16))


@pytest.mark.parametrize(
    "scale_of",
    [
        lambda x: abs(x).max(-1, keepdims=True) / 448,
        lambda x: fastops.choose_scale(x, np.int8, axis=0)[0][:, None],
    ],
    ids=["with a number", "with a rare branch"],
)
def test_a_row_shares_one_division_by_its_scale(scale_of):
    fused = fastops.fuse(lambda x: x / scale_of(x))
    x = np.random.default_rng(0).standard_normal((8, 256), np.float32)
    with altered(is_cpu=False, is_pocl_cpu=False) as device:
        if not device.exact_division:
            pytest.skip("this driver's division is not correctly rounded")
        plan = fastops.plan(fused, x, backend="opencl")
        assert "= divide_all(" in plan.source
        assert_same_bits(plan(x), fused(x, backend="cpu"))


def test_a_shared_division_is_exact_for_zeros_and_extremes():
    fused = fastops.fuse(lambda x, d: x / d.max(-1, keepdims=True))
    sizes = np.float32([0, 1e-44, 1e-38, 2.0**-61, 2.0**-59, 1e-9, 0.3, 7, 1e11, 2.0**59, 3e38])
    values = np.concatenate([sizes, -sizes])
    noise = np.random.default_rng(0).uniform(0.5, 1, (22, 22, 64)).astype(np.float32)
    x, d = values[:, None, None] * noise, values[:, None] * noise[..., :1].repeat(64, -1)
    with altered(is_cpu=False, is_pocl_cpu=False), np.errstate(all="ignore"):
        found, expected = fused(x, d, backend="opencl"), x / d[..., :1]
    assert_same_bits(found, np.where(np.isnan(expected), np.float32("nan"), expected))


def test_the_magnitude_of_a_byte_ignores_the_bits_beside_it():
    """NVIDIA's compiler has got this wrong, for a byte that it cuts from a word."""
    fused = fastops.fuse(lambda x: abs(x.astype(np.int8)).view(np.uint8).astype(np.int64))
    x = np.arange(1 << 16, dtype=np.int32)
    assert_same_bits(fused(x, backend="opencl"), fused.__wrapped__(x))
