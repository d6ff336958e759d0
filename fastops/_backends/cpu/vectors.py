"""Builds LLVM vectors from pieces: constants, other vectors, and runs of memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastops._ir.values import I32, Lane

if TYPE_CHECKING:
    from fastops._backends.cpu.emit import Writer


def constants(out: Writer, lane: Lane, numbers: Sequence[int]) -> str:
    return f"<{', '.join(out.constant(lane, number, 1)[1:-1] for number in numbers)}>"


def mix(out: Writer, lane: Lane, count: int, a: str, b: str, indexes: Sequence[int]) -> str:
    """Choose from the lanes of two vectors of `count`."""
    vector, mask = out.vector(lane, count), constants(out, I32, indexes)
    return out.let(
        f"shufflevector {vector} {a}, {vector} {b}, {out.vector(I32, len(indexes))} {mask}"
    )


def by_register(out: Writer, intrinsic: str, lane: Lane, count: int, *args: str) -> str:
    """Apply an intrinsic that takes and gives `count` lanes to whole vectors."""
    vector, whole = out.vector(lane, count), out.vector(lane)
    out.declarations[f"declare {vector} @{intrinsic}({', '.join([vector] * len(args))})"] = None
    pieces = []
    for first in range(0, out.lanes, count):
        parts = [f"{vector} {out.shuffle(whole, x, range(first, first + count))}" for x in args]
        pieces.append(out.let(f"call {vector} @{intrinsic}({', '.join(parts)})"))
    return join(out, lane, count, pieces)


def join(out: Writer, lane: Lane, count: int, pieces: Sequence[str]) -> str:
    """One vector from a power of two of them, each of `count` lanes."""
    if len(pieces) == 1:
        return pieces[0]
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return join(
        out, lane, 2 * count, [mix(out, lane, count, *pair, range(2 * count)) for pair in pairs]
    )


def at(out: Writer, address: str, offset: int | str) -> str:
    return out.let(f"getelementptr i8, ptr {address}, i64 {offset}")


def load(out: Writer, lane: Lane, count: int, address: str, offsets: Sequence[int]) -> str:
    """`count` adjacent values from each offset, as one vector."""
    vector = out.vector(lane, count)
    pieces = [out.let(f"load {vector}, ptr {at(out, address, x)}, align 1") for x in offsets]
    return join(out, lane, count, pieces)
