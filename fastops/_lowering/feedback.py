"""Error feedback within a tile: a few columns of a matrix, with one row of the matrix in each lane.

The columns are rounded in order. Each is first moved by a combination of the earlier columns'
errors, which makes up for as much of those errors as it can.

The program's sources are ("target", column), ("scale", column) and "factor". The factor is a square
table. Entry (i, j) above its diagonal is the share of column i's error that goes to column j, and
entry (j, j) is the cost of a squared error in column j.
"""

from collections.abc import Sequence
from functools import lru_cache

from fastops._formats.scalars import FLOAT32, FORMATS, Format
from fastops._ir.program import Port, Program, read
from fastops._ir.values import F32, I32, U32, Value, clamp, const, fma, look_up, never_nan
from fastops._lowering.blocks import codec_of
from fastops._lowering.blocks.search import reciprocal, whole
from fastops._lowering.casts import cast


def columns_together(format: str) -> int:
    """How many columns `format`, a scalar or a block format, rounds as one vector."""
    return 1 if format in FORMATS else codec_of(format).together


def _nearest_number(x: Value, scale: Value, format: Format) -> Value:
    y = x * reciprocal(scale)
    if not format.is_float:
        return whole(y, format.min, format.max) * scale
    code = cast(never_nan(clamp(y, -format.max, format.max)), FLOAT32, format, saturate=True)
    return cast(code, format, FLOAT32).loose * scale


def _nearest(format: str, xs: Sequence[Value], scale: Value, costs: Sequence[Value]) -> list[Value]:
    if format in FORMATS:
        return [_nearest_number(x, scale, FORMATS[format]) for x in xs]
    return list(codec_of(format).nearest(list(xs), scale, costs if len(xs) > 1 else None))


@lru_cache(64)
def tile_rounder(format: str, width: int) -> Program:
    """A program whose outputs are the rounded values of the `width` columns, as float32."""
    table, together = read(Port(U32, "table"), "factor"), columns_together(format)

    def factor(i: int, j: int) -> Value:
        return look_up(table, const(i * width + j, I32)).view(F32)

    targets = [read(Port(U32), ("target", j)).view(F32) for j in range(width)]
    rounded: list[Value] = []
    errors: list[Value] = []
    for first in range(0, width, together):
        columns = range(first, first + together)
        moved = [targets[j] for j in columns]
        for i, error in enumerate(errors):
            moved = [fma(error, factor(i, j), x) for j, x in zip(columns, moved, strict=True)]
        scale = read(Port(U32), ("scale", first)).view(F32)
        rounded += _nearest(format, moved, scale, [factor(j, j) for j in columns])
        errors += [targets[j] - rounded[j] for j in columns]
    return Program("quantize_with_feedback", [(x.view(U32), Port(U32)) for x in rounded])


@lru_cache(64)
def vector_rounder(format: str) -> Program:
    """A program that rounds one vector of `columns_together` columns, with no feedback.

    Its sources are ("target", column), ("scale", 0) and ("cost", column).
    """
    columns = range(columns_together(format))
    targets, costs = (
        [read(Port(U32), (name, j)).view(F32) for j in columns] for name in ("target", "cost")
    )
    rounded = _nearest(format, targets, read(Port(U32), ("scale", 0)).view(F32), costs)
    return Program("quantize_with_feedback", [(x.view(U32), Port(U32)) for x in rounded])
