"""Gradients on PyTorch's CUDA tensors: they are carried, and have the CPU's bits."""

import numpy as np
import pytest

import fastops
from tests.support import assert_same_bits, refused

X = np.random.default_rng(0).normal(size=(48, 320)).astype(np.float32)


def test_a_result_carries_the_gradient_of_its_operands(torch):
    t, weight = torch.module, torch.put(X).requires_grad_()
    fused, plan = fastops.fuse(lambda w: w * 3), fastops.plan(fastops.multiply, weight, 3)
    captured = fastops.fuse(lambda x: x * weight)
    threes = torch.put(np.full_like(X, 3))
    for triple in (lambda w: fastops.multiply(w, 3), fused, plan, lambda w: captured(threes)):
        for _ in range(4):  # a repeated call takes a shorter way
            with t.no_grad():
                assert not triple(weight).requires_grad
        for _ in range(4):
            (found,) = t.autograd.grad((triple(weight) + weight).sum(), weight)
            assert_same_bits(torch.get(found), np.full_like(X, 4))


def test_a_parameter_is_updated_under_no_grad_or_through_detach(torch):
    weight = torch.put(X).requires_grad_()
    for _ in range(3):
        with torch.module.no_grad():
            fastops.negative(weight, out=weight)
        fastops.multiply(weight, 2, out=weight.detach())
        with refused(ValueError, "no_grad"):
            fastops.negative(weight, out=weight)
    assert_same_bits(torch.get(weight), X * -8)


def test_a_parameter_is_quantized_and_copied_as_before(torch):
    weight = torch.put(X).requires_grad_()
    assert_same_bits(fastops.to_host(weight), X)
    found = fastops.dequantize_blocks(fastops.quantize_blocks(weight, "nvfp4"))
    assert_same_bits(torch.get(found), fastops.fake_quantize(X, "nvfp4"))


@pytest.mark.cuda
@pytest.mark.parametrize("backend", [None, "inductor"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_layers_have_the_cpus_bits(torch, dtype, backend):
    from tests.pytorch.support import assert_equal, gradients, rms_norm, swiglu

    def layers(x, weight):
        return swiglu(fastops.torch.fake_quantize(rms_norm(x, weight), "nvfp4"))

    t, tensors = torch.module, [torch.put(x.astype(dtype)) for x in (X, X[0])]
    run = t.compile(layers, backend=backend, fullgraph=True, dynamic=True) if backend else layers
    found = gradients(run, *tensors)
    assert all(x.is_cuda for x in found)
    assert_equal(found, gradients(layers, *(x.cpu() for x in tensors)))


@pytest.mark.cuda
def test_a_parameter_on_the_cpu_gets_its_gradient_from_the_gpu(torch):
    scale = torch.module.ones(320, requires_grad=True)
    fastops.multiply(torch.put(np.ones_like(X)), scale).sum().backward()
    assert scale.grad.tolist() == [48] * 320
