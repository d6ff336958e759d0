"""The tuning file: later processes use it, and a bad one costs only time."""

import json
from pathlib import Path

import numpy as np
import pytest

import fastops
from fastops._backends.opencl import tuner, tuning_file
from fastops._backends.opencl.geometry import Tuning
from tests.opencl.support import altered
from tests.opencl.tuning import Stopwatch, run
from tests.support import run_python

pytestmark = pytest.mark.opencl

# As the first release wrote it. Users copy such files between machines, so it must always load.
VERSION_1 = Path(__file__).parents[1] / "data" / "tuning-v1.json"


@pytest.fixture
def file(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning_file, "cache_dir", lambda: tmp_path)
    Stopwatch(monkeypatch, Tuning(8, 2, 64))
    with altered():
        yield tmp_path / "tuning-v1.json"


def forget():
    tuning_file._known.cache_clear()


def test_a_second_process_tunes_nothing(tmp_path):
    script = """
import numpy as np, fastops
x = np.arange(300_007, dtype=np.int32)
with fastops.profile() as p:
    assert np.array_equal(fastops.add(x, 1, backend="opencl"), x + 1)
print(sum(event.kind == "tune" for event in p.events))
"""
    variables = {"FASTOPS_CACHE_DIR": str(tmp_path), "FASTOPS_TUNING": "rapid"}
    assert run_python("-c", script, PYTHONHASHSEED="1", **variables) == "1\n"
    assert run_python("-c", script, PYTHONHASHSEED="2", **variables) == "0\n"


def test_a_version_1_file_loads(file, monkeypatch):
    # A kernel's digest may change with its code; all else in the file may not.
    make_key = tuner.TunedKernel._make_key
    monkeypatch.setattr(
        tuner.TunedKernel, "_make_key", lambda self: "787cb6bc157259a0" + make_key(self)[16:]
    )
    file.write_bytes(VERSION_1.read_bytes())
    with altered(name="Example GPU", driver="Example OpenCL 1.0", features=frozenset()):
        assert "tune" not in run("normal")
        source = fastops.plan(fastops.add, fastops.to_device(np.zeros(300_007, np.int32)), 1).source
    assert "#define WIDTH 2\n#define PARTS 4\n" in source
    assert file.read_bytes() == VERSION_1.read_bytes()


@pytest.mark.parametrize("other", [{"name": "Other GPU"}, {"driver": "Example OpenCL 2.0"}])
def test_entries_of_other_devices_and_drivers_are_kept_but_not_used(file, other):
    file.write_bytes(VERSION_1.read_bytes())
    fields = {"name": "Example GPU", "driver": "Example OpenCL 1.0", "features": frozenset()}
    with altered(**fields | other):
        assert "tune" in run("normal")
    before, after = (json.loads(path.read_text())["devices"] for path in (VERSION_1, file))
    assert len(after) == 2 and before.items() < after.items()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\x00\xfe",
        b'{"version": 1, "devices": {"a": {',
        b"[1, 2]",
        b'{"version": 2, "devices": {}}',
        b'{"version": 1, "devices": 3}',
        b'{"version": 1, "devices": {"a": [[1, 2], ["b", 3]]}}',
        b"[" * 100_000,
    ],
    ids=lambda content: repr(content[:40]),
)
def test_a_damaged_file_is_replaced(file, content):
    file.write_bytes(content)
    assert "tune" in run("normal")
    forget()
    with altered():
        assert "tune" not in run("normal")


@pytest.mark.parametrize(
    "change",
    [{"width": 3}, {"items": 0}, {"local": 1 << 40}, {"width": "x"}, {"effort": float("inf")}],
    ids=str,
)
def test_an_entry_that_cannot_run_is_tuned_again(file, change):
    run("normal")
    content = json.loads(file.read_text())
    for entries in content["devices"].values():
        for entry in entries.values():
            entry.update(change)
    file.write_text(json.dumps(content))
    forget()
    with altered():
        assert "tune" in run("normal")


def test_an_entry_that_is_no_candidate_is_used(file):
    """The first release stored this one for CPU devices."""
    run("normal")
    content = json.loads(file.read_text())
    for entries in content["devices"].values():
        for entry in entries.values():
            entry.update(width=16, items=8, local=1000)
    file.write_text(json.dumps(content))
    forget()
    with altered():
        assert "tune" not in run("normal")


def test_what_another_process_stored_meanwhile_is_kept(file):
    assert "tune" not in run("auto")  # has read the file, and found none
    file.write_bytes(VERSION_1.read_bytes())
    run("normal")
    assert len(json.loads(file.read_text())["devices"]) == 2


def test_an_unwritable_file_is_tuned_once_a_process(file):
    file.mkdir()
    assert "tune" in run("normal")
    with altered():
        assert "tune" not in run("normal")
    assert list(file.parent.iterdir()) == [file]
