"""The objects that rewritten code calls, as `hook + operands`.

The code may run again when nothing is being recorded, as a callback or in another thread. Each hook
then does just what the original instruction did.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from fastops._fusion import attributes, callees, operations
from fastops._fusion.containers import ATOMS
from fastops._fusion.steps import usual_step
from fastops._fusion.tape import recording


class _Hook:
    def __init__(self, kind: str, detail: Any) -> None:
        self._kind, self._detail = kind, detail

    def __reduce__(self) -> Any:  # a function that the fused one defines may be pickled by value
        return hook_of, (self._kind, self._detail)


class _Operator(_Hook):
    def __add__(self, operands: tuple[Any, ...]) -> Any:
        tape, function = recording.tape, self._detail
        if tape is None:
            return function(*operands)
        if function is operator.getitem:
            return callees.get_item(tape, *operands)
        if type(operands[0]) not in ATOMS or type(operands[-1]) not in ATOMS:
            result = usual_step(tape, function, operands)
            return operations.operate(tape, function, operands) if result is None else result
        result = function(*operands)
        if tape.reads:
            tape.reads.note_arithmetic(function, operands, result)
        return result


class _Attribute(_Hook):
    def __add__(self, owner: Any) -> Any:
        if (tape := recording.tape) is None:
            return getattr(owner, self._detail)
        return attributes.get(tape, callees.for_call, owner, self._detail)


class _StoreAttribute(_Hook):
    def __add__(self, operands: tuple[Any, Any]) -> None:
        value, owner = operands
        if (tape := recording.tape) is None:
            setattr(owner, self._detail, value)
        else:
            attributes.store(tape, callees.for_call, value, owner, self._detail)


class _Statement(_Hook):
    def __add__(self, operands: tuple[Any, ...]) -> Any:
        own, plain = _STATEMENTS[self._kind]
        tape = recording.tape
        return plain(*operands) if tape is None else own(tape, *operands)


class _Look(_Hook):
    """A hook that prepares an object for the original instruction, which runs next."""

    def __add__(self, value: Any) -> Any:
        tape = recording.tape
        return value if tape is None else _LOOKS[self._kind](tape, value)


_STATEMENTS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "is": (operations.is_same, operator.is_),
    "in": (operations.contains, lambda item, owner: item in owner),
    "store item": (operations.set_item, lambda x, owner, key: operator.setitem(owner, key, x)),
    "delete item": (operations.delete_item, operator.delitem),
}
_LOOKS: dict[str, Callable[..., Any]] = {
    "call": callees.for_call,
    "tested": operations.tested,
    "shown": operations.shown,
    "opened": operations.opened,
    "iterated": operations.iterated,
    "entered": operations.entered,
}
_CLASSES = {
    "operator": _Operator,
    "attribute": _Attribute,
    "store attribute": _StoreAttribute,
    **dict.fromkeys(_STATEMENTS, _Statement),
    **dict.fromkeys(_LOOKS, _Look),
}


@cache
def hook_of(kind: str, detail: Any) -> _Hook:
    return _CLASSES[kind](kind, detail)


callees.hook_of = hook_of
