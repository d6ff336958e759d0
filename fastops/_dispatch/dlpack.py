"""DLPack tensors as NumPy arrays, without a copy. NumPy's own import refuses bfloat16 and fp8."""

import ctypes
from typing import Any

import numpy as np

from fastops._dispatch.layout import dense
from fastops._errors import FastopsTypeError
from fastops._formats import FORMATS

# The CPU, and the pinned host memory of CUDA and of ROCm.
_HOST_DEVICES = (1, 3, 11)
_READ_ONLY = 1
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


class _Borrowed:
    """Keeps the capsule unconsumed, so that its own destructor releases the tensor."""

    def __init__(self, capsule: object, interface: dict[str, Any]) -> None:
        self.capsule = capsule
        self.__array_interface__ = interface


def _export(given: Any) -> object:
    kind = f"{type(given).__module__.split('.')[0]} {type(given).__name__}"
    try:
        if given.__dlpack_device__()[0] not in _HOST_DEVICES:
            raise BufferError("it is on a GPU or another device; copy it to the CPU first")
        if getattr(given, "is_neg", bool)():
            raise BufferError("its sign is pending; pass its .resolve_neg()")
        # A model's weights are ordinary input, and results carry no gradient anyway.
        given = given.detach() if getattr(given, "requires_grad", False) else given
        try:
            return given.__dlpack__(max_version=(1, 1))
        except TypeError:  # the protocol's way to meet an exporter from before version 1
            return given.__dlpack__()
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise FastopsTypeError(f"cannot read this {kind}: {error}") from None


def as_ndarray(given: Any) -> np.ndarray[Any, Any]:
    capsule = _export(given)
    label = _capsule_name(capsule)
    address = _capsule_pointer(capsule, label)
    if label == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(address)
        tensor, read_only = managed.tensor, bool(managed.flags & _READ_ONLY)
    else:  # nothing says that it may be written
        tensor, read_only = _Tensor.from_address(address), True
    name = _NAMES[tensor.code].format(tensor.bits) if tensor.code < len(_NAMES) else "packed"
    if name not in FORMATS or tensor.lanes != 1 or tensor.bits < 8:
        raise FastopsTypeError(
            f"a DLPack tensor of {name} elements is not supported; they must be real numbers of"
            " a byte or more"
        )
    dtype, shape = FORMATS[name].dtype, tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = dense(dtype, shape).strides
    if tensor.strides:
        strides = tuple(stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim])
    interface = {
        "version": 3,
        "shape": shape,
        "strides": strides,
        "typestr": f"|u{dtype.itemsize}",
        "data": (tensor.data + tensor.byte_offset, read_only),
    }
    return np.asarray(_Borrowed(capsule, interface)).view(dtype)
