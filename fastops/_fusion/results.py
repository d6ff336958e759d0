"""The end of a call: computes what is still needed, and puts real arrays in place of lazy ones."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import Intercepted, call
from fastops._fusion import layouts, libraries
from fastops._fusion.breaks import plain, plain_or_values
from fastops._fusion.containers import Replacer, rebuilt_tuple
from fastops._fusion.escapes import replace_everywhere
from fastops._fusion.nodes import as_recorded
from fastops._fusion.recorded import Lazy, Memory, Recorded, RecordedScalar, new_array
from fastops._fusion.tape import FlushFirst, Tape, overlap
from fastops._fusion.views import Unrecordable

_END = "the function has returned"


def _detach_views(tape: Tape, live: list[Recorded]) -> None:
    """Give a view memory of its own if nothing else needs its base.

    A view is also detached if its base may not be a NumPy array, since then the view could not be
    taken after the launch.
    """
    views = [x for x in live if x.path]
    if views:
        tape.note_lengths()
    if tape.is_resident:
        for x in views:
            if type(x.memory.array) is not np.ndarray:
                _after_flush_if_needed(tape, x.detach)
        return
    for x in views:
        is_alone = x.memory.array is None and sum(y.memory is x.memory for y in live) == 1
        if is_alone and x.writeable and layouts.is_gapless(x):
            x.detach()


def _after_flush_if_needed(tape: Tape, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except FlushFirst as error:
        reason = str(error)
    tape.flush(reason)
    return action()


def compute_all(tape: Tape, after_error: bool = False) -> list[Memory]:
    """The last flush. It returns the memories that the launch has made, in order."""
    if tape.is_resident and not after_error and any(x() is not None for x in tape.deferred):
        raise tape.refusal(
            "the length of x[mask] depends on values, which would have to move to the host; use"
            " np.where, and select outside the function"
        )
    live = tape.live()
    _detach_views(tape, live)
    pending = list({x.memory: None for x in live if x.memory.array is None})
    if pending or tape.written:
        tape.compute(pending, _END)
    return pending


def check_selections(tape: Tape) -> None:
    """`x[mask]` as a result is a break, since NumPy selects the elements."""
    tape.escapes.drop_unused()
    found = [x for reference in tape.deferred if (x := reference()) is not None]
    if any(x.successor is None and x.parts()[0].memory.is_derived for x in found):
        reason = "x[mask] is a result, and its length depends on values; use np.where"
        if tape.strict or tape.is_valueless:
            raise tape.refusal(reason)
        tape.has_effect()
        if tape.log:
            tape.log.note_break(reason)


def exported(x: Lazy) -> Any:
    """What the caller gets for a result: on the host a NumPy array, whatever the arguments were."""
    if x.successor is not None:
        return exported(x.successor) if isinstance(x.successor, Lazy) else x.successor
    if not isinstance(x, Recorded):
        return x.values()
    if type(x.memory.array) is not np.ndarray:
        return x.memory.given if not libraries.has_labels(x.memory.given) else x.memory.array
    if x.real_array is not None and not isinstance(x.real_array, np.ndarray | np.generic):
        return x.memory.array
    is_new_tensor = not x.path and x.real_array is None and type(x.memory.given) is not np.ndarray
    values = x.memory.given if is_new_tensor else x.values()
    return plain(x) if isinstance(x.like, np.ndarray) else values


def release(tape: Tape, result: Any, search: bool = True) -> None:
    """Put real arrays in place of the lazy ones that objects still hold, the cheapest way first."""
    tape.arguments.clear()
    tape.planned_sequences.clear()
    if _survivors(tape):
        tape.escapes.replace(plain_or_values)
    if _survivors(tape):
        tape.escapes.replace(plain_or_values, in_objects=True)
    if _survivors(tape):
        Replacer(exported, in_objects=True)(result)
    if search and (left := _survivors(tape)):
        replace_everywhere(left, plain_or_values)


def abandon(tape: Tape) -> None:
    """End a call without computing its results. Arrays that the function has stored elsewhere and
    that need no argument, such as a cached `np.ones(n)`, are still made real.
    """
    if not tape.escapes:
        return
    live = tape.live()
    if pending := {
        x.memory: None for x in live if x.memory.array is None and not x.memory.is_derived
    }:
        tape.compute(list(pending), _END, alone=True)

    def if_known(x: Lazy) -> Any:
        is_known = all(type(part.memory.array) is np.ndarray for part in x.parts())
        return plain_or_values(x) if is_known else x

    tape.escapes.replace(if_known, in_objects=True)


def _survivors(tape: Tape) -> list[Lazy]:
    """The lazy arrays that something still refers to."""
    references: list[Any] = [*tape.arrays, *tape.deferred]
    return [x for reference in references if (x := reference()) is not None]


def with_real_arrays(returned: Any) -> Any:
    return Replacer(exported)(returned)


# With `out`, and in a plan, the results are a flat list of new arrays. These types remember the
# containers that held them.


class _Nesting(NamedTuple):
    """A container among the results. Each of its `items` is another, a `_Leaf` or an `_Other`."""

    kind: type[Any]
    keys: tuple[Any, ...]
    items: tuple[Any, ...]
    factory: Any  # of a `defaultdict`, and otherwise None


class _Leaf(NamedTuple):
    is_scalar: bool


class _Other(NamedTuple):
    value: Any


def _nesting_of(tape: Tape, value: Any, found: list[Recorded]) -> Any:
    kind = type(value)
    if issubclass(kind, tuple | list | dict):
        items = value.values() if issubclass(kind, dict) else value
        keys = tuple(value) if issubclass(kind, dict) else ()
        nested = tuple(_nesting_of(tape, item, found) for item in items)
        return _Nesting(kind, keys, nested, getattr(value, "default_factory", None))
    if value is None or kind is str:
        return _Other(value)
    value = tape.use(value)
    if isinstance(value, Lazy) and not isinstance(value, Recorded):
        tape.flush("x[mask] is a result")
        value = value.values()
    try:
        x = _after_flush_if_needed(tape, lambda: _copy_of(tape, value))
    except Unrecordable:
        raise tape.refusal(
            f"a result is a {kind.__name__}; with out, and in a plan, return only arrays and"
            " numbers, alone or in tuples, lists and dicts"
        ) from None
    found.append(x)
    return _Leaf(kind is RecordedScalar or issubclass(kind, int | float | np.generic))


def _copy_of(tape: Tape, value: Any) -> Recorded:
    x = as_recorded(tape, value)
    return new_array(tape, x.node, layouts.order_of(x.shape, x.strides), x.dtype)


def _rebuilt(nesting: Any, arrays: Iterator[Any], with_scalars: bool) -> Any:
    if type(nesting) is _Other:
        return nesting.value
    if type(nesting) is _Leaf:
        array = next(arrays)
        return (
            array[()] if with_scalars and nesting.is_scalar and type(array) is np.ndarray else array
        )
    items = [_rebuilt(item, arrays, with_scalars) for item in nesting.items]
    if issubclass(nesting.kind, dict):
        filled = nesting.kind()
        if nesting.factory is not None:
            filled.default_factory = nesting.factory
        for key, item in zip(nesting.keys, items, strict=True):
            filled[key] = item
        return filled
    return (
        rebuilt_tuple(nesting.kind, items)
        if issubclass(nesting.kind, tuple)
        else nesting.kind(items)
    )


class Finish(NamedTuple):
    """Puts a plan's new arrays in the containers that the function has returned."""

    nesting: Any

    def __call__(self, arrays: Any) -> Any:
        return _rebuilt(self.nesting, iter(arrays), with_scalars=True)


