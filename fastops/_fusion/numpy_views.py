"""NumPy's functions that give a view, or give a copy only where a view will not do."""

import enum
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from fastops._errors import FastopsValueError
from fastops._formats.scalars import FORMATS
from fastops._fusion import layouts, libraries, views
from fastops._fusion.breaks import run_plain
from fastops._fusion.containers import lazy_leaves
from fastops._fusion.layouts import shadow
from fastops._fusion.nodes import as_lazy, as_recorded, values_of
from fastops._fusion.recorded import Recorded, RecordedArray, RecordedScalar, new_array
from fastops._fusion.selections import Selection
from fastops._fusion.steps import RULES, Gives, Rule, attribute, method, stands_for
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._graph import indexes
from fastops._ops.casts import cast

_layout = operator.attrgetter("shape", "strides")


def as_array(tape: Tape, given: Any) -> Recorded:
    """`np.asarray` of an operand whose shape is known."""
    x = as_recorded(tape, given)
    return new_array(tape, x.node) if type(x) is RecordedScalar else x


def sliced(x: Recorded, key: indexes.Index) -> Recorded:
    key = indexes.expanded(key, x.ndim)
    return x.view(views.Sliced(key), *_layout(shadow(x)[indexes.as_key(key)]))


def transposed(x: Recorded, order: Sequence[int]) -> Recorded:
    shape, strides = (tuple(each[axis] for axis in order) for each in _layout(x))
    return x.view(views.Transposed(tuple(order)), shape, strides)


def _not_scalar(tape: Tape, given: Any) -> Recorded:
    x = as_recorded(tape, given)
    if type(x) is RecordedScalar:
        raise Unrecordable("the operand is a scalar")
    return x


@stands_for(np.transpose, attribute("T"), gives=Gives.MOVED)
def _transpose(tape: Tape, a: Any, axes: Any = None) -> Any:
    x = as_recorded(tape, a)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise FastopsValueError(f"axes {axes} are not all {x.ndim} of the array's")
    return x if type(x) is RecordedScalar else transposed(x, order)


def _packed(items: tuple[Any, ...]) -> Any:
    """The axes or lengths that a method was given, either one by one or as a sequence."""
    return items[0] if len(items) == 1 and not isinstance(items[0], int | np.integer) else items


@stands_for(method("transpose"), gives=Gives.MOVED)
def _transpose_method(tape: Tape, a: Any, *axes: Any) -> Any:
    return _transpose(tape, a, _packed(axes) if axes else None)


@stands_for(np.swapaxes, method("swapaxes"), gives=Gives.MOVED)
def _swapaxes(tape: Tape, a: Any, axis1: Any, axis2: Any) -> Any:
    x = _not_scalar(tape, a)
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transposed(x, order)


RULES[attribute("mT")] = Rule(lambda tape, a: _swapaxes(tape, a, -1, -2), Gives.MOVED)


@stands_for(np.expand_dims, gives=Gives.MOVED)
def _expand_dims(tape: Tape, a: Any, axis: Any) -> Any:
    x, axes = as_array(tape, a), axis if isinstance(axis, tuple | list) else [axis]
    ndim = x.ndim + len(axes)
    axes = normalize_axis_tuple(axes, ndim)
    view = views.Expanded(tuple(None if i in axes else indexes.ALL for i in range(ndim)))
    return x.view(view, *_layout(view.of(shadow(x))))


@stands_for(np.squeeze, method("squeeze"), gives=Gives.MOVED)
def _squeeze(tape: Tape, a: Any, axis: Any = None) -> Any:
    x = as_recorded(tape, a)
    ones = [i for i, length in enumerate(x.shape) if length == 1]
    axes = ones if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not set(axes) <= set(ones):
        raise FastopsValueError(f"axis {axis} of shape {x.shape} is longer than 1")
    return sliced(x, tuple(0 if i in axes else indexes.ALL for i in range(x.ndim))) if axes else x


def order_for(x: Recorded, order: Any) -> tuple[int, ...] | None:
    """The order of the axes of a copy of `x`, given NumPy's letter for it."""
    letter = "K" if order is None else {"C": "C", "F": "F", "A": "A", "K": "K"}[order.upper()]
    if letter == "K":
        return layouts.order_of(x.shape, x.strides)
    is_fortran = letter == "F" or (letter == "A" and shadow(x).flags.fnc)
    return tuple(range(x.ndim))[::-1] if is_fortran else None


