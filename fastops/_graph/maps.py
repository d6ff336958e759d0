"""Index maps: every view of an array in one form, so that a view of a view is one view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fastops._dispatch.layout import View
from fastops._graph import indexes
from fastops._ir.loop import Shape
from fastops._ir.sizes import value_of

# The axis of the source that one axis of a view moves along, and the size of its step.
Move = tuple[int, int] | None


class IndexMap:
    """Says which element of a source array stands at each position of an array of `shape`.

    The first position reads the element at `starts`, and each axis has one of the `moves`. An axis
    that is broadcast or has length 1 has None. Lengths, starts and steps may be symbolic.
    """

    __slots__ = ("_key", "moves", "shape", "starts")

    def __init__(self, shape: Shape, starts: Shape, moves: tuple[Move, ...]) -> None:
        self.shape, self.starts, self.moves = shape, starts, moves
        self._key: tuple[Any, ...] | None = None

    @property
    def key(self) -> tuple[Any, ...]:
        """A key that is equal for maps that read the same elements in this call, however they
        broadcast them.
        """
        if self._key is None:
            pairs = zip(self.moves, self.shape, strict=True)
            moves = [move and (move[0], value_of(move[1]), value_of(n)) for move, n in pairs]
            self._key = tuple(map(value_of, self.starts)), *moves
        return self._key

    def same_as(self, other: IndexMap) -> bool:
        """Whether the two maps have equal keys. If so, guards keep them equal in later calls."""
        return self is other or (
            self.key == other.key
            and (self.starts, self.moves, self.lengths)
            == (other.starts, other.moves, other.lengths)
        )

    @property
    def lengths(self) -> Shape:
        """The shape, with 1 for each axis that is broadcast."""
        return tuple(n if move else 1 for move, n in zip(self.moves, self.shape, strict=True))

    @property
    def volume(self) -> int:
        """The number of positions in this call."""
        return math.prod(map(value_of, self.shape))

    def concrete(self) -> IndexMap:
        """This map with plain integers for this call's sizes, for choices that affect
        only speed.
        """
        moves = tuple(move and (move[0], value_of(move[1])) for move in self.moves)
        return IndexMap(tuple(map(value_of, self.shape)), tuple(map(value_of, self.starts)), moves)

    def through(self, inner: IndexMap) -> IndexMap:
        """The map to the source of `inner`, where this map's own source is the view `inner`."""
        if not inner.starts:
            return SCALAR
        starts = list(inner.starts)
        for start, move in zip(self.starts, inner.moves, strict=True):
            if move:
                starts[move[0]] += start * move[1]
        moves: list[Move] = []
        for own in self.moves:
            if own and (move := inner.moves[own[0]]):
                moves.append((move[0], move[1] * own[1]))
            else:
                moves.append(None)
        return IndexMap(self.shape, tuple(starts), tuple(moves))

    def cut(self, axis: int, start: int, stop: int) -> IndexMap:
        """The map of the positions from `start` to `stop` along one axis."""
        starts, moves, shape = list(self.starts), list(self.moves), list(self.shape)
        shape[axis] = stop - start
        if move := moves[axis]:
            starts[move[0]] += start * move[1]
            if shape[axis] == 1:
                shape[axis], moves[axis] = 1, None
        return IndexMap(tuple(shape), tuple(starts), tuple(moves))

    def movers(self, source_axis: int) -> list[int]:
        """The axes that move along one axis of the source."""
        return [i for i, move in enumerate(self.moves) if move and move[0] == source_axis]

    def span(self, source_axis: int) -> tuple[int, int]:
        """The least and the greatest index that the map reads along one axis of the source."""
        low = high = self.starts[source_axis]
        for move, length in zip(self.moves, self.shape, strict=True):
            if move and move[0] == source_axis:
                reach = (length - 1) * move[1]
                low, high = (low, high + reach) if move[1] > 0 else (low + reach, high)
        return low, high

    def is_apart_from(self, other: IndexMap) -> bool:
        """Whether two maps of one source surely read no element in common."""
        spans = ((self.span(axis), other.span(axis)) for axis in range(len(self.starts)))
        return any(own[1] < others[0] or others[1] < own[0] for own, others in spans)

    def covers(self, source: Shape) -> bool:
        """Whether the map reads all of the source forwards, and only reorders or adds axes."""
        pairs = [(move, n) for move, n in zip(self.moves, self.shape, strict=True) if move]
        long_axes = [axis for axis, length in enumerate(source) if length != 1]
        return sorted(move[0] for move, _ in pairs) == long_axes and all(
            move[1] == 1 and length == source[move[0]] for move, length in pairs
        )

    def keeps_axes(self) -> bool:
        """Whether each axis moves along the source's axis that NumPy would broadcast to it."""
        extra = len(self.shape) - len(self.starts)
        return extra >= 0 and all(not m or m[0] == i - extra for i, m in enumerate(self.moves))

    def is_identity(self, source: Shape) -> bool:
        return self.shape == source and self.keeps_axes() and self.covers(source)

    def view(self, source: View, shape: Shape) -> View:
        """The view of `source` that the map selects. `shape` is the map's shape or its
        `lengths`.
        """
        offset = source.offset
        for start, stride in zip(self.starts, source.strides, strict=True):
            offset += start * stride
        strides = tuple(source.strides[move[0]] * move[1] if move else 0 for move in self.moves)
        return View(source.dtype, shape, strides, source.slot, offset)


