"""The tuner: its modes, its search, and that it changes nothing but speed."""

import numpy as np
import pytest

import fastops
from fastops import to_device, to_host
from fastops._backends.opencl import tuner, tuning_file
from fastops._backends.opencl.geometry import Tuning
from tests.opencl.support import altered
from tests.opencl.tuning import Stopwatch, X, run
from tests.support import assert_same_bits, kinds

pytestmark = pytest.mark.opencl


@pytest.fixture(autouse=True)
def untuned(monkeypatch, tmp_path):
    """No stored tunings, and a new queue, which has no prepared launches."""
    monkeypatch.setattr(tuning_file, "path", lambda: tmp_path / "tuning.json")
    monkeypatch.setattr(tuner, "_spent", {})
    with altered():
        yield


def stored():
    (entries,) = tuning_file._read(tuning_file.path()).values()
    return [Tuning(e["width"], e["items"], e["local"]) for e in entries.values()]


@pytest.mark.parametrize(("mode", "x"), [("off", X), ("auto", X), ("exhaustive", X[:1000])])
def test_nothing_is_tuned_where_it_would_not_repay(mode, x):
    assert "tune" not in run(mode, x)
    assert not tuning_file.path().exists()


def test_auto_tunes_once_the_work_has_added_up(monkeypatch):
    Stopwatch(monkeypatch, Tuning(8, 2, 64))
    assert "tune" not in run("auto")
    (one_call,) = tuner._spent.values()
    monkeypatch.setattr(tuner, "_REPAID_SECONDS", 4.5 * one_call)
    with altered():
        assert ["tune" in run("auto") for _ in range(6)] == [False] * 3 + [True] + [False] * 2


def test_rapid_varies_only_the_local_size(monkeypatch):
    stopwatch = Stopwatch(monkeypatch, Tuning(2, 4, 64))
    assert run("rapid").count("tune") == 1
    assert {tuning[:2] for tuning in stopwatch.tried} == {stopwatch.tried[0][:2]}
    assert stored() == [stopwatch.tried[0]._replace(local=64)]


def test_normal_finds_what_exhaustive_does_with_fewer_trials(monkeypatch):
    stopwatch = Stopwatch(monkeypatch, Tuning(16, 4, 32))
    run("normal")
    assert stored() == [stopwatch.best]
    normal, stopwatch.tried = set(stopwatch.tried), []
    run("exhaustive")
    assert stored() == [stopwatch.best]
    assert normal < set(stopwatch.tried)
    assert {tuning.width for tuning in stopwatch.tried} == {2, 4, 8, 16}
    assert {tuning.items for tuning in stopwatch.tried} == {1, 2, 4}


def test_a_result_serves_its_size_class_and_every_lesser_effort(monkeypatch):
    Stopwatch(monkeypatch, Tuning(8, 2, 64))
    assert "tune" in run("normal")
    assert "tune" not in run("normal") + run("normal", X[:-5]) + run("rapid") + run("auto")
    with fastops.config(tuning="auto"):
        assert "#define PARTS 2" in fastops.plan(fastops.add, to_device(X), 1).source
    with fastops.config(tuning="off"):
        assert "#define PARTS 1" in fastops.plan(fastops.add, to_device(X), 1).source
    assert "tune" in run("normal", np.tile(X, 8))
    assert len(stored()) == 2


def test_candidates_are_within_the_devices_limit(monkeypatch):
    stopwatch = Stopwatch(monkeypatch, Tuning(8, 2, 1024))
    with altered(max_local=64):
        run("exhaustive")
    assert max(tuning.local for tuning in stopwatch.tried) == 64


def test_the_search_ends_when_its_time_is_spent(monkeypatch):
    stopwatch = Stopwatch(monkeypatch, Tuning(8, 2, 64))
    monkeypatch.setitem(tuner._EFFORTS, "normal", tuner._EFFORTS["normal"]._replace(seconds=0))
    run("normal")
    assert len(set(stopwatch.tried)) == 1


@pytest.mark.parametrize("place", [to_device, np.copy], ids=["device", "host"])
def test_real_trials_never_run_on_out(place):
    x = place(X)
    with fastops.config(tuning="rapid"), fastops.profile() as p:
        fastops.add(x[3:], 1, out=x[3:], backend="opencl")
    assert "tune" in kinds(p)
    assert_same_bits(to_host(x), X + (X >= 3))


def test_no_room_for_trials_costs_only_the_tuning(monkeypatch):
    """Both operands are on the device. One on the host would cut the call into untuned pieces."""
    x, one = to_device(X), to_device(np.int32(1))
    tried, tune = [], tuner.TunedKernel.tune
    monkeypatch.setattr(tuner.TunedKernel, "tune", lambda *args: tried.append(tune(*args)))
    with altered(max_buffer=1000, memory=1000), fastops.config(tuning="rapid"):
        view = x.with_queue(to_device(0).queue)
        x.queue.finish()
        assert_same_bits(to_host(fastops.add(view, one, out=view)), X + 1)
    assert tried and not tuning_file.path().exists()
