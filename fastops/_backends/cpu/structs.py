"""Writes the fields of structs, lane patterns and constant tables as LLVM vector IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from fastops._backends.cpu import target, vectors
from fastops._ir.folds import operations
from fastops._ir.primitives import LANEWISE
from fastops._ir.program import Instruction, Port, Program
from fastops._ir.structs import Pattern
from fastops._ir.values import F32, U8, U16, U32, Lane

if TYPE_CHECKING:
    from fastops._backends.cpu.emit import Writer


_SHARING_LANES = 16  # the shortest run of lanes with one scale


def slice_lanes() -> int:
    """The lanes of one slice, which fill eight registers of float32."""
    return 2 * target.register_bytes()


def _is_encoder(program: Program) -> bool:
    return program.ports[program.inputs].role == "struct"


def runs_in_slices(program: Program) -> bool:
    """Whether a program decodes structs, and no lane needs another, as `in_slices` requires."""
    outputs = program.ports[program.inputs :]
    reads_structs = any(port.role == "struct" for port in program.ports[: program.inputs])
    return reads_structs and program.block == 1 and not any(port.is_coded for port in outputs)


def _has_loop(program: Program) -> bool:
    return any(step.op == "fold" for step in program.listing(target.features()).instructions)


def chooses_lanes(program: Program) -> bool:
    """Whether this module's `shape_of_work`, and not the general one, suits the program."""
    return any(port.role == "struct" for port in program.ports) or _has_loop(program)


def shape_of_work(program: Program) -> tuple[int, int]:
    """The lanes of a program with structs or a loop, and its rough picoseconds a lane."""
    words = target.register_bytes() // 4
    # In a loop, two registers for each value hide the latency of a running sum. An encoder without
    # a loop gets one, since more would only spill.
    lanes = 2 * words if _has_loop(program) else words if _is_encoder(program) else slice_lanes()
    count = operations(program.listing(target.features()).instructions)
    return max(lanes, program.group), 170 * count // words


def _own_lanes(out: Writer, step: int) -> range:
    return range(out.first, out.first + out.lanes, step)


