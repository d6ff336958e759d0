"""`where=` and `order=`, against NumPy; and what a row of the table brings with it."""

import inspect
import re

import numpy as np
import pytest

import fastops
from fastops._cli import check_cases
from fastops._ops.operator_table import NUMPY, OPERATORS
from tests.oracle import operators, samples
from tests.support import assert_same_bits, refused


@np.errstate(all="ignore")
def test_where_keeps_the_other_elements_of_out(backend):
    a, b = np.float32([[1, 2, 3, 4]] * 50), np.float32([2, 0, 4, 0])
    out = samples.mixed("float64", 200).reshape(50, 4).copy()
    out.view(np.uint64)[0, 1] = 0xFFF0000000000123  # a signalling NaN keeps its bits
    expected = np.divide(a, b, out=out.copy(), where=b != 0)
    assert fastops.divide(a, b, out=out, where=b != 0, backend=backend) is out
    assert_same_bits(out, expected)


def test_where_without_out_gives_zeros_and_broadcasts(backend):
    x, mask = np.int8([100, -3]), np.array([[True], [False]])
    result = fastops.add(x, x, where=mask, saturate=True, backend=backend)
    assert_same_bits(result, np.int8([[127, -6], [0, 0]]))


def test_where_as_one_bool_and_with_an_overlapping_out():
    x = np.arange(1000.0)
    assert_same_bits(fastops.clip(x, 1, 2, where=False), np.zeros(1000))
    mask, expected = x[1:] % 3 == 0, x.copy()
    np.negative(expected[:-1], out=expected[1:], where=mask)
    fastops.negative(x[:-1], out=x[1:], where=mask)
    assert_same_bits(x, expected)


@pytest.mark.parametrize("mask", [np.int8([1, 0]), None], ids=repr)
def test_where_must_be_bool(mask):
    with refused(TypeError, "exp", "where", "bool"):
        fastops.exp(np.ones(2), where=mask)


@pytest.mark.parametrize("order", "KACFf")
def test_order_lays_results_out_as_numpy_does(order):
    x = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    views = [x, np.asfortranarray(x), x.transpose(1, 0, 2), x.T[::2]]
    for a in views:
        pairs = [(fastops.cast(a, np.int16, order=order), a.astype(np.int16, order=order))]
        for b in (a, a[0, 0], np.ascontiguousarray(a), 1):
            pairs.append((fastops.add(a, b, order=order), np.add(a, b, order=order)))
        for result, expected in pairs:
            assert_same_bits(result, expected)
            assert result.strides == expected.strides


def test_an_unknown_order_is_refused():
    with refused(ValueError, "cast", "order", "'F'"):
        fastops.cast(np.ones(2), np.int8, order="row")


def test_a_row_is_exported_hooked_checked_and_has_an_oracle():
    groups = (check_cases.GROUPS[name]() for name in ("operators", "transcendentals"))
    checked = {case.function for group in groups for batch in group for case in batch}
    for name, row in OPERATORS.items():
        assert getattr(fastops, name) is row.function
        assert row.function in checked, name
        assert not hasattr(np, name) or NUMPY[getattr(np, name)] is row.function
        exact = operators.EXACT + operators.IRREGULAR
        assert name in (operators.APPROXIMATE + operators.SPECIAL if row.transcendental else exact)


def test_every_real_ufunc_is_here_under_all_its_names():
    for name in np.__all__:
        ufunc = vars(np).get(name)
        if isinstance(ufunc, np.ufunc) and ufunc.signature is None and name != "isnat":
            assert getattr(fastops, name) is NUMPY[ufunc], name


def test_import_star_hides_no_new_built_in():
    names = {}
    exec("from fastops import *", names)
    assert "arctan2" in names and not {"round", "divmod", "pow"} & names.keys()


def test_an_operators_help_lists_every_parameter():
    for function in [fastops.cast, fastops.cast_up, *(row.function for row in OPERATORS.values())]:
        for name in inspect.signature(function).parameters:
            assert f"\n{name}\n    " in function.__doc__


def test_every_functions_help_names_its_parameters():
    functions = [getattr(fastops, name) for name in dir(fastops) if not name.startswith("_")]
    functions = [function for function in functions if hasattr(function, "_dispatched")]
    assert fastops.requantize in functions
    for function in functions:
        for parameter in inspect.signature(function).parameters:
            assert re.search(rf"\b{parameter}\b", function.__doc__), (function, parameter)
