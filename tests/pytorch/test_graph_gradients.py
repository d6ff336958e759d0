"""Gradients of reductions, of views, and of whole fused functions."""

import random

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fastops
import fastops.torch as ft
from tests.pytorch.support import assert_equal, gradcheck, gradients, rms_norm, swiglu, uniform
from tests.support import refused

MASK = torch.tensor([[True, True, False, True], [True, False, True, True], [True] * 4])
HOLES = torch.where(MASK, 0, torch.nan)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "max", "min", "prod"])
def test_reductions(name):
    function, x = getattr(ft, name), uniform(3, 4)
    gradcheck(function, x)
    gradcheck(lambda x: function(x, 0, keepdims=True), x)
    gradcheck(lambda x: getattr(ft, f"nan{name}")(x + HOLES, -1), x)
    if name in ("mean", "var", "std"):
        gradcheck(lambda x: function(x, 1, where=MASK), x)
    else:
        gradcheck(lambda x, start: function(x, 1, where=MASK, initial=start), x, uniform())


def test_a_variance_with_ddof_and_a_given_mean():
    gradcheck(lambda x, mean: ft.var(x, 1, ddof=1, mean=mean), uniform(3, 4), uniform(3, 1))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: ft.max(x, 1), lambda x: x.amax(1)),
        (ft.min, torch.min),
        (lambda x: ft.prod(x, 1), lambda x: x.prod(1)),
        (lambda x: ft.cumprod(x, 1), lambda x: x.cumprod(1)),
        (lambda x: ft.std(x, 1, ddof=1), lambda x: x.std(1)),
    ],
)
def test_ties_and_zeros_are_pytorchs(ours, theirs):
    x = torch.tensor([[3, 0, 3, 2], [0, 5, 0, 1], [2, 2, 2, 2]], dtype=torch.float64)
    torch.testing.assert_close(gradients(ours, x), gradients(theirs, x))


@pytest.mark.parametrize(
    "function",
    [
        ft.cumsum,
        lambda x: ft.nancumsum(x + HOLES, 0),
        lambda x: ft.nancumprod(x + HOLES, 1),
        lambda x: ft.move_sum(x, 2)[:, 1:],
        lambda x: ft.move_mean(x + HOLES, 3, 1),
    ],
)
def test_scans_and_windows(function):
    gradcheck(function, uniform(3, 4))


def assigned(x):
    y = x * 2
    y[::2, 1:] = x[0, :3] ** 2
    y[1] = 0
    y[y > 1] = 1
    return y


VIEWS = {
    "slices": lambda x: x[::-2, None, 1:] * x[1, :3],
    "transpose": lambda x: np.sin(np.transpose(x.reshape(3, 2, 2), (2, 0, 1)))[1],
    "reshape": lambda x: x.T.reshape(2, -1).max(axis=0),
    "broadcast": lambda x: np.broadcast_to(x[:, None], (2, 3, 5, 4)) * 2,
    "join": lambda x: np.concatenate([x, np.ones((1, 4)), x[:1] ** 2]) * np.stack([x[0]] * 5),
    "roll": lambda x: np.roll(x, 1, 1) * x,
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, axis=1) ** 2,
    "selection": lambda x: x[x > 0].mean(),
    "assignment": assigned,
    "several results": lambda x: (np.exp(x), x.sum(0), x[0] * 1, x.argmax()),
    "softmax": lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True),
}


@pytest.mark.parametrize("function", VIEWS.values(), ids=VIEWS)
def test_views(function):
    gradcheck(ft.fuse(function), uniform(3, 4))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: np.tanh(a) - 0.5 * b,
    lambda a, b: a / (2 + np.sin(b)),
    lambda a, b: np.where(a > 0.1, a, b),
    lambda a, b: np.maximum(a, b * 0.9 + 0.01),
    lambda a, b: fastops.silu(a) * np.sqrt(1 + b**2),
    lambda a, b: a - b.mean(axis=-1, keepdims=True),
    lambda a, b: a * b.max(axis=0),
    lambda a, b: a + np.var(b),
    lambda a, b: a[::-1] * b[:1],
    lambda a, b: a.T.reshape(a.shape) + b,
    lambda a, b: np.concatenate([a[:, 2:], b[:, :2]], axis=1),
    lambda a, b: fastops.cumsum(a, axis=1) - b,
]


def random_program(seed):
    rng = random.Random(seed)
    steps = [(rng.choice(STEPS), -1, rng.randrange(2 + i)) for i in range(rng.randrange(3, 8))]

    def program(x, row):
        values = [x + row, x * 0.7]
        for step, first, second in steps:
            values.append(step(values[first], values[second]))
        return values[-1]

    return program


@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=pytest.mark.full if i >= 5 else ()) for i in range(100)]
)
def test_random_programs_have_gradients_and_batches(seed):
    function, row = ft.fuse(random_program(seed)), uniform(4, seed=seed)
    gradcheck(function, uniform(3, 4, seed=seed), row)
    batch = uniform(3, 2, 4)
    each = torch.stack([function(x, row) for x in batch.unbind(1)])
    assert_equal(torch.vmap(function, (1, None))(batch, row), each)


