"""Runs code that is not recorded, on real arrays.

That is a *break* if the code needs values which follow from the function's arguments.
"""

import math
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._errors import FastopsError, FastopsTypeError
from fastops._fusion import libraries
from fastops._fusion.containers import Replacer, leaves
from fastops._fusion.recorded import Lazy, Memory, Recorded, RecordedArray, RecordedScalar
from fastops._fusion.sites import refusal
from fastops._fusion.tape import SMALL_BYTES, Tape, overlap, recording
from fastops._fusion.views import Unrecordable
from fastops._interop import tensors
from fastops._ops.transfers import to_host

_FEW_NUMBERS = 64  # the most that a break fetches of a device or dask array
# Objects of these types hold no array of the user's and run none of the user's code.
_SELF_CONTAINED = (np.random.Generator, np.random.RandomState, BuiltinFunctionType, type(np.sum))

_Saved = list[tuple[Memory, bytes]]


def name_of(function: Any) -> str:
    """How a break or an error names a callable."""
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{owner.__name__}.{name}"
    module = getattr(function, "__module__", None)
    is_named = isinstance(module, str) and not module.startswith(("_", "builtins", "fastops."))
    return f"{module}.{name}" if is_named else str(name)


def before_access(tape: Tape, found: Sequence[Any], is_library: bool = True) -> _Saved:
    """Make it safe for code to read and write these objects, which are neither lazy nor atoms.

    Library code reaches only the arrays that it is given. Small ones that the graph reads are
    saved, for `after_access`. Any other code, and any other object, might reach any array.
    """
    saved: _Saved = []
    reaches_all = not is_library
    for item in found:
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            if tape.reads:
                tape.reads.note_contents(item)
            if any(overlap(np.asarray(item), x.array) for x in tape.written):
                tape.flush("it reads an array that it has written to")
            for memory in tape.sources:
                if type(memory.array) is np.ndarray and np.may_share_memory(item, memory.array):
                    if memory.array.nbytes > SMALL_BYTES:
                        reaches_all = True
                    else:
                        saved.append((memory, memory.array.tobytes()))
        elif not isinstance(item, _SELF_CONTAINED):
            reaches_all = True
        elif not callable(item):
            tape.has_effect()
    if reaches_all:
        tape.has_effect()
        if not tape.is_valueless:
            tape.flush("it runs code that may read or write any array")
            if tape.escapes and not tape.is_resident:
                tape.escapes.replace(plain_or_values)
            return []
        hosted = (x for x in tape.sources if type(x.array) is np.ndarray and any(x.array.strides))
        return [(x, x.array.tobytes()) for x in hosted if not x.is_derived]
    return saved


def after_access(tape: Tape, saved: _Saved) -> None:
    """Give the graph a copy of the old values of each saved array that has since changed."""
    for memory, old in saved:
        if memory.node is not None and memory.array.tobytes() != old:
            assert memory.position is not None
            copy = np.frombuffer(old, memory.dtype).reshape(memory.shape)
            tape.graph.operands[memory.position], memory.node = copy, None
            tape.has_effect()


def _permit(tape: Tape, arrays: list[Lazy], reason: str, kind: type[FastopsError]) -> None:
    """Note the break, or refuse it."""
    if tape.is_closed:
        if all(part.memory.array is not None for x in arrays for part in x.parts()):
            return
        raise refusal(tape.name, "this array has left a plan, and so has no values")
    if tape.strict:
        raise tape.refusal(f"{reason}. Without strict=True, NumPy would run this step", kind)
    if tape.is_valueless:
        raise tape.refusal(f"{reason}. {tape.why_no_values}", kind)
    if tape.is_resident:
        largest = max((math.prod(x.shape) for x in tape.arguments), default=0)
        for part in (part for x in arrays for part in x.parts() if part.memory.is_derived):
            size = math.prod(part.shape)
            is_few = size <= 1 or (size <= _FEW_NUMBERS and size < largest)
            is_few = is_few and all(isinstance(x, Recorded) for x in arrays)
            if not is_few and type(part.memory.array) is not np.ndarray:
                raise tape.refusal(
                    f"{reason}. That would move an array of shape {part.shape} to the host; do"
                    " this step outside the function",
                    kind,
                )
    if tape.log:
        tape.log.note_break(reason)


def _fetched(x: Recorded) -> Any:
    """Fetch a device or dask array to the host. The copy is read-only, since a write to it would
    not reach the original.
    """
    array, tape, recording.tape = x.memory.array, recording.tape, None
    try:  # dask may call other fused functions in this thread
        array = np.array(array.compute()) if operands.is_lazy(array) else to_host(array)
    finally:
        recording.tape = tape
    array.flags.writeable = False
    return array[()] if type(x) is RecordedScalar else array


