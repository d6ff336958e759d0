"""Compiled code that reads and makes Python objects, by the offsets in `abi`."""

from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.intrinsics import c_function, call_for_word, read_int, words
from fastops._backends.cpu.runtime.translator import compiled

new_bool, new_bytes = c_function("PyBool_FromLong"), c_function("PyBytes_FromStringAndSize")
incref, decref = c_function("Py_IncRef"), c_function("Py_DecRef")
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


@compiled
def new_array(record: int, sizes: int) -> int:
    """A new reference to the array that an allocator's record describes, or 0 on an error."""
    fields = words(record)
    dtype, rank = fields[r.NEW_DTYPE], fields[r.NEW_RANK]
    shape = content(sizes) + 8 * fields[r.NEW_SHAPE]
    incref(dtype)  # NumPy keeps this reference
    function, kind = fields[r.NEW_FUNCTION], fields[r.NEW_TYPE]
    array: int = call_for_word(function, kind, dtype, rank, shape, shape + 8 * rank, 0, 0, 0)
    return array


@compiled
def allocate(record: int, args: int, count: int) -> int:
    """`new_array` as a METH_FASTCALL function: `self` is the record, the argument is the sizes."""
    array: int = new_array(data(record), words(args)[0])
    return array
