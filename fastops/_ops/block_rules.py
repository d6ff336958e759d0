"""The rules that encode and decode blocks of traced arrays, so that they fuse with other steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastops._errors import FastopsAxisError, FastopsTypeError, FastopsValueError
from fastops._formats.blocks import BLOCK_FORMATS
from fastops._formats.scalars import FLOAT32, Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.program import Port
from fastops._ir.values import U32, Value
from fastops._lowering.blocks import codec_of
from fastops._lowering.blocks.codec import Codec, Part, Task
from fastops._lowering.blocks.elements import as_float32, as_weight, widened
from fastops._lowering.floats import decode, encode
from fastops._lowering.memory import store, stored_lane
from fastops._lowering.rounding import NEAREST, Rounding
from fastops._ops.importance import checked_importance, rule_with_importance
from fastops._ops.rounding import rounding_of
from fastops._ops.tensor_scale import given_tensor_scale, tensor_scale_of
from fastops._settings import one_of
from fastops._trace.coded import Output, Packer, Term, packed, unpacked
from fastops._trace.trace import Scalar, Traced, combine


def codec_named(name: Any) -> Codec:
    return codec_of(one_of("format", name, tuple(BLOCK_FORMATS)))


def block_axis(axis: Any, ndim: int) -> int:
    """The axis that blocks run along, counted from the last as -1."""
    if not ndim:
        raise FastopsValueError(
            "a 0-d array has no axis for blocks to run along; reshape it to (1,)"
        )
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        raise FastopsTypeError(f"axis must be an integer, not {axis!r}")
    if not -ndim <= axis < ndim:
        raise FastopsAxisError(f"axis {axis} is out of range for an array with {ndim} axes")
    return int(axis) % ndim - ndim


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    lengths = list(shape)
    lengths[axis] = length
    return tuple(lengths)


def parts_along(codec: Codec, shape: Shape, axis: int) -> list[Part]:
    """The arrays that stand for one of `shape`, in blocks along an axis."""
    return [
        Part(dtype, _with_length(shape, axis, row[0]) if row else ())
        for dtype, row in codec.parts((shape[axis],))
    ]


class Form(NamedTuple):
    """What the data's shape does not tell about a `BlockQuantized`. It holds no lengths, so that
    one launch serves all shapes.
    """

    format: str
    axis: int
    odd: bool  # whether that axis has an odd length

    def decoded_shape(self, data: Shape) -> Shape:
        length = codec_of(self.format).row_length(data[self.axis], self.odd)
        return _with_length(data, self.axis, length)


def _as_array(x: Traced | Scalar) -> Traced:
    return x.as_array() if isinstance(x, Scalar) else x


class _Encoder:
    """Checks the arguments of `quantize_blocks`, and finds what each lane needs to encode."""

    def __init__(self, operands: Sequence[Any], options: Sequence[Any]) -> None:
        (x, importance, tensor_scale, seed), (name, rule, axis, mode) = operands, options
        self.x = x = _as_array(x)
        self.codec = codec = codec_named(name)
        self.axis = block_axis(axis, x.ndim)
        self._rule = one_of("scale_rule", rule, codec.rules)
        self._rounding = rounding_of(mode, NEAREST, x, seed)
        if self._rounding.mode != NEAREST.mode and not codec.takes_rounding:
            raise FastopsValueError(
                f"{name} has a rounding of its own, and cannot take {mode!r}; leave out rounding,"
                ' or use an MX format or "nvfp4"'
            )
        # Which NaN an element is does not matter, since any NaN spoils its whole block.
        elements = (widened if codec.span == 1 else as_float32)(x.value, x.format).loose
        self._terms = {"x": Term(elements, keeps_zeros=x.origin is not None)}
        if importance is not None:
            self._add_importance(checked_importance(importance, x, self.axis))
        self.tensor_scale = self._tensor_scale(tensor_scale)
        if self.tensor_scale is not None:
            self._terms["tensor_scale"] = Term(self.tensor_scale.value, needs_zeros=False)
        if self._rounding.mode == "stochastic":
            self._terms["noise"] = Term(self._rounding.noise, needs_zeros=False)

    def _add_importance(self, importance: Traced) -> None:
        self._rule = rule_with_importance(self._rule, "floor")
        along = importance.spread(self.x, dict.fromkeys(range(-importance.ndim, 0), (self.axis, 1)))
        weight = as_weight(as_float32(along.value, along.format))
        self._terms["importance"] = Term(weight, keeps_zeros=importance.origin is not None)

    def _tensor_scale(self, given: Traced | Scalar | None) -> Traced | None:
        if self.codec.has_tensor_scale:
            return (
                tensor_scale_of(self.x) if given is None else given_tensor_scale(_as_array(given))
            )
        if given is not None:
            name = self.codec.format.name
            raise FastopsValueError(f"{name} has no tensor scale; leave out tensor_scale")
        return None

    def _task(self, values: list[list[Value]]) -> Task:
        named = dict(zip(self._terms, values, strict=True))
        rounding = Rounding(self._rounding.mode, *named.get("noise", []))
        return Task(
            named["x"],
            named.get("importance"),
            self._rule,
            rounding,
            *named.get("tensor_scale", []),
        )

    def _packer(self, ports: Sequence[Port], encode: Callable[[Task], list[Value]]) -> Packer:
        span, block = self.codec.span, self.codec.format.block
        terms = tuple(self._terms.values())
        return Packer(terms, self.axis, span, block, tuple(ports), lambda x: encode(self._task(x)))

    def _part_shape(self, part: int, shape: Shape) -> Shape:
        return parts_along(self.codec, shape, self.axis)[part].shape

    def parts(self) -> list[Traced]:
        """The data, and the scales and the tensor scale if the format has them."""
        codec = self.codec
        outputs = [
            Output(format_of(part.dtype), partial(self._part_shape, i), self.axis)
            for i, part in enumerate(codec.parts((0,))[:2])
        ]
        parts = packed(self.x, self._packer(codec.ports(codec.span)[:2], codec.encode), outputs)
        return parts if self.tensor_scale is None else [*parts, self.tensor_scale]

    def round_trip(self) -> Traced:
        codec, target = self.codec, self.x.format
        if codec.span > 1:  # a lane encodes a sub-block but decodes an element, so codes are stored
            return _decoded(self.parts(), Form(codec.format.name, self.axis, False), target)

        def through_registers(task: Task) -> list[Value]:
            parts = codec.encode(task)
            if task.tensor_scale is not None:
                parts.append(task.tensor_scale.view(U32))
            return [store(codec.decode(parts, target), target)]

        packer = self._packer([Port(stored_lane(target))], through_registers)
        return packed(self.x, packer, [Output(target, tuple, self.axis)])[0]


def _decoded(parts: Sequence[Traced], form: Form, target: Format) -> Traced:
    codec, output = codec_of(form.format), Output(target, form.decoded_shape, form.axis)
    return unpacked(parts, codec.ports(), lambda codes: codec.decode(codes, target), output)


def quantize_rule(*arguments: Any) -> tuple[Traced, ...]:
    """Takes x, importance, tensor_scale and seed, and then format, rule, axis and rounding."""
    return tuple(_Encoder(arguments[:4], arguments[4:]).parts())


def round_trip_rule(*arguments: Any) -> Traced:
    """Takes what `quantize_rule` takes."""
    encoder = _Encoder(arguments[:4], arguments[4:])
    if not encoder.x.format.is_float:
        raise FastopsTypeError(f"x must be of a float type, not {encoder.x.format}")
    result = encoder.round_trip()
    format = result.format
    if format.max_exponent >= FLOAT32.max_exponent:
        return result
    # The level nearest to a large element may lie just beyond the range of the element's type, such
    # as float16's 65,504, so the result saturates.
    return combine(format, encode(decode(result.value, format), format, saturate=True), result)


def dequantize_rule(*arguments: Any) -> Traced:
    """Takes the stored arrays, and then the fields of a `Form` and the dtype."""
    *parts, name, axis, odd, dtype = arguments
    target = format_of(dtype)
    if not target.is_float:
        raise FastopsTypeError(f"dtype must be a float type, not {target}")
    return _decoded(parts, Form(name, axis, odd), target)
