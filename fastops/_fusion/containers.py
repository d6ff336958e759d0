"""Finds and replaces the arrays in tuples, lists, dicts and other objects."""

import enum
import numbers
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fastops._fusion.recorded import Lazy
from fastops._ops.blocks import BlockQuantized

NUMBERS = frozenset([int, float, bool])
# The commonest types of *atom*: a value that neither holds an array nor runs the user's code.
ATOMS = NUMBERS | {
    *(complex, str, bytes, range, type, type(None), type(...), np.ufunc),
    *(np.dtype(code).type for code in "?bhilqBHILQefd"),
}
_OTHER_ATOMS = (
    *(numbers.Number, np.number, np.bool_, np.dtype, np.finfo, np.iinfo, np.errstate),
    *(str, enum.Enum, type, type(np._NoValue)),
)
CONTAINERS = (tuple, list, dict, set, frozenset, deque)


def cached_by_type(test: Callable[[type[Any]], bool]) -> Callable[[type[Any]], bool]:
    return lru_cache(1024)(test)  # type: ignore[return-value]


@cached_by_type
def is_atom(kind: type[Any]) -> bool:
    is_other_number = issubclass(kind, np.generic) and kind.__module__ == "ml_dtypes"
    return kind in ATOMS or issubclass(kind, _OTHER_ATOMS) or is_other_number


def leaves(value: Any) -> Iterator[Any]:
    """All that is in nested containers, except for atoms."""
    pending, seen = [value], set()
    while pending:
        kind = type(item := pending.pop())
        if kind in ATOMS:
            continue
        if kind is slice:
            pending += item.start, item.stop, item.step
        elif kind is BlockQuantized:
            pending += reversed(item._arrays())
        elif issubclass(kind, CONTAINERS):
            items = item.values() if issubclass(kind, dict) else item
            if id(item) not in seen and not ATOMS.issuperset(map(type, items)):
                seen.add(id(item))
                pending += reversed(list(items))
        elif not is_atom(kind):
            yield item


def lazy_leaves(value: Any) -> list[Lazy]:
    return [item for item in leaves(value) if isinstance(item, Lazy)]


def rebuilt_tuple(kind: type[Any], items: list[Any]) -> Any:
    return tuple.__new__(kind, items)  # a named tuple's own constructor takes its fields


class Replacer:
    """Puts `convert(x)` in place of each lazy array. What can be changed is changed in place.

    With `in_objects` it also searches attributes and closures.
    """

    def __init__(self, convert: Callable[[Any], Any], in_objects: bool = False) -> None:
        self._convert, self._in_objects = convert, in_objects
        # The original and the replacement by `id`. Holding the original stops reuse of its `id`.
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS or kind is np.ndarray:
            return value
        if issubclass(kind, Lazy):
            return self._convert(value)
        if id(value) not in self._done:
            self._done[id(value)] = value, value
            self._done[id(value)] = value, self._replaced(value, kind)
        return self._done[id(value)][1]

    def _replaced(self, value: Any, kind: type[Any]) -> Any:
        if kind is slice:
            return slice(self(value.start), self(value.stop), self(value.step))
        if issubclass(kind, tuple):
            items = list(map(self, value))
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else rebuilt_tuple(kind, items)
        if issubclass(kind, dict):
            for key in list(value):
                self.replace_item(value, key)
        elif issubclass(kind, list | deque):
            if not ATOMS.issuperset(map(type, value)):
                for key in range(len(value)):
                    self.replace_item(value, key)
        elif kind is CellType:
            self.replace_attribute(value, "cell_contents")
        elif kind is BlockQuantized:
            self(vars(value))
        elif self._in_objects and not issubclass(kind, type | ModuleType):
            self._search(value, kind)
        return value

    def _search(self, value: Any, kind: type[Any]) -> None:
        if kind is FunctionType:
            self(value.__closure__)
        elif kind is MethodType:
            self(value.__self__)
        elif kind is partial:
            self(value.keywords)
        else:
            for base in kind.__mro__:
                for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                    if type(slot) is MemberDescriptorType:
                        self.replace_attribute(value, name)
            if kind.__dictoffset__:
                self(object.__getattribute__(value, "__dict__"))

    def replace_item(self, container: Any, key: Any) -> None:
        if (new := self(old := container[key])) is not old:
            container[key] = new

    def replace_attribute(self, owner: Any, name: str) -> None:
        """Replace the lazy arrays in an attribute. This bypasses the class's own `__setattr__`,
        which has seen the value already.
        """
        base: Any = type if isinstance(owner, type) else object
        try:
            old = base.__getattribute__(owner, name)
        except (AttributeError, ValueError):  # it has been deleted, or is an empty cell
            return
        if (new := self(old)) is not old:
            base.__setattr__(owner, name, new)
