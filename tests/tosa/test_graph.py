"""Loading and running: inputs and outputs, fusion, layouts and devices."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
import torch
from pyopencl.array import Array

import fastops
from fastops import Spec
from fastops._dispatch.dispatcher import Intercept, Intercepted
from fastops.tosa import load
from tests.support import assert_same_bits, kinds, refused, run_python
from tests.tosa import random_graphs
from tests.tosa.builder import Builder
from tests.tosa.writer import write

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
BIAS = np.float32([[[1, 2, 3, 4]]])


def biased():
    g = Builder()
    x, bias = g.input(X, "x"), g.input(BIAS, "bias")
    y = g.op("ADD", x, bias, name="y")
    return g.output(g.op("GREATER", y, g.const([[[9]]], np.float32), name="z"), y)


@pytest.fixture(scope="module")
def graph():
    return load(write(biased()))


def kernels_of(g, backend="cpu"):
    loaded = load(write(g))
    outputs = loaded.run(g.feeds, backend=backend)
    # A profile would not do: on the CPU it has one event for a whole call.
    with pytest.raises(Intercepted) as intercepted:
        loaded.run(g.feeds, backend=Intercept(backend))
    return list(outputs.values()), len(intercepted.value.request.schedule().loops)


def test_inputs_and_outputs_are_specs_in_file_order(graph):
    assert list(graph.inputs.items()) == [
        ("x", Spec(X.shape, "f4")),
        ("bias", Spec((1, 1, 4), "f4")),
    ]
    assert list(graph.outputs.items()) == [("z", Spec(X.shape, bool)), ("y", Spec(X.shape, "f4"))]
    graph.inputs.clear()
    outputs = graph.run({"bias": BIAS, "x": X})
    assert list(outputs) == ["z", "y"]
    assert_same_bits(outputs["y"], X + BIAS)
    assert_same_bits(outputs["z"], X + BIAS > 9)
    assert "'bias': float32[1, 1, 4]" in repr(graph)


def test_paths_bytes_and_pickles(tmp_path):
    data = write(biased())
    (path := tmp_path / "graph.tosa").write_bytes(data)
    buffer = bytearray(data)
    graphs = [load(given) for given in (path, str(path), buffer, memoryview(buffer))]
    buffer[:] = bytes(len(data))  # a graph keeps its own copy
    for graph in (*graphs, pickle.loads(pickle.dumps(graphs[0]))):
        assert_same_bits(graph.run({"x": X, "bias": BIAS})["z"], X + BIAS > 9)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent.tosa")
    with refused(TypeError, "tosa.load", "int", "path"):
        load(3)
    path.write_text("{}")
    with refused(ValueError, "graph.tosa", "not a TOSA flatbuffer"):
        load(path)


@pytest.mark.parametrize(
    ("feeds", "error", "words"),
    [
        ({"x": X}, ValueError, ["'bias' is missing", "float32[1, 1, 4]"]),
        ({"x": X, "bias": BIAS, "w": X}, ValueError, ["no input 'w'", "'x': float32[2, 3, 4]"]),
        ({"x": X, "bais": BIAS}, ValueError, ["'bias' is missing", "no input 'bais'"]),
        ({"x": X.astype("f8"), "bias": BIAS}, TypeError, ["'x'", "float64", "float32[2, 3, 4]"]),
        ({"x": X, "bias": BIAS[0]}, ValueError, ["'bias'", "[1, 4]", "float32[1, 1, 4]"]),
        ({"x": X, "bias": 1.0}, TypeError, ["'bias'", "float64"]),
        ({"x": X, "bias": "a"}, TypeError, ["'bias'", "float32[1, 1, 4]"]),
        ({"x": X, "bias": None}, TypeError, ["'bias'", "None"]),
        ({"x": X, "bias": [[1], []]}, ValueError, ["'bias'"]),
        ({"x": X, "bias": Spec((1, 1, 4), "f4")}, TypeError, ["'bias'", "Spec"]),
        ({"x": np.ma.array(X), "bias": BIAS}, TypeError, ["'x'", "mask"]),
        ([X, BIAS], TypeError, ["dict", "list", "'bias'"]),
    ],
)
def test_a_wrong_feed_is_refused_by_name(graph, feeds, error, words):
    with refused(error, "tosa", *words):
        graph.run(feeds)


def test_a_wrong_back_end_is_refused(graph):
    with refused(ValueError, "backend", "'gpu'"):
        graph.run({"x": X, "bias": BIAS}, backend="gpu")


def test_a_chain_is_one_kernel_that_is_compiled_once(backend):
    g = Builder()
    x = g.op("CAST", g.input(X.astype(np.float16)), dtype=np.float32)
    x = g.op("ADD", g.mul(x, g.const([[[0.5]]], np.float32)), g.const(BIAS))
    loaded = load(write(g.output(g.op("CAST", g.clamp(x, 2, 11), dtype=np.int8))))
    loaded.run(g.feeds, backend=backend)
    with fastops.profile() as profile:
        (result,) = loaded.run(g.feeds, backend=backend).values()
    assert [(e.kind, e.backend) for e in profile.events if e.kind != "transfer"] == [
        ("kernel", backend)
    ]
    assert_same_bits(result, np.rint((X / 2 + BIAS).clip(2, 11)).astype(np.int8))


def test_reshapes_and_transposes_in_a_chain_cost_no_kernel(backend):
    g = Builder()
    x = g.op("ADD", g.reshape(g.op("ABS", g.input(-X.ravel())), (2, 3, 4)), g.const(BIAS))
    x = g.transpose(g.op("SUB", x, g.mul(x, x)), (2, 0, 1))
    (result,), count = kernels_of(g.output(g.reshape(g.op("ABS", x), (24,))), backend)
    assert count == 1
    assert_same_bits(result, abs(X + BIAS - (X + BIAS) ** 2).transpose(2, 0, 1).ravel())


def test_a_value_read_in_two_layouts_is_computed_once():
    g, values = Builder(), np.arange(9, dtype=np.int32).reshape(3, 3)
    x = g.input(values)
    for _ in range(20):  # pushing both views up would double the work each time
        x, values = g.op("ADD", x, g.transpose(x, (1, 0))), values + values.T
    (result,), count = kernels_of(g.output(x))
    assert 16 <= count <= 20  # the first few steps are cheaper to repeat than to store
    assert_same_bits(result, values)


def test_operators_may_come_in_any_order_and_dead_ones_do_not_run():
    g = biased()
    g.op("EXP", g.input(np.zeros(7, np.float32)))
    g.operators.reverse()
    (_, y), count = kernels_of(g)
    assert count == 1
    assert_same_bits(y, X + BIAS)


def check_random(seed, backend, place=lambda x: x):
    g, expected = random_graphs.moving(seed)
    outputs = load(write(g)).run({k: place(x) for k, x in g.feeds.items()}, backend=backend)
    for name, values in expected.items():
        assert outputs[name].flags.c_contiguous
        assert_same_bits(fastops.to_host(outputs[name]), values, note=f"{name}, seed {seed}")
    return outputs.values()


def awkward(x):
    """Byte-swapped, in Fortran order and with gaps."""
    wide = np.zeros((*x.shape, 2), x.dtype.newbyteorder(), "F" if x.size % 4 else "C")
    wide[..., 0] = x
    return wide[..., 0]


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.full)]
)
def test_random_graphs_match_numpy(seeds):
    for seed in seeds:
        check_random(seed, "cpu", awkward if seed % 3 == 0 else lambda x: x)


@pytest.mark.opencl
@pytest.mark.parametrize("seed", range(4))
def test_device_inputs_give_device_outputs(seed):
    outputs = check_random(seed, None, lambda x: fastops.to_device(x.copy(order="F")))
    assert all(isinstance(x, Array) for x in outputs)


@pytest.mark.opencl
def test_constants_go_to_the_device_once():
    g = Builder()
    g.output(g.op("ADD", g.input(X, "x"), g.const(BIAS), name="y"), g.const([1, 2], np.int8))
    loaded, feeds = load(write(g)), {"x": fastops.to_device(X)}
    loaded.run(feeds)
    with fastops.profile() as profile:
        y, constant = loaded.run(feeds).values()
    assert set(kinds(profile)) == {"kernel"}
    assert_same_bits(fastops.to_host(y), X + BIAS)
    assert_same_bits(constant.get(), np.int8([1, 2]))
    with refused(RuntimeError, "cpu"):
        loaded.run(feeds, backend="cpu")


def test_tensors_and_lazy_arrays(graph):
    assert_same_bits(graph.run({"x": torch.from_numpy(X), "bias": BIAS})["y"], X + BIAS)
    lazy = graph.run({"x": dask.array.from_array(X, chunks=2), "bias": BIAS})["y"]
    assert isinstance(lazy, dask.array.Array)
    assert_same_bits(lazy.compute(), X + BIAS)


def test_a_fed_table_may_have_any_layout(backend):
    g, entries = Builder(), np.arange(513, dtype=np.int16)
    x = np.arange(-256, 256, dtype=np.int16) * 128
    table = g.input(entries, "table")
    g.output(g.table(g.input(x, "x"), table), g.table(g.const(x), g.op("BITWISE_NOT", table)))
    fed, computed = (
        load(write(g)).run({"x": x, "table": awkward(entries)}, backend=backend).values()
    )
    assert_same_bits(fed, np.arange(512, dtype=np.int32) * 128)
    assert_same_bits(computed, ~np.arange(512, dtype=np.int32) * 128)


def test_outputs_are_new_and_apart():
    g = Builder()
    x, constant = g.input(np.asfortranarray(X), "x"), g.const(BIAS)
    y = g.op("ABS", x)
    g.output(x, g.op("IDENTITY", x), constant, y, g.reshape(y, (24,)), g.const([[3]], np.int8))
    loaded = load(write(g))
    for _ in range(2):
        outputs = list(loaded.run(g.feeds).values())
        for result, values in zip(outputs, [X, X, BIAS, X, X.ravel(), np.int8([[3]])], strict=True):
            assert result.flags.c_contiguous
            assert_same_bits(result, values)
            result[...] = 0
    assert_same_bits(g.feeds["x"], X)


def test_a_graph_may_be_longer_and_wider_than_a_fused_call():
    g, values = Builder(), np.arange(5, dtype=np.int32)
    x = total = g.input(values)
    for _ in range(1500):
        total = g.op("ADD", total, x)
    terms = [g.op("SUB", g.input(values * i), x) for i in range(100)]
    for term in terms:
        total = g.op("ADD", total, term)
    (last, *differences), count = kernels_of(g.output(total, *terms))
    assert count < 16
    assert_same_bits(last, values * (1501 + sum(range(-1, 99))))
    assert_same_bits(np.array(differences), values * np.arange(-1, 99, dtype=np.int32)[:, None])


def test_intermediate_arrays_are_freed_as_the_graph_runs():
    g = Builder()
    x = g.input(np.zeros((400, 400), np.int32))
    for _ in range(20):
        x = g.op("ADD", x, g.transpose(x, (1, 0)))
    loaded = load(write(g.output(x)))
    loaded.run(g.feeds)
    tracemalloc.start()
    loaded.run(g.feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 640_000 < peak < 4 * 640_000


def test_threads_share_a_graph(graph):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: graph.run({"x": X + i, "bias": BIAS})["y"], range(200))
    for i, result in enumerate(results):
        assert_same_bits(result, X + i + BIAS)


def test_names_never_reach_kernel_source(backend):
    # Kernels are cached by their source, so other names must not build another.
    for name in ("x", '*/ } #include "marker"\n\0@marker'):
        g = Builder()
        g.output(g.op("CEIL", g.input(X, name), name=name * 2))
        with fastops.profile() as profile:
            assert_same_bits(load(write(g)).run(g.feeds, backend=backend)[name * 2], X)
    assert "compile" not in kinds(profile)


def test_flatbuffers_is_needed_only_to_load():
    script = """
import sys
import fastops
assert fastops.tosa.load and "flatbuffers" not in sys.modules
sys.modules["flatbuffers"] = None
try:
    fastops.tosa.load(b"")
except ImportError as error:
    print(isinstance(error, fastops.FastopsError), error)
"""
    printed = run_python("-c", script)
    assert printed.startswith("True tosa.load")
    assert "`tosa` extra" in printed
