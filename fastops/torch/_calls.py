"""Runs a call that has tracked tensors as one node of PyTorch's autograd graph."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from fastops._dispatch import dispatcher, operands
from fastops._dispatch.operands import Spec, Tracked
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Schedule
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._interop import autograd
from fastops._ops.blocks import BlockQuantized
from fastops._settings import current
from fastops.torch._results import as_tensor, torch_dtype


class Signature(NamedTuple):
    """All that a call's results and gradients depend on, but for the values of its operands."""

    operation: Operation
    options: Options
    args: tuple[Any, ...]  # a Spec for an array, the type of a number, or None
    outs: tuple[Spec, ...] | None


@lru_cache(1024)
def schedule_of(signature: Signature) -> Schedule:
    """Validate a call. This compiles nothing."""
    operation, options, args, outs = signature
    examples = tuple(kind() if isinstance(kind, type) else kind for kind in args)
    return Request(operation, examples, options, outs, None, current()).schedule()


class Call(NamedTuple):
    """A call without its tensors, which go at `positions` among `args`."""

    signature: Signature
    args: tuple[Any, ...]
    positions: tuple[int, ...]
    backend: Any

    def run(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        operation, options, _, outs = self.signature
        schedule, args = schedule_of(self.signature), list(self.args)
        for position, tensor in zip(self.positions, tensors, strict=True):
            args[position] = tensor
        device = next((x.device for x in tensors if not x.is_cpu), "cpu")
        out = None
        if outs or any(x.is_meta for x in tensors):
            out = tuple(
                torch.empty(
                    x.shape, dtype=torch_dtype(x.dtype, schedule.raw_results), device=device
                )
                for x in schedule.results
            )
            if out[0].is_meta:
                return out
        found = dispatcher.call(operation, tuple(args), options, out, self.backend)
        if isinstance(found, BlockQuantized):
            found = found._arrays()
        results = found if isinstance(found, tuple) else (found,)
        return tuple([as_tensor(x, schedule.raw_results) for x in results])


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return call.run(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise FastopsTypeError(f"{ctx.call.signature.operation.name} has no gradient")


def _tensor_of(operand: Any) -> Any:
    return operand.tensor if type(operand) is Tracked else autograd.tensor_of(operand)


def _spec_of(operand: Any) -> Any:
    if operands.is_array(operand):
        return Spec(operand.shape, operand.dtype)
    return None if operand is None else type(operand)


def call_of(request: Request) -> tuple[Call, list[torch.Tensor]]:
    args, positions, tensors = list(request.args), [], []
    for position, operand in enumerate(request.args):
        if (tensor := _tensor_of(operand)) is not None:
            args[position] = None
            positions.append(position)
            tensors.append(tensor)
        elif isinstance(operand, np.ndarray):
            # The backward pass reads the array again, and no version counter guards it.
            args[position] = operand.copy()
    outs = request.outs and tuple(map(_spec_of, request.outs))
    signature = Signature(
        request.operation, request.options, tuple(map(_spec_of, request.args)), outs
    )
    try:
        hash(signature)
    except TypeError:
        request.schedule()  # names the option that is no plain value
        raise
    return Call(signature, tuple(args), tuple(positions), request.backend), tensors


def finished(schedule: Schedule, results: Sequence[Any]) -> Any:
    """What the public function returns, given its arrays."""
    if schedule.finish is None:
        return results[0]
    if schedule.finish_shape is None:
        return schedule.finish(list(results))
    return schedule.finish(list(results), schedule.finish_shape)


def _storage(tensor: torch.Tensor) -> int:
    return torch.func.debug_unwrap(tensor).untyped_storage().data_ptr()


def _gives_tensors(request: Request) -> bool:
    """Whether the results are PyTorch's, rather than those of another library among the arrays."""
    if request.outs:
        return all(_tensor_of(out) is not None for out in request.outs)
    for x in request.args:
        if operands.is_lazy(x) or (operands.on_device(x) and _tensor_of(x) is None):
            return False
        if (tensor := _tensor_of(x)) is not None and not tensor.is_cpu:
            break
    return True


def _updates_parameter(tensors: Sequence[torch.Tensor], outs: Sequence[torch.Tensor]) -> bool:
    """Whether this is `out=weights.detach()`, which is an update that autograd is not to follow."""
    parameters = {_storage(x) for x in tensors if x.is_leaf and x.requires_grad}
    return all(not out.requires_grad and _storage(out) in parameters for out in outs)


def run(request: Request) -> Any:
    """The dispatcher's way in, for a request with a `Tracked` operand."""
    call, tensors = call_of(request)
    outs = [_tensor_of(out) for out in request.outs or ()]
    if not _gives_tensors(request) or (outs and _updates_parameter(tensors, outs)):
        with torch.no_grad():
            args = tuple(map(operands.untracked, request.args))
            targets = request.outs and tuple(map(operands.untracked, request.outs))
            return dispatcher.run(request._replace(args=args, outs=targets))
    schedule = schedule_of(call.signature)
    if not outs:
        return finished(schedule, _Node.apply(call, *tensors))  # type: ignore[no-untyped-call]
    if torch.is_grad_enabled() and any(out.is_leaf and out.requires_grad for out in outs):
        raise FastopsValueError(
            "out requires a gradient, so it is read-only while autograd records; write to it"
            " under torch.no_grad(), or to its .detach()"
        )
    written = set(map(_storage, outs))  # the backward pass needs the values from before
    tensors = [x.clone() if _storage(x) in written else x for x in tensors]
    for out, result in zip(outs, _Node.apply(call, *tensors), strict=True):  # type: ignore[no-untyped-call]
        out.copy_(result)
    return finished(schedule, outs)
