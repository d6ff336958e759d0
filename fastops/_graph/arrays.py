"""The arrays of one call: a graph's nodes once their shapes are known and their views composed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastops._dispatch.layout import View
from fastops._graph.maps import IndexMap
from fastops._graph.nodes import Node
from fastops._graph.traits import Traits
from fastops._ir.loop import Shape
from fastops._ir.sizes import value_of


@dataclass(eq=False, repr=False)
class Array:
    """An array made from the arrays in `inputs`. The lengths in `shape` may be symbolic."""

    dtype: np.dtype[Any]
    shape: Shape
    inputs: tuple[Any, ...]

    def __post_init__(self) -> None:
        # The shape and size in this call alone, for choices that affect only speed.
        self.concrete_shape: Shape = tuple(map(value_of, self.shape))
        self.size: int = math.prod(self.concrete_shape)


@dataclass(eq=False, repr=False)
class Given(Array):
    """The memory of an operand, perhaps in another shape."""

    view: View


@dataclass(eq=False, repr=False)
class Constant(Array):
    """An array whose elements all have the value of a CONSTANT node."""

    node: Node


@dataclass(eq=False, repr=False)
class Viewed(Array):
    """A view of its one input, which is not itself a view."""

    map: IndexMap


@dataclass(eq=False, repr=False)
class Computed(Array):
    """The result of a traced rule, or its `item` if the rule has several.

    An input may also be None, or the OPERAND or LITERAL node of a Python number.
    """

    node: Node
    traits: Traits
    item: int | None


@dataclass(eq=False, repr=False)
class Pointwise(Computed):
    """An array of which any part can be computed from the same part of its broadcast inputs.

    `broadcasts` has the map to each input, or None where that has the same shape or is not read
    element by element.
    """

    broadcasts: tuple[IndexMap | None, ...]


class Whole(Computed):
    """An array that cannot be computed in parts, such as a reduction or a random rounding."""


class Reshaped(Array):
    """A reshape of its one input that merges axes, which no index map can express."""


@dataclass(eq=False, repr=False)
class Opaque(Array):
    """An operation that builds loops of its own. Its `results` stand for it in other arrays."""

    node: Node
    results: list[OpaqueResult]


class OpaqueResult(Array):
    """One result of an `Opaque` operation, which is this array's only input."""


def array_inputs(array: Array) -> list[Array]:
    return [x for x in array.inputs if isinstance(x, Array)]
