"""Affine quantization equals ONNX Runtime's, and so does the oracle that other tests use."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import fastops
from tests.oracle import arrays, samples
from tests.oracle import quantization as oracle
from tests.oracle.formats import format_of
from tests.support import assert_matches, assert_same_bits, run_together

SHAPE = (5, 37, 70)
GRANULARITIES = {
    "tensor": {},
    "first axis": {"axis": 0},
    "middle axis": {"axis": 1},
    "last axis": {"axis": -1},
    "blocks in rows": {"axis": -1, "block_size": 32},
    "blocks across rows": {"axis": 1, "block_size": 16},
}
INTEGERS = ["int8", "uint8", "int16", "uint16", "int4", "uint4", "int2", "uint2"]


def run_onnx(operator, operands, dtype, **attributes):
    """One operator in ONNX Runtime. Its result leaves as float32, which holds all of these."""
    names = ["x", "scale", "zero_point"][: len(operands)]
    nodes = [
        helper.make_node(operator, names, ["y"], **attributes),
        helper.make_node("Cast", ["y"], ["wide"], to=helper.TensorProto.FLOAT),
    ]
    result = helper.make_tensor_value_info("wide", helper.TensorProto.FLOAT, None)
    constants = list(map(numpy_helper.from_array, operands, names))
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, operator, [], [result], constants),
        opset_imports=[helper.make_opsetid("", 25)],
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return arrays.cast(session.run(None, {})[0], dtype)


def near_ties(dtype, scale, where):
    """Whole and half steps to either side of the type's range, and the floats next to them."""
    rng = np.random.default_rng(1)
    reach = 2 ** (format_of(dtype).bits + 1)
    steps = np.rint(rng.uniform(-reach, reach, SHAPE) * rng.choice([1, 0.3], SHAPE)) / 2
    x = (steps * oracle.spread(scale, SHAPE, **where)).astype(np.float32)
    return np.nextafter(x, x + rng.integers(-1, 2, SHAPE).astype(np.float32) * 1000)


def check_integers(types, granularity, backend):
    where = GRANULARITIES[granularity]
    shape = oracle.parameter_shape(SHAPE, **where)
    scale = np.array(np.random.default_rng(0).uniform(0.01, 9, shape), np.float32)
    calls, expected = [], []
    for dtype in types:
        zero_point = samples.random_codes(dtype, shape)
        x, q = near_ties(dtype, scale, where), samples.random_codes(dtype, SHAPE, 2)
        calls.append((fastops.quantize, (x, dtype, scale, zero_point), where))
        expected.append(run_onnx("QuantizeLinear", (x, scale, zero_point), dtype, **where))
        calls.append((fastops.dequantize, (q, scale, zero_point), where))
        expected.append(run_onnx("DequantizeLinear", (q, scale, zero_point), "float32", **where))
    for (function, operands, _), result, want in zip(
        calls, run_together(calls, backend), expected, strict=True
    ):
        note = f"{function.__name__} {operands[-1].dtype}"
        assert_same_bits(result, want, operands[0], note=note)
        assert_same_bits(getattr(oracle, function.__name__)(*operands, **where), want, note=note)


@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_integers_equal_onnx_runtime_on_the_cpu(granularity):
    check_integers(INTEGERS, granularity, "cpu")


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("granularity", "types"),
    [
        ("tensor", INTEGERS),
        ("first axis", ["int8", "uint16"]),
        ("middle axis", ["int16", "uint2"]),
        ("last axis", ["uint8", "int2"]),
        ("blocks in rows", ["int4"]),
        ("blocks across rows", ["uint4"]),
    ],
)
def test_integers_equal_onnx_runtime_in_opencl(granularity, types):
    check_integers(types, granularity, "opencl")


@pytest.mark.opencl
@pytest.mark.full
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_every_integer_type_equals_onnx_runtime_in_opencl(granularity):
    check_integers(INTEGERS, granularity, "opencl")


def test_float8_equals_onnx_runtime(backend):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(9, 500)) * 2.0 ** rng.integers(-12, 20, (9, 500))).astype(np.float32)
    scale = rng.uniform(0.01, 9, 9).astype(np.float32)
    types = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    calls = [(fastops.quantize, (x, dtype, scale), {"axis": 0}) for dtype in types]
    for dtype, result in zip(types, run_together(calls, backend), strict=True):
        want = run_onnx("QuantizeLinear", (x, scale, np.zeros(9, dtype)), dtype, axis=0)
        assert_matches(result, want, x)
        assert_matches(oracle.quantize(x, dtype, scale, axis=0), want, x)
