"""The record of one call of a fused function: its graph, and the real arrays that it reads.

A flush runs the graph recorded so far and starts a new one. The graph reads real arrays as they
were at the last flush, and the function's writes to them wait for the next. So a flush must come
before anything else could read or write those arrays.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fastops._backends import registry
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import Intercept, call
from fastops._dispatch.layout import overlaps_itself
from fastops._errors import FastopsError, FastopsTypeError
from fastops._formats.scalars import format_of
from fastops._fusion import layouts, libraries
from fastops._fusion.escapes import Escapes
from fastops._fusion.recorded import Lazy, Memory, Recorded, RecordedArray
from fastops._fusion.sites import current_site, refusal
from fastops._fusion.views import Unrecordable
from fastops._graph.graph import UNKNOWN_LENGTH, Graph, type_of_operand
from fastops._graph.nodes import Kind, Node, Result
from fastops._interop import tensors
from fastops._interop.autograd import as_lent, mark_written

if TYPE_CHECKING:
    from fastops._fusion.explanation import Log
    from fastops._fusion.reads import Reads

# A kernel has 192 ports for numbers, and most steps need one or two ports for each number. Numbers
# beyond this count are compiled in as constants.
MAX_NUMBERS = 96
# NumPy does the arithmetic on a captured array up to this size, unless it meets a lazy one.
SMALL_BYTES = 1 << 16
_MAX_OVERLAP_WORK = 1000


class _Recording(threading.local):
    tape: Tape | None = None  # the tape of the fused function that this thread is recording


recording = _Recording()


class FlushFirst(Exception):  # noqa: N818 - not an error
    """Raised while a step is being recorded, if it can be recorded only after a flush."""


def overlap(a: Any, b: Any) -> bool:
    """Whether two operands may share memory."""
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return operands.share_memory(a, b)
    try:
        return np.shares_memory(a, b, _MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


@lru_cache(512)
def _operation_of(
    name: str, nodes: tuple[Node, ...], results: tuple[Result, ...]
) -> tuple[Any, tuple[int, ...]]:
    """The operation for only what these results need, and the positions of its operands."""
    whole = Graph()
    whole.nodes, whole.types = list(nodes), [None] * len(nodes)
    whole.operands = list(range(sum(node.kind is Kind.OPERAND for node in nodes)))
    part, renumbered = whole.extract(results)
    return part.operation(name, renumbered), tuple(part.operands)


class Tape:
    # These are class-level defaults, since most calls never change them.
    depth = 0  # how many steps are being recorded, one inside another
    is_deriving = False  # whether the step that is being recorded has an argument among its inputs
    is_resident = False  # whether any operand is not a NumPy array, such as one on a device
    is_planning = False  # whether `plan` or `validate` has made the call
    is_valueless = False  # whether no values can be computed before the end, as in a plan
    has_libraries = False  # whether any operand is of a library with rules of its own
    has_gradients = False  # whether any operand is a tensor that needs its gradient
    is_random = False  # whether the graph draws random numbers
    has_only_sequences = False  # whether lists of numbers are the only arrays among the arguments
    is_closed = False
    indexings = 0  # how often the function has indexed an array
    lengths: frozenset[int] = frozenset()  # the longest axis of each shape the function has read
    refused: FastopsError | None = None
    # What the call reads from outside, or None if it will get no shortcut.
    reads: Reads | None = None
    log: Log | None = None  # for `explain`

    def __init__(self, name: str, backend: Any, strict: bool) -> None:
        self.name, self.backend, self.strict = name, backend, strict
        if type(backend) is Intercept:
            self.is_planning = self.is_valueless = True
        self.arrays: list[weakref.ref[Recorded]] = []
        self.deferred: list[weakref.ref[Lazy]] = []  # arrays whose shapes depend on values
        self.known: dict[int, weakref.ref[Recorded]] = {}  # lazy arrays by their real arrays' `id`
        self.arguments: list[Recorded] = []
        self.sequences: dict[int, Any] = {}  # by `id`, the arguments that are lists of numbers
        self.planned_sequences: dict[int, Recorded] = {}  # by `id`, each list's array in a plan
        self.used_sequences: set[int] = set()  # operand positions of the lists that a plan reads
        self.lifted: list[Memory] = []  # what `lift` has met, kept only to build a shortcut
        self.escapes = Escapes()
        self.graph = Graph()
        self.sources: list[Memory] = []  # the memories whose arrays the graph reads
        self.written: list[Memory] = []  # the memories whose arrays wait for new values
        self.room = MAX_NUMBERS  # how many more numbers may become operands

    @property
    def can_break(self) -> bool:
        """Whether any step at all could be left to NumPy."""
        return not (self.strict or self.is_resident or self.is_valueless)

    @property
    def why_no_values(self) -> str:
        if self.is_planning:
            return "That takes values, and plan and validate read none; do this step outside"
        return "That step has no gradient; detach the tensor, or use torch.no_grad"

    def refusal(self, message: str, kind: type[FastopsError] = FastopsTypeError) -> FastopsError:
        """An error for a step that works unfused but cannot be fused. The error ends the call even
        if the function catches it, since catching it takes a path that the unfused call would not.
        """
        self.refused = error = refusal(self.name, message, kind)
        return error

    def has_effect(self) -> None:
        """Note that the call does something that a shortcut could not repeat or check."""
        self.reads = None
        self.lifted.clear()

    def note_lengths(self) -> None:
        """Note that the call might take other steps for arrays of other lengths."""
        if self.reads:
            self.reads.needs_lengths = True

    def shown_shape(self, x: Recorded) -> tuple[Any, ...]:
        """Remember this shape, so that a later `np.zeros(shape)` is recorded too."""
        self.lengths |= {max(x.shape, default=1)}
        self.note_lengths()
        if self.is_resident and x.like is not None:  # dask has NaN for a length yet unknown
            return tuple(math.nan if n > UNKNOWN_LENGTH // 2 else n for n in x.shape)
        return x.shape

    # Operands

    def number(self, value: float) -> int:
        """The node of a Python number. `np.nan` and those written in the code are compiled in."""
        if self.room <= 0 or value is np.nan or id(value) in current_site().literals:
            if self.reads:
                self.reads.pin(value)
            return self.graph.literal(value)
        self.room -= 1
        return self.graph.operand(value)

    def scalar(self, value: Any) -> int:
        """The node of a NumPy scalar."""
        if self.room <= 0:
            return self.graph.constant(value)
        self.room -= 1
        return self.graph.operand(np.asarray(value))

    def lazy_of(self, given: Any) -> Recorded | None:
        """The lazy array that stands for this very object, if there is one."""
        reference = self.known.get(id(given))
        found = reference() if reference else None
        return found if found is not None and found.real_array is given else None

    def lift(self, given: Any, is_derived: bool = False) -> Recorded:
        """The lazy array for a real one of any library. It raises if `given` is no plain array."""
        if (found := self.lazy_of(given)) is not None:
            return found
        if type(given) is np.ndarray:
            array, like = given, None
        else:
            array, like = libraries.adopted(given)
        # The graph may have read or written it already, through a lazy array that is gone.
        memory = next((x for x in self.sources if x.given is given), None)
        if memory is None or memory.dtype != array.dtype or memory.shape != array.shape:
            memory = Memory(array.dtype, type_of_operand(array).shape, is_derived)
            self._place(memory, array, given)
        if self.reads:
            self.lifted.append(memory)
            if not any(given is x for x in self.reads.arrays) and type(given) is not np.ndarray:
                self.has_effect()  # a shortcut has no check for this library's arrays
        strides = getattr(array, "strides", None)
        if strides is None or operands.is_lazy(array):
            strides = layouts.dense_strides(memory.shape, array.dtype.itemsize, None)
        flags = array.flags if type(array) is np.ndarray else array
        writeable = getattr(flags, "writeable", True)
        x = RecordedArray(self, memory, (), array.dtype, memory.shape, tuple(strides), writeable)
        x.real_array = given
        x.is_usual = x.ndim > 0 and x.dtype.isnative and layouts.is_in_c_order(x.shape, x.strides)
        if like is not None:
            x.like, self.has_libraries = like, True
            self.has_gradients |= tensors.is_tensor(given) and tensors.needs_gradient(given)
        self.known[id(given)] = weakref.ref(x)
        return x

    def add_planned(self, x: Recorded) -> None:
        """Make `x` an operand now. A plan takes the array arguments in order, whether or not the
        function reads them.
        """
        with suppress(FastopsTypeError):  # the step that reads it will name its type
            self.read(x.memory)

    def _place(self, memory: Memory, array: Any, given: Any) -> None:
        memory.array, memory.given, memory.node = array, given, None
        if type(array) is not np.ndarray:
            memory.is_derived = self.is_resident = True
            self.is_valueless |= isinstance(array, operands.Spec)

    def use(self, value: Any) -> Any:
        """What to operate on in place of a value that the function holds."""
        kind = type(value)
        if kind is np.ndarray:
            if (found := self.lazy_of(value)) is not None:
                return found
            is_large = value.nbytes > SMALL_BYTES and value.dtype.kind not in "OSUMmT"
            if is_large and not (self.is_resident or self.is_valueless):
                return self.lift(value)
        elif issubclass(kind, Lazy):
            if value.successor is not None:
                return self.use(value.successor)
        elif kind is libraries.Extremes:
            return self.use(value.values)
        elif (found := self.lazy_of(value)) is not None and found.successor is None:
            return found
        return value

    def read(self, memory: Memory) -> int:
        """The node with the memory's present values."""
        if memory.array is not None and not memory.is_written:
            if any(overlap(memory.array, other.array) for other in self.written):
                raise FlushFirst("it reads memory that it has written to under another name")
            if memory.node is None:
                format_of(memory.dtype)  # raises for a type that no kernel can read
                memory.position = len(self.graph.operands)
                memory.node = self.graph.operand(memory.array)
                self.sources.append(memory)
        assert memory.node is not None
        return memory.node

    def write(self, memory: Memory, node: int) -> None:
        """Give the memory new values. It must have been read."""
        array = memory.array
        if array is not None and not memory.is_written:
            is_host = type(array) is np.ndarray
            if is_host and not array.flags.forc and overlaps_itself(operands.view_of(array)):
                raise Unrecordable("the elements of the array share memory")
            if is_host and not memory.is_derived and (self.is_resident or self.is_valueless):
                raise Unrecordable(
                    "this writes to a NumPy array that is no argument; make it with np.zeros_like"
                )
            memory.is_written = True
            self.written.append(memory)
        memory.node = node
        memory.is_derived |= self.is_deriving

    # Computing

    def live(self) -> list[Recorded]:
        """The arrays that the function, or anything else, can still reach."""
        self.escapes.drop_unused()
        found = [x for reference in self.arrays if (x := reference()) is not None]
        self.arrays = [weakref.ref(x) for x in found]
        return found

    def results_for(self, new: Sequence[Memory], written: Sequence[Memory]) -> list[Result]:
        results = [Result(x.node, x.order or tuple(range(len(x.shape)))) for x in new]  # type: ignore[arg-type]
        return results + [Result(x.node, None, x.position) for x in written]  # type: ignore[arg-type]

    def launch(
        self, results: list[Result], cause: str, out: Any = None, backend: Any = None
    ) -> Any:
        """Run the graph for these results. It gives the new arrays as a graph's operation does."""
        operation, positions = _operation_of(self.name, tuple(self.graph.nodes), tuple(results))
        arguments = tuple(map(self.graph.operands.__getitem__, positions))
        # Autograd must follow a write to a tensor, so the dispatcher is shown the tensors.
        shown = tuple(map(as_lent, arguments)) if self.has_libraries and self.written else arguments
        found = call(operation, shown, (), out, backend or self.backend)
        if self.log:
            self.log.note_launch(operation, arguments, cause)
        if self.reads:
            self.reads.launches.append((operation, arguments))
            self.reads.roots += (result.node for result in results)
        return found

    def compute(self, new: list[Memory], cause: str, out: Any = None, alone: bool = False) -> Any:
        """Compute the memories in `new`. Unless `alone`, also make the waiting writes."""
        written = [] if alone else self.written
        # Kernels make arrays in the machine's byte order, so any other is written like an argument.
        for memory in [x for x in new if not x.dtype.isnative and out is None]:
            if self.is_resident:
                raise self.refusal(f"only a NumPy array can have the byte order of {memory.dtype}")
            self.has_effect()
            memory.array = memory.given = layouts.empty(memory.shape, memory.dtype, memory.order)
            memory.position = len(self.graph.operands)
            self.graph.operand(memory.array)
            new, written = [x for x in new if x is not memory], [*written, memory]
        # A dask array has no memory to write to, so its new values are computed as a new array and
        # then given to dask's own assignment.
        rebound = [x for x in written if operands.is_lazy(x.array)] if self.is_resident else []
        results = self.results_for(new + rebound, [x for x in written if x not in rebound])
        found = self.launch(results, cause, out, registry.HOST if alone else None)
        arrays = found if type(found) is tuple else (found,)
        for memory, array in zip(new + rebound, arrays, strict=True):
            if memory.is_written:
                memory.array[...] = array
            else:
                self._place(memory, operands.adopt(array), array)
        self.note_written(written)
        return found

    def note_written(self, written: list[Memory]) -> None:
        for memory in written:
            memory.node, memory.is_written = None, False
            if self.has_libraries:
                mark_written(memory.array)
        self.written = [x for x in self.written if x.is_written]

    def flush(self, cause: str) -> None:
        """Compute all that can still be reached, make the waiting writes, and start a new graph."""
        if not self.graph.nodes:
            return
        self.has_effect()
        if self.is_valueless:
            raise self.refusal(f"{cause}. {self.why_no_values}")
        pending = {x.memory: None for x in self.live() if x.memory.array is None}
        if pending or self.written:
            self.compute(list(pending), cause)
        self.restart()

    def restart(self) -> None:
        for memory in self.sources:
            memory.node = None
        self.graph, self.sources, self.written = Graph(), [], []
        self.room, self.is_random = MAX_NUMBERS, False
        self.known = {key: x for key, x in self.known.items() if x() is not None}

    def forbid(self, condition: Any, reason: str) -> None:
        """Leave the step that is being recorded to NumPy if any element of `condition` is true.

        This is for errors that depend on values. It takes a pass over the condition's operands.
        Values that are not on the host are not checked, since that would make the host wait.
        """
        if self.is_resident or self.is_valueless:
            return
        if self.is_random:
            raise FlushFirst("it checks values that are rounded stochastically")
        if self.test(condition.any(), "it checks values"):
            raise Unrecordable(reason)

    def test(self, x: Recorded, cause: str) -> bool:
        """The truth of one value, without a flush. A shortcut tests it again at each call."""
        outcome = bool(self.launch([Result(x.node)], cause))
        if self.reads:
            self.reads.outcomes.append(outcome)
        return outcome

    def can_test(self, x: Recorded) -> bool:
        """Whether `test` would compute nothing that the function may go on to use."""
        if not self.can_break or self.written or self.is_random or x.memory.array is not None:
            return False
        return all(y is x or y.memory.array is not None for y in self.live())

    def close(self) -> None:
        """Release all arrays, since a lazy array that outlives the call keeps this tape alive."""
        self.restart()
        self.is_closed = True
        self.arguments, self.lifted, self.sequences, self.escapes = [], [], {}, Escapes()
        self.refused = self.reads = self.log = None
