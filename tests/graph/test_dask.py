"""Graphs on dask arrays give NumPy's values, lazily, whatever views and updates they have."""

import pickle

import dask.array as da
import numpy as np
import pytest

import fastops
from fastops._dispatch.dispatcher import call
from fastops._graph.nodes import Result
from tests.graph.random_graphs import RandomGraph
from tests.support import assert_same_bits


class WithoutTables(RandomGraph):
    """A dask array cannot be a table, and cannot be packed."""

    STEPS = tuple(name for name in RandomGraph.STEPS if name not in ("look_up", "packed"))


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed):
    made = WithoutTables(seed, [(6, 8), (40,), (4, 5, 3)][seed % 3], 3 + seed % 6)
    graph, node = made.graph, made.recent[-1]
    lazy = [da.from_array(x, 4) if isinstance(x, np.ndarray) else x for x in graph.operands]
    found = call(graph.operation("random", [Result(node)]), tuple(lazy), (), None, "cpu")
    assert isinstance(found, da.Array)
    found = found.compute(scheduler="synchronous")
    np.testing.assert_array_equal(found, made.values[node], "\n".join(map(str, made.log)))


def test_a_graph_too_wide_for_one_kernel():
    xs = np.arange(70 * 6).reshape(70, 6)
    found = fastops.fuse(lambda *xs: sum(xs))(*(da.from_array(x, 3) for x in xs))
    assert_same_bits(found.compute(scheduler="synchronous"), xs.sum(0))


@pytest.mark.parametrize("key", [np.s_[-1, ::-1], np.s_[1:-1, None, 0, -2::-3], np.s_[2:2]])
def test_an_update_with_a_reversed_slice_or_none_at_all(key):
    def updated(x):
        y = x + 1
        y[key] = -x[key]
        return y

    x = np.arange(5 * 7 * 6).reshape(5, 7, 6)
    found = fastops.fuse(updated)(da.from_array(x, 3))
    assert_same_bits(found.compute(scheduler="synchronous"), updated(x))


def test_graphs_and_their_stages_can_be_pickled():
    made = WithoutTables(0, (6, 8), 6)
    operation = made.graph.operation("random", [Result(made.recent[-1])])
    assert pickle.loads(pickle.dumps(operation)) is operation
    x = np.arange(12.0)
    lazy = fastops.fuse(lambda x: np.where(x > 3, x[::-1] * 2, 0))(da.from_array(x, 4))
    found = pickle.loads(pickle.dumps(lazy)).compute(scheduler="synchronous")
    assert_same_bits(found, np.where(x > 3, x[::-1] * 2, 0))
