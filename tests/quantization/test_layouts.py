"""Affine quantization at any granularity, for any layout, and through fuse and plan."""

import math

import dask.array
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import Spec
from tests.oracle import quantization as oracle
from tests.oracle import samples
from tests.quantization.support import GRANULARITIES, granularities
from tests.support import (
    assert_matches,
    assert_same_bits,
    broadcastable_to,
    kinds,
    layouts,
    refused,
    shapes,
    writes_only_to,
)


def operands(shape, where, seed=0):
    """Values, with scales and zero points for uint8."""
    rng = np.random.default_rng(seed)
    groups = oracle.parameter_shape(shape, **where)
    x = np.array(rng.normal(0, 30, shape), np.float32)
    scale = np.array(rng.uniform(0.1, 2, groups), np.float32)
    return x, scale, samples.random_codes("uint8", groups, seed)


def check_round_trip(x, scale, zero_point, where, backend):
    q = fastops.quantize(x, "uint8", scale, zero_point, **where, backend=backend)
    assert_same_bits(q, oracle.quantize(x, "uint8", scale, zero_point, **where), x)
    back = fastops.dequantize(q, scale, zero_point, **where, backend=backend)
    assert_same_bits(back, oracle.dequantize(q, scale, zero_point, **where), q)


def check_any_layout(data, backend):
    shape = data.draw(shapes(max_size=5000))
    where = data.draw(granularities(len(shape)))
    x, scale, zero_point = (data.draw(layouts(a.ndim)).place(a) for a in operands(shape, where))
    out = data.draw(layouts(len(shape))).place(np.zeros(shape, np.uint8))
    with writes_only_to(out):
        q = fastops.quantize(x, "uint8", scale, zero_point, **where, out=out, backend=backend)
    assert q is out
    assert_same_bits(q, oracle.quantize(x, "uint8", scale, zero_point, **where), x)


@settings(max_examples=60)
@given(st.data())
def test_any_layout_on_the_cpu(data):
    check_any_layout(data, "cpu")


@pytest.mark.opencl
@settings(max_examples=4)
@given(st.data())
def test_any_layout_in_opencl(data):
    check_any_layout(data, "opencl")


@pytest.mark.full
@settings(max_examples=300)
@given(data=st.data())
def test_many_more_layouts(data, backend):
    check_any_layout(data, backend)


@pytest.mark.parametrize("length", [31, 64, 65, 95])
def test_the_last_block_may_be_short(length, backend):
    where = {"block_size": 32}
    check_round_trip(*operands((3, length), where), where, backend)


@pytest.mark.parametrize("where", [{"axis": 1}, {"block_size": 4}], ids=str)
def test_one_number_may_stand_for_all_scales_or_all_zero_points(where):
    x, scale, zero_point = operands((5, 18), where)
    check_round_trip(x, scale, 100, where, "cpu")
    check_round_trip(x, np.float32(0.5), zero_point, where, "cpu")
    check_round_trip(x, 0.5, np.array(3), where, "cpu")
    q = samples.random_codes("uint8", x.shape)
    for given_ in [(scale, 7, 0.5, zero_point), (0.5, zero_point, scale, None)]:
        got = fastops.requantize(q, "uint8", *given_, **where)
        assert_same_bits(got, oracle.requantize(q, "uint8", *given_, **where))


@pytest.mark.parametrize("shape", [(), (1,), (5, 18)])
def test_a_number_may_have_shape_1(shape):
    x, _, _ = operands(shape, {})
    check_round_trip(x, np.float32([0.5]), np.uint8([9]), {}, "cpu")
    if shape:
        check_round_trip(x, np.float32([0.5]), np.uint8([9]), {"axis": 0}, "cpu")


def test_lists_and_numbers_are_arrays():
    q = fastops.quantize([[1.0, 2.0], [3.0, 4.0]], "int8", [0.5, 0.25], [1, -1], axis=0)
    assert_same_bits(q, np.int8([[3, 5], [11, 15]]))
    assert_same_bits(fastops.quantize(2.5, "int8", 0.5), np.int8(5))


@pytest.mark.parametrize("shape", [(0,), (0, 40), (3, 0), (2, 0, 5)])
@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_empty(shape, where, backend):
    check_round_trip(*operands(shape, where), where, backend)


def test_zero_dimensions(backend):
    check_round_trip(*operands((), {}), {}, backend)


@pytest.mark.parametrize("where", [{}, {"axis": 0}, {"block_size": 32}], ids=str)
def test_large(where, backend):
    check_round_trip(*operands((517, 2051), where), where, backend)


@pytest.mark.opencl
@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_device_arrays_stay_on_the_device(where):
    x, scale, zero_point = operands((9, 70), where)
    want = oracle.quantize(x, "uint8", scale, zero_point, **where)
    on_device = [fastops.to_device(a) for a in (x, scale, zero_point)]
    for values, *parameters in [on_device, (on_device[0], scale, zero_point), (x, *on_device[1:])]:
        q = fastops.quantize(values, "uint8", *parameters, **where)
        assert q.queue == on_device[0].queue
        assert_same_bits(fastops.to_host(q), want)
    back = fastops.to_host(fastops.dequantize(q, *parameters, **where))
    assert_same_bits(back, oracle.dequantize(want, scale, zero_point, **where))


