"""The GGUF formats and NF4 for any shape, layout, type and place, and what they refuse."""

import hashlib
import pickle

import numpy as np
import pytest

import fastops
from tests.opencl.support import altered
from tests.quantization.samples import heavy_tailed, importance
from tests.support import Layout, assert_same_bits, refused, run_python, writes_only_to

X = heavy_tailed(21, 768)
LAYOUTS = {
    "transposed": Layout((1, 0), (1, 1)),
    "reversed rows": Layout((0, 1), (-1, 1)),
    "strided": Layout((0, 1), (1, -2)),
    "padded and unaligned": Layout((0, 1), (1, 1), padding=5, offset=1),
    "swapped": Layout((0, 1), (1, 1), swapped=True),
}


def rebuilt(b, data):
    return fastops.BlockQuantized(data, b.scales, None, b.shape, b.format)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("format", ["q4_0", "q4_k", "nf4"])
def test_any_layout(format, layout):
    b = fastops.quantize_blocks(X, format)
    assert_same_bits(fastops.quantize_blocks(layout.place(X), format).data, b.data)
    out = layout.place(np.zeros_like(X))
    with writes_only_to(out):
        fastops.dequantize_blocks(rebuilt(b, layout.place(b.data)), out=out)
    assert np.array_equal(out, fastops.dequantize_blocks(b))


@pytest.mark.parametrize("columns", [32, 96, 576])
@pytest.mark.parametrize("weighted", [False, True])
def test_many_short_rows_of_a_wider_array(columns, weighted):
    x = np.tile(X, (3200, 1))[: 70000 * 32 // columns, :columns]
    weights = importance(columns) if weighted else None
    rows = [fastops.quantize_blocks(row, "q4_0", importance=weights).data for row in x[:21]]
    data = fastops.quantize_blocks(x, "q4_0", importance=weights).data
    assert_same_bits(data, np.resize(np.array(rows), data.shape))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "float8_e4m3fn", "int8"])
def test_any_type_counts_as_its_float32(dtype):
    x = (X * 100).astype(dtype)
    expected = fastops.quantize_blocks(x.astype(np.float32), "q4_0")
    assert_same_bits(fastops.quantize_blocks(x, "q4_0").data, expected.data)


@pytest.mark.parametrize("shape", [(0, 256), (3, 0), (256,), (1,) * 62 + (2, 256)], ids=len)
def test_empty_arrays_and_all_ranks(shape):
    x = np.resize(X, shape)
    assert fastops.validate(fastops.quantize_blocks, x, "q4_k")
    b = fastops.quantize_blocks(x, "q4_k")
    assert b.data.shape == (*shape[:-1], shape[-1] // 256 * 144)
    assert (b.scales, b.tensor_scale, b.shape) == (None, None, shape)
    assert np.allclose(fastops.dequantize_blocks(b), x, atol=0.02)


@pytest.mark.opencl
def test_device_arrays_stay_there():
    on_host = fastops.quantize_blocks(X[1:, 256:], "q5_0")
    b = fastops.quantize_blocks(fastops.to_device(X)[1:, 256:], "q5_0")
    y = fastops.dequantize_blocks(b)
    assert not isinstance(b.data, np.ndarray)
    assert_same_bits(fastops.to_host(b).data, on_host.data)
    assert_same_bits(fastops.to_host(y), fastops.dequantize_blocks(on_host))


@pytest.mark.opencl
@pytest.mark.parametrize("format", ["q4_0", "q6_k"])
def test_arrays_larger_than_a_buffer(format):
    with altered(max_buffer=20_000, shares_memory=False):
        b = fastops.quantize_blocks(X, format, backend="opencl")
        y = fastops.dequantize_blocks(b, backend="opencl")
    assert_same_bits(b.data, fastops.quantize_blocks(X, format, backend="cpu").data)
    assert_same_bits(y, fastops.dequantize_blocks(b, backend="cpu"))


@pytest.mark.parametrize("format", ["q4_0", "mxfp4"])
def test_many_shapes_share_a_few_launches(format, prepared):
    for rows, blocks in np.ndindex(12, 12):
        x = X[: rows + 2, : 32 * (blocks + 2)].copy()
        b = fastops.quantize_blocks(x, format, backend="cpu")
        assert np.allclose(fastops.dequantize_blocks(b, backend="cpu"), x, rtol=0.3, atol=0.03)
    assert len(prepared) <= 12


def digest():
    found = hashlib.sha256()
    for format in ("iq4_xs", "nf4"):
        b = fastops.quantize_blocks(X, format, backend="cpu")
        found.update(b.data)
        found.update(fastops.dequantize_blocks(b, "float16", backend="cpu"))
    return found.hexdigest()


def test_a_cpu_without_special_instructions_gives_the_same_bytes():
    script = f"from {__name__} import digest; print(digest())"
    assert run_python("-c", script, FASTOPS_PORTABLE="1").strip() == digest()


def test_plans_and_pickles():
    weights = importance()
    b = fastops.plan(fastops.quantize_blocks, X, "q4_k", importance=weights)(X, weights)
    assert_same_bits(b.data, fastops.quantize_blocks(X, "q4_k", importance=weights).data)
    again = pickle.loads(pickle.dumps(b))
    assert_same_bits(
        fastops.plan(fastops.dequantize_blocks, b)(again), fastops.dequantize_blocks(b)
    )


@pytest.mark.parametrize(
    ("format", "columns", "options", "words"),
    [
        ("q8_0", 48, {}, ["blocks of 32", "48", "pad it to 64"]),
        ("q4_k", 576, {}, ["blocks of 256", "pad it to 768", "q5_0"]),
        ("nf4", 96, {}, ["blocks of 64", "96"]),
        ("q4_k", 256, {"scale_rule": "round_up"}, ["round_up", "search"]),
    ],
)
def test_refusals(format, columns, options, words):
    x = X[:, :columns]
    with refused(ValueError, "quantize_blocks", *words):
        fastops.quantize_blocks(x, format, **options)
    assert words[0] in fastops.validate(fastops.quantize_blocks, x, format, **options).reason


def test_stored_parts_are_checked():
    data = np.zeros((2, 18), np.uint8)
    with refused(ValueError, "scales must be None"):
        fastops.BlockQuantized(data, data, None, (2, 32), "q4_0")
    with refused(ValueError, "(2, 18)", "(2, 20)"):
        fastops.BlockQuantized(data, None, None, (2, 32), "q4_1")
    with refused(TypeError, "scales must be an array"):
        fastops.BlockQuantized(np.zeros(32, np.uint8), None, None, (64,), "nf4")
