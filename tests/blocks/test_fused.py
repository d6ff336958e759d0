"""Blocks and packed integers inside fused functions."""

import dask.array as da
import numpy as np
import pytest

import fastops
from fastops import dequantize_blocks, pack, quantize_blocks, unpack
from tests.support import assert_same_bits, refused

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def parts_of(result):
    if isinstance(result, fastops.BlockQuantized):
        return list(result._arrays())
    return [part for x in result for part in parts_of(x)] if type(result) is tuple else [result]


def check(function, *args, kernels=None, backend="cpu"):
    """The fused function must give the bits of its steps, each run on its own."""
    with fastops.config(backend="cpu"):
        expected = function(*args)
    fused = fastops.fuse(function, strict=True)
    with fastops.config(backend=backend):
        found = fused(*args)
        if kernels is not None:
            assert len(fastops.explain(fused, *args).kernels) == kernels
    assert type(found) is type(expected)
    for ours, theirs in zip(parts_of(found), parts_of(expected), strict=True):
        assert_same_bits(np.asarray(ours), np.asarray(theirs))
    return found


def product(b, v):
    return fastops.sum(dequantize_blocks(b) * v, -1)


@pytest.mark.parametrize(
    ("format", "length"),
    [
        ("q4_k", 1536),
        ("q8_0", 96),
        ("mxfp4", 1280),
        ("nvfp4", 48),
        ("mxfp6_e3m2", 128),
        ("nf4", 192),
        ("iq2_xs", 512),
    ],
)
def test_a_product_with_a_vector_is_one_kernel(format, length, backend):
    x = normal(21, length)
    x[3, 5] = np.nan
    check(product, quantize_blocks(x, format), normal(length), kernels=1, backend=backend)


@pytest.mark.parametrize(
    ("format", "length", "dtype"),
    [
        ("q5_1", 160, "float64"),
        ("q6_k", 768, "bfloat16"),
        ("iq4_nl", 64, "int8"),
        ("mxfp8_e4m3", 96, "float32"),
        ("mxint8", 1024, "float16"),
    ],
)
def test_vectors_of_any_type_multiply_many_rows_or_few(format, length, dtype):
    """With many rows, the CPU reorders the vector's lanes once for all of them."""
    x, v = normal(150, length), fastops.cast(9 * normal(length), dtype)

    def product_and_peak(b, v):
        terms = fastops.multiply(dequantize_blocks(b), v)
        return fastops.sum(terms, -1), fastops.max(terms, -1)

    for rows in (150, 3):
        check(product_and_peak, quantize_blocks(x[:rows], format), v, kernels=1)


def softmax(b):
    w = dequantize_blocks(b)
    e = fastops.exp(w - fastops.max(w, -1, keepdims=True))
    return e / fastops.sum(e, -1, keepdims=True)


W, V = normal(40, 256), normal(256)
# Each function of blocks of `W`, and its kernels.
DECODING = {
    "elementwise": (lambda b: dequantize_blocks(b) * V + W, 1),
    "narrow": (lambda b: dequantize_blocks(b, "bfloat16") + W[:, :1], 1),
    "two results": (lambda b: (dequantize_blocks(b) * 2, dequantize_blocks(b) > V), 1),
    "several passes over a row": (softmax, 1),
    "a batch of vectors": (lambda b: product(b, W[:3, None]), 1),
    "a vector with gaps": (lambda b: product(b, np.repeat(V, 2)[::2]), None),
    "a transposed factor": (lambda b: product(b, np.asfortranarray(W)), None),
    "the whole error": (lambda b: fastops.sum(fastops.abs(dequantize_blocks(b) - W)), 2),
    "the whole maximum": (lambda b: fastops.max(dequantize_blocks(b)), 2),
    "by blocks": (lambda b: fastops.max(dequantize_blocks(b).reshape(40, 4, 64), -1), 2),
    "down the columns": (lambda b: fastops.sum(dequantize_blocks(b), 0), 2),
    "a slice": (lambda b: dequantize_blocks(b)[1:, 3::2] + 1, 2),
    "transposed": (lambda b: dequantize_blocks(b).T * 2, None),
    "a scan": (lambda b: fastops.cumsum(dequantize_blocks(b), -1), None),
    "encoded again": (lambda b: quantize_blocks(dequantize_blocks(b), "mxint8"), 2),
}


