"""Version 1 of the stored layout. Files hold these bytes, so the literals must never change."""

import pickle

import numpy as np
import pytest

import fastops
from fastops import BlockQuantized
from tests.blocks.support import assert_same_blocks
from tests.oracle import quantization as oracle
from tests.support import assert_matches, assert_same_bits, refused

# Each row is a full block, then a block of one. Row 1 is row 0 times -1/4.
# The format: the first four values and the last; the bytes of each row of data; the scales.
STORED = {
    "mxfp8_e4m3": (
        [448, -1, 2**-9, 1.125, 6],
        ["7e b8 01 39" + " 00" * 28 + " 7c", "fe 38 81 b9" + " 00" * 28 + " fc"],
        "7f 79 7d 77",
    ),
    "mxfp8_e5m2": (
        [57344, -1, 2**-16, 1.25, 6],
        ["7b bc 01 3d" + " 00" * 28 + " 7a", "fb 3c 81 bd" + " 00" * 28 + " fa"],
        "7f 72 7d 70",
    ),
    "mxfp6_e2m3": (
        [7.5, -1, 0.125, 1.125, 12],
        ["1f 28 01 09" + " 00" * 28 + " 1c", "3f 08 21 29" + " 00" * 28 + " 3c"],
        "7f 80 7d 7e",
    ),
    "mxfp6_e3m2": (
        [28, -1, 0.0625, 1.25, 6],
        ["1f 2c 01 0d" + " 00" * 28 + " 1e", "3f 0c 21 2d" + " 00" * 28 + " 3e"],
        "7f 7d 7d 7b",
    ),
    "mxfp4": (
        [6, -1, 0.5, 1.5, 16],
        ["a7 31" + " 00" * 14 + " 06", "2f b9" + " 00" * 14 + " 0e"],
        "7f 81 7d 7f",
    ),
    "mxint8": (
        [127 / 64, -1, 1 / 64, 0.5, 6],
        ["7f c0 01 20" + " 00" * 28 + " 60", "81 40 ff e0" + " 00" * 28 + " a0"],
        "7f 81 7d 7f",
    ),
    "nvfp4": (
        [1344, -224, 112, 336, 9],
        ["a7 31" + " 00" * 6 + " 07", "2f b9" + " 00" * 6 + " 0f"],
        "7e 44 6e 34",
    ),
}
NVFP4_TENSOR_SCALE = "00 00 00 3f"


def values_of(format):
    x = np.zeros((2, oracle.block_size_of(format) + 1), np.float32)
    x[:, [0, 1, 2, 3, -1]] = np.outer([1, -0.25], STORED[format][0])
    return x


def parts_of(format):
    _, rows, scales = STORED[format]
    tensor_scale = np.frombuffer(bytes.fromhex(NVFP4_TENSOR_SCALE), "<f4").reshape(())
    return {
        "data": np.frombuffer(bytes.fromhex(" ".join(rows)), np.uint8).reshape(2, -1),
        "scales": np.frombuffer(bytes.fromhex(scales), np.uint8).reshape(2, 2),
        "tensor_scale": tensor_scale if format == "nvfp4" else None,
        "shape": values_of(format).shape,
        "format": format,
    }


@pytest.mark.parametrize("format", oracle.BLOCK_FORMATS)
def test_stored_bytes_decode(format):
    b = BlockQuantized(**parts_of(format))
    assert_same_blocks(b, oracle.quantize_blocks(values_of(format), format))
    assert_same_bits(fastops.dequantize_blocks(b), values_of(format))


@pytest.mark.parametrize("format", oracle.BLOCK_FORMATS)
def test_the_same_bytes_are_written(format):
    b = fastops.quantize_blocks(values_of(format), format)
    assert [row.tobytes().hex(" ") for row in b.data] == STORED[format][1]
    assert b.scales.tobytes().hex(" ") == STORED[format][2]
    if format == "nvfp4":
        assert b.tensor_scale.astype("<f4").tobytes().hex(" ") == NVFP4_TENSOR_SCALE


@pytest.mark.parametrize("format", oracle.BLOCK_FORMATS)
def test_through_npz(format, tmp_path):
    b = fastops.quantize_blocks(values_of(format), format)
    extra = {} if b.tensor_scale is None else {"tensor_scale": b.tensor_scale}
    # NumPy writes a header for float8_e5m2 that it cannot read.
    data = b.data.view(np.uint8) if format == "mxfp8_e5m2" else b.data
    np.savez(tmp_path / "b", data=data, scales=b.scales, shape=b.shape, format=b.format, **extra)
    with np.load(tmp_path / "b.npz") as file:
        loaded = BlockQuantized(
            file["data"], file["scales"], file.get("tensor_scale"), file["shape"], file["format"]
        )
    assert_same_blocks(loaded, b)


