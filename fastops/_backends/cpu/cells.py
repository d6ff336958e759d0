"""Copy loops for arrays of small cells, such as pixels, whose elements lie in a fixed pattern.

Each loop has the signature in `movers`. A row is one cell: in order in the staging buffer, and at
the pattern's offsets in the array.
"""

import itertools
import math
from functools import lru_cache

from fastops._backends.cpu import jit, target
from fastops._backends.cpu.emit import Writer, shuffle_mask
from fastops._backends.cpu.movers import HEAD
from fastops._backends.cpu.vectors import at
from fastops._ir.loop import Shape
from fastops._ir.values import Lane

MAX_ELEMENTS = 128  # the most elements in a cell, since its copy is unrolled
_NEAR_BYTES = 64  # cells up to this far apart are read several at a time
_MAX_VECTORS = 16  # the most vectors that one step of a shuffling loop fills


def offsets_of(shape: Shape, strides: Shape) -> Shape:
    """Where the elements of a cell lie, in C order."""
    steps = ([i * int(stride) for i in range(n)] for n, stride in zip(shape, strides, strict=True))
    return tuple(map(sum, itertools.product(*steps)))


def _row_starts(out: Writer, row: str) -> tuple[str, str]:
    dst, src = (out.let(f"mul i64 {row}, %{side}_row") for side in ("dst", "src"))
    return at(out, "%dst", dst), at(out, "%src", src)


def _windows(wanted: list[int], width: int, size: int, within: range) -> dict[int, list[int]]:
    """Cover the `wanted` offsets with loads of `width` bytes. Maps each start to its lanes."""

    def aligned_to(alignment: int) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        start = None
        for lane in sorted(range(len(wanted)), key=wanted.__getitem__):
            if start is None or wanted[lane] + size > start + width:
                start = wanted[lane] - wanted[lane] % alignment
                start = min(max(start, within.start), within.stop - width)
            found.setdefault(start, []).append(lane)
        return found

    # At NumPy's own alignment, a load of 16 bytes never lies across two cache lines.
    return min(aligned_to(16), aligned_to(size), key=len)


def _gathered(
    out: Writer, src: str, size: int, parts: list[list[int]], loads: list[dict[int, list[int]]]
) -> str:
    """Load a register whose one or two `parts` hold the elements at the listed offsets.

    Returns the register's LLVM type and name.
    """
    lanes, count = len(parts[0]), len(parts) * len(parts[0])
    part, whole = (out.vector(Lane("u", 8 * size), n) for n in (lanes, count))
    value, idle = "poison", (next(iter(loads[0])), list[int]())
    for windows in itertools.zip_longest(*(x.items() for x in loads), fillvalue=idle):
        read = [out.let(f"load {part}, ptr {at(out, src, start)}, align 1") for start, _ in windows]
        both = shuffle_mask(range(count))
        loaded = out.let(f"shufflevector {part} {read[0]}, {part} {read[-1]}, {both}")
        mask = shuffle_mask(
            first + (count + (wanted[i] - start) // size if i in served else i)
            for first, wanted, (start, served) in zip((0, lanes), parts, windows, strict=False)
            for i in range(lanes)
        )
        value = out.let(f"shufflevector {whole} {value}, {whole} {loaded}, {mask}")
    return f"{whole} {value}"


def _shuffling_loop(out: Writer, size: int, offsets: Shape, apart: int) -> bool:
    """Write a loop that fills each vector of the buffer from a few loads.

    Returns False, and writes nothing, if copying element by element is as quick.
    """
    # Bytes and halves cannot cross the 16-byte parts of a register in one instruction, so each
    # part has loads of its own.
    register = min(target.register_bytes(), 32)
    width = 16 if size < 4 else register
    lanes, parts = width // size, register // width
    rows = parts * lanes // math.gcd(parts * lanes, len(offsets))
    every = [row * apart + offset for row in range(rows) for offset in offsets]
    within = range(min(every), max(every) + size)
    if len(within) < width or len(every) > _MAX_VECTORS * parts * lanes or math.gcd(*every) % size:
        return False
    vectors = [every[i : i + lanes] for i in range(0, len(every), lanes)]
    loads = [_windows(wanted, width, size, within) for wanted in vectors]
    if 3 * sum(map(len, loads)) > len(every):
        return False

    out.do(f"%last = sub i64 %rows, {rows}")
    out.do("%few = icmp slt i64 %last, 0")
    out.do("br i1 %few, label %single, label %several")
    out.label("several")
    out.do("%first = phi i64 [0, %entry], [%first.next, %several]")
    # The last step overlaps the one before it.
    dst, src = _row_starts(out, out.let("call i64 @llvm.smin.i64(i64 %first, i64 %last)"))
    for i in range(0, len(vectors), parts):
        value = _gathered(out, src, size, vectors[i : i + parts], loads[i : i + parts])
        out.do(f"store {value}, ptr {at(out, dst, i * width)}, align 1")
    out.do(f"%first.next = add i64 %first, {rows}")
    more = out.let("icmp slt i64 %first.next, %rows")
    out.do(f"br i1 {more}, label %several, label %done")
    return True


@lru_cache(1024)
def _compiled(size: int, offsets: Shape, apart: int | None, inward: bool) -> int:
    out = Writer(1)
    out.label("entry")
    # Only reads may touch the gaps between elements: another thread may be writing there.
    if apart is None or not _shuffling_loop(out, size, offsets, apart):
        out.do("br label %single")
    out.label("single")
    out.do("%row = phi i64 [0, %entry], [%row.next, %single]")
    dst, src = _row_starts(out, "%row")
    for i, offset in enumerate(offsets):
        to, source = (i * size, offset) if inward else (offset, i * size)
        x = out.let(f"load i{8 * size}, ptr {at(out, src, source)}, align 1")
        out.do(f"store i{8 * size} {x}, ptr {at(out, dst, to)}, align 1")
    out.do("%row.next = add i64 %row, 1")
    out.do(f"br i1 {out.let('icmp slt i64 %row.next, %rows')}, label %single, label %done")
    out.label("done")
    lines = [HEAD, *out.lines, "ret void", "}", "declare i64 @llvm.smin.i64(i64, i64)"]
    return jit.compile_ir("copy", "\n".join(lines))


def mover(size: int, offsets: Shape, apart: int, inward: bool) -> int:
    """The address of a loop that stages cells which lie `apart` bytes from each other."""
    near = inward and abs(apart) <= _NEAR_BYTES
    return _compiled(size, offsets, int(apart) if near else None, inward)
