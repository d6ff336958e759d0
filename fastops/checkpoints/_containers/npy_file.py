""".npy files, each as a checkpoint of one tensor."""

import io
from collections.abc import Sequence
from pathlib import Path

from numpy.lib import format as npy

from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import FORMATS
from fastops._npy import map_npy
from fastops.checkpoints._containers.tensor import Container, Header, Metadata, Tensor

_TYPES = [*(name for name, format in FORMATS.items() if format.in_numpy), "complex64", "complex128"]


def _read(path: Path) -> tuple[list[Tensor], Metadata]:
    array = map_npy(path)
    if array.dtype.name not in _TYPES:
        hint = (
            "; NumPy saves bfloat16 and fp8 without their names" if array.dtype.kind == "V" else ""
        )
        raise FastopsTypeError(f"{path} holds {array.dtype}, which cannot be converted{hint}")
    if extra := path.stat().st_size - array.offset - array.nbytes:
        raise FastopsValueError(f"{path} has {extra} bytes more than its header describes")
    fortran = not array.flags.c_contiguous
    return [Tensor(path.stem, array.shape, array.dtype, None, path, array.offset, fortran)], None


def _header(tensors: Sequence[Tensor], metadata: Metadata) -> Header:
    if len(tensors) != 1 or metadata:
        raise FastopsValueError(
            f"a .npy file holds one array and no metadata, but the input has {len(tensors)}"
            f" tensors and {len(metadata or ())} metadata entries; write a .safetensors file"
        )
    (tensor,), file = tensors, io.BytesIO()
    descr = npy.dtype_to_descr(tensor.dtype)
    header = {"descr": descr, "fortran_order": tensor.fortran, "shape": tensor.shape}
    npy.write_array_header_1_0(file, header)
    start = file.tell()
    return Header(file.getvalue(), [tensor._replace(start=start)], start + tensor.nbytes)


NPY = Container(".npy", _TYPES.copy, _read, _header)
