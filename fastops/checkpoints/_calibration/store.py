"""Keeps rounded weights on the disk until the target is written."""

import os
import threading
from collections.abc import Hashable
from typing import IO, Any

import numpy as np

from fastops.checkpoints._containers.tensor import Shape
from fastops.checkpoints._layouts.layout import Arrays


class Store:
    """Sets of arrays in an open file, which any thread may read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._places: dict[Hashable, dict[str, tuple[int, Shape, np.dtype[Any]]]] = {}

    def put(self, key: Hashable, parts: Arrays) -> None:
        self._places[key] = {}
        for role, array in parts.items():
            self._places[key][role] = self._file.seek(0, os.SEEK_END), array.shape, array.dtype
            self._file.write(array.tobytes())

    def get(self, key: Hashable) -> Arrays | None:
        if key not in self._places:
            return None
        parts = {}
        with self._lock:
            for role, (start, shape, dtype) in self._places[key].items():
                self._file.seek(start)
                data = self._file.read(int(np.prod(shape)) * dtype.itemsize)
                parts[role] = np.frombuffer(data, dtype).reshape(shape)
        return parts
