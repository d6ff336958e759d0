"""Finds the entry of a grid that is nearest to some magnitudes, exactly and without branches.

An entry's weighted squared distance is a sum over its positions. So it is the cost of its first
half plus the cost of its second half, and a grid has at most 81 different halves. For each first
half, only the cheapest of the second halves that follow it matters. Those minima overlap, and
share their work. A cost is an integer whose low bits spell out the entry, so that the least cost
also names the winner.
"""

import operator
from collections.abc import Sequence
from functools import cache, cached_property, reduce

import numpy as np

from fastops._formats.grids import grid_of
from fastops._ir.values import (
    F32,
    I32,
    U16,
    U32,
    Value,
    const,
    constant_entry,
    fma,
    larger,
    smaller,
)

_NAME_BITS = 13  # A cost's low bits name its entry, as 8 digits in base 3 or 4 digits in base 8.
_COST_RANGE = 0.99 * 2.0 ** (31 - _NAME_BITS)
_LARGEST = 2.0**16  # a magnitude this far past the grid takes the top level in any case
# No element counts for less than this share of the largest weight in its vector. The integer costs
# could not tell the levels of a lighter element apart.
_LEAST_WEIGHT = 2.0**-8

Half = tuple[int, ...]  # the number of the level at each position


def _shared_pairs(sets: list[set[int]], count: int) -> tuple[list[list[int]], list[list[int]]]:
    """Give a new number to the pair that the most sets hold, and repeat while two sets share one.

    The sets hold numbers below `count`. Returns the pairs, and the sets in terms of all numbers.
    """
    holds = np.array([[i in members for i in range(count)] for members in sets], np.float32)
    pairs = []
    while (together := np.triu(holds.T @ holds, 1)).max() >= 2:
        pair = list(divmod(int(together.argmax()), len(together)))
        both = holds[:, pair].prod(axis=1, keepdims=True)
        holds[:, pair] -= both
        holds = np.hstack([holds, both])
        pairs.append(pair)
    return pairs, [np.flatnonzero(row).tolist() for row in holds]


class Grid:
    """A code book whose entries are vectors of `width` magnitudes."""

    def __init__(self, name: str) -> None:
        self.entries = grid_of(name)
        self.width: int = self.entries.shape[1]
        self.magnitudes: list[int] = np.unique(self.entries).tolist()
        self._digits = np.searchsorted(self.magnitudes, self.entries)

    def word(self, index: Value) -> Value:
        """Four magnitudes as the bytes of a uint32. The index counts such words, not entries."""
        return constant_entry(self.entries.tobytes(), U32, index)

    def entry(self, index: Value) -> list[Value]:
        """The float32 magnitudes of the entry at an int32 index."""
        words = [self.word(index * (self.width // 4) + i) for i in range(self.width // 4)]
        return [((word >> 8 * i) & 0xFF).view(I32).to(F32) for word in words for i in range(4)]

    @cached_property
    def _index_by_name(self) -> bytes:
        base = len(self.magnitudes)
        indexes = np.zeros(base**self.width, "<u2")
        indexes[self._digits @ base ** np.arange(self.width)] = np.arange(len(self.entries))
        return indexes.tobytes()

    @cached_property
    def _plan(self) -> tuple[list[Half], list[list[int]], dict[Half, list[int]]]:
        """The second halves, the pairs to take minima of, and what follows each first half."""
        rows, middle = [tuple(row) for row in self._digits.tolist()], self.width // 2
        seconds = sorted({row[middle:] for row in rows})
        followers: dict[Half, set[int]] = {}
        for row in rows:
            followers.setdefault(row[:middle], set()).add(seconds.index(row[middle:]))
        pairs, sets = _shared_pairs(list(followers.values()), len(seconds))
        return seconds, pairs, dict(zip(followers, sets, strict=True))

    def _costs(self, ys: Sequence[Value], weights: Sequence[Value] | None) -> list[list[Value]]:
        """For each position, how much more each level costs than the first level."""
        first, *others = self.magnitudes
        ys = [larger(smaller(y, _LARGEST), -_LARGEST) for y in ys]
        bounds = [(2 * abs(y) + (others[-1] + first)) * (others[-1] - first) for y in ys]
        if weights is None:
            factors = [_COST_RANGE / reduce(operator.add, bounds)] * self.width
        else:
            least = reduce(larger, weights) * _LEAST_WEIGHT
            weights = [larger(weight, least) for weight in weights]
            unit = _COST_RANGE / reduce(operator.add, map(operator.mul, bounds, weights))
            factors = [unit * weight for weight in weights]
        costs = []
        for position, (y, factor) in enumerate(zip(ys, factors, strict=True)):
            place, pull = len(self.magnitudes) ** position, y * factor
            # This is (y - level)^2 - (y - first)^2, times the factor.
            extras = (fma(pull, 2 * (first - m), factor * (m * m - first * first)) for m in others)
            named = ((x.to(I32) << _NAME_BITS) + digit * place for digit, x in enumerate(extras, 1))
            costs.append([const(0, I32), *named])
        return costs

    def nearest(self, ys: Sequence[Value], weights: Sequence[Value] | None) -> Value:
        """The int32 index of the entry nearest to `width` numbers. Weights must be positive."""
        costs, (seconds, pairs, followers) = self._costs(ys, weights), self._plan

        @cache
        def cost(digits: Half, start: int) -> Value:
            """The cost of these levels from a position on."""
            if len(digits) == 1:
                return costs[start][digits[0]]
            middle = len(digits) // 2
            return cost(digits[:middle], start) + cost(digits[middle:], start + middle)

        minima = [cost(half, self.width // 2) for half in seconds]
        for a, b in pairs:
            minima.append(smaller(minima[a], minima[b]))
        totals = [
            cost(half, 0) + _least([minima[i] for i in members])
            for half, members in followers.items()
        ]
        name = _least(totals) & ((1 << _NAME_BITS) - 1)
        return constant_entry(self._index_by_name, U16, name).to(I32)


def _least(costs: Sequence[Value]) -> Value:
    """The minimum as a balanced tree, whose steps do not wait for each other."""
    if len(costs) == 1:
        return costs[0]
    return smaller(_least(costs[: len(costs) // 2]), _least(costs[len(costs) // 2 :]))
