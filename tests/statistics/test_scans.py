"""Scans and products against the oracle, which follows the documented order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import reductions, samples
from tests.oracle import statistics as oracle
from tests.oracle.formats import FORMATS
from tests.reductions.support import kernels_run, spread
from tests.statistics.support import SCANS, check, with_gaps
from tests.support import assert_same_bits, layouts, refused, shapes, writes_only_to

# Rows in order, side by side, tiny, and cut into runs, along them and across.
KINDS_OF_ROWS = [((3, 1001), 1), ((301, 70), 0), ((70, 5), 1), ((150_001,), 0), ((4100, 33), 0)]
KINDS_OF_ROWS += [((70_000, 3), 0)]  # too few to fill a vector


def test_the_oracle_pairs_the_same_elements_as_sum():
    x = spread(77)
    sums = [reductions.sum(x[: k + 1]) for k in range(len(x))]
    assert_same_bits(oracle.cumsum(x), np.array(sums))


@pytest.mark.parametrize(("shape", "axis"), KINDS_OF_ROWS, ids=str)
def test_each_kind_of_row(shape, axis, backend):
    check("nancumsum", with_gaps(shape), axis, backend=backend)
    check("cummax", spread(shape).cumsum(axis), axis, backend=backend)


@pytest.mark.parametrize(("shape", "axis"), KINDS_OF_ROWS, ids=str)
def test_products_on_each_kind_of_row(shape, axis):
    x = 1 + with_gaps(shape, np.float64) / 64
    check("nancumprod", x, axis, backend="cpu")
    check("nanprod", x, axis, backend="cpu")


@pytest.mark.parametrize("axis", [None, (0, 2), ()], ids=str)
def test_products_over_several_axes(axis, backend):
    check("prod", 1 + spread((5, 7, 33)) / 64, axis, keepdims=bool(axis), backend=backend)


@settings(max_examples=40)
@given(st.data(), shapes(3), st.sampled_from([*SCANS, "prod"]))
def test_any_shape_type_and_layout(data, shape, name):
    dtype = data.draw(st.sampled_from(FORMATS)).dtype
    axis = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
    x = data.draw(layouts(len(shape))).place(samples.mixed(dtype, shape))
    check(name, x, axis, backend="cpu")


@pytest.mark.opencl
@settings(max_examples=8)
@given(st.data(), shapes(3), st.sampled_from([*SCANS, "prod"]))
def test_any_shape_type_and_layout_on_opencl(data, shape, name):
    dtype = data.draw(st.sampled_from(FORMATS)).dtype
    axis = data.draw(st.sampled_from([None, *range(len(shape))]))
    x = data.draw(layouts(len(shape))).place(samples.mixed(dtype, shape))
    check(name, x, axis, backend="opencl")


@pytest.mark.full
@pytest.mark.parametrize("name", [*SCANS, "prod"])
@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_every_type(name, format, backend):
    check(name, samples.mixed(format.dtype, (40, 300)), 1, backend=backend)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
def test_the_bits_do_not_depend_on_the_threads(threads):
    with fastops.config(threads=threads):
        for shape, axis in (((300_007,), 0), ((300, 2500), 0), ((300, 1100), 1)):
            check("cumsum", spread(shape), axis, backend="cpu")


@pytest.mark.parametrize(
    ("source", "target"),
    [("int8", "int8"), ("uint32", "int16"), ("int64", None), ("float16", None)],
)
def test_a_saturated_sum_clamps_each_exact_total(source, target, backend):
    x = samples.random_codes(np.dtype(source), (3, 200))
    check("cumsum", np.nan_to_num(x), 1, dtype=target, saturate=True, backend=backend)


def test_dtype_and_out():
    x = spread((4, 50))
    check("cumsum", x, 1, dtype=np.float16, backend="cpu")
    check("cumprod", np.arange(1, 40), dtype=np.int16, backend="cpu")
    for name in ("cumsum", "cumprod"):
        found = getattr(fastops, name)(np.int8([3, 0, 1]), dtype=bool)
        assert_same_bits(found, getattr(np, name)(np.int8([3, 0, 1]), dtype=bool))
    out = np.zeros((4, 100))[:, ::2]
    with writes_only_to(out):
        assert fastops.cumsum(x, 1, out=out) is out
    assert_same_bits(out, oracle.cumsum(x, 1, dtype=np.float64))


def test_in_place():
    x = spread(200_000)
    expected = oracle.cumsum(x)
    assert_same_bits(fastops.cumsum(x, out=x), expected)


def test_a_result_is_laid_out_like_its_operand():
    assert fastops.cumsum(np.asfortranarray(spread((9, 20))), 0).flags.f_contiguous


def test_a_contiguous_array_is_flattened_without_a_copy():
    assert kernels_run(fastops.cumsum, spread((9, 20))) == (1, 0)


def test_only_the_result_of_a_product_can_overflow():
    assert fastops.prod(np.arange(1000.0)) == 0
    assert not fastops.cumprod(np.arange(1000.0)).any()
    found = fastops.cumprod(np.float32([2**100, 2**100, 2**-120, 2**-120, 2**-120]))
    assert_same_bits(found, np.float32([2**100, np.inf, 2**80, 2**-40, 0]))


def test_errors():
    x = spread((3, 4))
    with refused(np.exceptions.AxisError, "cumsum", "axis 2"):
        fastops.cumsum(x, 2)
    with refused(TypeError, "cummax", "one integer"):
        fastops.cummax(x, (0, 1))
    with refused(ValueError, "shape"):
        fastops.cumsum(x, out=np.empty((3, 4), np.float32))
    huge = fastops.Spec((2**32 + 1,), np.int32)
    assert "too many terms" in fastops.validate(fastops.cumsum, huge, saturate=True).reason


def test_plan_and_profile(backend):
    x = spread((3, 1001))
    planned = fastops.plan(fastops.nancumsum, fastops.Spec(x.shape, x.dtype), 1, backend=backend)
    with fastops.profile() as profile:
        assert_same_bits(planned(x), oracle.cumsum(x, 1))
    assert "nancumsum" in str(profile)
