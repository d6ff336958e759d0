"""Rounds one layer: corrects its weights for the drift so far, and rounds them with feedback.

The drift is the original model's activations less the quantized model's. Each run of rows is judged
by its error on held-out tokens. If feedback does worse than the layout's own rounding with
importance, the run is rounded again with far more damping and no correction. If that is worse too,
the layout's own rounding is kept.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from fastops._feedback.grids import Array, Grid
from fastops._feedback.refinement import Refiner
from fastops._feedback.rounding import Feedback
from fastops.checkpoints._calibration.grids import GgufGrid, ScaledGrid, grid_of
from fastops.checkpoints._calibration.matmul import linear, rough_multiplier
from fastops.checkpoints._calibration.matrices import Link
from fastops.checkpoints._calibration.statistics import Statistics
from fastops.checkpoints._layouts.layout import Arrays, Rows, WritableLayout, runs_of_rows

# The fallbacks, from the mildest.
MORE_DAMPING = "feedback with more damping"
IMPORTANCE = "importance alone"
UNREACHED = "no token reached it"
FALLBACKS = (MORE_DAMPING, IMPORTANCE, UNREACHED)

# Only this share of the correction that is best for the held-out tokens is applied, since other
# texts differ more from the sample than those tokens do.
_STEP = 0.85
_LONGEST_STEP = 2.0  # Damping shortens a correction, so the best step is often more than 1.
_CAUTION = 5  # times the usual damping, for a second try
_SWEEP_BUDGET, _LEAST_SWEEPS, _MOST_SWEEPS = 600, 6, 24


class Outcome(NamedTuple):
    rows: Rows
    parts: Arrays
    values: torch.Tensor
    fallback: str


def _outcome(
    layout: WritableLayout,
    constants: Arrays,
    rows: Rows,
    device: torch.device,
    parts: Arrays,
    fallback: str,
) -> Outcome:
    values = layout.decode({**parts, **constants}, rows, np.float32)
    return Outcome(rows, parts, torch.from_numpy(values).to(device), fallback)


def damping_for(width: int, tokens: int) -> float:
    """The damping for the moments of `width` inputs over `tokens` tokens.

    With few tokens for each input, most of the correlations between inputs are chance.
    """
    return 0.15 + 2 * width / tokens


def sweeps_for(width: int, grid: Grid) -> int:
    """How many sweeps refine a layer of `width` inputs.

    A sweep's time for each weight grows with the width. With 8 bits, the error is too small to be
    worth that time.
    """
    if grid.bits >= 8:
        return 0
    return min(max(round(_SWEEP_BUDGET / math.sqrt(width)), _LEAST_SWEEPS), _MOST_SWEEPS)


def _regression(feedback: Feedback, cross: torch.Tensor) -> torch.Tensor:
    """Ridge regression of the drift on the inputs, with the factor that `feedback` already has."""
    factor = torch.from_numpy(feedback.factor).to(cross.device)
    order = torch.from_numpy(feedback.order).to(cross.device)
    solved = cross[order].div_(feedback.moments.unit)
    solved = torch.linalg.solve_triangular(factor, solved, upper=True)
    cross[order] = torch.linalg.solve_triangular(factor.T, solved, upper=False)
    return cross.T


class Layer:
    """Rounds the matrices that have the inputs which `statistics` describe."""

    def __init__(self, statistics: Statistics, damping: float = 0.0) -> None:
        """`damping` is added to the amount that `damping_for` chooses."""
        moments, self._cross, self._held_out = statistics.finish()
        self._has_residual = statistics.has_residual
        self._moments: Array | None = None
        self._importance: Array | None = None
        # Row `i` holds the coefficients that predict column `i` of the drift from the inputs.
        self._slopes: torch.Tensor | None = None
        # Matrices with the same inputs, such as q, k and v, share these where their grids allow.
        self._feedbacks: dict[tuple[float, int, int], Feedback | None] = {}
        self._refiners: dict[Feedback, Refiner] = {}
        if moments is None or not moments.isfinite().all() or not moments.diagonal().any():
            return
        self._moments = moments.cpu().numpy()
        self._damping = damping + damping_for(len(moments), statistics.tokens)
        squares = moments.diagonal()
        self._importance = (squares / squares.mean()).cpu().numpy()

    def _corrected(
        self, weight: torch.Tensor, places: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The corrected weight, and the held-out outputs' drift with the uncorrected weight."""
        if self._held_out is None or self._held_out.drift is None:
            return weight, None
        inputs, drift = self._held_out
        assert drift is not None
        missed = (
            drift[:, places] - linear(inputs, weight)
            if self._has_residual
            else linear(drift, weight)
        )
        if self._slopes is None:
            return weight, missed
        change = self._slopes[places] if self._has_residual else weight @ self._slopes
        # Least squares finds how much of the change carries over to tokens that it never saw.
        effect = linear(inputs, change)
        best = float((effect * missed).sum() / effect.square().sum())
        if not 0 < best < math.inf:
            return weight, missed
        return weight + min(best, _LONGEST_STEP) * _STEP * change, missed

    def round(
        self, matrix: torch.Tensor, link: Link, layout: WritableLayout, constants: Arrays
    ) -> Iterator[Outcome]:
        """Round `link`'s rows of `matrix`, in the same runs that the writer will ask for."""
        shape, grid = link.tensor.shape, grid_of(layout, constants)
        if self._cross is not None and self._held_out and (usual := self._feedback(grid, 1)):
            if self._has_residual:
                self._cross -= linear(torch.from_numpy(self._moments).to(matrix), matrix)
            self._slopes, self._cross = _regression(usual, self._cross), None
        for run in runs_of_rows(shape[-2:], layout.band(shape)):
            rows, places = Rows(shape, link.matrix, *run[2:]), link.rows[run.first : run.last]
            weight = matrix[places]
            outcome = partial(_outcome, layout, constants, rows, matrix.device)
            parts = layout.encode(weight.cpu().numpy(), self._importance, constants)
            best = outcome(parts, UNREACHED if self._moments is None else IMPORTANCE)
            if self._moments is not None and self._held_out is not None:
                corrected, missed = self._corrected(weight, places)
                bound = self._error(best.values - weight, missed)
                tries = (corrected, 1, ""), (weight, _CAUTION, MORE_DAMPING)
                for start, caution, fallback in tries:
                    if feedback := self._feedback(grid, caution):
                        found = outcome(self._rounded(start, grid, feedback), fallback)
                        if self._error(found.values - weight, missed) <= bound:
                            best = found
                            break
            yield best

    def _feedback(self, grid: Grid, caution: float) -> Feedback | None:
        if self._moments is None:
            return None
        if (key := (caution, grid.block, grid.together)) not in self._feedbacks:
            try:
                self._feedbacks[key] = Feedback(self._moments, caution * self._damping, *key[1:])
            except np.linalg.LinAlgError:
                self._feedbacks[key] = None
        return self._feedbacks[key]

    def _rounded(
        self, weight: torch.Tensor, grid: GgufGrid | ScaledGrid, feedback: Feedback
    ) -> Arrays:
        targets = weight.cpu().numpy()
        rounded = feedback.round(targets, grid)
        if sweeps := sweeps_for(weight.shape[1], grid):
            if feedback not in self._refiners:
                self._refiners[feedback] = Refiner(
                    feedback, partial(rough_multiplier, weight.device)
                )
            self._refiners[feedback].improve(targets, rounded, grid, sweeps)
        return grid.parts(*rounded)

    def _error(self, change: torch.Tensor, missed: torch.Tensor | None) -> float:
        """How far the outputs are from the original model's, after this change to the weights."""
        assert self._held_out is not None
        effect = linear(self._held_out.inputs, change)
        return float((effect if missed is None else effect - missed).square_().sum())
