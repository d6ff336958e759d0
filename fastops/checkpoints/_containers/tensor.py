"""A tensor in a file, and what every kind of file provides."""

import math
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastops._errors import FastopsOSError, FastopsValueError
from fastops._formats.scalars import FORMATS

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Metadata = dict[str, Any] | None

HEADER_LIMIT = 100_000_000  # bytes of a header or a JSON file; the safetensors package has the same
FLOATS = [name for name, format in FORMATS.items() if format.is_float]
WIDE_FLOATS = [name for name in FLOATS if FORMATS[name].bits >= 16]


class Packing(NamedTuple):
    """What a tensor's bytes stand for, where NumPy has no such type."""

    type: str
    shape: Shape


def stamp_of(file: BinaryIO) -> tuple[int, ...]:
    """Numbers that change when the file is written to or replaced."""
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


class Tensor(NamedTuple):
    """A tensor that lies in a file, or a lazy one, whose `reader` computes it from others."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    packing: Packing | None = None
    path: Path = Path()  # the file that holds it, or the one that a lazy tensor counts as part of
    start: int = 0  # the offset in its file, in bytes
    fortran: bool = False
    stamp: tuple[int, ...] | None = None  # `stamp_of` the file, when its header was read
    reader: Callable[[int, int], Array] | None = None  # stands in for `read`
    grain: int = 1  # `reader` wastes no work on ranges that end at multiples of this
    stored_as: str = ""  # the type or layout in the file, where a lazy tensor has another

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def type(self) -> str:
        return self.packing.type if self.packing else self.dtype.name

    @property
    def unpacked_shape(self) -> Shape:
        return self.packing.shape if self.packing else self.shape

    def within(self, file: Array) -> Array:
        """This tensor as a view of the bytes of its file."""
        values = file[self.start : self.start + self.nbytes].view(self.dtype)
        return values.reshape(self.shape, order="F" if self.fortran else "C")

    def check_unchanged(self, file: BinaryIO) -> None:
        """Refuse a file that was replaced or written, as `start` may point at other values."""
        if self.stamp not in (None, stamp_of(file)):
            raise FastopsValueError(f"{self.path} changed while it was being read")

    def read(self, first: int, last: int) -> Array:
        """A range of the elements, in C order."""
        if self.reader:
            return self.reader(first, last)
        try:
            with self.path.open("rb") as file:
                self.check_unchanged(file)
                values = self._read_from(file, first, last)
                self.check_unchanged(file)
        except OSError as error:
            raise FastopsOSError(f"{self.path} cannot be read: {error.strerror}") from error
        return values

    def _read_from(self, file: BinaryIO, first: int, last: int) -> Array:
        if self.fortran:
            return np.asarray(self.within(np.memmap(file, mode="r")).flat[first:last])
        # A mapped file would count towards the process's memory, and crash it if it shrank.
        data = np.empty((last - first) * self.dtype.itemsize, np.uint8)
        file.seek(self.start + first * self.dtype.itemsize)
        if file.readinto(data.data) < data.size:  # type: ignore[attr-defined]
            raise FastopsValueError(f"{self.path} was cut short while it was being read")
        return data.view(self.dtype)

    def read_all(self) -> Array:
        return self.read(0, self.size).reshape(self.shape)


class Header(NamedTuple):
    """The start of a new file."""

    data: bytes
    tensors: list[Tensor]  # each with its place in the file
    file_size: int


class Container(NamedTuple):
    """A kind of file."""

    suffix: str
    types: Callable[[], Collection[str]]  # the NumPy types that it can name
    read: Callable[[Path], tuple[list[Tensor], Metadata]]
    header: Callable[[Sequence[Tensor], Metadata], Header]
