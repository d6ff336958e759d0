"""Formats and options as numba's types, so that they are known when a function is compiled."""

import sys
from typing import Any

import numpy as np
from numba import types
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox
from numba.np.numpy_support import as_dtype

from fastops._errors import FastopsTypeError
from fastops._formats.custom import FloatFormat
from fastops._formats.scalars import FORMATS

# The name of each format that numba has no number type for, by its scalar type.
_FOREIGN = {
    row.dtype.type: name for name, row in FORMATS.items() if not row.in_numpy or name == "float16"
}


class FormatType(types.Dummy):  # type: ignore[misc]
    """The type of one format. Its values hold nothing."""

    def __init__(self, spelling: str | FloatFormat) -> None:
        super().__init__(f"fastops.format({spelling})")
        self.spelling = spelling


register_model(FormatType)(models.OpaqueModel)
unbox(FormatType)(lambda kind, given, c: NativeValue(c.context.get_dummy_value()))


def _spelling(given: Any) -> str | FloatFormat | None:
    if isinstance(given, FloatFormat):
        return given
    if isinstance(given, getattr(sys.modules.get("torch"), "dtype", ())):
        return str(given).removeprefix("torch.")
    scalar = given.type if isinstance(given, np.dtype) else given
    return _FOREIGN.get(scalar) if isinstance(scalar, type) else None


def _extend_typeof(kind: type) -> None:
    """Teach numba to type the formats of class `kind`. numba dispatches on an object's class, so
    other objects of that class go to the earlier handler.
    """
    earlier = typeof_impl.dispatch(kind)

    def typeof(given: Any, context: Any) -> Any:
        spelling = _spelling(given)
        return earlier(given, context) if spelling is None else FormatType(spelling)

    typeof_impl.register(kind)(typeof)


for _kind in (object, type, np.dtype):
    _extend_typeof(_kind)


def constant_of(name: str, kind: Any) -> Any:
    """The value of an option, given numba's type for it. A default comes as the value itself."""
    if not isinstance(kind, types.Type):
        return kind
    if isinstance(kind, types.Omitted):
        return kind.value
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, FormatType):
        return kind.spelling
    if isinstance(kind, types.DTypeSpec):
        return as_dtype(kind.dtype)
    raise FastopsTypeError(
        f"{name} must be known when the function is compiled, not a variable of type {kind}; write"
        " it out, or take it from a global or a closure"
    )