def test_through_pickle():
    b = BlockQuantized(**parts_of("nvfp4"))
    assert_same_blocks(pickle.loads(pickle.dumps(b)), b)


def test_memory_mapped_data_is_not_copied(tmp_path):
    parts = parts_of("mxfp8_e4m3")
    np.save(tmp_path / "data", parts["data"])
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
    b = BlockQuantized(**parts | {"data": mapped})
    assert np.shares_memory(b.data, mapped)
    assert_same_bits(fastops.dequantize_blocks(b), values_of("mxfp8_e4m3"))


@pytest.mark.opencl
@pytest.mark.parametrize("format", ["mxfp8_e4m3", "nvfp4"])
def test_stored_bytes_decode_on_a_device(format):
    parts = parts_of(format)
    parts |= {name: fastops.to_device(parts[name]) for name in ("data", "scales")}
    back = fastops.dequantize_blocks(BlockQuantized(**parts))
    assert back.queue == parts["data"].queue
    assert_same_bits(fastops.to_host(back), values_of(format))


@pytest.mark.opencl
@pytest.mark.parametrize("format", ["mxfp8_e4m3", "nvfp4"])
def test_blocks_move_to_a_device_and_back(format):
    b = BlockQuantized(**parts_of(format))
    there = fastops.to_device(b)
    decoded = fastops.dequantize_blocks(there)
    assert decoded.queue == there.data.queue == there.scales.queue
    assert_same_bits(fastops.to_host(decoded), values_of(format))
    back = fastops.to_host(there)
    assert_same_blocks(back, b)
    assert {type(back.data), type(back.scales)} == {np.ndarray}
    assert type(back.tensor_scale) is type(b.tensor_scale)


def test_a_scale_byte_of_ff_is_nan():
    parts = parts_of("mxfp4") | {"scales": np.full((2, 2), 0xFF, np.uint8)}
    back = fastops.dequantize_blocks(BlockQuantized(**parts))
    assert_matches(back, np.full((2, 33), np.nan, np.float32))


@pytest.mark.parametrize(
    ("builtin", "format", "change", "words"),
    [
        (ValueError, "mxfp4", {"data": np.zeros((2, 33), "u1")}, ["data", "(2, 33)", "(2, 17)"]),
        (ValueError, "mxint8", {"data": np.zeros(66, "i1")}, ["data", "(66,)", "(2, 33)"]),
        (ValueError, "mxfp4", {"scales": np.zeros((2, 1), "u1")}, ["scales", "(2, 1)", "(2, 2)"]),
        (ValueError, "mxfp4", {"shape": (2, 99)}, ["(2, 50)"]),
        (ValueError, "mxfp4", {"shape": (2, -33)}, ["-33"]),
        (ValueError, "mxfp4", {"shape": ()}, ["axis"]),
        (TypeError, "mxfp4", {"shape": (2, 33.5)}, ["33.5"]),
        (ValueError, "mxfp4", {"format": "fp4"}, ["fp4", "mxfp4"]),
        (ValueError, "mxfp4", {"tensor_scale": np.float32(2)}, ["tensor_scale"]),
        (ValueError, "nvfp4", {"tensor_scale": None}, ["tensor_scale"]),
        (ValueError, "nvfp4", {"tensor_scale": np.ones(2, "f4")}, ["tensor_scale", "(2,)"]),
        (TypeError, "mxfp4", {"scales": np.ones((2, 2), "f4")}, ["float32", "float8_e8m0fnu"]),
        (TypeError, "nvfp4", {"scales": np.ones((2, 2), "float8_e8m0fnu")}, ["float8_e4m3fn"]),
        (TypeError, "mxfp8_e4m3", {"data": np.ones((2, 33), "float8_e5m2")}, ["float8_e4m3fn"]),
        (TypeError, "mxfp8_e4m3", {"data": np.zeros((2, 33), "V2")}, ["V2"]),
    ],
)
def test_parts_that_do_not_fit_are_refused(builtin, format, change, words):
    with refused(builtin, "BlockQuantized", *words):
        BlockQuantized(**parts_of(format) | change)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_a_tensor_scale_must_be_finite_and_positive(bad):
    with refused(ValueError, "BlockQuantized", "tensor_scale", "finite", "positive"):
        BlockQuantized(**parts_of("nvfp4") | {"tensor_scale": np.array(bad, np.float32)})


def test_the_spare_bits_of_stored_bytes_are_ignored():
    for format, place, spare in [("mxfp6_e2m3", np.s_[:], 0xC0), ("mxfp4", np.s_[:, -1], 0xF0)]:
        data = parts_of(format)["data"].copy()
        data[place] |= spare
        b = BlockQuantized(**parts_of(format) | {"data": data})
        assert_same_bits(fastops.dequantize_blocks(b), values_of(format))
