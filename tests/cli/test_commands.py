"""The `fastops` command: its help, `devices`, `tune` and `check`."""

import json
import re

import numpy as np
import pyopencl
import pytest

import fastops
from fastops._backends.opencl import devices, launcher
from fastops._cli import check_cases
from fastops._errors import BackendError
from tests.cli.support import counts, invoke
from tests.support import run_python


def test_help_lists_the_commands_and_loads_no_back_end():
    script = (
        "import atexit, runpy, sys;"
        " atexit.register(lambda: print({'numba', 'pyopencl'} & set(sys.modules)));"
        " runpy.run_module('fastops', run_name='__main__')"
    )
    output = run_python("-c", script, "--help")
    listed = re.findall(r"^  (\w+)  ", output.partition("Commands:")[2], re.MULTILINE)
    assert " ".join(listed) == "check compare convert dequantize devices inspect quantize run tune"
    assert output.endswith("set()\n")
    assert fastops.__version__ in invoke("--version")


@pytest.mark.opencl
def test_devices_lists_each_and_marks_the_default():
    output = invoke("devices")
    for index, device in enumerate(fastops.devices()):
        assert f"{index}: {device.name.strip()}" in output
    assert output.count("(default)") == 1


def test_without_a_driver_each_command_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(pyopencl, "get_platforms", list)
    monkeypatch.setenv("OCL_ICD_VENDORS", "")  # or NVIDIA's would still be found
    monkeypatch.setattr("fastops._backends.opencl.platforms._INTEL_LIBRARY", "absent")
    monkeypatch.setattr(devices, "_discover", devices._discover.__wrapped__)
    for command, status in (("devices", 0), ("tune", 1), ("check", 1)):
        (line,) = invoke(command, status).splitlines()
        assert "install" in line


@pytest.mark.opencl
@pytest.mark.parametrize("line", ["tune --device 99", "check --device abacus"])
def test_an_unknown_device_is_refused_with_the_known_ones(line):
    assert fastops.devices()[0].name in invoke(line, 1)


@pytest.mark.opencl
def test_tune_stores_its_results_for_the_next_process(tmp_path):
    command = "-m", "fastops", "tune", "--mode", "rapid", "--max-size", "3"
    output = run_python(*command, FASTOPS_CACHE_DIR=str(tmp_path))
    (path,) = tmp_path.glob("tuning*.json")
    (entries,) = json.loads(path.read_text())["devices"].values()
    assert entries and f"{len(entries)} tuned, 0 left" in output
    assert str(path) in output
    assert f"0 tuned, {len(entries)} left" in run_python(*command, FASTOPS_CACHE_DIR=str(tmp_path))


@pytest.mark.opencl
def test_tune_refuses_a_folder_that_it_cannot_write(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTOPS_CACHE_DIR", str(tmp_path / "file" / "cache"))
    (line,) = invoke("tune", 1).splitlines()
    assert str(tmp_path) in line


@pytest.mark.opencl
@pytest.mark.parametrize(
    "groups",
    [["transcendentals"], pytest.param(list(check_cases.GROUPS), marks=pytest.mark.full)],
    ids=["one group", "all"],
)
def test_check_passes_on_this_device(groups):
    output = invoke(["check", *(f"--only={group}" for group in groups)])
    for group in groups:
        same, *others = counts(output, group)
        assert same > 10 and others == [0, 0, 0]


def test_every_case_of_check_is_a_valid_call():
    for batches in check_cases.GROUPS.values():
        for case in (case for batch in batches() for case in batch):
            status = fastops.validate(case.function, *case.args, **case.options, backend="cpu")
            assert status, f"{case}: {status.reason}"


@pytest.fixture
def two_cases(monkeypatch):
    batch = [
        check_cases.Case(fastops.negative, (np.array([1, np.nan], dtype),), {})
        for dtype in (np.float32, np.float64)
    ]
    monkeypatch.setitem(check_cases.GROUPS, "operators", lambda: [batch])


@pytest.mark.opencl
def test_check_finds_one_wrong_bit_in_a_nan(two_cases, monkeypatch):
    run = launcher.Launcher.__call__

    def faulty(self, *arrays):
        done = run(self, *arrays)
        wide = [x for x in arrays if getattr(x, "dtype", None) == np.float64]
        if wide:  # the two cases share no array, so each has a kernel of its own
            wide[-1].view(np.uint64)[1] ^= 1
        return done

    monkeypatch.setattr(launcher.Launcher, "__call__", faulty)
    output = invoke("check --only operators", 1)
    assert counts(output, "operators") == [1, 0, 1, 0]
    assert "negative(float64): 1 of 2 values; element 1 is nan" in output


@pytest.mark.opencl
def test_check_reports_refusals_apart_and_passes(two_cases, monkeypatch):
    monkeypatch.setattr(devices.describe(fastops.devices()[0]), "float64", False)
    output = invoke("check --only operators --device 0")
    assert counts(output, "operators") == [1, 1, 0, 0]
    assert re.search(r"Refused:\n  negative\(float64\): .* lacks float64", output)


@pytest.mark.opencl
def test_check_fails_if_the_driver_does(two_cases, monkeypatch):
    def broken(self, *arrays):
        raise BackendError("the driver gave up")

    monkeypatch.setattr(launcher.Launcher, "__call__", broken)
    output = invoke("check --only operators", 1)
    assert counts(output, "operators") == [0, 0, 0, 2]
    assert "the driver gave up" in output