@pytest.mark.parametrize("format", ["q4_0", pytest.param("mxfp4", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", DECODING)
def test_decoding_among_other_steps(name, format):
    function, kernels = DECODING[name]
    check(function, quantize_blocks(W, format), kernels=kernels)


@pytest.mark.opencl
@pytest.mark.parametrize("name", ["elementwise", "several passes over a row", "the whole error"])
def test_decoding_among_other_steps_on_a_device(name):
    check(DECODING[name][0], quantize_blocks(W, "q4_k"), backend="opencl")


def test_two_formats_in_one_kernel():
    def difference(a, b):
        return fastops.sum(dequantize_blocks(a) - dequantize_blocks(b), -1)

    check(difference, quantize_blocks(W, "q6_k"), quantize_blocks(W, "nvfp4"), kernels=1)


def test_one_long_row_is_reduced_in_runs():
    x = normal(5 * 8192 + 96)
    check(product, quantize_blocks(x, "q8_0"), x, kernels=3)


def test_blocks_along_the_first_axis_multiply_a_vector_from_the_left():
    def from_the_left(b, v):
        return fastops.sum(dequantize_blocks(b) * v[:, None], 0)

    check(from_the_left, quantize_blocks(W.T, "q8_0", axis=0), V)
    columns = fastops.BlockQuantized(
        quantize_blocks(W, "q8_0").data.T, None, None, W.T.shape, "q8_0"
    )
    check(from_the_left, columns, V, kernels=1)


def test_short_blocks_and_codes_with_gaps_are_decoded_first():
    check(product, quantize_blocks(W[:, :75], "mxfp4"), V[:75], kernels=2)
    data = np.asfortranarray(quantize_blocks(W, "q8_0").data)
    check(product, fastops.BlockQuantized(data, None, None, W.shape, "q8_0"), V)


@pytest.mark.parametrize(
    ("format", "kernels"), [("mxfp4", 1), ("mxfp6_e2m3", 1), ("q8_0", 1), ("nvfp4", 3)]
)
def test_a_chain_ends_in_blocks(format, kernels, backend):
    def scaled(x, v, by_row, number):
        return quantize_blocks(x * v + by_row * number, format)

    x = fastops.cast(W, "bfloat16")
    b = check(scaled, x, V, W[:, :1], 0.3, kernels=kernels, backend=backend)
    assert (b.shape, b.format) == (W.shape, format)


def normalized(x):
    return x / fastops.sqrt(fastops.mean(x * x, -1, keepdims=True))


ENCODING = {
    "after a reduction": (lambda x: quantize_blocks(normalized(x), "mxfp8_e4m3"), 2),
    "a short last block": (lambda x: quantize_blocks(x[:, :75] + 9, "mxfp4"), 2),
    "a number in a short block": (lambda x: quantize_blocks(x[:, :75], "nvfp4"), 3),
    "elements with gaps": (lambda x: quantize_blocks(x[:, ::2] + 1, "q4_0"), 2),
    "another axis": (lambda x: quantize_blocks(x.T + 1, "mxfp4", axis=0), 1),
    "importance": (lambda x: quantize_blocks(x + 1, "mxfp4", importance=x[0] * x[0]), 1),
    "a tensor scale": (lambda x: quantize_blocks(x + 1, "nvfp4", tensor_scale=x[0, :1] ** 2), None),
    "stochastic": (lambda x: quantize_blocks(x + 1, "mxfp4", rounding="stochastic", seed=2), None),
    "only the scales": (lambda x: quantize_blocks(x + 1, "mxfp4").scales, 1),
    "and back": (lambda x: dequantize_blocks(quantize_blocks(x + 1, "q4_0")) - x, 2),
    "a round trip": (lambda x: fastops.fake_quantize(x * 3, "mxfp4"), 1),
    "no rows": (lambda x: quantize_blocks(x[:0] + 1, "nvfp4"), None),
    "a mask": (lambda x: pack(x > V), 1),
    "rows that share bytes": (lambda x: pack(x[:, :5] > 0), 2),
    "one row with a short end": (lambda x: pack(fastops.cast(x[0, :7] + 3, "int4")), 2),
    "affine codes": (lambda x: pack(fastops.quantize(x, "int4", 0.5)), 1),
}


@pytest.mark.parametrize("name", ENCODING)
def test_encoding_among_other_steps(name):
    function, kernels = ENCODING[name]
    check(function, W, kernels=kernels)


@pytest.mark.parametrize("dtype", ["int4", "uint2", "bool", "float4_e2m1fn"])
def test_unpacking_fuses(dtype, backend):
    def weighted(data, v):
        return fastops.sum(fastops.cast(unpack(data, dtype, W.shape), np.float32) * v, -1)

    check(weighted, pack(fastops.cast(np.rint(2 * W), dtype)), V, kernels=1, backend=backend)


def test_unpacking_computed_bytes_and_odd_rows():
    data = RNG.integers(0, 256, (3, 6), np.uint8)
    check(lambda data: fastops.cast(unpack(data ^ 0x88, "int4", (5, 7)), np.int32) + 1, data)


def test_each_call_reads_and_returns_its_own_blocks():
    """A fused function soon skips its recording, and must then still see other blocks."""
    held = {}
    functions = [
        product,
        lambda b, v: product(held["blocks"], v),
        lambda b, v: quantize_blocks(dequantize_blocks(b) * v, "mxfp4"),
    ]
    for function in functions:
        fused = fastops.fuse(function)
        for rows, format in [*[(4, "mxfp4")] * 4, (2, "mxfp4"), (0, "mxfp4"), (4, "q8_0")]:
            b = held["blocks"] = quantize_blocks(normal(rows, 256), format)
            found, expected = fused(b, V), function(b, V)
            assert found.shape == expected.shape
            for ours, theirs in zip(parts_of(found), parts_of(expected), strict=True):
                assert_same_bits(ours, theirs)


def test_dask_arrays_stay_lazy():
    fused = fastops.fuse(lambda x, v: product(quantize_blocks(x * 2, "q8_0"), v))
    assert_same_bits(fused(da.from_array(W, (16, 256)), V).compute(), fused(W, V))


def test_importance_is_still_checked():
    fused = fastops.fuse(lambda x, w: quantize_blocks(x + 1, "mxfp4", importance=w))
    with refused(ValueError, "importance", "0 or more"):
        fused(W, V)
