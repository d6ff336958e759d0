"""Puts a call into the graph that `torch.compile`, `torch.export` or `make_fx` is recording."""

import json
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastops._errors import FastopsError, naming
from fastops._interop.tensors import may_overlap
from fastops._ir.loop import Shape
from fastops.torch._calls import check_writable
from fastops.torch._descriptions import decoded, encoded
from fastops.torch._lengths import example_of, symbolic_lengths
from fastops.torch._operators import Description, call_operator
from fastops.torch._recording import Recording, record
from fastops.torch._results import name_of
from fastops.torch._signatures import backward_of

_latest = threading.local()


class _Outcome(NamedTuple):
    """All that a graph takes from one recording of a function."""

    description: Description
    is_random: bool
    lengths: list[int]
    recording: Recording

    def is_like(self, other: "_Outcome") -> bool:
        """Whether one node of a graph serves both outcomes, which may differ only in lengths."""
        return self[:2] == other[:2]


def _passes_gradient_on(recording: Recording, count: int) -> bool:
    """Whether the call has one tensor and one result, and passes the gradient on unchanged."""
    call = recording.call
    if count != 1 or len(recording.inputs) != 1 or len(recording.targets) != 1:
        return False
    try:
        backward = backward_of(call.signature, call.positions, (0,))
    except FastopsError:
        return False
    return not backward.calls and backward.gradients != (None,)


def _outcome(
    key: str, arguments: Any, tensors: Sequence[Tensor], shapes: list[Shape], integers: list[int]
) -> _Outcome:
    drawn: list[int] = []

    def seed() -> int:
        drawn.append(0)
        return 0

    recording = record(key, arguments, tensors, shapes, integers, seed)
    call, inputs, targets, returned = recording
    with naming(key):
        types = call.result_types()
    backward, saved = "none", [False] * len(tensors)
    if torch.is_grad_enabled() and any(torch.func.debug_unwrap(x).requires_grad for x in tensors):
        # A token is a small tensor by which the backward pass finds the recorded call. A fused
        # function, whose key has a dot, always needs one: its steps may differ from call to call.
        is_fixed = "." not in key and _passes_gradient_on(recording, len(tensors))
        backward = "same" if is_fixed else "token"
        reads = call.reads_again([tensors[i].is_floating_point() for i in inputs])
        for index, is_read in zip(inputs, reads, strict=True):
            saved[index] |= is_read
    results = [(name_of(dtype), len(shape)) for shape, dtype in types]
    is_batchable = call.is_batchable()
    description = Description(
        key, arguments, json.dumps([targets, returned]), results, backward, saved, is_batchable
    )
    return _Outcome(description, bool(drawn), [n for shape, _ in types for n in shape], recording)


def _without_symbols(code: Any, integers: list[Any]) -> Any:
    """A symbolic integer becomes an argument of the operator, and a symbolic float is fixed."""
    if isinstance(code, tuple | list):
        return tuple(_without_symbols(item, integers) for item in code)
    if isinstance(code, torch.SymInt):
        integers.append(code)
        return "integer", len(integers) - 1
    return float(code) if isinstance(code, torch.SymFloat) else code


def _analysed(
    key: str, code: Any, tensors: Sequence[Tensor]
) -> tuple[_Outcome, list[Any], list[Any]]:
    """The call at the present sizes, its dynamic integers, and the lengths of its results."""
    integers: list[Any] = []
    arguments = _without_symbols(code, integers)
    shapes = [tuple(map(example_of, x.shape)) for x in tensors]
    examples = list(map(example_of, integers))
    found = _outcome(key, arguments, tensors, shapes, examples)

    def trial(shapes: list[Shape], examples: list[int] = examples) -> _Outcome | None:
        try:
            other = _outcome(key, arguments, tensors, shapes, examples)
        except Exception:  # the function's own code may raise anything at a size that is made up
            return None
        return other if other.is_like(found) else None

    for i, integer in enumerate(integers):
        # An integer stays dynamic only if changing it leaves the call's signature the same, as for
        # a seed or a count of steps.
        other = trial(shapes, [*examples[:i], examples[i] + 1, *examples[i + 1 :]])
        if other is None or other.recording.call.signature != found.recording.call.signature:
            integers[i] = int(integer)
    lengths = symbolic_lengths(
        lambda shapes: (other := trial(shapes)) and other.lengths,
        [x.shape for x in tensors],
        found.lengths,
    )
    with naming(key):
        for target in found.recording.targets:
            if target is not None:
                check_writable(tensors[target])
    return found, integers, lengths


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _add_to_graph(key: str, code: Any, may_refuse: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Add the call's operators to the graph. Dynamo does not trace into this function, but
    PyTorch's later stages see the operators.
    """
    try:
        found, integers, lengths = _analysed(key, code, tensors)
    except FastopsError as error:
        if not may_refuse:
            raise
        _latest.outcome = str(error), None
        return ()
    targets = found.recording.targets
    written = [tensors[target] for target in targets if target is not None]
    # The backward pass needs the old values of the tensors that it reads.
    inputs = [
        x.clone() if is_saved and any(may_overlap(x, other) for other in written) else x
        for x, is_saved in zip(tensors, found.description.saved, strict=True)
    ]
    seed = torch.randint(1 << 62, (), device="cpu") if found.is_random else None
    results = call_operator(found.description.text(), inputs, integers, lengths, seed)
    for target, result in zip(targets, results, strict=False):
        if target is not None:
            tensors[target].copy_(result)
    _latest.outcome = None, found.recording.returned
    return tuple(results[: len(targets)])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _latest_outcome() -> Any:
    """The refusal and the encoded return value of the latest `_add_to_graph`. They are fetched
    separately, since only tensors can leave a node of Dynamo's graph.
    """
    return _latest.outcome


def traced_call(key: str, args: Any, kwargs: Any, may_refuse: bool) -> tuple[str | None, Any]:
    """Trace a call, and return `(None, result)`. With `may_refuse`, a call that the graph cannot
    hold returns `(reason, None)`.
    """
    tensors: list[Tensor] = []

    def index_of(tensor: Tensor) -> int:
        for index, earlier in enumerate(tensors):
            if earlier is tensor:
                return index
        tensors.append(tensor)
        return len(tensors) - 1

    results = _add_to_graph(key, encoded((args, kwargs), index_of), may_refuse, *tensors)
    refusal, returned = _latest_outcome()
    return refusal, decoded(returned, [*tensors, *results], ())
