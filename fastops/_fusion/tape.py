"""The record of one call of a fused function: its graph, and the operands that it has met."""

import threading
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastops._dispatch import operands
from fastops._errors import FastopsError, FastopsTypeError, FastopsValueError, naming
from fastops._fusion.graph import INDEX, OPERAND, Graph, Node, constant, literal
from fastops._fusion.sites import current_site, refusal
from fastops._interop.labels import axes_of, check_labels
from fastops._ir.loop import Shape
from fastops._trace.trace import MAX_OPERATORS

# A kernel has 192 ports for numbers, and most steps make one or two of a number. Any more numbers
# than this are compiled in.
MAX_NUMBERS = 96
_MAX_NODES = 8 * MAX_OPERATORS
_SNAPSHOT_BYTES = 1 << 16
_SAMPLES = 128


class _Capture(NamedTuple):
    given: Any  # holding it keeps its `id` taken
    position: int
    place: int
    snapshot: bytes


def _snapshot(array: Any) -> bytes:
    """The bytes of a small host array, and a sample of those of a large one.

    This finds the writes that `before_write` is not told of, such as those in a property.
    """
    if type(array) is not np.ndarray:
        return b""
    if array.nbytes <= _SNAPSHOT_BYTES:
        return array.tobytes()
    return array.flat[:: (array.size // _SAMPLES) | 1].tobytes()


class _Recording(threading.local):
    tape: "Tape | None" = None  # that of the innermost fused function which this thread is in


recording = _Recording()


def tape_for(shape: Any) -> "Tape | None":
    """The open tape, if the shape for a new array was taken from one of its arrays."""
    tape = recording.tape
    if tape is None or not tape.lengths:
        return None
    return tape if tape.lengths.intersection(np.ravel(shape).tolist() or [None]) else None


class Tape(Graph):
    # Most calls leave these as they are.
    is_open = True
    reshapes = False  # whether a node indexes or concatenates
    swaps = False  # whether the function has asked for the other byte order
    has_fortran = False  # whether it has asked for an array in Fortran order
    lengths: frozenset[int | None] = frozenset()  # the longest of each shape that it has seen
    refused: Exception | None = None
    outer: "Tape | None" = None  # that of a fused function which this call is part of
    caller: "Tape | None" = None  # that of a fused function which made this call on real arrays
    updates: tuple[tuple[int, int], ...] = ()  # the arguments written to: their places, and when

    def __init__(self, name: str, backend: Any) -> None:
        self.nodes, self.operands, self._types, self._shapes = [], [], [], []
        self.name, self.backend = name, backend
        self.room = MAX_NUMBERS  # how many more numbers may become operands
        self.arguments: dict[int, tuple[Any, int]] = {}  # by `id`: each, and its first place
        self.fixed: list[int] = []  # the positions of the arrays that are no arguments
        self.foreign: list[Any] = []  # the operands of other libraries, as they were given
        self.captures: dict[int, _Capture] = {}
        self._saved: dict[int, bytes] = {}  # by position: operands, from before a possible write

    def refusal(self, message: str, kind: type[FastopsError] = FastopsTypeError) -> FastopsError:
        """An error for what the plain function would have done. It ends the call even if the
        function catches it, since the function would then go another way than the plain one."""
        self.refused = error = refusal(self.name, message, kind)
        return error

    def check_open(self) -> None:
        if not self.is_open:
            raise self.left()

    def left(self) -> FastopsError:
        return refusal(
            self.name,
            "an array has left its fused function; return it, or pass it as an argument",
            FastopsValueError,
        )

    def shown(self, shape: Shape) -> Shape:
        """Note a shape that the function sees. It may make arrays like that, to fill them."""
        self.lengths |= {max(shape, default=None)}
        return shape

    def note_order(self, order: Any) -> None:
        self.has_fortran |= order in ("F", "f")

    def add(self, node: Node) -> int:
        nodes = self.nodes
        place = len(nodes)
        if place > _MAX_NODES or not self.is_open:
            self.check_open()
            raise self.refusal(
                f"there are more than {MAX_OPERATORS} operators; split it into several fused"
                " functions",
                FastopsValueError,
            )
        nodes.append(node)
        return place

    def operand(self, value: Any) -> int:
        self.operands.append(value)
        self.nodes.append((OPERAND, len(self.operands) - 1, ""))
        return len(self.nodes) - 1

    def number(self, value: float) -> int:
        self.room -= 1
        return self.operand(value) if self.room >= 0 else self.add(literal(value))

    def adopt(self, given: Any) -> Any:
        if type(given) is np.ndarray:
            return given
        try:
            if isinstance(given, np.matrix):
                raise FastopsTypeError(
                    "the operators of np.matrix are not elementwise; pass np.asarray of it"
                )
            adopted = operands.adopt(given)
        except FastopsError:
            with naming(self.name + current_site().location):
                raise
        self.foreign.append(given)
        return adopted

    def capture(self, given: Any) -> int:
        """Any operand that the function has not got from its arguments."""
        # NumPy gives a subclass of int or float, such as an IntEnum, a 64-bit type of its own.
        if isinstance(given, np.generic | int | float):
            self.room -= 1
            if self.room < 0:
                return self.add(constant(np.asarray(given)))
            self.fixed.append(len(self.operands))
            return self.operand(np.asarray(given))
        known = self.captures.get(id(given))
        if known and self._is_unchanged(known):
            return known.place
        array = self.adopt(given)
        position, place = len(self.operands), self.operand(array)
        self.fixed.append(position)
        if not isinstance(given, list):  # which has been copied, and may change
            self.captures[id(given)] = _Capture(given, position, place, _snapshot(array))
        return place

    def before_write(self, target: Any, is_certain: bool) -> None:
        """Save the operands that a write to `target`, which may be any object, would change.

        The kernel reads its arrays after the function has run, and must see them as they were.
        """
        if self.caller:
            self.caller.before_write(target, is_certain)
        memory = self._memory_of(target)
        if memory is None:
            return
        for position, array in enumerate(self.operands):
            if type(array) is np.ndarray and isinstance(memory, np.ndarray):
                if position not in self._saved and np.may_share_memory(memory, array):
                    self._saved[position] = array.tobytes()
            elif is_certain and (array is memory or operands.share_memory(memory, array)):
                raise self._written_to(array)  # a device or dask array, which cannot be saved

    def _memory_of(self, target: Any) -> Any:
        """As an operand, if it is a NumPy array or of the same type as some operand."""
        if isinstance(target, np.ndarray | memoryview):
            return np.asarray(target)
        if not isinstance(target, list | tuple) and type(target) in map(type, self.foreign):
            with suppress(FastopsError):
                return operands.adopt(target)
        return None

    def _written_to(self, array: Any) -> FastopsError:
        return self.refusal(
            f"an array of shape {array.shape} is written to after the function has taken it as an"
            " operand; use a copy of it, or write to it outside the function",
            FastopsValueError,
        )

    def _is_unchanged(self, capture: _Capture) -> bool:
        """If it has changed, its old values take its place as the operand."""
        array, saved = self.operands[capture.position], self._saved.get(capture.position)
        if _snapshot(array) == capture.snapshot and (saved is None or saved == array.tobytes()):
            return True
        old = capture.snapshot if array.nbytes <= _SNAPSHOT_BYTES else saved
        if old is None:
            raise self._written_to(array)
        self.operands[capture.position] = np.frombuffer(old, array.dtype).reshape(array.shape)
        self._saved.pop(capture.position, None)
        return False

    def check_unlabelled(self, what: str) -> None:
        if any(map(axes_of, self.foreign)):
            raise self.refusal(
                f"pandas and xarray have their own rules for {what}, which a fused function does"
                " not follow; pass .to_numpy() of each operand to get NumPy's"
            )

    def _check_update(self, place: int, when: int, results: tuple[int, ...]) -> None:
        """In the plain function, operands that share an argument's memory would see it change."""
        array, stale = self.operands[self.nodes[place][1]], set()
        for other, (step, options, _, *inputs) in enumerate(self.nodes):
            if step == OPERAND and other != place:
                if operands.share_memory(array, self.operands[options]):
                    stale.add(other)
            elif stale.intersection(inputs) and (step == INDEX or other >= when):
                stale.add(other)
        if stale.intersection(results):
            raise FastopsValueError(
                f"{self.name}: it updates an argument in place, and then reads another operand"
                " that shares its memory; make a new array, as in x = x + y"
            )

    def settle(self, results: tuple[int, ...], out: Any) -> None:
        """Check the operands, now that a kernel is to read them."""
        if self.refused:
            raise self.refused
        for key, capture in tuple(self.captures.items()) if self.captures else ():
            if not self._is_unchanged(capture):
                del self.captures[key]  # after a check, the function may use its new values
        for position, old in self._saved.items():
            if old != self.operands[position].tobytes():  # an argument, under another name
                raise self._written_to(self.operands[position])
        for place, when in self.updates:
            self._check_update(place, when, results)
        if self.foreign:
            with naming(self.name):
                check_labels([*self.foreign, *(out if type(out) is tuple else [out])])

    def close(self) -> None:
        """Let go of all arrays: the function may have stored a recorded one, which holds this."""
        self.is_open, self.refused = False, None
        self.operands = self.foreign = []
        self.arguments, self.captures, self._saved = {}, {}, {}
