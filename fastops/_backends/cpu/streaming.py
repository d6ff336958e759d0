"""Non-temporal stores, in forms that LLVM keeps. It silently drops the hint from other forms."""

from fastops._backends.cpu.emit import Writer
from fastops._backends.cpu.runtime.records import CACHE_LINE
from fastops._ir.program import Program
from fastops._ir.values import F32, Lane

NUMPY_ALIGNMENT = 16  # stores of this size still fill whole lines, if they come in order


def alignment_of(program: Program) -> int:
    """What an output's address must be a multiple of, to be written past the caches.

    The driver reaches a cache line by skipping lanes, which it cannot do within a block. So a
    decoder, which mostly writes, takes NumPy's arrays as they are aligned.
    """
    *read, written = (port.lane.size / port.group for port in program.ports)
    decodes = program.group > 1 and len(read) == program.inputs and written > max(sum(read), 1)
    return NUMPY_ALIGNMENT if decodes else CACHE_LINE


def store(out: Writer, lane: Lane, count: int, value: str, address: str, alignment: int) -> None:
    """Write a vector past the caches. A vector shorter than `alignment` is aligned to its size."""
    vector, size = out.vector(lane, count), count * lane.size
    if size >= F32.size:
        # The value becomes floats behind a fence. Otherwise LLVM would store 16-bit lanes as
        # `half`, which Sapphire Rapids cannot stream.
        words = size // F32.size
        value = out.let(f"bitcast {vector} {value} to {out.vector(F32, words)}")
        lane, count, vector = F32, words, out.vector(F32, words)
        value = out.intrinsic("arithmetic.fence", F32, value, count=count)
    # LLVM would store a register that is not aligned as scalars, or through the caches.
    step = count if alignment == CACHE_LINE else min(count, alignment // lane.size)
    for first in range(0, count, step):
        piece = f"{out.vector(lane, step)} {out.shuffle(vector, value, range(first, first + step))}"
        place = out.let(f"getelementptr i8, ptr {address}, i64 {first * lane.size}")
        # Without `volatile`, LLVM merges this with the plain store of the other branch.
        out.do(
            f"store volatile {piece}, ptr {place}, align {min(size, alignment)}, !nontemporal !0"
        )
