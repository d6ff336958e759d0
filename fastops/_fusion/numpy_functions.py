"""Python's operators, NumPy's ufuncs, and its other elementwise functions."""

import inspect
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from fastops._errors import FastopsValueError
from fastops._fusion import libraries
from fastops._fusion.nodes import as_lazy, as_recorded, record, values_of
from fastops._fusion.numpy_views import as_array, astype, complex_part
from fastops._fusion.recorded import Lazy, Recorded, RecordedScalar, new_array
from fastops._fusion.selections import Position, Selection, select, snapshot
from fastops._fusion.sites import current_site
from fastops._fusion.steps import (
    DEFAULT_OPTIONS,
    OPERATIONS,
    RULES,
    Gives,
    Rule,
    method,
    stands_for,
)
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._fusion.writes import assign_where, assigned, into, update
from fastops._ops import internal
from fastops._ops import operators as ops
from fastops._ops.casts import cast
from fastops._ops.operator_table import NUMPY, OPERATORS

_Function = Callable[..., Any]

_MAX_MEMBERS = 32  # the most values that `np.isin` compares with, one by one
_OPERATOR_NAMES = {
    operator.add: "add",
    operator.sub: "subtract",
    operator.mul: "multiply",
    operator.truediv: "divide",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    divmod: "divmod",
    operator.and_: "bitwise_and",
    operator.or_: "bitwise_or",
    operator.xor: "bitwise_xor",
    operator.lshift: "left_shift",
    operator.rshift: "right_shift",
    operator.eq: "equal",
    operator.ne: "not_equal",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
    operator.neg: "negative",
    operator.pos: "positive",
    operator.invert: "invert",
}


def _operator(name: str) -> _Function:
    operation = OPERATORS[name].operation

    def handler(tape: Tape, *args: Any) -> Any:
        kinds = set(map(type, args))
        if RecordedScalar in kinds and (list in kinds or tuple in kinds) and name == "multiply":
            raise Unrecordable("a number may repeat a list")
        return record(tape, operation, DEFAULT_OPTIONS, args)

    return handler


def _absolute(tape: Tape, x: Any, dtype: Any = None) -> Any:
    x = as_lazy(tape, x)
    if x.dtype.kind != "c" or dtype is not None:
        return ops.abs(x, dtype=dtype)
    return ops.hypot(complex_part(tape, x, "real"), complex_part(tape, x, "imag"))


def _checked_power(tape: Tape, result: Any, exponent: Any) -> Any:
    """Return `result`, but refuse an integer to a negative power, as NumPy does."""
    if result.dtype.kind == "i" and type(exponent) is int:
        if exponent < 0:
            raise FastopsValueError("an integer cannot be raised to a negative power")
    elif result.dtype.kind == "i" and (exponent := as_lazy(tape, exponent)).dtype.kind == "i":
        if isinstance(exponent, Selection):
            exponent = ops.where(exponent.spread_mask(), exponent.whole, 0)
        tape.forbid(exponent < 0, "an integer is raised to a negative power")
    return result


def _lazy_first(tape: Tape, first: Any, *others: Any) -> tuple[Any, ...]:
    """Make the first operand lazy if none is, since fastops' functions record only then."""
    is_lazy = isinstance(first, Lazy) or any(isinstance(x, Lazy) for x in others)
    return first if is_lazy else as_recorded(tape, first), *others


def _power_operator(tape: Tape, base: Any, exponent: Any) -> Any:
    if type(base) is RecordedScalar and base.dtype == bool:
        raise Unrecordable("the base is a bool")
    if not isinstance(base, Lazy):
        return _power(tape, base, exponent)
    # NumPy's operator squares, which for bools gives another type than a power does.
    squares = type(exponent) is int and exponent == 2
    if squares and (base.dtype == bool or id(exponent) in current_site().literals):
        return record(tape, OPERATORS["square"].operation, DEFAULT_OPTIONS, (base,))
    return _checked_power(tape, internal.power_operator(base, exponent), exponent)


def _power(tape: Tape, base: Any, exponent: Any, dtype: Any = None) -> Any:
    result = internal.numpy_power(*_lazy_first(tape, base, exponent), dtype=dtype)
    return _checked_power(tape, result, exponent)


def in_place(handler: _Function) -> Rule:
    return Rule(
        lambda tape, x, y: update(tape, x, handler(tape, as_lazy(tape, x), y)), Gives.COMPUTED
    )


