"""Deals a vector's lanes out like cards, so that a sum of decoded bytes needs few shuffles.

A dealt vector has four quarters, and quarter r holds the elements 4i + r. Bytes are dealt by shifts
as they widen, since each 32-bit word has one byte for each quarter. A sum's first two levels then
add whole quarters. Only wider inputs cost shuffles to deal, so those must be the same for every
row, as in a matrix times a vector: they are dealt once for a tile.
"""

from fastops._backends.cpu import structs, vectors
from fastops._backends.cpu.rows.writer import RowWriter
from fastops._ir.program import Instruction, Port, Program
from fastops._ir.reductions import Phase, is_ordered
from fastops._ir.values import I32, U8, U16, U32, Lane

HANDS = 4


def _widens_bytes(step: Instruction) -> bool:
    return step.op == "convert" and step.args[0].lane.bits == 8 and step.lane in (I32, U32)


def _widens_pick(step: Instruction) -> bool:
    source = step.args[0] if step.op == "convert" else None
    return source is not None and (source.op, source.lane, step.lane) == ("pick", U16, U32)


def dealt_steps(
    program: Program, phases: list[Phase], cached: frozenset[int], lanes: int
) -> frozenset[int]:
    """The names of the steps to compute on dealt vectors. There are none if that would not pay."""
    phase, *later = phases
    if any(other.each for other in later) or not any(is_ordered(x.lane) for x in phase.reductions):
        return frozenset()
    shared = structs.shared_steps(program.ports, phase.each, phase.each, lanes)
    dealt: set[int] = set()
    in_order: dict[int, Lane] = {}  # the values that are read or decoded for each element
    for step in phase.each:
        if step.name in shared:
            continue
        sources = [in_order[x.name] for x in step.args if x.name in in_order]
        if (
            step.op == "input"
            and step.attr in cached
            and program.ports[step.attr] == Port(step.lane)
        ) or _widens_pick(step):
            dealt.add(step.name)
        elif any(x.name in dealt for x in step.args) or (sources and _widens_bytes(step)):
            if not structs.is_lanewise(step) or any(lane.size > 1 for lane in sources):
                return frozenset()
            dealt.add(step.name)
        elif step.branch:
            return frozenset()
        elif sources or step.op in ("input", "field"):
            in_order[step.name] = step.lane
    return frozenset(dealt)


def deal(out: RowWriter, lane: Lane, x: str, count: int) -> str:
    """Deal `x`, which has `count` values, each shared by a run of lanes."""
    elements = (i for hand in range(HANDS) for i in range(hand, out.lanes, HANDS))
    return out.shuffle(out.vector(lane, count), x, (i * count // out.lanes for i in elements))


def _widened(out: RowWriter, x: str, signed: bool) -> str:
    """Widen a vector of bytes in their natural order to a dealt vector of 32-bit integers."""
    count = out.lanes // HANDS
    vector, quarters = out.vector(U32, count), []
    words = out.let(f"bitcast <{out.lanes} x i8> {x} to {vector}")
    for hand in range(HANDS):
        top = out.let(f"shl {vector} {words}, {out.constant(U32, 24 - 8 * hand, count)}")
        shift = "ashr" if signed else "lshr"
        quarters.append(out.let(f"{shift} {vector} {top}, {out.constant(U32, 24, count)}"))
    return vectors.join(out, U32, count, quarters)


def _picked(out: RowWriter, pick: Instruction) -> str:
    """A look-up of 16-bit entries, as dealt 32-bit integers.

    The look-up is made again with each 16 indexes reordered, so that the entries of the first two
    hands come in pairs in one register, and those of the last two in another.
    """
    index, count = pick.args[0], out.lanes // HANDS
    in_order = out.compact(index)
    paired = [first + i for first in (0, 2) for i in (0, 1, 4, 5, 8, 9, 12, 13)]
    order = (run + i for run in range(0, out.lanes, 16) for i in paired)
    out.define(index, out.shuffle(out.vector(U8), out.get(index), order))
    entries, _ = structs.pick(out, pick)
    out.define(index, *in_order)
    vector, quarters = out.vector(U32, count), []
    for first in (0, 8):
        own = (run + first + i for run in range(0, out.lanes, 16) for i in range(8))
        pairs = out.shuffle(out.vector(U16), entries, own)
        words = out.let(f"bitcast {out.vector(U16, 2 * count)} {pairs} to {vector}")
        quarters.append(out.let(f"and {vector} {words}, {out.constant(U32, 0xFFFF, count)}"))
        quarters.append(out.let(f"lshr {vector} {words}, {out.constant(U32, 16, count)}"))
    return vectors.join(out, U32, count, quarters)


def compute(out: RowWriter, steps: list[Instruction], dealt: frozenset[int]) -> None:
    """Write the steps. The inputs among the `dealt` steps must have been dealt already."""
    for step in steps:
        plain = [x for x in step.args if x.op != "const" and x.name not in dealt]
        if step.name not in dealt or not plain:
            out.run([step])
        elif _widens_pick(step):
            out.define(step, _picked(out, step.args[0]))
        elif _widens_bytes(step):
            (source,) = plain
            out.define(step, _widened(out, out.get(source), source.lane.kind == "i"))
        else:
            in_order = [out.compact(x) for x in plain]
            for x, (name, count) in zip(plain, in_order, strict=True):
                if count > 1:
                    out.define(x, deal(out, x.lane, name, count))
            out.run([step])
            for x, (name, count) in zip(plain, in_order, strict=True):
                out.define(x, name, count)


def sums_of_four(out: RowWriter, lane: Lane, x: str) -> str:
    """The sum of each four neighbouring elements of a dealt vector, in their order."""
    count = out.lanes // HANDS
    vector = out.vector(lane, count)
    a, b, c, d = (
        out.shuffle(out.vector(lane), x, range(first, first + count))
        for first in range(0, out.lanes, count)
    )
    left, right = out.let(f"fadd {vector} {a}, {b}"), out.let(f"fadd {vector} {c}, {d}")
    # The sums go through memory. Otherwise LLVM would delay the additions, and spill their terms.
    place, sums = out.variable(vector), out.let(f"fadd {vector} {left}, {right}")
    out.do(f"store volatile {vector} {sums}, ptr {place}")
    return out.take(vector, place)
