"""Traced reductions over the elements that share a scale, and the way back to the elements."""

from fastops._formats.scalars import FLOAT32, FLOAT64, Format
from fastops._ir.reductions import Reducer
from fastops._ir.values import Value
from fastops._lowering import reductions
from fastops._ops.grouping import Grouping
from fastops._trace.derived import Finish, reduced
from fastops._trace.trace import Traced


def over_groups(
    x: Traced,
    grouping: Grouping,
    op: Reducer,
    value: Value,
    format: Format,
    finish: Finish,
) -> Traced:
    """Reduce `value`, which has the shape of `x`, over the elements that share each scale."""
    return reduced(x, op, value, grouping.reduced_axes(x.ndim), False, format, finish)


def reaches(x: Traced, grouping: Grouping, symmetric: bool) -> list[Traced]:
    """Each group's *reach*: its largest finite magnitude or, unless `symmetric`, the largest on
    each side of 0.
    """
    format = FLOAT64 if x.format is FLOAT64 else FLOAT32

    def largest(ranking: reductions.Ranking) -> Traced:
        keys, value_of = ranking
        return over_groups(x, grouping, "max", keys, format, lambda key, _: value_of(key))

    return list(map(largest, reductions.reaches(x.value, x.format, symmetric)))


def spread(parameter: Traced, x: Traced, grouping: Grouping) -> Traced:
    """An array with a number for each group, laid along `x`."""
    if parameter.ndim == x.ndim:
        axes = {a: (a, block) for a, block in enumerate(grouping.lengths(x.ndim), -x.ndim)}
    else:
        along = -1 if grouping.axis is None else grouping.axis - x.ndim
        axes = dict.fromkeys(range(-parameter.ndim, 0), (along, 1))
    return parameter.spread(x, axes)
