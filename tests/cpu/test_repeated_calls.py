"""From its third time on, a kind of call on the CPU is recognised and run by compiled code."""

import gc
import sys
import weakref

import numpy as np
import pytest

import fastops
from tests.support import assert_same_bits, refused

X = np.arange(-500, 500, dtype=np.int32)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with fastops.config(backend="cpu"):
        yield


def repeated(function, *args, **options):
    """The result of a call that follows three like it. It must have taken the shortcut."""
    for _ in range(3):
        function(*args, **options)
    return by_shortcut(function, *args, **options)


def by_shortcut(function, *args, **options):
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        result = function(*args, **options)
    finally:
        sys.setprofile(None)
    assert len(frames) <= 2, frames  # the public function, and `dispatcher.call`
    return result


@pytest.fixture(params=["call", "plan"])
def negate(request):
    return fastops.negative if request.param == "call" else fastops.plan(fastops.negative, X)


def test_new_arrays_of_the_same_layout_are_the_ones_used(negate):
    first = repeated(negate, X)
    assert_same_bits(negate(X + 7), -X - 7)
    assert_same_bits(first, -X)
    out, other = np.zeros_like(X), np.zeros_like(X)
    repeated(negate, X, out=out)
    assert negate(X + 7, out=other) is other
    assert_same_bits(other, -X - 7)
    assert_same_bits(out, -X)


def test_other_lengths_take_the_shortcut_too():
    repeated(fastops.cast, X, np.int8)
    for length in (2, 17, 999):
        assert_same_bits(by_shortcut(fastops.cast, X[:length], np.int8), X[:length].astype(np.int8))


def test_a_plan_refuses_other_lengths():
    plan = fastops.plan(fastops.negative, X)
    repeated(plan, X)
    with refused(ValueError, "(999,)"):
        plan(X[1:])


def test_whatever_differs_is_noticed():
    changes = [
        (X[:-1], np.int8, {}, X[:-1].astype(np.int8)),
        (X[::-1], np.int8, {}, X[::-1].astype(np.int8)),
        (X.view(np.uint32), np.float32, {}, X.view(np.uint32).astype(np.float32)),
        (X.reshape(1, -1), np.int8, {}, X.reshape(1, -1).astype(np.int8)),
        (X.byteswap().view(">i4"), np.int8, {}, X.astype(np.int8)),
        (X, np.uint8, {}, X.astype(np.uint8)),
        (X, np.int8, {"saturate": True}, X.clip(-128, 127).astype(np.int8)),
    ]
    for x, dtype, options, expected in changes:
        repeated(fastops.cast, X, np.int8)
        assert_same_bits(fastops.cast(x, dtype, **options), expected)
    repeated(fastops.cast, X, np.int8)
    with refused(TypeError, "masked"):
        fastops.cast(np.ma.array(X), np.int8)


def test_hazards_are_still_found(negate):
    repeated(negate, X, out=np.empty_like(X))
    memory = np.arange(X.size + 1, dtype=X.dtype)
    assert_same_bits(negate(memory[:-1], out=memory[1:]), -np.arange(X.size, dtype=X.dtype))

    out = repeated(negate, X, out=np.empty_like(X))
    out.flags.writeable = False
    references = sys.getrefcount(out)
    with refused(ValueError, "read-only"):
        negate(X + 1, out=out)
    assert_same_bits(out, -X)
    gc.collect()  # the traceback
    assert sys.getrefcount(out) == references


def test_no_array_is_kept_alive(negate):
    x, out = X.copy(), np.empty_like(X)
    watched = [
        weakref.ref(array) for array in (x, repeated(negate, x, out=out), repeated(negate, x))
    ]
    del x, out
    assert [array() for array in watched] == [None] * 3


def test_a_profile_sees_it(negate):
    repeated(negate, X)
    with fastops.profile() as profile:
        negate(X)
    assert [event.kind for event in profile.events] == ["kernel"]


def test_a_plan_keeps_its_scalars_on_either_side():
    after = fastops.plan(fastops.subtract, X, np.int32(3))
    before = fastops.plan(fastops.subtract, np.int32(3), X)
    assert_same_bits(repeated(after, X), X - 3)
    assert_same_bits(repeated(before, X), 3 - X)
