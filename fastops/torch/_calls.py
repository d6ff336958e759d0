"""Runs the dispatcher's requests through autograd, if they have `Tracked` tensors."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fastops._dispatch import dispatcher, operands
from fastops._dispatch.operands import Tracked
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._graph.graph import type_of_operand
from fastops._graph.operation import GraphOperation, operation_of
from fastops._interop import autograd
from fastops._interop.tensors import may_overlap
from fastops.torch._autograd import Call, apply
from fastops.torch._signatures import Signature, schedule_of, seeded


class _Thread(threading.local):
    # While a function runs only to be recorded, `run` passes each request to this function.
    recorder: Callable[[Request], Any] | None = None
    # Inside a compiled graph, this takes the place of PyTorch's generator.
    seeds: Callable[[], int] | None = None


thread = _Thread()


def new_seed() -> int:
    """Draw a seed from PyTorch's generator, which `torch.manual_seed` sets and checkpointing
    restores.
    """
    if thread.seeds:
        return thread.seeds()
    try:
        return int(torch.randint(1 << 62, (), device="cpu"))
    except RuntimeError as error:
        raise FastopsValueError("under vmap, stochastic rounding needs a seed") from error


def with_seeds(
    operation: Operation, args: tuple[Any, ...], options: Options
) -> tuple[Operation, tuple[Any, ...]]:
    """Give a new seed to each random step of a call that has none."""
    if not isinstance(operation, GraphOperation):
        return operation, (*args[:-1], new_seed())
    signature, seeds = seeded(Signature(operation, (), tuple(map(type_of_operand, args))))
    return signature.operation, (*args, *(new_seed() for _ in seeds))


class Parts(NamedTuple):
    """A request, split into a call that writes to no operand and what to do with its results."""

    call: Call
    inputs: list[Any]  # the operands that are tensors, as the request has them
    targets: list[Any]  # for each result, the operand or the `out` that it goes to, or None
    returned: Callable[[Sequence[Any]], Any]  # builds the return value from the results


def tensor_of(operand: Any) -> Any:
    return operand.tensor if type(operand) is Tracked else autograd.tensor_of(operand)


def _finished(signature: Signature, results: Sequence[Any]) -> Any:
    schedule = schedule_of(signature)
    if schedule.finish is None:
        return results[0]
    if schedule.finish_shape is None:
        return schedule.finish(list(results))
    return schedule.finish(list(results), schedule.finish_shape)


def parts_of(request: Request) -> Parts:
    operation, args = request.operation, list(request.args)
    targets = list(request.outs or ())
    # The positions of the results that the request returns, or None for all of them.
    kept: list[int] | None = None
    options = request.options
    if isinstance(operation, GraphOperation) and (operation.written or options):
        outs = iter(targets)
        kept = [i for i, x in enumerate(operation.results) if x.into is None]
        targets = [next(outs, None) if x.into is None else args[x.into] for x in operation.results]
        results = tuple(x._replace(into=None) for x in operation.results)
        operation, options = operation_of(operation.name, operation.nodes, results), ()
    out_types = tuple(map(type_of_operand, targets)) if request.outs else None
    types = tuple(map(type_of_operand, args))
    try:
        signature, seeds = seeded(Signature(operation, options, types, out_types))
    except TypeError:
        request.schedule()  # raises an error that names the unhashable option
        raise
    args += [None] * (len(signature.args) - len(args))
    for position in seeds:
        args[position] = new_seed()

    positions = tuple(i for i, operand in enumerate(args) if tensor_of(operand) is not None)
    inputs = [args[position] for position in positions]
    for position, operand in enumerate(args):
        if position in positions:
            args[position] = None
        elif isinstance(operand, np.ndarray):
            # The backward pass reads the array again, and no version counter guards it.
            args[position] = operand.copy()

    def returned(results: Sequence[Any]) -> Any:
        if kept is None:
            return _finished(signature, results)
        new = [results[i] for i in kept]
        if request.options:  # a graph's only option is a function that builds its return value
            return request.options[0](new)
        return new[0] if len(new) == 1 else tuple(new)

    targets = targets or [None] * len(schedule_of(signature).results)
    return Parts(
        Call(signature, tuple(args), positions, request.backend), inputs, targets, returned
    )


def _gives_tensors(request: Request) -> bool:
    """Whether the results are PyTorch's, rather than those of another library among the arrays."""
    if request.outs:
        return all(tensor_of(out) is not None for out in request.outs)
    for x in request.args:
        tensor = tensor_of(x)
        if tensor is None and (operands.is_lazy(x) or operands.on_device(x)):
            return False
        if tensor is not None and not tensor.is_cpu:
            break
    return True


def _overlaps_any(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return any(may_overlap(tensor, other) for other in others)


def _updates_parameters(tensors: Sequence[torch.Tensor], targets: Sequence[Any]) -> bool:
    """Whether this is `out=weights.detach()`, an update that autograd is not meant to follow."""
    if any(target is None or target.requires_grad for target in targets):
        return False
    parameters = [x for x in tensors if x.is_leaf and x.requires_grad]
    return all(_overlaps_any(target, parameters) for target in targets)


def _run_untracked(request: Request) -> Any:
    with torch.no_grad():
        args = tuple(map(operands.untracked, request.args))
        outs = request.outs and tuple(map(operands.untracked, request.outs))
        return dispatcher.run(request._replace(args=args, outs=outs))


def check_writable(target: torch.Tensor | None) -> None:
    if target is None:
        raise FastopsTypeError(
            "a call that carries a gradient cannot write to a NumPy array; pass a tensor"
        )
    if torch.is_grad_enabled() and target.is_leaf and target.requires_grad:
        raise FastopsValueError(
            "a tensor that requires a gradient is read-only while autograd records; write to it"
            " under torch.no_grad(), or to its .detach()"
        )


def run(request: Request) -> Any:
    """Run a request that has a `Tracked` operand. The dispatcher calls this."""
    if thread.recorder:
        return thread.recorder(request)
    if not _gives_tensors(request):
        return _run_untracked(request)
    call, inputs, targets, returned = parts_of(request)
    tensors = list(map(tensor_of, inputs))
    written = [tensor_of(target) for target in targets if target is not None]
    if not written:
        return returned(apply(call, tensors))
    if _updates_parameters(tensors, list(map(tensor_of, targets))):
        return _run_untracked(request)
    for target in written:
        check_writable(target)
    # The backward pass needs the old values of the operands.
    results = apply(call, [x.clone() if _overlaps_any(x, written) else x for x in tensors])
    pairs = zip(targets, results, strict=True)
    return returned([new if old is None else tensor_of(old).copy_(new) for old, new in pairs])