def _compute(tape: Tape, arrays: list[Lazy], reason: str) -> dict[int, Any]:
    """Compute these arrays. The values of those that are not on the host are returned, by `id`."""
    parts = [part for x in arrays for part in x.parts()]
    tape.has_effect()
    if not any(x.memory.is_derived or x.memory.is_written for x in parts) and not tape.is_random:
        if pending := {x.memory: None for x in parts if x.memory.array is None}:
            tape.compute(list(pending), reason, alone=True)
        return {}
    copies = {}
    if tape.is_resident:
        for x in parts:
            if type(x.memory.array) is not np.ndarray:
                copies[id(x)] = copy = type(x)(tape, x.memory, x.path, x.dtype, x.shape, x.strides)
                if copy.path:
                    tape.flush(reason)
                    copy.detach()
    tape.flush(reason)
    return {key: _fetched(x) for key, x in copies.items() if type(x.memory.array) is not np.ndarray}


def plain(x: Lazy) -> Any:
    """The object that the undecorated function would have in place of the computed array `x`."""
    if x.successor is not None:
        return plain(x.successor) if isinstance(x.successor, Lazy) else x.successor
    if isinstance(x, Recorded) and not x.path and type(x.memory.given) is not np.ndarray:
        return x.memory.given
    if x.tape.has_gradients and tensors.is_tensor(x.like):
        raise Unrecordable(
            "PyTorch would get a tensor that has lost its gradient; use fastops.torch.fuse, detach"
            " the arguments, or use torch.no_grad"
        )
    values = x.values()
    return values if x.like is None or values is x.like else libraries.wrapped(x.like, values)


def plain_or_values(x: Lazy) -> Any:
    try:
        return plain(x)
    except Unrecordable:
        return x.values()


def _follow(tape: Tape, x: Lazy, real: Any) -> None:
    """Make `x` forward to `real` if code may have changed more than its elements, such as its shape
    or type.
    """
    if type(real) is not np.ndarray:
        if x.like is not None and isinstance(x, RecordedArray):
            x.successor = real
    elif isinstance(x, Recorded):
        is_same = (real.shape, real.dtype) == (x.shape, x.dtype)
        if not (is_same and (real.strides == x.strides or real.size < 2 or 1 in real.shape)):
            x.real_array = None
            x.successor = tape.lift(real, x.memory.is_derived)


def _lifted(tape: Tape, result: Any) -> Any:
    if type(result) is tuple:
        return tuple(_lifted(tape, item) for item in result)
    if type(result) is np.ndarray and result.dtype.kind not in "OSUMmT":
        x = tape.lift(result)
        x.memory.is_derived = True
        return x
    return result


def run_plain(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    reason: str = "",
    kind: type[FastopsError] = FastopsTypeError,
    is_library: bool = True,
) -> Any:
    """`function(*args, **kwargs)` as in the plain function. Recording goes on from its result.

    `reason` and `kind` are for the error, if this is a break and is refused.
    """
    tape = recording.tape
    found = list(leaves((args, kwargs)))
    arrays = [x for x in found if isinstance(x, Lazy)]
    if tape and tape.depth:
        raise Unrecordable(reason or f"{name_of(function)} needs values")
    is_break = False
    fetched: dict[int, Any] = {}
    for owner in {x.tape: None for x in arrays}:
        own = [x for x in arrays if x.tape is owner]
        reason = reason or f"{name_of(function)} cannot be fused"
        if any(part.memory.is_derived for x in own for part in x.parts()):
            _permit(owner, own, reason, kind)
            is_break = True
        fetched |= _compute(owner, own, reason)
    reals: dict[int, Any] = {}
    if arrays:
        try:
            reals = {id(x): fetched[id(x)] if id(x) in fetched else plain(x) for x in arrays}
        except Unrecordable as error:
            raise arrays[0].tape.refusal(str(error)) from None
        found = [reals.get(id(x), x) for x in found]
        args, kwargs = Replacer(lambda x: reals[id(x)])((tuple(args), kwargs))
    if tape is None:
        return function(*args, **kwargs)
    if tape.reads:
        tape.reads.pin((args, kwargs))
    if tape.has_libraries:
        args, kwargs = libraries.with_torch_dtypes(function, args, kwargs)
    saved = before_access(tape, found, is_library)
    recording.tape = None
    try:
        result = function(*args, **kwargs)
    except ValueError as error:
        if fetched and "read-only" in str(error):
            raise tape.refusal(
                f"{reason}, and writes to an array that is not on the host"
            ) from None
        raise
    finally:
        recording.tape = tape
        after_access(tape, saved)
        for x in arrays:
            if id(x) not in fetched:
                _follow(tape, x, reals[id(x)])
    return _lifted(tape, result) if is_break and not tape.is_resident else result


def is_standard(module: Any) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names
