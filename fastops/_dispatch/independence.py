"""Finds the leading axes along which a trace with reductions may be run in separate parts."""

from collections.abc import Collection, Hashable, Sequence

from fastops._dispatch.sources import Sources
from fastops._ir.program import inputs_of
from fastops._ir.values import Value
from fastops._trace.coded import Coded
from fastops._trace.derived import Reduced, Reshaped
from fastops._trace.swept import Swept
from fastops._trace.trace import Derived, Extent, Source, Traced, plain_axes


def is_independent(
    sources: Sources,
    derived: Sequence[Derived],
    results: Sequence[Traced],
    arguments: Collection[int],
    count: int,
) -> bool:
    """Whether cutting these arguments along their first `count` axes cuts each result likewise."""
    cut: set[Hashable] = set(arguments)

    def follows(value: Value, extent: Extent) -> bool:
        """Whether the cut arrays span the value's leading axes, and no other array varies along
        those axes.
        """
        rank = len(sources.shape_of(extent))
        leading = plain_axes(rank)[:count] if cut & extent else ()
        broadcast = [Source(x, plain_axes(len(sources.view(x).shape))) for x in extent]
        for origin, axes, _ in [*broadcast, *(source for source, _ in inputs_of(value))]:
            if origin in cut:
                if not leading or axes[:count] != leading:
                    return False
            elif not isinstance(origin, frozenset):  # each part has random bits of its own
                pairs = zip(axes, sources.view(origin).shape, strict=False)
                if any(n != 1 and axis + rank < len(leading) for (axis, _), n in pairs):
                    return False
        return True

    for x in derived:
        if isinstance(x, Coded) or not follows(x.value, x.extent):
            return False
        if cut & x.extent:
            if isinstance(x, Reduced | Swept) and any(axis < count for axis in x.axes):
                return False
            same = tuple((x.extent, axis) for axis in range(count))
            if isinstance(x, Reshaped) and x.lengths[:count] != same:
                return False
            cut.add(x)
    return all(cut & x.extent and follows(x.value, x.extent) for x in results)
