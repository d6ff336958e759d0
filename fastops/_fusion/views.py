"""The steps from a block of memory to a view of it.

Each kind can `read` the view from its base's node, `write` new values back to give the base's next
node, and take the same view `of` a real array.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastops._graph import indexes
from fastops._graph.graph import Graph
from fastops._graph.nodes import AxisOf
from fastops._ir.loop import Shape
from fastops._ops import internal


class Unrecordable(Exception):  # noqa: N818 - the step is not wrong
    """Raised while a step is being recorded, to leave that step to NumPy. It says why."""


class Sliced(NamedTuple):
    key: indexes.Index  # with an item for each axis

    def read(self, graph: Graph, base: int) -> int:
        return graph.index(base, self.key)

    def write(self, graph: Graph, base: int, new: int) -> int:
        return graph.update(base, self.key, new)

    def of(self, array: Any) -> Any:
        return array[indexes.as_key(self.key)]


class Expanded(Sliced):
    """New axes of length 1, with the strides that `np.expand_dims` gives them."""

    def of(self, array: Any) -> Any:
        return array.reshape(indexes.indexed_shape(array.shape, self.key), copy=False)


class Transposed(NamedTuple):
    order: tuple[int, ...]

    def read(self, graph: Graph, base: int) -> int:
        return graph.transpose(base, self.order)

    def write(self, graph: Graph, base: int, new: int) -> int:
        return graph.transpose(new, [self.order.index(axis) for axis in range(len(self.order))])

    def of(self, array: Any) -> Any:
        return array.transpose(self.order)


def reshaped(graph: Graph, node: int, shape: Shape) -> int:
    """Reshape `node`. The new lengths refer to the node's own axes where they can, so that one
    graph serves many shapes.
    """
    own = graph.types[node].shape
    if own == shape:
        return node
    lengths: list[Any] = list(shape)
    kept = 0
    while kept < min(len(own), len(shape) - 1) and own[kept] == shape[kept]:
        lengths[kept] = AxisOf(kept)
        kept += 1
    if shape and 0 not in shape:
        lengths[shape.index(max(shape[kept:]), kept)] = -1  # the longest is the likeliest to vary
    return graph.reshape(node, lengths)


class Reshaped(NamedTuple):
    shape: Shape

    def read(self, graph: Graph, base: int) -> int:
        return reshaped(graph, base, self.shape)

    def write(self, graph: Graph, base: int, new: int) -> int:
        return reshaped(graph, new, graph.types[base].shape)

    def of(self, array: Any) -> Any:
        return array.reshape(self.shape)


class Reinterpreted(NamedTuple):
    """The same bits as another type of the same size."""

    dtype: np.dtype[Any]

    def read(self, graph: Graph, base: int) -> int:
        return graph.apply(internal.VIEW, (base,), (self.dtype, False, "K"))

    def write(self, graph: Graph, base: int, new: int) -> int:
        return Reinterpreted(graph.types[base].dtype).read(graph, new)

    def of(self, array: Any) -> Any:
        return array.view(self.dtype)


class Broadcast(NamedTuple):
    like: np.ndarray[Any, Any]  # an operand gives the shape, so one graph serves many shapes

    def read(self, graph: Graph, base: int) -> int:
        return graph.broadcast_like(base, graph.operand(self.like))

    def write(self, graph: Graph, base: int, new: int) -> int:
        raise Unrecordable("the elements of a broadcast array share memory")

    def of(self, array: Any) -> Any:
        return np.broadcast_to(array, self.like.shape)


class Windows(NamedTuple):
    axis: int
    size: int

    def read(self, graph: Graph, base: int) -> int:
        return graph.windows(base, self.axis, self.size)

    def write(self, graph: Graph, base: int, new: int) -> int:
        raise Unrecordable("sliding windows share memory")

    def of(self, array: Any) -> Any:
        return sliding_window_view(array, self.size, self.axis)


View = Sliced | Transposed | Reshaped | Reinterpreted | Broadcast | Windows
