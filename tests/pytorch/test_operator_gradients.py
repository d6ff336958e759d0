"""The gradient rule in each operator's row, against finite differences and against PyTorch."""

import inspect
import math

import pytest
import torch
from torch.nn import functional

import fastops
import fastops.torch as ft
from fastops._ops.operator_table import OPERATORS
from tests.pytorch.support import assert_equal, gradcheck, gradients, uniform
from tests.support import refused

# Where an operator is smooth, if not from 0.2 to 0.9.
DOMAINS = {"arccosh": (1.2, 3)}
OPERAND_COUNTS = {"clip": 3, "leaky_relu": 2}
TESTED_APART = ("take", "ldexp", "where", "zeta", "hurwitz_zeta")


def operands_of(name):
    function = OPERATORS[name].function
    required = sum(x.default is x.empty for x in inspect.signature(function).parameters.values())
    low, high = DOMAINS.get(name, (0.2, 0.9))
    shapes = [(2, 3), (3,), (2, 1)][: OPERAND_COUNTS.get(name, required)]
    return [uniform(*shape, low=low, high=high) for shape in shapes]


def gives_floats(name):
    specs = [fastops.Spec(x.shape, x.dtype) for x in operands_of(name)]
    if not fastops.validate(OPERATORS[name].function, *specs):
        return False
    results = getattr(ft, name)(*(x.detach().to("meta") for x in operands_of(name)))
    return (results[0] if isinstance(results, tuple) else results).is_floating_point()


DIFFERENTIABLE = [name for name in OPERATORS if name not in TESTED_APART and gives_floats(name)]


def test_most_operators_are_checked():
    assert len(DIFFERENTIABLE) > 70


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(name):
    gradcheck(getattr(ft, name), *operands_of(name))


def test_gradcheck_of_operators_with_operands_of_other_kinds():
    x, y, mask = uniform(2, 3), uniform(3), uniform(2, 3, seed=5) > 0
    gradcheck(lambda x: ft.ldexp(x, torch.tensor([-2, 0, 5])), x)
    gradcheck(lambda x: ft.hurwitz_zeta(3, x + 3) + ft.digamma(x), x)
    gradcheck(lambda x, y: ft.where(mask, x, y), x, y)
    gradcheck(lambda table: ft.take(table, torch.tensor([[0, 2, -1], [2, 2, -3]])), y)
    gradcheck(lambda x, y: ft.multiply(x, y, where=mask), x, y)
    gradcheck(lambda x, y: ft.exp(y, out=x * 2, where=mask), x, y)
    gradcheck(lambda x: ft.power(x, 3) + ft.power(2, x) + ft.multiply(x, torch.arange(3)), x)


def test_second_derivatives():
    function = lambda x, y: ft.multiply(ft.tanh(x), ft.sum(ft.exp(y)))  # noqa: E731
    assert torch.autograd.gradgradcheck(function, (uniform(2, 3), uniform(3)))


KINKS = torch.tensor([-2, -1, -0.0, 0, 0.5, 1, 2, math.nan], dtype=torch.float64)
PAIRS = [x.flatten() for x in torch.meshgrid(KINKS, KINKS, indexing="ij")]
TRIPLES = [x.flatten() for x in torch.meshgrid(*[KINKS[:-1]] * 3, indexing="ij")]
THEIRS = {
    "abs": (torch.abs, [KINKS]),
    "relu": (torch.relu, [KINKS]),
    "leaky_relu": (functional.leaky_relu, [KINKS]),
    "sqrt": (torch.sqrt, [KINKS]),
    "floor": (torch.floor, [KINKS]),
    "sign": (torch.sign, [KINKS]),
    "nan_to_num": (torch.nan_to_num, [torch.cat([KINKS, 1 / KINKS])]),
    "maximum": (torch.maximum, PAIRS),
    "minimum": (torch.minimum, PAIRS),
    "fmax": (torch.fmax, PAIRS),
    "fmin": (torch.fmin, PAIRS),
    "copysign": (torch.copysign, PAIRS),
    "power": (torch.pow, PAIRS),
    "hypot": (torch.hypot, PAIRS),
    "arctan2": (torch.atan2, PAIRS),
    "remainder": (torch.remainder, PAIRS),
    "fmod": (torch.fmod, PAIRS),
    "logaddexp": (torch.logaddexp, PAIRS),
    "clip": (torch.clamp, TRIPLES),
}
if torch.__version__ >= "2.13":  # 2.11 has no gradient to compare with
    THEIRS["nextafter"] = torch.nextafter, PAIRS


