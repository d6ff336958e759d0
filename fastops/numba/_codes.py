"""`encode` and `decode`: between a number and its code in any format."""

from typing import Any, get_args

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.custom import any_format_of
from fastops._formats.scalars import FORMATS, Format
from fastops._ir.values import U32, Value
from fastops._lowering import casts, floats
from fastops._lowering.memory import lane_of, load, store, stored_lane
from fastops._lowering.rounding import Mode, Rounding
from fastops._ops.options import flag
from fastops._settings import one_of
from fastops._trace.trace import Scalar, Traced, combine
from fastops.numba._formats import constant_of
from fastops.numba._functions import provide


def _array(x: Traced | Scalar) -> Traced:
    return x.as_array() if isinstance(x, Scalar) else x


def _integer(name: str, x: Traced | Scalar) -> Value:
    x = _array(x)
    if x.format.kind != "int":
        raise FastopsTypeError(f"{name} must be an integer, not a {x.format}")
    return x.value


def _rounding(mode: Any, noise: Traced | Scalar | None, format: Format) -> Rounding:
    if mode is not None:
        one_of("rounding", mode, get_args(Mode))
    if (mode == "stochastic") != (noise is not None):
        raise FastopsValueError(
            'rounding="stochastic" and noise go together; noise is a uint32 of random bits'
        )
    if noise is not None:
        return Rounding(mode, _integer("noise", noise).to(U32))
    return casts.default_rounding(format) if mode is None else Rounding(mode)


def _encode(value: Any, noise: Any, dtype: Any, saturate: Any, mode: Any) -> Traced:
    x, format = _array(value), any_format_of(dtype)
    rounding = _rounding(mode, noise, format)
    code = casts.cast(x.value, x.format, format, flag("saturate", saturate), rounding)
    unsigned = FORMATS[f"uint{stored_lane(format).bits}"]
    return combine(unsigned, store(code, format), x, noise or x)


def _decode(code: Any, dtype: Any) -> Traced:
    format = any_format_of(dtype)
    value = load(_integer("code", code).to(stored_lane(format)), format)
    if format.is_float:
        value = floats.decode(value, format)
        return combine(floats.compute_type_of(value), value, code)
    if format.kind == "int":
        format = FORMATS[f"{'int' if format.signed else 'uint'}{lane_of(format).bits}"]
    return combine(format, value, code)


_ENCODE, _DECODE = Elementwise("encode", _encode), Elementwise("decode", _decode)


def _as_number(result: Any) -> Any:
    return result[()] if isinstance(result, np.ndarray) else result


def encode(
    value: Any, dtype: Any, saturate: bool = False, rounding: Mode | None = None, noise: Any = None
) -> Any:
    """The code that `fastops.cast` would store for a number, as an unsigned integer.

    Inside `@numba.njit`, `dtype`, `saturate` and `rounding` must be constants.

    Args:
        value: A number.
        dtype: A dtype, its name, or a `FloatFormat`.
        saturate: As for `cast`.
        rounding: As for `cast`.
        noise: For stochastic rounding, a uint32 of random bits, which takes the place of a seed.
    """
    return _as_number(call(_ENCODE, (value, noise), (dtype, saturate, rounding), None, None))


def decode(code: Any, dtype: Any) -> Any:
    """The exact value of a code: a float32 for a narrow float, and an integer for an integer.

    Args:
        code: An integer, whose low bits are the code.
        dtype: A dtype, its name, or a `FloatFormat`. Inside `@numba.njit` it must be a constant.
    """
    return _as_number(call(_DECODE, (code,), (dtype,), None, None))


def _constants(given: dict[str, Any], *names: str) -> Options:
    return tuple(constant_of(name, given[name]) for name in names)


provide(
    encode,
    ["value", "noise"],
    lambda given: (_ENCODE, _constants(given, "dtype", "saturate", "rounding")),
)
provide(decode, ["code"], lambda given: (_DECODE, _constants(given, "dtype")))
