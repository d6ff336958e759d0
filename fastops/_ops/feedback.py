"""The kernels of error feedback, which `_feedback` runs. They round under given scales."""

from typing import Any

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Schedule
from fastops._lowering.feedback import columns_together, tile_rounder, vector_rounder
from fastops._settings import Backend

# A column takes three of the 64 arrays that a kernel may have: its target, scale and result.
_TILE = 16


def tile_width(format: str) -> int:
    """The columns of one tile. A code book's search is long, so a kernel holds only one search."""
    together = columns_together(format)
    return _TILE if together == 1 else together


def _row(view: View, index: int) -> View:
    row = view.cut(0, index, index + 1)
    return row._replace(shape=row.shape[1:], strides=row.strides[1:])


class _RoundTile(Operation):
    def build(self, schedule: Schedule, options: Options) -> None:
        format, width = options
        arrays = {"target": schedule.array(0), "scale": schedule.array(1)}
        table = schedule.array(2)._replace(shape=(), strides=())
        result = schedule.result(arrays["target"].dtype, arrays["target"].shape)
        program = tile_rounder(format, width)
        inputs = [
            table if source == "factor" else _row(arrays[source[0]], source[1])
            for source in program.sources
        ]
        schedule.map(program, result.shape[1:], [*inputs, *(_row(result, j) for j in range(width))])


def _column(view: View, index: int) -> View:
    column = view.cut(len(view.shape) - 1, index, index + 1)
    return column._replace(shape=column.shape[:-1], strides=column.strides[:-1])


class _RoundVectors(Operation):
    def build(self, schedule: Schedule, options: Options) -> None:
        arrays = {name: schedule.array(i) for i, name in enumerate(("target", "scale", "cost"))}
        result = schedule.result(arrays["target"].dtype, arrays["target"].shape)
        program = vector_rounder(options[0])
        inputs = [_column(arrays[name], j) for name, j in program.sources]
        outputs = [_column(result, j) for j in range(result.shape[-1])]
        schedule.map(program, result.shape[:-1], [*inputs, *outputs])


_ROUND_TILE = _RoundTile("quantize_with_feedback").registered()
_ROUND_VECTORS = _RoundVectors("round_vectors")


def round_tile(targets: Any, scales: Any, factor: Any, format: str, backend: Backend | None) -> Any:
    """The values of `format` that feedback chooses for up to `tile_width` columns.

    All arrays are float32. `targets` and `scales` have one row for each of those columns. `factor`
    is described in `_lowering.feedback`.
    """
    args = targets, scales, factor.ravel()
    return call(_ROUND_TILE, args, (format, len(targets)), None, backend)


def round_vectors(
    targets: Any, scales: Any, costs: Any, format: str, backend: Backend | None
) -> Any:
    """The values of `format` that are nearest to `targets`, whose last axis is whole vectors.

    All arrays are float32, and `scales` and `costs` broadcast to `targets`. `costs` weighs the
    squared errors within a vector.
    """
    shape = (*targets.shape[:-1], -1, columns_together(format))
    args = tuple(np.broadcast_to(x, targets.shape).reshape(shape) for x in (targets, scales, costs))
    return call(_ROUND_VECTORS, args, (format,), None, backend).reshape(targets.shape)
