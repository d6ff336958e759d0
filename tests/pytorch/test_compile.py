"""`fastops.torch` in the graphs of `torch.compile`, `torch.export` and `make_fx`."""

import copy

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import fastops
import fastops.torch as ft
from tests.pytorch.support import Transformer, assert_equal, gradients, rms_norm, swiglu, uniform
from tests.support import refused


def single(*shape):
    return uniform(*shape, dtype=torch.float32)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


@pytest.mark.parametrize(
    ("backend", "dynamic"),
    [
        ("aot_eager", False),
        ("aot_eager", True),
        pytest.param("inductor", True, marks=pytest.mark.full),
    ],
)
def test_a_transformer_trains_as_in_eager_mode(backend, dynamic):
    torch.manual_seed(0)
    eager, counter = Transformer(), CompileCounterWithBackend(backend)
    model = copy.deepcopy(eager)
    shapes = [(3, 5), (4, 7), (2, 9)] if dynamic else [(3, 5)] * 3
    losses = []
    for own, run in ((eager, eager), (model, compiled(model, counter, dynamic=dynamic))):
        optimizer = torch.optim.SGD(own.parameters(), 0.05)
        for shape in shapes * 4:
            optimizer.zero_grad()
            (loss := run(single(*shape, 32).detach()).square().mean()).backward()
            optimizer.step()
            losses.append(loss.item())
    assert counter.frame_count == 1
    assert losses[12:] == pytest.approx(losses[:12], rel=1e-3) and losses[9] < 0.99 * losses[0]


@ft.fuse
def in_groups(x):
    groups = x.reshape(*x.shape[:-1], -1, 8)
    return (groups / np.abs(groups).max(-1, keepdims=True)).reshape(-1, x.shape[-1])


SHAPES = {
    "halves": swiglu,
    "product": in_groups,
    "sum": ft.fuse(lambda x: np.concatenate([x[1:], x, x[:2]]) / len(x)),
    "flat": ft.cumsum,
}


@pytest.mark.parametrize("function", SHAPES.values(), ids=SHAPES)
def test_one_graph_serves_all_lengths(function):
    counter = CompileCounterWithBackend("aot_eager")
    run = compiled(lambda x: function(x) * 2, counter, dynamic=True)
    for shape in [(3, 5, 16), (4, 7, 48), (9, 2, 32)]:
        assert_equal(
            gradients(run, single(*shape)), gradients(lambda x: function(x) * 2, single(*shape))
        )
    assert counter.frame_count == 1


def test_lengths_that_fit_no_formula_compile_again():
    function = ft.fuse(lambda x: x[::3] * 2)
    run = compiled(lambda x: function(x), dynamic=True)
    for length in (6, 9, 10, 11):
        assert_equal(run(single(length)), single(length)[::3] * 2)


def test_a_shape_that_follows_a_test_of_a_length_is_refused():
    function = ft.fuse(lambda x: x * 2 if len(x) != 7 else x[:1] * 2)
    run = compiled(lambda x: function(x), dynamic=True)
    run(single(4))
    with refused(ValueError, "dynamic=False"):
        run(single(7))


def test_a_write_that_moves_to_another_argument_is_refused():
    state = {"chosen": 0}

    @ft.fuse
    def increment(*tensors):
        tensors[state["chosen"]][...] += 1

    run, pair = compiled(lambda a, b: increment(a, b)), (torch.zeros(2), torch.zeros(2))
    run(*pair)
    state["chosen"] = 1
    with refused(ValueError, "other steps"):
        run(*pair)
    assert [x.tolist() for x in pair] == [[1, 1], [0, 0]]