SCALAR = IndexMap((), (), ())  # the only map of an array without axes


def _map(shape: Shape, starts: Sequence[int], moves: Sequence[Move]) -> IndexMap:
    moving = tuple(None if n == 1 else move for n, move in zip(shape, moves, strict=True))
    return IndexMap(shape, tuple(starts), moving)


def identity(shape: Shape) -> IndexMap:
    return _map(shape, [0] * len(shape), [(axis, 1) for axis in range(len(shape))])


def broadcasting(source: Shape, shape: Shape) -> IndexMap:
    added = (None,) * (len(shape) - len(source))
    return IndexMap(shape, (0,) * len(source), added + identity(source).moves)


def transposing(source: Shape, order: Sequence[int]) -> IndexMap:
    shape = tuple(source[axis] for axis in order)
    return _map(shape, [0] * len(source), [(axis, 1) for axis in order])


def sliding(shape: Shape, axis: int) -> IndexMap:
    """Windows along an axis. `shape` is that of the result, whose last axis is one window."""
    rank = len(shape) - 1
    return _map(shape, [0] * rank, [*((i, 1) for i in range(rank)), (axis, 1)])


def indexing(source: Shape, index: indexes.Index) -> IndexMap:
    """The map of `source[index]`, for an index from `indexes.expanded`."""
    shape: list[int] = []
    starts: list[int] = []
    moves: list[Move] = []
    for item in index:
        if item is None:
            shape.append(1)
            moves.append(None)
        elif type(item) is int:
            starts.append(indexes.position(item, source[len(starts)]))
        else:
            first, count = indexes.bounds(item, source[len(starts)])
            shape.append(count)
            moves.append((len(starts), item[2]))
            starts.append(first)
    return _map(tuple(shape), starts, moves)


def splitting(source: Shape, shape: Shape) -> IndexMap | None:
    """The map of a reshape that only splits axes, and adds or drops axes of length 1. It is None
    for any other reshape. The array must not be empty.
    """
    moves: list[Move] = []
    pending = [(axis, length) for axis, length in enumerate(source) if length != 1]
    step = 1
    for length in reversed(shape):
        if length == 1:
            moves.append(None)
            continue
        axis, whole = pending[-1]
        moves.append((axis, step))
        step *= length
        if step == whole:
            pending.pop()
            step = 1
        elif step > whole:
            return None
    return IndexMap(shape, (0,) * len(source), tuple(reversed(moves)))


def reshaped_view(view: View, shape: Shape) -> View | None:
    """The memory of a non-empty view in another shape, or None if its strides forbid that."""
    runs: list[tuple[int, int]] = []  # the length and the stride of each run without gaps
    for length, stride in zip(view.shape, view.strides, strict=True):
        if length == 1:
            continue
        if runs and runs[-1][1] == length * stride:
            runs[-1] = runs[-1][0] * length, stride
        else:
            runs.append((length, stride))
    merged = view._replace(shape=tuple(n for n, _ in runs), strides=tuple(s for _, s in runs))
    split = splitting(merged.shape, shape)
    return None if split is None else split.view(merged, shape)
