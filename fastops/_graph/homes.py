"""Where each stored array lives: in a temporary, in a result, or in the array that it updates."""

from collections import defaultdict
from collections.abc import Sequence

from fastops._dispatch.layout import View
from fastops._dispatch.schedule import Schedule
from fastops._graph import maps
from fastops._graph.arrays import Array, Given, OpaqueResult, Reshaped
from fastops._graph.buffers import Temporaries
from fastops._graph.cutter import Cutter


class Homes:
    """The *home* of each stored array, which is the view of memory that holds it.

    `last_reads` has the lowest level that reads each array from memory. `roots` has, for each
    result, the array to write and the view to write it to.
    """

    def __init__(
        self,
        schedule: Schedule,
        cutter: Cutter,
        last_reads: dict[Array, int],
        roots: Sequence[tuple[Array, View]],
    ) -> None:
        self._cutter, self._last_reads = cutter, last_reads
        self._operand_count = len(schedule.arguments)
        self.temporaries = Temporaries(schedule)
        self._views: dict[Array, View] = {}
        self._bases: dict[Array, Array] = {}  # for each update, the base whose memory it reuses
        # The arrays whose last read is at each level.
        self._dying: dict[int, list[Array]] = defaultdict(list)

        overwritten: set[Array] = set()
        for update, level in cutter.levels.items():
            if update in cutter.in_place and not isinstance(base := update.inputs[0], Given):
                is_dead = last_reads[base] == level
                if is_dead and base not in overwritten:
                    self._bases[update] = base
                    overwritten.add(base)
        for array, level in last_reads.items():
            if array not in overwritten:
                self._dying[level].append(array)
        for root, view in roots:
            first = root
            while first in self._bases:
                first = self._bases[first]
            if cutter.levels.get(first) and first not in self._views and self._fits(first, view):
                self._views[first] = view

    def _fits(self, array: Array, view: View) -> bool:
        """Whether an array may be stored in a result's memory from its own level on."""
        if isinstance(array, Reshaped) and not maps.reshaped_view(view, array.inputs[0].shape):
            return False
        if view.slot >= self._operand_count:
            return True
        # The result is written into an operand, whose old values must all have been read.
        if isinstance(array, OpaqueResult):
            return False
        level = self._cutter.levels[array]
        if array in self._cutter.in_place:
            base = array.inputs[0]
            if not (isinstance(base, Given) and base.view is view):
                level += 1  # the base is copied in before the rest of the level runs
        return all(
            last >= level
            for x, last in self._last_reads.items()
            if isinstance(x, Given) and x.view.slot == view.slot
        )

    def __getitem__(self, array: Array) -> View:
        return array.view if isinstance(array, Given) else self._views[array]

    def place(self, array: Array, order: list[int] | None) -> None:
        """Give memory to an array that is about to be written."""
        if array in self._bases:
            self._views[array] = self._views[self._bases[array]]
        elif array not in self._views:
            self._views[array] = self.temporaries.new(array.dtype, array.shape, order)

    def place_exactly(self, array: Array, layout: View) -> View:
        """Like `place`, for the result of an operation that has chosen its own layout."""
        view = self._views.get(array)
        if view is None or (view.dtype, view.steps(0)) != (layout.dtype, layout.steps(0)):
            view = self._views[array] = self.temporaries.take(layout)
        return view

    def end_level(self, level: int) -> None:
        for array in self._dying[level]:
            self.temporaries.release(self[array])
