"""Decides which arrays a call stores. Every other array is computed by the kernels that read it.

The cutter walks from the results back to the operands. It knows at each array all the *demands*
on it: which kernels read which of its elements. It stores the array if those kernels cannot
compute it, or if that costs less than computing it in each. A cut changes no bits, so the cutter
looks at the lengths of the call at hand, and its choice stays correct for any others.

Kernels run by *levels*, from the highest down to 0, which writes the results. A stored array has
the level at which it is written. Lower levels read it, and its own level computes it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastops._dispatch.schedule import MAX_ARRAYS
from fastops._graph import maps
from fastops._graph.arrays import (
    Array,
    Computed,
    Constant,
    Given,
    Opaque,
    OpaqueResult,
    Pointwise,
    Reshaped,
    Viewed,
    Whole,
    array_inputs,
)
from fastops._graph.costs import Costs
from fastops._graph.maps import IndexMap
from fastops._graph.nodes import Kind, Node
from fastops._graph.patchwork import Cut, Part, Patchwork, Updated
from fastops._ir.sizes import size_class

_MAX_READS = MAX_ARRAYS - 8  # the rest is left for outputs, and for the totals of reductions
_MAX_NUMBERS = 2 * MAX_ARRAYS
# A long kernel compiles slowly. Past `_LONG_KERNEL` steps, it is cut where an iteration of the
# user's Python loop ends, so that the pieces are equal and compile once. Past `_LONGEST_KERNEL`
# steps, it is cut anywhere.
_LONG_KERNEL, _LONGEST_KERNEL = 200, 400
_MAX_REDUCTIONS = 8
# The most cells that one loop may be cut into. The limit is higher if all the cells read one array,
# since they then share a kernel.
_MAX_CELLS, _MAX_CELLS_ALIKE = 9, 27
_MAX_DEMANDS = 64
_SMALL_WINDOW = 16  # An update of less than 1 / _SMALL_WINDOW of an array is made in place.


@dataclass(eq=False)
class _Kernel:
    """What has been put into the computation of one output so far."""

    root: Array
    reads: int = 0  # the demands that are still open, each of which may become an array to read
    numbers: int = 0
    steps: int = 0
    volume: int = 0  # the most elements that one of its steps has
    reductions: int = 0
    row: Any = None  # the shape and the axes that its reductions run over
    has_whole: bool = False  # whether a step cannot be computed in parts, as a reduction cannot
    takes_passes: bool = False  # whether one of its reductions needs separate loops
    is_full: bool = False
    tables: set[Array] = field(default_factory=set)
    edges: set[tuple[int, int]] = field(default_factory=set)  # where its loop is cut, by axis


@dataclass(eq=False)
class _Demand:
    """A request by the `kernels` of one level to read an array's elements through `map`.

    With `is_root`, those elements are also written out as they are, as a result or a stored array.
    """

    level: int
    map: IndexMap
    kernels: set[_Kernel]
    is_root: bool


class Cutter:
    """`levels` has the arrays to store. Those in `in_place` are updates that overwrite their base.

    `roots` has the array that each result is written from.
    """

    def __init__(self, arrays: Sequence[Array], roots: Collection[Array]) -> None:
        self.levels: dict[Array, int] = {}
        self.in_place: set[Array] = set()
        self._results, self._costs = set(roots), Costs(arrays)
        self._small, self._scattered = _updates_in_place(arrays)
        self._demands: dict[Array, dict[Any, _Demand]] = defaultdict(dict)
        self._read_in_memory: dict[Array, int] = {}  # the highest level that needs it stored
        for root in roots:
            self._demand_root(root, 0)
        for array in reversed(arrays):
            demands = list(self._demands.pop(array, {}).values())
            if (demands or array in self._read_in_memory) and not isinstance(array, Given):
                self._visit(array, demands)

    def _demand(
        self, array: Array, level: int, map: IndexMap, kernels: set[_Kernel], is_root: bool = False
    ) -> None:
        if isinstance(array, Constant):
            return
        demands, key = self._demands[array], (level, map.key)
        demand = demands.get(key) or demands.setdefault(key, _Demand(level, map, set(), False))
        if map.volume > demand.map.volume:
            demand.map = map
        for kernel in kernels - demand.kernels:
            kernel.reads += 1
        demand.kernels |= kernels
        demand.is_root |= is_root

    def _demand_root(self, array: Array, level: int) -> None:
        self._demand(array, level, maps.identity(array.concrete_shape), set(), is_root=True)

    def _need_in_memory(self, array: Array, level: int) -> None:
        self._read_in_memory[array] = max(level, self._read_in_memory.get(array, 0))

    def _visit(self, array: Array, demands: list[_Demand]) -> None:
        top = max([self._read_in_memory.get(array, 0), *(demand.level for demand in demands)])
        if isinstance(array, OpaqueResult):
            self._need_in_memory(array.inputs[0], top)
        elif isinstance(array, Opaque):
            self.levels |= dict.fromkeys([array, *array.results], top + 1)
            for x in array_inputs(array):
                self._need_in_memory(x.inputs[0] if isinstance(x, Viewed) else x, top + 1)
        elif array in self._read_in_memory:
            self._store(array, top + 1)
        elif isinstance(array, Viewed):
            self._inline(array, demands)
        elif self._is_redundant(array, demands):
            highest = [demand for demand in demands if demand.level == top]
            if self._can_write_too(array, highest) and self._fits(array, highest):
                self._store(array, top, highest)
            else:
                self._store(array, top + 1)
        elif self._fits(array, demands):
            self._inline(array, demands)
        else:
            self._store(array, top + 1)

    def _store(self, array: Array, level: int, readers: Sequence[_Demand] = ()) -> None:
        """Store an array at `level`. `readers` are the demands of that same level, which compute
        the array themselves.
        """
        self.levels[array] = level
        root = _Demand(level, maps.identity(array.concrete_shape), set(), is_root=True)
        if isinstance(array, Reshaped):  # its input is written to a view of it
            self._demand_root(array.inputs[0], level)
        elif isinstance(array, Updated) and array in self._small:
            self.in_place.add(array)
            base, value = array.inputs
            self._need_in_memory(base, level)
            self._demand(value, level, array.broadcast.concrete(), set(), is_root=True)
        else:
            self._inline(array, [*readers, root])

    def _can_write_too(self, array: Array, demands: list[_Demand]) -> bool:
        """Whether the kernel behind these demands could also store the array, at no extra work."""
        if any(kernel.takes_passes for demand in demands for kernel in demand.kernels):
            return False
        if isinstance(array, Whole) or array in self._costs.of_rows:
            return isinstance(array, Computed)
        return (
            isinstance(array, Pointwise)
            and len(demands) == 1
            and demands[0].map.is_identity(array.concrete_shape)
        )

    def _is_redundant(self, array: Array, demands: list[_Demand]) -> bool:
        """Whether computing the array for each demand would cost more than storing it."""
        costs, levels = self._costs, {demand.level for demand in demands}
        if len(demands) > _MAX_DEMANDS:
            return True
        if isinstance(array, Whole | Reshaped) or array in costs.of_rows:
            return len(levels) > 1
        copies = sum(math.prod(demand.map.lengths) for demand in demands)
        if costs.repays_copies(array, copies, array in self._results):
            return True
        computed = sum(demand.map.volume for demand in demands)
        if array.size == 1 or computed < 2 * copies or not costs.is_costly(array):
            return False
        if costs.repays_broadcast(array, computed):
            return True
        # `size_class` adds a guard, so that a much larger call is planned again.
        for demand in demands:
            for kernel in demand.kernels:
                size_class(math.prod(kernel.root.shape), 3)
        return False

    def _fits(self, array: Array, demands: list[_Demand]) -> bool:
        """Whether the kernels behind these demands can compute the array."""
        if isinstance(array, Patchwork):
            return self._patchwork_fits(array, demands)
        uses = Counter(kernel for demand in demands for kernel in demand.kernels)
        if isinstance(array, Whole | Reshaped) and not self._whole_fits(array, demands, uses):
            return False
        reads = len(array_inputs(array)) - isinstance(array, Pointwise)
        numbers = _count_numbers(array)
        for kernel, count in uses.items():
            is_long = kernel.steps > _LONG_KERNEL or 4 * kernel.numbers > 3 * _MAX_NUMBERS
            if kernel.steps > _LONGEST_KERNEL or (is_long and _is_same_step(array, kernel.root)):
                kernel.is_full = True
            if (
                kernel.is_full
                or kernel.reads + len(kernel.tables) + count * reads > _MAX_READS
                or kernel.numbers + count * numbers > _MAX_NUMBERS
            ):
                return False
        return True

    def _whole_fits(self, array: Array, demands: list[_Demand], kernels: Iterable[_Kernel]) -> bool:
        if not all(demand.map.covers(array.concrete_shape) for demand in demands):
            return False
        if any(kernel.edges for kernel in kernels):
            return False
        if not (row := _row_of(array)):
            return True
        if array not in self._costs.of_rows and any(k.volume > array.size for k in kernels):
            # The reduction needs separate passes, so it is stored and not put in a larger kernel.
            return False
        return all(k.row in (None, row) and k.reductions < _MAX_REDUCTIONS for k in kernels)

    def _patchwork_fits(self, array: Patchwork, demands: list[_Demand]) -> bool:
        concrete = array.concrete()
        sources = {x.inputs[0] if isinstance(x, Viewed) else x for x in array.inputs}
        most = _MAX_CELLS_ALIKE if len(sources) == 1 else _MAX_CELLS
        edges: dict[_Kernel, set[tuple[int, int]]] = {}
        reads: Counter[_Kernel] = Counter()
        for demand in demands:
            if not (found := _parts(concrete, demand.map)):
                return False
            parts, crossed = found
            if crossed and array in (self._small if demand.is_root else self._scattered):
                return False
            for kernel in demand.kernels if crossed else ():
                edges[kernel] = edges.get(kernel, kernel.edges) | crossed
                reads[kernel] += len(parts) - 1
        return not any(
            kernel.has_whole
            or kernel.reads + len(kernel.tables) + reads[kernel] > _MAX_READS
            or _count_cells(own) > most
            for kernel, own in edges.items()
        )

    def _inline(self, array: Array, demands: Iterable[_Demand]) -> None:
        """Replace each demand by demands on the array's inputs."""
        for demand in demands:
            level, kernels = demand.level, demand.kernels
            for kernel in kernels:
                kernel.reads -= 1
            if isinstance(array, Viewed):
                map = demand.map.through(array.map.concrete())
                self._demand(array.inputs[0], level, map, kernels, demand.is_root)
            elif isinstance(array, Patchwork):
                found = _parts(array.concrete(), demand.map)
                assert found
                for kernel in kernels:
                    kernel.edges |= found[1]
                for part, map in found[0]:
                    self._demand(part, level, map, kernels, demand.is_root)
            else:
                self._compute(
                    array, demand, kernels | {_Kernel(array)} if demand.is_root else kernels
                )

    def _compute(self, array: Array, demand: _Demand, kernels: set[_Kernel]) -> None:
        tables = array.traits.tables if isinstance(array, Computed) else frozenset()
        for kernel in kernels:
            kernel.steps += 1
            kernel.volume = max(kernel.volume, demand.map.volume)
            kernel.numbers += _count_numbers(array)
            kernel.tables.update(array.inputs[i] for i in tables)
            if not isinstance(array, Pointwise):
                kernel.has_whole = True
                kernel.reads += 1  # it may need a temporary after all
                if row := _row_of(array):
                    kernel.row, kernel.reductions = row, kernel.reductions + 1
                    kernel.takes_passes |= array not in self._costs.of_rows
        for i, x in enumerate(array.inputs):
            if i in tables:
                self._need_in_memory(x, demand.level)
            elif isinstance(x, Array):
                map = maps.identity(x.concrete_shape)
                if isinstance(array, Pointwise):
                    broadcast = array.broadcasts[i]
                    map = demand.map.through(broadcast.concrete()) if broadcast else demand.map
                self._demand(x, demand.level, map, kernels)