def _places(out: Writer, port: Port, offsets: Pattern, lanes: Sequence[int]) -> list[int]:
    return [(i // port.group) * port.lane.size + offsets.at(i % port.group) for i in lanes]


def _adjacent(places: Sequence[int], size: int) -> int:
    """The largest power of two for which each aligned run of that many places has no gaps."""
    count = 1
    while count < len(places) and all(
        places[i + count] == places[i] + count * size for i in range(0, len(places), 2 * count)
    ):
        count *= 2
    return count


def field(out: Writer, step: Instruction) -> tuple[str, int]:
    address, port = out.structs[step.args[0].name]
    if port.group == 1 and step.lane.size == 4 and port.lane.size % 16 == 0:
        return _transposed(out, step.lane, address, port.lane.size, step.attr.base), out.lanes
    places = _places(out, port, step.attr, _own_lanes(out, step.attr.run(port.group)))
    count = _adjacent(places, step.lane.size)
    return vectors.load(out, step.lane, count, address, places[::count]), len(places)


def _transposed(out: Writer, lane: Lane, address: str, size: int, offset: int) -> str:
    """A word of each lane's own struct. Four neighbouring words share their loads and shuffles."""
    lanes, (start, word) = out.lanes, divmod(offset // 4, 4)
    rows = [
        vectors.load(out, lane, 4, address, [i * size + 16 * start for i in range(first, lanes, 4)])
        for first in range(4)
    ]

    def within_quads(a: str, b: str, indexes: Sequence[int]) -> str:
        spread = [quad + i for quad in range(0, lanes, 4) for i in indexes]
        return vectors.mix(out, lane, lanes, a, b, spread)

    half, odd = word & 2, 2 * (word & 1)
    pairs = [
        within_quads(a, b, (half, lanes + half, half + 1, lanes + half + 1))
        for a, b in (rows[:2], rows[2:])
    ]
    return within_quads(pairs[0], pairs[1], (odd, odd + 1, lanes + odd, lanes + odd + 1))


def store(out: Writer, port: Port, struct: Instruction, address: str) -> None:
    for value, offsets in zip(struct.args, struct.attr, strict=True):
        lanes = [i for i in range(out.lanes) if not i & offsets.idle_bits(port.group)]
        places, x = _places(out, port, offsets, lanes), out.get(value)
        count = _adjacent(places, value.lane.size)
        for first in range(0, len(lanes), count):
            piece = out.shuffle(out.vector(value.lane), x, lanes[first : first + count])
            place = vectors.at(out, address, places[first])
            out.do(f"store {out.vector(value.lane, count)} {piece}, ptr {place}, align 1")


def by_lane(out: Writer, step: Instruction) -> tuple[str, int]:
    numbers = [step.attr.at(i) for i in _own_lanes(out, step.attr.run(out.lanes))]
    return vectors.constants(out, step.lane, numbers), len(numbers)


def exchange(out: Writer, step: Instruction) -> tuple[str, int]:
    partners = (i ^ step.attr for i in range(out.lanes))
    return out.shuffle(out.vector(step.lane), out.get(step.args[0]), partners), out.lanes


def _avx2(out: Writer, name: str, source: Lane, result: Lane, a: str, b: str) -> str:
    """An AVX2 instruction on two whole registers, which works on each 16-byte half separately."""
    operand = out.vector(source, 32 // source.size)
    callee = f"{out.vector(result, 32 // result.size)} @llvm.x86.avx2.{name}"
    out.declarations[f"declare {callee}({operand}, {operand})"] = None
    return out.let(f"call {callee}({operand} {a}, {operand} {b})")


def _plane(out: Writer, registers: Sequence[str], byte: int) -> str:
    """One byte of each word of up to four registers, in one register."""
    steps = [("packusdw", U32, U16, 16 * (byte // 2)), ("packuswb", U16, U8, 8 * (byte % 2))]
    for name, wide, narrow, shift in steps:
        count = 32 // wide.size
        vector, mask = out.vector(wide, count), out.constant(wide, (1 << narrow.bits) - 1, count)
        moved = (
            out.let(f"lshr {vector} {x}, {out.constant(wide, shift, count)}") for x in registers
        )
        kept = [out.let(f"and {vector} {x}, {mask}") for x in moved]
        pairs = zip(kept[::2], kept[1::2] or kept, strict=True)
        registers = [_avx2(out, name, wide, narrow, *pair) for pair in pairs]
    return registers[0]


def pick(out: Writer, step: Instruction) -> tuple[str, int]:
    """AVX2 looks up 16 bytes in a table of 16, in each half of a register.

    So each register takes two runs of 16 lanes, with a table each. Moves between halves are slow.
    """
    (index, *tables), span, size, lanes = step.args, step.attr, step.lane.size, out.lanes
    apart = 32 if span == 32 and lanes > 32 else 16
    if lanes == 16:  # both halves of the register take the one run
        apart = 0
    pairs = [(first, first + apart) for first in range(0, lanes, 16) if not first & apart]
    found, planes = [], {}
    for pair in pairs:
        spans = tuple(first // span for first in pair)
        if spans not in planes:
            entries = [4 * own + i for own in spans for i in range(4)]
            registers = [
                out.shuffle(out.vector(U32, count), x, entries)
                for x, count in map(out.compact, tables)
            ]
            planes[spans] = [_plane(out, registers, byte) for byte in range(size)]
        own_lanes = (first + i for first in pair for i in range(16))
        indexes = out.shuffle(out.vector(U8), out.get(index), own_lanes)
        bytes_found = [_avx2(out, "pshuf.b", U8, U8, plane, indexes) for plane in planes[spans]]
        found += _woven(out, bytes_found)
    # Register k of a pair has the k-th 16 bytes of each of its two runs.
    halves = {
        first * size + 16 * k: 32 * (n * size + k) + 16 * half
        for n, pair in enumerate(pairs)
        for half, first in enumerate(pair)
        for k in range(size)
    }
    order = (start + i for _, start in sorted(halves.items()) for i in range(16))
    result = out.shuffle(out.vector(U8, 32 * len(found)), vectors.join(out, U8, 32, found), order)
    return out.let(
        f"bitcast {out.vector(U8, lanes * size)} {result} to {out.vector(step.lane)}"
    ), lanes


def _woven(out: Writer, planes: Sequence[str]) -> list[str]:
    """Interleave the bytes of 1, 2 or 4 registers, within their halves."""
    if len(planes) == 1:
        return list(planes)
    pairs = zip(_woven(out, planes[::2]), _woven(out, planes[1::2]), strict=True)
    masks = [
        [half + first + i + other for half in (0, 16) for i in range(8) for other in (0, 32)]
        for first in (0, 8)
    ]
    return [_fenced(out, vectors.mix(out, U8, 32, a, b, mask)) for a, b in pairs for mask in masks]


def _fenced(out: Writer, register: str) -> str:
    """Put a register behind a fence, so that LLVM cannot merge shuffles into a longer sequence."""
    floats = out.let(f"bitcast {out.vector(U8, 32)} {register} to {out.vector(F32, 8)}")
    floats = out.intrinsic("arithmetic.fence", F32, floats, count=8)
    return out.let(f"bitcast {out.vector(F32, 8)} {floats} to {out.vector(U8, 32)}")


def is_lanewise(step: Instruction) -> bool:
    return step.op in LANEWISE or step.op in ("convert", "view", "select")


def shared_steps(
    ports: Sequence[Port], inputs: Sequence[Instruction], steps: Sequence[Instruction], lanes: int
) -> dict[int, Instruction]:
    """By name, the structs and the steps that have one value for a long run of lanes."""
    shared = {}
    for step in (step for step in inputs if step.op == "input"):
        if ports[step.attr].role == "struct" or ports[step.attr].group >= _SHARING_LANES:
            shared[step.name] = step
    for step in steps:
        if step.op in ("field", "by_lane"):
            if step.attr.run(lanes) >= _SHARING_LANES:
                shared[step.name] = step
        elif is_lanewise(step) and all(x.op == "const" or x.name in shared for x in step.args):
            shared[step.name] = step
    return shared


def _on_the_stack(out: Writer, scales: Instruction) -> str:
    """Store scales on the stack, from where a broadcast takes one load instead of two shuffles."""
    (x, count), place = out.compact(scales), out.fresh("%scales")
    out.lines.insert(1, f"  {place} = alloca {out.vector(F32, count)}")
    out.do(f"store volatile {out.vector(F32, count)} {x}, ptr {place}")
    return place


def _from_the_stack(out: Writer, place: str, indexes: range) -> str:
    one = out.vector(F32, 1)
    loads = [f"load volatile {one}, ptr {vectors.at(out, place, 4 * i)}, align 4" for i in indexes]
    return vectors.join(out, F32, 1, list(map(out.let, loads)))


def in_slices(
    out: Writer,
    ports: Sequence[Port],
    inputs: Sequence[Instruction],
    instructions: Sequence[Instruction],
    load: Callable[[Instruction], None],
) -> Iterator[list[Instruction]]:
    """Set the writer to one slice of a long vector at a time, and yield what is left to compute.

    A whole vector would not fit the registers, and what spills waits behind streaming stores. What
    many lanes share, such as scales, is still computed once. `load` reads one of the `inputs` for
    the lanes that the writer is set to.
    """
    lanes, width = out.lanes, min(out.lanes, slice_lanes())
    shared = shared_steps(ports, inputs, instructions, lanes)
    for step in inputs:
        if step.name in shared:
            load(step)
    out.run(shared.values())
    kept = [step for step in shared.values() if step.name not in out.structs]
    whole = [out.compact(step) for step in kept]
    others = [step for step in instructions if step.name not in shared]
    factors = {x.name for step in others for x in step.args if x.lane == F32}
    places = {x.name: _on_the_stack(out, x) for x in kept if x.name in factors}
    out.lanes = width
    for out.first in range(0, lanes, width):
        for step, (x, count) in zip(kept, whole, strict=True):
            own = range(out.first * count // lanes, -(-(out.first + width) * count // lanes))
            if step.name in places:
                out.define(step, _from_the_stack(out, places[step.name], own), len(own))
            else:
                out.define(step, out.shuffle(out.vector(step.lane, count), x, own), len(own))
        for step in inputs:
            if step.name not in shared:
                load(step)
        yield others
    out.lanes, out.first = lanes, 0
