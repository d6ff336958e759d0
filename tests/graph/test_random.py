"""Random graphs give NumPy's values, however they are cut."""

import numpy as np
import pytest

import fastops
from tests.graph.random_graphs import RandomGraph

# Later shapes of a row run on the launches of earlier ones, where their guards allow.
SHAPES = [
    [(6, 8), (8, 12), (9, 7)],
    [(40,), (44,), (3,)],
    [(4, 5, 3), (6, 7, 3), (2, 2, 2)],
    [(36, 40), (40, 44)],
]


def graphs(seed):
    return (RandomGraph(seed, shape, 3 + seed % 12) for shape in SHAPES[seed % 4])


@pytest.mark.parametrize(
    "seed",
    [*range(60), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(60, 2000))],
)
def test_on_the_cpu(seed):
    for graph in graphs(seed):
        graph.check("cpu")


@pytest.mark.opencl
@pytest.mark.parametrize("seed", range(8))
def test_on_a_device(seed):
    first, second, *_ = graphs(seed)
    first.check("opencl")
    second.check(None, lambda x: fastops.to_device(np.array(x)), fastops.to_host)


@pytest.mark.parametrize("seed", range(30))
def test_out_is_an_operand(seed):
    RandomGraph(seed, (30, 30), 2 + seed % 5).check_in_place("cpu")
