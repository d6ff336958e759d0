"""One row per block format: its shape, and where each bit lies. `_lowering.blocks` has codecs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from fastops._formats.scalars import FORMATS, INT8, Format

E8M0, E4M3, E2M1 = (FORMATS[name] for name in ("float8_e8m0fnu", "float8_e4m3fn", "float4_e2m1fn"))


@dataclass(frozen=True, eq=False)
class PlanarFormat:
    """Elements and scales are scalar formats, in an array each. A row may end in a short block."""

    name: str
    element: Format
    block: int = 32
    scale: Format = E8M0
    family: Literal["mx", "nvfp4"] = "mx"


class Bits(NamedTuple):
    """Where `width` bits of each number of a field lie. Number 0's start at `bit` of `byte`.

    `digits` has a count and a step in bits for each digit of a number's index, the fastest first.
    So ((16, 8), (2, 4)) puts numbers j and j + 16 in the two halves of byte j.
    """

    width: int
    byte: int
    digits: tuple[tuple[int, int], ...]
    bit: int = 0


class Field(NamedTuple):
    """Small integers in a block. Each is `least` plus the code that `parts` hold, low bits first.

    `later`, if given, holds the second half of the integers. A `signed` code is a two's complement
    byte.
    """

    parts: tuple[Bits, ...]
    least: int = 0
    later: tuple[Bits, ...] = ()
    signed: bool = False

    @property
    def most(self) -> int:
        return self.least + (1 << sum(part.width for part in self.parts)) - 1


@dataclass(frozen=True, eq=False)
class StructFormat:
    """A block is one struct of `size` bytes, and a row is a whole number of them.

    An element's level is its number in `codes`, or that entry of `book`. It stands for

        level * d + m                         in a block of one piece
        level * (d * scale) - m * minimum     where each `sub_block` has numbers of its own

    `d` and `m` are float16 numbers at those bytes. Two families differ: gguf_mxfp4's `d` is a byte
    that holds a power of two, and nf4's is a float32 in an array of its own.

    In the family "grid", a number in `codes` picks 4 or 8 magnitudes from `grids.grid_of`, and a
    number in `signs` has a bit for each of 8 elements. An element stands for

        sign * magnitude * (d * (2 * scale + 1) * unit)
    """

    name: str
    family: Literal["plain", "k", "iq4_nl", "gguf_mxfp4", "nf4", "grid"]
    block: int
    size: int
    codes: Field
    d: int = 0
    m: int | None = None
    book: tuple[float, ...] = ()
    sub_block: int = 32
    scales: Field | None = None
    minimums: Field | None = None
    signs: Field | None = None
    unit: float = 1


BlockFormat = PlanarFormat | StructFormat


def _bits(width: int, byte: int, *digits: tuple[int, int], bit: int = 0) -> Bits:
    return Bits(width, byte, digits, bit)


def _nibbles(byte: int, run: int = 16, runs: int = 1) -> Bits:
    """Four bits for each number. In each run of bytes, the low halves precede the high halves."""
    return _bits(4, byte, (run, 8), (2, 4), (runs, 8 * run))


def _pairs(byte: int) -> Bits:
    """Two bits each of 256 numbers, in two runs of 32 bytes."""
    return _bits(2, byte, (32, 8), (4, 2), (2, 256))


def _singles(byte: int) -> Bits:
    """One bit each of 256 numbers, in 32 bytes."""
    return _bits(1, byte, (32, 8), (8, 1))


def _six_bits(byte: int, bit: int) -> Field:
    """Q4_K's scales or minimums. The last four keep their top bits above the first four."""
    four = (4, 8)
    later = _bits(4, 12, four, bit=bit), _bits(2, byte, four, bit=6)
    return Field((_bits(6, byte, four),), later=later)


_IQ4_BOOK = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_NF4_BOOK = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)

