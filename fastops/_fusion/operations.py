"""What rewritten code does in place of an operator, a subscript, or a look into an object.

Each function here takes the tape. Real arrays stay real unless they are arguments, are large, or
meet a lazy one; the tape is told before anything reads or writes them.
"""

import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fastops._fusion import libraries
from fastops._fusion.breaks import before_access, is_standard, run_plain
from fastops._fusion.containers import (
    ATOMS,
    CONTAINERS,
    NUMBERS,
    cached_by_type,
    is_atom,
    lazy_leaves,
    leaves,
)
from fastops._fusion.overloads import ITERATORS, in_place_step, watched_items
from fastops._fusion.recorded import Lazy, Recorded, RecordedScalar
from fastops._fusion.steps import step
from fastops._fusion.subscripts import usual_slice
from fastops._fusion.tape import Tape

_Function = Callable[..., Any]

_BUILT_IN = frozenset([*CONTAINERS, str, bytes, range])
_MUTABLE = (list, dict, set, deque)
_STANDARD = ("builtins", "collections", "itertools")
# A class that has no other special methods runs no code when it is tested, compared or shown.
_INERT_METHODS = {"init", "new", "call", "post_init", "setattr", "delattr", "init_subclass"}
_INERT_METHODS |= {"repr", "eq", "hash", "replace", "getstate", "setstate", "annotate_func"}
_INERT_METHODS |= {"getattribute", "reduce", "lt", "le", "gt", "ge", "ne"}
MARK = "rewritten by fastops"  # the last constant of rewritten code


def is_rewritten(code: Any) -> bool:
    return code.co_consts[-1:] == (MARK,)  # type: ignore[no-any-return]


@cached_by_type
def is_inert(kind: type[Any]) -> bool:
    """Whether the type has no special methods beyond those in `_INERT_METHODS`."""
    if kind in (FunctionType, BuiltinFunctionType, MethodType, ModuleType, partial):
        return True
    special = (
        name[2:-2]
        for base in kind.__mro__[:-1]
        for name, member in vars(base).items()
        if name.startswith("__") and callable(member)
    )
    return _INERT_METHODS.issuperset(special)


@cached_by_type
def is_container(kind: type[Any]) -> bool:
    """Whether it is a built-in container, or one like a named tuple that indexes as those do."""
    if not issubclass(kind, CONTAINERS):
        return kind in _BUILT_IN
    own = [base for base in kind.__mro__ if base.__module__ not in _STANDARD]
    special = ("__getitem__", "__setitem__", "__iter__", "__missing__", "__add__", "__mul__")
    return not any(name in vars(base) for base in own for name in special)


def expose(tape: Tape, value: Any) -> None:
    """Tell the tape that built-in code is about to compare or show `value`, and all it holds."""
    if tape.reads:
        tape.reads.pin(value)
    found = []
    for item in leaves(value):
        if isinstance(item, Lazy):
            continue
        if _is_own_iterator(tape, item):
            tape.has_effect()  # what it yields goes unseen
        elif not is_inert(type(item)):
            found.append(item)
        elif not callable(item):
            tape.has_effect()  # its `__eq__` or `__repr__` may read attributes
    if found:
        before_access(tape, found)


def note_change(tape: Tape, target: Any) -> None:
    """Note that the function is about to change an object that is not an array. If the object comes
    from outside, the call gets no shortcut.
    """
    if tape.reads and (id(target) in tape.reads.names or isinstance(target, type | ModuleType)):
        tape.has_effect()


def _as_arrays(tape: Tape, function: _Function, args: list[Any]) -> list[Any]:
    """Turn the fused function's list arguments into arrays, for operators that lists lack."""
    kinds = set(map(type, args))
    joins = function in (operator.add, operator.iadd) and len(kinds) == 1
    repeats = function in (operator.mul, operator.imul) and int in kinds
    is_arithmetic = function in libraries.IN_PLACE.values() or len(args) == 1
    if not is_arithmetic or ((joins or repeats) and not tape.has_only_sequences):
        return args
    if not all(
        type(x) in NUMBERS or isinstance(x, np.number) or id(x) in tape.sequences for x in args
    ):
        return args
    return [step(np.asarray, (x,), {}) if id(x) in tape.sequences else x for x in args]


