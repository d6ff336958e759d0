"""`pack` and `unpack`."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import fastops
from fastops import Spec
from tests.oracle import quantization as oracle
from tests.oracle import samples
from tests.support import Layout, assert_same_bits, layouts, refused, shapes

# Version 1 of the stored layout. Files hold these bytes, so the literals must never change.
STORED = {
    "int4": ([1, -2, 7], "e1 07"),
    "uint4": ([1, 14, 15, 0], "e1 0f"),
    "float4_e2m1fn": ([0.5, -6, 1.5], "f1 03"),
    "int2": ([1, -2, -1, 0, -1], "39 03"),
    "uint2": ([0, 1, 2, 3, 2], "e4 02"),
    "int1": ([-1, 0, 0, -1, 0, 0, 0, 0, 0, -1], "09 02"),
    "uint1": ([1, 1, 0, 0, 0, 0, 0, 1, 1], "83 01"),
    "bool": ([0, 1, 1, 1, 0, 0, 1, 0, 1], "4e 01"),
}


def check(x, backend):
    data = fastops.pack(x, backend=backend)
    assert_same_bits(data, oracle.pack(x))
    assert_same_bits(fastops.unpack(data, x.dtype, x.shape, backend=backend), x)


@pytest.mark.parametrize("dtype", STORED)
def test_stored_bytes(dtype, backend):
    values, stored = STORED[dtype]
    x, data = np.array(values).astype(dtype), np.frombuffer(bytes.fromhex(stored), np.uint8)
    assert_same_bits(fastops.pack(x, backend=backend), data)
    assert_same_bits(fastops.unpack(data, dtype, x.shape, backend=backend), x)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float4_e2m1fn", "int2", "uint2"])
def test_the_bytes_are_onnxs(dtype):
    x = samples.random_codes(dtype, (7, 33))
    assert fastops.pack(x).tobytes() == numpy_helper.from_array(x).raw_data


@pytest.mark.parametrize("dtype", STORED)
def test_every_length(dtype, backend):
    for length in [*range(18), 63, 64, 65, 127, 128, 129, 1023, 1024, 1025]:
        check(samples.random_codes(dtype, length, length), backend)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (3, 5), (517, 2051)])
@pytest.mark.parametrize("dtype", ["int4", "bool"])
def test_rows_are_not_padded(dtype, shape, backend):
    check(samples.random_codes(dtype, shape), backend)


@settings(max_examples=40)
@given(st.data())
def test_any_layout(data):
    shape = data.draw(shapes(max_size=5000))
    x = samples.random_codes(data.draw(st.sampled_from(["int4", "uint2", "bool"])), shape)
    check(data.draw(layouts(len(shape))).place(x), "cpu")
    packed = data.draw(layouts(1)).place(oracle.pack(x))
    assert_same_bits(fastops.unpack(packed, x.dtype, shape, backend="cpu"), x)


def test_the_order_is_c_whatever_the_layout(backend):
    check(Layout((1, 0), (1, -3)).place(samples.random_codes("int4", (9, 71))), backend)


def test_stray_bits_do_not_reach_a_neighbour(backend):
    stray = np.uint8([0xF1, 0x02, 0x83, 0x44] * 40)
    want = np.uint8([0x21, 0x43] * 40)
    assert_same_bits(fastops.pack(stray.view("uint4"), backend=backend), want)
    assert_same_bits(fastops.pack(stray.view(bool), backend=backend), np.full(20, 255, np.uint8))


def test_padding_is_ignored(backend):
    x = fastops.unpack(np.uint8([0xE1, 0xF7]), "int4", (3,), backend=backend)
    assert_same_bits(x, np.array([1, -2, 7], "int4"))


@pytest.mark.opencl
def test_device_arrays_stay_on_the_device():
    x = samples.random_codes("int4", (9, 71))
    on_device = fastops.to_device(x)
    for part in (np.s_[:], np.s_[1:], np.s_[1:, 3:8]):
        data = fastops.pack(on_device[part])
        back = fastops.unpack(data, "int4", x[part].shape)
        assert data.queue == back.queue == on_device.queue
        assert_same_bits(fastops.to_host(data), oracle.pack(x[part]))
        assert_same_bits(fastops.to_host(back), x[part])


def test_plans(backend):
    dense, packed = Spec((9, 71), "int4"), Spec((math.ceil(9 * 71 / 2),), "uint8")
    pack = fastops.plan(fastops.pack, dense, backend=backend)
    unpack = fastops.plan(fastops.unpack, packed, "int4", dense.shape, backend=backend)
    assert (pack.results, unpack.results) == ((packed,), (dense,))
    for seed in range(2):
        x = samples.random_codes("int4", dense.shape, seed)
        assert_same_bits(pack(x), oracle.pack(x))
        assert_same_bits(unpack(pack(x)), x)


@pytest.mark.parametrize("dtype", ["int8", "float6_e2m3fn", "float32"])
def test_other_types_are_refused(dtype):
    with refused(TypeError, "pack", dtype, "int4"):
        fastops.pack(np.zeros(4, dtype))
    with refused(TypeError, "unpack", dtype, "int4"):
        fastops.unpack(np.zeros(4, np.uint8), dtype, (4,))
    assert dtype in fastops.validate(fastops.pack, Spec((4,), dtype)).reason


@pytest.mark.parametrize(
    ("builtin", "data", "shape", "words"),
    [
        (ValueError, np.zeros(7, "u1"), (3, 5), ["7", "8"]),
        (ValueError, np.zeros(9, "u1"), (3, 5), ["9", "8"]),
        (ValueError, np.zeros(8, "u1"), (-3, -5), ["-3"]),
        (ValueError, np.zeros(0, "u1"), (2**32, 2**32), []),
        (TypeError, np.zeros(8, "u1"), (3, 5.5), ["5.5"]),
        (TypeError, np.zeros(8, "f4"), (3, 5), ["float32", "uint8"]),
    ],
)
def test_unpack_needs_exactly_the_right_bytes(builtin, data, shape, words):
    with refused(builtin, "unpack", *words):
        fastops.unpack(data, "int4", shape)
    assert not fastops.validate(fastops.unpack, data, "int4", shape)
