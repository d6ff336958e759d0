"""What `--calibrate` and `compare --run` refuse before they run a model. See also loaders/."""

import importlib.util
from pathlib import Path

import pytest

from tests.checkpoints.support import assert_refused, llama, run, run_in_a_process, write_folder

QUANTIZE = "quantize in out --scheme int4"


@pytest.fixture(autouse=True)
def files():
    write_folder("in", llama())
    Path("text").write_text("words")


def install_all_but(monkeypatch, absent):
    find = importlib.util.find_spec
    spec = {
        "torch": True,
        "transformers": True,
        "psutil": True,
        "threadpoolctl": True,
        absent: None,
    }
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *x: spec[name] if name in spec else find(name, *x)
    )


@pytest.mark.parametrize(
    "line, words",
    [
        (f"{QUANTIZE} --text text", "--text is for the sample of --calibrate"),
        (f"{QUANTIZE} --seed 0", "--seed is for the sample of --calibrate"),
        (f"{QUANTIZE} --calibrate --tokens 100", "1024 or more"),
        (f"{QUANTIZE} --calibrate --seed -1", "the seed"),
        (f"{QUANTIZE} --calibrate --text absent", "absent is not a file"),
        (f"{QUANTIZE} --calibrate --importance text", "drop --importance"),
        ("quantize in nowhere/out --scheme int4 --calibrate", "was not written"),
        ("compare in in --text text", "--run"),
    ],
)
def test_wrong_options(line, words, monkeypatch):
    install_all_but(monkeypatch, None)
    assert_refused(line, words)


@pytest.mark.parametrize("line", [f"{QUANTIZE} --calibrate", "compare in in --run"])
def test_the_missing_extra_is_named(line, monkeypatch):
    install_all_but(monkeypatch, "transformers")
    assert_refused(line, "needs transformers", "fastops[calibrate]")


def test_a_dry_run_runs_no_model(monkeypatch):
    install_all_but(monkeypatch, None)
    assert "Calibrated" not in run(f"{QUANTIZE} --calibrate --dry-run").stdout


def test_nothing_else_needs_pytorch():
    process = run_in_a_process("import sys; sys.modules['torch'] = None", QUANTIZE)
    assert process.returncode == 0, process.stderr