def operate(tape: Tape, function: _Function, operands: tuple[Any, ...]) -> Any:
    """An arithmetic operator or a comparison."""
    args = [x if type(x) in ATOMS else tape.use(x) for x in operands]
    if tape.sequences and any(id(x) in tape.sequences for x in args):
        args = _as_arrays(tape, function, args)
    if tape.has_libraries and function in (operator.eq, operator.ne):
        args = list(libraries.comparable_dtypes(*args))
    first, is_in_place = type(args[0]), function in libraries.IN_PLACE
    is_array = isinstance(args[-1], Lazy | np.ndarray | np.generic)
    if is_in_place and issubclass(first, _MUTABLE) and not is_array:
        note_change(tape, args[0])
        tape.escapes.note(args[0])
        return function(args[0], iterated(tape, args[1]))
    if issubclass(first, Lazy) or isinstance(args[-1], Lazy):
        if first is str:
            return function(*args)
        return in_place_step(function, *args) if is_in_place else step(function, args, {})
    if all(is_atom(kind) or is_container(kind) for kind in map(type, args)):
        if first is str or not (function in libraries.IN_PLACE.values() or is_in_place):
            expose(tape, args)
        elif tape.reads:
            tape.reads.pin(args)
        if not any(isinstance(x, np.generic) for x in args):
            return function(*args)
    if any(type(x) is np.ndarray for x in args) and lazy_leaves(args):
        return step(function, args, {})
    if all(is_atom(kind) or is_inert(kind) for kind in map(type, args)):
        expose(tape, args)
        return function(*args)
    return run_plain(function, args, {})


def _with_numbers(array: Any, key: Any) -> Any:
    """The key with the values of its lazy integers, unless it is one index into a table."""
    if type(key) is RecordedScalar:
        is_table = getattr(array, "ndim", 0) == 1
        return key if is_table or key.dtype.kind not in "iu" else operator.index(key)
    if type(key) is tuple:
        return tuple(_with_numbers(None, item) for item in key)
    if type(key) is slice and RecordedScalar in map(type, (key.start, key.stop, key.step)):
        return slice(*_with_numbers(None, (key.start, key.stop, key.step)))
    return key


def _used_key(tape: Tape, array: Any, key: Any) -> Any:
    if type(key) in ATOMS:
        return key
    key = tuple(map(tape.use, key)) if type(key) is tuple else tape.use(key)
    return _with_numbers(array, key)


def get_item(tape: Tape, owner: Any, key: Any, followed: _Function) -> Any:
    """`owner[key]`. `followed(owner, name)` gives a rewritten special method, or else None."""
    if (view := usual_slice(tape, owner, key)) is not None:
        return view
    kind = type(owner)
    if tape.reads:
        tape.reads.pin(key)
    if kind is libraries.Extremes and type(key) is not int:
        owner, kind = owner.values, type(owner.values)
    if is_container(kind) or is_atom(kind):
        if type(key) not in ATOMS:
            expose(tape, key)
        if tape.reads and issubclass(kind, dict):
            tape.reads.pin(list(owner))
        if hasattr(kind, "__missing__"):
            note_change(tape, owner)
        return owner[key]
    owner = tape.use(owner)
    if not isinstance(owner, Lazy) and not libraries.is_array_type(kind):
        own = followed(owner, "__getitem__")
        return own(key) if own else run_plain(operator.getitem, (owner, key), {})
    key = _used_key(tape, owner, key)
    if isinstance(owner, Lazy) or lazy_leaves(key):
        return step(operator.getitem, (owner, key), {})
    return run_plain(operator.getitem, (owner, key), {})


def stored(value: Any) -> Any:
    """What to store for `value`: the real array that it stands for, where that is possible.

    Each lazy array that is stored must be found and replaced by a real one when the call ends.
    """
    if not isinstance(value, Recorded) or value.path or value.successor is not None:
        return value
    is_lifted = value.real_array is not None and value.real_array is value.memory.given
    is_remembered = not value.memory.is_derived or any(value is x for x in value.tape.arguments)
    return value.real_array if is_lifted and is_remembered else value


def set_item(tape: Tape, value: Any, owner: Any, key: Any) -> None:
    kind = type(owner)
    if is_container(kind):
        note_change(tape, owner)
        if type(key) not in (int, str):
            expose(tape, key)
            key = run_plain(lambda key: [key], (key,), {})[0] if lazy_leaves(key) else key
        owner[key] = stored(value)
        if type(value) not in ATOMS:
            tape.escapes.note(owner, *(("whole",) if type(key) is slice else ("item", key)))
        return
    owner, value = tape.use(owner), tape.use(value)
    is_array = isinstance(owner, Lazy) or libraries.is_array_type(kind)
    args = owner, _used_key(tape, None, key) if is_array else key, value
    if is_array and lazy_leaves(args):
        step(operator.setitem, args, {})
    else:
        run_plain(operator.setitem, args, {})


