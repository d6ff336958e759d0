"""Writes the function that repeats a call without recording it, if the call had no side effects.

A shortcut takes `(args, kwargs, out, backend)`. It checks all that the recorded call read from
outside, launches that call's kernel on the new arrays, and builds the result. If anything differs,
or the launch raises, it gives MISS and has done nothing.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fastops import _settings
from fastops._backends.interface import MISS
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._errors import FastopsError
from fastops._fusion.containers import is_atom, rebuilt_tuple
from fastops._fusion.reads import Reads
from fastops._fusion.recorded import Memory, Recorded, RecordedScalar
from fastops._fusion.steps import error_state
from fastops._fusion.tape import Tape, overlap
from fastops._graph.nodes import live_nodes
from fastops._interop import autograd, tensors

Shortcut = Callable[[tuple[Any, ...], dict[str, Any], Any, Any], Any]

# The most bytes that a shortcut keeps of arrays that do not come from outside.
_MAX_CONSTANT_BYTES = 1 << 20


class _NoShortcut(Exception):  # noqa: N818 - not an error
    pass


def watch(function: Any, args: Any, kwargs: dict[str, Any], out: Any, backend: Any) -> Reads:
    """Start noting what a call reads."""
    reads = Reads()
    reads.require(f"len(args) == {len(args)} and out is {'None' if out is None else 'not None'}")
    reads.require("backend is None" if backend is None else "type(backend) is str")
    for i, value in enumerate(args):
        reads.note(f"args[{i}]", value)
    if kwargs:
        reads.note_keys("kwargs", kwargs)
    else:
        reads.require("not kwargs")
    reads.note(reads.constant(function), function)
    reads.require(f"error_state() is {reads.constant(error_state())}")
    return reads


def _are_apart(written: Any, other: Any) -> bool:
    if type(written) is np.ndarray and written.base is None and getattr(other, "base", 0) is None:
        return written is not other  # each owns its memory
    if tensors.is_tensor(written) and tensors.is_tensor(other):
        return bool(written.untyped_storage().data_ptr() != other.untyped_storage().data_ptr())
    return not overlap(operands.adopt_values(written), operands.adopt_values(other))


def _view_of(array: Any, path: Any, writeable: bool) -> Any:
    for view in path:
        array = view.of(array)
    if not writeable:
        array.flags.writeable = False
    return array


_NAMES = {
    "MISS": MISS,
    "FastopsError": FastopsError,
    "settings": _settings,
    "call": call,
    "error_state": error_state,
    "are_apart": _are_apart,
    "view_of": _view_of,
    "rebuilt_tuple": rebuilt_tuple,
    "mark_written": autograd.mark_written,
    "mode": autograd.mode,
    "is_tracked": autograd.is_tracked,
}


class _Writer:
    def __init__(self, tape: Tape, reads: Reads, new: list[Memory], written: list[Memory]) -> None:
        self._tape, self._reads, self._new, self._written = tape, reads, new, written
        self._given = {id(x.array): x.given for x in tape.lifted}
        self._given |= {id(x.given): x.given for x in tape.lifted}
        self._constant_bytes = 0
        self._results: dict[int, str] = {}
        self.after: list[str] = []

    def operand(self, value: Any) -> str:
        reads = self._reads
        if type(value) in (int, float):
            return reads.free.get(id(value)) or reads.constant(value)
        given = self._given.get(id(value), value)
        if id(given) in reads.names:
            if not any(given is x for x in reads.arrays):
                raise _NoShortcut  # its layout is not checked
            return reads.names[id(given)]
        if type(given) is not np.ndarray:
            raise _NoShortcut
        for array in reads.arrays:
            if type(array) is np.ndarray and np.may_share_memory(array, given):
                if id(array) not in reads.contents:
                    raise _NoShortcut
                value = value.copy("K")
        self._constant_bytes += value.nbytes if any(value.strides) else 0
        if self._constant_bytes > _MAX_CONSTANT_BYTES:
            raise _NoShortcut
        return reads.constant(value)

    def launch(self, operation: Any, args: tuple[Any, ...], out: str) -> list[str]:
        """Source lines that run `operation`. They try its back end's shortcut before `call`."""
        given, name = "".join(f"{self.operand(x)}, " for x in args), self._reads.constant(operation)
        return [
            f"r = {name}.recent(a := ({given}), {out}, (), backend, settings.active)",
            f"if r is MISS: r = call({name}, a, (), {out}, backend)",
        ]

    def guard_writes(self) -> None:
        """Require that no written array overlaps another array, as in the recorded call."""
        reads, done = self._reads, set()
        for memory in self._written:
            if (name := reads.names.get(id(memory.given))) is None:
                raise _NoShortcut
            done.add(name)
            for other in (reads.names[id(x)] for x in reads.arrays):
                if other not in done:
                    reads.require(f"are_apart({name}, {other})")
            if type(memory.given) is not np.ndarray:
                self.after.append(f"mark_written({name})")

    def result(self, value: Any) -> str:
        reads, kind = self._reads, type(value)
        if id(value) in self._results:
            return self._results[id(value)]
        if isinstance(value, Recorded):
            expression = self._array(value)
        elif id(value) in reads.free:
            return reads.free[id(value)]
        elif is_atom(kind):
            return reads.constant(value)
        elif id(value) in reads.names and kind in (np.ndarray, tuple, list, dict):
            return reads.names[id(value)]
        elif kind is dict:
            reads.pin(list(value))
            pairs = (f"{self.result(key)}: {self.result(item)}" for key, item in value.items())
            expression = f"{{{', '.join(pairs)}}}"
        elif kind is list or issubclass(kind, tuple):
            items = "".join(f"{self.result(item)}, " for item in value)
            expression = f"({items})" if kind is tuple else f"[{items}]"
            if kind not in (list, tuple):
                expression = f"rebuilt_tuple({reads.constant(kind)}, {expression})"
        else:
            raise _NoShortcut
        self._results[id(value)] = name = f"r{len(self._results)}"
        self.after.append(f"{name} = {expression}")
        return name

    def _array(self, x: Recorded) -> str:
        memory, is_host = x.memory, type(x.memory.array) is np.ndarray
        if memory in self._new:
            whole = f"r[{self._new.index(memory)}]" if len(self._new) > 1 else "r"
        elif id(memory.given) in self._reads.names and is_host == (
            memory.given.__class__ is np.ndarray
        ):
            whole = self._reads.names[id(memory.given)]
        else:
            raise _NoShortcut
        if x.path:
            if memory not in self._new:
                self._reads.require(f"{whole}.flags.writeable is {memory.given.flags.writeable}")
            whole = f"view_of({whole}, {self._reads.constant(x.path)}, {x.writeable})"
        return f"{whole}[()]" if type(x) is RecordedScalar and is_host else whole