@pytest.mark.parametrize("where", [{}, {"block_size": 32}], ids=str)
def test_out_may_overlap_the_input(where, backend):
    _, scale, zero_point = operands((100_001,), where)
    memory = samples.random_codes("uint8", 100_002)
    parameters = "uint8", scale, zero_point, 1.5, 100
    want = oracle.requantize(memory[:-1], *parameters, **where)
    fastops.requantize(memory[:-1], *parameters, **where, out=memory[1:], backend=backend)
    assert_same_bits(memory[1:], want)


@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_dequantize_add_quantize_is_one_kernel(where, backend):
    def add(ops, a, b, scale, zero_point, new_scale):
        total = ops.dequantize(a, scale, zero_point, **where) + ops.dequantize(b, 0.25, -3)
        return ops.quantize(total, "uint8", new_scale, 128)

    _, scale, zero_point = operands((8, 96), where)
    a, b = samples.random_codes("uint8", (8, 96)), samples.random_codes("int8", 96)
    fused = fastops.fuse(lambda *args: add(fastops, *args))
    for new_scale in (1.7, 0.9):
        with fastops.profile() as profile:
            got = fused(a, b, scale, zero_point, new_scale, backend=backend)
        assert_same_bits(got, add(oracle, a, b, scale, zero_point, new_scale))
        assert kinds(profile).count("kernel") == 1
    assert "compile" not in kinds(profile)


def test_fusing_keeps_each_rounding(backend):
    def through(ops, x, rows, columns):
        q = ops.quantize(x * np.float32(3), "int4", rows, axis=0)
        q = ops.requantize(q, "float8_e4m3fn", 0.3, 1, columns, None, block_size=16)
        return q, ops.dequantize(q, rows, axis=0, dtype="bfloat16")

    x, rows, _ = operands((9, 70), {"axis": 0})
    args = x / 20, rows, operands((9, 70), {"block_size": 16})[1]
    results = fastops.fuse(lambda *args: through(fastops, *args))(*args, backend=backend)
    for got, want in zip(results, through(oracle, *args), strict=True):
        assert_matches(got, want)


def test_a_fused_operand_may_be_smaller_than_the_result(backend):
    def biased(ops, x, bias, scale):
        return x + ops.dequantize(bias, scale, axis=0)

    x, scale, bias = operands((9, 70), {"axis": 1})
    got = fastops.fuse(lambda *args: biased(fastops, *args))(x, bias, scale, backend=backend)
    assert_same_bits(got, biased(oracle, x, bias, scale))


def check_fused_granularities(data, backend):
    """Two granularities in one kernel, with a computed scale and an operand that broadcasts."""
    shape = data.draw(shapes(max_size=5000))
    smaller = data.draw(broadcastable_to(shape))
    inner, outer = (data.draw(granularities(len(s))) for s in (smaller, shape))

    def mix(ops, x, scale, zero_point, q, q_scale):
        total = x + ops.dequantize(q, q_scale * np.float32(0.3), 128, **inner)
        return ops.quantize(total, "uint8", scale, zero_point, **outer)

    q = samples.random_codes("uint8", smaller)
    args = *operands(shape, outer), q, operands(smaller, inner)[1]
    placed = [data.draw(layouts(a.ndim)).place(a) for a in args]
    got = fastops.fuse(lambda *args: mix(fastops, *args))(*placed, backend=backend)
    assert_same_bits(got, mix(oracle, *args))


@settings(max_examples=30)
@given(st.data())
def test_granularities_mix_in_a_fused_function(data):
    check_fused_granularities(data, "cpu")


@pytest.mark.full
@settings(max_examples=150)
@given(data=st.data())
def test_many_more_mixed_granularities(data, backend):
    check_fused_granularities(data, backend)


def test_a_new_scale_compiles_nothing(backend):
    x, _, _ = operands((100,), {})
    check_round_trip(x, 0.5, 3, {}, backend)
    with fastops.profile() as profile:
        check_round_trip(x, 0.7, 200, {}, backend)
    assert "compile" not in kinds(profile)


@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_a_plan(where, backend):
    specs = [Spec(a.shape, a.dtype) for a in operands((9, 70), where)]
    assert fastops.validate(fastops.quantize, specs[0], "uint8", *specs[1:], **where)
    plan = fastops.plan(fastops.quantize, specs[0], "uint8", *specs[1:], **where, backend=backend)
    assert plan.results == (Spec((9, 70), "uint8"),)
    for seed in range(2):
        x, scale, zero_point = operands((9, 70), where, seed)
        with fastops.profile() as profile:
            q = plan(x, scale, zero_point)
        assert "compile" not in kinds(profile)
        assert_same_bits(q, oracle.quantize(x, "uint8", scale, zero_point, **where))
        with refused(ValueError, "scale"):
            plan(x, np.full_like(scale, math.nan), zero_point)


@pytest.mark.parametrize("where", GRANULARITIES, ids=str)
def test_dask_arrays_stay_lazy(where):
    x, scale, zero_point = operands((9, 70), where)
    lazy = dask.array.from_array(x, chunks=(5, 25))
    q = fastops.quantize(lazy, "uint8", scale, zero_point, **where)
    assert isinstance(q, dask.array.Array)
    assert_same_bits(q.compute(), oracle.quantize(x, "uint8", scale, zero_point, **where))
