"""Settings: for a block, for good, and from the environment."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastops
from tests.support import refused, run_python

X = np.ones(100, np.float32)


def where_it_runs(**options):
    with fastops.profile() as profile:
        fastops.cast(X, np.float16, **options)
    (backend,) = {event.backend for event in profile.events if event.kind == "kernel"}
    return backend


@pytest.mark.opencl
def test_blocks_nest_and_are_undone():
    before = where_it_runs()
    with fastops.config(backend="opencl"):
        assert where_it_runs() == "opencl"
        with fastops.config(backend="cpu"):
            assert where_it_runs() == "cpu"
        with fastops.config(threads=1):
            assert where_it_runs() == "opencl"
    assert where_it_runs() == before


def test_a_block_is_undone_after_an_error():
    with fastops.config(backend="cpu"):
        with pytest.raises(KeyError), fastops.config(backend="opencl"):
            raise KeyError
        assert where_it_runs() == "cpu"


@pytest.mark.opencl
def test_a_plain_call_sets_it_for_good():
    with fastops.config(backend="cpu"):
        handle = fastops.config(backend="opencl")
    try:
        assert where_it_runs() == "opencl"
    finally:
        with handle:  # undoes it
            pass


def test_the_keyword_beats_the_setting():
    with fastops.config(backend="opencl"):
        assert [where_it_runs(backend=name) for name in ["cpu", "auto"]] == ["cpu", "cpu"]


@pytest.mark.opencl
def test_other_threads_see_the_setting():
    with fastops.config(backend="opencl"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(where_it_runs).result() == "opencl"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "cuda"}, ["cuda", "opencl"]),
        ({"backend": "opencl", "threads": 0}, ["threads", "0"]),
        ({"backend": "opencl", "threads": -2}, ["threads", "-2"]),
        ({"backend": "opencl", "tuning": "fast"}, ["fast", "rapid"]),
    ],
    ids=str,
)
def test_a_bad_setting_changes_nothing(options, words):
    with fastops.config(backend="cpu"):
        with refused(ValueError, *words):
            fastops.config(**options)
        assert where_it_runs() == "cpu"


COUNT_THREADS = """
import numpy as np, psutil, fastops
{prelude}
before = psutil.Process().num_threads()
fastops.cast(np.ones(2**24, np.float32), np.float16, backend="cpu")
print(1 + psutil.Process().num_threads() - before)
"""


@pytest.mark.parametrize(
    ("environment", "prelude", "count"),
    [
        ({"OMP_NUM_THREADS": "3", "FASTOPS_THREADS": ""}, "", 3),
        ({"OMP_NUM_THREADS": "3", "FASTOPS_THREADS": "1"}, "", 1),
        ({"FASTOPS_THREADS": "1"}, "fastops.config(threads=4)", 4),
    ],
    ids=["OMP_NUM_THREADS", "FASTOPS_THREADS", "config"],
)
def test_the_number_of_threads(environment, prelude, count):
    # Importing numba may start the threads of a BLAS.
    environment = environment | {"OPENBLAS_NUM_THREADS": "1"}
    assert int(run_python("-c", COUNT_THREADS.format(prelude=prelude), **environment)) == count


REPORT = """
import json
try:
    import numpy as np, fastops
    print(json.dumps(fastops.plan(fastops.cast, np.ones(9, np.float32), np.float16).backend))
except ValueError as error:
    print(json.dumps([type(error).__module__, str(error)]))
"""


@pytest.mark.opencl
def test_the_back_end_and_the_cache_folder_from_the_environment(tmp_path):
    folder = tmp_path / "not" / "made yet"
    printed = run_python("-c", REPORT, FASTOPS_BACKEND="cpu", FASTOPS_CACHE_DIR=str(folder))
    assert json.loads(printed) == "cpu"
    assert any(path.is_file() for path in folder.rglob("*"))
    assert json.loads(run_python("-c", REPORT, FASTOPS_BACKEND="opencl")) == "opencl"


@pytest.mark.parametrize("variable", ["FASTOPS_BACKEND", "FASTOPS_THREADS"])
def test_a_bad_variable_is_named(variable):
    module, message = json.loads(run_python("-c", REPORT, **{variable: "plenty"}))
    assert module.startswith("fastops")
    assert variable in message
    assert "plenty" in message