@lru_cache(256)
def _compiled(source: str) -> CodeType:
    names: dict[str, Any] = {}
    exec(compile(source, "<shortcut of a fused function>", "exec"), names)
    return names["shortcut"].__code__  # type: ignore[no-any-return]


def shortcut_of(
    tape: Tape, new: list[Memory], written: list[Memory], returned: Any, finish: Any = None
) -> Shortcut | None:
    """The shortcut of a finished call, or None. With `out`, `finish` builds the result."""
    reads = tape.reads
    assert reads is not None
    writer = _Writer(tape, reads, new, written)
    try:
        writer.guard_writes()
        launches = []
        for (operation, args), outcome in zip(reads.launches, reads.outcomes, strict=False):
            launches += writer.launch(operation, args, "None")
            launches.append(f"if bool(r) is not {outcome}: return MISS")
        for operation, args in reads.launches[len(reads.outcomes) :]:
            launches += writer.launch(operation, args, "out")
        result = f"{reads.constant(finish)}(r)" if finish else writer.result(returned)
    except _NoShortcut:
        return None
    if any(map(tensors.is_tensor, reads.arrays)):
        reads.require(f"mode.gives_tensors is {autograd.mode.gives_tensors}")
    for tensor in filter(tensors.is_tensor, reads.arrays):
        if not tensor.is_floating_point():  # dividing it gives the default type
            default = sys.modules["torch"].get_default_dtype
            reads.require(f"{reads.constant(default)}() is {reads.constant(default())}")
        if tensor.requires_grad or autograd.mode.gives_tensors:
            reads.require(f"is_tracked({reads.names[id(tensor)]}) is {autograd.is_tracked(tensor)}")
    # A step whose result is unused is in no launch, so nothing would check its shapes for other
    # lengths. Such a call's shortcut serves only the recorded lengths.
    is_checked = len(live_nodes(tape.graph.nodes, reads.roots)) == len(tape.graph.nodes)
    if is_checked and not reads.needs_lengths:
        for x in tape.arguments:
            reads.allow_any_lengths(x.memory.given)
    if not reads.finish():
        return None
    lines = [
        "def shortcut(args, kwargs, out, backend):",
        " try:",
        *(f"  {line}" for line in reads.lines),
        " except Exception: return MISS",
        " try:",
        *(f"  {line}" for line in launches or ["pass"]),
        " except FastopsError as error:",
        "  if getattr(error, 'wrote', False): raise",
        "  return MISS",
        *(f" {line}" for line in writer.after),
        f" return {result}",
    ]
    return FunctionType(_compiled("\n".join(lines)), _NAMES | reads.constants)
