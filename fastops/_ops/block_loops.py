"""Adds to a schedule the loops that encode and decode blocks along the last axis of some views."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from fastops._dispatch.layout import View, dense
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsValueError
from fastops._formats.blocks import BLOCK_FORMATS
from fastops._formats.scalars import FLOAT32, UINT8, UINT64
from fastops._ir.loop import Shape
from fastops._ir.program import Program, copy_of_bytes
from fastops._lowering.blocks import codec_of, programs
from fastops._lowering.blocks.codec import PART_NAMES, Codec
from fastops._lowering.blocks.programs import Encoding
from fastops._lowering.rounding import Mode
from fastops._ops.importance import check_importance, check_importance_shape, rule_with_importance
from fastops._ops.options import noise_key
from fastops._ops.tensor_scale import choose_tensor_scale, copy_tensor_scale
from fastops._settings import one_of


def codec_named(name: Any) -> Codec:
    return codec_of(one_of("format", name, tuple(BLOCK_FORMATS)))


def _copied(schedule: Schedule, view: View, program: Program, dtype: np.dtype[Any]) -> View:
    copy = schedule.temporary(dtype, view.shape)
    schedule.map(program, view.shape, [view, copy])
    return copy


def _as_float32(schedule: Schedule, view: View) -> View:
    return _copied(schedule, view, programs.float32_copier(view.dtype), FLOAT32.dtype)


def _has_gaps(view: View) -> bool:
    return view.strides[-1] != view.dtype.itemsize


def _as_structs(view: View, size: int) -> View:
    """The view with one element for each run of `size` bytes along its last axis."""
    count = view.shape[-1] // (size // view.dtype.itemsize)
    return view._replace(shape=(*view.shape[:-1], count), strides=(*view.strides[:-1], size))


def add_loop(
    schedule: Schedule,
    program: Program,
    shape: Shape,
    sources: Mapping[str, View],
    outputs: Sequence[View],
) -> None:
    """Run a program of `_lowering.blocks.programs` over `shape` lanes."""
    views = [*(sources[name] for name in program.sources), *outputs]
    for i, port in enumerate(program.ports):
        if port.role == "struct":
            views[i] = _as_structs(views[i], port.lane.size)
    schedule.map(program, shape, views)


def stored_sources(schedule: Schedule, codec: Codec, parts: Sequence[View]) -> dict[str, View]:
    """The stored arrays by name. A kernel reads a struct whole, so its bytes must have no gaps."""
    sources = dict(zip(PART_NAMES, parts, strict=False))
    if codec.ports()[0].role == "struct" and _has_gaps(parts[0]):
        sources["data"] = _copied(schedule, parts[0], copy_of_bytes(), UINT8.dtype)
    return sources


def element_source(schedule: Schedule, x: View, span: int) -> View:
    """`x`, or a float32 copy if a lane cannot read `span` elements of it at once."""
    if span > 1 and (x.dtype not in programs.RUN_TYPES or _has_gaps(x)):
        return _as_float32(schedule, x)
    return x


def importance_source(schedule: Schedule, position: int, shape: Shape) -> View:
    """The call's argument at `position` as float32 weights for an array of `shape`."""
    importance = schedule.array(position)
    check_importance_shape(importance.shape, shape)
    schedule.checks.append(lambda args: check_importance(args[position]))
    return _as_float32(schedule, importance)


def lanes_of(shape: Shape, span: int) -> Shape:
    return (*shape[:-1], shape[-1] // span)


def add_decoding(schedule: Schedule, codec: Codec, parts: Sequence[View], result: View) -> None:
    program = programs.decoder(codec, result.dtype)
    add_loop(schedule, program, result.shape, stored_sources(schedule, codec, parts), [result])


class Encoder(NamedTuple):
    """A checked request to encode an array: what its program depends on, and what that reads."""

    encoding: Encoding
    shape: Shape
    sources: dict[str, View]

    def add_loop(self, schedule: Schedule, program: Program, outputs: Sequence[View]) -> None:
        lanes = lanes_of(self.shape, self.encoding.codec.span)
        add_loop(schedule, program, lanes, self.sources, outputs)

    def store(self, schedule: Schedule, parts: Sequence[View]) -> None:
        """Fill the data and the scales. Any tensor scale is filled already."""
        self.add_loop(schedule, programs.encoder(self.encoding), parts[:2])


def _rounding_mode(codec: Codec, rounding: Any) -> Mode:
    mode: Mode = "nearest_even" if rounding is None else rounding
    one_of("rounding", mode, get_args(Mode))
    if mode != "nearest_even" and not codec.takes_rounding:
        raise FastopsValueError(
            f"{codec.format.name} has a rounding of its own, and cannot take {mode!r}; leave out"
            ' rounding, or use an MX format or "nvfp4"'
        )
    return mode


def _noise_sources(schedule: Schedule, shape: Shape, seed_position: int) -> dict[str, View]:
    def key(args: Arguments) -> np.ndarray[Any, Any]:
        return np.array(noise_key(args[seed_position]), UINT64.dtype)

    # A counter's "bytes" are its numbers.
    index = dense(UINT8.dtype, shape)
    return {"index": index, "key": schedule.host_value(dense(UINT64.dtype, ()), key)}


def encoder_for(
    schedule: Schedule, codec: Codec, x: View, rule: Any, rounding: Any, tensor_scale: View | None
) -> Encoder:
    """Check the options of a call whose arguments are x, importance, tensor_scale and seed.

    `x` has its blocks along the last axis. `tensor_scale` is the array that receives the format's
    tensor scale, if it has one.
    """
    _, importance, given_scale, _ = schedule.arguments
    rule, mode = one_of("scale_rule", rule, codec.rules), _rounding_mode(codec, rounding)
    sources = {"x": element_source(schedule, x, codec.span)}
    if importance is not None:
        rule = rule_with_importance(rule, "floor")
        sources["importance"] = importance_source(schedule, 1, x.shape)
    if tensor_scale is not None:
        sources["tensor_scale"] = tensor_scale
        if given_scale is None:
            choose_tensor_scale(schedule, x, tensor_scale)
        else:
            copy_tensor_scale(schedule, 2, tensor_scale)
    elif given_scale is not None:
        raise FastopsValueError(f"{codec.format.name} has no tensor scale; leave out tensor_scale")
    if mode == "stochastic":
        sources |= _noise_sources(schedule, x.shape, seed_position=3)
    encoding = Encoding(codec, sources["x"].dtype, rule, importance is not None, mode)
    return Encoder(encoding, x.shape, sources)
