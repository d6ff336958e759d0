"""`devices`, `to_device` and `to_host`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastops import _settings
from fastops._backends import registry
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import COPY, call
from fastops._dispatch.layout import View, dense, order_of_copy
from fastops._errors import FastopsTypeError, naming
from fastops._interop.dynamo import one_graph_break
from fastops._ops.blocks import BlockQuantized

if TYPE_CHECKING:
    import pyopencl
    from numpy.typing import ArrayLike
    from pyopencl.array import Array


def devices() -> list[pyopencl.Device]:
    """The OpenCL devices, the default one first. Empty if there is no driver."""
    with naming("devices"):
        return registry.device_class().devices()


def _is_gapless(view: View) -> bool:
    return view.steps(0) == dense(view.dtype, view.shape, order_of_copy(view)).steps(0)


def _gapless(array: Any, backend: str | None) -> Any:
    """The array, or a copy of it with no gaps and in the machine's byte order."""
    view = operands.view_of(array)
    if _is_gapless(view) and view.dtype.isnative:
        return array
    return operands.adopt_values(call(COPY, (array,), (), None, backend))


@overload
def to_device(x: BlockQuantized, device: Any = None) -> BlockQuantized: ...
@overload
def to_device(x: Array | ArrayLike, device: Any = None) -> Array: ...
@one_graph_break
def to_device(x: Any, device: Any = None) -> Any:
    """Copy an array to a device, keeping its memory order. One already there is returned as it is.

    Args:
        x: An array, or a `BlockQuantized`.
        device: An entry of `devices()`, its index, part of its name, or your own pyopencl queue
            or context. None takes the `device` setting.
    """
    if isinstance(x, BlockQuantized):
        return x._moved(lambda part: to_device(part, device))
    with naming("to_device"):
        source = _adopted(x)
        if device is None and operands.on_device(source):
            return x
        settings = _settings.current()
        wanted = settings.device if device is None else device
        backend = registry.device_class().of_device(wanted, registry.host(settings), resident=True)
        if registry.owner(source) is type(backend) and backend.holds(source):
            return x
        source = _gapless(to_host(source), registry.HOST)
        result = backend.empty(operands.layout_of(source))
        if source.size:
            backend.upload(source, result)
        return result


@overload
def to_host(d: BlockQuantized) -> BlockQuantized: ...
@overload
def to_host(d: Array | ArrayLike) -> np.ndarray[Any, Any]: ...
@one_graph_break
def to_host(d: Any) -> Any:
    """Wait for a device array, and copy it to the host. A host array is returned as it is.

    Args:
        d: An array, or a `BlockQuantized`.
    """
    if isinstance(d, BlockQuantized):
        return d._moved(to_host)
    with naming("to_host"):
        d = _adopted(d)
        if not operands.on_device(d):
            return d
        settings = _settings.current()
        backend, d = operands.backend_of([d], settings), _gapless(d, None)
        result: np.ndarray[Any, Any] = registry.host(settings).empty(operands.layout_of(d))
        if result.size:
            backend.download(d, result)
        return result


def _adopted(x: Any) -> Any:
    adopted = operands.adopt_values(x)
    if operands.on_device(adopted):
        return adopted
    if adopted is None or isinstance(adopted, operands.Spec) or operands.is_lazy(adopted):
        raise FastopsTypeError(f"a {type(x).__name__} has no values yet; pass an array")
    array = np.asarray(adopted)
    operands.view_of(array)  # raises unless the array holds numbers
    return array
