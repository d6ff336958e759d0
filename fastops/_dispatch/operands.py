"""What users pass, turned into the few kinds of operand that the dispatcher knows."""

import operator
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastops._backends import registry
from fastops._backends.interface import DeviceBackend, Layout
from fastops._dispatch.layout import View, dense
from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import dtype_of
from fastops._interop import autograd, cuda, dlpack, tensors
from fastops._interop.labels import check_labels
from fastops._interop.meaning import check_meaning
from fastops._ir.sizes import Formulas
from fastops._settings import Settings

_MAX_AXES = 64  # NumPy's limit
_SCALARS = (np.generic, bool)
_AS_THEY_ARE = frozenset([np.ndarray, int, float, type(None)])


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for a C-contiguous array that does not exist yet, in `plan` or `validate`.

    Args:
        shape: The length of each axis, or one length.
        dtype: Its type, in any spelling that `np.dtype` takes.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike) -> None:
        with naming("Spec"):
            vars(self).update(shape=shape_of(shape), dtype=dtype_of(dtype))


class Tracked(Spec):
    """A PyTorch tensor that needs its gradient or has no values, so a call cannot just read it.

    `fastops.torch` runs any call that has such an operand, and returns tensors.
    """

    tensor: Any

    def __init__(self, tensor: Any, shape: tuple[int, ...] | None = None) -> None:
        dtype = tensors.dtypes().get(tensor.dtype) or dtype_of(tensor.dtype)
        shape = tuple(tensor.shape) if shape is None else shape
        vars(self).update(shape=shape, dtype=dtype, tensor=tensor)

    __eq__, __hash__ = object.__eq__, object.__hash__


def shape_of(given: Any) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        raise FastopsTypeError(f"shape must be integers, not {given!r}") from None
    if len(shape) > _MAX_AXES or any(length < 0 for length in shape):
        raise FastopsValueError(
            f"shape must be up to {_MAX_AXES} lengths of 0 or more, not {shape}"
        )
    return shape


def on_device(given: Any) -> bool:
    return registry.owner(given) is not None


def place_of(array: Any) -> Hashable:
    """Which device and queue a device array is on."""
    backend = registry.owner(array)
    assert backend
    return backend.place(array)


def backend_of(resident: Sequence[Any], settings: Settings) -> DeviceBackend:
    """The back end on which these device arrays lie."""
    first, *others = (registry.owner(array) for array in resident)
    assert first
    if any(other is not first for other in others):
        raise FastopsTypeError("these device arrays are of different back ends; use one kind")
    return first.of_arrays(resident, registry.host(settings))


def is_scalar(given: Any) -> bool:
    """Whether an operand is a number that `adopt` makes an array of."""
    return isinstance(given, _SCALARS)


def is_lazy(given: Any) -> bool:
    """Whether this is a dask array. It cannot be, unless the user has imported dask."""
    return isinstance(given, getattr(sys.modules.get("dask.array"), "Array", ()))


def adopt(given: Any) -> Any:
    """An operand of a call: what `adopt_values` gives, or else a `Tracked` tensor."""
    if type(given) in _AS_THEY_ARE:
        return given
    if tensors.is_tensor(given):
        autograd.check_not_traced(given)
        if autograd.is_tracked(given):
            return Tracked(given)
    return adopt_values(given, linked=True)


def adopt_values(given: Any, linked: bool = False) -> Any:
    """A plain ndarray, a device or dask array, a Spec, a Python int or float, or None.

    A tensor is taken as its values alone. `linked` is for `tensors.borrow`.
    """
    if type(given) in _AS_THEY_ARE:
        return given
    if (borrowed := tensors.borrow(given, linked)) is not None:
        return borrowed
    if is_scalar(given):
        return np.asarray(given)
    if on_device(given):
        return given
    if described := cuda.describe(given):
        return described
    if isinstance(given, Spec) or is_lazy(given):
        return given
    if isinstance(given, int | float):
        return int(given) if isinstance(given, int) else float(given)
    check_meaning(given)
    if hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray):
        return dlpack.as_ndarray(given)
    try:
        array = np.asanyarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        kind = FastopsValueError if isinstance(error, ValueError) else FastopsTypeError
        raise kind(f"NumPy makes no array of this {type(given).__name__}: {error}") from None
    if array is not given:
        check_meaning(array)  # a netCDF variable, for example, gives a masked array
    return np.asarray(array)


