"""Keeps arrays on the disk: rounded weights until the target is written, and a block's results."""

import threading
from collections.abc import Hashable
from typing import IO, Any

import numpy as np

from fastops.checkpoints._containers.tensor import Array, Shape
from fastops.checkpoints._layouts.layout import Arrays


def _as_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Store:
    """Sets of arrays in an open file, which any thread may read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock, self._end = file, threading.Lock(), 0
        self._places: dict[Hashable, dict[str, tuple[int, Shape, np.dtype[Any]]]] = {}

    def put(self, key: Hashable, parts: Arrays) -> None:
        self._places[key] = {}
        self._file.seek(self._end)
        for role, array in parts.items():
            self._places[key][role] = self._end, array.shape, array.dtype
            self._end += self._file.write(_as_bytes(array))

    def get(self, key: Hashable) -> Arrays | None:
        if key not in self._places:
            return None
        parts = {}
        with self._lock:
            for role, (start, shape, dtype) in self._places[key].items():
                parts[role] = np.empty(shape, dtype)
                self._file.seek(start)
                self._file.readinto(_as_bytes(parts[role]))  # type: ignore[attr-defined]
        return parts

    def clear(self) -> None:
        """Forget all arrays. The file keeps its size, since overwriting is faster than growing."""
        self._places.clear()
        self._end = 0
