"""A graph as its file describes it, and as the list of steps that it is lowered to."""

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastops._errors import FastopsValueError
from fastops._formats.scalars import Format
from fastops._ir.loop import Shape
from fastops._trace.trace import Traced

Array = np.ndarray[Any, Any]

_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxlist, _SHORT.maxtuple = 120, 16, 16


def shown(item: object) -> str:
    """A short, escaped form of `item` for a message. A name or shape from a file may be huge, or
    hold control characters.
    """
    return _SHORT.repr(item)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FastopsValueError(problem)


class Declaration(NamedTuple):
    """A tensor as the file has it, unchecked. A shape value has the type "SHAPE"."""

    name: str
    type: str
    shape: Shape | None  # None if the rank is unknown
    data: memoryview


class Operator(NamedTuple):
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Block(NamedTuple):
    declarations: list[Declaration]
    operators: list[Operator]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TosaTensor:
    name: str
    format: Format
    shape: Shape
    constant: Array | None = None
    is_shape: bool = False
    # The least and greatest value of a constant that could be an operator's parameter.
    bounds: tuple[float, float] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        kind = "shape" if self.is_shape else self.format
        return f"{shown(self.name)} ({kind}{shown(list(self.shape))})"


class Read(NamedTuple):
    """An operand of a step: a tensor's elements in `shape`, with its axes then put in `order`."""

    tensor: TosaTensor
    shape: Shape
    order: tuple[int, ...] | None = None


class Computation(NamedTuple):
    """`result` is `compute` of the operands, which broadcast, or else the one operand itself."""

    result: TosaTensor
    reads: Sequence[Read]
    compute: Callable[..., Traced] | None = None
