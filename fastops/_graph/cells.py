"""Groups a level's cells, which are boxes of its outputs, into stages that share work."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from fastops._graph.lowering import Lowering
from fastops._graph.maps import IndexMap
from fastops._ir.sizes import value_of

# Cells of one shape that fill less than 1 / _MINOR of their output count as its borders.
_MINOR = 8


class Cell(NamedTuple):
    """A step of a `Lowering`, to be written to a region of an output that has `size` elements.

    `output` is the array that is being stored, or the position of a result.
    """

    step: int
    output: Any
    size: int
    region: IndexMap


def _shape(cell: Cell) -> tuple[int, ...]:
    return tuple(map(value_of, cell.region.shape))


def _steps_of(lowering: Lowering, root: int) -> set[int]:
    seen, pending = {root}, [root]
    while pending:
        inputs = {i for i in lowering.steps[pending.pop()].node.inputs if i is not None} - seen
        seen |= inputs
        pending += inputs
    return seen


def _is_read_of_array(lowering: Lowering, step: int) -> bool:
    read = lowering.read_by(step)
    return read is not None and read.map is not None and any(read.map.moves)


def in_stages(lowering: Lowering, cells: Sequence[Cell]) -> list[list[Cell]]:
    """Put together the cells of one shape that read the same elements, or fill one output.

    Borders stay apart, since each then has the same steps as the rest, and so the same kernel.
    Cells that share a reduction or a random draw come together, whatever their shapes. So do
    cells that each reduce, and that read the same elements.
    """
    if len(cells) < 2:
        return [[cell] for cell in cells]
    leaders = list(range(len(cells)))

    def leader(i: int) -> int:
        while leaders[i] != i:
            i = leaders[i]
        return i

    alike = Counter((cell.output, _shape(cell)) for cell in cells)
    first_with: dict[Hashable, int] = {}
    for i, cell in enumerate(cells):
        shape = _shape(cell)
        is_border = _MINOR * alike[cell.output, shape] * math.prod(shape) < cell.size
        steps = _steps_of(lowering, cell.step) if lowering.whole_steps or not is_border else set()
        shared: list[Hashable] = [*steps & lowering.whole_steps]
        if not is_border:
            shared.append(("output", cell.output, shape))
            reads = [step for step in steps if _is_read_of_array(lowering, step)]
            shared += ((step, shape) for step in reads)
            if steps & lowering.whole_steps:
                shared += (("reduced", step) for step in reads)
        for key in shared:
            leaders[leader(i)] = leader(first_with.setdefault(key, i))
    stages: dict[int, list[Cell]] = {}
    for i, cell in enumerate(cells):
        stages.setdefault(leader(i), []).append(cell)
    return list(stages.values())