FORMAT = fastops.FloatFormat(3, 2)
_both = ft.fuse(lambda parts, *, k: {"sum": parts[0] + k * parts[1], "rest": [parts[0] > 0, None]})
CALLS = {
    "formats": lambda x: ft.fake_quantize(ft.cast(x, fastops.bfloat16), FORMAT, saturate=True),
    "dtypes": lambda x: ft.sum(ft.cast(x, np.dtype("f2")), (0, 1), dtype=np.float64),
    "numbers": lambda x: ft.clip(x, -float("inf"), 1, dtype=torch.half),
    "nested": ft.fuse(lambda x: swiglu(ft.fake_quantize(ft.exp(x), "mxfp4"))),
    "two results": lambda x: ft.modf(x)[0],
    "same tensor twice": lambda x: ft.add(x, x),
    "containers": lambda x: _both([x, x * 2], k=3)["sum"],
    "out": lambda x: ft.multiply(y := x * 2, x, out=y),
    "vmap": lambda x: torch.vmap(rms_norm, (1, None))(x.view(4, 2, 16), x[0, :16]),
    "vmap by samples": lambda x: torch.vmap(lambda row: ft.fake_quantize(row, "nvfp4"))(x) * x,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_arguments_and_results_cross_the_graph(call):
    assert_equal(gradients(compiled(call), single(4, 32)), gradients(call, single(4, 32)))


def test_blocks_cross_the_graph():
    def function(x):
        blocks = ft.quantize_blocks(x, "nvfp4")
        return blocks, ft.dequantize_blocks(blocks, torch.bfloat16)

    run = compiled(function, dynamic=True)
    for shape in [(3, 32), (5, 64), (5, 40)]:
        (blocks, values), (_, expected) = run(x := single(*shape).detach()), function(x)
        assert blocks.shape == shape
        assert_equal([values, ft.dequantize_blocks(blocks, torch.bfloat16)], [expected] * 2)


def test_what_a_function_reads_from_outside_is_never_stale():
    state = {"factor": 2.0}
    function = ft.fuse(lambda x: x * x * state["factor"])
    run, x = compiled(lambda x: function(x)), torch.ones(3, requires_grad=True)
    for _ in range(4):  # a repeated call may skip the recording
        first = run(x)
    state["factor"] = 5.0
    second = run(x)
    state["factor"] = 7.0
    found = [first, second, *(torch.autograd.grad(y.sum(), x)[0] for y in (first, second))]
    assert [y[0].item() for y in found] == [2, 5, 4, 10]


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_tensor_that_is_no_argument_is_a_graph_break(needs_gradient):
    weight = torch.ones(3, requires_grad=needs_gradient)
    function = ft.fuse(lambda x: x * weight)
    with pytest.raises(RuntimeError, match="tensors that are its arguments"):
        compiled(lambda x: function(x))(single(3))
    run = torch.compile(lambda x: function(x + 1) + 1, backend="aot_eager")
    for value in (2, 3):
        weight.detach().fill_(value)
        assert (found := run(torch.zeros(3))).tolist() == [value + 1] * 3
        assert found.requires_grad == needs_gradient


def test_a_break_and_a_method_are_graph_breaks():
    class Layer(torch.nn.Module):
        @ft.fuse
        def forward(self, x):
            return np.sort(x) * 2

    x, ordered = torch.tensor([2.0, 1.0]), ft.fuse(lambda x: np.sort(x) * 2)
    for function, reason in ((Layer(), "cannot hold a Layer"), (ordered, "sort")):
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match=reason):
            compiled(function)(x)
        assert torch.compile(function, backend="aot_eager")(x).tolist() == [2, 4]


def test_noise_is_new_at_each_call_and_the_same_in_the_backward_pass():
    square = ft.fuse(lambda x: fastops.fake_quantize(x, "int8", rounding="stochastic") ** 2)
    run, x = compiled(lambda x: (square(x), square(x))), torch.full((500,), 1.5, requires_grad=True)
    first, second = run(x)
    assert not (torch.equal(first, second) or torch.equal(first, run(x)[0]))
    assert_equal(torch.autograd.grad(first.sum(), x), [2 * first.sqrt()])


def test_an_update_in_place_with_a_changing_step():
    @ft.fuse
    def update(weight, gradient, step):
        weight -= gradient * 0.5**step

    counter, weight = CompileCounterWithBackend("aot_eager"), torch.zeros(3, requires_grad=True)
    run = compiled(lambda *args: update(*args), counter, dynamic=True)
    with torch.no_grad():
        for step in range(2, 6):
            run(weight, torch.full((3,), 32.0), step)
    assert weight.tolist() == [-15] * 3 and counter.frame_count == 1


def test_tracing_compiles_no_kernel():
    function = ft.fuse(lambda x: np.arctan(x) * 1.2345)
    with fastops.profile() as profile:
        make_fx(lambda x: function(x), tracing_mode="symbolic")(single(3, 4))
    assert not profile.events


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic", "export"])
def test_other_tracers_record_the_call(mode):
    class Layers(torch.nn.Module):
        def forward(self, x, weight):
            return ft.fake_quantize(swiglu(rms_norm(x, weight)), "mxfp4")

    example, other = (single(2, 64), single(64)), (single(2, 64) * 3, single(64) + 1)
    if mode == "export":
        graph = torch.export.export(Layers(), example).module()
    else:
        graph = make_fx(Layers(), tracing_mode=mode)(*example)
    assert_equal(gradients(graph, *other), gradients(Layers(), *other))


@pytest.mark.filterwarnings("ignore:.*jit.trace.*deprecated")
def test_jit_trace_is_refused():
    with refused(TypeError, "torch.jit.trace"):
        torch.jit.trace(lambda x: ft.exp(x), single(3))


class _Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.namespace == "fastops":
            self.calls.append((operator, args, result))
        return result


def test_opcheck():
    def function(x, weight):
        return ft.fake_quantize(ft.add(rms_norm(x, weight), x), "mxfp4").sum() + ft.argmax(x)

    x, weight = single(4, 32), single(32)
    graph = make_fx(function)(x, weight)
    with _Calls() as seen:
        graph(x, weight).backward()
    assert {str(call[0]) for call in seen.calls} == {
        "fastops.call.default",
        "fastops.gradients.default",
    }
    for operator, (text, *args), _ in seen.calls:
        is_forward = operator is torch.ops.fastops.call.default
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda x, on=is_forward: x.detach().requires_grad_(on), args
        )
        torch.library.opcheck(operator, (text, *leaves))
