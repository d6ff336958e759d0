"""Scans of dask arrays, built on dask's parallel prefix scan over the chunks' totals.

The prefix scan gives each chunk the totals of the subtrees before it. The chunk merges those totals
one by one, as a call on a whole array would. So if the chunks' length is a power of two, the
results have the same bits as that call's.
"""

import math
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from dask.array import core, map_blocks
from dask.array.reductions import cumreduction

from fastops._dask.grid import known_along
from fastops._dask.rules import across_chunks
from fastops._dask.tasks import Caller, caller_of, chunk_operation
from fastops._dispatch.operation import Options
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._ops.reduction_rules import format_of_lane, one_axis
from fastops._ops.scans import SCANS, Scan
from fastops._trace.swept import swept
from fastops._trace.trace import Traced, combine

_State = tuple[np.ndarray[Any, Any], ...]


def _step(x: Traced, *arguments: Any) -> Any:
    """Do one of a scan's three jobs. The operands after `x` are the parts of some states, the
    earliest first.

    "total" gives the chunk's state. "merge" combines two states, and uses only the type of `x`.
    "scan" gives the chunk's results, after the states that precede it.
    """
    *parts, job, name, axis, more = arguments
    found = SCANS[name].accumulation(x, None, *more)
    formats, size = [format_of_lane(term.lane) for term in found.terms], len(found.terms)
    states = [tuple(p.value for p in parts[i : i + size]) for i in range(0, len(parts), size)]
    if job == "merge":
        merged = zip(formats, found.monoid.merge(*states), strict=True)
        return tuple(combine(format, value, *parts) for format, value in merged)
    own = [
        swept(x, found.terms, format, job, found.monoid, itemgetter(i), (axis,), True)
        for i, format in enumerate(formats)
    ]
    if job == "total":
        return tuple(own)
    state = tuple(part.value for part in own)
    for earlier in reversed(states):
        state = found.monoid.merge(earlier, state)
    return combine(found.format, found.finish(state), *own, *parts)


_STEP = chunk_operation("scan of a chunk", _step)


@dataclass(frozen=True)
class _Prefix:
    """The totals of some subtrees, each with the number of its chunks, and the chunk after them."""

    subtrees: tuple[tuple[int, _State], ...]
    chunk: Any = None


@dataclass(frozen=True)
class _Tasks:
    """The functions that dask's scan calls, with the keywords that it passes."""

    run: Caller
    options: Options
    dtype: np.dtype[Any]

    def total(self, chunk: Any, **ignored: Any) -> Any:
        """A chunk's total as a `_Prefix`. dask also calls this on an empty array to learn the type,
        and must then get an array back.
        """
        return self._as_prefix(chunk) if chunk.size else chunk

    def _as_prefix(self, given: Any) -> _Prefix:
        if isinstance(given, _Prefix):
            return given
        return _Prefix(((1, self.run((given,), ("total", *self.options))),))

    def hold(self, chunk: Any, **ignored: Any) -> _Prefix:
        return _Prefix((), chunk)

    def join(self, earlier: Any, later: Any) -> _Prefix:
        earlier, later = self._as_prefix(earlier), self._as_prefix(later)
        both = earlier.subtrees + later.subtrees
        if len(later.subtrees) == 1 and len(both) == 2 and both[0][0] == both[1][0]:
            args = np.zeros((), self.dtype), *both[0][1], *both[1][1]
            both = ((2 * both[0][0], self.run(args, ("merge", *self.options))),)
        return _Prefix(both, later.chunk)

    def scan(self, prefix: _Prefix) -> Any:
        parts = [part for _, state in prefix.subtrees for part in state]
        return self.run((prefix.chunk, *parts), ("scan", *self.options))


def _flattened(x: Any) -> Any:
    if x.ndim > 1 and math.isnan(x.size):
        raise FastopsValueError("this flattens an unknown length; call compute_chunk_sizes()")
    return x if x.ndim == 1 else x.reshape(-1)


@across_chunks.register
def _scan(operation: Scan, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    (x,), (axis, *more) = request.args, request.options
    x, axis = (_flattened(x), 0) if axis is None or x.ndim == 0 else (x, one_axis(axis, x.ndim))
    if operation.name.endswith("cumsum") and more[1]:  # a saturated sum's length is checked
        x = known_along(x, (axis,))
    tasks = _Tasks(caller_of(_STEP, request), (operation.name, axis, tuple(more)), x.dtype)
    if x.numblocks[axis] == 1:
        prefixes = map_blocks(tasks.hold, x, meta=x._meta)
    elif isinstance(x, core.Array):
        prefixes = cumreduction(
            tasks.hold, tasks.join, None, x, axis, dtypes[0], method="blelloch", preop=tasks.total
        )
    else:
        raise FastopsTypeError(
            "dask has no scans with query planning on; rechunk this axis into one chunk"
        )
    return map_blocks(tasks.scan, prefixes, meta=np.empty((0,) * x.ndim, dtypes[0]))
