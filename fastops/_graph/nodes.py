"""The nodes of a graph, and the types of their values.

A graph is a list of nodes in which each reads only earlier ones, so a node is known by its number.
Nodes hold no lengths but those that their maker wrote, and so one graph serves many shapes.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from fastops._ir.loop import Shape


class Kind(IntEnum):
    """What a node does. The comment on each kind gives its inputs, and then its options."""

    OPERAND = auto()  # none; its position among the call's operands
    LITERAL = auto()  # none; a Python number that is compiled in, its type and its sign
    CONSTANT = auto()  # none; the bytes and the dtype of a NumPy scalar that is compiled in
    APPLY = auto()  # the operands of `operation`, with None for one left out; its options
    ITEM = auto()  # an APPLY with several results; which of them
    INDEX = auto()  # an array; an index with one item for each axis, beside any None
    TRANSPOSE = auto()  # an array; its axes in their new order
    RESHAPE = auto()  # an array; the new lengths in C order, each a number, -1 or an `AxisOf`
    BROADCAST = auto()  # an array, and perhaps another whose shape it takes; or else that shape
    WINDOWS = auto()  # an array; an axis, and the length of the windows that slide along it
    JOIN = auto()  # arrays of one dtype; the axis
    UPDATE = auto()  # an array, and the value that replaces a part of it; the index of that part


VIEWS = frozenset([Kind.INDEX, Kind.TRANSPOSE, Kind.RESHAPE, Kind.BROADCAST, Kind.WINDOWS])


class Node(NamedTuple):
    """One step of a graph. `location` is the user's line, as it follows a name in an error."""

    kind: Kind
    inputs: tuple[Any, ...]
    options: Any
    operation: Any = None  # the `Operation` of an APPLY
    location: str = ""

    @property
    def name(self) -> str:
        """How errors name the node."""
        name = self.operation.name if self.operation else _NAMES.get(self.kind)
        return f"{name or self.kind.name.lower()}{self.location}"

    @property
    def number(self) -> Any:
        """The Python number of a LITERAL, or the NumPy scalar of a CONSTANT."""
        return self.options[0] if self.kind is Kind.LITERAL else np.frombuffer(*self.options)[0]


_NAMES = {Kind.INDEX: "indexing", Kind.JOIN: "concatenate", Kind.UPDATE: "assignment"}


class AxisOf(NamedTuple):
    """Among the lengths of a reshape, the length of this axis of the array being reshaped."""

    axis: int


class ArrayType(NamedTuple):
    """The type of a node that is an array.

    A Python number has the type `int` or `float`, and an operation with several results has a
    plain tuple of array types.
    """

    dtype: np.dtype[Any]
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Result(NamedTuple):
    """A node that a call computes.

    It goes into the operand at position `into`, or else into a new array. `order` lists the axes
    of a new array from the outermost. By default they follow the operands, as in a ufunc.
    """

    node: int
    order: tuple[int, ...] | None = None
    into: int | None = None


def live_nodes(nodes: Sequence[Node], roots: Sequence[int]) -> list[int]:
    """The nodes that the roots depend on, and the roots themselves, in order."""
    seen, pending = set(roots), list(roots)
    while pending:
        for source in nodes[pending.pop()].inputs:
            if source not in seen and source is not None:
                seen.add(source)
                pending.append(source)
    return sorted(seen)
