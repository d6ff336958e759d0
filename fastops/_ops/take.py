"""The typing rule of `take`, and the check of its indices.

A kernel cannot raise, so it clamps the indices. On the host, a pass that checks them comes first,
unless the table covers every value of their type.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from fastops import _settings
from fastops._backends import registry
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import run
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsIndexError, FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import INT64, UINT64, Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.values import I32, I64, U64
from fastops._ops.ufunc import Ufunc
from fastops._trace.derived import ShapeOf, reduced
from fastops._trace.promotion import Operand
from fastops._trace.tables import entries, length_of
from fastops._trace.trace import Scalar, Trace, Traced, combine

_MAX_LENGTH = 2**31 - 1


def _farthest(table: Traced, given: Operand) -> tuple[Traced, Traced]:
    """The index that needs the longest table, and the table's length.

    Signed indices are put in that order by the zigzag code: 0, -1, 1, -2 and so on.
    """
    indices = given.as_array() if isinstance(given, Scalar) else given
    code = indices.value.to(I32) if indices.format.bits == 1 else indices.value
    if indices.format.signed:
        code = (code << 1) ^ (code >> (code.lane.bits - 1))
    code, axes = code.view(code.lane.unsigned), dict.fromkeys(range(indices.ndim))
    farthest = reduced(indices, "max", code, axes, False, UINT64, lambda x, _: x.to(U64))
    if indices.format.signed:
        zigzag = farthest.value
        farthest = combine(INT64, ((zigzag >> 1) ^ -(zigzag & 1)).view(I64), farthest)
    return farthest, combine(UINT64, length_of(table), farthest)


FARTHEST = Elementwise("farthest index", _farthest, 2).registered()


def check_farthest(index: Any, length: Any) -> None:
    """Raise if an index is out of range. The arguments are the results of `FARTHEST`."""
    if not -int(length) <= int(index) < int(length):
        raise FastopsIndexError(
            f"index {index} is out of range for a table of length {length}; clip the indices, or"
            " use a longer table"
        )


def needs_check(table: Shape, dtype: Any, indices: Shape) -> bool:
    """Whether indices of this type and shape could be out of range for a table of that shape."""
    (length,), format = table, format_of(dtype)
    if length > _MAX_LENGTH:
        raise FastopsValueError(f"a table has at most {_MAX_LENGTH} entries, not {length}")
    if 0 in indices:
        return False
    if length == 0:
        raise FastopsIndexError("the table is empty, so every index is out of range")
    return not (format.bits < 32 and length > format.max)


class _IndexCheck(Elementwise):
    """Checks the indices of a `take`, as an operation on the same arguments as that call."""

    def __init__(self, table: Traced, indices: Traced) -> None:
        super().__init__("take", _farthest)
        self._table, self._indices = table, indices

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        trace.derived += self._indices.trace.derived
        return _farthest(self._table, replace(self._indices, trace=trace))

    def __call__(self, numbers: Arguments) -> None:
        if any(operands.on_device(x) or isinstance(x, operands.Spec) for x in numbers):
            return
        request = Request(self, tuple(numbers), (), None, registry.HOST, _settings.current())
        found = run(request)
        with naming("take"):
            check_farthest(*found)

    def if_needed(self, shape_of: ShapeOf) -> Self | None:
        table, indices = shape_of(self._table.extent), shape_of(self._indices.extent)
        return self if needs_check(table, self._indices.dtype, indices) else None


def _take(given: Sequence[Operand], dtype: Format | None, checks: bool = True) -> Traced:
    table, indices = (x.as_array() if isinstance(x, Scalar) else x for x in given)
    if table.ndim != 1:
        raise FastopsValueError(f"the table must have one axis, not {table.ndim}; ravel it")
    if indices.format.is_float:
        raise FastopsTypeError(f"indices must be integers, not {indices.format}; cast them")
    if checks:
        check = _IndexCheck(table, indices).if_needed
        table.trace.shape_checks.append((table.trace.current, check))
    return combine(table.format, entries(table, indices), indices)


class Take(Ufunc):
    """A look-up. The result has the second operand's shape, and the first operand is read whole."""


TAKE = Take("take", _take, 2)
# For indices that are in range by construction, which spares the pass that would check them.
TAKE_UNCHECKED = Take("take_unchecked", partial(_take, checks=False), 2)
