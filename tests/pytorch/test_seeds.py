"""Stochastic rounding without a seed follows PyTorch's generator, with and without gradients."""

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fastops
import fastops.torch as ft
from tests.pytorch.support import assert_equal

X = torch.full((1000,), 1.5)


def rounded(x, **keywords):
    return fastops.fake_quantize(x, "int8", rounding="stochastic", **keywords)


def product(x):
    return rounded(x) * rounded(x)


@fastops.fuse
def overwrite(target, x):
    target[...] = product(x)


def written(x):
    overwrite(target := torch.zeros_like(x), x)
    return target


def into_out(function):
    return lambda x: function(x, out=torch.empty_like(x))


def planned(x):
    return fastops.plan(fastops.fuse(product), X)(x, out=torch.empty_like(x))


FUNCTIONS = {
    "function": lambda x: ft.fake_quantize(x, "int8", rounding="stochastic"),
    "fused": ft.fuse(product),
    "plain function": into_out(rounded),
    "plain fused": into_out(fastops.fuse(product)),
    "plain write": written,
    "plan": planned,
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@each_function
def test_manual_seed_repeats_a_run_whose_calls_all_differ(function):
    def run(x):
        torch.manual_seed(0)
        return [function(x).detach() for _ in range(5)]  # the later calls skip the recording

    first = run(X)
    assert len({x.numpy().tobytes() for x in first}) == 5
    assert_equal(run(X), first)
    assert_equal(run(X.clone().requires_grad_()), first)
    with torch.no_grad():
        assert_equal(run(X.clone().requires_grad_()), first)


@each_function
@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpointing_sees_the_noise_of_the_forward_pass(function, use_reentrant):
    for _ in range(4):
        weight = torch.ones_like(X, requires_grad=True)
        x = X.clone().requires_grad_()
        y = checkpoint(lambda x, w: function(x) * w, x, weight, use_reentrant=use_reentrant)
        y.sum().backward()
        assert_equal(weight.grad, y)


def test_each_step_has_its_own_noise():
    assert FUNCTIONS["fused"](X).unique().tolist() == [1, 2, 4]


def test_only_calls_on_tensors_use_pytorchs_generator():
    for function in (rounded, fastops.fuse(product), fastops.plan(fastops.fuse(product), X)):
        found = []
        for x in (X.numpy(),) * 3 + (X, X):
            torch.manual_seed(0)
            found.append(function(x))
        assert not np.array_equal(found[1], found[2])
        assert np.array_equal(found[3], found[4])