def delete_item(tape: Tape, owner: Any, key: Any) -> None:
    if is_container(type(owner)):
        note_change(tape, owner)
        expose(tape, key)
        del owner[key]
    else:
        run_plain(operator.delitem, (tape.use(owner), key), {})


def _successor_or_self(value: Any) -> Any:
    while isinstance(value, Lazy) and value.successor is not None:
        value = value.successor
    return value


def is_same(tape: Tape, a: Any, b: Any) -> bool:
    """`a is b`, where a lazy array is the real one that it stands for."""
    if tape.has_libraries:
        a, b = libraries.comparable_dtypes(a, b)
    pair = [_successor_or_self(x) for x in (a, b)]
    a, b = (
        x.real_array if isinstance(x, Recorded) and x.real_array is not None else x for x in pair
    )
    if tape.reads and type(a) is type(b):
        tape.reads.pin([x for x in (a, b) if type(x) is float])
        are_outside = id(a) in tape.reads.names and id(b) in tape.reads.names
        if are_outside and a is not b and not (is_inert(type(a)) or is_atom(type(a))):
            tape.has_effect()  # a shortcut does not check that two arrays or lists stay distinct
    return a is b


def contains(tape: Tape, item: Any, owner: Any) -> bool:
    item, owner = tape.use(item), tape.use(owner)
    if tape.has_libraries:
        item, owner = libraries.comparable_dtypes(item, owner)
    if not is_container(type(owner)):
        return run_plain(operator.contains, (owner, item), {})  # type: ignore[no-any-return]
    is_hashed = isinstance(owner, dict | set | frozenset)
    expose(tape, item if is_hashed else (item, owner))
    if is_hashed and tape.reads:
        tape.reads.pin(list(owner))
    return item in owner


def tested(tape: Tape, value: Any) -> Any:
    """The hook that runs before Python takes the truth of `value`, which may also become the result
    of `a or b`.
    """
    kind = type(value)
    if kind is float and tape.reads:
        tape.reads.note_arithmetic(bool, (value,), bool(value))
    if kind in ATOMS or is_container(kind) or is_inert(kind):
        return value
    return shown(tape, value)


def shown(tape: Tape, value: Any) -> Any:
    """The hook that runs before Python formats, compares or otherwise reads `value`."""
    value = tape.use(value)
    expose(tape, value)
    return value


def opened(tape: Tape, value: Any) -> Any:
    """The hook that runs before Python unpacks `value`, as for `**value`."""
    return value if is_container(type(value)) else shown(tape, value)


def _is_own_iterator(tape: Tape, value: Any) -> bool:
    """Whether it is a built-in iterator or a generator whose steps the hooks see."""
    kind = type(value)
    if tape.reads and id(value) in tape.reads.names:
        return False
    if kind is GeneratorType:
        return is_rewritten(value.gi_code) or value.gi_code in ITERATORS
    is_iterator = hasattr(kind, "__next__") or kind.__name__.startswith(("dict_", "odict_"))
    return is_iterator and kind.__module__ in (*_STANDARD, "_collections")


def iterated(tape: Tape, value: Any) -> Any:
    """What to loop over in place of `value`."""
    kind = type(value)
    if is_container(kind) or is_atom(kind) or _is_own_iterator(tape, value):
        return value
    value = tape.use(value)
    if isinstance(value, Lazy):
        return value
    is_iterable = hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    return watched_items(value) if is_iterable else value


class _Manager:
    """Runs a context manager's methods as code that is not recorded."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return run_plain(type(self._manager).__enter__, (self._manager,), {})

    def __exit__(self, *error: Any) -> Any:
        return run_plain(type(self._manager).__exit__, (self._manager, *error), {})


def entered(tape: Tape, manager: Any) -> Any:
    """The context manager that a `with` statement uses in place of `manager`."""
    kind = type(manager)
    if kind is np.errstate or not hasattr(kind, "__exit__"):
        return manager
    tape.has_effect()
    is_quiet = kind.__name__ in ("catch_warnings", "suppress", "nullcontext")
    return manager if is_quiet and is_standard(kind.__module__) else _Manager(manager)
