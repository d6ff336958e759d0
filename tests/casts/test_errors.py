"""A bad cast gives a clear error of the right kind, and leaves `out` untouched."""

import json

import numpy as np
import pytest

import fastops
from tests.support import refused, run_python

X = np.arange(6, dtype=np.float32).reshape(2, 3)
UNSUPPORTED = ["complex64", "U3", "S3", "O", "M8[s]", "m8[s]", np.dtype([("a", "f4")]), "V4"]
# Where long double is just float64, it is no type of its own.
UNSUPPORTED += [np.longdouble] * (np.dtype(np.longdouble).itemsize > 8)


def check_refused(builtin, words, x=X, dtype=np.float16, **options):
    out = options.setdefault("out", np.full((2, 3), 7, np.float16))
    before = np.array(out)
    with refused(builtin, "cast", *words):
        fastops.cast(x, dtype, **options)
    assert np.array_equal(out, before)
    status = fastops.validate(fastops.cast, x, dtype, **options)
    assert not status
    assert all(word in status.reason for word in words)


@pytest.mark.parametrize("dtype", UNSUPPORTED, ids=str)
def test_unsupported_types(dtype, backend):
    check_refused(TypeError, [str(np.dtype(dtype))], x=np.zeros((2, 3), dtype), backend=backend)
    check_refused(TypeError, [str(np.dtype(dtype))], dtype=dtype, backend=backend)


@pytest.mark.parametrize("dtype", ["float9", 3.5])
def test_something_that_is_no_dtype(dtype):
    check_refused(TypeError, [str(dtype)], dtype=dtype)


@pytest.mark.parametrize("x", [None, "text", {"a": 1}, [1, None], 1j])
def test_something_that_is_no_array_of_numbers(x):
    check_refused(TypeError, [], x=x)


def test_a_ragged_list():
    check_refused(ValueError, [], x=[[1, 2, 3], [4]])


def test_a_masked_array_even_after_a_plain_call(backend):
    masked = np.ma.masked_greater(X, 3)
    for out in [None, np.zeros((2, 3), np.float16)]:
        fastops.cast(X, np.float16, out=out, backend=backend)
        with refused(TypeError, "cast", "mask"):
            fastops.cast(masked, np.float16, out=out, backend=backend)
    check_refused(TypeError, ["mask"], out=np.ma.zeros((2, 3), np.float16), backend=backend)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rounding": "nearest"}, ["'nearest'", "nearest_even", "toward_zero"]),
        ({"rounding": ["ceil"]}, ["ceil", "nearest_even"]),
        ({"backend": "cuda"}, ["cuda", "cpu", "opencl"]),
        ({"backend": ["cpu"]}, ["cpu", "opencl"]),
    ],
    ids=str,
)
def test_bad_options(options, words):
    check_refused(ValueError, words, **options)


@pytest.mark.parametrize("seed", [1.5, "1"])
def test_a_seed_that_is_no_integer(seed):
    check_refused((TypeError, ValueError), ["seed"], rounding="stochastic", seed=seed)


def test_a_bad_out_even_after_a_good_one(backend):
    fastops.cast(X, np.float16, out=np.empty((2, 3), np.float16), backend=backend)
    read_only = np.zeros((2, 3), np.float16)
    read_only.flags.writeable = False
    for builtin, words, out in [
        (ValueError, ["(3, 2)", "(2, 3)"], np.zeros((3, 2), np.float16)),
        (ValueError, ["(6,)", "(2, 3)"], np.zeros(6, np.float16)),
        (ValueError, ["(1, 3)", "(2, 3)"], np.zeros((1, 3), np.float16)),
        (ValueError, ["read-only"], read_only),
        (TypeError, ["int16", "float16"], np.zeros((2, 3), np.int16)),
        (TypeError, ["list"], [[0, 0, 0], [0, 0, 0]]),
    ]:
        check_refused(builtin, words, out=out, backend=backend)


WITHOUT_OPENCL = """
import json, os, sys
import numpy as np
import fastops

seen = {"pyopencl on import": "pyopencl" in sys.modules}
import pyopencl
os.environ["PYOPENCL_HOME"] = os.environ["OCL_ICD_VENDORS"]  # or it would find the `pocl` extra
import fastops._backends.opencl.platforms
fastops._backends.opencl.platforms._INTEL_LIBRARY = "absent"
x, out = np.float32([1, 300]), np.uint8([7, 7])
seen["cpu"] = fastops.cast(x, np.uint8, backend="cpu").tolist()
seen["auto"] = fastops.cast(np.resize(x, 2**23), np.uint8)[-2:].tolist()
seen["plan"] = fastops.plan(fastops.cast, x, np.uint8).backend
seen["valid"] = bool(fastops.validate(fastops.cast, x, np.uint8, backend="opencl"))
try:
    fastops.cast(x, np.uint8, out=out, backend="opencl")
except fastops.FastopsError as error:
    seen["error"] = isinstance(error, RuntimeError) and "OpenCL" in str(error)
seen["out"] = out.tolist()
print(json.dumps(seen))
"""


def test_with_no_driver_only_the_opencl_back_end_fails(tmp_path):
    printed = run_python("-c", WITHOUT_OPENCL, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")
    assert json.loads(printed) == {
        "pyopencl on import": False,
        "cpu": [1, 255],
        "auto": [1, 255],
        "plan": "cpu",
        "valid": False,
        "error": True,
        "out": [7, 7],
    }
