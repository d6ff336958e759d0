"""`choose_scale`'s search: two rounds of trial scales, each one pass of sums over every group."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fastops._formats.scalars import Format
from fastops._ir.values import Value, const, larger, select
from fastops._lowering import quantization
from fastops._lowering.arithmetic import is_finite
from fastops._lowering.blocks.search import relative_weight
from fastops._lowering.quantization import Parameters
from fastops._ops.group_reductions import over_groups, reaches, spread
from fastops._ops.grouping import Grouping
from fastops._ops.rules import lanes_of
from fastops._trace.trace import Traced, combine

# Factors for how far a group reaches above zero, and below it.
_Factors = Sequence[tuple[float, float]]


def _both(*factors: float) -> _Factors:
    return [(factor, factor) for factor in factors]


def _rounds(target: Format, symmetric: bool) -> list[_Factors]:
    """The factors to try in each round. The first round scales the group's range, and the second
    scales the first round's winner.
    """
    if target.is_float:
        # A float type gains little by clipping, but a larger scale may fit its levels better.
        step = 2.0 ** -(min(target.fraction, 3) + 2)
        few = target.bits >= 8
        return [_both(*(1 + step * k for k in ((1, 2, 3) if few else (-1, 1, 2, 3, 4, 6))))]
    if target.bits >= 8:
        return [_both(1, 0.995, 0.98)]
    # Fewer levels gain from more clipping, and so do larger groups.
    step = min(0.04 * 2 ** (0.7 * (4 - target.bits)), 0.09)
    first = _both(*((1 - step) ** k for k in (0, -1, 1, 2, 3, 5, 8, 13)))
    near = 1 - step / 2, 1 + step / 2
    if symmetric:
        return [first, _both(*near, 1 - step / 4, 1 + step / 4)]
    return [first, [*_both(*near), (1 - 2 * step, 1), (1, 1 - 2 * step)]]


class _Best(NamedTuple):
    error: Value
    scale: Value
    zero: Value
    above: Value  # the factors that gave this scale and zero point
    below: Value


def _least(trials: Sequence[_Best]) -> _Best:
    """The trial with the least error. Ties keep the earlier trial."""
    best = trials[0]
    for trial in trials[1:]:
        wins = trial.error < best.error
        best = _Best(*(select(wins, *pair) for pair in zip(trial, best, strict=True)))
    return best


def searched_parameters(
    x: Traced,
    importance: Traced | None,
    grouping: Grouping,
    target: Format,
    symmetric: bool,
    stored: Format | None,
) -> tuple[Parameters, list[Traced]]:
    """The best scale and zero point, and the arrays of groups that they are made of."""
    found = reaches(x, grouping, symmetric=False)
    above, below = (reach.value for reach in found)
    format, largest = found[0].format, larger(above, below)
    values = lanes_of(x, format)
    values, weight = select(is_finite(values), values.loose, 0), None
    if importance is not None:
        (most,) = reaches(importance, Grouping(None), symmetric=True)
        own, top = (lanes_of(part, format) for part in (importance, most))
        weight = relative_weight(select(is_finite(own) & (own > 0), own.loose, 0), top)

    def along_x(value: Value) -> Value:
        return spread(combine(format, value, *found), x, grouping).value

    def trial(parameters: Parameters, *factors: Value) -> _Best:
        scale, zero = parameters
        miss = quantization.steps_missed(values * along_x(1 / scale), along_x(zero), target)
        terms = miss * miss if weight is None else miss * miss * weight
        total = over_groups(x, grouping, "add", terms, format, lambda total, _: total)
        step = scale / largest  # in these units a square neither overflows nor underflows
        return _Best(total.value * step * step, scale, zero, *factors)

    one, standard = const(1, largest.lane), [largest] if symmetric else [above, below]
    best = trial(quantization.affine_parameters(standard, x.format, target, stored), one, one)
    centre = one, one
    for factors in _rounds(target, symmetric):
        trials = []
        for up, down in ((centre[0] * a, centre[1] * b) for a, b in factors):
            parameters = quantization.trial_parameters(
                [above, below], [up, down], symmetric, target, stored
            )
            trials.append(trial(parameters, up, down))
        winner = _least(trials)
        centre = winner.above, winner.below
        unsafe = quantization.overflows(
            (winner.scale, winner.zero), [above, below], x.format, target
        )
        best = _least([best, winner._replace(error=select(unsafe, math.inf, winner.error))])
    return (best.scale, best.zero), found
