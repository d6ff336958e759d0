"""Arrays that a trace unpacks from codes, or packs into them: block formats and narrow integers.

Several elements share each byte or struct of such codes, so a loop that reads or writes them must
run along one particular axis. Like any derived array, one is stored only if its loop cannot be
merged with its neighbours'.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fastops._formats.scalars import Format
from fastops._ir.folds import array
from fastops._ir.loop import Shape
from fastops._ir.program import Port, Program, inputs_of, read
from fastops._ir.values import F32, Value, with_loose
from fastops._lowering.memory import store
from fastops._trace.derived import ShapeOf, depth_of, read_derived, reshaped, stored_bits
from fastops._trace.trace import Derived, Source, Traced, plain_axes


@dataclass(frozen=True, eq=False)
class Coded(Derived):
    """An array that is packed or unpacked. Its codes run along `axis`, which is negative, and
    `shape_from` gives its shape from that of `extent`.
    """

    depth: int
    axis: int
    shape_from: Callable[[Shape], Shape]
    # Each program keeps its compiled kernels, so it is made only once.
    programs: dict[Any, Program] = field(default_factory=dict, kw_only=True)

    def shape(self, shape_of: ShapeOf) -> Shape:
        return self.shape_from(shape_of(self.extent))


@dataclass(frozen=True, eq=False)
class Unpacked(Coded):
    """A decoded array. `value` has an element's bits, and reads codes that several lanes share.

    `loose` is a cheaper form of the element that may differ in which NaN it is. Arithmetic on a
    float32 array reads it through a port of floats, and such a port gets `loose`, not `value`.
    """

    loose: Value


class Term(NamedTuple):
    """A value for each element that is packed."""

    value: Value
    # Whether lanes past the end of a row must hold zero, as they join the row's last block.
    needs_zeros: bool = True
    # Whether the value only converts an array in memory, so that zeros read from there stay zero.
    keeps_zeros: bool = False


class Packer(NamedTuple):
    """A loop along `axis` of the terms, in which each lane holds `span` elements.

    `encode` takes, for each term, its values in one lane, and gives a value for each of `ports`.
    A packer that is `flat` has one output, which holds all the rows end to end.
    """

    terms: tuple[Term, ...]
    axis: int
    span: int
    block: int  # the elements that are encoded together
    ports: tuple[Port, ...]
    encode: Callable[[list[list[Value]]], Sequence[Value]]
    flat: bool = False


@dataclass(frozen=True, eq=False)
class Packed(Coded):
    """One of the `outputs` of a packer. `value` only bundles the terms."""

    packer: Packer
    outputs: list[Packed]


class Output(NamedTuple):
    """An array to pack into or unpack to: see `Coded`."""

    format: Format
    shape_from: Callable[[Shape], Shape]
    axis: int = -1


def _read(x: Traced, origin: Coded, ndim: int) -> Traced:
    """Read a coded array. The unused bits of its narrow floats are zero already, so they are not
    cleared. A result that only reads the array can then be the stored array itself.
    """
    traced = read_derived(x, origin, ndim)
    if not origin.format.is_float:
        return traced
    return replace(traced, value=stored_bits(origin, ndim).view(traced.value.lane))


def packed(x: Traced, packer: Packer, outputs: Sequence[Output]) -> list[Traced]:
    """The arrays that a packer makes of terms which have the shape of `x`."""
    bundle, arrays = array([term.value for term in packer.terms]), list[Packed]()
    for format, shape_from, axis in outputs:
        common = x.trace.current, format, bundle, x.extent, depth_of(bundle)
        arrays.append(Packed(*common, axis, shape_from, packer, arrays))
    return [_read(x, origin, 1 if packer.flat else x.ndim) for origin in arrays]


def _origin_in_memory(x: Traced) -> Any:
    """An operand, or a derived array, that has the elements of `x`."""
    if x.origin is not None:
        return x.origin
    bits = store(x.value, x.format)
    if bits.op != "input" or bits.attr[0].axes != plain_axes(x.ndim):
        bits = reshaped(x, [(x.extent, axis) for axis in range(x.ndim)]).value
    ((source, _),) = inputs_of(bits)
    return source.origin


def unpacked(
    parts: Sequence[Traced],
    ports: Sequence[Port],
    decode: Callable[[list[Value]], Value],
    output: Output,
) -> Traced:
    """What `decode` makes of the parts, which are read through these ports along the output's axis.

    The output's shape follows from that of the first part. A part with no axes is one number.
    """
    (data, *_), (format, shape_from, axis) = parts, output
    axes = plain_axes(data.ndim)
    codes = [
        read(port, Source(_origin_in_memory(x), axes)) if x.ndim else store(x.value, x.format)
        for x, port in zip(parts, ports, strict=True)
    ]
    element = decode(codes)
    bits = store(element, format)
    common = data.trace.current, format, bits, data.extent, depth_of(bits)
    origin = Unpacked(*common, axis, shape_from, element.loose)
    x = _read(data, origin, data.ndim)
    if element.lane != F32:
        return x
    loose = read(Port(F32), Source(origin, plain_axes(data.ndim)))
    return replace(x, value=with_loose(x.value, loose))
