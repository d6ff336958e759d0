"""The memory of large results is reused, but only once nothing can see it."""

import tracemalloc
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import fastops
from fastops._backends.cpu import pages
from fastops._backends.cpu.runtime.loader import load
from fastops._backends.cpu.runtime.records import HUGE_PAGE
from tests.support import assert_same_bits, run_python

X = np.arange(1 << 19, dtype=np.int32).reshape(512, 1024)


@pytest.fixture(autouse=True)
def nothing_kept():
    with fastops.config(recycle=0):
        pass
    with fastops.config(backend="cpu", recycle=64 << 20):
        yield


def test_a_freed_result_is_reused_for_any_type_and_order():
    address = fastops.add(X, 1).ctypes.data
    filler = np.ones_like(X)  # would take the memory, had it gone back to the C library
    result = fastops.cast(X.T, np.float32)
    assert result.ctypes.data == address != filler.ctypes.data
    assert result.flags.f_contiguous and result.flags.writeable and result.flags.aligned
    assert_same_bits(result, X.T.astype(np.float32))


@pytest.mark.parametrize(
    "hold",
    [
        lambda y: y,
        lambda y: y[::2].T[3:],
        lambda y: y.view(np.uint8).reshape(-1),
        lambda y: y.base,
        lambda y: y.flat,
        lambda y: np.lib.stride_tricks.as_strided(y),
        memoryview,
        np.frombuffer,
        np.from_dlpack,
    ],
)
def test_memory_that_anything_still_sees_is_not_reused(hold):
    held = hold(fastops.add(X, 1))
    before = np.array(held).tobytes()
    for _ in range(3):
        fastops.add(X, 2)
    assert np.array(held[:]).tobytes() == before


def test_the_cap_holds_and_zero_releases_everything():
    fastops.add(X, 1)
    with fastops.config(recycle=0):
        pass
    tracemalloc.start()
    try:
        with fastops.config(recycle=3 * X.nbytes):
            results = [fastops.add(X, 1) for _ in range(8)]
            del results
            assert tracemalloc.get_traced_memory()[0] // X.nbytes == 3
            with fastops.config(recycle=0):
                fastops.add(X, 1)
                assert tracemalloc.get_traced_memory()[0] < X.nbytes
    finally:
        tracemalloc.stop()


def test_threads_never_get_the_same_memory():
    def work(number):
        return all(np.array_equal(fastops.add(X, number), X + number) for _ in range(30))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_a_freed_result_gives_its_pages_back_and_spares_its_neighbours():
    results = [fastops.add(X, number) for number in range(41)]
    resident = psutil.Process().memory_info().rss
    kept = results[::10]
    with fastops.config(recycle=0):
        del results
    assert resident - psutil.Process().memory_info().rss > 30 * X.nbytes
    for number, result in zip(range(0, 41, 10), kept, strict=True):
        assert_same_bits(result, X + number)


def test_pages_are_faulted_in_ahead_of_kept_results_but_not_far(monkeypatch):
    runtime, counts = load(), []

    def fault_in(address, count, threads):
        counts.append(count)
        return runtime.fault_in(address, count, threads)

    monkeypatch.setattr(pages, "load", lambda: runtime._replace(fault_in=fault_in))
    monkeypatch.setattr(pages, "_open", deque())
    x = X[:300]
    with fastops.config(threads=20):
        kept = [fastops.add(x, number) for number in range(100)]
    assert counts[0] <= 1 and counts[-2:] == [16, 16]
    for number, result in enumerate(kept):
        assert_same_bits(result, x + number)


def test_faulting_in_touches_each_page_once_and_no_other():
    memory = np.ones((7, HUGE_PAGE // 8), np.int64)
    load().fault_in(memory[1].ctypes.data, 5, 3)
    assert np.argwhere(memory == 0).tolist() == [[page, 0] for page in range(1, 6)]


@pytest.mark.parametrize("recycle", [1 << 30, 350 << 20])
def test_idle_memory_is_given_up_before_a_call_runs_out(recycle):
    script = f"""
import resource, numpy as np, psutil, fastops
fastops.config(threads=1, backend="cpu", recycle={recycle})
def ones(mebibytes):
    return fastops.cast(np.broadcast_to(np.uint8(1), mebibytes << 20), np.int8)
ones(17)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (600 << 20), -1))
results = [ones(100) for _ in range(3)]
del results
print(ones(400)[-1])
"""
    assert run_python("-c", script).strip() == "1"
