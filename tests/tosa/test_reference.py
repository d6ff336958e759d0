"""Every operator and type against Arm's reference model, on files from Arm's serializer."""

import re
import subprocess
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import fastops
from fastops.tosa import _schema, load
from fastops.tosa._lowering import SUPPORTED
from tests.oracle.arrays import widen
from tests.support import assert_matches, refused
from tests.tosa import cases, random_graphs
from tests.tosa.arm import ENVIRONMENT
from tests.tosa.builder import KINDS, Builder

pytestmark = pytest.mark.tosa_tools


@cache
def prepared(arm, name):
    graph = cases.case(name)
    data = arm.write(graph)
    return graph, load(data), arm.run(graph, data)


def operands_of(graph, name):
    """The fed arrays that an output is computed from directly."""
    (names,) = (operands for _, operands, results, _ in graph.operators if results == [name])
    return [graph.feeds[x] for x in names if x in graph.feeds]


def assert_agrees(arm, graph, data, backend):
    outputs = load(data).run(graph.feeds, backend=backend)
    for name, expected in arm.run(graph, data).items():
        assert_matches(outputs[name], expected, note=name)


@pytest.mark.parametrize("name", cases.EXACT)
def test_exact(arm, name, backend):
    graph, loaded, expected = prepared(arm, name)
    outputs = loaded.run(graph.feeds, backend=backend)
    assert list(outputs) == list(expected)
    for output, values in expected.items():
        assert_matches(outputs[output], values, *operands_of(graph, output), note=output)


def model_error(operator, result, *inputs):
    """What the model's own float32 formulas lose, beside the last few bits."""
    if operator == "TANH":  # it subtracts exp(-2x) from 1
        return 2.0**-22
    if operator == "SIGMOID":  # its exp(-x) overflows
        return 2.0**-126
    if operator == "POW":  # exp(y log x) magnifies the error of the logarithm
        return np.nan_to_num(abs(inputs[1] * np.log(inputs[0])) * 2.0**-22 * result, posinf=0)
    return 0


@pytest.mark.parametrize("name", cases.APPROXIMATE)
@np.errstate(all="ignore")
def test_within_bounds(arm, name, backend):
    graph, loaded, expected = prepared(arm, name)
    for output, result in loaded.run(graph.feeds, backend=backend).items():
        info, got, want = ml_dtypes.finfo(result.dtype), widen(result), widen(expected[output])
        assert np.array_equal(np.isnan(got), np.isnan(want)), output
        # inf counts as the power of two after the largest number.
        got, want = (x.clip(-(2.0**info.maxexp), 2.0**info.maxexp) for x in (got, want))
        ulp = 2.0 ** (np.floor(np.log2(abs(want))).clip(info.minexp) - info.nmant)
        allowed = ulp * (4 if info.bits == 32 else 1)
        allowed += model_error(output.split()[0], want, *map(widen, operands_of(graph, output)))
        assert not (abs(got - want) > allowed).any(), output


def test_the_cases_hold_every_operator_and_type():
    graphs = [cases.case(name) for name in (*cases.EXACT, *cases.APPROXIMATE)]
    assert {operator[0] for graph in graphs for operator in graph.operators} == SUPPORTED
    assert {x.dtype for graph in graphs for x in graph.outputs} == set(KINDS)


@pytest.mark.parametrize("seed", range(6))
def test_broadcasts_reshapes_and_transposes(arm, seed, backend):
    graph, _ = random_graphs.moving(seed)
    assert_agrees(arm, graph, arm.write(graph), backend)


def small_graph():
    g = Builder()
    x = g.input(np.arange(-120, 120, dtype=np.int8).reshape(2, 30, 4), "x")
    wide = g.rescale(x, np.int32, [1 << 30] * 4, [20, 21, 22, 23], 5, per_channel=True)
    moved = g.reshape(g.transpose(g.op("ADD", wide, g.const([[[7]]], np.int32)), (2, 0, 1)), (240,))
    looked_up = g.table(g.clamp(x, -100, 100), g.const(np.arange(256)[::-1].astype(np.int8)))
    return g.output(moved, looked_up)


def test_version_1_0(arm, backend):
    graph = small_graph()
    assert_agrees(arm, graph, arm.write(graph, version=(1, 0)), backend)


