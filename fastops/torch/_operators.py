"""The two custom operators that stand for fastops' functions in PyTorch's graphs.

`fastops::call` runs the function's Python code at every call, as an eager call does, so nothing
that the function reads from outside can go stale. Its arguments state the results' shapes, so that
PyTorch's compilers need nothing else, and it checks them. For `fastops::gradients` it leaves a
token: a small tensor that finds the very call which it recorded, numbers and seeds included.
"""

import hashlib
import itertools
import json
import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._ir.loop import Shape
from fastops.torch._autograd import Call, batch_first, samples
from fastops.torch._recording import record
from fastops.torch._results import name_of


class Description(NamedTuple):
    """The constant part of a call of `fastops::call`, which takes it as JSON."""

    function: str
    arguments: Any  # `(args, kwargs)`, as `encoded` gives them
    effects: str  # as JSON, the tensors that the function overwrites, and what it returns
    results: Any  # each result's dtype, by name, and its number of axes
    # How gradients are found. "token": from the recorded call that a token identifies. "same": the
    # only tensor's gradient is the result's. "none": there are no gradients.
    backward: str
    saved: Any  # for each tensor, whether the backward pass reads it
    is_batchable: bool
    batches: Any = ()  # for each `vmap` from the innermost, whether each tensor has its axis

    def text(self) -> str:
        return json.dumps(self)


class _Gradients(NamedTuple):
    """The constant part of a call of `fastops::gradients`."""

    saved: list[int]  # the indexes of the tensors that it gets
    given: list[int]  # the indexes of the results whose gradients it gets
    needed: list[int]  # the indexes of the tensors whose gradients it gives
    types: Any  # for each needed tensor: its dtype's name, its number of axes and its device

    def layouts(self, lengths: Sequence[int]) -> list[tuple[Shape, torch.dtype, str]]:
        names, ranks, devices = zip(*self.types, strict=True)
        dtypes = [getattr(torch, name) for name in names]
        return list(zip(_split(lengths, ranks), dtypes, devices, strict=True))


@lru_cache(4096)
def _parsed(text: str) -> Description:
    return Description(*json.loads(text))


def _call_of(
    description: Description,
    tensors: Sequence[Tensor],
    integers: Sequence[int],
    seed: Tensor | None,
) -> tuple[Call, list[int]]:
    shapes, sizes = [tuple(x.shape) for x in tensors], []
    for is_batched in reversed(description.batches):
        sizes.append(shapes[is_batched.index(True)][0])
        shapes = [shape[has:] for shape, has in zip(shapes, is_batched, strict=True)]
    seeds = _no_seed if seed is None else itertools.count(int(seed)).__next__
    call, inputs, targets, returned = record(*description[:2], tensors, shapes, integers, seeds)
    if json.dumps([targets, returned]) != description.effects:
        raise _changed()
    for is_batched, size in zip(description.batches, reversed(sizes), strict=True):
        whole = call.batched([is_batched[i] for i in inputs], size)
        if whole is None:
            raise _changed()
        call = whole
    return call, inputs


def _changed() -> FastopsValueError:
    return FastopsValueError(
        "it takes other steps than when it was traced, and the graph does not fit those; keep its"
        " results' types and shapes from depending on outside state or on a test of a length, or"
        " compile with dynamic=False"
    )


def _no_seed() -> int:
    raise _changed()


class _Recorded:
    def __init__(self, call: Call, inputs: list[int]) -> None:
        self.call, self.inputs = call, inputs


class _Token(np.ndarray[Any, Any]):
    """The memory of a token tensor. It keeps the recorded call alive as long as the tensor."""

    recorded: _Recorded


_by_token: weakref.WeakValueDictionary[int, _Recorded] = weakref.WeakValueDictionary()


def _token_for(call: Call, inputs: list[int]) -> Tensor:
    """Equal calls have equal tokens, since an operator must be a function of its arguments."""
    values = [x.tobytes() if isinstance(x, np.ndarray) else x for x in call.args]
    text = repr((id(call.signature.operation), call.signature[1:], values, inputs))
    key = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
    token = np.full((), key, np.int64).view(_Token)
    token.recorded = _by_token.setdefault(key, _Recorded(call, inputs))
    return torch.from_numpy(token)


def _split(lengths: Sequence[int], ranks: Sequence[int]) -> list[Shape]:
    rest = iter(lengths)
    return [tuple(itertools.islice(rest, rank)) for rank in ranks]


def _result_types(description: Description, lengths: Sequence[int]) -> list[tuple[Shape, Any]]:
    names, ranks = zip(*description.results, strict=True)
    return list(zip(_split(lengths, ranks), [getattr(torch, x) for x in names], strict=True))


def _device_of(tensors: Sequence[Tensor]) -> torch.device:
    return next((x.device for x in tensors if x.device.type != "cpu"), tensors[0].device)


@torch.library.custom_op("fastops::call", mutates_args=())
def call_operator(
    text: str, tensors: list[Tensor], integers: list[int], lengths: list[int], seed: Tensor | None
) -> list[Tensor]:
    description = _parsed(text)
    with naming(description.function), torch.no_grad():
        call, inputs = _call_of(description, tensors, integers, seed)
        if call.result_types() != _result_types(description, lengths):
            raise _changed()
        if description.backward == "token":
            reads = call.reads_again([tensors[i].is_floating_point() for i in inputs])
            if any(
                is_read > description.saved[i] for i, is_read in zip(inputs, reads, strict=True)
            ):
                raise _changed()
        device = _device_of(tensors)
        results = [x.to(device).contiguous() for x in call.run([tensors[i] for i in inputs])]
    return [*results, _token_for(call, inputs)] if description.backward == "token" else results


