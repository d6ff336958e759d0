"""Interpolation has NumPy's bits, whether its guess of the segment holds or not."""

import numpy as np
import pytest

from fastops._dispatch.dispatcher import call
from fastops._graph.graph import Graph
from fastops._graph.interpolation import interpolate
from fastops._graph.nodes import Result
from tests.support import assert_matches

RNG = np.random.default_rng(0)
SPACINGS = {
    "even": lambda n: np.linspace(-3, 7, n),
    "jittered": lambda n: np.cumsum(RNG.random(n)),
    "geometric": lambda n: np.geomspace(1e-9, 1e9, n),
    "repeated": lambda n: np.sort(RNG.integers(0, n // 2 + 2, n)).astype(float),
}


def interp(x, xs, ys, backend, *ends):
    graph = Graph()
    nodes = [graph.operand(given) for given in (x, xs, ys, *ends)]
    result = Result(interpolate(graph, *[*nodes, None, None][:5]))
    return call(graph.operation("interp", [result]), tuple(graph.operands), (), None, backend)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("length", [2, 17, 300, 9000])
def test_any_spacing(backend, spacing, length):
    xs, ys = SPACINGS[spacing](length), RNG.normal(size=length)
    ys[RNG.integers(0, length, length // 8)] = np.inf
    between = np.linspace(xs[0] - 1, xs[-1] + 1, 999)
    x = np.concatenate([between, xs, np.nextafter(xs, -np.inf), [np.nan, np.inf, -np.inf]])
    assert_matches(interp(x, xs, ys, backend), np.interp(x, xs, ys), x)


def test_other_types_and_ends():
    x, xs, ys = np.arange(-3, 30), np.arange(40, dtype=np.float32)[:25:2], np.arange(13) ** 2
    assert_matches(interp(x, xs, ys, "cpu", -1, 0.5), np.interp(x, xs, ys, -1, 0.5))
