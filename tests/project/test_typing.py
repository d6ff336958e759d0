"""What mypy and pyright make of a user's code, away from this project's settings."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, python_path, run_python

SAMPLE = ROOT / "tests" / "project" / "typing_sample.py"
WRONG = {
    number
    for number, line in enumerate(SAMPLE.read_text().splitlines(), 1)
    if line.endswith("# wrong")
}


def check(folder, *command):
    shutil.copy(SAMPLE, folder)
    done = subprocess.run(
        [sys.executable, "-m", *command, SAMPLE.name],
        cwd=folder,
        # On this path a package counts as installed, so it needs its py.typed.
        env=os.environ | {"PYTHONPATH": python_path(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and done.stdout, done.stdout + done.stderr
    return done.stdout


@pytest.mark.typecheck
def test_mypy(tmp_path):
    output = check(tmp_path, "mypy", "--strict", "--output=json")
    found = [json.loads(line) for line in output.splitlines() if line]
    errors = [x for x in found if x["severity"] == "error"]
    assert [(x["line"], x["message"]) for x in errors if x["line"] not in WRONG] == []
    assert {x["line"] for x in errors} == WRONG


@pytest.mark.typecheck
def test_pyright(tmp_path):
    output = check(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable)
    found = json.loads(output)["generalDiagnostics"]
    errors = [(x["range"]["start"]["line"] + 1, x["message"]) for x in found]
    assert [error for error in errors if error[0] not in WRONG] == []
    assert {line for line, _ in errors} == WRONG


def test_the_types_do_not_import_pyopencl():
    assert run_python("-c", "import sys, fastops; print('pyopencl' in sys.modules)") == "False\n"
