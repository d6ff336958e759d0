"""Other projects' tests, read from their installed packages."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from numexpr.tests import test_numexpr

import fastops
from tests.operators import array_api
from tests.operators.support import evaluate
from tests.support import run_together

both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@both_widths
def test_numpys_validation_sets(dtype, backend):
    paths = sorted((Path(np.__file__).parent / "_core/tests/data").glob("umath-validation-*.csv"))
    assert len(paths) >= 20
    for path in paths:
        lines = csv.reader(path.read_text(encoding="utf-8").splitlines())
        rows = [row for row in lines if row and row[0] == f"np.{dtype.__name__}"]
        codes = np.array(
            [[int(code, 16) for code in row[1:3]] for row in rows], f"u{dtype().itemsize}"
        )
        x, expected = codes.view(dtype).T.copy()
        result = evaluate(x, backend=backend)[path.stem.rpartition("-")[2]]
        assert np.array_equal(np.isnan(result), np.isnan(expected)), path.name
        defined, limit = ~np.isnan(expected), max(int(row[3]) for row in rows)
        np.testing.assert_array_max_ulp(result[defined], expected[defined], limit)


@both_widths
@np.errstate(all="ignore")
def test_the_array_apis_special_cases_wherever_numpy_meets_them(dtype, backend):
    info = np.finfo(dtype)
    sizes = np.array([0, info.tiny, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, info.max, np.inf, np.nan], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.r_[sizes, -sizes]] * 2))
    values = {"x_i": a, "x1_i": a, "x2_i": b, "min_i": b, "max_i": b[::-1].copy()}
    cases = {name: x for name, x in array_api.special_cases().items() if hasattr(fastops, name)}
    operands = {n: (a, b)[: getattr(getattr(np, n), "nin", 1)] for n in cases}
    operands["clip"] = a, b, values["max_i"]
    # The transcendentals come from the kernel that other tests have built.
    known = {getattr(fastops, name): x for name, x in evaluate(a, b, backend).items()}
    calls = [
        (getattr(fastops, n), operands[n], {}) for n in cases if getattr(fastops, n) not in known
    ]
    known |= zip([call[0] for call in calls], run_together(calls, backend), strict=True)
    for name, listed in cases.items():
        for case in listed:
            chosen = np.logical_and.reduce([array_api.holds(x, values) for x in case.conditions])
            theirs, ours = (
                array_api.holds(case.result, values | {"result": result})[chosen]
                for result in (getattr(np, name)(*operands[name]), known[getattr(fastops, name)])
            )
            assert chosen.any() and (ours | ~theirs).all(), (name, case)
    assert sum(map(len, cases.values())) > 250


@pytest.mark.parametrize(
    "dtype",
    [np.float32, *(pytest.param(x, marks=pytest.mark.full) for x in (np.float64, np.int64))],
)
@np.errstate(all="ignore")
def test_numexprs_expressions(dtype, backend):
    """With its own operands, fused against plain NumPy."""
    steps = np.arange(100, dtype=dtype)
    operands = {
        "a": 2 * steps,
        "b": steps / 100,
        "c": steps,
        "d": steps,
        "e": steps,
        "a2": 0 * steps,
    }
    expressions = [text for _, section in test_numexpr.tests for text in section]
    if dtype is np.int64:  # NumPy refuses negative powers of integers
        expressions = [text for text in expressions if not re.search(r"\*\* ?-\d+$", text)]
    for start in range(0, len(expressions), 40):
        texts = expressions[start : start + 40]
        function = eval(f"lambda {', '.join(operands)}: ({', '.join(texts)},)", dict(vars(np)))
        results = fastops.fuse(function)(*operands.values(), backend=backend)
        for text, result, expected in zip(
            texts, results, function(*operands.values()), strict=True
        ):
            expected = np.asarray(expected)
            tolerance = (
                8 * np.finfo(dtype if dtype is np.float32 else float).eps
                if expected.dtype.kind == "f"
                else 0
            )
            np.testing.assert_allclose(result, expected, tolerance, err_msg=text, strict=True)
