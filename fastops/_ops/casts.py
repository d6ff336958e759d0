"""`cast`, `cast_up` and `cast_down`."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Conversion
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Options
from fastops._errors import FastopsTypeError
from fastops._formats.scalars import Format, format_of
from fastops._lowering import casts
from fastops._lowering.rounding import Mode
from fastops._ops.docstrings import documented
from fastops._ops.options import axis_order, flag
from fastops._ops.public import public
from fastops._ops.rounding import rounding_of, seed_operand
from fastops._ops.signatures import Order, converter
from fastops._settings import Backend
from fastops._trace.trace import Scalar, Traced, combine

_RULES = """

The exact value is rounded once, and then overflow is handled.

dtype: The type to convert to.
saturate: Whether what is out of range becomes the nearest finite value. Otherwise integers
    wrap, and floats become inf or NaN. Floats always clamp into integers, with NaN as 0.
rounding: "nearest_even", "nearest_away", "toward_zero", "floor", "ceil" or "stochastic".
    None rounds toward zero into integers, and to nearest-even into floats.
seed: An integer that makes stochastic rounding reproducible.
out: An array of that type and the shape of `x` to write the result to."""


class _Signature(Protocol):
    def __call__(
        self,
        x: Any,
        dtype: Any,
        *,
        saturate: bool = ...,
        rounding: Mode | None = ...,
        seed: int | np.integer[Any] | None = ...,
        order: Order = ...,
        out: Any = ...,
        backend: Backend | None = ...,
    ) -> Any: ...


class _Cast(Conversion):
    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return axis_order(options[3], views, super().result_order(views, rank, options))


def _cast(
    name: str, summary: str, check: Callable[[Format, Format], None] | None = None
) -> _Signature:
    def rule(x: Traced | Scalar, seed: Any, dtype: Any, saturate: Any, mode: Any, _: Any) -> Traced:
        x = x.as_array() if isinstance(x, Scalar) else x
        target = format_of(dtype)
        if check:
            check(x.format, target)
        rounding = rounding_of(mode, casts.default_rounding(target), x, seed)
        value = casts.cast(x.value, x.format, target, flag("saturate", saturate), rounding)
        return combine(target, value, x)

    operation = _Cast(name, rule).registered()

    def function(
        x: Any,
        dtype: Any,
        *,
        saturate: bool = False,
        rounding: Mode | None = None,
        seed: int | np.integer[Any] | None = None,
        order: Order = "K",
        out: Any = None,
        backend: Backend | None = None,
    ) -> Any:
        if type(x) is int and 2**63 <= x < 2**64:
            x = np.uint64(x)
        if seed is not None:
            seed = seed_operand(name, seed)
        return call(operation, (x, seed), (dtype, saturate, rounding, order), out, backend)

    return public(function, name, documented(summary + _RULES, function))


def _check_up(source: Format, target: Format) -> None:
    if target.bits <= source.bits:
        raise FastopsTypeError(
            f"{target} has no more bits than {source}; use cast_down or cast, or a wider type"
        )


def _check_down(source: Format, target: Format) -> None:
    if target.bits > source.bits:
        raise FastopsTypeError(
            f"{target} has more bits than {source}; use cast_up or cast, or a narrower type"
        )


cast = converter(_cast("cast", "Convert `x` to `dtype`."))
cast_up = converter(_cast("cast_up", "Convert `x` to a `dtype` with more bits.", _check_up))
cast_down = converter(
    _cast("cast_down", "Convert `x` to a `dtype` with no more bits.", _check_down)
)
