"""Improves a rounded matrix by sweeps, each of which rounds all its weights again at once.

Feedback decides each column once, before it knows the errors of later columns. Changing one weight
at a time afterwards gains only 1 or 2%, since a better rounding differs in many weights together.
A sweep is a step of message passing, close to ADMM, which does move many weights together:

1. Each weight announces the error that it expects to have.
2. Each weight's target is its original value, moved to make up for what the others announce. That
   is one matrix product.
3. Each target is rounded. The weight then announces a value that lies beyond the rounded one, seen
   from the target. That makes the others pull its target toward the level that it chose.

Early sweeps push each target away from its last level, so that the weights try other levels. Late
sweeps pull it there, so that they settle.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._feedback import factors
from fastops._feedback.grids import Array, Grid, Rounded
from fastops._feedback.rounding import Feedback
from fastops._fusion.fused import fuse
from fastops._ops.feedback import round_vectors

# Takes a matrix, and returns the function `x -> x @ matrix.T`. Two or three digits are enough.
Multiplier = Callable[[Array], Callable[[Array], Array]]

# These were fitted to layers of SmolLM2-135M. The result changes little near them.
_STIFFNESS = 2.0  # of the tie between a weight and what it announces, in units of its cost
_OVERSHOOT = 0.9
_RENEWAL = 0.55  # the share of an announcement that each sweep replaces
_FIRST_PULL, _LAST_PULL = -0.14, 0.16
_SCALE_STEP = 1.2  # times the step to the scale that least squares finds
_WARM_SWEEPS = 4  # With this many sweeps or fewer, the weights first announce their whole errors.
# A chunk of rows stays in the cache through its sweeps, but has enough rows for a fast product.
_CHUNK_WEIGHTS, _CHUNK_ROWS = 1 << 18, 256


def _numpy_multiplier(matrix: Array) -> Callable[[Array], Array]:
    return lambda x: x @ matrix.T


@fuse(strict=True)
def _targets(weight: Any, moves: Any, values: Any, pull: Any) -> Any:
    moved = weight + moves
    return moved + pull * (values - moved)


@fuse(strict=True)
def _announced(errors: Any, weight: Any, targets: Any, values: Any, overshoot: Any) -> Any:
    return errors + _RENEWAL * (values - weight + overshoot * (values - targets) - errors)


@fuse(strict=True)
def _refitted(scale: Any, targets: Any, values: Any, costs: Any) -> Any:
    """Move each scale toward the one that fits its group's targets best, with the same levels."""
    weighted = values * costs
    step = (weighted * (targets - values)).sum(-1) / (weighted * values).sum(-1)
    return scale * (1 + _SCALE_STEP * np.where(abs(step) < 0.25, step, 0))  # NaN is no step


class Refiner:
    """Improves matrices that `feedback` has rounded."""

    def __init__(self, feedback: Feedback, multiplier: Multiplier = _numpy_multiplier) -> None:
        moments, self._costs = feedback.moments, feedback.costs()
        stiffness = _STIFFNESS * self._costs
        # Entry (i, j) is how far weight i follows what weight j announces.
        couplings = factors.shifted_inverse(moments, stiffness)
        couplings *= stiffness
        own = np.minimum(couplings.diagonal(), 0.999)  # Singular moments could make this 1.
        np.fill_diagonal(couplings, 0)
        couplings /= 1 - own[:, None]
        self._overshoot = _OVERSHOOT * (1 - own) / own
        self._moves = multiplier(couplings)
        del couplings  # The multiplier may have made a smaller copy.
        self._multiplier, self._undamped = multiplier, moments.undamped
        self._unit = np.float32(moments.unit)
        damping = moments.squares - moments.undamped.diagonal() / moments.unit
        self._damping = damping.astype(np.float32)

    def improve(self, weight: Array, rounded: Rounded, grid: Grid, sweeps: int) -> None:
        """Change `rounded` in place, in each row where the sweeps lower the error."""
        step = max(_CHUNK_WEIGHTS // weight.shape[1], _CHUNK_ROWS)
        times_moments = self._multiplier(self._undamped)  # Its copy lasts only for this call.
        for first in range(0, len(weight), step):
            rows = slice(first, first + step)
            old = Rounded(rounded.values[rows], rounded.scales[rows])
            new = self._swept(weight[rows], old, grid, sweeps)
            # The difference of two squares is the product of a difference and a sum.
            change = new.values - old.values
            both = (new.values - weight[rows]) + (old.values - weight[rows])
            slope = times_moments(change) / self._unit + change * self._damping
            better = np.einsum("ij,ij->i", slope, both, dtype=np.float64) < 0
            for mine, theirs in zip(old, new, strict=True):
                np.copyto(mine, theirs, where=better[:, None])

    def _swept(self, weight: Array, start: Rounded, grid: Grid, sweeps: int) -> Rounded:
        stored, (scale, offset) = start.scales, grid.expand(start.scales)
        shape = (*scale.shape, -1)  # rows, groups, and the columns of a group
        weight, values = weight.reshape(shape), start.values.reshape(shape)
        if offset is not None:
            weight, values = weight - offset[..., None], values - offset[..., None]
        costs, overshoot = self._costs.reshape(shape[1:]), self._overshoot.reshape(shape[1:])
        errors = (values - weight) * min(_WARM_SWEEPS / sweeps, 1)
        refits = sweeps - 1 if grid.has_free_scales else 0
        for sweep in range(sweeps):
            progress = (sweep + 1) / sweeps
            pull = np.float32(progress * (_FIRST_PULL + progress * (_LAST_PULL - _FIRST_PULL)))
            moves = self._moves(errors.reshape(len(errors), -1)).reshape(shape)
            targets = _targets(weight, moves, values, pull, backend=grid.backend)
            values = round_vectors(targets, scale[..., None], costs, grid.format, grid.backend)
            errors = _announced(errors, weight, targets, values, overshoot, backend=grid.backend)
            if sweep < refits:
                scale = _refitted(scale, targets, values, costs, backend=grid.backend)
            if sweep == refits - 1:  # The last sweep rounds under scales that can be stored.
                stored = grid.rescaled(stored, scale)
                scale = grid.expand(stored)[0]
        if offset is not None:
            values = values + offset[..., None]
        return Rounded(values.reshape(len(values), -1), stored)
