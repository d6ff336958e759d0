"""Rounds a matrix with error feedback, joined with the search for its scales.

Every block is rounded in turn. A search finds scales that happen to fit the very weights
that it is shown, so each block's scales are searched just before it is rounded, after feedback has
moved its weights. That gains more than rounding the columns of all blocks in the best order would.

The arrays here are transposed, inputs by outputs, so that a column of the weight is contiguous.
"""

from collections.abc import Callable

import numpy as np

from fastops._feedback import factors
from fastops._feedback.grids import Array, Grid, Rounded
from fastops._ops.casts import cast
from fastops._ops.feedback import round_tile, tile_width

_PANEL = 256  # columns whose feedback from all earlier ones is one large matrix product

# Takes a run of columns, their targets and their part of the factor, and returns rounded values.
_RoundRun = Callable[[slice, Array, Array], Array]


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

    It serves every grid with this `block`, whose format rounds `together` columns at once. It
    raises `np.linalg.LinAlgError` if the damping is too weak to make the moments definite.
    """

    def __init__(self, moments: Array, damping: float, block: int, together: int) -> None:
        self._together = together
        self._span = block or len(moments)  # the columns whose scales are found at once
        self.moments = factors.Damped(moments, damping)
        self.order = factors.largest_first(self.moments.squares, self._span, together)
        self.factor = factors.upper_factor(self.moments, self.order)

    def costs(self) -> Array:
        """What a squared error in each column costs, after feedback has made up for it."""
        result: Array = factors.costs(self.factor, self._together)[np.argsort(self.order)]
        return result

    def round(self, weight: Array, grid: Grid) -> Rounded:
        """`weight` is outputs by inputs."""
        original, span, order = _transposed(weight), self._span, self.order
        scales: dict[int, Array] = {}

        def round_panel(panel: slice, targets: Array, factor: Array) -> Array:
            def round_span(run: slice, targets: Array, factor: Array) -> Array:
                columns = order[panel][run]
                values, scales[columns.min()] = self._round_span(grid, targets, factor, columns)
                return values

            return _in_runs(targets, factor, span, round_span)

        values = np.empty_like(original)
        panel = span * max(_PANEL // span, 1)
        values[order] = _in_runs(original[order], self.factor, panel, round_panel)
        return Rounded(_transposed(values), np.hstack([scales[first] for first in sorted(scales)]))

    def _round_span(
        self, grid: Grid, targets: Array, factor: Array, columns: Array
    ) -> tuple[Array, Array]:
        """Search scales for `columns`, which are whole blocks in any order, and round them."""
        natural = np.argsort(columns)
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
