"""Tables for a terminal."""

from collections.abc import Sequence

from tqdm import tqdm

from fastops._text import printable


def size_in_bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count}B"


def shape_as_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def table(alignments: str, *rows: Sequence[str]) -> list[str]:
    """The lines of a table. `alignments` has "<" or ">" for each column."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in cells]
