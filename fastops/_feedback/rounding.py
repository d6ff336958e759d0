"""Rounds a matrix with error feedback, joined with the search for its scales.

A first pass rounds every block in turn. A search finds scales that happen to fit the very weights
that it is shown, so each block's scales are searched just before it is rounded, after feedback has
moved its weights. That gains more than rounding the columns of all blocks in the best order would.

A sweep takes up each block again: it finds the values that would be best there with all the others
fixed, searches scales for those, rounds them, and keeps the outcome in the rows where it is better.

The arrays here are transposed, inputs by outputs, so that a column of the weight is contiguous.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastops._feedback import factors
from fastops._feedback.grids import Array, Grid
from fastops._lowering.feedback import columns_together
from fastops._ops.casts import cast
from fastops._ops.feedback import round_tile, tile_width

_PANEL = 256  # columns whose feedback from all earlier ones is one large matrix product

# Takes a run of columns, their targets and their part of the factor, and returns rounded values.
_RoundRun = Callable[[slice, Array, Array], Array]


class Rounded(NamedTuple):
    values: Array  # float32, outputs by inputs
    scales: Array  # as `Grid.search` gives them


def _transposed(x: Array) -> Array:
    result: Array = cast(x.T, np.float32, order="C", backend="cpu")
    return result


def _in_runs(targets: Array, factor: Array, width: int, round_run: _RoundRun) -> Array:
    """Round `width` columns at a time, toward what best makes up for the earlier runs' errors."""
    if len(targets) <= width:
        return round_run(slice(0, len(targets)), targets, factor)
    values, errors = np.empty_like(targets), np.empty_like(targets)
    for start in range(0, len(targets), width):
        run = slice(start, start + width)
        corner, moved = factor[run, run], targets[run]
        if start:
            shares, undo = factor[:start, run], factors.inverse(corner)
            if start < targets.shape[1]:  # of the two ways to multiply, this is then the cheaper
                moved = (shares @ undo).T @ errors[:start]
            else:
                moved = undo.T @ (shares.T @ errors[:start])
            moved += targets[run]
        values[run] = round_run(run, moved, corner)
        np.subtract(targets[run], values[run], out=errors[run])
    return values


class Feedback:
    """Rounds matrices whose inputs have the given second moments.

    It raises `np.linalg.LinAlgError` if the damping is too weak to make the moments definite.
    """

    def __init__(self, moments: Array, grid: Grid, damping: float, sweeps: int = 0) -> None:
        self._grid, self._together = grid, columns_together(grid.format)
        self._sweeps = sweeps if grid.block else 0
        self._span = grid.block or len(moments)  # the columns whose scales are found at once
        self.moments = factors.Damped(moments, damping)
        self.order = factors.largest_first(self.moments.squares, self._span, self._together)
        self.factor = factors.upper_factor(self.moments, self.order)

    def round(self, weight: Array) -> Rounded:
        """`weight` is outputs by inputs."""
        original = _transposed(weight)
        values, scales = self._first_pass(original)
        for _ in range(self._sweeps):
            self._sweep(original, values, scales)
        return Rounded(_transposed(values), np.hstack(scales))

    def _round_span(self, targets: Array, factor: Array, columns: Array) -> tuple[Array, Array]:
        """Search scales for `columns`, which are whole blocks in any order, and round them."""
        grid, natural = self._grid, np.argsort(columns)
        importance = factors.costs(factor, self._together)[natural]
        stored = grid.search(_transposed(targets[natural]), importance)
        scale, offset = grid.expand(stored)
        groups = (columns - columns.min()) // (grid.group or len(columns))
        scales = _transposed(scale)

        def round_panel(panel: slice, targets: Array, factor: Array) -> Array:
            def round_one(tile: slice, targets: Array, factor: Array) -> Array:
                table, own = factors.kernel_table(factor, self._together), groups[panel][tile]
                values: Array = round_tile(targets, scales[own], table, grid.format, grid.backend)
                return values

            return _in_runs(targets, factor, tile_width(grid.format), round_one)

        if offset is None:
            return _in_runs(targets, factor, _PANEL, round_panel), stored
        offsets = _transposed(offset)[groups]
        return _in_runs(targets - offsets, factor, _PANEL, round_panel) + offsets, stored

    def _first_pass(self, original: Array) -> tuple[Array, list[Array]]:
        """The values, and the stored scales of each block."""
        span, order = self._span, self.order
        scales: dict[int, Array] = {}

        def round_panel(panel: slice, targets: Array, factor: Array) -> Array:
            def round_span(run: slice, targets: Array, factor: Array) -> Array:
                columns = order[panel][run]
                values, scales[columns.min()] = self._round_span(targets, factor, columns)
                return values

            return _in_runs(targets, factor, span, round_span)

        values = np.empty_like(original)
        panel = span * max(_PANEL // span, 1)
        values[order] = _in_runs(original[order], self.factor, panel, round_panel)
        return values, [scales[first] for first in sorted(scales)]

    def _sweep(self, original: Array, values: Array, scales: list[Array]) -> None:
        """Improve `values` and `scales` in place."""
        block, order, errors = self._span, self.order, original - values
        width = block * max(_PANEL // block, 1)
        for panel in np.split(order, range(width, len(order), width)):
            rows = self.moments.part(panel, np.arange(len(order)))
            slopes, within = rows @ errors, rows[:, panel]
            changes = np.empty_like(slopes)
            for start in range(0, len(panel), block):
                run = slice(start, start + block)
                columns, moments = panel[run], within[run, run]
                slope = slopes[run] - within[run, :start] @ changes[:start]
                factor = factors.upper_factor(self.moments, columns)
                undo, old = factors.inverse(factor), values[columns]
                new, stored = self._round_span(old + (undo.T @ undo) @ slope, factor, columns)
                change = new - old
                better = np.einsum("ij,ij->j", change, moments @ change - 2 * slope) < 0
                changes[run] = np.where(better, change, 0)
                values[columns] = np.where(better, new, old)
                scales[columns[0] // block][better] = stored[better]
            errors[panel] -= changes
