""".safetensors files. The library parses and validates their headers."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from fastops._errors import FastopsValueError
from fastops._formats.scalars import FORMATS
from fastops.checkpoints._containers.tensor import Container, Header, Metadata, Packing, Tensor


@cache
def _codes() -> dict[str, str]:
    """Map the name of each dtype that safetensors supports to its code in a header."""
    codes = {}
    for name in (*FORMATS, "complex64"):
        with suppress(safetensors.SafetensorError):  # a type that the format cannot name
            codes[name] = safetensors.TensorSpec(
                dtype=name, shape=[0], data_ptr=0, data_len=0
            ).dtype
    return codes


@cache
def _dtypes() -> dict[str, np.dtype[Any]]:
    return {code: np.dtype(name).newbyteorder("<") for name, code in _codes().items()}


def _tensor(name: str, code: str, shape: tuple[int, ...]) -> Tensor:
    if code in _dtypes():
        return Tensor(name, shape, _dtypes()[code])
    bits = int(re.findall(r"\d+", code)[0])  # as in F4 and F6_E2M3
    return Tensor(name, (math.prod(shape) * bits // 8,), np.dtype(np.uint8), Packing(code, shape))


def _read(path: Path) -> tuple[list[Tensor], Metadata]:
    tensors = []
    try:
        with safetensors.safe_open(path, "numpy") as file:
            # The library has checked that the tensors fill the file to its end, with no gaps.
            end = path.stat().st_size
            for name in reversed(file.offset_keys()):
                entry = file.get_slice(name)
                tensor = _tensor(name, entry.get_dtype(), tuple(entry.get_shape()))
                end -= tensor.nbytes
                tensors.append(tensor._replace(path=path, start=end))
            return tensors[::-1], file.metadata()
    except safetensors.SafetensorError as error:
        raise FastopsValueError(f"{path} is not a whole safetensors file: {error}") from None


def _header(tensors: Sequence[Tensor], metadata: Metadata) -> Header:
    header: dict[str, Any] = {}
    if metadata is not None:
        header["__metadata__"] = dict(sorted(metadata.items()))
    stored, end = [], 0
    # With the widest types first, every tensor is aligned.
    for tensor in sorted(tensors, key=lambda t: -t.dtype.itemsize):
        if tensor.name == "__metadata__":
            raise FastopsValueError("a tensor cannot be called __metadata__; rename the input")
        stored.append(tensor._replace(dtype=tensor.dtype.newbyteorder("<"), start=end))
        header[tensor.name] = {
            "dtype": tensor.packing.type if tensor.packing else _codes()[tensor.type],
            "shape": tensor.unpacked_shape,
            "data_offsets": [end, end := end + tensor.nbytes],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    data = len(text).to_bytes(8, "little") + text
    return Header(data, [t._replace(start=len(data) + t.start) for t in stored], len(data) + end)


SAFETENSORS = Container(".safetensors", _codes, _read, _header)
