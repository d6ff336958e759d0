"""Broadcasting, strides and overlap in the operators."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import operators, samples
from tests.oracle.formats import FORMATS
from tests.support import (
    assert_matches,
    assert_same_bits,
    broadcastable_to,
    check_operators,
    layouts,
    operands_for,
    refused,
    shapes,
    writes_only_to,
)


@st.composite
def three_operands(draw, formats=FORMATS):
    shape, seed = draw(shapes(max_size=5000)), draw(st.integers(0, 1000))
    first = draw(st.sampled_from(formats))
    types = [first, draw(st.just(first) | st.sampled_from(formats))]
    operands = []
    # Two types at most, since the promotion of three depends on their order.
    for place, fmt in enumerate([*types, draw(st.sampled_from(types))]):
        x = samples.mixed(fmt, draw(broadcastable_to(shape)), seed + 2 * place)
        operands.append(draw(layouts(x.ndim)).place(x))
    return operands


def check_random_call(data, name, backend):
    operands = operands_for(name, *data.draw(three_operands(FORMATS[::-1])))
    assume(operators.is_specified(name, *operands))
    expected = operators.apply(name, *operands)
    function = getattr(fastops, name)
    if data.draw(st.booleans()):
        out = data.draw(layouts(expected.ndim)).place(np.zeros_like(expected))
        with writes_only_to(out):
            assert function(*operands, out=out, backend=backend) is out
        result = out.astype(expected.dtype)
    else:
        result = function(*operands, backend=backend)
    assert_matches(result, expected, *operands, note=name)


@settings(max_examples=100)
@given(data=st.data(), name=st.sampled_from(operators.EXACT))
def test_random_calls(data, name):
    check_random_call(data, name, "cpu")


@pytest.mark.parametrize("group", range(4))
@settings(max_examples=3)
@given(operands=three_operands())
def test_every_operator_on_random_operands(backend, group, operands):
    assume(np.broadcast(*operands).size > 1)
    check_operators(operators.EXACT[group::4], operands, backend)


@pytest.mark.full
@pytest.mark.parametrize("name", operators.EXACT)
@settings(max_examples=25)
@given(data=st.data())
def test_many_random_calls(backend, name, data):
    check_random_call(data, name, backend)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((0, 1), (3,)),
        ((), ()),
        ((), (70,)),
        ((67, 130), (130,)),
        ((67, 130), (67, 1)),
        ((67, 1), (1, 130)),
        ((33, 35, 3), (3,)),
        ((33, 35, 4), (33, 1, 4)),
        ((2, 3, 9, 11), (3, 1, 1)),
        ((2, 1) * 5, (1, 3) * 5),
        ((1025, 1023), (1023,)),
        ((1025, 1023), (1025, 1)),
        ((701, 499, 3), (3,)),
    ],
    ids=str,
)
def test_broadcast_shapes(first, second, backend):
    rng = np.random.default_rng(0)
    a, b = rng.random(first, np.float32), rng.random(second, np.float32)
    with fastops.config(threads=3):
        assert_same_bits(fastops.subtract(a, b, backend=backend), a - b)


def test_every_short_inner_axis(backend):
    rng = np.random.default_rng(0)
    for length in [*range(1, 10), 12, 17, 31, 33]:
        a, b = rng.random((211, length), np.float32), rng.random(length, np.float32)
        assert_same_bits(fastops.subtract(a, b, backend=backend), a - b)


def test_operands_broadcast_to_out(backend):
    a, b = np.float32([1, 2, 3]), np.float32([1])
    out = fastops.subtract(a, b, out=np.empty((2, 3), np.float32), backend=backend)
    assert_same_bits(out, np.float32([[0, 1, 2]] * 2))


def test_broadcasting_expands_nothing(backend):
    a, b = np.ones((2048, 1), np.float32), np.ones(2048, np.float32)
    out = fastops.subtract(a, b, backend=backend)
    fastops.subtract(a, b, out=out, backend=backend)
    tracemalloc.start()
    fastops.subtract(a, b, out=out, backend=backend)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < out.nbytes / 50


def test_shapes_that_do_not_broadcast(backend):
    a, out = np.ones((2, 3), np.float32), np.full((2, 3), 7, np.float32)
    with refused(ValueError, "subtract", "(2, 3)", "(2,)"):
        fastops.subtract(a, a[:, 0], out=out, backend=backend)
    with refused(ValueError, "subtract", "(2, 3)", "(3,)"):
        fastops.subtract(a, a, out=out[0], backend=backend)
    assert (out == 7).all()


def test_a_masked_operand_even_after_a_plain_call(backend):
    x = np.float32([1, 2])
    fastops.subtract(x, x, backend=backend)
    for operands in [(np.ma.array(x), x), (x, np.ma.array(x, mask=[0, 1])), (x, np.ma.masked)]:
        with refused(TypeError, "subtract", "mask"):
            fastops.subtract(*operands, backend=backend)


def test_out_one_element_along(backend):
    a = np.ones(100_000, np.float32)
    fastops.add(a[1:], a[:-1], out=a[1:], backend=backend)
    assert a[0] == 1
    assert (a[1:] == 2).all()


VIEWS = {
    "whole": lambda m: m[:-1],
    "a row down": lambda m: m[1:],
    "reversed": lambda m: m[:0:-1, ::-1],
    "transposed": lambda m: m[:-1].T,
    "first row": lambda m: m[0],
    "first column": lambda m: m[:-1, :1],
    "one element": lambda m: m[1, 1, ...],
}


@settings(max_examples=50)
@given(
    side=st.sampled_from([2, 37, 700]),
    inputs=st.tuples(*[st.sampled_from(list(VIEWS))] * 2),
    output=st.sampled_from(list(VIEWS)[:4]),
)
def test_out_may_overlap_either_operand(backend, side, inputs, output):
    memory = np.random.default_rng(0).random((side + 1, side), np.float32)
    expected = memory.copy()
    VIEWS[output](expected)[...] = VIEWS[inputs[0]](memory) - VIEWS[inputs[1]](memory)
    a, b, out = (VIEWS[name](memory) for name in [*inputs, output])
    fastops.subtract(a, b, out=out, backend=backend)
    assert_same_bits(memory, expected)
