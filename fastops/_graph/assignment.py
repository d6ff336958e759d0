"""The conversion that a value undergoes when it is assigned to an array."""

from typing import Any

from fastops._dispatch.elementwise import Conversion
from fastops._errors import FastopsTypeError
from fastops._formats.scalars import format_of
from fastops._ops.rules import convert
from fastops._trace.promotion import Operand, check_same_kind
from fastops._trace.trace import Scalar, Traced, combine


def _assigned(value: Operand, dtype: Any) -> Traced:
    format = format_of(dtype)
    if isinstance(value, Scalar) and not (format.is_float or value.kind.__name__ == format.kind):
        value = value.as_array()
    return combine(format, convert(value, format), value)


def _updated(value: Traced, dtype: Any) -> Traced:
    format = format_of(dtype)
    try:
        check_same_kind(value, format, "")
    except FastopsTypeError:
        raise FastopsTypeError(
            f"an array of {format} cannot take a result of {value.format} in place; make a"
            " new array, as in y = y * z, or convert the result with astype"
        ) from None
    return _assigned(value, dtype)


# The only option of each conversion is the dtype. An in-place operator follows NumPy's same_kind
# rule.
CONVERT = Conversion("assignment", _assigned).registered()
CONVERT_SAME_KIND = Conversion("in-place operator", _updated).registered()
