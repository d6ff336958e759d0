"""Encodes a call's arguments as plain values that a compiled graph can hold, and decodes them.

Tensors are passed separately, and encoded as indexes. Dynamo traces both directions, and so guards
every value that they read. It cannot trace `int | str`, so `isinstance` takes tuples here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastops._dispatch.operands import Spec
from fastops._errors import FastopsTypeError
from fastops._formats.custom import FloatFormat
from fastops._formats.scalars import format_of
from fastops._ops.blocks import BlockQuantized

_FIELDS = tuple(FloatFormat.__dataclass_fields__)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(dtype: Any) -> str:
    return format_of(dtype).name


def encoded(given: Any, index_of: Callable[[Any], int]) -> Any:
    """A number, text or None as it is, and anything else as a tuple that starts with its kind."""
    if isinstance(given, (torch.Tensor, Spec)):
        return "tensor", index_of(given)
    if given is None or isinstance(given, (bool, int, float, str, torch.SymInt, torch.SymFloat)):
        return given
    if isinstance(given, (tuple, list)) and not hasattr(given, "_fields"):
        kind = "list" if isinstance(given, list) else "tuple"
        return kind, *[encoded(item, index_of) for item in given]
    if isinstance(given, dict):
        return "dict", *[encoded(item, index_of) for item in given.items()]
    if isinstance(given, torch.dtype):
        return "torch dtype", str(given)
    if isinstance(given, (type, np.dtype)):
        return "dtype", _name_of(given)
    if isinstance(given, FloatFormat):
        return "FloatFormat", *[getattr(given, name) for name in _FIELDS]
    if isinstance(given, BlockQuantized):
        parts = given.data, given.scales, given.tensor_scale, given.shape, given.format, given.axis
        return "BlockQuantized", *[encoded(part, index_of) for part in parts]
    return "other", type(given).__name__  # `decoded` refuses this, outside Dynamo


def blocks_of(*parts: Any) -> BlockQuantized:
    """Make a `BlockQuantized` without its constructor, which would turn CPU tensors into NumPy
    arrays.
    """
    blocks = object.__new__(BlockQuantized)
    names = "data", "scales", "tensor_scale", "shape", "format", "axis"
    for name, part in zip(names, parts, strict=True):
        object.__setattr__(blocks, name, part)
    return blocks


def decoded(code: Any, tensors: Any, integers: Any) -> Any:
    """The inverse of `encoded`, after JSON.

    `("integer", i)` stands for one of `integers`, and `("shape", i)` for a tensor's shape.
    """
    if not isinstance(code, (list, tuple)):
        return code
    kind, *rest = code
    if kind in ("tensor", "integer"):
        return (tensors if kind == "tensor" else integers)[rest[0]]
    if kind == "shape":
        return tuple(tensors[rest[0]].shape)
    items = [decoded(item, tensors, integers) for item in rest]
    match kind:
        case "torch dtype":
            return getattr(torch, items[0].removeprefix("torch."))
        case "dtype":
            return format_of(items[0]).dtype.type
        case "FloatFormat":
            return FloatFormat(**dict(zip(_FIELDS, items, strict=True)))
        case "BlockQuantized":
            return blocks_of(*items)
        case "other":
            raise FastopsTypeError(
                f"a traced graph cannot hold a {items[0]}; use tensors, numbers, text and formats,"
                " alone or in tuples, lists and dicts"
            )
        case "dict":
            return dict(items)
    return items if kind == "list" else tuple(items)
