"""Finding OpenCL drivers, with whichever one is installed in the place of NVIDIA's."""

from pathlib import Path

import pytest

from tests.support import run_python

pytestmark = pytest.mark.opencl

_UNLISTED = """
import sys, numpy as np, pyopencl as cl, fastops
from fastops._backends.opencl import platforms

cl.get_platforms = list  # the loader knows of no driver
platforms._NVIDIA_LIBRARY, platforms._INTEL_LIBRARY = sys.argv[1], "absent"
if fastops.devices():
    print(fastops.to_host(fastops.add(fastops.to_device(np.float32([1, 2])), 1)))
"""
_COUNT = "import fastops; print(len(fastops.devices()))"


@pytest.fixture
def library(monkeypatch):
    monkeypatch.delenv("OCL_ICD_VENDORS", raising=False)
    registered = sorted(Path("/etc/OpenCL/vendors").glob("*.icd"))
    if not registered:
        pytest.skip("the system has no OpenCL driver: install pocl-opencl-icd")
    return registered[0].read_text(encoding="utf-8").strip()


def test_a_driver_that_the_loader_does_not_list_is_found_and_runs(library):
    assert run_python("-c", _UNLISTED, library) == "[2. 3.]\n"


def test_an_absent_library_or_a_choice_of_drivers_adds_no_device(library, tmp_path):
    assert run_python("-c", _UNLISTED, "libabsent.so.1") == ""
    assert run_python("-c", _UNLISTED, library, OCL_ICD_VENDORS=str(tmp_path)) == ""


def test_a_driver_that_is_named_twice_is_listed_once(library):
    twice = run_python("-c", _COUNT, OCL_ICD_FILENAMES=f"{library}:{library}")
    assert twice == run_python("-c", _COUNT) != "0\n"
