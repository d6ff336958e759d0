"""Finds the lazy arrays that a function has stored somewhere, to put real ones in their places."""

import gc
import sys
from collections import deque
from collections.abc import Callable
from types import CellType, FrameType
from typing import Any

from fastops._fusion.containers import Replacer

# The deepest nesting of tuples to follow. Each level takes a search of the whole heap.
_MAX_DEPTH = 4


class Escapes:
    """The places where the function has stored anything but a number."""

    def __init__(self) -> None:
        # Nothing else refers to the first entry, so it has the reference count of an unused holder.
        self._holders: dict[int, Any] = {0: object()}
        self._places: dict[int, set[tuple[str, Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def note(self, holder: Any, kind: str = "whole", key: Any = None) -> None:
        """Note a store into `holder`. `kind` is "attribute", "item", or "whole" for an unknown
        place.
        """
        self._holders[id(holder)] = holder
        self._places.setdefault(id(holder), set()).add((kind, key))

    def drop_unused(self) -> None:
        """Let go of the holders that nothing else refers to, or their arrays would seem needed.

        Lists and dicts take no weak reference, so this goes by their reference counts.
        """
        while self._places:
            unused, *counts = map(sys.getrefcount, self._holders.values())
            keys = [key for key, n in zip(self._places, counts, strict=True) if n <= unused]
            if not keys:
                return
            for key in keys:
                del self._holders[key], self._places[key]

    def replace(self, convert: Callable[[Any], Any], in_objects: bool = False) -> None:
        replacer = Replacer(convert, in_objects)
        for identity, places in self._places.items():
            holder = self._holders[identity]
            for kind, key in places:
                if kind == "attribute":
                    replacer.replace_attribute(holder, key)
                elif kind == "whole":
                    Replacer(convert, in_objects=True)(holder)
                elif (
                    key in holder if isinstance(holder, dict) else -len(holder) <= key < len(holder)
                ):
                    replacer.replace_item(holder, key)


def replace_everywhere(arrays: list[Any], convert: Callable[[Any], Any]) -> None:
    """Replace lazy arrays that unrewritten code has stored, by searching the whole heap."""
    replacer, targets = Replacer(convert), tuple(arrays)
    del arrays[:]
    for _ in range(_MAX_DEPTH):
        tuples = []
        for holder in gc.get_referrers(*targets):
            if holder is targets or isinstance(holder, FrameType):
                continue
            if isinstance(holder, tuple):
                tuples.append(holder)
            elif isinstance(holder, dict | list | deque | CellType):
                replacer(holder)
            elif type(holder).__dictoffset__:
                replacer(vars(holder))
        if not tuples:
            return
        targets = tuple(tuples)
