"""Arrays that a trace computes by sweeping along an axis: scans, moving windows and products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from fastops._formats.scalars import Format
from fastops._ir.folds import array
from fastops._ir.loop import Shape
from fastops._ir.sweeps import Monoid, State, Sweep
from fastops._ir.values import Value
from fastops._trace.derived import ShapeOf, depth_of, read_derived, reduced_shape
from fastops._trace.trace import Derived, Traced


@dataclass(frozen=True, eq=False)
class Swept(Derived):
    """The result of a sweep. Its `value` only bundles the terms that the monoid combines.

    `finish(state, *numbers)` gives an element of `format`. The `numbers` reach it as uint64 values
    that are not compiled in. A "scan" or a "window" runs along one axis, and a "total" reduces any
    number of axes.
    """

    depth: int
    kind: Literal["scan", "window", "total"]
    monoid: Monoid
    finish: Callable[..., Value]
    axes: tuple[int, ...]
    keepdims: bool = False
    window: int = 0
    numbers: tuple[int, ...] = ()
    # Each program keeps its compiled kernels, so it is made only once.
    programs: dict[Any, Sweep] = field(default_factory=dict)

    @property
    def terms(self) -> State:
        return self.value.args

    def shape(self, shape_of: ShapeOf) -> Shape:
        reduced = self.axes if self.kind == "total" else ()
        return reduced_shape(shape_of(self.extent), dict.fromkeys(reduced), self.keepdims)


def swept(x: Traced, terms: State, format: Format, *details: Any, **named: Any) -> Traced:
    """A sweep over `terms`, which have the shape of `x`. The other arguments are the fields of
    `Swept`, from `kind` on.
    """
    bundle = array([term.loose if term.lane.kind == "f" else term for term in terms])
    origin = Swept(x.trace.current, format, bundle, x.extent, depth_of(bundle), *details, **named)
    return read_derived(x, origin, len(origin.shape(lambda extent: (1,) * x.ndim)))
