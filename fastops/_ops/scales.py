"""`choose_scale`."""

from typing import Any, Literal

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._errors import FastopsTypeError
from fastops._formats.scalars import Format, format_of
from fastops._ir.loop import Shape
from fastops._lowering import quantization
from fastops._lowering.casts import cast
from fastops._ops.group_reductions import reaches
from fastops._ops.grouping import check_quantized, grouping_of, whole_or_none
from fastops._ops.importance import checked_importance
from fastops._ops.options import array_operand, flag
from fastops._ops.public import public
from fastops._ops.scale_search import searched_parameters
from fastops._settings import one_of
from fastops._trace.trace import Scalar, Traced, combine


def _stored_type(dtype: Any) -> Format | None:
    stored = None if dtype is None else format_of(dtype)
    if stored and not stored.is_float:
        raise FastopsTypeError(f"scale_dtype must be a float type, not {stored}")
    return stored


def _choose_scale(x: Any, importance: Any, *options: Any) -> tuple[Traced, ...]:
    dtype, axis, block, symmetric, rule, scale_dtype = options
    x = x.as_array() if isinstance(x, Scalar) else x
    target, symmetric = check_quantized(format_of(dtype)), flag("symmetric", symmetric)
    if target.is_float and not symmetric:
        raise FastopsTypeError(f"{target} has no zero point; use symmetric=True")
    grouping, stored = grouping_of(axis, block, x.ndim), _stored_type(scale_dtype)
    rule = one_of("scale_rule", rule, ("absmax", "search"))
    if importance is not None:
        importance = checked_importance(importance, x)
    if rule == "search" or importance is not None:
        (scale, zero), found = searched_parameters(
            x, importance, grouping, target, symmetric, stored
        )
    else:
        found = reaches(x, grouping, symmetric)
        scale, zero = quantization.affine_parameters(
            [x.value for x in found], x.format, target, stored
        )
    own = found[0].format
    return combine(stored or own, cast(scale, own, stored or own), *found), combine(
        target, zero, *found
    )


class ChooseScale(Elementwise):
    def shape_of(self, shape: Shape, options: Options) -> Shape:
        return grouping_of(options[1], options[2], len(shape)).shape(shape)


_CHOOSE_SCALE = ChooseScale("choose_scale", _choose_scale).registered()


@public
def choose_scale(
    x: Any,
    dtype: Any,
    *,
    axis: int | None = None,
    block_size: int | tuple[int, int] | None = None,
    symmetric: bool = True,
    scale_rule: Literal["absmax", "search"] = "absmax",
    importance: Any = None,
    scale_dtype: Any = None,
    backend: Any = None,
) -> Any:
    """The `(scale, zero_point)` for `quantize`, from the finite values of `x`.

    Parameters
    ----------
    x
        An array of any type.
    dtype
        The type that `x` will be quantized to, which is also that of the zero point.
    axis, block_size
        Which elements share a scale, as for `quantize`.
    symmetric
        Whether the zero point is the middle of the type, rather than fitted to the values.
    scale_rule
        "absmax" covers every value, and zero. "search" looks for the least squared error, and may
        clip values or give negative scales.
    importance
        A weight of 0 or more for each position of the last axis. It weighs the squared errors,
        and implies "search".
    scale_dtype
        The float type that the scale is rounded to, before the zero point or the search uses it.
        By default float32, or float64 if `x` is.
    backend
        "cpu", "opencl" or "auto". None takes the one set by `config`.
    """
    options = dtype, whole_or_none(axis), whole_or_none(block_size), symmetric
    args = array_operand(x), array_operand(importance)
    return call(_CHOOSE_SCALE, args, (*options, scale_rule, scale_dtype), None, backend)
