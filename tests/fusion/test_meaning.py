"""Operands with units, nulls, masks or labels keep their meaning, or are refused."""

import astropy.units as u
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr
from astropy.table import Column, MaskedColumn
from astropy.utils.masked import Masked

import fastops
from tests.fusion.support import strict
from tests.support import assert_same_bits, refused

X = np.array([1.0, 2.0])
UNITS = pint.UnitRegistry()
double = fastops.fuse(lambda x: x + x)


class GivesMasked:
    """As a netCDF variable does."""

    def __array__(self, dtype=None, copy=None):
        return np.ma.array(X, mask=[0, 1])


class Wrapper(torch.Tensor):
    """Made as DTensor is: it has a shape, strides and an offset, but no storage."""

    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (2,), (1,), storage_offset=4096)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


REFUSED = {
    "astropy quantity": (X * u.km, "km"),
    "astropy percent": (X * u.percent, "%"),
    "astropy column": (Column(X, unit="s"), "unit"),
    "pint quantity": (X * UNITS.km, "kilometer"),
    "pint number": (2.0 * UNITS.km, "kilometer"),
    "list of quantities": ([X * u.km, X * u.m], "km"),
    "xarray around pint": (xr.DataArray(X * UNITS.km), "kilometer"),
    "astropy masked": (Masked(X, mask=[0, 1]), "mask"),
    "astropy masked column": (MaskedColumn(X, mask=[0, 1]), "mask"),
    "list of masked arrays": ([[np.ma.array(X, mask=[0, 1])]], "mask"),
    "gives a masked array": (GivesMasked(), "mask"),
    "arrow": (pa.array([1, None]), "nulls"),
    "arrow chunks": (pa.chunked_array([[1], [None]]), "nulls"),
    "arrow table": (pa.table({"a": [1, None]}), "nulls"),
    "polars": (pl.Series([1, None]), "nulls"),
    "polars frame": (pl.DataFrame({"a": [1, 2], "b": [1, None]}), "nulls"),
    "pandas nullable": (pd.Series([1, None], dtype="Int64"), "nulls"),
    "pandas on arrow": (pd.Series([1, None], dtype="int64[pyarrow]"), "nulls"),
    "pandas frame": (pd.DataFrame({"a": pd.array([1, None])}), "nulls"),
    "tensor without storage": (Wrapper(), "memory"),
}
ACCEPTED = {
    "dimensionless": X * u.dimensionless_unscaled,
    "column": Column(X),
    "arrow": pa.array(X),
    "polars": pl.Series(X),
    "pandas": pd.Series(X, index=["unit", "mask"]),
    "pandas nullable": pd.Series(X, dtype="Float64"),
    "xarray": xr.DataArray(X, attrs={"units": "K"}),
    "parameter": torch.nn.Parameter(torch.from_numpy(X)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_lose_its_meaning_is_refused(name):
    given, word = REFUSED[name]
    for function in [
        lambda: fastops.cast(given, np.int32),
        lambda: fastops.add(X, given),
        lambda: fastops.quantize_blocks(given, "mxfp4"),
        lambda: fastops.to_host(given),
        lambda: strict(lambda x: x + x)(given),
        lambda: strict(lambda x: x + given)(X),
    ]:
        with refused(TypeError, word):
            function()


def test_an_out_with_a_unit_is_refused():
    with refused(TypeError, "km"):
        fastops.add(X, X, out=X * u.km)


@pytest.mark.parametrize("name", ACCEPTED)
def test_plain_numbers_in_another_container_are_taken(name):
    assert_same_bits(fastops.negative(ACCEPTED[name]), -X)
    assert_same_bits(double(ACCEPTED[name]), X + X)


SERIES = pd.Series(X, index=["a", "b"])
FRAME = pd.DataFrame([X, 10 * X], index=["p", "q"], columns=["a", "b"])
GRID = xr.DataArray([X, 10 * X], coords={"y": [0, 1], "x": [5, 6]})
subtract = fastops.fuse(lambda a, b: a - b)


@pytest.mark.parametrize("function", [fastops.subtract, subtract])
def test_labels_that_agree_give_the_librarys_own_values(function):
    for a, b in [(SERIES, SERIES * 3), (FRAME, SERIES), (GRID, GRID[0]), (GRID, X)]:
        assert_same_bits(function(a, b), np.asarray(a - b))


@pytest.mark.parametrize("function", [fastops.subtract, strict(lambda a, b: a - b)])
def test_labels_that_differ_are_refused(function):
    for a, b, word in [
        (SERIES, SERIES[::-1], "align"),
        (SERIES, SERIES[:1], "align"),
        (FRAME, FRAME["a"], "align"),
        (FRAME, FRAME.T, "align"),
        (GRID, GRID[::-1], "align"),
        (GRID, GRID.T, "broadcast"),
        (GRID, GRID[:, 0], "broadcast"),
    ]:
        with refused(ValueError, word):
            function(a, b)


def test_a_labelled_scale_may_run_along_the_first_axis():
    scale = FRAME["a"]
    assert fastops.quantize(FRAME, np.int8, scale, axis=0).tolist() == [[1, 2], [1, 2]]
    with refused(ValueError, "align"):
        fastops.quantize(FRAME, np.int8, scale[::-1], axis=0)


@pytest.mark.parametrize("planned", [False, True])
def test_a_labelled_scale_must_agree_with_its_own_axis(planned):
    """Both axes have the same labels, as in a matrix of correlations, but in different orders."""
    frame = pd.DataFrame(np.full((2, 2), 4.0), index=["a", "b"], columns=["b", "a"])
    scale = pd.Series([1.0, 2.0], index=["a", "b"])

    def quantized(axis):
        if planned:
            plan = fastops.plan(fastops.quantize, frame.values, np.int8, scale.values, axis=axis)
            return plan(frame, scale)
        return fastops.quantize(frame, np.int8, scale, axis=axis)

    assert quantized(0).tolist() == quantized(-2).tolist() == [[4, 4], [2, 2]]
    with refused(ValueError, "align"):
        quantized(1)


def test_a_tiny_number_survives_a_thread_that_flushes_subnormals(backend):
    x, narrow = np.float32([1e30]), np.array([2.0**100], fastops.bfloat16)
    expected = x * 1e-40
    torch.set_flush_denormal(True)
    try:
        results = [
            fastops.multiply(a, b, backend=backend) for a, b in [(x, 1e-40), (narrow, 2**-130)]
        ]
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(results[0], expected)
    assert results[1].tolist() == [2**-30]
