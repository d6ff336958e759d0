"""The operation behind an operator: NumPy's handling of `dtype`, `out`, `where` and `order`."""

from collections.abc import Callable
from typing import Any

from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View, broadcast
from fastops._dispatch.operation import Options
from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._formats.scalars import BOOL, Format, format_of
from fastops._ir.loop import Shape
from fastops._ir.values import MASK, const, select
from fastops._lowering.casts import cast, default_rounding, from_float
from fastops._lowering.floats import decode
from fastops._ops.options import axis_order, flag
from fastops._ops.rules import Lanes, Rule, truth
from fastops._ops.saturated import saturated
from fastops._trace.promotion import Operand, check_same_kind
from fastops._trace.trace import Trace, Traced, combine

# `gradient(g, y, *operands)` gives the gradient of each operand, from the result `y` and its
# gradient `g`. All are arrays of a graph, on which fastops' functions and Python's operators work.
# The rule returns a tuple, or the first operand's gradient alone. None, or a missing item, means
# zero. An item that is `NotImplemented` raises an error if that operand's gradient is needed. An
# operator with two results gets `g` and `y` as pairs.
Gradient = Callable[..., Any]


def flat(g: Any, y: Any, *operands: Any) -> None:
    """The gradient rule of a step function."""


def passed_on(g: Any, y: Any, *operands: Any) -> Any:
    return g


def masked(operands: Arguments, where: Any, out: Any) -> tuple[Any, ...]:
    """The arguments of a call with `where`: the operands, the mask, and what `out` holds now."""
    return *operands, where, *(() if out is None else out if isinstance(out, tuple) else (out,))


class Ufunc(Elementwise):
    """An operator. Its options are `dtype`, `saturate` and `order`.

    Its arguments are `arity` operands, of which the last `optional` may be None, and then any that
    `masked` adds. `float_lanes` is the operator on floats, for those that can saturate.
    """

    def __init__(
        self,
        name: str,
        typed: Rule,
        arity: int,
        optional: int = 0,
        float_lanes: Lanes | None = None,
        gradient: Gradient | None = None,
    ) -> None:
        super().__init__(name, self._apply, arity - optional)
        self.arity, self._typed, self._float_lanes = arity, typed, float_lanes
        self.gradient = gradient

    def run_traced(
        self, trace: Trace, args: Arguments, options: Options, into: Format | None
    ) -> Any:
        return super().run_traced(trace, args, (*options[:2], into), into)

    def result_shape(self, shape: Shape, out: View | None) -> Shape:
        try:  # operands broadcast to `out`; if they do not, the usual error follows
            return broadcast([shape, out.shape]) if out else shape
        except FastopsValueError:
            return shape

    def result_order(self, views: list[View], rank: int, options: Options) -> list[int]:
        return axis_order(options[2], views, super().result_order(views, rank, options))

    def _apply(self, *arguments: Any) -> Any:
        *given, spelling, saturate, into = arguments
        operands, masking = given[: self.arity], given[self.arity :]
        dtype = None if spelling is None else format_of(spelling)
        if saturate := flag("saturate", saturate):
            result = saturated(
                self.name, self._typed, self._float_lanes, operands, dtype, dtype or into
            )
        else:
            result = self._typed(operands, dtype)
        if not isinstance(result, tuple):
            result = _converted(result, into, saturate)
            return _merged(result, *masking[:2]) if masking else result
        if not masking:
            return result
        return tuple(_merged(x, masking[0], *masking[1 + i : 2 + i]) for i, x in enumerate(result))


def _converted(result: Traced, into: Format | None, saturate: bool) -> Traced:
    """The result in the type of `out`."""
    if into is None or into is result.format:
        return result
    if not saturate:
        check_same_kind(result, into, "an out of")
    elif result.format.is_float:
        value = decode(result.value, result.format)
        return combine(into, from_float(value, into, True, default_rounding(into)), result)
    return combine(into, cast(result.value, result.format, into, saturate), result)


def _merged(result: Traced, mask: Operand | None, old: Traced | None = None) -> Traced:
    """`result` where the mask is set, and elsewhere the old contents of `out`, or 0."""
    if mask is None or (isinstance(mask, Traced) and mask.format is not BOOL):
        shown = mask if mask is None else mask.format
        raise FastopsTypeError(f"where must be a bool mask, not {shown}; compare it with 0")
    if old is None or old.format is not result.format:  # an `out` of another type is refused later
        zero = cast(const(False, MASK), BOOL, result.format)
        return combine(result.format, select(truth(mask), result.value, zero), result, mask)
    return combine(result.format, select(truth(mask), result.value, old.value), result, mask, old)
