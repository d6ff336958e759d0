"""Layouts at the sizes where the CPU path changes to other copy loops, threads and stores."""

import ctypes
import itertools
import mmap
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops._backends.cpu import staging, tiling
from fastops._backends.cpu.runtime import records
from fastops._backends.opencl import geometry
from fastops._ir.loop import Access, Loop
from fastops._ir.program import copy_of_bytes
from tests.support import Layout, broadcastable_to, writes_only_to

SIZES = [np.uint8, np.uint16, np.uint32, np.uint64]
STREAMED = max(tiling._STREAM_BYTES, tiling._ZEN_CACHE_BYTES)
C2, F2 = Layout((0, 1), (1, 1)), Layout((1, 0), (1, 1))
NCHW, NHWC = Layout((0, 1, 2, 3), (1,) * 4), Layout((0, 2, 3, 1), (1,) * 4)

# A shape, and two layouts to move it between, both ways.
MOVES = {
    "transposed": ((515, 263), C2, F2),
    "transposed, powers of two": ((512, 256), C2, F2),
    "transposed, thin": ((9001, 9), C2, F2),
    "transposed, thinner": ((14_001, 5), C2, F2),
    "transposed, with a short axis": (
        (2, 3001, 11),
        Layout((0, 1, 2), (1,) * 3),
        Layout((2, 1, 0), (1,) * 3),
    ),
    "transposed and reversed": ((301, 263), C2, Layout((1, 0), (-1, -1), offset=1)),
    "reversed": ((70_001,), Layout((0,), (1,)), Layout((0,), (-1,))),
    "every other": ((70_001,), Layout((0,), (1,)), Layout((0,), (2,))),
    "far apart": ((70_001,), Layout((0,), (-3,)), Layout((0,), (11,))),
    "RGB in RGBA": ((30_001, 3), C2, Layout((0, 1), (1, 1), padding=1)),
    "RGB to BGR": ((30_001, 3), C2, Layout((0, 1), (1, -1))),
    "short rows": ((7001, 13), C2, Layout((0, 1), (-1, 1), padding=5)),
    "long rows with tails": ((131, 777), C2, Layout((0, 1), (1, 1), padding=5, offset=3)),
    "mirrored pixels": ((131, 177, 3), Layout((0, 1, 2), (1,) * 3), Layout((0, 1, 2), (1, -1, 1))),
    "few rows of pixels": ((9, 5, 500, 3), NCHW, Layout((0, 1, 2, 3), (1, 2, -1, 1), padding=2)),
    "small matrices": ((2001, 7, 5), Layout((0, 1, 2), (1,) * 3), Layout((0, 2, 1), (1,) * 3)),
    "17 of 32": ((4001, 17), C2, Layout((0, 1), (1, 1), padding=15)),
    "three channels": ((2, 3, 101, 131), NCHW, NHWC),
    "many channels": ((2, 70, 23, 29), NCHW, NHWC),
}


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def check_move(x, source, target, backend):
    out = target.place(np.zeros_like(x))
    with writes_only_to(out):
        fastops.invert(source.place(x), out=out, backend=backend)
    assert np.array_equal(out, ~x)


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize(("shape", "first", "second"), MOVES.values(), ids=MOVES)
def test_cpu_copy_loops(shape, first, second, dtype):
    x = numbers(shape, dtype)
    assert x.size >= staging.LARGE
    for threads, source, target in ((1, first, second), (5, second, first)):
        with fastops.config(threads=threads):
            check_move(x, source, target, "cpu")


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize(("shape", "first", "second"), MOVES.values(), ids=MOVES)
def test_cpu_copy_loops_of_smaller_arrays(shape, first, second, dtype):
    x = numbers([n // 5 if n == max(shape) else n for n in shape], dtype)
    assert staging.SMALL < x.size < staging.LARGE
    check_move(x, first, second, "cpu")
    check_move(x, second, first, "cpu")


def test_a_transposed_axis_that_is_short_does_not_make_tiny_tiles():
    for length, rows in ((2, 9001), (200, 200)):
        source, out = np.ones((3, 9001, length), np.uint8).T, np.ones((length, 9001, 3), np.uint8)
        accesses = Access(0, 0, source.strides), Access(1, 0, out.strides)
        arranged = staging.arrange(Loop(copy_of_bytes(), out.shape, accesses), 64, 0)
        assert arranged.loop.shape[-2:] == (rows, 3)


@pytest.mark.opencl
@pytest.mark.parametrize(("shape", "first", "second"), MOVES.values(), ids=MOVES)
def test_opencl(shape, first, second):
    check_move(numbers(shape, np.uint16), second, first, "opencl")


def before_a_forbidden_page(x):
    """A copy of `x`, past whose end any read crashes."""
    length = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, length + mmap.PAGESIZE), np.uint8)
    page = ctypes.c_void_p(memory.ctypes.data + length)
    assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 0) == 0
    copy = memory[length - x.nbytes : length].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_kernels_read_a_channel_and_nothing_past_it(channels, dtype):
    for shape in [(65_537,), (70_002,), (131, 777)]:
        x = before_a_forbidden_page(numbers((*shape, channels), dtype))[..., 1:, -1]
        y = numbers(x.shape, dtype)
        expected = x ^ y
        assert np.array_equal(fastops.bitwise_xor(x, y, backend="cpu"), expected)
        fastops.bitwise_xor(x, y, out=y, backend="cpu")  # in place, tails are staged
        assert np.array_equal(y, expected)
        fastops.bitwise_xor(x, y, out=x, backend="cpu")
        assert np.array_equal(x, numbers(x.shape, dtype))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_kernels_widen_a_channel_of_bytes_and_read_nothing_past_it(channels, dtype):
    for shape in [(65_537,), (131, 777)]:
        x = before_a_forbidden_page(numbers((*shape, channels), np.uint8))[..., -1]
        assert np.array_equal(fastops.cast(x, dtype, backend="cpu"), x.astype(dtype))
        both = fastops.fuse(lambda x: x.astype(dtype) + (x >> 3))  # widened, and also not
        assert np.array_equal(both(x, backend="cpu"), both.__wrapped__(x))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", SIZES)
