"""`fake_quantize`: the values that an array would have in another format."""

from typing import Any, Literal

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Conversion
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.blocks import BLOCK_FORMATS
from fastops._formats.custom import any_format_of
from fastops._lowering import casts, floats
from fastops._lowering.rounding import NEAREST, Mode
from fastops._ops.block_steps import ROUND_TRIP
from fastops._ops.blocks import encoder_operands
from fastops._ops.options import flag
from fastops._ops.public import described
from fastops._ops.rounding import rounding_of, seed_operand
from fastops._settings import Backend
from fastops._trace.trace import Scalar, Traced, combine


def _round_trip(x: Traced | Scalar, seed: Any, spelling: Any, saturate: Any, mode: Any) -> Traced:
    x = x.as_array() if isinstance(x, Scalar) else x
    if not x.format.is_float:
        raise FastopsTypeError(f"x must be of a float type, not {x.format}; cast it first")
    try:
        format = any_format_of(spelling)
    except FastopsTypeError as error:
        raise FastopsTypeError(f"{error}, {', '.join(BLOCK_FORMATS)}, or a FloatFormat") from None
    value = floats.decode(x.value, x.format)
    rounding = rounding_of(mode, NEAREST, x, seed)
    code = casts.from_float(value, format, flag("saturate", saturate), rounding)
    if not format.is_float:
        return combine(x.format, casts.cast(code, format, x.format), x)
    return combine(x.format, floats.encode(floats.decode(code, format), x.format), x)


FAKE_QUANTIZE = Conversion("fake_quantize", _round_trip).registered()


@described()
def fake_quantize(
    x: Any,
    format: Any,
    *,
    rounding: Mode | None = None,
    seed: int | np.integer[Any] | None = None,
    axis: int = -1,
    saturate: bool = False,
    scale_rule: Literal["floor", "round_up", "search"] = "floor",
    importance: Any = None,
    tensor_scale: Any = None,
    out: Any = None,
    backend: Backend | None = None,
) -> Any:
    """The values that `x` would have in `format`, in the type of `x`, in one pass.

    x: An array of a float type.
    format: A dtype, a `FloatFormat`, or the name of a block format of `quantize_blocks`.
    rounding: As for `cast`, but the default is "nearest_even" into integers too. Of the block
        formats, only the MX formats and NVFP4 have a choice.
    seed: An integer that makes stochastic rounding reproducible.
    axis: The axis that the blocks of a block format run along.
    saturate: As for `cast`. A block format always saturates.
    scale_rule: As for `quantize_blocks`.
    importance: As for `quantize_blocks`.
    tensor_scale: As for `quantize_blocks`.
    """
    if isinstance(format, str) and format in BLOCK_FORMATS:
        args = encoder_operands("fake_quantize", x, importance, tensor_scale, seed)
        return call(ROUND_TRIP, args, (format, scale_rule, axis, rounding), out, backend)
    if scale_rule != "floor" or importance is not None or tensor_scale is not None:
        raise FastopsValueError(
            f"fake_quantize: {format!r} is no block format, so it has no scales; leave out"
            " scale_rule, importance and tensor_scale"
        )
    operands = x, seed_operand("fake_quantize", seed)
    return call(FAKE_QUANTIZE, operands, (format, saturate, rounding), out, backend)
