"""A launch that was prepared for one shape serves others, and gives their own results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.support import assert_same_bits, broadcastable_to, layouts, refused, shapes

X = np.random.default_rng(0).standard_normal(200_000, np.float32)


@pytest.fixture
def place(backend):
    with fastops.config(backend=backend, threads=2):
        yield fastops.to_device if backend == "opencl" else np.asarray


def matrices(count, multiple=1):
    rng = np.random.default_rng(1)
    for rows, columns in rng.integers(2, 60, (count, 2)).tolist():
        yield X[: rows * columns * multiple].reshape(rows, -1)


def test_clips_of_many_lengths_share_a_few_launches(place, prepared):
    scaled = fastops.fuse(lambda x, gain: x.astype(np.float32) * gain)
    samples = (X * 1000).astype(np.int16)
    whole = place(samples)
    for length in range(2, 160_000, 997):
        result = fastops.to_host(scaled(whole[:length], 0.25))
        assert_same_bits(result, samples[:length].astype(np.float32) / 4)
    assert 1 <= len(prepared) <= 5


def test_slices_at_many_offsets_share_a_few_launches(place, prepared):
    whole = place(X)
    for start in range(100):
        assert_same_bits(fastops.to_host(fastops.negative(whole[start:999])), -X[start:999])
    assert len(prepared) <= 3


def test_rows_of_many_lengths_share_a_few_launches(place, prepared):
    for x in matrices(200):
        assert_same_bits(fastops.to_host(fastops.add(place(x), place(x[0]))), x + x[0])
    assert len(prepared) <= 12


def test_quantization_of_many_shapes_shares_a_few_launches(prepared):
    for x in matrices(100, 32):
        scale = np.abs(x[:, 0]) + 1
        q = fastops.quantize(x, np.int8, scale, axis=0, backend="cpu")
        assert_same_bits(q, np.rint(x / scale[:, None]).astype(np.int8))
        blocks = fastops.quantize_blocks(x, "mxfp8_e4m3", backend="cpu")
        assert blocks.shape == x.shape and {*map(type, blocks.shape)} == {int}
        assert blocks.scales.shape == (len(x), x.shape[1] // 32)
    assert len(prepared) <= 30


def test_shapes_that_do_not_fit_are_refused_after_ones_that_do(place):
    a, out = place(X[:12].reshape(3, 4)), place(np.zeros((3, 4), np.float32))
    for _ in range(2):
        fastops.add(a, a[0], out=out)
    with refused(ValueError, "do not broadcast"):
        fastops.add(a, place(X[:5]), out=out)
    with refused(ValueError, "out has shape"):
        fastops.add(a, a[0], out=out[:2])


def test_a_size_past_int64_is_refused_after_ordinary_ones():
    def outer(length):
        row = np.broadcast_to(np.int8(1), (length,))
        return fastops.add(row[:, None], row, backend="cpu")

    assert outer(40).tolist() == [[2] * 40] * 40
    with refused(ValueError, "too large"):
        outer(2**32)


@settings(max_examples=60)
@given(st.data())
def test_any_layout_after_others_of_its_kind(data):
    """Each layout meets the launches of all earlier examples, and of its neighbours in size."""
    shape = data.draw(shapes(max_dims=3, max_size=3000))
    other = data.draw(broadcastable_to(shape))
    places = [data.draw(layouts(len(own))).place for own in (shape, other, shape)]
    for more in (0, 1, 2, 16, 0):
        a, b = (np.resize(X[more:], [n + more * (n > 1) for n in own]) for own in (shape, other))
        x, y, out = (place(z) for place, z in zip(places, (a, b, a * 0), strict=True))
        result = fastops.subtract(x, y, backend="cpu")
        assert_same_bits(result, a - b)
        fastops.subtract(x, y, out=out, backend="cpu")
        assert_same_bits(out.astype(np.float32), a - b)
