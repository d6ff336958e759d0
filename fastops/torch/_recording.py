"""Runs a function on stand-ins for its tensors, to learn the one call that it would make."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from fastops._dispatch.operands import Spec, Tracked
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._interop.autograd import mode
from fastops._ir.loop import Shape
from fastops.torch._autograd import Call
from fastops.torch._calls import parts_of, thread
from fastops.torch._descriptions import decoded, encoded
from fastops.torch._signatures import schedule_of

_Function = Callable[..., Any]

# The functions of `fastops` itself, by the keys that graphs name them with.
_functions: weakref.WeakValueDictionary[str, _Function] = weakref.WeakValueDictionary()
_in_graphs: set[_Function] = set()  # a graph may outlive every other use of its function
_counts: defaultdict[str, Any] = defaultdict(itertools.count)


def key_for(function: _Function, name: str) -> str:
    """Register `function` under a key that is the same in each run of a program."""
    earlier = next(_counts[name])
    key = f"{name} #{earlier + 1}" if earlier else name
    _functions[key] = function
    return key


class Recording(NamedTuple):
    call: Call
    inputs: list[int]  # for each of the call's tensors, its index among the function's
    targets: list[int | None]  # for each result, the index of the tensor that it overwrites
    # What the function returns, as `encoded` gives it. The results follow the function's tensors.
    returned: Any


def _refusal(advice: str) -> FastopsTypeError:
    return FastopsTypeError(f"under torch.compile, torch.export and make_fx, a function {advice}")


def _with_relative_shapes(code: Any, shapes: list[Shape]) -> Any:
    """Encode a `BlockQuantized`'s shape as that of an equal-shaped tensor, so that it stays
    dynamic.
    """
    if not isinstance(code, tuple):
        return code
    if code[0] == "BlockQuantized" and code[4][1:] in shapes:
        return *code[:4], ("shape", shapes.index(code[4][1:])), *code[5:]
    return tuple(_with_relative_shapes(item, shapes) for item in code)


def record(
    key: str,
    arguments: Any,
    tensors: Sequence[torch.Tensor],
    shapes: Sequence[Shape],
    integers: Sequence[int],
    seeds: Callable[[], int],
) -> Recording:
    """Record the function that `key` names, without reading any tensor's values.

    `arguments` is `(args, kwargs)` as `encoded` gives it.
    """
    function = _functions.get(key)
    if function is None:
        raise FastopsValueError(
            f"this graph calls the fused function {key}, which this process has not defined; import"
            " its module first"
        )
    _in_graphs.add(function)
    stand_ins: list[Spec] = [Tracked(*pair) for pair in zip(tensors, shapes, strict=True)]
    found: list[tuple[Call, list[int], list[int | None]]] = []

    def index_of(array: Any) -> int:
        for index, stand_in in enumerate(stand_ins):
            if stand_in is array or (index < len(tensors) and tensors[index] is array):
                return index
        raise _refusal(
            "can read, write and return only the tensors that are its arguments, and what it"
            " computes from those; pass the other one too"
        )

    def take(request: Request) -> Any:
        if found:
            raise _refusal(
                "must be one fused call; return its arrays, and use their values outside"
            )
        call, inputs, targets, returned = parts_of(request)
        written = [None if x is None else index_of(x) for x in targets]
        found.append((call, list(map(index_of, inputs)), written))
        results = [Spec(x.shape, x.dtype) for x in schedule_of(call.signature).results]
        stand_ins.extend(results)
        return returned([old or new for old, new in zip(targets, results, strict=True)])

    with naming(key):
        args, kwargs = decoded(arguments, stand_ins, integers)
    before = thread.recorder, thread.seeds, mode.gives_tensors
    thread.recorder, thread.seeds, mode.gives_tensors = take, seeds, True
    try:
        returned = function(*args, **kwargs)
    finally:
        thread.recorder, thread.seeds, mode.gives_tensors = before
    with naming(key):
        if not found:
            raise _refusal("must compute something from a tensor")
        code = encoded(returned, index_of)
        decoded(code, stand_ins, ())  # raises for a value that a graph cannot return
    return Recording(*found[0], _with_relative_shapes(code, list(shapes)))
