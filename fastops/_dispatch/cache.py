"""Keeps launches, by the types and ranks of their operands. Their guards tell them apart."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy import ndarray

from fastops._backends.interface import MISS, no_shortcut
from fastops._backends.registry import owner
from fastops._dispatch.launch import Launch
from fastops._ir.sizes import Sizes

Key = tuple[Any, ...]

_PLAIN = frozenset([int, float, type(None)])
# A call tries at most this many launches in turn. Older ones are found by their exact layout.
_MAX_TRIED = 32
_MAX_FOR_CUDA = 6


class Entry(NamedTuple):
    launch: Launch
    shortcut: Callable[..., Any]


class Caller(Protocol):
    """An operation or a plan, which first tries the shortcut of its latest launch."""

    recent: Callable[..., Any]
    for_cuda: tuple[Callable[..., Any], ...]  # see `Operation`


def keep_for_cuda(caller: Caller, entry: Entry) -> None:
    launch, shortcut = entry
    if launch.backend == "cuda" and shortcut is not no_shortcut and shortcut not in caller.for_cuda:
        caller.for_cuda = (shortcut, *caller.for_cuda)[:_MAX_FOR_CUDA]


def key_of(context: list[Any], operands: Sequence[Any]) -> Key | None:
    """All that a launch depends on, except sizes. None if an operand is a Spec or a dask array."""
    for operand in operands:
        kind = type(operand)
        if kind is ndarray:
            context += operand.dtype, operand.ndim
        elif kind in _PLAIN:
            context.append(kind)
        elif backend := owner(operand):
            context += operand.dtype, len(operand.shape), backend.place(operand)
        else:
            return None
    return tuple(context)


def _with_layouts(key: Key, operands: Sequence[Any]) -> Key:
    arrays = (x for x in operands if hasattr(x, "strides"))
    return key, *((x.shape, x.strides, getattr(x, "offset", 0)) for x in arrays)


class LaunchCache:
    """The launches by key.

    There is no lock: each step is atomic, and a lost entry costs only time.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_kind: dict[Key, tuple[Entry, ...]] = {}
        self._by_layout: dict[Key, Entry] = {}

    def find(self, key: Key | None, operands: Sequence[Any]) -> tuple[Entry, Sizes] | None:
        if key is None:
            return None
        try:
            entries = self._by_kind.get(key, ())
        except TypeError:  # an unhashable option, which validation will name
            return None
        for entry in entries:
            if (sizes := entry.launch.measure(*operands)) is not None:
                return entry, sizes
        exact = self._by_layout.get(_with_layouts(key, operands))
        if exact and (sizes := exact.launch.measure(*operands)) is not None:
            return exact, sizes
        return None

    def run(self, caller: Caller, key: Key | None, operands: Sequence[Any]) -> Any:
        """The result of a call that has a launch here, or else MISS."""
        if not (found := self.find(key, operands)):
            return MISS
        (launch, caller.recent), sizes = found
        keep_for_cuda(caller, found[0])
        return launch.run(sizes, *operands)

    def add(self, key: Key, operands: Sequence[Any], entry: Entry) -> None:
        for table in (self._by_kind, self._by_layout):
            if len(table) >= self._limit:
                for old in list(table)[: self._limit // 4]:
                    table.pop(old, None)
        self._by_layout[_with_layouts(key, operands)] = entry
        if not entry.launch.pinned:
            self._by_kind[key] = (entry, *self._by_kind.get(key, ()))[:_MAX_TRIED]

    def clear(self) -> None:
        self._by_kind.clear()
        self._by_layout.clear()
