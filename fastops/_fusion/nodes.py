"""Turns whatever NumPy takes as an operand into a node, and applies operations to such nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastops._errors import FastopsOverflowError
from fastops._fusion import libraries
from fastops._fusion.containers import leaves
from fastops._fusion.recorded import Lazy, Recorded, RecordedArray, RecordedScalar, new_array
from fastops._fusion.tape import FlushFirst, Tape, overlap
from fastops._fusion.views import Unrecordable
from fastops._graph.nodes import Kind


def node_of(tape: Tape, given: Any) -> int:
    """The node of anything that NumPy takes as an operand."""
    kind = type(given)
    if kind is RecordedArray or kind is RecordedScalar:
        return given.node  # type: ignore[no-any-return]
    if kind is float or kind is int:
        return tape.number(given)
    if isinstance(given, Lazy):
        raise Unrecordable(
            "the length of x[mask] depends on values, so it can only be combined with numbers and"
            " with others under the same mask, and then assigned to y[mask]; use np.where"
        )
    if isinstance(given, np.generic | int | float):
        # NumPy gives a subclass of int or float, such as an IntEnum, a 64-bit type of its own.
        return tape.scalar(np.asarray(given)[()])
    if not isinstance(given, list | tuple):
        return tape.lift(given).node
    if any(isinstance(x, Lazy) or tape.lazy_of(x) is not None for x in leaves(given)):
        layers = [tape.graph.index(as_recorded(tape, x).node, (None,)) for x in given]
        return tape.graph.join(layers, 0)
    array = values_of(tape, given)
    planned = tape.planned_sequences.get(id(given))
    if planned is not None and np.array_equal(planned.memory.array, array):
        tape.used_sequences.add(planned.memory.position)  # type: ignore[arg-type]
        return planned.node
    return tape.lift(array).node


def as_recorded(tape: Tape, given: Any) -> Recorded:
    """The lazy array for what `np.asarray(given)` would give."""
    if isinstance(given, Recorded):
        return given
    if type(given) in (int, float):
        return new_array(tape, tape.scalar(np.asarray(given)[()]))
    if libraries.is_array_type(type(given)):
        return tape.lift(given)
    return new_array(tape, node_of(tape, given))


def as_lazy(tape: Tape, given: Any) -> Any:
    return given if isinstance(given, Lazy) else as_recorded(tape, given)


def record(tape: Tape, operation: Any, options: tuple[Any, ...], args: Sequence[Any]) -> Any:
    """The result of one of fastops' operations, as a new array in C order or a tuple of them."""
    inputs = []
    for x in args:
        if isinstance(x, Lazy) and not isinstance(x, Recorded):
            return x.record(operation, options, args)
        inputs.append(None if x is None else node_of(tape, x))
    graph = tape.graph
    node = graph.apply(operation, inputs, options)
    result = graph.types[node]
    if int in map(type, args):
        _check_integers(operation, options, args, result[0] if type(result) is tuple else result)
    if options and "stochastic" in options:
        tape.is_random = True
    if type(result) is tuple:
        return tuple(new_array(tape, item) for item in graph.items(node))
    return new_array(tape, node)


def _check_integers(operation: Any, options: Any, args: Sequence[Any], result: Any) -> None:
    """Refuse a Python integer that does not fit, while the user's function can catch the error.

    The launch would raise too, but only after the function has moved on.
    """
    dtype = result.dtype
    if not hasattr(operation, "arity") or operation.name == "clip" or options[1] is True:
        return
    bits = 8 * dtype.itemsize if dtype.kind in "iu" else 64
    low, high = (0, 1 << bits) if dtype.kind == "u" else (-(1 << bits - 1), 1 << bits - 1)
    for x in args:
        if type(x) is int and not low <= x < high and (dtype.kind in "iu" or abs(x) >> 1023):
            raise FastopsOverflowError(f"Python integer {x} is out of bounds for {dtype}")


def same_values(a: Recorded, b: Recorded) -> bool:
    """Whether two arrays were computed by the same steps, as when a mask is written twice."""
    graph, pending, seen = a.tape.graph, [(a.node, b.node)], set()
    while pending:
        pair = pending.pop()
        if pair[0] == pair[1] or pair in seen:
            continue
        if None in pair:
            return False
        seen.add(pair)
        first, second = (graph.nodes[node] for node in pair)
        if first.kind is second.kind is Kind.OPERAND:
            numbers = graph.operands[first.options], graph.operands[second.options]
            is_same = _same_number(*numbers)
            if a.tape.reads and numbers[0] is not numbers[1]:
                a.tape.reads.pin(numbers)
        else:
            steps = [(x.kind, len(x.inputs), x.options, x.operation) for x in (first, second)]
            is_same = steps[0] == steps[1] and not graph.is_random(pair[0])
        if not is_same:
            return False
        pending += zip(first.inputs, second.inputs, strict=True)
    return True


def _same_number(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray:
        return a is b or (
            a.shape == b.shape == () and (a.dtype, a.tobytes()) == (b.dtype, b.tobytes())
        )
    return type(a) in (int, float) and repr(a) == repr(b)


def values_of(tape: Tape, given: Any, dtype: Any = None) -> np.ndarray[Any, Any]:
    """The values of an operand that decide which steps are recorded, such as a table's points."""
    for x in leaves(given):
        lazy = x if isinstance(x, Lazy) else tape.lift(x)
        is_known = isinstance(lazy, Recorded) and type(lazy.memory.array) is np.ndarray
        if not is_known or lazy.memory.is_derived or (lazy is x and x is not given):
            raise Unrecordable("this needs an operand's values; capture it, or pass it as a tuple")
        if any(overlap(lazy.memory.array, other.array) for other in tape.written):
            raise FlushFirst("it reads an array that it has written to")
        if tape.reads:
            tape.reads.note_contents(lazy.memory.given)
    return np.array(given.values() if isinstance(given, Lazy) else given, dtype)
