"""The layout planner, against NumPy's iterator and against listing every element's offset."""

import math

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fastops
from fastops._dispatch import plans
from tests.support import Layout, broadcastable_to, layouts, shapes


def loops_of(function, *args, **options):
    return plans._request(function, args, options).schedule().loops


def offsets(shape, strides, start=0):
    indexes = np.indices(shape).reshape(len(shape), math.prod(shape))
    return start + np.array(strides, np.int64) @ indexes


def visited(loops):
    """For each element that the loops compute, its offset in each array, in order of slot."""
    return sorted(
        row
        for loop in loops
        for row in zip(
            *(offsets(loop.shape, a.strides, a.offset).tolist() for a in sorted(loop.accesses)),
            strict=True,
        )
    )


@st.composite
def operands(draw):
    shape = draw(shapes(max_size=2000))
    every = (shape, draw(broadcastable_to(shape)), shape)
    return [
        Layout(**vars(draw(layouts(len(own)))) | {"swapped": False}).place(np.zeros(own, np.int16))
        for own in every
    ]


@settings(max_examples=150)
@given(operands())
def test_loops_visit_each_element_once(arrays):
    shape = arrays[0].shape
    columns = (offsets(shape, np.broadcast_to(x, shape).strides).tolist() for x in arrays)
    assert visited(loops_of(fastops.add, *arrays)) == sorted(zip(*columns, strict=True))


@settings(max_examples=100)
@given(operands())
def test_no_more_axes_are_left_than_by_numpys_iterator(arrays):
    assume(arrays[0].size > 1)
    (loop,) = loops_of(fastops.add, *arrays)
    assert len(loop.shape) <= np.nditer(arrays, order="K").itviews[0].ndim
    written = loop.accesses[-1].strides
    assert list(written) == sorted(written, reverse=True) and written[-1] > 0


@settings(max_examples=100)
@given(operands(), st.integers(64, 2000), st.integers(16, 500))
def test_pieces_cover_their_loop_within_the_limits(arrays, max_bytes, max_count):
    loops = loops_of(fastops.add, *arrays)
    pieces = [piece for loop in loops for piece in loop.pieces(max_bytes, max_count)]
    assert visited(pieces) == visited(loops)
    for piece in pieces:
        assert math.prod(piece.shape) <= max_count
        assert all(high - low <= max_bytes for low, high in map(piece.span, range(3)))


def test_gapless_arrays_in_any_order_and_direction_are_one_loop():
    x, out = (np.zeros((3, 4, 5, 6), np.int16).transpose(2, 0, 3, 1)[::-1] for _ in range(2))
    (loop,) = loops_of(fastops.add, x, x, out)
    assert loop.shape == (x.size,)
    assert {access.strides for access in loop.accesses} == {(2,)}
