"""Programs that sweep along a row with a running state: scans, moving windows and products.

A row is the last axis of a loop. A sweep is a few small programs, which a back end's kernel calls
in the order defined here. It depends on lengths alone, so every back end gets the same bits.

"scan"    Each element gets the total of the row up to it, in Sklansky's order. Element `k` starts
          with its own state. For each set bit of `k`, from the lowest, it merges the total of the
          aligned run of that many elements before it. A run's total is a balanced tree, so the
          result pairs the same elements as `reductions.reduce_row` would on that prefix.
"totals"  The balanced tree over each run of the row, padded with `empty`.
"window"  Each element gets the total of the window that ends at it. The row is cut into blocks,
          and a window into two parts at the start of its last element's block. The earlier part
          is added up backward from there, the later one forward, and then the two are merged
          (after van Herk). Nothing is ever subtracted, so what has left a window leaves no trace.
"blocks"  For each block, the total of the block before it, added up forward.

A long row is shared out in runs. A scan then reads, as `carried`, a Fenwick tree of the runs'
totals: entry `t` covers the runs that end with run `t`, as many as the lowest set bit of `t + 1`.

A long window skips a `gap` of whole blocks just before the cut. It reads their total as `carried`,
one for each block, and goes on backward from there.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fastops._ir.program import Listing, Port, Program, read
from fastops._ir.reductions import Reducer
from fastops._ir.values import U64, Lane, Value

Kind = Literal["scan", "totals", "window", "blocks"]
State = tuple[Value, ...]

BLOCK = 16  # the elements of a window's block, or the largest power of two that the window holds
MOST_REACH = 64  # how many elements before a block's start its windows may read one by one


class Monoid(NamedTuple):
    """How the state of a run of elements is built. No part of a state is a mask.

    `merge(earlier, later)` joins two runs, and `empty` is the state of none. If the bits depend on
    how the merges are grouped, the monoid is `ordered`; if not, it must also be commutative.

    A scan's terms are states. A window takes in one term at a time with `add(state, terms)`, in
    either direction, and the `padding` terms stand for those before the row's start.
    """

    empty: State
    merge: Callable[[State, State], State]
    ordered: bool
    add: Callable[[State, State], State] | None = None
    padding: State = ()
    # Set if `merge` only applies this reducer to each part of the state.
    reducer: Reducer | None = None

    def of_states(self) -> "Monoid":
        """The monoid whose terms are this one's states, for windows over the totals of blocks."""
        padding = self.add(self.empty, self.padding) if self.add else ()
        return self._replace(add=self.merge, padding=padding)


@dataclass(frozen=True)
class Given:
    """The source of an input that the kernel hands over. Any other source is a port's index."""

    place: int


@dataclass(frozen=True)
class Carried:
    """The source of one part of the states that an earlier loop has stored."""

    part: int


# The sources of two numbers. A window reads `REACH` elements before its block, past the `GAP`.
REACH, GAP = "reach", "gap"


def given(lanes: Sequence[Lane], first: int = 0) -> State:
    return tuple(read(Port(lane), Given(i)) for i, lane in enumerate(lanes, first))


def lanes_of(values: Sequence[Value]) -> tuple[Lane, ...]:
    return tuple(value.lane for value in values)


def stored_state(lanes: Sequence[Lane], source: Callable[[int], Hashable], group: int = 1) -> State:
    """A state that is read from one array for each part."""
    ports = [Port(lane.unsigned, group=group) for lane in lanes]
    return tuple(read(ports[i], source(i)).view(lane) for i, lane in enumerate(lanes))


class Sweep(Program):
    """The program of a whole sweep. Its listing is that of all its parts, and is never run as one.

    `terms` are computed from the ports. `finish` makes the results of a state, and may read ports
    that hold one number. `outputs` gives what is stored, from those results and the ports.

    `run` is the length of a scan's runs or of a window's blocks, and 0 for rows that stay whole.
    """

    def __init__(
        self,
        name: str,
        kind: Kind,
        monoid: Monoid,
        terms: State,
        finish: Callable[[State], State],
        outputs: Callable[[State], State],
        run: int,
        carries: bool,
    ) -> None:
        self.name, self.kind, self.run, self.ordered = name, kind, run, monoid.ordered
        self.block, self.reductions, self.kernels = 1, [], {}
        self.state_lanes, self.term_lanes = lanes_of(monoid.empty), lanes_of(terms)
        self._inputs = []

        state, count = given(self.state_lanes), len(monoid.empty)
        results = finish(state)
        self.result_lanes = lanes_of(results)
        stored = tuple(x.view(x.lane.unsigned) for x in outputs(given(self.result_lanes)))
        self.before = self._part(terms)
        self.empty = self._part(monoid.empty)
        self.merge = self._part(monoid.merge(state, given(self.state_lanes, count)))
        self.finish = self._part(results)
        self.after = self._part(stored)
        self.carried = self._part(stored_state(self.state_lanes, Carried, run) if carries else ())
        self.carries = carries
        added = monoid.add(state, given(self.term_lanes, count)) if monoid.add else ()
        self.add, self.padding = self._part(added), self._part(monoid.padding)
        if kind == "window":
            self.reach, self.gap = (self._index(x, Port(U64, "counter")) for x in (REACH, GAP))

        self.sources, self.inputs = [source for source, _ in self._inputs], len(self._inputs)
        group = 1 if self.writes_each else run or 1
        written = (Port(x.lane, group=group) for x in stored)
        self.ports = (*(port for _, port in self._inputs), *written)

    @property
    def keeps_rows(self) -> bool:
        return True

    @property
    def is_tree(self) -> bool:
        """Whether the sweep is a scan or a scan's totals, rather than a window or its blocks."""
        return self.kind in ("scan", "totals")

    @property
    def writes_each(self) -> bool:
        """Whether the sweep writes a result for each element, rather than for each run."""
        return self.kind in ("scan", "window")

    def _index(self, source: Hashable, port: Port) -> int:
        if (source, port) not in self._inputs:
            self._inputs.append((source, port))
        return self._inputs.index((source, port))

    def _part(self, values: State) -> Program:
        """A program of these values, whose sources are `Given` or else the sweep's ports."""
        plain = Program(self.name, [(x, Port(x.lane)) for x in values])
        plain.sources = [
            source if isinstance(source, Given) else self._index(source, port)
            for source, port in zip(plain.sources, plain.ports, strict=False)
        ]
        return plain

    def listing(self, features: frozenset[str]) -> Listing:
        parts = self.before, self.add, self.merge, self.finish, self.after
        steps = (step for part in parts for step in part.listing(features).instructions)
        return Listing(tuple(steps), ())


def ports_read(part: Program) -> list[int]:
    """The sweep's ports that one of its parts reads."""
    return [source for source in part.sources if not isinstance(source, Given)]
