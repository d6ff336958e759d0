"""`reshape` inside a fused function."""

from collections.abc import Sequence
from typing import Any

from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Options
from fastops._ir.loop import Shape
from fastops._trace.derived import new_shape, reshaped
from fastops._trace.trace import Traced


def _reshape(*arguments: Any) -> Traced:
    *arrays, lengths = arguments
    found = [(arrays[n[0]].extent, n[1]) if isinstance(n, tuple) else n for n in lengths]
    return reshaped(arrays[0], found)


class Reshape(Elementwise):
    """Its option has the new lengths: numbers, -1, or `(k, axis)` for that of the kth operand."""

    def shape_of(self, shapes: Sequence[Shape], options: Options) -> Shape:
        lengths = [shapes[n[0]][n[1]] if isinstance(n, tuple) else n for n in options[0]]
        return new_shape(shapes[0], lengths)

    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return list(range(rank))


RESHAPE = Reshape("reshape", _reshape)
RESHAPE.registered()
