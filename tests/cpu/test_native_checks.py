"""The compiled runtime reads nothing as an array before it has checked that it is one."""

import numpy as np
import pytest

import fastops
from fastops import _settings
from fastops._dispatch.dispatcher import COPY, launch_for, run
from fastops._dispatch.request import Request
from tests.support import refused

X = np.arange(6).reshape(2, 3)
OTHERS = [np.int64(1), 1, None, "text", [1, 2], X.view(np.matrix)]


def copy_of(x):
    return Request(COPY, (x,), (), None, "cpu", _settings.current())


@pytest.mark.parametrize("other", [*OTHERS, X[0], X[0, 0, ...]], ids=repr)
def test_only_an_array_of_the_right_rank_is_measured(other):
    launch, _ = launch_for(copy_of(X))
    assert launch.measure(X) is not None
    assert launch.measure(other) is None
    assert launch.measure() is None


@pytest.mark.parametrize("other", OTHERS, ids=repr)
def test_a_kernel_takes_only_arrays(other):
    launch, sizes = launch_for(copy_of(X))
    with refused(TypeError, "other than a NumPy array"):
        launch.run(sizes, other)


def test_a_request_that_was_not_adopted_is_refused():
    with refused(TypeError, "other than a NumPy array"):
        run(copy_of(np.int64(1)))


def test_a_table_beside_the_transpose_of_an_array_without_axes():
    table = np.arange(8) * 10
    assert fastops.fuse(lambda x: table[x.T])(np.array(1)) == 10
