"""Casts of any shape and strides, with any tail, into any `out`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import arrays, samples
from tests.oracle.formats import format_of
from tests.support import Layout, assert_matches, layouts, shapes, writes_only_to

# Every item size is read and written.
PAIRS = [("float32", "float16"), ("float8_e4m3fn", "float64"), ("int64", "int4"), ("int16", "f4")]


def check_random_layouts(data, pairs, backend):
    source, target = map(format_of, data.draw(st.sampled_from(pairs)))
    shape = data.draw(shapes())
    values = samples.mixed(source, shape)
    expected = arrays.cast(values, target)
    x = data.draw(layouts(len(shape))).place(values)
    before = x.base.copy()
    if data.draw(st.booleans()):
        assert_matches(fastops.cast(x, target.dtype, backend=backend), expected, values)
    else:
        out = data.draw(layouts(len(shape))).place(np.zeros(shape, target.dtype))
        with writes_only_to(out):
            assert fastops.cast(x, target.dtype, out=out, backend=backend) is out
        assert_matches(out.astype(target.dtype), expected, values)
    assert np.array_equal(x.base, before)


@settings(max_examples=50)
@given(data=st.data())
def test_random_layouts(backend, data):
    check_random_layouts(data, PAIRS[: 2 if backend == "opencl" else None], backend)


@pytest.mark.full
@settings(max_examples=1000)
@given(data=st.data())
def test_many_random_layouts(backend, data):
    check_random_layouts(data, PAIRS, backend)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_every_short_length(source, target, backend):
    values = samples.mixed(source, 1100)
    expected = arrays.cast(values, target)
    for length in [*range(132), 255, 256, 257, 511, 513, 1023, 1024, 1025]:
        start = length % 5
        layout = Layout((0,), (1,), offset=length % 3 * expected.itemsize)
        out = layout.place(np.zeros(length, expected.dtype))
        with writes_only_to(out):
            fastops.cast(values[start : start + length], target, out=out, backend=backend)
        assert_matches(out, expected[start : start + length])


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((2**23 + 37,), Layout((0,), (1,))),
        ((2**21 + 37,), Layout((0,), (-1,))),
        ((2**21 + 37,), Layout((0,), (1,), offset=1, swapped=True)),
        ((1031, 1027), Layout((1, 0), (1, 1))),
        ((3, 400_001), Layout((0, 1), (1, 1), padding=3)),
        ((400_001, 3), Layout((0, 1), (1, 1), padding=1)),
        ((3, 601, 599), Layout((1, 2, 0), (1, 1, 1))),
    ],
    ids=["plain", "reversed", "swapped", "transposed", "long rows", "short rows", "channels"],
)
def test_arrays_large_enough_to_be_shared_among_threads(shape, layout, backend):
    # The period is prime, so no chunk of the work looks like another.
    period = samples.mixed("float32", 10_007)
    x = layout.place(np.resize(period, shape))
    ndim = len(shape)
    out = Layout(tuple(range(ndim)), (1,) * ndim, offset=2).place(np.zeros(shape, np.float16))
    with fastops.config(threads=3), writes_only_to(out):
        fastops.cast(x, np.float16, out=out, backend=backend)
    assert_matches(out, np.resize(arrays.cast(period, np.float16), shape))


@settings(max_examples=60)
@given(data=st.data(), shape=shapes())
def test_the_result_has_the_memory_order_of_astype(data, shape):
    x = data.draw(layouts(len(shape))).place(np.ones(shape, np.float32))
    result, expected = fastops.cast(x, np.float16), x.astype(np.float16)
    # The stride of an axis that is never stepped along means nothing.
    axes = [axis for axis, length in enumerate(shape) if length > 1 and x.size]
    assert [result.strides[axis] for axis in axes] == [expected.strides[axis] for axis in axes]


def test_fortran_order_is_kept(backend):
    x = np.asfortranarray(samples.mixed("float32", (5, 6, 7)))
    result = fastops.cast(x, np.float16, backend=backend)
    assert result.flags.f_contiguous
    assert_matches(result, arrays.cast(x, np.float16))


def test_unusual_arrays(backend, tmp_path):
    values = samples.mixed("float32", 512)
    values.tofile(tmp_path / "values")
    record = np.zeros(512, [("tag", "u1"), ("value", "f4")])
    record["value"] = values
    for x in [
        np.memmap(tmp_path / "values", np.float32, "r"),
        np.frombuffer(values.tobytes(), np.float32),
        record["value"],
        np.broadcast_to(values[0], (40, 50)),
        np.broadcast_to(values[:, None], (512, 9)),
        np.lib.stride_tricks.sliding_window_view(values, 33),
        values.reshape((2,) * 9).T[::-1, :, ::-1],
        values.reshape((1,) * 30 + (2, 256)),
        values[7, ...],
        np.empty((3, 0, 2), np.float32),
    ]:
        assert_matches(fastops.cast(x, np.float16, backend=backend), arrays.cast(x, np.float16))


@settings(max_examples=60)
@given(
    types=st.sampled_from([("f4", "f2"), ("i2", "f4"), ("i4", "f4")]),
    length=st.sampled_from([1, 2, 33, 1000, 300_001]),
    offsets=st.tuples(*[st.sampled_from([0, 0, 2, 4, 8, 64, 400])] * 2),
    steps=st.tuples(*[st.sampled_from([1, 1, 1, -1, 2])] * 2),
)
def test_out_may_overlap_the_input(backend, types, length, offsets, steps):
    buffer = samples.random_codes("uint8", 8 * length + 400)
    x, out = (
        np.ndarray(length * abs(step), dtype, buffer, offset)[::step]
        for dtype, offset, step in zip(types, offsets, steps, strict=True)
    )
    expected = arrays.cast(x, out.dtype)
    fastops.cast(x, out.dtype, out=out, backend=backend)
    assert_matches(out, expected)


def test_a_transpose_in_place(backend):
    x = np.arange(300 * 300, dtype=np.int32).reshape(300, 300)
    expected = x.T.astype(np.float32)
    assert_matches(fastops.cast(x.T, np.float32, out=x.view(np.float32), backend=backend), expected)
