"""Compiled code that reads and makes Python objects, by the offsets in `abi`."""

from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime.intrinsics import c_function, read_int, words
from fastops._backends.cpu.runtime.translator import compiled

new_bool, new_bytes = c_function("PyBool_FromLong"), c_function("PyBytes_FromStringAndSize")
take, drop = c_function("Py_IncRef"), c_function("Py_DecRef")
set_error = c_function("PyErr_SetNone")
call_object = c_function("PyObject_Vectorcall")


@compiled
def data(array: int) -> int:
    address: int = words(array)[abi.DATA]
    return address


@compiled
def content(text: int) -> int:
    """The address of the bytes in a `bytes` object."""
    return text + 8 * abi.BYTES_CONTENT


@compiled
def is_writeable(array: int) -> int:
    flag: int = read_int(array + 8 * abi.FLAGS) & abi.WRITEABLE
    return flag
