"""Results do not depend on which instructions the target has.

The choice is made once in a process, so each slice of the tests runs in a new one.
"""

import llvmlite.binding
import pytest

from tests.support import run_python

TARGETS = {
    "portable": {"FASTOPS_PORTABLE": "1"},
    "generic": {"NUMBA_CPU_NAME": "generic"},
}
_HOST = llvmlite.binding.get_host_cpu_features()
if all(_HOST.get(feature) for feature in ("avx2", "fma", "f16c")):
    TARGETS["haswell"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}

SLICE = [
    "tests/test_cast_values.py::test_every_pair[{}-float16]",
    "tests/test_cast_values.py::test_every_mode_of_the_common_pairs[{}-float32-float16]",
    "tests/test_cast_values.py::test_every_mode_of_the_common_pairs[{}-float64-float32]",
    "tests/test_operator_values.py::test_every_operator[{}-float16]",
    "tests/test_saturating.py::test_every_operator_in_one_type[{}-int16]",
]


def run_tests(target, *arguments):
    printed = run_python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **TARGETS[target]
    )
    assert " passed" in printed


@pytest.mark.parametrize("target", TARGETS)
def test_a_slice(target):
    # numba's settings mean nothing to OpenCL.
    backends = ["cpu", "opencl"] if target == "portable" else ["cpu"]
    run_tests(target, *(test.format(backend) for backend in backends for test in SLICE))


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_all_the_value_tests(target):
    files = ["cast_values", "cast_cases", "cast_stochastic", "operator_values", "saturating"]
    keyword = "test" if target == "portable" else "not opencl"
    run_tests(target, "-k", keyword, *(f"tests/test_{name}.py" for name in files))
