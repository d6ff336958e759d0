"""The benchmark harness's logic. Nothing here depends on how long anything takes."""

import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fastops
from bench import cases, data, fused_sweep, jobs, report, runner, timing, verdicts
from bench.__main__ import main
from bench.measure import Options, blank_record, measure
from bench.model import Case, Contender, Target, UnavailableError, Work, speed
from fastops._backends.cpu import recycling

ROOT = Path(__file__).parents[2]
PEERS = (
    "numbagg",
    "torch*",
    "*:torch",
    "*:cuda",
    "jax",
    "onnx*",
    "opencv",
    "numexpr",
    "numkong",
    "cupy",
)
SMALL = Options(quick=True, shrink=28, without=(*PEERS, "numba*"))
VALUES = np.arange(8.0)


@pytest.fixture(autouse=True)
def one_short_round(monkeypatch):
    monkeypatch.setattr(timing, "QUICK", timing.Budget(1, 0, 1))


def giving(values):
    return partial(Contender, lambda: values, np.asarray)


def raising(error):
    def make():
        raise error

    return make


def measured(contenders, *targets):
    work = Work(contenders, 64, VALUES)
    return measure(Case("group", "work", 3, lambda size: work, targets), Options(quick=True))


def record(seconds, *targets, title="work"):
    """A record of a case that moves 1 GB."""
    blank = blank_record(Case("group", title, 3, None, targets), Options())
    return blank | {"bytes": 1e9, "times": {k: timing.summary([v]) for k, v in seconds.items()}}


def test_peers_that_differ_fail_or_are_absent_leave_the_rest_timed():
    calls = iter([VALUES])
    found = measured(
        {
            "fastops": giving(VALUES),
            "differing": giving(np.where(VALUES < 2, -1, VALUES)),
            "broken": raising(OSError("cannot open /home/someone/file")),
            "breaks later": partial(Contender, lambda: next(calls)),
            "absent": raising(UnavailableError()),
        }
    )
    assert found["times"].keys() == {"fastops", "differing"}
    assert found["differs"] == {"differing": 0.25}
    assert found["errors"].keys() == {"broken", "breaks later"}
    assert found["errors"]["broken"] == "OSError: cannot open ..."


@pytest.mark.parametrize("wrong", [VALUES + 1, VALUES[:4], VALUES.astype(np.float32)])
def test_wrong_values_of_fastops_are_never_timed(wrong):
    found = measured({"fastops": giving(wrong), "peer": giving(VALUES)})
    assert found["times"] == {}
    assert "wrong" in found["errors"]["fastops"]
    assert report.cells(found)[-1] == "FAILED"


def test_quick_runs_keep_every_peer():
    contenders = dict.fromkeys(("fastops", "torch.compile"), giving(VALUES))
    assert "torch.compile" in measured(contenders, speed(1, "peers"))["times"]


def test_nvfp4_counts_its_input_once():
    assert jobs.Staged(cases.quantization.NVFP4, 1 << 14).bytes == (1 << 14) * (2 + 1 / 2 + 1 / 16)


def test_kept_results_never_lie_in_recycled_memory():
    (case,) = cases.select(["kept/f32-bf16"])
    contender = case.build(1 << 20).contenders["fastops"]()
    contender.run()
    contender.before()
    assert not recycling._idle
    assert len({contender.run().ctypes.data for _ in range(3)}) == 3


def test_out_holds_no_earlier_result():
    data.scratch("uint8", 100, 7)[:] = 1
    assert (data.checked(data.scratch("uint8", 100, 7)) == data.POISON).all()


@pytest.mark.parametrize(
    ("target", "value", "met"),
    [
        (speed(0.9, "copy"), 0.5, False),
        (speed(3, "peers"), 3, True),
        (speed(3, "slow", "absent"), 5, True),
        (speed(3, "absent"), None, None),
        (Target("time", 1.1, ("fastops:cpu",)), 4, False),
        (Target("time", 1, ("quick",)), 1 / 3, True),
        (Target("seconds", 1), 2, False),
        (Target("GB/s", 0.4), 0.5, True),
    ],
)
def test_verdicts(target, value, met):
    seconds = {"fastops": 2, "fastops:cpu": 0.5, "copy:a": 4, "copy:b": 1, "quick": 6, "slow": 10}
    (verdict,) = verdicts.of_case(json.loads(json.dumps(record(seconds, target))))
    assert (verdict.value, verdict.met) == (pytest.approx(value), met)
    assert verdict.absent == (("absent",) if value == 5 else ())


