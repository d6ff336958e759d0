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


def by_register(
    out: Writer, intrinsic: str, lanes: tuple[Lane, Lane], count: int, *args: str
) -> str:
    """Apply an intrinsic of `count` lanes to whole vectors, one register at a time.

    `lanes` holds the lane types of the intrinsic's operands and of its result.
    """
    (source, result), pieces = lanes, []
    vector, callee = out.vector(source, count), f"{out.vector(result, count)} @{intrinsic}"
    out.declarations[f"declare {callee}({', '.join([vector] * len(args))})"] = None
    for first in range(0, out.lanes, count):
        own = [i % out.lanes for i in range(first, first + count)]  # a short vector is repeated
        parts = [f"{vector} {out.shuffle(out.vector(source), x, own)}" for x in args]
        pieces.append(out.let(f"call {callee}({', '.join(parts)})"))
    whole = join(out, result, count, pieces)
    return out.shuffle(out.vector(result, max(count, out.lanes)), whole, range(out.lanes))


def join(out: Writer, lane: Lane, count: int, pieces: Sequence[str]) -> str:
    """Join vectors of `count` lanes each. The number of pieces must be a power of two."""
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