_HANDLERS = {function: _operator(name) for function, name in _OPERATOR_NAMES.items()}
OPERATIONS |= {
    x: OPERATORS[name].operation for x, name in _OPERATOR_NAMES.items() if x is not divmod
}
_HANDLERS |= {operator.pow: _power_operator, operator.abs: _absolute}
RULES |= {function: Rule(handler, Gives.POINTWISE) for function, handler in _HANDLERS.items()}
RULES |= {own: in_place(_HANDLERS[x]) for own, x in libraries.IN_PLACE.items() if x in _HANDLERS}


def enter_ufunc(ufunc: np.ufunc, compute: _Function) -> None:
    """Register the rules of a ufunc and its `outer`. `compute(tape, *operands, dtype=None)` records
    the arithmetic.
    """

    def called(
        tape: Tape,
        *args: Any,
        out: Any = None,
        where: Any = True,
        casting: Any = "same_kind",
        order: Any = "K",
        dtype: Any = None,
        subok: Any = True,
    ) -> Any:
        given, outs = args[: ufunc.nin], args[ufunc.nin :] or (None if out is ... else out)
        if len(given) < ufunc.nin:
            raise Unrecordable("an operand is missing")
        results = compute(tape, *given) if dtype is None else compute(tape, *given, dtype=dtype)
        if outs is None and where is True:
            return results
        if ufunc.nout > 1:
            if outs is None or len(outs) != ufunc.nout or where is not True or tape.can_break:
                raise Unrecordable("it has several results, and out or where")
            return tuple(into(tape, *pair) for pair in zip(outs, results, strict=True))
        (target,) = outs if type(outs) is tuple else (outs,)
        return into(tape, target, results, where, casting)

    def outer(tape: Tape, a: Any, b: Any, /) -> Any:
        x, y = as_array(tape, a), as_array(tape, b)
        return compute(tape, x[(..., *[None] * y.ndim)], y)

    RULES[ufunc] = Rule(called, Gives.POINTWISE)
    RULES[ufunc.outer] = Rule(outer)


def _computed_by(function: _Function) -> _Function:
    operation = OPERATORS[function.__name__].operation
    return lambda tape, *args, dtype=None: record(tape, operation, (dtype, False, "K"), args)


for _ufunc, _function in NUMPY.items():
    if isinstance(_ufunc, np.ufunc):
        enter_ufunc(_ufunc, _computed_by(_function))
        if _ufunc.nout == 1 and _ufunc is not np.power:
            OPERATIONS[_ufunc] = OPERATORS[_function.__name__].operation
enter_ufunc(np.power, _power)
enter_ufunc(np.absolute, _absolute)


@stands_for(np.result_type, gives=Gives.MOVED)
def _result_type(tape: Tape, *args: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, Lazy) else x for x in args))


@stands_for(np.ndim, gives=Gives.MOVED)
def _ndim(tape: Tape, a: Any) -> Any:
    return as_lazy(tape, a).ndim


@stands_for(np.shape, gives=Gives.MOVED)
def _shape(tape: Tape, a: Any) -> Any:
    return tape.shown_shape(as_recorded(tape, a))


@stands_for(np.can_cast, gives=Gives.MOVED)
def _can_cast(tape: Tape, from_: Any, to: Any, casting: Any = "safe") -> Any:
    return np.can_cast(from_.dtype, np.dtype(to), casting)


# Writing in place


