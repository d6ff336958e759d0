"""`fastops convert`."""

import json
import math
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file

from fastops._cli import main, tensor_files
from tests.support import ROOT, assert_matches, assert_same_bits, python_path, run_python

X = np.random.default_rng(0).normal(size=(7, 11, 13)).astype(np.float32)
ARGUMENTS = ["convert", "in.safetensors", "out.safetensors", "--to", "float16"]


@pytest.fixture(autouse=True)
def in_a_folder_with_small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tensor_files, "_CHUNK", 256)


def convert(line):
    result = CliRunner().invoke(main, f"convert {line}", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(line, *words):
    """One line names the cause, and no file has changed."""
    before = contents()
    result = CliRunner().invoke(main, f"convert {line}", catch_exceptions=False)
    assert result.exit_code == 1, result.output
    (message,) = result.output.splitlines()
    assert all(word in message for word in ("Error: ", *words)), message
    assert contents() == before


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def raw(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


@pytest.mark.parametrize("to", ["bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2"])
def test_a_checkpoint_equals_pytorchs_conversion(to):
    x = torch.from_numpy(X)
    tensors = {
        "f32": x,
        "bf16 ünï/code": x.bfloat16(),
        "f16": x.half(),
        "scalar": torch.tensor(1.7),
        "empty": torch.zeros(0, 3),
        "steps": torch.arange(5),
        "mask": torch.tensor([True, False, True]),
        "complex": torch.ones(3, dtype=torch.complex64),
    }
    metadata = {"format": "pt", "note": 'é "quoted"\n'}
    safetensors.torch.save_file(tensors, "in.safetensors", metadata)
    assert "Values clamped: 0" in convert(f"in.safetensors out.safetensors --to {to}")
    cast = {k: t.to(getattr(torch, to)) if t.is_floating_point() else t for k, t in tensors.items()}
    loaded = safetensors.torch.load_file("out.safetensors")
    assert safetensors.torch.save(loaded) == safetensors.torch.save(cast)
    with safetensors.safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == metadata
    assert sorted(os.listdir()) == ["in.safetensors", "out.safetensors"]


def test_keep_leaves_tensors_alone_and_aligned():
    save_file({"a.w": X, "b.norm": X, "c[0]": X, "d.bias": X}, "in.safetensors")
    output = convert(
        "in.safetensors out.safetensors --to float16 --keep *.norm --keep c[0] --keep typo*"
    )
    assert "2 cast to float16, 2 copied" in output
    assert output.count("matches no tensor") == 1 and "typo*" in output
    for name, x in load_file("out.safetensors").items():
        assert_same_bits(x, X if name in ("b.norm", "c[0]") else X.astype(np.float16))
    data = Path("out.safetensors").read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    assert size % 8 == header["b.norm"]["data_offsets"][0] % 4 == 0


def test_packed_tensors_are_copied():
    header = {"q": entry("F4", [6], 0, 3), "r": entry("F6_E2M3", [4], 3, 6)}
    header["w"] = entry("F32", [1], 6, 10)
    data = b"abcdef" + np.float32(1.5).tobytes()
    Path("in.safetensors").write_bytes(safetensors_bytes(header, data))
    convert("in.safetensors out.safetensors --to float16")
    half = {"dtype": "F16", "shape": [1], "data": np.float16(1.5).tobytes()}
    assert raw("out.safetensors") == raw("in.safetensors") | {"w": half}


@pytest.mark.parametrize(
    ("options", "expected", "report"),
    [
        ("", [65504, 65504, -65504, 65504, np.nan, 1], "clamped: 300"),
        ("--no-saturate", [65504, np.inf, -np.inf, np.inf, np.nan, 1], "inf or NaN: 200"),
        ("--rounding ceil", [65504, 65504, -65504, 65504, np.nan, 1 + 2**-10], "clamped: 300"),
    ],
)
def test_values_out_of_range_are_counted(options, expected, report):
    np.save("in.npy", np.float32([65519, 65520, -1e9, np.inf, np.nan, 1.0001] * 100))
    assert report in convert(f"in.npy out.npy --to float16 {options}")
    assert_matches(np.load("out.npy"), np.float16(expected * 100))


def test_stochastic_rounding_is_reproducible_and_never_repeats():
    x = np.full(4096, 1 + 2**-12, np.float32)
    save_file({"a": x, "b": x}, "in.safetensors")
    results = []
    for seed in ("--seed 1", "--seed 1", "--seed 2", "", ""):
        convert(f"in.safetensors out.safetensors --to float16 --rounding stochastic --force {seed}")
        loaded = load_file("out.safetensors")
        results.append(np.concatenate([loaded["a"], loaded["b"]]) > 1)
    assert_same_bits(results[0], results[1])
    assert len({x.tobytes() for x in results}) == 4
    assert len({chunk.tobytes() for chunk in results[0].reshape(-1, 256)}) == 32
    assert results[0].mean() == pytest.approx(0.25, abs=0.02)


ARRAYS = {
    "plain": X,
    "Fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "both": np.asfortranarray(X).astype(">f8"),
    "already the type": X.astype(">f2"),
    "integers": np.asfortranarray(X * 100).astype(">i4"),
    "0-d": np.array(1.5, np.float32),
    "empty": np.zeros((3, 0), np.float32),
}


@pytest.mark.parametrize("x", ARRAYS.values(), ids=ARRAYS)
def test_npy_files(x):
    np.save("in.npy", x)
    expected = x.astype(np.float16 if x.dtype.kind == "f" else np.int32)
    convert("in.npy out.npy --to float16")
    result = np.load("out.npy")
    assert result.flags.f_contiguous == x.flags.f_contiguous
    assert_same_bits(result.astype(result.dtype.newbyteorder("=")), expected)
    convert("in.npy out.safetensors --to float16")
    assert_same_bits(load_file("out.safetensors")["in"], expected)


def test_npy_to_bfloat16_and_back():
    np.save("in.npy", X)
    convert("in.npy half.SAFETENSORS --to bfloat16")
    convert("half.SAFETENSORS out.npy --to float32")
    assert_same_bits(np.load("out.npy"), X.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_what_the_output_cannot_hold_is_refused():
    np.save("in.npy", X)
    save_file({"a": X, "b": X}, "in.safetensors")
    assert_refused("in.npy out.npy --to bfloat16", "bfloat16", "float16", ".safetensors")
    assert_refused("in.safetensors out.safetensors --to float8_e3m4", "e3m4", "float8_e4m3fn")
    assert_refused("in.safetensors out.npy --to float16", "2 tensors")
    assert_refused("in.npy out.pt --to float16", "out.pt", ".npy")
    assert_refused("in.npy missing/out.npy --to float16", "missing/out.npy", "No such")


def test_only_force_overwrites_and_never_the_input():
    np.save("in.npy", X)
    Path("out.npy").write_text("precious")
    assert_refused("in.npy out.npy --to float16", "--force")
    convert("in.npy out.npy --to float16 --force")
    assert np.load("out.npy").dtype == np.float16
    assert os.stat("out.npy").st_mode == os.stat("in.npy").st_mode
    os.symlink("in.npy", "soft.npy")
    os.link("in.npy", "hard.npy")
    for name in ("in.npy", "./in.npy", "soft.npy", "hard.npy"):
        assert_refused(f"in.npy {name} --to float16 --force", "same file")


@pytest.mark.parametrize("name", ["in.npy", "in.safetensors"])
def test_a_file_of_the_wrong_length_is_refused(name):
    np.save("in.npy", X[0, 0])
    save_file({"a": X[0, 0]}, "in.safetensors")
    whole = Path(name).read_bytes()
    for data in (*(whole[:n] for n in range(len(whole))), whole + b"\0"):
        Path(name).write_bytes(data)
        assert_refused(f"{name} out.safetensors --to float16", name)


@pytest.mark.parametrize(
    "header",
    [
        {"a": entry("F32", [3], 0, 8)},
        {"a": entry("F32", [2**40], 0, 2**42)},
        {"a": entry("F32", [2**62, 2**62], 0, 8)},
        {"a": entry("F32", [-2], 0, 8)},
        {"a": entry("F31", [2], 0, 8)},
        {"a": entry("F32", [2], 0, 8), "b": entry("F32", [1], 4, 8)},
        [],
    ],
)
def test_a_lying_safetensors_header_is_refused(header):
    Path("in.safetensors").write_bytes(safetensors_bytes(header, bytes(8)))
    assert_refused("in.safetensors out.safetensors --to float16", "in.safetensors")


@pytest.mark.parametrize("shape", [(1,), (3,), (-2,), (2**40,), (2**62, 2**62), (2**70,)])
def test_a_lying_npy_header_is_refused(shape):
    with open("in.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(8))
    assert_refused("in.npy out.npy --to float16", "in.npy")


def test_pickles_and_nameless_types_are_refused():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("in.npy", np.array([MakesAFolder()]))
    assert_refused("in.npy out.npy --to float16", "pickle")
    np.save("in.npy", X.astype(ml_dtypes.bfloat16))
    assert_refused("in.npy out.npy --to float16", "bfloat16")


def convert_in_a_process(prelude):
    """Runs after `prelude`, over an old output, and checks that no file has changed."""
    save_file({"a": X, "b": X}, "in.safetensors")
    Path("out.safetensors").write_text("precious")
    before = contents()
    script = f"from fastops._cli import main\n{prelude}\nmain()"
    done = subprocess.run(
        [sys.executable, "-c", script, *ARGUMENTS, "--force"],
        env=os.environ | {"PYTHONPATH": python_path(ROOT)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert contents() == before
    assert "Traceback" not in done.stderr
    return done


def test_a_full_disk_leaves_nothing():
    done = convert_in_a_process(
        f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (3000, 3000))"
    )
    assert done.returncode == 1
    assert done.stderr == "Error: out.safetensors was not written: File too large\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 143)])
def test_a_signal_leaves_nothing(number, status):
    # The signal comes when the first tensor has been written.
    prelude = (
        "import signal, tqdm; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"tqdm.tqdm.update = lambda *_: signal.raise_signal({number:d})"
    )
    assert convert_in_a_process(prelude).returncode == status


@pytest.mark.parametrize("size", [400_000_000, pytest.param(10**10, marks=pytest.mark.full)])
def test_memory_does_not_grow_with_the_file(size, tmp_path):
    with open("in.safetensors", "wb") as file:  # one tensor of zeros, in a sparse file
        file.write(safetensors_bytes({"w": entry("F32", [size // 4], 0, size)}))
        file.truncate(file.tell() + size)
    # Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
    script = (
        "from fastops._cli import main; main(standalone_mode=False);"
        " print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    paths = [tmp_path / name for name in ARGUMENTS[1:3]]
    output = run_python("-c", script, "convert", *paths, "--to", "bfloat16")
    written = paths[1].stat().st_size
    for path in paths:
        path.unlink()
    print(output)
    assert math.isclose(written, size / 2, abs_tol=200)
    assert int(output.split()[-1]) * 1024 < min(size, 2**30)