def test_layers_agree_with_pytorchs():
    x, weight = uniform(5, 7, 64, dtype=torch.float32), uniform(64, dtype=torch.float32)
    theirs = lambda x, weight: torch.nn.functional.rms_norm(x, [64], weight, 1e-6)  # noqa: E731
    torch.testing.assert_close(gradients(rms_norm, x, weight), gradients(theirs, x, weight))
    theirs = lambda x: torch.nn.functional.silu(x[..., :32]) * x[..., 32:]  # noqa: E731
    torch.testing.assert_close(gradients(swiglu, x), gradients(theirs, x))


@pytest.mark.opencl
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_have_the_same_bits_on_every_back_end(dtype):
    def layers(x, weight, backend):
        h = ft.fake_quantize(rms_norm(x, weight, backend=backend), "nvfp4", backend=backend)
        return swiglu(h, backend=backend)

    x, weight = uniform(33, 320, dtype=dtype), uniform(320, dtype=dtype)
    with fastops.profile() as profile:
        found = gradients(lambda *tensors: layers(*tensors, "opencl"), x, weight)
    assert {event.backend for event in profile.events if event.kind == "kernel"} == {"opencl"}
    assert_equal(found, gradients(lambda *tensors: layers(*tensors, "cpu"), x, weight))


def saved_by(function, *tensors):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*tensors)
    return list(map(id, saved))


def test_only_the_operands_that_a_gradient_reads_are_saved():
    x, weight = uniform(4, 32), uniform(32)
    assert saved_by(rms_norm, x, weight) == [id(x), id(weight)]
    assert saved_by(ft.add, x, weight) == saved_by(ft.fake_quantize, x, "mxfp4") == []
    constant = weight.detach()
    assert saved_by(ft.multiply, x, constant) == [id(constant)]


def test_a_saved_operand_that_changes_is_noticed_or_kept():
    x, factor, table = uniform(3), torch.ones(3), np.ones(3)
    result = ft.multiply(x, factor)
    factor += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
    result = ft.multiply(x, table)
    table += 1
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [1, 1, 1]


def test_a_method_gives_gradients_to_the_parameters_that_it_reads():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3))

        @ft.fuse
        def forward(self, x):
            return x * self.weight

    layer = Scale()
    for _ in range(4):  # a repeated call may skip the recording
        with torch.no_grad():
            assert not layer(torch.arange(3.0)).requires_grad
        layer(torch.arange(3.0)).sum().backward()
    assert layer.weight.grad.tolist() == [0, 4, 8]


@ft.fuse
def noisy_square(x):
    return fastops.fake_quantize(x, "int8", rounding="stochastic") ** 2


@pytest.mark.parametrize(
    "function", [noisy_square, lambda x: checkpoint(noisy_square, x, use_reentrant=False)]
)
def test_the_backward_pass_sees_the_noise_of_the_forward_pass(function):
    x = torch.full((1000,), 1.5, requires_grad=True)
    first, second = function(x), function(x)
    assert not torch.equal(first, second)
    assert_equal(torch.autograd.grad(first.sum(), x), [2 * first.sqrt()])


def test_a_write_to_an_argument_carries_the_gradient():
    @ft.fuse
    def update(x, y):
        x *= np.sin(y)
        x[0] += y
        return x.sum(0)

    def function(x, y):
        total = update(x := x.clone(), y)
        return x, total

    gradcheck(function, uniform(2, 3), uniform(3))
    with refused(ValueError, "update", "no_grad"):
        update(uniform(2, 3), uniform(3))


def test_a_write_is_seen_under_the_arguments_other_name_or_refused():
    @ft.fuse
    def update(x, y):
        x *= 2
        return y + 1

    x = uniform(3)
    assert_equal(update(y := x.clone(), y), 2 * x + 1)
    with refused(TypeError, "another name"):
        update(y := x.clone(), y[1:])
    assert_equal(update((y := x.clone())[:1], y[1:]), x[1:] + 1)


def test_a_norms_statistics_have_second_derivatives():
    norm = ft.fuse(lambda x, w: x / np.sqrt(np.mean(x * x, -1, keepdims=True)) * w)
    assert torch.autograd.gradgradcheck(norm, (uniform(3, 4), uniform(4)))


def test_a_write_by_fastops_own_fuse_carries_the_gradient():
    @fastops.fuse
    def update(x, y):
        x += 3 * y

    weight = uniform(3)
    for _ in range(4):  # a repeated call may skip the recording
        with torch.no_grad():
            update(x := torch.zeros(3, dtype=torch.float64), weight)
        assert not x.requires_grad
    for _ in range(4):
        update(x := torch.zeros(3, dtype=torch.float64), weight)
        assert torch.autograd.grad((x + weight).sum(), weight)[0].tolist() == [4, 4, 4]


def test_a_break_is_refused_by_name_only_when_a_gradient_is_needed():
    median = ft.fuse(lambda x: np.sort(x * 2)[1] + x)
    x = torch.tensor([3.0, 1.0, 2.0], requires_grad=True)
    with refused(TypeError, "sort"):
        median(x)
    with torch.no_grad():
        assert_equal(median(x), x + 4)
    assert_equal(median(x.detach()), x.detach() + 4)
