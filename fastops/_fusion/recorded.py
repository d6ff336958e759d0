"""The arrays that a fused function sees. They record their steps, and can give values at any time.

The graph has only values and no assignments, so these classes track the rest of a NumPy array's
state: which arrays share memory, and how that memory is laid out. The "plain function" is the
user's function as it would run without `@fuse`.
"""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from fastops._fusion import layouts
from fastops._fusion.views import Unrecordable, View
from fastops._ir.loop import Shape
from fastops._trace.trace import Tracer

if TYPE_CHECKING:
    from fastops._fusion.tape import Tape


class Memory:
    """The memory of one array of the plain function, which all views of that array share."""

    array: Any = None  # the real array that holds this memory, or None until it is computed
    given: Any = None  # `array` as the function's caller knows it, such as a tensor
    # The node of the present values, or None until the graph reads `array`.
    node: int | None = None
    position: int | None = None  # the position of `array` among the graph's operands
    order: tuple[int, ...] | None = None  # for `layouts.dense_strides`, until it is computed
    is_written = False  # whether `node` has values that are not yet written to `array`

    def __init__(self, dtype: np.dtype[Any], shape: Shape, is_derived: bool) -> None:
        self.dtype, self.shape = dtype, shape
        # Whether the values depend on an array argument. Computing values that depend on none does
        # not count as a break: see `breaks`.
        self.is_derived = is_derived


class Lazy(Tracer):
    """Any array of a fused function. `overloads` adds its operators, methods and protocols."""

    __pandas_priority__ = 5000  # makes a Series leave `series * x` to us
    tape: Tape
    dtype: np.dtype[Any]
    ndim: int
    like: Any = None  # another library's array, if the plain function has one of its kind here
    successor: Any = None  # the array that has replaced this one, after a break or a selection

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...
        def __index__(self) -> int: ...
        def __array__(self) -> np.ndarray[Any, Any]: ...

    def parts(self) -> tuple[Recorded, ...]:
        """The recorded arrays that this array's values are computed from."""
        raise NotImplementedError

    def values(self) -> Any:
        """The real array or scalar, once its parts are computed. It is the same at each call."""
        raise NotImplementedError

    def plain_type(self) -> type[Any]:
        """This array's type in the plain function, if that type is NumPy's."""
        return np.ndarray

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        """Pose as the plain type to `match`, `singledispatch` and `isinstance` in code that is not
        rewritten.
        """
        module = str(sys._getframe(1).f_globals.get("__name__"))
        return type(self) if module.startswith("fastops.") else self.plain_type()


class Recorded(Lazy):
    """An array or a NumPy scalar whose shape is known: the end of a `path` of views of `memory`."""

    real_array: Any = None  # the real array that this one stands for, once there is one
    is_usual = False  # whether it is known to have axes in C's order, and the machine's byte order

    def __init__(
        self,
        tape: Tape,
        memory: Memory,
        path: tuple[View, ...],
        dtype: np.dtype[Any],
        shape: Shape,
        strides: Shape,
        writeable: bool = True,
    ) -> None:
        self.tape, self.memory, self.path = tape, memory, path
        self.dtype, self.shape, self.strides, self.ndim = dtype, shape, strides, len(shape)
        self._writeable = writeable
        tape.arrays.append(weakref.ref(self))

    @property
    def writeable(self) -> bool:
        if type(self.real_array) is np.ndarray:
            return bool(self.real_array.flags.writeable)
        return self._writeable

    @property
    def node(self) -> int:
        """The node with its present values."""
        tape, memory = self.tape, self.memory
        node = memory.node
        if node is None or tape.written:
            node = tape.read(memory)
        for view in self.path:
            node = view.read(tape.graph, node)
        return node

    def parts(self) -> tuple[Recorded, ...]:
        return (self,)

    def values(self) -> Any:
        memory = self.memory
        if self.real_array is None:
            array = memory.array
            for view in self.path:
                array = view.of(array)
            if self.path and not self._writeable:
                array.flags.writeable = False
            self.real_array = array[()] if type(self) is RecordedScalar else array
            self.tape.known[id(self.real_array)] = weakref.ref(self)
        if self.real_array is memory.array and type(memory.array) is np.ndarray:
            memory.array = memory.array.view()  # whoever gets the array may set its shape or flags
        return self.real_array

    def view(
        self, view: View, shape: Shape, strides: Shape, dtype: Any = None, writeable: bool = True
    ) -> RecordedArray:
        path, dtype = (*self.path, view), self.dtype if dtype is None else dtype
        writeable = writeable and self.writeable
        x = RecordedArray(self.tape, self.memory, path, dtype, shape, strides, writeable)
        x.is_usual = shape != () and dtype.isnative and layouts.is_in_c_order(shape, strides)
        return x

    def overwrite(self, new: int) -> None:
        """Take the values of a node of the same type and shape. All views of the memory see it."""
        tape, memory = self.tape, self.memory
        if not self.writeable:
            raise Unrecordable("the array is read-only")
        bases = [tape.read(memory)]
        for view in self.path[:-1]:
            bases.append(view.read(tape.graph, bases[-1]))
        for view, base in zip(reversed(self.path), reversed(bases), strict=False):
            new = view.write(tape.graph, base, new)
        tape.write(memory, new)

    def detach(self) -> None:
        """Give a view memory of its own, so that only its own elements are computed."""
        memory = Memory(self.dtype, self.shape, self.memory.is_derived)
        memory.node, memory.order = self.node, layouts.order_of(self.shape, self.strides)
        self.memory, self.path, self.real_array = memory, (), None
        self.strides = layouts.dense_strides(self.shape, self.dtype.itemsize, memory.order)


class RecordedArray(Recorded):
    pass


class RecordedScalar(Recorded):
    """What arithmetic on 0-d arrays gives. It has no length, and is never changed in place."""

    def plain_type(self) -> type[Any]:
        return self.dtype.type


def new_array(
    tape: Tape,
    node: int,
    order: tuple[int, ...] | None = None,
    dtype: np.dtype[Any] | None = None,
    kind: type[Recorded] = RecordedArray,
    is_derived: bool | None = None,
) -> Recorded:
    """An array with memory of its own. `dtype` may differ from the node's in byte order."""
    own, shape = tape.graph.types[node]
    if dtype is None:
        dtype = own if own.isnative else own.newbyteorder()
    memory = Memory(dtype, shape, tape.is_deriving if is_derived is None else is_derived)
    memory.node, memory.order = node, order
    x = kind(tape, memory, (), dtype, shape, layouts.dense_strides(shape, dtype.itemsize, order))
    x.is_usual = order is None and shape != () and dtype.isnative
    return x
