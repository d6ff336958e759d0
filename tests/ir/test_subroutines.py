"""A function that a fused function uses many times is compiled once, with the same bits."""

import numpy as np
import pytest

import fastops
from tests.support import assert_same_bits

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -2.5, 1e-40, 3e38]
STEPS = {
    "gelu": lambda x, y: fastops.gelu(x) + y,
    "power": lambda x, y: fastops.power(x, y),
    "arctan2": lambda x, y: fastops.arctan2(y, x),
}


def repeated(step, times):
    def function(x, y):
        for _ in range(times):
            x = step(x, y)
        return x

    return function


def operands(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([SPECIAL, rng.normal(size=300)])
    return x.astype(dtype), rng.choice([0.5, 1, 0.9, 1.1, -1], len(x)).astype(dtype)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, np.float32) for name in STEPS), ("gelu", fastops.bfloat16)],
)
def test_calls_give_the_bits_of_separate_steps(name, dtype, backend):
    function, (x, y) = repeated(STEPS[name], 6), operands(dtype)
    assert_same_bits(fastops.fuse(function)(x, y, backend=backend), function(x, y), x, y)


def test_calls_work_before_a_reduction():
    chain, (x, y) = repeated(STEPS["gelu"], 6), operands(np.float32)
    x, y = x[8:].reshape(3, -1), y[8:].reshape(3, -1)
    fused = fastops.fuse(lambda x, y: fastops.sum(chain(x, y), -1))
    assert_same_bits(fused(x, y), fastops.sum(chain(x, y), -1))


def test_the_kernel_hardly_grows_with_more_uses():
    def size(times):
        function = fastops.fuse(repeated(STEPS["power"], times))
        return len(fastops.plan(function, *operands(np.float32), backend="cpu").source)

    assert size(40) < 1.5 * size(10)


@pytest.mark.parametrize("name", ["power", "remainder", "sin"])
def test_an_operand_is_not_computed_again_in_each_rare_branch(name):
    operator = getattr(fastops, name)

    def size(times):
        step = (lambda x, y: operator(x)) if name == "sin" else operator
        function = fastops.fuse(repeated(step, times))
        return len(fastops.plan(function, *operands(np.float64), backend="cpu").source)

    assert size(2) < 2.2 * size(1)