_ROWS: list[BlockFormat] = [
    PlanarFormat("mxfp8_e4m3", E4M3),
    PlanarFormat("mxfp8_e5m2", FORMATS["float8_e5m2"]),
    PlanarFormat("mxfp6_e2m3", FORMATS["float6_e2m3fn"]),
    PlanarFormat("mxfp6_e3m2", FORMATS["float6_e3m2fn"]),
    PlanarFormat("mxfp4", E2M1),
    PlanarFormat("mxint8", INT8),
    PlanarFormat("nvfp4", E2M1, 16, E4M3, "nvfp4"),
    # name, family, elements, bytes, codes
    StructFormat("q8_0", "plain", 32, 34, Field((_bits(8, 2, (32, 8)),), -128, signed=True)),
    StructFormat("q4_0", "plain", 32, 18, Field((_nibbles(2),), -8)),
    StructFormat("q4_1", "plain", 32, 20, Field((_nibbles(4),)), m=2),
    StructFormat("q5_0", "plain", 32, 22, Field((_nibbles(6), _bits(1, 2, (32, 1))), -16)),
    StructFormat("q5_1", "plain", 32, 24, Field((_nibbles(8), _bits(1, 4, (32, 1)))), m=2),
    StructFormat(
        "q2_k", "k", 256, 84, Field((_pairs(16),)), d=80, m=82, sub_block=16,
        scales=Field((_bits(4, 0, (16, 8)),)), minimums=Field((_bits(4, 0, (16, 8), bit=4),)),
    ),
    StructFormat(
        "q3_k", "k", 256, 110, Field((_pairs(32), _singles(0)), -4), d=108, sub_block=16,
        scales=Field((_nibbles(96, 8), _bits(2, 104, (4, 8), (4, 2))), -32),
    ),
    StructFormat(
        "q4_k", "k", 256, 144, Field((_nibbles(16, 32, 4),)), m=2,
        scales=_six_bits(4, 0), minimums=_six_bits(8, 4),
    ),
    StructFormat(
        "q5_k", "k", 256, 176, Field((_nibbles(48, 32, 4), _singles(16))), m=2,
        scales=_six_bits(4, 0), minimums=_six_bits(8, 4),
    ),
    StructFormat(
        "q6_k", "k", 256, 210, Field((_nibbles(0, 64, 2), _pairs(128)), -32), d=208, sub_block=16,
        scales=Field((_bits(8, 192, (16, 8)),), -128, signed=True),
    ),
    StructFormat("iq4_nl", "iq4_nl", 32, 18, Field((_nibbles(2),)), book=_IQ4_BOOK),
    StructFormat(
        "iq4_xs", "k", 256, 136, Field((_nibbles(8, 16, 8),)), book=_IQ4_BOOK,
        scales=Field((_bits(4, 4, (8, 4)), _bits(2, 2, (8, 2))), -32),
    ),
    StructFormat("gguf_mxfp4", "gguf_mxfp4", 32, 17, Field((_nibbles(1),)), book=_DOUBLED_E2M1),
    StructFormat(
        "nf4", "nf4", 64, 32, Field((_bits(4, 0, (2, -4), (32, 8), bit=4),)), book=_NF4_BOOK,
        sub_block=64,
    ),
    StructFormat(
        "iq3_s", "grid", 256, 110, Field((_bits(8, 2, (64, 8)), _bits(1, 66, (64, 1)))),
        signs=Field((_bits(8, 74, (32, 8)),)), scales=Field((_bits(4, 106, (8, 4)),)),
    ),
    StructFormat(
        "iq3_xxs", "grid", 256, 98, Field((_bits(8, 2, (64, 8)),)), unit=1 / 4,
        signs=Field((_bits(7, 66, (4, 7), (8, 32)),)),
        scales=Field((_bits(4, 66, (8, 32), bit=28),)),
    ),
    StructFormat(
        "iq2_s", "grid", 256, 82, Field((_bits(8, 2, (32, 8)), _bits(2, 66, (32, 2)))), unit=1 / 8,
        signs=Field((_bits(8, 34, (32, 8)),)), scales=Field((_bits(4, 74, (16, 4)),)), sub_block=16,
    ),
    StructFormat(
        "iq2_xs", "grid", 256, 74, Field((_bits(9, 2, (32, 16)),)), unit=1 / 8, sub_block=16,
        signs=Field((_bits(7, 2, (32, 16), bit=9),)), scales=Field((_bits(4, 66, (16, 4)),)),
    ),
    StructFormat(
        "iq2_xxs", "grid", 256, 66, Field((_bits(8, 2, (4, 8), (8, 64)),)), unit=1 / 8,
        signs=Field((_bits(7, 6, (4, 7), (8, 64)),)),
        scales=Field((_bits(4, 6, (8, 64), bit=28),)),
    ),
]  # fmt: skip

BLOCK_FORMATS = {row.name: row for row in _ROWS}
