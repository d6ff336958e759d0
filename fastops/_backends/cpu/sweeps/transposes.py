"""Transposes blocks of 16 elements in the scratch memory, so that each block is in one lane."""

from fastops._backends.cpu import target, vectors
from fastops._backends.cpu.rows.writer import RowWriter
from fastops._ir.sweeps import BLOCK
from fastops._ir.values import Lane

_PIECE_BYTES = 16  # x86 shuffles fastest within such parts of a register


def blocks_at_once(lane: Lane) -> int:
    return target.register_bytes() // lane.size


def _transposed_pieces(out: RowWriter, lane: Lane, registers: list[str]) -> list[str]:
    """Transpose the squares that the registers' pieces form, by interleaving them in rounds."""
    count, side = blocks_at_once(lane), len(registers)

    def interleaved(a: str, b: str, first: int) -> str:
        starts = [piece + first + i for piece in range(0, count, side) for i in range(side // 2)]
        return vectors.mix(out, lane, count, a, b, [i + b for i in starts for b in (0, count)])

    for _ in range(side.bit_length() - 1):
        pairs = list(zip(registers[: side // 2], registers[side // 2 :], strict=True))
        registers = [interleaved(a, b, first) for a, b in pairs for first in (0, side // 2)]
    return registers


def to_lanes(out: RowWriter, lane: Lane, blocks: str, steps: list[str]) -> None:
    """Transpose as many blocks as a register has lanes, from the address `blocks`.

    Element `i` of every block goes into one vector, which is stored at the address `steps[i]`.
    """
    count, side = blocks_at_once(lane), _PIECE_BYTES // lane.size
    for step in range(0, BLOCK, side):
        registers = []
        for first in range(side):
            offsets = [(block * BLOCK + step) * lane.size for block in range(first, count, side)]
            registers.append(vectors.load(out, lane, side, blocks, offsets))
        for i, x in enumerate(_transposed_pieces(out, lane, registers)):
            out.put(out.vector(lane, count), x, steps[step + i])


def from_lanes(out: RowWriter, lane: Lane, blocks: str, steps: list[str]) -> None:
    """The inverse of `to_lanes`."""
    count, side = blocks_at_once(lane), _PIECE_BYTES // lane.size
    vector = out.vector(lane, count)
    for step in range(0, BLOCK, side):
        registers = [out.take(vector, steps[step + i]) for i in range(side)]
        for first, x in enumerate(_transposed_pieces(out, lane, registers)):
            for start in range(0, count, side):
                piece = out.shuffle(vector, x, range(start, start + side))
                address = out.at(blocks, (first + start) * BLOCK + step, lane.size)
                out.put(out.vector(lane, side), piece, address)
