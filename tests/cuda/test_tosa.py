"""TOSA graphs read CUDA arrays in place, and give arrays of the same library."""

import numpy as np
import pytest

import fastops
from fastops.tosa import load
from tests.support import assert_same_bits, kinds
from tests.tosa.builder import Builder
from tests.tosa.writer import write

pytestmark = pytest.mark.opencl

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
BIAS = np.float32([[[1, -2, 3, -4]]])


def graph():
    g = Builder()
    y = g.op("ADD", g.input(X, "x"), g.const(BIAS), name="y")
    return load(write(g.output(y, g.reshape(g.transpose(y, (2, 0, 1)), (4, 6)))))


def test_outputs_stay_with_the_library(library):
    loaded, x = graph(), library.put(X)
    for _ in range(2):
        y, moved = loaded.run({"x": x}).values()
        assert isinstance(y, library.type) and isinstance(moved, library.type)
        assert_same_bits(library.get(y), X + BIAS)
        assert_same_bits(library.get(moved), (X + BIAS).transpose(2, 0, 1).reshape(4, 6))


def test_constants_go_to_the_gpu_once(torch):
    loaded, feeds = graph(), {"x": torch.put(X)}
    loaded.run(feeds)
    with fastops.profile() as profile:
        loaded.run(feeds)
    assert set(kinds(profile)) == {"kernel"}
