"""What fastops' own functions tell PyTorch: writes, gradients and traces."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.fx.experimental.proxy_tensor import make_fx

import fastops
from tests.support import assert_same_bits, refused

X = np.linspace(-3, 3, 64, dtype=np.float32).reshape(2, 32)
NAMES = "bool uint8 int8 uint16 int64 int4 float16 bfloat16 float32 float8_e4m3fn float8_e8m0fnu"


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("name", NAMES.split())
def test_pytorchs_dtypes_name_types(name):
    expected = fastops.cast(X, name)
    assert_same_bits(fastops.cast(X, getattr(torch, name)), expected)
    assert fastops.Spec(3, getattr(torch, name)).dtype == expected.dtype


def test_every_argument_that_is_a_type_takes_pytorchs():
    blocks = fastops.quantize_blocks(X, "mxfp4")
    for call in (
        lambda half, byte: fastops.add(X, 1, dtype=half),
        lambda half, byte: fastops.sum(X, dtype=half),
        lambda half, byte: fastops.dequantize_blocks(blocks, half),
        lambda half, byte: fastops.dequantize(fastops.quantize(X, byte, 0.1), 2.0, dtype=half),
        lambda half, byte: fastops.choose_scale(X, byte)[0],
        lambda half, byte: fastops.fuse(lambda x: fastops.cast(x, half))(X),
    ):
        assert_same_bits(call(torch.float16, torch.int8), call(np.float16, np.int8))
    for dtype in (torch.complex64, torch.float4_e2m1fn_x2, torch.qint8):
        with refused(TypeError, "cast: ", str(dtype)):
            fastops.cast(X, dtype)


_NEGATE = fastops.plan(fastops.negative, X)
WRITES = {
    "operator": lambda x: fastops.negative(x, out=x),
    "two results": lambda x: fastops.modf(X, out=(np.empty_like(X), x)),
    "reduction": lambda x: fastops.sum(X, 0, out=x[0]),
    "overlap": lambda x: fastops.negative(x[0, 1:], out=x[0, :-1]),
    "fused": lambda x: fastops.fuse(lambda a: a + 1)(X, out=x),
    "plan": lambda x: _NEGATE(X, out=x),
    "subclass": lambda x: fastops.negative(X, out=x.as_subclass(Subclass)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_learns_of_a_write(write):
    weight, x = torch.ones(2, 32, requires_grad=True), torch.tensor(X)
    for _ in range(3):  # a repeated call takes a shorter way
        loss = (weight * x).sum()
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
def test_a_parameter_is_updated_under_no_grad_or_through_detach(kind):
    weight = torch.ones(3).as_subclass(kind).requires_grad_()
    with refused(ValueError, "add: ", "no_grad"):
        fastops.add(weight, 1, out=weight)
    with torch.no_grad():
        assert fastops.add(weight, 1, out=weight) is weight
    loss, detached = (weight * weight).sum(), weight.detach()
    fastops.multiply(weight, 10, out=detached)
    assert weight.tolist() == [20] * 3 and not detached.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_plain_memory_of_a_parameter_stays_read_only():
    with torch.no_grad():
        assert not fastops.to_host(torch.ones(3, requires_grad=True)).flags.writeable


def narrow(x):
    out = torch.empty_like(x, dtype=torch.float16)
    fastops.cast(x, "float16", out=out)
    return out.float()


@pytest.mark.filterwarnings("ignore:.*jit.trace.*deprecated")
@pytest.mark.parametrize(
    "function", [narrow, lambda x: torch.as_tensor(fastops.fuse(lambda a: a * 2)(x))]
)
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda f, x: make_fx(f)(x)])
def test_a_tracer_that_would_miss_the_call_is_refused(trace, function):
    x = torch.tensor(X)
    for _ in range(2):
        function(x)
    with refused(TypeError, "fastops.torch"):
        trace(function, x)


def test_a_default_device_is_no_tracer():
    with torch.device("cpu"):
        assert narrow(torch.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    "call",
    [
        fastops.exp,
        fastops.fuse(lambda x: x * 3),
        _NEGATE,
        fastops.to_host,
        lambda x: fastops.sum(x, 1),
        lambda x: fastops.cast(x, torch.float16, rounding="floor"),
    ],
)
def test_a_call_is_one_graph_break(call):
    def function(x):
        return torch.as_tensor(call(x + 1)) * 2

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    x, backend = torch.tensor(X), CompileCounter()
    assert torch.equal(torch.compile(function, backend=backend)(x), function(x))
    assert backend.frame_count == 2
    assert torch._dynamo.utils.counters["frames"]["total"] <= 4