def test_short_rows_are_read_and_nothing_past_them(dtype):
    for columns in (3, 9, 17, 24, 33, 70):
        x = before_a_forbidden_page(numbers((staging.LARGE // columns + 5, columns + 1), dtype))
        x, column = x[:, 1:], numbers((len(x), 1), dtype)
        expected = x ^ column
        assert np.array_equal(fastops.bitwise_xor(x, column, backend="cpu"), expected)
        with writes_only_to(x := Layout((0, 1), (1, 1), padding=3).place(x)):
            fastops.bitwise_xor(x, column, out=x, backend="cpu")  # no lane may be computed twice
        assert np.array_equal(x, expected)


@pytest.mark.parametrize(
    ("shape", "other"),
    [((211, 157, 3), (3,)), ((211, 157, 3), (211, 1, 1)), ((9001, 13), (9001, 1))],
)
def test_broadcasts_over_short_rows(shape, other, backend):
    x, y = numbers(shape, np.uint8), numbers(other, np.uint32)
    assert np.array_equal(fastops.add(x, y, backend=backend), x + y)


@pytest.mark.parametrize(
    ("columns", "source", "target"),
    [
        (2048, C2, C2),
        (2047, C2, Layout((0, 1), (1, 1), offset=16)),
        (2047, C2, Layout((0, 1), (1, 1), offset=4)),
        (2044, C2, Layout((0, 1), (1, 1), padding=4)),
        (2047, C2, Layout((0, 1), (1, 1), padding=2)),
        (2048, F2, C2),
        (3, Layout((0, 1), (1, 1), padding=1), C2),
    ],
)
def test_non_temporal_stores(columns, source, target):
    x = numbers((STREAMED // 8 // columns + 3, columns), np.uint32)
    check_move(x, source, target, "cpu")


def test_non_temporal_stores_of_two_widths_and_in_place():
    x = numbers(STREAMED // 8 + 77, np.uint32)
    expected, narrow = ~x, np.zeros(x.size + 1, np.uint8)[1:]
    fastops.fuse(lambda x: (~x, (~x).astype(np.uint8)))(x, out=(x, narrow), backend="cpu")
    assert np.array_equal(x, expected)
    assert np.array_equal(narrow, expected.astype(np.uint8))


@pytest.mark.opencl
@pytest.mark.parametrize("dtype", SIZES)
def test_non_temporal_stores_on_pocl(dtype, pocl):
    x = numbers(geometry.LARGE_BYTES // 4 + 13, np.uint32)
    with fastops.config(backend="opencl", device=pocl, tuning="off"):
        assert fastops.plan(fastops.cast, x, dtype).source.count("STREAM(") > 1
        for offset, cut in [(0, 0), (1, 0), (8, 13), (16, 13), (56, 1), (120, 12)]:
            part = x[cut:]
            out = Layout((0,), (1,), offset=offset).place(np.zeros(part.shape, dtype))
            with writes_only_to(out):
                fastops.cast(part, dtype, out=out)
            assert np.array_equal(out, part.astype(dtype))


@fastops.fuse
def two_widths(x, y):
    return x + y, x.astype(np.uint8)


@settings(max_examples=150)
@given(st.data())
def test_the_paths_for_large_arrays_at_every_alignment(data):
    """Forced at small sizes, so that many cases are affordable, and each CPU's choice is tried."""
    columns = data.draw(st.sampled_from([1, 4, 8, 17])) * records.LONG_RUN
    shape = (data.draw(st.sampled_from([1, 2, 9])), columns + data.draw(st.integers(-70, 70)))
    x = numbers(shape, np.uint32)
    y = numbers(data.draw(broadcastable_to(shape)), np.uint8)

    def placed(array):
        padding = data.draw(st.sampled_from([0, 1, -shape[1] % 64]))
        offset = data.draw(st.sampled_from([0, 1, 4, 16, 60]))
        return Layout((0, 1), (1, 1), padding, offset).place(array)

    source, narrow = placed(x), placed(np.zeros(shape, np.uint8))
    wide = source if data.draw(st.booleans()) else placed(np.zeros_like(x))
    ways = data.draw(st.sampled_from([1, 4, 8]))
    # Settings that no other test has keep these launches apart from theirs.
    with (
        mock.patch.object(tiling, "ways_of", lambda loop, threads: ways),
        fastops.config(threads=data.draw(st.sampled_from([1, 3])), recycle=12_345 + ways),
        writes_only_to(wide),
        writes_only_to(narrow),
    ):
        two_widths(source, y, out=(wide, narrow), backend="cpu")
    assert np.array_equal(wide, x + y)
    assert np.array_equal(narrow, x.astype(np.uint8))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("format", ["q4_k", "q8_0", "mxfp4"])
def test_a_decoder_streams_to_any_address(format, dtype):
    x = np.random.default_rng(0).standard_normal((9, 2304), np.float32)
    blocks = fastops.quantize_blocks(x, format, backend="cpu")
    expected = fastops.dequantize_blocks(blocks, dtype, backend="cpu")
    with mock.patch.object(tiling, "ways_of", lambda *_: 8), fastops.config(recycle=12_345):
        for padding, offset in itertools.product((0, 1, 8), (0, 4, 16, 48)):
            out = Layout((0, 1), (1, 1), padding, offset).place(np.zeros_like(expected))
            with writes_only_to(out):
                fastops.dequantize_blocks(blocks, dtype, out=out, backend="cpu")
            assert out.tobytes() == expected.tobytes()
