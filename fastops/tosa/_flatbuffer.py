"""Reads a flatbuffer that may be damaged. The Python library has no verifier, so this is one."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastops._errors import FastopsError, FastopsValueError


class MissingExtraError(FastopsError, ImportError):
    """An optional dependency is not installed."""


try:
    import flatbuffers
except ImportError as error:
    raise MissingExtraError(
        "tosa.load: the flatbuffers package is missing; install fastops with its `tosa` extra"
    ) from error

_NUMBERS = {
    "bool": flatbuffers.number_types.BoolFlags,
    "uint8": flatbuffers.number_types.Uint8Flags,
    "uint16": flatbuffers.number_types.Uint16Flags,
    "int32": flatbuffers.number_types.Int32Flags,
    "uint32": flatbuffers.number_types.Uint32Flags,
    "uint64": flatbuffers.number_types.Uint64Flags,
}


def _damaged(cause: str) -> FastopsValueError:
    return FastopsValueError(f"the file is truncated or damaged: {cause}")


@contextmanager
def _in_bounds() -> Iterator[None]:
    try:
        yield
    except (struct.error, TypeError):  # the library's errors for an offset too large or negative
        raise _damaged("an offset points outside it") from None


class Buffer:
    """The bytes of a file. Offsets may point at one item many times, so the total that may be read
    is limited to four times the file's size.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._allowance = 4 * len(data)
        self._strings: dict[int, str] = {}
        self._whole = flatbuffers.table.Table(data, 0)

    def _follow(self, position: int) -> int:
        with _in_bounds():
            return int(self._whole.Indirect(position))

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self._data):
            raise _damaged("an item runs past its end")
        self._allowance -= size
        if self._allowance < 0:
            raise _damaged("its offsets describe far more than it holds")
        return memoryview(self._data)[start : start + size]

    def table(self, position: int) -> Table:
        """The table that the offset at `position` points to. `vector` and `string` take their
        `position` in the same way.
        """
        with _in_bounds():
            table = flatbuffers.table.Table(self._data, self._follow(position))
            vtable = table.Pos - table.Get(_NUMBERS["int32"], table.Pos)
            self.span(table.Pos, table.Get(_NUMBERS["uint16"], vtable + 2))
        return Table(self, table)

    def vector(self, position: int, itemsize: int) -> tuple[int, memoryview]:
        start = self._follow(position) + 4
        length = int.from_bytes(self.span(start - 4, 4), "little")
        return start, self.span(start, length * itemsize)

    def string(self, position: int) -> str:
        # A writer may store each name once, however often it is used.
        start = self._follow(position)
        if start not in self._strings:
            first, text = self.vector(position, 1)
            if self.span(first + len(text), 1)[0]:
                raise _damaged("a name does not end where it should")
            try:
                self._strings[start] = str(text, "utf-8")
            except UnicodeDecodeError:
                raise _damaged("a name is not UTF-8") from None
        return self._strings[start]


class Table:
    """Fields are numbered from 0, in the schema's order. An absent vector or string is empty."""

    def __init__(self, buffer: Buffer, table: Any) -> None:
        self._buffer, self._table = buffer, table

    def _position(self, field: int) -> int:
        with _in_bounds():
            offset = self._table.Offset(4 + 2 * field)
        return int(offset and self._table.Pos + offset)

    def number(self, field: int, kind: str, default: int = 0) -> int:
        position = self._position(field)
        with _in_bounds():
            return int(self._table.Get(_NUMBERS[kind], position)) if position else default

    def table(self, field: int) -> Table | None:
        position = self._position(field)
        return self._buffer.table(position) if position else None

    def string(self, field: int) -> str:
        position = self._position(field)
        return self._buffer.string(position) if position else ""

    def _vector(self, field: int, itemsize: int) -> tuple[int, memoryview]:
        position = self._position(field)
        return self._buffer.vector(position, itemsize) if position else (0, memoryview(b""))

    def _offsets(self, field: int) -> range:
        start, items = self._vector(field, 4)
        return range(start, start + len(items), 4)

    def data(self, field: int) -> memoryview:
        return self._vector(field, 1)[1]

    def integers(self, field: int) -> tuple[int, ...]:
        return tuple(np.frombuffer(self._vector(field, 4)[1], "<i4").tolist())

    def tables(self, field: int) -> Iterator[Table]:
        return map(self._buffer.table, self._offsets(field))

    def strings(self, field: int) -> tuple[str, ...]:
        return tuple(map(self._buffer.string, self._offsets(field)))