class Refill(NamedTuple):
    """Puts the arrays of `out` in the containers that the function has returned."""

    nesting: Any

    def __call__(self, found: Any) -> Any:
        if type(self.nesting) is _Leaf:
            return found
        return _rebuilt(self.nesting, iter(found if type(found) is tuple else [found]), False)


def flattened(tape: Tape, returned: Any) -> tuple[Any, list[Recorded]]:
    found: list[Recorded] = []
    return _nesting_of(tape, returned, found), found


def into_out(tape: Tape, nesting: Any, results: list[Recorded], out: Any) -> Any:
    """Write the results to `out`, after the function's own writes."""
    outs = out if type(out) is tuple else (out,)
    must_flush = any(
        x.memory.array is None and not any(x is result for result in results) for x in tape.live()
    )
    if tape.written:
        tape.has_effect()
        targets = [operands.adopt_out(x) for x in outs]
        for memory in list(tape.written):
            if any(memory.given is x for x in outs):
                if not must_flush:  # the result replaces these values anyway
                    tape.written.remove(memory)
            elif any(overlap(memory.array, x) for x in targets):
                must_flush = True
    if must_flush:
        tape.flush("it has effects beside its results")
    memories = [Memory(x.dtype, x.shape, True) for x in results]
    for memory, x in zip(memories, results, strict=True):
        memory.node = x.node
    results.clear()
    found = tape.launch(tape.results_for(memories, tape.written), _END, out)
    tape.note_written(tape.written)
    return Refill(nesting)(found)


def intercept(tape: Tape, nesting: Any, results: list[Recorded], out: Any) -> NoReturn:
    """Hand the call to `plan` or `validate` by raising `Intercepted`. Operands that are not
    arguments stay fixed.
    """
    if not all(x.dtype.isnative for x in results) and out is None:
        raise tape.refusal("the results of a plan are in the machine's byte order")
    for x in tape.arguments:
        if x.memory.position is None:
            raise tape.refusal(f"a plan cannot take an array of {x.dtype}")
    written = [x for x in tape.written if not operands.is_lazy(x.array)]
    wanted = tape.results_for([x.memory for x in results], written)
    graph = tape.graph
    taken = {x.memory.position for x in tape.arguments} | tape.used_sequences
    args = list(graph.operands)
    for memory in tape.sources:
        is_borrowed = type(memory.array) is np.ndarray and not isinstance(memory.given, np.ndarray)
        if is_borrowed and memory.position not in taken:
            # The plan keeps a copy, since a captured tensor may later free its memory.
            args[memory.position] = memory.array.copy()  # type: ignore[index]
    is_bare = nesting == _Leaf(False) or (type(nesting) is _Leaf and out is not None)
    options = () if is_bare else (Finish(nesting),)
    try:
        call(graph.operation(tape.name, wanted), tuple(args), options, out, tape.backend)
    except Intercepted as intercepted:
        fixed = frozenset(range(len(args))) - taken
        intercepted.request = intercepted.request._replace(scalars=fixed)
        abandon(tape)
        raise
    raise AssertionError("the dispatcher runs no intercepted call")
