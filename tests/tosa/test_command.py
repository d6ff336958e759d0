"""`fastops run`."""

import os
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fastops
from fastops._cli import main
from tests.support import assert_same_bits
from tests.tosa.builder import Builder
from tests.tosa.writer import write

X = np.float32([[-1, 2, -3], [4, -5, 6]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    save_graph("x", "y")


def save_graph(name, *outputs, array=X):
    g = Builder()
    x = g.input(array, name)
    op = "ABS" if array is X else "IDENTITY"
    Path("g.tosa").write_bytes(write(g.output(*(g.op(op, x, name=y) for y in outputs))))


def run(*arguments, status=0):
    command = ["run", "g.tosa", "--output-dir", "out/deep", *arguments]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_it_writes_each_output(backend):
    assert "'y': float32[2, 3] -> out/deep/y.npy" in run("--input=x=x.npy", "--backend", backend)
    assert os.listdir("out/deep") == ["y.npy"]
    assert_same_bits(np.load("out/deep/y.npy"), abs(X))


def test_it_overwrites_only_when_forced():
    save_graph("x", "w", "y", "z")
    os.makedirs("out/deep")
    os.symlink("../../x.npy", "out/deep/y.npy")
    assert "--force" in run("--input", "x=x.npy", status=1)
    assert os.listdir("out/deep") == ["y.npy"]
    run("--input", "x=x.npy", "--force")
    assert_same_bits(np.load("out/deep/y.npy"), abs(X))
    assert_same_bits(np.load("x.npy"), X)  # the link was replaced, not followed


def test_no_name_leaves_the_folder_or_clashes(tmp_path):
    names = [
        "../up",
        str(tmp_path / "top"),
        "..",
        "",
        "a/b",
        "a%2Fb",
        "a\\b",
        "a\0\n\x1b",
        "y",
        "Y",
    ]
    names += ["é" * 300, "é" * 301]
    save_graph("a=b", *names)
    os.rename("x.npy", "x=1.npy")
    printed = run("--input", "a=b=x=1.npy")
    assert "\x1b" not in printed
    assert (sorted(os.listdir()), os.listdir("out")) == (["g.tosa", "out", "x=1.npy"], ["deep"])
    files = os.listdir("out/deep")
    assert len({name.lower() for name in files}) == len(names)
    assert {"%2E.%2Fup.npy", "a%2Fb.npy", "y.npy"} <= set(files)
    for name in files:
        assert_same_bits(np.load(f"out/deep/{name}"), abs(X))


@pytest.mark.parametrize("dtype", [fastops.bfloat16, fastops.float8_e4m3fn, fastops.float8_e5m2])
@pytest.mark.parametrize("kind", ["V", "u"])
def test_types_that_npy_cannot_name_travel_as_bits(dtype, kind):
    values = X.astype(dtype)
    save_graph("x", "y", array=values)
    np.save("x.npy", values.view(f"{kind}{values.itemsize}"))
    run("--input", "x=x.npy")
    assert_same_bits(np.load("out/deep/y.npy").view(dtype), values)


@pytest.mark.parametrize(
    ("inputs", "status", "words"),
    [
        ([], 1, "'x' is missing"),
        (["x=x.npy", "w=x.npy"], 1, "no input 'w'"),
        (["x.npy"], 2, "NAME=FILE.npy"),
        (["x=x.npy", "x=x.npy"], 2, "twice"),
        (["x=absent.npy"], 1, "absent.npy"),
        (["x=g.tosa"], 1, "g.tosa is not a whole .npy"),
        (["x=cut.npy"], 1, "cut.npy is not a whole .npy"),
        (["x=pickle.npy"], 1, "pickles are never read"),
        (["x=double.npy"], 1, "'x' has dtype float64, but must be float32[2, 3]"),
    ],
)
def test_bad_inputs_are_named_and_nothing_is_written(inputs, status, words):
    np.save("pickle.npy", np.array([None]))
    np.save("double.npy", X.astype(np.float64))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    assert words in run(*(f"--input={pair}" for pair in inputs), status=status)
    assert not os.path.exists("out")


def test_a_damaged_graph_is_one_line():
    Path("g.tosa").write_bytes(Path("g.tosa").read_bytes()[:100])
    (line,) = run("--input", "x=x.npy", status=1).splitlines()
    assert "g.tosa: the file is truncated or damaged" in line
