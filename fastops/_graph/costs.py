"""What it costs to compute an array again, and what it costs to store it.

The unit is one byte of a lane in a simple instruction. All of this affects only speed.
"""

import math
from collections.abc import Sequence

from fastops._graph.arrays import (
    Array,
    Computed,
    Constant,
    Given,
    OpaqueResult,
    Pointwise,
    Viewed,
    Whole,
    array_inputs,
)
from fastops._graph.patchwork import Patchwork

_READ = 3  # for a byte that is in the cache
_STORE = 32  # for a byte that is written, and then fetched again by a later kernel
# The cost of storing a byte of an array that stays in the cache, and the sizes in bytes that count
# as such. For a smaller array, the extra kernel's cost dominates.
_STORE_IN_CACHE, _CACHED_BYTES = 12, range(1 << 15, 1 << 22)
_KERNEL = 400_000  # for starting one more kernel
_HIDDEN = 48  # This much work for each element is hidden by a kernel's memory traffic.
_MOST = 1e9

# Beyond these sizes, a reduction takes several passes. They match `_dispatch.passes`.
_LONG_ROW, _ELEMENTS_A_ROW, _MANY_ROWS = 1 << 15, 1 << 13, 256
_LONG_COLUMN, _SMALL_ARRAY = 256, 1 << 14


def reads_rows(array: Array) -> bool:
    """Whether `array` is a reduction that a kernel can finish before it leaves the row."""
    if not (isinstance(array, Whole) and array.traits.reduced_axes):
        return False
    source = array_inputs(array)[0] if array_inputs(array) else array
    rows, length = array.size, source.size // array.size
    long_axes = [axis for axis, n in enumerate(source.concrete_shape) if n != 1]
    if long_axes and long_axes[-1] not in array.traits.reduced_axes:
        return length <= _LONG_COLUMN or source.size <= _SMALL_ARRAY
    return length <= max(_LONG_ROW, _ELEMENTS_A_ROW * rows) or rows >= _MANY_ROWS


class Costs:
    """For each array, the cost of one element if nothing that it depends on is stored."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._costs: dict[Array, float] = {}
        # The arrays with one value for each row of a reduction. A kernel computes those once a row.
        self.of_rows: set[Array] = set()
        for array in arrays:
            inputs = array_inputs(array)
            self._costs[array] = min(self._cost(array, inputs), _MOST)
            if reads_rows(array) or (
                isinstance(array, Pointwise | Viewed)
                and any(x in self.of_rows and x.size == array.size for x in inputs)
            ):
                self.of_rows.add(array)

    def _cost(self, array: Array, inputs: list[Array]) -> float:
        if isinstance(array, Constant):
            return 0
        if isinstance(array, Given | OpaqueResult):
            return _READ * array.dtype.itemsize
        if isinstance(array, Viewed | Patchwork):
            return max(self._costs[x] for x in inputs)
        if not isinstance(array, Computed):
            return sum(self._costs[x] for x in inputs)
        cost: float = array.traits.cost
        if isinstance(array, Whole):
            cost *= max([array.size, *(x.size for x in inputs)]) / array.size
        # An input that is broadcast and costly will be stored, so only its share counts.
        tables = [array.inputs[i] for i in array.traits.tables]
        read = {x: self._costs[x] * x.size / array.size for x in inputs if x not in tables}
        return cost + math.fsum(read.values())

    def excess(self, array: Array) -> float:
        """What computing an element costs beyond reading it from memory."""
        return self._costs[array] - _READ * array.dtype.itemsize

    def is_costly(self, array: Array) -> bool:
        return self.excess(array) > _HIDDEN

    def repays_copies(self, array: Array, computed: int, is_result: bool) -> bool:
        """Whether storing `array` is cheaper than computing `computed` elements of it in all."""
        size = array.dtype.itemsize
        store = size * (_STORE_IN_CACHE if array.size * size in _CACHED_BYTES else _STORE)
        store = 0 if is_result else store
        return self.is_costly(array) and (computed / array.size - 1) * self.excess(array) > store

    def repays_broadcast(self, array: Array, computed: int) -> bool:
        """Whether to store a small array that a kernel would compute for each use of an element."""
        saved = (computed - array.size) * self.excess(array)
        return saved > _KERNEL + _STORE * array.dtype.itemsize * array.size