@stands_for(np.copyto)
def _copyto(tape: Tape, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = as_recorded(tape, dst)
    value = src if type(src) in (int, float) else as_array(tape, src)
    into(tape, dst, new_array(tape, assigned(tape, value, target.dtype)), where, "unsafe")


def _whole_mask(tape: Tape, mask: Any, array: Recorded) -> Recorded:
    """`mask` as bools of the shape of `array`, for functions that pair the two by flat position."""
    mask = as_recorded(tape, mask)
    if mask.shape != array.shape:
        raise Unrecordable(f"a mask of shape {mask.shape} has not the shape {array.shape}")
    return as_recorded(tape, astype(tape, mask, bool, copy=False))


@stands_for(np.putmask)
def _putmask(tape: Tape, a: Any, /, mask: Any, values: Any) -> None:
    target = as_recorded(tape, a)
    if np.ndim(values) and np.shape(values) != target.shape:
        raise Unrecordable("it would repeat these values; use np.where")
    _copyto(tape, target, values, "unsafe", _whole_mask(tape, mask, target))


@stands_for(np.place)
def _place(tape: Tape, arr: Any, mask: Any, vals: Any) -> None:
    target = as_recorded(tape, arr)
    if not isinstance(vals, Selection) and np.ndim(vals):
        raise Unrecordable("it fuses only with a number or np.extract's result; use np.where")
    assign_where(tape, target, _whole_mask(tape, mask, target), vals)


@stands_for(np.extract, gives=Gives.MOVED)
def _extract(tape: Tape, condition: Any, arr: Any) -> Selection:
    array = as_recorded(tape, arr)
    return select(array, _whole_mask(tape, condition, array))


# Choosing, and the operators that NumPy has as functions


@stands_for(np.nonzero, method("nonzero"), gives=Gives.MOVED)
def _nonzero(tape: Tape, a: Any) -> Any:
    mask = snapshot(cast(as_lazy(tape, a), bool))
    if not isinstance(a, Recorded) or not mask.ndim:
        raise Unrecordable("the array has no axes, or their lengths are not known")
    return tuple(Position(mask, axis) for axis in range(mask.ndim))


@stands_for(np.where)
def _where(tape: Tape, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return _nonzero(tape, condition)
    return record(tape, OPERATORS["where"].operation, DEFAULT_OPTIONS, (condition, *choices))


def in_common_type(tape: Tape, given: Any) -> tuple[list[Any], np.dtype[Any]]:
    """Cast the arrays among the operands to the common type of all. Return the operands and that
    type.
    """
    choices = [x if type(x) in (int, float) else as_lazy(tape, x) for x in given]
    dtype = _result_type(tape, *choices)
    return [x if type(x) in (int, float) else cast(x, dtype) for x in choices], dtype


@stands_for(np.select)
def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    (*choices, result), dtype = in_common_type(tape, [*choicelist, default])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = ops.where(as_lazy(tape, condition), choice, result, dtype=dtype)
    return result


@stands_for(np.clip, method("clip"))
def _clip(
    tape: Tape,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    return into(tape, out, ops.clip(as_lazy(tape, a), low, high, dtype=dtype))


@stands_for(np.round, np.around, method("round"))
def _round(tape: Tape, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    return into(tape, out, ops.round(as_lazy(tape, a), decimals))


@stands_for(np.nan_to_num)
def _nan_to_num(
    tape: Tape, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = as_lazy(tape, x)
    if not (copy or x.ndim):
        raise Unrecordable("the array has no axes")
    result = ops.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    return into(tape, None if copy else x, result)


@stands_for(np.isclose)
def _isclose(
    tape: Tape, a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False
) -> Any:
    return ops.isclose(*_lazy_first(tape, a, b), rtol=rtol, atol=atol, equal_nan=equal_nan)


@stands_for(np.isin, gives=Gives.MOVED)
def _isin(
    tape: Tape, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False
) -> Any:
    x, members = as_recorded(tape, element), values_of(tape, test_elements).ravel()
    if not 0 < len(members) <= _MAX_MEMBERS:
        raise Unrecordable(f"it fuses with 1 to {_MAX_MEMBERS} values")
    # Integers are compared as Python numbers, so that `x` need not be widened.
    is_exact = x.dtype.kind in "iu" and members.dtype.kind in "iu"
    found = reduce(ops.logical_or, [x == (y.item() if is_exact else y) for y in members])
    return new_array(tape, (ops.logical_not(found) if invert else found).node)


_NUMPY_PIECEWISE = inspect.unwrap(np.piecewise)


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    """A stand-in for `np.piecewise`, whose test for an empty piece would be a break."""
    if isinstance(condlist, np.ndarray) and condlist.shape == np.shape(x) != ():
        condlist = [condlist]
    is_usual = type(condlist) in (list, tuple) and all(
        np.shape(c) == np.shape(x) != () for c in condlist
    )
    if not (is_usual and condlist and len(funclist) - len(condlist) in (0, 1)):
        return _NUMPY_PIECEWISE(x, condlist, funclist, *args, **kwargs)
    x, masks = np.asanyarray(x), [np.asarray(c, bool) for c in condlist]
    if len(funclist) > len(masks):
        masks.append(~reduce(np.logical_or, masks))
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return result
