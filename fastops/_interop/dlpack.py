"""DLPack tensors as NumPy arrays, without a copy. NumPy's own import refuses bfloat16 and fp8."""

import ctypes
from typing import Any

import numpy as np

from fastops._addresses import array_at
from fastops._errors import FastopsTypeError
from fastops._formats.scalars import FORMATS
from fastops._interop.meaning import kind_of
from fastops._interop.storage import check_storage

# The CPU, and the pinned host memory of CUDA and of ROCm.
_HOST_DEVICES = (1, 3, 11)
_READ_ONLY, _COPIED = 1, 2
# These are the errors by which libraries refuse to hand an array over.
_REFUSALS = (AttributeError, BufferError, RuntimeError, TypeError, ValueError)
# By DLDataTypeCode.
_NAMES = (
    "int{}",
    "uint{}",
    "float{}",
    "handle",
    "bfloat{}",
    "complex{}",
    "bool",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _borrow(given: Any) -> np.ndarray[Any, Any]:
    storage = None
    if hasattr(given, "untyped_storage") and str(given.layout) == "torch.strided":
        check_storage(given)
        # Keep the storage alive too: the capsule holds only the tensor, whose data may be replaced.
        storage = given.untyped_storage()
    if given.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise FastopsTypeError(
            f"this {kind_of(given)} is on a GPU or another device; copy it to the CPU first"
        )
    if getattr(given, "is_neg", bool)():  # PyTorch exports such a view without its sign
        raise BufferError("its sign is pending")
    try:
        capsule = given.__dlpack__(max_version=(1, 1))
    except TypeError:  # the protocol's way to meet an exporter from before version 1
        capsule = given.__dlpack__()
    label = _capsule_name(capsule)
    address = _capsule_pointer(capsule, label)
    if label == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(address)
        tensor, read_only = managed.tensor, bool(managed.flags & (_READ_ONLY | _COPIED))
    else:  # nothing says that it may be written
        tensor, read_only = _Tensor.from_address(address), True
    name = _NAMES[tensor.code].format(tensor.bits) if tensor.code < len(_NAMES) else "packed"
    if name not in FORMATS or tensor.lanes != 1 or tensor.bits < 8:
        raise BufferError("its elements are not real numbers of a byte or more")
    dtype, shape = FORMATS[name].dtype, tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    if not tensor.data:
        raise FastopsTypeError(f"this {kind_of(given)} has no memory; pass one that holds values")
    strides = None
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
    # The capsule stays unconsumed, so its own destructor releases the tensor.
    start, owners = tensor.data + tensor.byte_offset, (capsule, storage)
    return array_at(start, dtype.itemsize, shape, strides, owners, read_only).view(dtype)


def _through_numpy(given: Any, failure: Exception) -> np.ndarray[Any, Any]:
    """Read arrays that DLPack cannot express, such as JAX's sharded ones and types under 8 bits."""
    if hasattr(given, "__array__"):
        try:
            return _read_only(np.asarray(given))  # it may be a copy
        except _REFUSALS as error:
            failure = error
    raise FastopsTypeError(f"cannot read this {kind_of(given)}: {failure}")


def _read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def as_ndarray(given: Any, is_out: bool = False) -> np.ndarray[Any, Any]:
    try:
        # A tensor that needs its gradient, such as a model's weight, may be read. It is writeable
        # only as `out`, since autograd is told of no other write.
        if getattr(given, "requires_grad", False):
            array = as_ndarray(given.detach())
            return array if is_out else _read_only(array)
        return _borrow(given)
    except FastopsTypeError:
        raise
    except _REFUSALS as error:
        failure = error
    return _through_numpy(given, failure)
