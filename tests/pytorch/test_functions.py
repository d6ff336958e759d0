"""`fastops.torch` in eager mode: its names, its tensors, its seeds and `torch.func`."""

import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch

import fastops
import fastops.torch as ft
from tests.pytorch.support import assert_equal, rms_norm, swiglu, uniform
from tests.support import assert_same_bits, refused, run_python

X = uniform(3, 4, 32, dtype=torch.float32).detach()


def test_importing_fastops_imports_neither_pytorch_nor_numba():
    script = "import sys, fastops; print('torch' in sys.modules, 'numba' in sys.modules)"
    assert run_python("-c", script) == "False False\n"


def test_the_functions_have_their_names_and_documentation():
    for name in ("cast", "absolute", "sum", "cumsum", "quantize", "fake_quantize", "pack"):
        function = getattr(ft, name)
        assert function.__doc__ == getattr(fastops, name).__doc__
        assert pickle.loads(pickle.dumps(function)) is function
    assert pickle.loads(pickle.dumps(swiglu)) is swiglu


CALLS = {
    "cast": lambda f, x: f.cast(x, torch.float8_e4m3fn, saturate=True),
    "operator": lambda f, x: f.subtract(x, x[0, :, :1], dtype=torch.bfloat16),
    "two results": lambda f, x: f.frexp(x)[1],
    "total": lambda f, x: f.sum(x),
    "axis": lambda f, x: f.var(x, 0, keepdims=True),
    "index": lambda f, x: f.argmax(x, keepdims=True),
    "flat scan": lambda f, x: f.cumsum(x),
    "window": lambda f, x: f.move_max(x, 2, 1, 0),
    "table": lambda f, x: f.take(x[0, 0], torch.tensor([3, 1])),
    "quantize": lambda f, x: f.quantize(x, torch.int8, *f.choose_scale(x, "int8", axis=0), axis=0),
    "mx": lambda f, x: f.fake_quantize(x, "mxfp4", axis=1),
    "nvfp4": lambda f, x: f.fake_quantize(x, "nvfp4"),
    "seeded": lambda f, x: f.fake_quantize(x, "int4", rounding="stochastic", seed=1),
    "blocks": lambda f, x: f.dequantize_blocks(f.quantize_blocks(x, "mxfp6_e2m3"), torch.half),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_are_tensors_with_fastops_bits_also_under_autograd_and_vmap(call):
    result = call(ft, X)
    assert type(result) is torch.Tensor
    assert_same_bits(fastops.to_host(result), call(fastops, X))
    assert_equal(call(ft, X.clone().requires_grad_()), result)
    batch = torch.stack([X, X.flip(0) * 3], 1)
    each = torch.stack([result, call(ft, batch[:, 1])])
    assert_equal(torch.vmap(lambda x: call(ft, x), 1)(batch), each)


def test_a_batch_is_one_call():
    x, weight = uniform(6, 5, 4, 32, dtype=torch.float32), uniform(5, 32, dtype=torch.float32)
    with fastops.profile() as profile:
        found = torch.vmap(torch.vmap(rms_norm), (0, None))(x, weight)
    assert sum(event.kind == "kernel" for event in profile.events) == 1
    assert_equal(found, rms_norm(x, weight[:, None]))


def test_gradients_of_each_sample_and_jacobians():
    x, weight = uniform(3, 8), uniform(8)
    loss = lambda weight, x: ft.sum(ft.multiply(ft.sin(weight), x))  # noqa: E731
    found = torch.vmap(torch.func.grad(loss), (None, 0))(weight, x)
    torch.testing.assert_close(found, weight.cos() * x)
    torch.testing.assert_close(torch.func.jacrev(ft.sin)(weight), weight.cos().diag())


def test_forward_mode_is_refused_rather_than_dropped():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(X, X)
        with pytest.raises(NotImplementedError, match="jvp"):
            ft.exp(dual)


def test_a_result_can_be_written_to_and_out_is_returned():
    x = uniform(3)
    (ft.exp(x).mul_(2) + ft.cast(x, torch.bfloat16).add_(1)).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.exp() + 1)
    out = torch.empty(3, dtype=torch.float32)
    assert ft.negative(x, out=out) is out and out.requires_grad


def test_fastops_own_out_carries_the_gradient_too():
    weight = uniform(3)
    for triple in (
        lambda out: fastops.multiply(weight, 3, out=out),
        lambda out: fastops.fuse(lambda w: w * 3)(weight, out=out),
    ):
        total = (triple(torch.empty(3, dtype=torch.float64)) + weight).sum()
        assert torch.autograd.grad(total, weight)[0].tolist() == [4, 4, 4]
    assert type(fastops.multiply(weight, 3)) is np.ndarray


def test_containers_of_results():
    pair = namedtuple("pair", "low high")
    function = ft.fuse(lambda x: {"range": pair(x.min(), x.max()), "all": [x + 1, None]})
    for x in (X, X.clone().requires_grad_()):
        found = function(x)
        assert_equal([found["range"].high, found["all"][0]], [X.max(), X + 1])


def test_meta_tensors_give_shapes_alone():
    found = rms_norm(torch.empty(7, 64, device="meta"), torch.empty(64, device="meta"))
    assert found.is_meta and found.shape == (7, 64)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_pytorchs_generator_seeds_stochastic_rounding(needs_gradient):
    def rounded():
        x = X.clone().requires_grad_(needs_gradient)
        return ft.cast(x, torch.bfloat16, rounding="stochastic")

    torch.manual_seed(0)
    first, second = rounded(), rounded()
    torch.manual_seed(0)
    assert torch.equal(rounded(), first) and not torch.equal(first, second)


def test_a_type_that_pytorch_lacks_is_refused():
    with refused(TypeError, "cast: ", "float4_e2m1fn", "fake_quantize"):
        ft.cast(X, "float4_e2m1fn")
