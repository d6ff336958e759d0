"""A call on tensors, as a node of autograd's graph whose backward pass is another such call."""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fastops._dispatch import dispatcher
from fastops._errors import naming
from fastops._ops.blocks import BlockQuantized
from fastops.torch._results import as_tensor, torch_dtype
from fastops.torch._signatures import Signature, backward_of, batched, read_again, schedule_of

Tensors = Sequence[torch.Tensor]


class Call(NamedTuple):
    """A call without its tensors, which go at `positions` among `args`."""

    signature: Signature
    args: tuple[Any, ...]
    positions: tuple[int, ...]
    backend: Any

    def result_types(self) -> list[tuple[tuple[int, ...], torch.dtype]]:
        schedule = schedule_of(self.signature)
        return [(x.shape, torch_dtype(x.dtype, schedule.raw_results)) for x in schedule.results]

    def _operands(self, tensors: Sequence[Any]) -> list[Any]:
        args = list(self.args)
        for position, tensor in zip(self.positions, tensors, strict=True):
            args[position] = tensor
        return args

    def run(self, tensors: Tensors) -> list[torch.Tensor]:
        """Compute the results, in new tensors that have no gradient."""
        operation, options, _, outs = self.signature
        out = None
        if outs or any(x.is_meta for x in tensors):
            device = next((x.device for x in tensors if not x.is_cpu), "cpu")
            out = tuple(torch.empty(n, dtype=t, device=device) for n, t in self.result_types())
            if out[0].is_meta:
                return list(out)
        found = dispatcher.call(operation, (*self._operands(tensors),), options, out, self.backend)
        if isinstance(found, BlockQuantized):
            return [as_tensor(part, raw=True) for part in found._arrays()]
        return list(map(as_tensor, found)) if type(found) is tuple else [as_tensor(found)]

    def _wanted(self, needed: Sequence[bool]) -> tuple[int, ...]:
        return tuple(itertools.compress(self.positions, needed))

    def reads_again(self, needed: Sequence[bool]) -> list[bool]:
        """For each tensor, whether the gradients of the `needed` ones read it."""
        places = read_again(self.signature, self._wanted(needed))
        return [position in places for position in self.positions]

    def gradients(
        self, saved: Sequence[Any], needed: Sequence[bool], of_results: Sequence[Any]
    ) -> list[torch.Tensor | None]:
        """The gradients of the `needed` tensors, from the gradients `of_results`.

        `saved` has each tensor that the backward pass reads, and None in place of the others.
        """
        given = tuple(i for i, g in enumerate(of_results) if g is not None)
        if not given:
            return [None] * sum(needed)
        wanted, seeds = self._wanted(needed), [of_results[i].resolve_neg() for i in given]
        with naming(self.signature.operation.name):
            backward = backward_of(self.signature, wanted, given)
        values = [*self._operands(saved), *seeds, *backward.constants]
        for signature, places in backward.calls:
            chosen = [values[place] for place in places]
            positions = tuple(i for i, x in enumerate(chosen) if isinstance(x, torch.Tensor))
            args = tuple(None if i in positions else x for i, x in enumerate(chosen))
            call = Call(signature, args, positions, self.backend)
            values += apply(call, [chosen[i] for i in positions])
        found = []
        for position, place in zip(wanted, backward.gradients, strict=True):
            if place is None:
                dtype, shape = self.signature.args[position]
                found.append(torch.zeros(shape, dtype=torch_dtype(dtype), device=seeds[0].device))
            else:
                found.append(values[place])
        return [*found]

    def is_batchable(self) -> bool:
        """Whether `batched` has a call for any choice of tensors."""
        return batched(self.signature, self.positions, 2) is not None

    def batched(self, is_batched: Sequence[bool], size: int) -> "Call | None":
        """The call on `size` samples of some tensors, or None if each must run alone."""
        signature = batched(self.signature, self._wanted(is_batched), size)
        return signature and self._replace(signature=signature)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(call.run(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call, *tensors = inputs
        ctx.call, ctx.devices = call, [x.device for x in tensors]
        ctx.set_materialize_grads(False)
        needed = [x.requires_grad for x in tensors]
        if any(needed):
            pairs = zip(tensors, call.reads_again(needed), strict=True)
            ctx.save_for_backward(*[x if is_read else None for x, is_read in pairs])

    @staticmethod
    def backward(ctx: Any, *of_results: Any) -> Any:
        needed = ctx.needs_input_grad[1:]
        found = iter(ctx.call.gradients(ctx.saved_tensors, needed, of_results))
        gradients = [next(found) if is_needed else None for is_needed in needed]
        # A CPU tensor may be an operand of a call on a GPU.
        return None, *[
            g if g is None else g.to(to) for g, to in zip(gradients, ctx.devices, strict=True)
        ]

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], call: Call, *tensors: torch.Tensor) -> Any:
        is_batched, moved = batch_first(tensors, in_dims[1:])
        whole = call.batched(is_batched, info.batch_size)
        if whole:
            results = apply(whole, moved)
        else:
            each = [apply(call, sample) for sample in samples(moved, is_batched, info.batch_size)]
            results = [torch.stack(found) for found in zip(*each, strict=True)]
        return tuple(results), (0,) * len(results)


# PyTorch asks for this signature at every call, which takes longer than a small kernel.
_Node.forward.__signature__ = inspect.signature(_Node.forward)  # type: ignore[attr-defined]


def batch_first(tensors: Tensors, axes: Sequence[int | None]) -> tuple[list[bool], Tensors]:
    pairs = zip(tensors, axes, strict=True)
    return [x is not None for x in axes], [x if at is None else x.movedim(at, 0) for x, at in pairs]


def samples(tensors: Tensors, is_batched: Sequence[bool], size: int) -> list[Tensors]:
    pairs = list(zip(tensors, is_batched, strict=True))
    return [[x[i] if has_axis else x for x, has_axis in pairs] for i in range(size)]


def apply(call: Call, tensors: Tensors) -> Tensors:
    """Run a call so that autograd and `torch.func` see it."""
    results: Tensors = _Node.apply(call, *tensors)  # type: ignore[no-untyped-call]
    return results
