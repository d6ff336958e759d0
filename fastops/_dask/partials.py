"""Runs a reduction's own rule in rounds, so that each chunk gives its share of the rule's totals.

A rule asks for some sums, maxima and products, and a later one may depend on an earlier, as a
variance does on its mean. In each round the totals of the earlier rounds are operands, and those
that depend on nothing else are the results. When all are known, the rule gives its own result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from fastops._dask.tasks import chunk_operation
from fastops._dispatch.operation import Options
from fastops._formats.scalars import Format
from fastops._ir.reductions import Reducer
from fastops._ir.sweeps import Monoid, State
from fastops._ir.values import U64, Value, const
from fastops._lowering import monoids
from fastops._ops.reduction_rules import Over, format_of_lane
from fastops._ops.reductions import REDUCTIONS
from fastops._ops.scan_rules import Accumulation, only_where
from fastops._trace.derived import Finish, depth_of, position
from fastops._trace.swept import swept
from fastops._trace.trace import Scalar, Trace, Traced, combine


class Total(NamedTuple):
    """One total that a rule asks for. The parts of a product are each a total."""

    op: Reducer | Literal["mul"]
    round: int
    dtype: np.dtype[Any]


class Call(NamedTuple):
    """A reduction with its options. `steps` has the index's step along each axis, if it needs one.

    Its operands are `x`, `where`, `start`, the count of the elements in each result, the chunk's
    first index along each axis that has a step, and then the totals, with None for unknown ones.
    """

    name: str
    axis: Any
    more: Options
    steps: tuple[int, ...]


@dataclass
class _Ledger:
    """The totals that a rule has asked for so far, and the limits that it puts on their count."""

    known: Sequence[Traced | None]
    count: Value
    firsts: Sequence[Traced]
    steps: tuple[int, ...]
    asked: list[tuple[Total, Traced]] = field(default_factory=list)
    product: list[Traced] = field(default_factory=list)
    limits: list[tuple[Callable[[int], bool], str]] = field(default_factory=list)

    def take(self, op: Any, terms: State, of_chunk: Callable[[], Traced]) -> Traced:
        place = len(self.asked)
        total = (self.known[place] if self.known else None) or of_chunk()
        self.asked.append((Total(op, max(map(depth_of, terms)), total.dtype), total))
        return total


@dataclass(frozen=True)
class _OverChunk(Over):
    ledger: Any = None

    def total(self, op: Reducer, value: Value, format: Format, finish: Finish) -> Traced:
        own = format_of_lane(value.lane)
        total = self.ledger.take(op, (value,), lambda: Over.total(self, op, value, own, _raw))
        return combine(format, finish(total.value, self.ledger.count), total)

    def product(
        self, found: Accumulation, finish: Callable[[State], Value], format: Format
    ) -> Traced:
        parts, terms = self.ledger.product, only_where(found, self.wanted).terms
        for i in range(len(parts), len(terms)):
            part = self.ledger.take(
                "mul", terms, lambda i=i: _part(self.x, terms, found.monoid, self.axes, i)
            )
            parts.append(part)
        return combine(format, finish(tuple(part.value for part in parts)), *parts)

    def index(self) -> Value:
        index = const(0, U64)
        for axis, first, step in zip(self.axes, self.ledger.firsts, self.ledger.steps, strict=True):
            index += (position(self.x, axis) + first.value) * step
        return index

    def require(self, fits: Callable[[int], bool], problem: str) -> None:
        self.ledger.limits.append((fits, problem))


def _raw(total: Value, count: Value) -> Value:
    return total


def _part(x: Traced, terms: State, monoid: Monoid, axes: tuple[int, ...], part: int) -> Traced:
    format = format_of_lane(terms[part].lane)
    return swept(x, terms, format, "total", monoid, itemgetter(part), axes, True)


def _run_rule(call: Call, operands: Sequence[Any]) -> tuple[Traced, _Ledger]:
    (x, where, start, count, *rest), reduction = operands, REDUCTIONS[call.name]
    ledger = _Ledger(rest[len(call.steps) :], count.value, rest[: len(call.steps)], call.steps)
    over = reduction.over(x, where, start, call.axis, True)
    own = {each.name: getattr(over, each.name) for each in fields(over)}
    return reduction.over_rule(_OverChunk(**own, ledger=ledger), None, *call.more), ledger


def totals_of(
    call: Call, operands: Sequence[Any]
) -> tuple[list[Total], list[tuple[Callable[[int], bool], str]]]:
    """The totals that a rule asks for, and its limits on the number of elements reduced.

    `operands` are those that `Call` describes, without the totals.
    """
    trace, traced = Trace(call.name, len(operands)), []
    for i, x in enumerate(operands):
        number = None if x is None else Scalar(trace, type(x), i)
        traced.append(trace.array(i, x.dtype, x.ndim) if hasattr(x, "dtype") else number)
    ledger = _run_rule(call, traced)[1]
    return [total for total, _ in ledger.asked], ledger.limits


def _round(*arguments: Any) -> tuple[Traced, ...]:
    """The totals at the places in `wanted`, or if there are none the result."""
    *operands, call, wanted = arguments
    trace = operands[0].trace
    trace.current, faults = call.name, len(trace.faults)
    result, ledger = _run_rule(call, operands)
    if not wanted:
        return (result,)
    del trace.faults[faults:]  # a single chunk may be all NaN, which is no error
    return tuple(ledger.asked[place][1] for place in wanted)


def _multiply_states(*arguments: Any) -> tuple[Traced, ...]:
    """Multiply the chunks' partial products along an axis. Each comes as its state's parts."""
    *parts, axis = arguments
    terms = tuple(part.value for part in parts)
    monoid = monoids.SCALED_PRODUCT if len(parts) == 2 else monoids.wrapping_product(terms[0].lane)
    x = combine(parts[0].format, terms[0], *parts)
    return tuple(_part(x, terms, monoid, (axis,), i) for i in range(len(parts)))


ROUND = chunk_operation("reduction of a chunk", _round)
MULTIPLY_STATES = chunk_operation("product of chunks", _multiply_states)
