"""The examples, run as a user runs them."""

import re

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import run_python


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    weights = np.random.default_rng(0).normal(size=(64, 128)).astype(ml_dtypes.bfloat16)
    save_file({"weight": weights, "norm": weights[0], "steps": np.arange(3)}, path)
    return path


@pytest.mark.opencl
def test_first_cast():
    output = run_python("examples/first_cast.py")
    timed = re.findall(r"^  (\S.*?) +[\d.]+ ms +[\d.]+ GB/s$", output, re.MULTILINE)
    assert timed == ["NumPy", "fastops, CPU", "fastops, OpenCL"] * 2


def test_first_cast_without_a_driver():
    script = (
        "import runpy, pyopencl; pyopencl.get_platforms = list;"
        " from fastops._backends.opencl import platforms; platforms._INTEL_LIBRARY = 'absent';"
        " runpy.run_path('examples/first_cast.py')"
    )
    output = run_python("-c", script, OCL_ICD_VENDORS="")  # which also hides NVIDIA's
    assert output.count("fastops, CPU") == 2
    (line,) = [line for line in output.splitlines() if "OpenCL" in line]
    assert "install" in line


@pytest.mark.opencl
def test_cast_checkpoint(checkpoint):
    output = run_python("examples/cast_checkpoint.py", checkpoint)
    assert "2 tensors, 8,320 values" in output
    assert "to float8_e4m3fn on opencl" in output
    assert "the same bits" in output


def test_quantize_checkpoint(checkpoint):
    lines = run_python("examples/quantize_checkpoint.py", checkpoint).splitlines()[2:]
    rows = {line.split()[0]: line.split()[-4:-2] for line in lines}
    bits = {name: float(row[0]) for name, row in rows.items()}
    assert bits == {"int8": 8 + 32 / 128, "MXFP8": 8 + 8 / 32, "MXFP4": 4 + 8 / 32, "NVFP4": 4.5}
    error = {name: float(row[1].rstrip("%")) for name, row in rows.items()}
    assert 0.3 < error["int8"] < error["MXFP8"] < error["NVFP4"] < error["MXFP4"] < 15


def figures(example):
    return [float(line.split()[-1]) for line in run_python(example).splitlines()]


def test_nvfp4_training():
    exact, quantized, trained = figures("examples/nvfp4_training.py")
    assert exact < trained < 0.95 * quantized


def test_bfloat16_adamw():
    exact, nearest, stochastic = figures("examples/bfloat16_adamw.py")
    assert exact < 1.8 and nearest == 2 and stochastic == pytest.approx(exact, abs=0.005)


def test_numba_bfloat16():
    assert run_python("examples/numba_bfloat16.py").startswith("100.0% ")
