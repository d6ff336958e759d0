"""What a fused function gets in place of its arguments: the same, but arrays have no values."""

import array
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from fastops._dispatch import operands
from fastops._errors import FastopsValueError
from fastops._fusion.containers import container, contents
from fastops._fusion.recorded import Recorded, Symbolic, as_recorded
from fastops._fusion.tape import Tape

_AS_THEY_ARE = frozenset([int, float, bool, str, bytes, type(None), type])
_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__", "__cuda_array_interface__")
_NUMBERS = frozenset([int, float, bool])


class _Arithmetic:
    """Makes a list or tuple act as an array in the operators that Python does not give it."""

    plain: ClassVar[type[Any]]
    reserved: dict[Tape, int]  # the operand that it becomes, if it is used whole


class _List(_Arithmetic, list[Any]):
    plain = list


class _Tuple(_Arithmetic, tuple[Any, ...]):
    plain = tuple


_List.__name__, _Tuple.__name__ = "list", "tuple"  # errors name what the user has passed
SEQUENCES = (_List, _Tuple)
_OPERANDS = (int, float, np.number, np.bool_, Recorded, _Arithmetic)


def _array_operator(name: str, reflected: bool) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: Any, *others: Any) -> Any:
        joins = name == "add" and isinstance(others[0], self.plain)
        repeats = name == "mul" and isinstance(others[0], int)
        if joins or repeats:
            value = self.plain(self)
        else:
            (tape,) = self.reserved
            value = as_recorded(tape, self) if tape.is_open else np.asarray(self)
        return function(*others, value) if reflected else function(value, *others)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(_Arithmetic, f"__r{_name}__", _array_operator(_name, reflected=True))
    setattr(_Arithmetic, f"__{_name}__", _array_operator(_name, reflected=False))
for _name in ("neg", "abs", "invert", "lshift", "rshift"):
    setattr(_Arithmetic, f"__{_name}__", _array_operator(_name, reflected=False))


def is_array_like(given: Any) -> bool:
    kind = type(given)
    if issubclass(kind, np.generic):
        return False
    if issubclass(kind, operands.Spec | memoryview | bytearray | array.array):
        return True
    return (
        any(hasattr(kind, name) for name in _PROTOCOLS)
        or operands.on_device(given)
        or operands.is_lazy(given)
    )


def stand_in(tape: Tape, given: Any) -> Any:
    """The argument with each array in it replaced by one without values."""
    kind = type(given)
    if kind in _AS_THEY_ARE:
        return given
    if isinstance(given, Symbolic):
        tape.outer = given.tape
        return given
    if kind is np.ndarray or is_array_like(given):
        x = Recorded(tape, tape.operand(given if kind is np.ndarray else tape.adopt(given)))
        tape.arguments[id(x)] = x, x.place
        return x
    if not isinstance(given, tuple | list | dict):
        return given
    items = given
    if isinstance(given, dict) or not _NUMBERS.issuperset(map(type, given)):
        items = [stand_in(tape, item) for item in contents(given)]
    if kind in (list, tuple) and items and all(isinstance(x, _OPERANDS) for x in items):
        sequence = (_List if kind is list else _Tuple)(items)
        sequence.reserved = {tape: len(tape.operands)}
        tape.operands.append(None)
        return sequence
    unchanged = all(map(operator.is_, items, contents(given)))
    return given if unchanged else container(kind, given, items)


def stand_ins(
    tape: Tape, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    given = [stand_in(tape, arg) for arg in args]
    keywords = kwargs and {name: stand_in(tape, value) for name, value in kwargs.items()}
    if not tape.arguments and not tape.outer:  # then the sequences of numbers are the arrays
        for i, x in enumerate(given):
            if isinstance(x, _Arithmetic):
                with suppress(FastopsValueError):  # a ragged one stays a sequence
                    given[i] = as_recorded(tape, x)
    return given, keywords


def detached(tape: Tape, given: Any) -> Any:
    """Arguments of one fused function inside another. Writing to them must change nothing."""
    if isinstance(given, Symbolic):
        return given.copy()
    if is_array_like(given):
        return as_recorded(tape, given)
    if not isinstance(given, tuple | list | dict):
        return given
    items = [detached(tape, item) for item in contents(given)]
    unchanged = all(map(operator.is_, items, contents(given)))
    return given if unchanged else container(getattr(given, "plain", type(given)), given, items)