def adopt_out(given: Any) -> Any:
    """Like `adopt`, but only for things whose memory the result can be written to."""
    has_memory = hasattr(given, "__dlpack__") or isinstance(given, Spec)
    if isinstance(given, np.generic) or not (has_memory or on_device(given)):
        raise FastopsTypeError(f"out must be an array, not a {type(given).__name__}")
    adopted = adopt(given)
    if type(adopted) is np.ndarray and getattr(given, "requires_grad", False):
        return adopted if adopted.flags.writeable else dlpack.as_ndarray(given, is_out=True)
    return adopted


def untracked(operand: Any) -> Any:
    return adopt_values(operand.tensor) if type(operand) is Tracked else operand


def _tracked(given: Any, adopted: Any) -> Any:
    """The operand, as `Tracked` if it needs a gradient. For calls whose result is a tensor."""
    tensor = autograd.tensor_of(given)
    if tensor is None or not tensors.needs_gradient(tensor):
        return adopted
    return Tracked(tensor)


def _has_tensor_results(args: tuple[Any, ...], targets: tuple[Any, ...]) -> bool:
    if targets:
        return any(autograd.tensor_of(target) is not None for target in targets)
    return any(type(x) is cuda.CudaArray and tensors.is_tensor(x.owner) for x in args)


def adopt_all(
    args: tuple[Any, ...], out: Any, vector_axis: int, written: Sequence[int] = ()
) -> tuple[tuple[Any, ...], tuple[Any, ...] | None]:
    """A call's arguments, and the arrays of its `out`. `vector_axis` is for `check_labels`.

    `written` has the positions of the arguments that the call writes to.
    """
    outs = None if out is None else out if isinstance(out, tuple) else (out,)
    if _AS_THEY_ARE.issuperset(map(type, args)) and (out is None or type(out) is np.ndarray):
        return args, outs
    check_labels(args + (outs or ()), vector_axis)
    adopted, targets = tuple(map(adopt, args)), outs and tuple(map(adopt_out, outs))
    if not _has_tensor_results(adopted, (*(outs or ()), *(args[i] for i in written))):
        return adopted, targets
    adopted = tuple(map(_tracked, args, adopted))
    if outs and targets and any(type(x) is Tracked for x in adopted):
        return adopted, tuple(map(_as_tensor, outs, targets))
    return adopted, outs and targets and tuple(map(_tracked, outs, targets))


def _as_tensor(given: Any, adopted: Any) -> Any:
    tensor = autograd.tensor_of(given)
    return adopted if tensor is None else Tracked(tensor)


def check_writeable(out: Any) -> None:
    flags = out.flags if isinstance(out, np.ndarray) else out
    if not getattr(flags, "writeable", True):
        raise FastopsValueError("out is read-only; pass a writeable array")


def is_array(operand: Any) -> bool:
    return not (operand is None or isinstance(operand, int | float))


def view_of(array: Any) -> View:
    dtype = dtype_of(array.dtype)
    if isinstance(array, Spec):
        return dense(dtype, array.shape)
    return View(dtype, tuple(map(int, array.shape)), tuple(map(int, array.strides)))


def layout_of(array: Any) -> Layout:
    return Layout(*view_of(array)[:3])


def describe(operand: Any, index: int, formulas: Formulas | None) -> Any:
    """An adopted operand as a `Schedule` takes it: an array's `View`, a number's type, or None.

    With `formulas`, an array's lengths and strides become symbolic inputs of those formulas.
    """
    if not is_array(operand):
        return type(operand) if isinstance(operand, int | float) else operand
    view = view_of(operand)._replace(slot=index)
    if formulas is None:
        return view
    shape, strides = (
        tuple(formulas.input(index, name, axis, n) for axis, n in enumerate(getattr(view, name)))
        for name in ("shape", "strides")
    )
    return view._replace(shape=shape, strides=strides)


def share_memory(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.shares_memory(a, b)
    if type(a) is Tracked or type(b) is Tracked:
        first, second = (x.tensor if type(x) is Tracked else autograd.tensor_of(x) for x in (a, b))
        return first is not None and second is not None and tensors.may_overlap(first, second)
    backend = registry.owner(a)
    return backend is not None and backend is registry.owner(b) and backend.share_memory(a, b)