def _count_numbers(array: Array) -> int:
    """The most numbers that a kernel is given for this step. Literals are compiled in."""
    if not isinstance(array, Computed):
        return 0
    kinds = {x.kind for x in array.inputs if isinstance(x, Node)}
    is_plain = isinstance(array, Pointwise) and not array.traits.tables
    return 0 if is_plain and kinds == {Kind.LITERAL} else array.traits.number_ports


def _count_cells(edges: set[tuple[int, int]]) -> int:
    return math.prod(count + 1 for count in Counter(axis for axis, _ in edges).values())


def _updates_in_place(arrays: Sequence[Array]) -> tuple[set[Array], set[Array]]:
    """The updates that overwrite their base if they are stored, and those that must be stored.

    A small update is cheap in place. Cutting a loop around it saves storing its base, and suits
    a few updates of rows or borders, but not many scattered ones.
    """
    in_place: set[Array] = set()
    scattered: set[Array] = set()
    edges: dict[Array, set[tuple[int, int]]] = {}  # of each update and the ones before it
    for array in arrays:
        if not isinstance(array, Updated):
            continue
        base, window = array.inputs[0], array.window.concrete()
        own = edges[array] = set() if base in scattered else set(edges.get(base, ()))
        for axis, length in enumerate(array.concrete_shape):
            first, last = window.span(axis)
            own.update((axis, edge) for edge in (first, last + 1) if 0 < edge < length)
        is_small = window.volume * _SMALL_WINDOW < array.size
        if array.has_gaps or (is_small and (base in scattered or _count_cells(own) > _MAX_CELLS)):
            scattered.add(array)
        elif is_small and base not in edges:
            in_place.add(array)
    return in_place | scattered, scattered


def _is_same_step(array: Array, other: Array) -> bool:
    """Whether two arrays come from the same operation on the same line."""
    if not (isinstance(array, Computed) and isinstance(other, Computed)):
        return False
    return (array.node.operation, array.node.location) == (
        other.node.operation,
        other.node.location,
    )


def _row_of(array: Array) -> Any:
    """For a reduction, the shape and the axes that it runs over."""
    if isinstance(array, Whole) and array.traits.reduced_axes and (inputs := array_inputs(array)):
        return inputs[0].concrete_shape, array.traits.reduced_axes
    return None


def _parts(array: Patchwork, map: IndexMap) -> tuple[list[Part], set[tuple[int, int]]] | None:
    """The parts that a map reads, and the edges between them. None if no cuts separate them."""
    parts: list[Part] = []
    edges: set[tuple[int, int]] = set()
    pending = [map]
    while pending:
        found = array.locate(own := pending.pop())
        if found is None:
            return None
        if isinstance(found, Cut):
            edges.update((found.axis, edge) for edge in found.edges)
            pending += found.apply(own)
        else:
            parts.append(found)
    return parts, edges
