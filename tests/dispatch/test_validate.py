"""`validate` accepts exactly the calls that run, and does no work."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import Spec
from tests.oracle import operators

X = np.ones((2, 3), np.float32)


@fastops.fuse(strict=True)
def shift_and_add(a, b):
    return fastops.add(fastops.left_shift(a, 1), b)


def rarely(usual, unusual):
    return st.integers(0, 7).flatmap(lambda n: st.sampled_from(unusual) if n == 7 else usual)


DTYPES = st.sampled_from(["float32", "uint8", "int4", "bfloat16", "bool", "int64"])
SHAPES = rarely(st.sampled_from([(2, 3), (3,), ()]), [(2,), (0, 3), (4, 1, 1)])
ARRAYS = st.builds(np.ones, SHAPES, DTYPES)
NUMBERS = st.sampled_from([1, -1, 300, 2**70, 0.5, True, np.float16(2)])
OPERANDS = rarely(
    ARRAYS | ARRAYS | NUMBERS, [None, "x", 1j, [1, [2]], np.ma.ones(3), X.astype("c8")]
)
OUTS = rarely(
    st.none() | st.builds(np.ones, st.just((2, 3)), DTYPES), [[0], np.broadcast_to(X, (2, 3))]
)
TARGETS = rarely(DTYPES, ["complex64", "nothing"])


@st.composite
def calls(draw):
    name = draw(st.sampled_from([*operators.EXACT, *operators.APPROXIMATE, *["cast", "fused"] * 8]))
    options = {"out": draw(OUTS)}
    if name == "fused":
        return shift_and_add, [draw(OPERANDS), draw(OPERANDS)], options
    if name in ["cast", *operators.SATURATING]:
        options["saturate"] = draw(st.booleans())
    if name == "cast":
        name = draw(st.sampled_from(["cast", "cast_up", "cast_down"]))
        options["rounding"] = draw(rarely(st.sampled_from([None, "floor"]), ["up", 1]))
        return getattr(fastops, name), [draw(OPERANDS), draw(TARGETS)], options
    options["dtype"] = draw(st.none() | st.none() | TARGETS)
    return getattr(fastops, name), [draw(OPERANDS) for _ in range(operators.arity(name))], options


def check_agreement(call, backend):
    function, operands, options = call
    before = np.array(options["out"])
    status = fastops.validate(function, *operands, **options, backend=backend)
    assert np.array_equal(options["out"], before)
    try:
        function(*operands, **options, backend=backend)
    except fastops.FastopsError as error:
        assert isinstance(error, TypeError | ValueError | OverflowError)
        assert (bool(status), status.reason) == (False, str(error))
        assert np.array_equal(options["out"], before)
    else:
        assert status, status.reason


@settings(max_examples=200)
@given(call=calls())
def test_validate_and_the_call_agree(call):
    check_agreement(call, "cpu")


@pytest.mark.opencl
@settings(max_examples=20)
@given(call=calls())
def test_they_agree_on_opencl(call):
    check_agreement(call, "opencl")


@pytest.mark.full
@settings(max_examples=2000)
@given(call=calls())
def test_they_agree_on_many_calls(backend, call):
    check_agreement(call, backend)


def test_a_status_is_true_or_false_with_a_reason():
    good = fastops.validate(fastops.add, Spec((2, 3), "f4"), Spec((3,), "f4"))
    bad = fastops.validate(fastops.add, Spec((2, 3), "f4"), Spec((2,), "f4"))
    assert isinstance(good, fastops.Status)
    assert (bool(good), bool(bad)) == (True, False)
    assert all(word in bad.reason for word in ["add", "(2, 3)", "(2,)"])


@pytest.mark.parametrize(
    ("function", "operands", "options"),
    [
        (fastops.add, [X], {}),
        (fastops.add, [X, X, None, None], {}),
        (fastops.add, [X, X], {"colour": "red"}),
        (fastops.add, [X, X], {"backend": "cuda"}),
        (fastops.minimum, [X, X], {"saturate": True}),
        (fastops.cast, [X], {}),
        (shift_and_add, [X], {}),
        (fastops.fuse(lambda x: x if x else -x), [X], {}),
        (fastops.fuse(lambda x: x.no_such_attribute), [X], {}),
        (fastops.fuse(lambda x, n: x * (1 / n)), [X, 0], {}),
        (np.add, [X, X], {}),
        (None, [], {}),
    ],
)
def test_validate_raises_nothing(function, operands, options):
    status = fastops.validate(function, *operands, **options)
    assert not status
    assert status.reason


def test_validate_compiles_and_allocates_nothing(backend):
    # No other test builds this kernel.
    fused = fastops.fuse(lambda a, b: fastops.cast(a * b, fastops.float6_e2m3fn))
    a, b = np.ones((4096, 1), ">i2"), np.ones((4096, 4096), np.float32).T
    fastops.validate(fastops.add, X, X, backend=backend)
    tracemalloc.start()
    with fastops.profile() as profile:
        assert fastops.validate(fused, a, b, backend=backend)
        assert fastops.validate(fastops.add, b, b[::-1], out=b, backend=backend)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert not profile.events
    assert peak < b.size / 16