def copied(x: Recorded, order: Any = "K") -> Recorded:
    return new_array(x.tape, x.node, order_for(x, order), x.dtype)


def _reshaped(x: Recorded, shape: Any, copy: Any) -> Recorded:
    """Reshape `x` in C order, as a view if `copy` and the layout allow."""
    shape = layouts.blank(x.shape).reshape(shape).shape  # NumPy works out the -1
    if not copy:
        try:
            return x.view(views.Reshaped(shape), *_layout(shadow(x).reshape(shape, copy=False)))
        except ValueError:
            if copy is not None:
                raise
    return new_array(x.tape, views.reshaped(x.tape.graph, x.node, shape), None, x.dtype)


@stands_for(np.reshape, gives=Gives.MOVED)
def _reshape(tape: Tape, a: Any, /, shape: Any, order: str = "C", *, copy: Any = None) -> Any:
    x = as_array(tape, a)
    shape = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    if order == "K" or (not shape and type(a) is RecordedScalar):
        raise Unrecordable("this is no reshape of an array")
    if order_for(x, order or "C") is None:
        return _reshaped(x, shape, copy)
    backwards = _reshaped(_transpose(tape, x), shape[::-1], copy)
    return _transpose(tape, backwards)


@stands_for(method("reshape"), gives=Gives.MOVED)
def _reshape_method(tape: Tape, a: Any, first: Any, /, *more: Any, **kwargs: Any) -> Any:
    return _reshape(tape, a, _packed((first, *more)), **kwargs)


@stands_for(setattr, gives=Gives.MOVED)
def _set_shape(tape: Tape, x: Any, name: str, shape: Any) -> None:
    if type(x) is not RecordedArray or x.real_array is not None or x.like is not None:
        raise Unrecordable("the array is not the function's own")
    view = _reshape(tape, x, shape, copy=False)
    x.path, x.shape, x.strides, x.ndim = view.path, view.shape, view.strides, view.ndim
    x.is_usual = view.is_usual


def _flat(tape: Tape, a: Any, order: Any, copy: bool) -> Recorded:
    x = as_array(tape, a)
    if order in ("K", "k") and 0 in x.strides:
        raise Unrecordable("a broadcast array has no order in memory")
    if (axes := order_for(x, order or "C")) is not None:
        x = transposed(x, axes)
    return _reshaped(x, math.prod(x.shape), copy or not shadow(x).flags.c_contiguous)


@stands_for(np.ravel, method("ravel"), gives=Gives.MOVED)
def ravel(tape: Tape, a: Any, order: Any = "C") -> Any:
    return _flat(tape, a, order, copy=False)


@stands_for(method("flatten"), gives=Gives.MOVED)
def _flatten(tape: Tape, a: Any, order: Any = "C") -> Any:
    return _flat(tape, a, order, copy=True)


@stands_for(np.broadcast_to, gives=Gives.MOVED)
def broadcast_to(tape: Tape, array: Any, shape: Any, subok: Any = False) -> Any:
    x = as_array(tape, array)
    shape, strides = _layout(np.broadcast_to(shadow(x), shape))
    return x.view(views.Broadcast(layouts.blank(shape)), shape, strides, writeable=False)


