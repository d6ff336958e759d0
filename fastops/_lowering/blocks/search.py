"""Finds the scale, and offset, under which the elements of one lane have the least squared error.

Rounding with a trial scale fixes each element's level, and least squares then gives the best scale
for those levels, with its error, from three sums. The trials differ in where they put the extreme
elements. The sums run in one order, so every target makes the same choice.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

from fastops._formats.blocks import StructFormat
from fastops._ir.folds import array, fold
from fastops._ir.values import (
    F32,
    I32,
    U32,
    Operand,
    Value,
    clamp,
    const,
    fma,
    larger,
    select,
    smaller,
)
from fastops._lowering.blocks.fields import Stored, code_of, write_codes, write_nibbles

_WHOLE = 1.5 * 2**23  # Adding this to a small float32 rounds it to a whole number.
_TINY = 2.0**-40  # stands for an extent of zero; far below any float16 scale
# This is added to each relative weight, so that elements without importance still break ties.
_LEAST_WEIGHT = 2.0**-30


def whole(y: Value, least: Operand, most: Operand) -> Value:
    """The nearest whole number in a range."""
    return (clamp(y, least, most) + _WHOLE) - _WHOLE


def reciprocal(scale: Value) -> Value:
    return select(scale.eq(0), 0, 1 / scale)


def relative_weight(weight: Value, largest: Value) -> Value:
    """A weight of at most 1, so that no sum overflows."""
    return weight / larger(largest, 2.0**-149) + _LEAST_WEIGHT


def least_of(
    trial: Callable[..., Sequence[Value]], first: Sequence[Value], rows: Sequence[Sequence[float]]
) -> list[Value]:
    """The outcome of `trial(best, *row)` with the least error, which is its first part.

    The error is not returned. `best` is the winner so far, or `first`. Ties keep the earlier trial.
    """

    def step(best: list[Value], *row: Value) -> list[Value]:
        outcome = trial(best[1:], *row)
        better = outcome[0] < best[0]
        return [select(better, new, old) for new, old in zip(outcome, best, strict=True)]

    columns = (array([const(x, F32) for x in column]) for column in zip(*rows, strict=True))
    return fold(step, [const(math.inf, F32), *first], *columns)[1:]


class Levels(NamedTuple):
    """What an element can be, in units of its scale: a range of whole numbers, or a code book."""

    format: StructFormat

    @property
    def least(self) -> float:
        return self.format.book[0] if self.format.book else self.format.codes.least

    @property
    def most(self) -> float:
        return self.format.book[-1] if self.format.book else self.format.codes.most

    def _past_halfway(self, y: Value) -> list[Value]:
        return [y > (a + b) / 2 for a, b in pairwise(self.format.book)]

    def nearest(self, y: Value) -> Value:
        if not self.format.book:
            return whole(y, self.least, self.most)
        level = const(self.least, F32)
        for past, above in zip(self._past_halfway(y), self.format.book[1:], strict=True):
            level = select(past, above, level)
        return level

    def stored(self, elements: Sequence[Value], scaled: Callable[[Value], Value]) -> Stored:
        """The codes of the levels nearest to `scaled` of each element."""
        format = self.format
        if format.book:
            return write_nibbles(format, elements, lambda x: self._index(scaled(x)))
        numbers = (self.nearest(scaled(x)).to(I32) for x in elements)
        return write_codes(format, [code_of(number, format.codes) for number in numbers])

    def _index(self, y: Value) -> Value:
        return reduce(Value.__add__, (past.to(U32) for past in self._past_halfway(y)))


class Block:
    """The finite float32 elements of one lane, and their weights if there are any."""

    def __init__(self, elements: Sequence[Value], weights: Sequence[Value] | None) -> None:
        self.elements = elements
        self._arrays = [array(elements)]
        self.largest_weight: Value | None = None
        if weights is not None:
            self.largest_weight = largest = reduce(larger, weights)
            self._arrays.append(array([relative_weight(weight, largest) for weight in weights]))

    @cached_property
    def low(self) -> Value:
        return reduce(smaller, self.elements)

    @cached_property
    def high(self) -> Value:
        return reduce(larger, self.elements)

    @cached_property
    def extreme(self) -> Value:
        """The element of the largest magnitude; never zero."""
        return select(self.high > -self.low, larger(self.high, _TINY), smaller(self.low, -_TINY))

    @cached_property
    def _moments(self) -> list[Value]:
        """The sum of the weights, and the weighted sum of the elements."""
        return self.sums(lambda x: [(const(1, F32), None), (x, None)])

    @property
    def weight(self) -> Value:
        return self._moments[0]

    @property
    def mean(self) -> Value:
        return self._moments[1] / self.weight

    def sums(self, terms: Callable[[Value], Sequence[tuple[Value, Value | None]]]) -> list[Value]:
        """The weighted sum of each product that `terms` makes of an element. None stands for 1."""

        def step(totals: list[Value], x: Value, *weight: Value) -> list[Value]:
            weighted = ((a * weight[0] if weight else a, b) for a, b in terms(x))
            pairs = zip(totals, weighted, strict=True)
            return [total + a if b is None else fma(a, b, total) for total, (a, b) in pairs]

        return fold(step, [const(0, F32)] * len(terms(self.elements[0])), *self._arrays)

    def error(self, levels: Levels, scale: Value, offset: Value | None = None) -> Value:
        """The squared error that is left under a scale and offset."""
        inverse = reciprocal(scale)

        def terms(x: Value) -> list[tuple[Value, Value]]:
            x = x if offset is None else x - offset
            residual = fma(-scale, levels.nearest(x * inverse), x)
            return [(residual, residual)]

        return self.sums(terms)[0]


def fit_scale(block: Block, levels: Levels, targets: Sequence[float]) -> Value:
    """The best scale of either sign. Each trial puts the extreme element at one of `targets`."""

    def trial(best: list[Value], target: Value) -> list[Value]:
        inverse = target / block.extreme

        def terms(x: Value) -> list[tuple[Value, Value]]:
            level = levels.nearest(x * inverse)
            # Sums of residuals avoid the cancellation that sums of `x` would suffer.
            residual = x * inverse - level
            return [(residual, residual), (level, residual), (level, level)]

        squares, along, norm = block.sums(terms)
        correction = along / norm
        return [(squares - correction * along) / (target * target), (correction + 1) / inverse]

    if block.largest_weight is not None:
        # One element may matter so much that it pays to clip the others far.
        targets = [*targets, *(levels.least * factor for factor in (1.4, 2, 3))]
    return least_of(trial, [const(0, F32)], [(target,) for target in targets])[0]


class Trial(NamedTuple):
    """One trial of `fit_line`. It moves the lowest and highest levels by `low` and `high` steps.

    It starts from the block's range or, with `from_best`, from the best fit so far.
    """

    low: float
    high: float
    from_best: bool = False


def fit_line(
    block: Block, levels: Levels, trials: Sequence[Trial], below_zero: bool
) -> tuple[Value, Value]:
    """The best scale and offset. With `below_zero`, the offset may not be positive."""
    most, mean, weight = levels.most, block.mean, block.weight
    low = smaller(block.low, 0) if below_zero else block.low
    whole_range = [(block.high - low) / most, low]

    def trial(best: list[Value], down: Value, up: Value, from_best: Value) -> list[Value]:
        step, start = (select(from_best > 0, *pair) for pair in zip(best, whole_range, strict=True))
        inverse = most / larger(step * (most + up - down), _TINY)
        # Levels are counted from the mean's level, so that one heavy weight does not swamp the
        # sums.
        start += down * step
        middle = whole((mean - start) * inverse, 0, most)
        shift = -start * inverse - middle

        def terms(x: Value) -> list[tuple[Value, Value | None]]:
            level = whole(fma(x, inverse, shift), -middle, most - middle)
            return [(level, None), (level, level), (level, x)]

        total, squares, along = block.sums(terms)
        spread, along = squares - total * total / weight, along - total * mean
        scale, centre = along / spread, total / weight + middle
        offset = mean - scale * centre
        if below_zero:
            through_zero = (along + weight * centre * mean) / (spread + weight * centre * centre)
            scale, offset = select(offset > 0, through_zero, scale), smaller(offset, 0)
        # The error, less the part that no choice changes.
        bias = select(offset < 0, 0, mean - scale * centre) if below_zero else const(0, F32)
        error = scale * (scale * spread - 2 * along) + weight * bias * bias
        return [select((spread > 0) & (scale > 0), error, math.inf), scale, offset]

    scale, offset = least_of(trial, whole_range, trials)
    return scale, offset


def spaced(first: float, last: float, count: int) -> list[float]:
    return [first + (last - first) * i / (count - 1) for i in range(count)]


def line_trials(count: int) -> list[Trial]:
    """Trials on a square grid that mostly narrows the range, then one more from the best fit."""
    moves = spaced(-0.3, 0.6, count)
    return [*(Trial(low, -high) for low in moves for high in moves), Trial(0, 0, from_best=True)]
