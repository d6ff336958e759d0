"""`pack` and `unpack`: types of 1, 2 and 4 bits, stored densely."""

import math
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View, dense
from fastops._dispatch.operands import Spec, shape_of
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Schedule
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import FORMATS, UINT8, Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.program import Port, Program, copy_of_bytes, read
from fastops._ir.values import U8
from fastops._lowering.memory import load, store
from fastops._ops.options import array_operand
from fastops._ops.public import described
from fastops._ops.signatures import Gives, converter
from fastops._settings import Backend
from fastops._trace.coded import Output, Packer, Term, packed, unpacked
from fastops._trace.derived import reshaped
from fastops._trace.trace import Scalar, Traced


def _packed_port(format: Format) -> Port:
    if format.bits not in (1, 2, 4):
        names = ", ".join(row.name for row in FORMATS.values() if row.bits in (1, 2, 4))
        raise FastopsTypeError(f"{format} has {format.bits} bits; these can be packed: {names}")
    return Port(U8, "packed", 8 // format.bits)


def _pack_rule(x: Traced | Scalar) -> Traced:
    x = x.as_array() if isinstance(x, Scalar) else x
    port = _packed_port(x.format)
    # Loading and storing has cleared whatever was in the unused bits.
    term = Term(store(x.value, x.format), keeps_zeros=x.origin is not None)
    packer = Packer((term,), -1, 1, port.group, (port,), lambda codes: codes[0], flat=True)
    output = Output(UINT8, lambda shape: (-(-math.prod(shape) // port.group),))
    return packed(x, packer, [output])[0]


def _unpacked_shape(spec: Spec, dtype: np.dtype[Any], data: Shape) -> Shape:
    """The one row that the data unpacks to, if it has the right type and size for `spec`."""
    count = math.prod(spec.shape)
    needed = -(-count // _packed_port(format_of(spec.dtype)).group)
    if format_of(dtype) is not UINT8:
        raise FastopsTypeError(f"data must be uint8, not {dtype}")
    if (size := math.prod(data)) != needed:
        raise FastopsValueError(
            f"data has {size} bytes, but shape {spec.shape} of {spec.dtype} takes {needed}"
        )
    return (count,)


def _unpack_rule(data: Traced | Scalar, spec: Spec) -> Traced:
    data, format = data.as_array() if isinstance(data, Scalar) else data, format_of(spec.dtype)
    output = Output(format, partial(_unpacked_shape, spec, data.dtype))
    row = data if data.ndim == 1 else reshaped(data, [-1])
    flat = unpacked([row], [_packed_port(format)], lambda codes: load(codes[0], format), output)
    return flat if len(spec.shape) == 1 else reshaped(flat, spec.shape)


@lru_cache(32)
def _unpacker(format: Format) -> Program:
    return Program("unpack", [(read(_packed_port(format), 0), Port(U8))])


def _flat(schedule: Schedule, view: View) -> View:
    """The bytes of an array as one row in C order. Any other layout is copied first."""
    if len(view.shape) == 1:
        return view
    if view.steps(0) != dense(view.dtype, view.shape).steps(0):
        copy = schedule.temporary(view.dtype, view.shape)
        schedule.map(copy_of_bytes(), view.shape, [view, copy])
        view = copy
    return view._replace(shape=(view.size,), strides=(1,))


class _Unpack(Elementwise):
    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return list(range(rank))

    def build(self, schedule: Schedule, options: Options) -> None:
        """Outside a fused function the result is written as one row, whatever its shape."""
        (spec,), data = options, schedule.array(0)
        row = _unpacked_shape(spec, data.dtype, data.shape)
        result = schedule.result(spec.dtype, spec.shape)
        views = [_flat(schedule, data), _flat(schedule, result)]
        schedule.map(_unpacker(format_of(spec.dtype)), row, views)


_PACK = Elementwise("pack", _pack_rule).registered()
_UNPACK = _Unpack("unpack", _unpack_rule).registered()


@Gives[np.uint8]()
@described()
def pack(x: Any, *, backend: Backend | None = None) -> Any:
    """The elements of `x` in C order as one row of uint8, the first in the low bits.

    x: An array of bool, or of a type of 1, 2 or 4 bits.
    """
    return call(_PACK, (array_operand(x),), (), None, backend)


@converter
@described()
def unpack(
    data: Any, dtype: Any, shape: int | Iterable[int], *, backend: Backend | None = None
) -> Any:
    """The array that `pack` made these bytes of.

    data: A row of uint8, or `bytes`.
    dtype: The type of the array that was packed.
    shape: Its shape.
    """
    if isinstance(data, bytes):
        data = np.frombuffer(data, np.uint8)
    with naming("unpack"):
        spec = Spec(shape_of(shape), format_of(dtype).dtype)
    return call(_UNPACK, (array_operand(data),), (spec,), None, backend)
