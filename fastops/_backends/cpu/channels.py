"""Loads one channel of interleaved input: each `step`th element, and no byte beyond the last."""

from fastops._backends.cpu import target, vectors
from fastops._backends.cpu.emit import Writer
from fastops._ir.program import Instruction, Listing
from fastops._ir.values import U8, U32, Lane


def _from_halves(out: Writer, lane: Lane, address: str, step: int) -> str:
    half, early = out.lanes // 2 * step, step - 1
    starts = 0, (half - early) * lane.size
    low, high = (vectors.load(out, lane, half, address, [start]) for start in starts)
    indexes = [*range(0, half, step), *range(half + early, 2 * half, step)]
    return vectors.mix(out, lane, half, low, high, indexes)


def _through_words(out: Writer, address: str, step: int) -> str:
    """Load bytes by shuffling each into a 32-bit lane, and then narrowing the lanes.

    LLVM drops the narrowing where the program widens the bytes again.

    AVX2 shuffles bytes within the halves of a register, so each half loads its own four.
    """
    last_start, registers = (out.lanes - 1) * step + 1 - 16, []
    for first in range(0, out.lanes * step, 8 * step):
        middle = first + 4 * step  # Two halves that meet at `middle` become a single load.
        starts = [min(max(start, 0), last_start) for start in (middle - 16, middle)]
        places = [first + i * step - starts[i // 4] + i // 4 * 16 for i in range(8)]
        indexes = [index for place in places for index in (place, 32, 32, 32)]
        loaded = vectors.load(out, U8, 16, address, starts)
        registers.append(vectors.mix(out, U8, 32, loaded, "zeroinitializer", indexes))
    whole = vectors.join(out, U8, 32, registers)
    words = out.let(f"bitcast {out.vector(U8, 4 * out.lanes)} {whole} to {out.vector(U32)}")
    return out.let(f"trunc {out.vector(U32)} {words} to {out.vector(U8)}")


def load(out: Writer, listing: Listing, read: Instruction, address: str, step: int) -> None:
    """Define the input `read`."""
    readers = [x for x in listing.walk() if read.name in (arg.name for arg in x.args)]
    only_widened = bool(readers) and all(x.op == "convert" and x.lane.size >= 4 for x in readers)
    if only_widened and read.lane == U8 and target.register_bytes() == 32 and out.lanes >= 16:
        out.define(read, _through_words(out, address, step))
    else:
        out.define(read, _from_halves(out, read.lane, address, step))