@stands_for(np.broadcast_arrays, gives=Gives.MOVED)
def _broadcast_arrays(tape: Tape, *args: Any, subok: Any = False) -> Any:
    arrays = [as_array(tape, x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(tape, x, shape) for x in arrays)


class _Broadcast:
    """A stand-in for `np.broadcast`. Most code asks only for its shape, which needs no break."""

    def __init__(self, arrays: list[Recorded]) -> None:
        self._arrays, self._real = arrays, None
        self.shape = np.broadcast_shapes(*map(np.shape, arrays))
        self.ndim = self.nd = len(self.shape)
        self.size, self.numiter = math.prod(self.shape), len(arrays)

    def __iter__(self) -> Any:
        if self._real is None:
            self._real = run_plain(np.broadcast, self._arrays, {})
        return self._real

    def __next__(self) -> Any:
        return next(iter(self))

    def __getattr__(self, name: str) -> Any:
        return getattr(iter(self), name)


RULES[np.broadcast] = Rule(
    lambda tape, *args: _Broadcast([as_array(tape, x) for x in args]), Gives.MOVED
)


@stands_for(sliding_window_view, gives=Gives.MOVED)
def _windows(tape: Tape, x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, sizes = as_array(tape, x), window_shape if np.iterable(window_shape) else (window_shape,)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for own, size in zip(axes, map(operator.index, sizes), strict=True):
        if not 0 < size <= x.shape[own]:
            raise FastopsValueError(f"an axis of length {x.shape[own]} has no windows of {size}")
        shape = *x.shape[:own], x.shape[own] - size + 1, *x.shape[own + 1 :], size
        x = x.view(views.Windows(own, size), shape, (*x.strides, x.strides[own]), writeable=False)
    return x


# Types and copies


@stands_for(method("view"), gives=Gives.MOVED)
def _view(tape: Tape, a: Any, dtype: Any = None, type: Any = np.ndarray) -> Any:
    # A break would give a view of a copy, so writes to the view would not reach `a`.
    if isinstance(a, Selection) and not tape.can_break:
        return Selection(_view(tape, a.whole, dtype, type), a.mask)
    x = _not_scalar(tape, a)
    if type is not np.ndarray:
        raise Unrecordable("the view is of a subclass")
    if dtype is None or dtype is np.ndarray:
        return sliced(x, (...,))
    dtype = np.dtype(dtype)
    if not (dtype.isnative and x.dtype.isnative and x.memory.dtype.isnative):
        raise Unrecordable("the array is not in the machine's byte order; convert it first")
    view = x.view(views.Reinterpreted(dtype), x.shape, x.strides, dtype)
    view.node  # noqa: B018 - raises unless kernels can do it
    return view


def _converted(tape: Tape, x: Any, dtype: Any, order: Any) -> Any:
    """A new array with the values of `x`, in this type and order."""
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if isinstance(x, Selection):
        if x.ndim > 1 and order not in (None, "K"):
            raise Unrecordable("the layout of x[mask] is NumPy's to choose")
        return Selection(_converted(tape, x.whole, dtype, "K"), x.mask)
    x = as_recorded(tape, x)
    is_same = dtype.newbyteorder("=") == x.dtype.newbyteorder("=")
    node = x.node if is_same else cast(x, dtype).node
    return new_array(tape, node, order_for(x, order), dtype)


def _will_do(x: Any, dtype: Any, order: Any) -> bool:
    """Whether `x` has this type and order already."""
    if dtype is not None and np.dtype(dtype) != x.dtype:
        return False
    if order in (None, "K"):
        return True
    c, f = shadow(x).flags.c_contiguous, shadow(x).flags.f_contiguous
    return {"C": c, "F": f, "A": c or f}[order]


@stands_for(method("astype"), gives=Gives.COMPUTED)
def astype(
    tape: Tape,
    x: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Any:
    dtype = np.dtype(dtype)
    if not np.can_cast(x.dtype, dtype, casting):
        raise Unrecordable(f"{x.dtype} cannot become {dtype} under {casting!r} casting")
    if not copy and _will_do(x, dtype, order):
        return x
    result = _converted(tape, x, dtype, order)
    return (
        new_array(tape, result.node, kind=RecordedScalar) if type(x) is RecordedScalar else result
    )


@stands_for(np.astype, gives=Gives.COMPUTED)
def _astype(tape: Tape, x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    return astype(tape, tape.lift(x) if type(x) is np.ndarray else x, dtype, copy=copy)


@stands_for(method("copy"), gives=Gives.MOVED)
def _copy_method(tape: Tape, x: Any, order: Any = "C") -> Any:
    if type(x) is RecordedScalar:
        return new_array(tape, x.node, kind=RecordedScalar)
    return _converted(tape, x, None, order or "C")


@stands_for(np.copy, gives=Gives.MOVED)
def _copy(tape: Tape, a: Any, order: Any = "K", subok: Any = False) -> Any:
    return _array(tape, a, None, order=order)


def _stacked(tape: Tape, items: Any, dtype: Any) -> Any:
    """`np.array` of nested lists with this type. Each item is converted from its own type."""
    if not lazy_leaves(items):
        return as_recorded(tape, values_of(tape, items, dtype))
    if isinstance(items, list | tuple):
        return as_recorded(tape, [_stacked(tape, item, dtype) for item in items])
    return _converted(tape, as_recorded(tape, items), dtype, "C")


@stands_for(np.array, gives=Gives.COMPUTED)
def _array(
    tape: Tape,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
    device: Any = None,
) -> Any:
    if isinstance(copy, enum.Enum):  # NumPy's own, which the array API's wrappers pass
        copy = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[copy.name]
    if device not in (None, "cpu"):
        raise Unrecordable(f"{device!r} is no device of NumPy's")
    is_list = isinstance(object, list | tuple)
    x = _stacked(tape, object, dtype) if is_list and dtype is not None else as_lazy(tape, object)
    is_foreign = x.like is not None
    if is_list or type(x) is RecordedScalar or copy or not _will_do(x, dtype, order):
        if copy is False:
            raise Unrecordable("it needs a copy")
        x = _converted(tape, x, dtype, order)
    elif is_foreign and not (subok and isinstance(x.like, np.ndarray)):
        x = copied(x) if libraries.is_immutable(x.like) else sliced(x, (...,))
    elif dtype is not None and np.dtype(dtype) is not x.dtype and isinstance(x, Recorded):
        x = sliced(x, (...,))  # NumPy gives a view for a dtype that is equal but another object
    return sliced(x, (None,) * (ndmin - x.ndim)) if ndmin > x.ndim else x


def _converter(**fixed: Any) -> Rule:
    def convert(tape: Tape, a: Any, dtype: Any = None, order: Any = None, **kwargs: Any) -> Any:
        if kwargs.keys() - {"copy", "device"}:
            raise Unrecordable(f"it has the keywords {', '.join(kwargs)}")
        return _array(tape, a, dtype, **{"copy": None, "order": order, **kwargs, **fixed})

    return Rule(convert, Gives.COMPUTED)


def _scalar_type(kind: type[Any]) -> Rule:
    def convert(tape: Tape, a: Any, /) -> Any:
        may_not_fit = type(a) is RecordedScalar and not np.can_cast(a.dtype, kind)
        if may_not_fit and issubclass(kind, np.integer) and tape.can_break:
            raise Unrecordable(f"NumPy raises if this number does not fit {kind.__name__}")
        x = _array(tape, a, kind, copy=None)
        return x if x.ndim else new_array(tape, x.node, kind=RecordedScalar)

    return Rule(convert, Gives.COMPUTED)


_SCALAR_TYPES: set[Any] = {np.longlong, np.ulonglong, *(x.dtype.type for x in FORMATS.values())}
RULES |= {kind: _scalar_type(kind) for kind in _SCALAR_TYPES}
RULES[np.asarray] = _converter()
RULES[np.asanyarray] = _converter(subok=True)
RULES[np.ascontiguousarray] = _converter(order="C", ndmin=1)
RULES[np.asfortranarray] = _converter(order="F", ndmin=1)


# Complex numbers, of which kernels can read the two parts


def complex_part(tape: Tape, x: Any, name: str) -> Recorded:
    x = _not_scalar(tape, x)
    if type(x.memory.array) is not np.ndarray or x.like is not None:
        raise Unrecordable("the complex array is not NumPy's")
    whole = x.values()
    part = getattr(whole, name)
    if tape.reads:
        tape.reads.note_part(whole, name, part)
    return tape.lift(part, x.memory.is_derived)


@stands_for(np.real, attribute("real"), gives=Gives.MOVED)
def _real(tape: Tape, val: Any) -> Any:
    x = as_lazy(tape, val)
    return complex_part(tape, x, "real") if x.dtype.kind == "c" else x


@stands_for(np.imag, attribute("imag"), gives=Gives.MOVED)
def _imag(tape: Tape, val: Any) -> Any:
    x = as_recorded(tape, val)
    if x.dtype.kind == "c":
        return complex_part(tape, x, "imag")
    zeros = new_array(tape, np.zeros_like(x).node, order_for(x, "A"), x.dtype, type(x))  # type: ignore[attr-defined]
    if type(x) is RecordedScalar:
        return zeros
    return zeros.view(views.Reshaped(x.shape), x.shape, zeros.strides, writeable=False)


@stands_for(method("conj"), method("conjugate"), gives=Gives.MOVED)
def _conjugate(tape: Tape, x: Any) -> Any:
    if x.dtype.kind == "c":
        raise Unrecordable("it is complex")
    return x
