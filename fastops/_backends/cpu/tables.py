"""Writes look-ups in a table port, or in a constant table, as LLVM IR."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from fastops._backends.cpu import target, vectors
from fastops._ir.program import Instruction
from fastops._ir.values import I32, MASK, U8, Lane

if TYPE_CHECKING:
    from fastops._backends.cpu.emit import Writer


def look_up(out: Writer, step: Instruction) -> tuple[str, int]:
    table, index = map(out.get, step.args)
    if step.args[1].op == "const":
        return _broadcast(out, step.lane, table, step.args[1].attr), out.lanes
    if step.args[1].lane == U8:
        if out.lanes >= 32:
            return _in_registers(out, table, index), out.lanes
        index = out.let(f"zext {out.vector(U8)} {index} to {out.vector(I32)}")
    return _from_memory(out, step.lane, table, index), out.lanes


def constant_entry(out: Writer, step: Instruction) -> tuple[str, int]:
    """Neighbouring lanes that are known to have one index share a load."""
    table, text = f"@table{zlib.crc32(step.attr)}", "\\" + step.attr.hex("\\")
    out.declarations[f'{table} = private constant [{len(step.attr)} x i8] c"{text}", align 4'] = (
        None
    )
    (index, count), lanes = out.compact(step.args[0]), out.lanes
    out.lanes = count
    found = _from_memory(out, step.lane, table, index)
    out.lanes = lanes
    return found, count


def _from_memory(out: Writer, lane: Lane, table: str, index: str) -> str:
    if target.has("avx512f") and lane.bits >= 32:
        return _gather(out, lane, table, index)
    return _one_by_one(out, lane, table, index)


def _broadcast(out: Writer, lane: Lane, table: str, index: int) -> str:
    """All lanes read one entry, which takes a single load."""
    place = out.let(f"getelementptr i{lane.bits}, ptr {table}, i32 {index}")
    entry = out.let(f"load {out.vector(lane, 1)}, ptr {place}, align 1")
    return out.shuffle(out.vector(lane, 1), entry, [0] * out.lanes)


def _gather(out: Writer, lane: Lane, table: str, index: str) -> str:
    vector, pointers, mask = out.vector(lane), f"<{out.lanes} x ptr>", out.vector(MASK)
    places = out.let(f"getelementptr i{lane.bits}, ptr {table}, {out.vector(I32)} {index}")
    callee = f"{vector} @llvm.masked.gather.v{out.lanes}i{lane.bits}.v{out.lanes}p0"
    out.declarations[f"declare {callee}({pointers}, i32, {mask}, {vector})"] = None
    every = f"{mask} {out.constant(MASK, 1)}"
    return out.let(f"call {callee}({pointers} {places}, i32 1, {every}, {vector} poison)")


def _one_by_one(out: Writer, lane: Lane, table: str, index: str) -> str:
    """The indices go through the stack, since a load is cheaper than taking a lane from a vector.

    The loads are volatile, or LLVM would turn them back into extractions from the vector.
    """
    vector, scalar, stack = out.vector(lane), f"i{lane.bits}", f"%indices{len(out.lines)}"
    out.lines.insert(1, f"  {stack} = alloca {out.vector(I32)}, align 32")
    out.do(f"store {out.vector(I32)} {index}, ptr {stack}, align 32")
    found = "poison"
    for i in range(out.lanes):
        number = out.let(
            f"load volatile i32, ptr {out.let(f'getelementptr i32, ptr {stack}, i32 {i}')}"
        )
        place = out.let(f"getelementptr {scalar}, ptr {table}, i32 {number}")
        entry = out.let(f"load {scalar}, ptr {place}, align 1")
        found = out.let(f"insertelement {vector} {found}, {scalar} {entry}, i32 {i}")
    return found


def _in_registers(out: Writer, table: str, index: str) -> str:
    """Look bytes up in a table of 256, held in registers as several parts.

    An index's low bits select an entry in each part, and its high bits choose among the parts.
    """
    vector = out.vector(U8)

    def part(first: int, count: int) -> str:
        place = out.let(f"getelementptr i8, ptr {table}, i32 {first}")
        piece = out.let(f"load {out.vector(U8, count)}, ptr {place}, align 1")
        return out.shuffle(out.vector(U8, count), piece, (i % count for i in range(out.lanes)))

    if target.has("avx512vbmi") and out.lanes >= 64:
        size, intrinsic, count = 64, "llvm.x86.avx512.permvar.qi.512", 64
    else:
        size, intrinsic, count = 16, "llvm.x86.avx2.pshuf.b", 32
    low = out.let(f"and {vector} {index}, {out.constant(U8, size - 1)}")
    found = [
        vectors.by_register(out, intrinsic, (U8, U8), count, part(first, size), low)
        for first in range(0, 256, size)
    ]
    while len(found) > 1:
        bit = out.let(f"and {vector} {index}, {out.constant(U8, 256 // len(found))}")
        upper = out.let(f"icmp ne {vector} {bit}, zeroinitializer")
        found = [out.select(U8, upper, b, a) for a, b in zip(found[::2], found[1::2], strict=True)]
    return found[0]
