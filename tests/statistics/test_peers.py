"""The cases of NumPy's and bottleneck's own tests, read from the installed packages."""

import re
from pathlib import Path

import bottleneck
import numpy as np
import pytest
from bottleneck.tests.util import arrays

import fastops
from tests.statistics.support import WINDOWS
from tests.support import run_python


@pytest.mark.parametrize("types", ["d", pytest.param("?bhilqBHILQefd", marks=pytest.mark.full)])
def test_numpys_nan_functions(types, tmp_path):
    tests = Path(np.__file__).parent / "lib" / "tests" / "test_nanfunctions.py"
    (tmp_path / "pytest.ini").touch()
    printed = run_python(
        *("-m", "pytest", "-q", "-c", str(tmp_path / "pytest.ini"), "--noconftest"),
        *("-p", "no:cacheprovider", "-p", "tests.statistics.beside_numpy", str(tests)),
        *("-k", "not (Median or Percentile or Quantile or signature)"),
        STATISTICS_TYPES=types,
    )
    assert "DIFFERS" not in printed, printed
    assert int(re.search(r"COMPARED 11 functions in (\d+) calls", printed)[1]) > 250


def cases(name, types):
    return (x for x in arrays(name) if x.dtype.char in types.replace("q", "lq"))


@pytest.mark.parametrize(
    ("types", "most"), [("f", 6), pytest.param("fdeiq", 100, marks=pytest.mark.full)]
)
@pytest.mark.parametrize("name", WINDOWS)
def test_bottlenecks_windows(name, types, most):
    """Its tests compare with the plain versions in `bottleneck.slow`, and so does this."""
    compared = 0
    for x in (x for x in cases(name, types) if x.size <= most):
        for axis in range(x.ndim):
            for window in range(1, x.shape[axis] + 1):
                for min_count in {None, 1, (window + 1) // 2}:
                    found = getattr(fastops, name)(x, window, min_count, axis)
                    expected = getattr(bottleneck.slow, name)(x, window, min_count, axis)
                    assert found.dtype == expected.dtype.newbyteorder("=")
                    tolerance = max(4 * np.finfo(found.dtype).eps, 1e-12)
                    np.testing.assert_allclose(
                        found, expected, tolerance, tolerance, err_msg=repr(x)
                    )
                    compared += 1
    assert compared > 100


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanstd", "nanmin", "nanmax", "nanargmax"])
def test_bottlenecks_reductions(name):
    for x in cases(name, "fdeiq"):
        for axis in (None, *range(x.ndim)):
            try:
                expected = getattr(bottleneck.slow, name)(x, axis)
            except ValueError:
                with pytest.raises(ValueError, match=name):
                    getattr(fastops, name)(x, axis)
                continue
            np.testing.assert_allclose(
                getattr(fastops, name)(x, axis), expected, 1e-3, err_msg=repr(x)
            )