def test_a_mean_is_geometric_and_judged_once():
    target = speed(3, "peers", mean=True)
    records = [record({"fastops": 1, "peer": seconds}, target) for seconds in (2, 8)]
    assert report.footer(records) == [
        "group: mean of 2: 4.00× peers (≥3 met).",
        "Targets: 1 met, 0 missed, 0 not measured.",
    ]


def test_comparison():
    before = {"cases": [record({"fastops": 2}), record({"fastops": 1}, title="gone")]}
    lines = report.comparison(before, {"cases": [record({"fastops": 1})]}).splitlines()
    assert lines[1].split() == ["group/work/2^3", "2.00", "s", "1.00", "s", "2.00×", "faster"]
    assert lines[2] == "Measured in only one of the runs: 1."


def test_selection(capsys):
    chosen = cases.select(["small", "cast/f32-f*", "small/plan"], ["*f64*"])
    assert [case.name for case in chosen] == [
        "small/cast/2^4",
        "small/plan/2^4",
        "cast/f32-f16/2^25",
    ]
    with pytest.raises(SystemExit):
        main(["list", "casts"])
    assert "no case matches 'casts'; the groups are cast," in capsys.readouterr().err


@pytest.mark.opencl
@pytest.mark.parametrize(
    "pattern",
    [
        "alloc/f32-bf16",
        "saturate/f32-u8",
        "transposed/f32-f16",
        "add/f16+column",
        "math/gelu",
        "fused/image-f16",
        "quantize/f32-i8-per-channel",
        "blocks/f32-mxfp4",
        "encode/q4_0",
        "decode/q4_k-f32",
        "kept/bf16-nvfp4",
        "statistics/nanstd-first-axis",
        "statistics/cumsum-vector",
        "gpu-statistics/move_std-5000-last-axis",
        "whole-small/heat-step",
        "whole-kept/adam-step",
        "cuts/interp-jittered",
        "first-call/scaling",
        "gpu-cast/f32-f16",
        "gpu-small/plan",
        "gpu-transfer/to_host",
    ],
)
def test_real_cases_give_the_expected_values(pattern, monkeypatch):
    monkeypatch.setenv("FASTOPS_DEVICE", os.environ.get("FASTOPS_DEVICE", "0"))
    (case,) = cases.select([pattern])
    found = measure(case, SMALL)
    assert (found["errors"], found["differs"]) == ({}, {})
    assert found["size"] <= 4096
    assert "fastops" in found["times"]


@pytest.mark.parametrize("index", range(4))
def test_the_sweeps_programs_are_valid_and_repeat(index):
    (source, args), (again, _) = (fused_sweep.program(random.Random(index), 14) for _ in range(2))
    scope = {"np": np}
    exec(source, scope)
    assert source == again
    np.testing.assert_allclose(fastops.fuse(scope["f"])(*args), scope["f"](*args), 1e-3, 1e-3)


def test_the_worker_is_replaced_after_a_crash_or_a_hang():
    worker = runner.Worker()
    try:
        with pytest.raises(BrokenProcessPool):
            worker.call(60, os._exit, 1)
        with pytest.raises(TimeoutError):
            worker.call(0, time.sleep, 600)
        assert worker.call(60, abs, -1) == 1
    finally:
        worker.stop()


def test_no_case_starts_after_the_deadline():
    found = runner.records(None, cases.select(["small"]), SMALL, 60, deadline=0)
    assert [each["skipped"] for each in found] == ["out of time"] * 2


def test_command_line(tmp_path, capsys):
    saved = tmp_path / "run.json"
    command = [sys.executable, "-m", "bench", "--quick", "small", "--json", saved]
    printed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert "2/2 small/plan/2^4" in printed
    assert json.loads(saved.read_text())["machine"]["versions"]["numpy"] == np.__version__
    assert str(ROOT) not in saved.read_text()

    assert main(["table", str(saved), "small/cast", "--markdown"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [row.split()[1] for row in rows] == ["case", "---", "small/cast/2^4"]
    assert {row.count("|") for row in rows} == {7}
