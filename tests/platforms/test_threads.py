"""Many threads at once. CI also runs this on a Python that has no GIL to keep them apart."""

from tests.support import run_python

RACE = """
import os, sys, threading
import numpy as np, fastops

x = np.arange(1 << 24, dtype=np.int32)
fastops.cast(x[:9], np.int8)
plans = [fastops.plan(fastops.cast, x, np.int8) for _ in range(8)]
start, end, results = threading.Barrier(9), threading.Barrier(9), []

def work(plan):
    start.wait()
    results.append(plan(x))
    end.wait()

callers = [threading.Thread(target=work, args=[plan]) for plan in plans]
for caller in callers:
    caller.start()
others = set(os.listdir("/proc/self/task"))
start.wait(), end.wait()
print(len(set(os.listdir("/proc/self/task")) - others))
print(sum(np.array_equal(result, x.astype(np.int8)) for result in results))
"""


def test_callers_that_race_start_each_worker_once():
    assert run_python("-c", RACE, FASTOPS_THREADS="64", FASTOPS_BACKEND="cpu").split() == [
        "63",
        "8",
    ]


MIXED = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, fastops

X = np.arange(1 << 20, dtype=np.int32)
scaled = fastops.fuse(lambda x, gain: x * gain + 1)

def work(seed):
    random, kept = np.random.default_rng(seed), []
    for turn in range(400):
        # Mostly small, to race for the launch caches; some large, for the pool and recycled memory.
        x = X[seed : seed + random.integers(1, 1 << (20 if turn % 8 == 0 else 8))][:: turn % 3 + 1]
        dtype = (np.int64, np.float32, np.float64)[turn // 3 % 3]
        kept = [*kept[-2:], (fastops.cast(x, dtype), x), (scaled(x, turn), x * turn + 1)]
        assert all(np.array_equal(*pair) for pair in kept)
    return seed

with ThreadPoolExecutor(8) as pool:
    print(*pool.map(work, range(8)))
"""


def test_callers_share_launches_and_recycled_memory():
    printed = run_python("-c", MIXED, FASTOPS_THREADS="3", FASTOPS_BACKEND="cpu")
    assert printed.split() == list("01234567")


STALLED = """
import ctypes, threading, time
from fastops._backends.cpu.runtime.loader import load

run, (pool, worker, _) = load().fault_in.func, load().fault_in.args
taken, outcomes = threading.Event(), []

@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
def driver(job, address, first, last):
    if first == 0:
        outcomes.append(taken.wait(20))
    elif first == 3:  # the last tile of the caller's share
        taken.set()

for _ in range(2):  # the second time, the worker is asleep
    taken.clear()
    run(pool, worker, ctypes.cast(driver, ctypes.c_void_p).value, 0, 8, 2)
    time.sleep(0.3)
print(*outcomes)
"""


def test_a_worker_that_was_asleep_takes_over_from_a_stalled_caller():
    assert run_python("-c", STALLED).split() == ["True", "True"]
