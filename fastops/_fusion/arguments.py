"""Makes lazy arrays of a fused function's arguments.

Lists and dicts are passed on as they are, so that the function's changes to them reach the caller.
The arrays in them become lazy when the function uses them: see `Tape.use`.
"""

import copy
from typing import Any

import numpy as np

from fastops._errors import FastopsError, FastopsTypeError, naming
from fastops._fusion import libraries
from fastops._fusion.containers import ATOMS, NUMBERS, rebuilt_tuple
from fastops._fusion.recorded import Lazy
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._interop import autograd, tensors
from fastops._ops.blocks import BlockQuantized

_MAX_DEPTH = 32  # a list may hold itself


def _is_numeric(items: Any, depth: int) -> bool:
    """Whether a list or tuple holds only numbers, or only such lists and tuples."""
    if not items or NUMBERS.issuperset(map(type, items)):
        return bool(items)
    return depth < _MAX_DEPTH and all(
        _is_numeric(x, depth + 1)
        if type(x) in (list, tuple)
        else isinstance(x, int | float | np.number)
        for x in items
    )


def _enter_array(tape: Tape, given: Any, is_inner: bool) -> None:
    if tensors.is_tensor(given):
        with naming(tape.name):
            autograd.check_not_traced(given)
    try:
        x = tape.lift(given)
    except (Unrecordable, FastopsError) as error:
        # An array with a unit, a mask or operators of its own is left to its library.
        if not tape.can_break:
            kind = type(error) if isinstance(error, FastopsError) else FastopsTypeError
            raise tape.refusal(str(error), kind) from None
        if tape.log:
            tape.log.note_break(f"an argument is no plain array: {error}")
        return
    if is_inner and tape.is_planning:
        return
    x.memory.is_derived = True
    tape.arguments.append(x)
    if tape.is_planning:
        tape.add_planned(x)


def _enter(tape: Tape, given: Any, depth: int, is_inner: bool) -> None:
    kind = type(given)
    if kind in ATOMS or issubclass(kind, Lazy) or depth > _MAX_DEPTH:
        return
    if kind is np.ndarray or libraries.is_array_type(kind):
        _enter_array(tape, given, is_inner)
    elif kind in (list, tuple) and _is_numeric(given, depth):
        tape.sequences[id(given)] = given
        if tape.is_planning and not is_inner and not _is_ragged(given):
            tape.planned_sequences[id(given)] = x = tape.lift(np.array(given), is_derived=True)
            tape.add_planned(x)
    elif issubclass(kind, tuple | list | dict | BlockQuantized):
        parts = given._arrays() if kind is BlockQuantized else given
        for item in parts.values() if isinstance(parts, dict) else parts:
            _enter(tape, item, depth + 1, is_inner)


def _is_ragged(given: Any) -> bool:
    try:
        np.shape(given)
    except ValueError:
        return True
    return False


def _distinct(given: Any, seen: set[int]) -> Any:
    """Copy each array object that occurs twice, since a plan needs a separate operand for each
    argument, even if one example stands for several of them.
    """
    kind: Any = type(given)
    if libraries.is_array_type(kind):
        if id(given) not in seen:
            seen.add(id(given))
            return given
        if tensors.is_tensor(given) or isinstance(given, np.ndarray):
            return given[...]
        return copy.copy(given)
    if kind is not dict and kind is not list and not issubclass(kind, tuple):
        return given
    old = list(given.values() if kind is dict else given)
    new = [_distinct(item, seen) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return given
    if kind is dict:
        return dict(zip(given, new, strict=True))
    return new if kind is list else rebuilt_tuple(kind, new)


def lazy_arguments(
    tape: Tape, args: tuple[Any, ...], kwargs: dict[str, Any], is_inner: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments to pass to the function, with lazy arrays in place of real ones.

    `is_inner` means that the caller is another fused function, which records on the same tape.
    """
    if tape.is_planning and not is_inner:
        args, kwargs = _distinct((args, kwargs), set())
    for given in (*args, *kwargs.values()):
        _enter(tape, given, 0, is_inner)
    # With no array among the arguments, the lists of numbers count as the arrays.
    if not tape.arguments:
        tape.sequences = {key: x for key, x in tape.sequences.items() if not _is_ragged(x)}
        tape.has_only_sequences = bool(tape.sequences)
    used = [x if type(x) in ATOMS else tape.use(x) for x in args]
    return used, {name: tape.use(x) for name, x in kwargs.items()}