@pytest.mark.parametrize("name", THEIRS)
def test_ties_and_kinks_are_pytorchs(name):
    theirs, operands = THEIRS[name]
    found, expected = (gradients(f, *operands)[1:] for f in (getattr(ft, name), theirs))
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_a_bound_that_is_a_number_ties_as_it_does_in_the_narrow_type():
    x = torch.tensor([0.1, 0.05, 0.2], dtype=torch.bfloat16, requires_grad=True)
    ft.clip(x, max=0.1).sum().backward()
    assert x.grad.tolist() == [1, 1, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("name", "theirs"), [("gelu", functional.gelu), ("tanh", torch.tanh)])
def test_a_narrow_gradient_is_rounded_once(name, theirs, dtype):
    x, g = uniform(1000, dtype=dtype), uniform(1000, dtype=dtype, seed=1)
    (found,) = torch.autograd.grad(getattr(ft, name)(x), x, g)
    (exact,) = torch.autograd.grad(theirs(wide := x.double()), wide, g.double())
    assert (found == exact.to(dtype)).float().mean() > 0.99


@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: ft.cast(ft.cast(x, torch.float64), torch.float32),
        lambda x: ft.fake_quantize(x, torch.float8_e4m3fn, saturate=True),
        lambda x: ft.fake_quantize(x, ft.FloatFormat(3, 1), rounding="stochastic"),
        lambda x: ft.fake_quantize(x, "nvfp4", axis=0),
        lambda x: ft.fake_quantize(x, "q4_0"),
        ft.fuse(lambda x: fastops.cast(fastops.cast(x, "float4_e2m1fn"), "float32")),
    ],
)
def test_rounding_passes_the_gradient_through(rounded):
    x, g = uniform(16, 32, dtype=torch.float32), uniform(16, 32, dtype=torch.float32, seed=1)
    assert_equal(torch.autograd.grad(rounded(x), x, g), [g])


@pytest.mark.parametrize(
    "grouping", [{}, {"axis": 0}, {"block_size": 3}, {"block_size": (2, 4)}], ids=str
)
def test_affine_quantization(grouping):
    x = uniform(4, 8)
    gradcheck(lambda x: ft.choose_scale(x, torch.int8, **grouping)[0], x)
    scale, zero = ft.choose_scale(x.detach(), torch.uint8, symmetric=False, **grouping)
    q = ft.quantize(x, torch.uint8, scale, zero, **grouping)
    assert not q.requires_grad
    restored = lambda scale: ft.dequantize(q, scale, zero, dtype=torch.float64, **grouping)  # noqa: E731
    gradcheck(restored, scale.requires_grad_())

    @ft.fuse
    def through_half(x, scale):
        q = fastops.quantize(x, "float16", scale, **grouping)
        return fastops.dequantize(q, scale, dtype="float64", **grouping)

    _, of_x, of_scale = gradients(through_half, x, scale)
    torch.testing.assert_close(of_x, uniform(4, 8, seed=1), rtol=1e-6, atol=0)
    assert (of_scale * scale).abs().max() < 0.02  # only the rounding depends on the scale


def test_a_step_without_a_rule_is_refused_by_name_in_the_backward_pass():
    x = uniform(2, 32, dtype=torch.float32)
    for result, name in [
        (ft.cummax(x), "cummax"),
        (ft.zeta(x), "zeta"),
        (ft.hurwitz_zeta(x, 2), "hurwitz_zeta"),
        (ft.dequantize_blocks(ft.quantize_blocks(x, "mxfp8_e4m3")), "dequantize_blocks"),
        (ft.choose_scale(x, torch.int8, scale_rule="search")[0], "choose_scale"),
        (ft.fuse(lambda x: ft.dequantize(ft.quantize(x, "int8", 0.1), 0.1))(x), "quantize"),
        (ft.fuse(lambda x: ft.dequantize_blocks(ft.quantize_blocks(x, "q4_0")))(x), "blocks"),
    ]:
        with refused(TypeError, name, "gradient"):
            result.sum().backward()
