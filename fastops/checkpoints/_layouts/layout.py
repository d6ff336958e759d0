"""What every layout provides, and the reading of a layer a few rows at a time.

A weight is `(..., N, K)`: matrices of outputs by inputs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import fastops
from fastops.checkpoints import _steps
from fastops.checkpoints._containers.tensor import Array, Shape, Tensor

Arrays = Mapping[str, Array]  # by role, such as "codes" and "scale"


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)


def transposed(x: Array) -> Array:
    """A copy of `x.T` in C order."""
    return fastops.cast(x.T, x.dtype, order="C")


class Rows(NamedTuple):
    """A run of rows in one matrix of a weight."""

    weight_shape: Shape
    matrix: int
    first: int
    last: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.last - self.first, self.weight_shape[-1]

    @property
    def elements(self) -> tuple[int, int]:
        """The range of these rows' elements in the flattened weight."""
        height, width = self.weight_shape[-2:]
        before = self.matrix * height
        return (before + self.first) * width, (before + self.last) * width

    def read(self, weight: Tensor) -> Array:
        return weight.read(*self.elements).reshape(self.shape)


def runs_of_rows(shape: Shape, band: int = 1) -> Iterator[Rows]:
    """Cut a weight into runs of about one task's work. Each starts at a multiple of `band`."""
    if not math.prod(shape):
        return
    height, width = shape[-2:]
    step = max(_steps.CHUNK // (band * width), 1) * band
    for matrix in range(math.prod(shape[:-2])):
        for first in range(0, height, step):
            yield Rows(shape, matrix, first, min(first + step, height))


class Part(NamedTuple):
    """One of the tensors that store a weight."""

    suffix: str  # follows the weight's name, in what fastops writes
    dtype: Any
    shape: Shape
    band: int = 1  # the weight's rows that one of its rows serves. With 0, it is read whole.

    def span(self, rows: Rows) -> tuple[int, int, int]:
        """The range of its elements that serves `rows`, and the length of its own rows."""
        per_matrix = ceil_divide(rows.weight_shape[-2], self.band)
        width = math.prod(self.shape) // (per_matrix * math.prod(rows.weight_shape[:-2]))
        before = rows.matrix * per_matrix
        first, last = before + rows.first // self.band, before + ceil_divide(rows.last, self.band)
        return first * width, last * width, width


class Layout(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """The layout's name, as the report shows it."""

    def band(self, shape: Shape) -> int:
        """How many rows must be handled together."""
        return 1

    @abstractmethod
    def parts(self, shape: Shape) -> dict[str, Part]:
        """By role, the tensors that store a weight of this shape."""

    @abstractmethod
    def decode(self, parts: Arrays, rows: Rows, dtype: Any) -> Array:
        """The values of `rows`, from the parts' rows that serve them."""


class WritableLayout(Layout):
    @property
    def block(self) -> int:
        """A row's length must be a multiple of this."""
        return 1

    def constants(self, shape: Shape, amax: Callable[[], float]) -> Arrays:
        """The parts that serve the whole weight. `amax` costs a pass over it."""
        return {}

    @abstractmethod
    def encode(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        """Choose scales for a run of rows and round to nearest. Gives all parts but `constants`."""

    def tensors(self, name: str, shape: Shape) -> dict[str, Tensor]:
        return {
            role: Tensor(name + part.suffix, part.shape, np.dtype(part.dtype))
            for role, part in self.parts(shape).items()
        }


class ScaledLayout(WritableLayout):
    """A layout whose scales are parts of their own, so that rounding is a separate step."""

    @abstractmethod
    def choose_scales(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        """The parts that hold the scales of a run of rows, as they are stored."""

    @abstractmethod
    def round(self, x: Array, scales: Arrays, constants: Arrays) -> Arrays:
        """`scales`, with the codes that are nearest to `x` under them."""

    def encode(self, x: Array, importance: Array | None, constants: Arrays) -> Arrays:
        return self.round(x, self.choose_scales(x, importance, constants), constants)


class Layer(NamedTuple):
    """A quantized weight in a checkpoint."""

    name: str
    shape: Shape
    layout: Layout
    tensors: Mapping[str, Tensor]  # by role

    def read_whole_parts(self) -> Arrays:
        """The parts that every run of rows needs."""
        parts = self.layout.parts(self.shape)
        return {
            role: self.tensors[role].read_all().reshape(part.shape)
            for role, part in parts.items()
            if not part.band
        }

    def decode(self, rows: Rows, whole_parts: Arrays, dtype: Any) -> Array:
        """Read and decode a run of rows, which starts at a multiple of the layout's band."""
        arrays = dict(whole_parts)
        for role, part in self.layout.parts(self.shape).items():
            if part.band:
                first, last, width = part.span(rows)
                arrays[role] = self.tensors[role].read(first, last).reshape(-1, width)
        return self.layout.decode(arrays, rows, dtype)
