"""Block formats for any shape and layout, on devices, and through plan and validate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import Spec
from tests.blocks.support import assert_same_blocks, check
from tests.oracle import quantization as oracle
from tests.support import Layout, assert_same_bits, kinds, layouts, refused, shapes

# Whole bytes, packed, and packed under a tensor scale.
FORMATS = ["mxfp8_e4m3", "mxfp4", "nvfp4"]


def normal(shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) * 2.0 ** rng.integers(-3, 4, shape)).astype(np.float32)


def check_round_trip(x, format, backend):
    b = check(x, format, backend)
    assert_same_bits(fastops.dequantize_blocks(b, backend=backend), oracle.dequantize_blocks(b))


def check_lengths(lengths, format, backend):
    for length in lengths:
        # The gaps hold a huge value, which a read past the row would turn into the scale.
        x = np.full((3, length + 32), 1e30, np.float32)[:, :length]
        x[...] = normal(x.shape)
        check_round_trip(x, format, backend)
        check_round_trip(x.copy(), format, backend)


@pytest.mark.parametrize("format", FORMATS)
def test_the_last_block_may_be_short(format, backend):
    check_lengths([34, 47, 63, 67, 1027], format, backend)


@pytest.mark.parametrize("format", FORMATS)
def test_every_short_length_on_the_cpu(format):
    check_lengths(range(1, 67), format, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("format", oracle.BLOCK_FORMATS)
def test_every_short_length(format, backend):
    check_lengths(range(1, 131), format, backend)


def check_any_layout(data, backend):
    shape = data.draw(shapes(max_size=5000).filter(len))
    format = data.draw(st.sampled_from(FORMATS))
    b = check(data.draw(layouts(len(shape))).place(normal(shape)), format, backend)
    stored = (data.draw(layouts(len(shape))).place(array) for array in (b.data, b.scales))
    moved = fastops.BlockQuantized(*stored, b.tensor_scale, shape, format)
    assert_same_bits(fastops.dequantize_blocks(moved, backend=backend), oracle.dequantize_blocks(b))


@settings(max_examples=25)
@given(st.data())
def test_any_layout(data):
    check_any_layout(data, "cpu")


@pytest.mark.full
@settings(max_examples=200)
@given(data=st.data())
def test_many_more_layouts(data, backend):
    check_any_layout(data, backend)


@pytest.mark.parametrize(
    "layout",
    [Layout((2, 1, 0), (1, 1, 1)), Layout((1, 0, 2), (2, 1, -3), offset=1, swapped=True)],
    ids=["fortran", "scattered"],
)
def test_unusual_layouts(layout, backend):
    check(layout.place(normal((3, 5, 71))), "nvfp4", backend)


def test_broadcast_input():
    for shape in [(70,), (3, 1)]:
        check(np.broadcast_to(normal(shape), (3, 70)), "mxfp4", "cpu")


@pytest.mark.parametrize("shape", [(0,), (0, 40), (3, 0), (2, 0, 5)])
@pytest.mark.parametrize("format", FORMATS)
def test_empty(format, shape, backend):
    check_round_trip(normal(shape), format, backend)


@pytest.mark.parametrize(
    ("format", "shape"),
    [("mxfp8_e4m3", (2**20 + 5,)), ("mxfp4", (517, 2051)), ("nvfp4", (512, 2048))],
)
def test_large(format, shape, backend):
    x = normal(shape)
    x.flat[-1] = 1000
    check_round_trip(x, format, backend)


@pytest.mark.opencl
@pytest.mark.parametrize("format", FORMATS)
def test_device_arrays_stay_on_the_device(format):
    x = normal((9, 71))
    on_device = fastops.to_device(x)
    for part in (np.s_[:], np.s_[2:, 5:38]):
        with fastops.profile() as profile:
            b = fastops.quantize_blocks(on_device[part], format)
            back = fastops.dequantize_blocks(b)
        assert "transfer" not in kinds(profile)
        assert b.data.queue == b.scales.queue == back.queue == on_device.queue
        want = oracle.quantize_blocks(x[part], format)
        assert_same_blocks(b, want)
        assert_same_bits(fastops.to_host(back), oracle.dequantize_blocks(want))


@pytest.mark.parametrize("format", ["mxfp8_e4m3", "mxfp4"])
def test_mx_is_one_kernel_each_way(format, backend):
    with fastops.profile() as profile:
        b = fastops.quantize_blocks(normal((9, 64)), format, backend=backend)
        fastops.dequantize_blocks(b, backend=backend)
    assert [e.backend for e in profile.events if e.kind == "kernel"] == [backend] * 2


@pytest.mark.parametrize("format", FORMATS)
def test_plans(format, backend):
    spec = Spec((9, 71), np.float32)
    assert fastops.validate(fastops.quantize_blocks, spec, format)
    encode = fastops.plan(fastops.quantize_blocks, spec, format, backend=backend)
    decode = fastops.plan(fastops.dequantize_blocks, encode(normal(spec.shape)), backend=backend)
    assert decode.results == (spec,)
    # A smaller tensor after a larger one: nothing may be left over from the last run.
    inputs = [normal(spec.shape, 1), normal(spec.shape, 2) / 100]
    with fastops.profile() as profile:
        results = [encode(x) for x in inputs]
        for x, b in zip(inputs, results, strict=True):
            assert_same_blocks(b, oracle.quantize_blocks(x, format))
            assert_same_bits(decode(b), oracle.dequantize_blocks(b))
    assert "compile" not in kinds(profile)
    with refused(ValueError, "(9, 71)"):
        encode(normal((9, 72)))


def test_a_plan_refuses_blocks_that_only_look_alike():
    decode = fastops.plan(fastops.dequantize_blocks, fastops.quantize_blocks(normal(71), "mxfp4"))
    with refused(ValueError, "72", "odd length"):
        decode(fastops.quantize_blocks(normal(72), "mxfp4"))


@pytest.mark.parametrize(
    ("builtin", "x", "options", "words"),
    [
        (ValueError, np.ones(32), {"format": "mxfp5"}, ["mxfp5", "mxfp4", "nvfp4"]),
        (ValueError, np.ones(32), {"scale_rule": "ceil"}, ["ceil", "floor", "round_up"]),
        (ValueError, np.ones(32), {"backend": "cuda"}, ["cuda"]),
        (ValueError, np.ones(()), {}, ["axis"]),
        (TypeError, np.ones(32, np.complex64), {}, ["complex64"]),
        (TypeError, np.ma.ones(32), {}, ["mask"]),
    ],
)
def test_refusals(builtin, x, options, words):
    options = {"format": "mxfp4", **options}
    with refused(builtin, "quantize_blocks", *words):
        fastops.quantize_blocks(x, **options)
    assert words[0] in fastops.validate(fastops.quantize_blocks, x, **options).reason


def test_decoding_takes_blocks_and_gives_floats():
    b = fastops.quantize_blocks(normal(32), "mxfp4")
    with refused(TypeError, "dequantize_blocks", "BlockQuantized"):
        fastops.dequantize_blocks(b.data)
    with refused(TypeError, "dequantize_blocks", "int8"):
        fastops.dequantize_blocks(b, "int8")
    assert fastops.validate(fastops.dequantize_blocks, b)
    assert not fastops.validate(fastops.dequantize_blocks, b, "int8")