def test_constants_that_follow_the_flatbuffer(arm):
    g, values = Builder(), np.arange(5000, dtype=np.int32)
    g.output(g.op("ADD", g.input(values, "x"), g.const(3 * values), name="y"))
    data = arm.write(g, size_cap=10_000)
    assert data.index((3 * values).tobytes()) > data.index(b"\1\0\0\0y")
    assert_matches(load(data).run(g.feeds)["y"], 4 * values)
    with refused(ValueError, "truncated"):
        load(data[:-100])


def test_scalars(arm):
    g = Builder()
    x = g.input(np.array(-77, np.int8))
    wide = g.rescale(g.negate(x, 3, 4), np.int32, 1 << 30, 25)
    g.output(g.mul(wide, g.const(5, np.int32), 1), g.reshape(g.reshape(x, (1, 1)), ()))
    assert_agrees(arm, g, arm.write(g), "cpu")


MLIR = """
module attributes {tosa.target_env = #tosa.target_env<specification_version = "1.1.draft",
    level = none, profiles = [pro_int, pro_fp], extensions = [bf16]>} {
  func.func @main(%x: tensor<2x3xf16>, %b: tensor<6xbf16>) -> (tensor<6xi8>, tensor<6xbf16>) {
    %gain = "tosa.const"() <{values = dense<2.5> : tensor<1x3xf16>}> : () -> tensor<1x3xf16>
    %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
    %flat = "tosa.const_shape"() <{values = dense<-1> : tensor<1xindex>}> : () -> !tosa.shape<1>
    %0 = tosa.mul %x, %gain, %shift
        : (tensor<2x3xf16>, tensor<1x3xf16>, tensor<1xi8>) -> tensor<2x3xf16>
    %1 = "tosa.clamp"(%0) <{min_val = -3.0 : f16, max_val = 9.0 : f16}>
        : (tensor<2x3xf16>) -> tensor<2x3xf16>
    %2 = tosa.cast %1 : (tensor<2x3xf16>) -> tensor<2x3xi8>
    %3 = tosa.reshape %2, %flat : (tensor<2x3xi8>, !tosa.shape<1>) -> tensor<6xi8>
    %4 = "tosa.clamp"(%3) <{min_val = -2 : i8, max_val = 100 : i8}>
        : (tensor<6xi8>) -> tensor<6xi8>
    %5 = "tosa.clamp"(%b) <{min_val = -1.5 : bf16, max_val = 2.0 : bf16}>
        : (tensor<6xbf16>) -> tensor<6xbf16>
    return %4, %5 : tensor<6xi8>, tensor<6xbf16>
  }
}
"""


def test_a_file_from_arms_converter(tmp_path):
    (tmp_path / "graph.mlir").write_text(MLIR)
    command = ["--serialize", "graph.mlir", "-o", "graph.tosa"]
    subprocess.run([ENVIRONMENT / "bin/tosa-translate", *command], cwd=tmp_path, check=True)
    graph = load(tmp_path / "graph.tosa")
    x = np.float16([-2, -0.2, 1, 3, 4, 0.6])
    arrays = [x.reshape(2, 3), x.astype(fastops.bfloat16)]
    first, second = graph.run(dict(zip(graph.inputs, arrays, strict=True))).values()
    assert_matches(first, np.int8([-2, 0, 2, 8, 9, 2]))
    assert_matches(second, np.float16([-1.5, -0.2, 1, 2, 2, 0.6]).astype(fastops.bfloat16))


def test_other_operators_are_all_named(arm):
    g = Builder()
    x, weights = (g.input(np.zeros((1, 1, 1, 1), np.float32)) for _ in range(2))
    zero = g.const([0], np.float32)
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "local_bound": False}
    y = g.op("CONV2D", x, weights, zero, zero, zero, **window, acc_type="FP32")
    g.output(g.op("REDUCE_SUM", g.op("EXP", y), axis=0))
    with refused(ValueError, "uses CONV2D, REDUCE_SUM, which"):
        load(arm.write(g))


@pytest.mark.parametrize(
    ("enum", "names"), [("Op", _schema.OPERATORS), ("DType", _schema.TYPES)], ids=["Op", "DType"]
)
def test_the_numbers_are_those_of_the_schema(enum, names):
    (schema,) = ENVIRONMENT.glob("lib/*/site-packages/tosa_tools/bin/tosa.fbs")
    body = re.search(rf"enum {enum}:uint32 {{(.*?)}}", schema.read_text(), re.DOTALL)[1]
    assert dict(enumerate(re.findall(r"[A-Z]\w+", body))) == names