@call_operator.register_fake
def _call_fake(
    text: str, tensors: list[Tensor], integers: list[int], lengths: list[int], seed: Tensor | None
) -> list[Tensor]:
    description, device = _parsed(text), _device_of(tensors)
    results = [
        torch.empty(n, dtype=t, device=device) for n, t in _result_types(description, lengths)
    ]
    if description.backward == "token":
        results.append(torch.empty((), dtype=torch.int64, device="cpu"))
    return results


@torch.library.custom_op("fastops::gradients", mutates_args=())
def gradients_operator(
    text: str, token: Tensor, saved: list[Tensor], of_results: list[Tensor], lengths: list[int]
) -> list[Tensor]:
    recorded, request = _by_token.get(int(token)), _Gradients(*json.loads(text))
    if recorded is None:
        raise FastopsValueError(
            "the forward call of this gradient is gone; a hook that copies saved tensors must leave"
            " those on the CPU as they are"
        )
    tensors = dict(zip(request.saved, saved, strict=True))
    given = dict(zip(request.given, of_results, strict=True))
    needed = [i in request.needed for i in recorded.inputs]
    with torch.no_grad():
        found = recorded.call.gradients(
            list(map(tensors.get, recorded.inputs)),
            needed,
            list(map(given.get, range(request.given[-1] + 1))),
        )
    by_tensor = list(zip(itertools.compress(recorded.inputs, needed), found, strict=True))
    results: list[Tensor] = []
    for index, (shape, dtype, device) in zip(request.needed, request.layouts(lengths), strict=True):
        parts = [g for i, g in by_tensor if i == index and g is not None]
        total = (
            sum(parts[1:], parts[0]) if parts else torch.zeros(shape, dtype=dtype, device=device)
        )
        # An operator's results must not be its arguments, nor one another.
        is_taken = any(total is other for other in (*of_results, *results))
        results.append(total.to(device, copy=is_taken).contiguous())
    return results


@gradients_operator.register_fake
def _gradients_fake(
    text: str, token: Tensor, saved: list[Tensor], of_results: list[Tensor], lengths: list[int]
) -> list[Tensor]:
    layouts = _Gradients(*json.loads(text)).layouts(lengths)
    return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype, device in layouts]


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    text, tensors, integers, lengths, _ = inputs
    ctx.description = description = _parsed(text)
    ctx.types = [(name_of(x.dtype), x.ndim, str(x.device)) for x in tensors]
    ctx.shapes = [x.shape for x in tensors]
    # PyTorch treats an empty list as a list of tensors, and then expects a list as its gradient.
    ctx.no_gradients = [None if numbers else [] for numbers in (integers, lengths)]
    ctx.set_materialize_grads(False)
    if description.backward == "token":
        ctx.save_for_backward(output[-1], *itertools.compress(tensors, description.saved))


def _backward(ctx: Any, of_results: list[Tensor | None]) -> Any:
    description = ctx.description
    needed = [i for i, is_needed in enumerate(ctx.needs_input_grad[1]) if is_needed]
    given = {i: g for i, g in enumerate(of_results[: len(description.results)]) if g is not None}
    if description.backward == "none":
        raise FastopsTypeError(
            f"{description.function}: this graph was traced without gradients; trace it with"
            " tensors that require them"
        )
    found: dict[int, Tensor | None] = {}
    if description.backward == "same":
        found[0] = of_results[0]
    elif given:
        token, *saved = ctx.saved_tensors
        saved_at = [i for i, is_saved in enumerate(description.saved) if is_saved]
        text = json.dumps(_Gradients(saved_at, [*given], needed, [ctx.types[i] for i in needed]))
        lengths = [length for i in needed for length in ctx.shapes[i]]
        gradients = gradients_operator(text, token, saved, [*given.values()], lengths)
        found.update(zip(needed, gradients, strict=True))
    return None, list(map(found.get, range(len(ctx.types)))), *ctx.no_gradients, None


call_operator.register_autograd(_backward, setup_context=_setup_context)


@call_operator.register_vmap
def _vmap(
    info: Any,
    in_dims: tuple[Any, ...],
    text: str,
    tensors: list[Tensor],
    integers: list[int],
    lengths: list[int],
    seed: Tensor | None,
) -> Any:
    description, size = _parsed(text), info.batch_size
    count = len(description.results)
    is_batched, moved = batch_first(tensors, in_dims[1])
    if description.is_batchable:
        whole = description._replace(
            results=[(name, rank + 1) for name, rank in description.results],
            batches=[*description.batches, is_batched],
        )
        shapes = [(size, *shape) for shape, _ in _result_types(description, lengths)]
        results = call_operator(whole.text(), list(moved), integers, [*sum(shapes, ())], seed)
    else:
        seeds = [seed] * size if seed is None or in_dims[4] is None else list(seed)
        pairs = zip(samples(moved, is_batched, size), seeds, strict=True)
        each = [call_operator(text, list(x), integers, lengths, own) for x, own in pairs]
        results = [
            *map(torch.stack, zip(*(x[:count] for x in each), strict=True)),
            *each[0][count:],
        ]
    return results, [0 if i < count else None for i in range(len(results))]
