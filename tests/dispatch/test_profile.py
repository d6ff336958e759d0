"""`profile` records what ran, prints it and saves it."""

import json
import secrets

import numpy as np
import pytest

import fastops
from tests.support import kinds

X = np.ones(100_000, np.float32)


def kernels(profile):
    return [event for event in profile.events if event.kind == "kernel"]


@fastops.fuse
def halve(x):
    return x * 0.5


def test_each_call_is_one_kernel_event(backend):
    with fastops.profile() as profile:
        fastops.cast(X, np.float16, backend=backend)
        fastops.add(X, X.copy(), backend=backend)
        halve(X, backend=backend)
    events = kernels(profile)
    assert [event.bytes for event in events] == [6 * X.size, 12 * X.size, 8 * X.size]
    for event, name in zip(events, ["cast", "add", "halve"], strict=True):
        assert name in event.name
        assert event.backend == backend
        assert event.seconds > 0
    assert set(kinds(profile)) <= {"kernel", "compile", "tune", "transfer"}


def test_a_broadcast_operand_counts_once(backend):
    matrix, row = X.reshape(100, 1000), X[:1000].copy()
    with fastops.profile() as profile:
        fastops.subtract(matrix, row, backend=backend)
    assert [event.bytes for event in kernels(profile)] == [2 * matrix.nbytes + row.nbytes]


def test_compiling_is_an_event_of_the_first_call_only(backend):
    # A kernel that no earlier run has left in the cache.
    mask = secrets.randbits(63)
    fused, x = fastops.fuse(lambda x: x ^ mask), np.arange(100)
    with fastops.profile() as first:
        fused(x, backend=backend)
    with fastops.profile() as second:
        fused(x, backend=backend)
    assert kinds(first).index("compile") < kinds(first).index("kernel")
    assert "compile" not in kinds(second)


def test_only_the_block_is_recorded():
    halve(X)
    with pytest.raises(KeyError), fastops.profile() as profile:
        halve(X)
        raise KeyError
    halve(X)
    assert len(kernels(profile)) == 1


def test_blocks_nest():
    with fastops.profile() as outer:
        halve(X)
        with fastops.profile() as inner:
            halve(X)
        halve(X)
    assert (len(kernels(outer)), len(kernels(inner))) == (3, 1)


def test_the_table(backend):
    with fastops.profile() as profile:
        halve(X, backend=backend)
    assert all(word in str(profile) for word in ["halve", backend, "GB/s"])


def test_the_chrome_trace(backend, tmp_path):
    with fastops.profile() as profile:
        halve(X, backend=backend)
        fastops.cast(X, np.float16, backend=backend)
    profile.save(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [span for span in trace if span["ph"] == "X"]
    assert [span["name"] for span in spans] == [event.name for event in profile.events]
    # The format counts microseconds.
    expected = [event.seconds * 1e6 for event in profile.events]
    assert [span["dur"] for span in spans] == pytest.approx(expected, abs=1)
    assert all({"ts", "pid", "tid"} <= span.keys() for span in spans)


def test_an_empty_profile_prints_and_saves(tmp_path):
    with fastops.profile() as profile:
        pass
    assert "GB/s" in str(profile)
    profile.save(str(tmp_path / "trace.json"))
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"] == []
