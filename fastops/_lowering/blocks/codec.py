"""What every family of block formats can do: choose scales, round, pack and decode.

A codec works on lanes. When it decodes, each lane is one element. When it encodes, each lane holds
`span` neighbouring elements, and the lanes of a block lie side by side.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastops._formats.blocks import BlockFormat
from fastops._formats.scalars import FLOAT32, Format
from fastops._ir.loop import Shape
from fastops._ir.program import Port
from fastops._ir.values import Value, is_nan, larger, never_nan, select, smaller
from fastops._lowering.blocks.search import reciprocal
from fastops._lowering.casts import cast
from fastops._lowering.rounding import NEAREST, Rounding

# The arrays that a format may store. A format has the first one, two or three of them.
PART_NAMES = ("data", "scales", "tensor_scale")
# A decoded value can be larger than the weight that it stands for, by up to this factor. So the
# largest number of a type may decode to a value that the type cannot hold.
LEVEL_REACH = 1.5


def level_as(x: Value, source: Format, target: Format) -> Value:
    """Cast a decoded level. One that lies just past the target's range becomes its largest number.

    Otherwise float16's 65,504 would come back from most formats as inf.
    """
    if target.max_exponent < FLOAT32.max_exponent:
        level, largest = x.loose, float(target.max)
        clamped = smaller(larger(level, -largest), largest)
        near = select(abs(level) <= LEVEL_REACH * largest, clamped, x)
        x = near if is_nan(x).op != "const" else never_nan(near)
    return cast(x, source, target)


class Part(NamedTuple):
    """The type and shape of one stored array."""

    dtype: np.dtype[Any]
    shape: Shape


class Task(NamedTuple):
    """What one lane encodes, and the caller's options."""

    elements: Sequence[Value]
    weights: Sequence[Value] | None = None  # the importance of each element
    rule: str = "search"
    rounding: Rounding = NEAREST
    tensor_scale: Value | None = None


class Scales(NamedTuple):
    """The numbers that a block stores beside its codes, as one lane sees them."""

    d: Value  # the block's scale: a float32, or the exponent or code that the family stores
    broken: Value  # whether the block holds NaN or inf, and so decodes to NaN
    m: Value | None = None  # the block's offset, or the unit of its sub-blocks' offsets
    multiple: Value | None = None  # the sub-block's scale, in units of `d`
    minimum: Value | None = None  # the sub-block's offset, in units of `-m`
    tensor_scale: Value | None = None


class Codec(ABC):
    """An element stands for `level * scale + offset`. Its code names the level."""

    format: BlockFormat
    rules: tuple[str, ...] = ("floor", "search")  # the values that `scale_rule` may have
    takes_rounding = False  # whether elements may be rounded otherwise than to the nearest
    has_tensor_scale = False
    sub_block: int  # the elements that share a scale and an offset
    span: int  # the elements that a lane holds while it encodes
    together = 1  # how many elements have their levels chosen jointly, as one vector

    @property
    @abstractmethod
    def levels(self) -> tuple[float, ...]:
        """The levels that an element can have, from the lowest."""

    @abstractmethod
    def parts(self, shape: Shape) -> list[Part]:
        """The arrays that stand for an array of `shape`, in the order of `PART_NAMES`."""

    @abstractmethod
    def row_length(self, data_length: int, odd: bool) -> int:
        """The elements of a row, from the length of its data and whether their number is odd."""

    @abstractmethod
    def ports(self, span: int = 1) -> list[Port]:
        """The port of each part, for a loop in which a lane stands for `span` elements."""

    @abstractmethod
    def is_broken(self, elements: Sequence[Value]) -> Value:
        """Whether any element of the lane's block is NaN or inf."""

    @abstractmethod
    def choose_scales(self, task: Task) -> Scales:
        """The scales that the task's rule gives."""

    @abstractmethod
    def read_scales(self, parts: Sequence[Value], span: int = 1) -> Scales:
        """The scales of a stored block. `parts` are read through `ports(span)`."""

    @abstractmethod
    def scale_and_offset(self, scales: Scales) -> tuple[Value, Value | None]:
        """The float32 scale of the lane's sub-block, and its offset if the format has one."""

    @abstractmethod
    def nearest_levels(
        self, ys: Sequence[Value], weights: Sequence[Value] | None = None
    ) -> list[Value]:
        """The levels nearest to `together` finite float32 numbers, in units of the scale."""

    @abstractmethod
    def round(self, task: Task, scales: Scales) -> Any:
        """The codes of the task's elements under these scales, in the form that `pack` takes."""

    @abstractmethod
    def pack(self, scales: Scales, codes: Any) -> list[Value]:
        """What to store through `ports(self.span)`, for every part but the tensor scale."""

    @abstractmethod
    def decode(self, parts: Sequence[Value], target: Format) -> Value:
        """The lane's element, in a float format. `parts` are read through `ports()`."""

    def encode(self, task: Task) -> list[Value]:
        scales = self.choose_scales(task)
        return self.pack(scales, self.round(task, scales))

    def encode_like(self, task: Task, parts: Sequence[Value]) -> list[Value]:
        """As `encode`, but under the scales of a stored block."""
        scales = self.read_scales(parts, self.span)
        scales = scales._replace(broken=scales.broken | self.is_broken(task.elements))
        return self.pack(scales, self.round(task, scales))

    def nearest(
        self,
        elements: Sequence[Value],
        scale: Value,
        weights: Sequence[Value] | None = None,
    ) -> list[Value]:
        """The values nearest to `together` elements, among those that this scale can store."""
        inverse = reciprocal(scale)
        levels = self.nearest_levels([x * inverse for x in elements], weights)
        return [level * scale for level in levels]
