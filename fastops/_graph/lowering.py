"""Writes out the steps of one level, with every view moved down to the arrays in memory."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastops._graph import maps
from fastops._graph.arrays import Array, Computed, Constant, Given, Pointwise, Viewed
from fastops._graph.maps import IndexMap
from fastops._graph.nodes import AxisOf, Kind, Node
from fastops._graph.patchwork import Cut, Part, Patchwork
from fastops._graph.stage import Step
from fastops._ir.loop import Shape
from fastops._ir.sizes import value_of


class Read(NamedTuple):
    """An operand of a stage that lies in memory. A table has no map, since it is read whole."""

    array: Array
    map: IndexMap | None


class Lengths(NamedTuple):
    """An operand of a stage that has a shape, and no elements to read."""

    shape: Shape


class _Lowered(NamedTuple):
    """A step, its number of axes, and a bit for each axis, from the last, that it varies along."""

    step: int
    rank: int = 0
    varies: int = 0


_Request = tuple[Array, IndexMap]


def _varying_axes(map: IndexMap) -> int:
    return sum(1 << i for i, move in enumerate(reversed(map.moves)) if move)


class Lowering:
    """The steps of all the kernels of a level. Each is there once, whichever kernels need it.

    `operands` has a `Read`, `Lengths`, or the position of a Python number in the call.
    """

    def __init__(self, level: int, levels: Mapping[Array, int]) -> None:
        self._level, self._levels = level, levels
        self.steps: list[Step] = []
        self.operands: list[Any] = []
        self.whole_steps: set[int] = set()  # The steps that must not be computed by two kernels.
        self._numbers: dict[Any, int] = {}  # each step's index in `steps`
        self._positions: dict[Any, int] = {}  # each operand's index in `operands`
        self._lowered: dict[Any, tuple[IndexMap, _Lowered]] = {}

    def cells(
        self, array: Array, map: IndexMap, region: IndexMap
    ) -> Iterator[tuple[int, IndexMap]]:
        """The steps that give an array's elements under `map`, each for a part of `region`."""
        pending = [(map, region)]
        while pending:
            map, region = pending.pop()
            found = self._lower(array, map if array.shape else maps.SCALAR)
            if isinstance(found, Cut):
                pending += reversed([*zip(found.apply(map), found.apply(region), strict=True)])
            else:
                yield found.step, region

    def read_by(self, step: int) -> Read | None:
        """What a step reads, if it does nothing else."""
        node = self.steps[step].node
        operand = self.operands[node.options] if node.kind is Kind.OPERAND else None
        return operand if type(operand) is Read else None

    def _find(self, array: Array, map: IndexMap) -> _Lowered | None:
        found = self._lowered.get((array, map.key))
        return found[1] if found and found[0].same_as(map) else None

    def _lower(self, root: Array, root_map: IndexMap) -> _Lowered | Cut:
        pending: list[tuple[Array, IndexMap, Any]] = [(root, root_map, None)]
        while pending:  # graphs run too deep for recursion
            array, map, needs = pending.pop()
            if needs is None:
                if self._find(array, map):
                    continue
                needs = self._needs(array, map)
                if isinstance(needs, Cut):
                    return needs
                pending.append((array, map, needs))
                pending += [(*request, None) for request in reversed(needs) if request]
            else:
                inputs = [
                    request and self._lowered[request[0], request[1].key][1] for request in needs
                ]
                self._lowered[array, map.key] = map, self._made(array, map, inputs)
        return self._lowered[root, root_map.key][1]

    def _is_in_memory(self, array: Array) -> bool:
        return isinstance(array, Given) or self._levels.get(array, 0) > self._level

    def _needs(self, array: Array, map: IndexMap) -> list[_Request | None] | Cut:
        """What must be lowered first. None stands for an input that is not read by elements."""
        if isinstance(array, Constant) or self._is_in_memory(array):
            return []
        if isinstance(array, Viewed):
            return [(array.inputs[0], map.through(array.map))]
        if isinstance(array, Patchwork):
            found = array.locate(map)
            assert found is not None, "the cutter stores what cannot be cut apart"
            return [found] if isinstance(found, Part) else found
        if not isinstance(array, Pointwise):
            is_covered = map.covers(array.shape)  # comparing adds the guards
            assert is_covered, "the cutter stores what is needed only in part"
        tables = array.traits.tables if isinstance(array, Computed) else ()
        needs: list[_Request | None] = []
        for i, x in enumerate(array.inputs):
            if i in tables or not isinstance(x, Array):
                needs.append(None)
            elif isinstance(array, Pointwise):
                broadcast = array.broadcasts[i]
                needs.append((x, map.through(broadcast) if broadcast else map))
            else:
                needs.append((x, maps.identity(x.shape)))
        return needs

    def _made(self, array: Array, map: IndexMap, inputs: list[Any]) -> _Lowered:
        if isinstance(array, Constant):
            return _Lowered(self._step(array.node))
        if self._is_in_memory(array):
            return _Lowered(self._operand(Read(array, map)), len(map.shape), _varying_axes(map))
        if isinstance(array, Viewed | Patchwork):
            lowered: _Lowered = inputs[0]
            return lowered
        if isinstance(array, Pointwise):
            step = self._applied(array, [x and x.step for x in inputs])
            rank = varies = 0
            for x in filter(None, inputs):
                rank, varies = max(rank, x.rank), varies | x.varies
            return _Lowered(step, rank, varies)
        pairs = zip(inputs, array.inputs, strict=True)
        steps = [lowered and self._in_full(lowered, x.shape) for lowered, x in pairs]
        if isinstance(array, Computed):
            step = self._applied(array, steps)
        else:
            lengths = tuple(AxisOf(axis) for axis in range(len(array.shape)))
            like = self._operand(Lengths(array.shape))
            step = self._step(Node(Kind.RESHAPE, (steps[0], like), lengths))
            self.whole_steps.add(step)
        return self._laid(step, map)

    def _applied(self, array: Computed, steps: list[int | None]) -> int:
        ranks = []
        for i, x in enumerate(array.inputs):
            ranks.append(len(x.shape) if isinstance(x, Array) else None)
            if i in array.traits.tables:
                steps[i] = self._operand(Read(x, None))
            elif isinstance(x, Node):
                steps[i] = self._step(x) if x.kind is Kind.LITERAL else self._operand(x.options)
        draw = array if array.traits.is_random else None  # equal draws have different bits
        step = self._step(array.node._replace(inputs=tuple(steps)), tuple(ranks), draw)
        if not isinstance(array, Pointwise):
            self.whole_steps.add(step)
        return step if array.item is None else self._step(Node(Kind.ITEM, (step,), array.item))

    def _in_full(self, lowered: _Lowered, shape: Shape) -> int:
        """The step broadcast to `shape`, unless it already has that whole shape."""
        if (lowered.rank, lowered.varies) == (len(shape), _varying_axes(maps.identity(shape))):
            return lowered.step
        return self._step(Node(Kind.BROADCAST, (lowered.step, self._operand(Lengths(shape))), None))

    def _laid(self, step: int, map: IndexMap) -> _Lowered:
        """A step that has its array's own axes, laid along the axes of a map that covers it."""
        if map.keeps_axes():
            return _Lowered(step, len(map.starts), _varying_axes(map))
        places = [-1] * len(map.starts)  # an axis of length 1 may go anywhere
        for place, move in enumerate(map.moves, -len(map.moves)):
            if move:
                places[move[0]] = place
        like = self._operand(Lengths(map.lengths))
        step = self._step(Node(Kind.TRANSPOSE, (step, like), tuple(places)))
        return _Lowered(step, len(map.shape), _varying_axes(map))

    def _step(self, node: Node, ranks: tuple[int | None, ...] = (), draw: Any = None) -> int:
        key = node.kind, node.inputs, node.options, node.operation, ranks, draw
        if key not in self._numbers:
            self._numbers[key] = len(self.steps)
            self.steps.append(Step(node, ranks))
        return self._numbers[key]

    def _operand(self, operand: Any) -> int:
        key = operand
        if isinstance(operand, Lengths):
            key = tuple(map(value_of, operand.shape))
        position = self._positions.setdefault(key, len(self.operands))
        if position == len(self.operands):
            self.operands.append(operand)
        elif isinstance(operand, Lengths):
            is_equal = operand == self.operands[position]  # comparing adds the guards
            assert is_equal
        return self._step(Node(Kind.OPERAND, (), position))
