"""NumPy's functions on arrays without values, beside its ufuncs. Each takes the tape first."""

from collections.abc import Callable
from enum import Enum
from functools import reduce
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastops._errors import FastopsValueError
from fastops._fusion import indexes, recorded
from fastops._fusion.recorded import Recorded, Symbolic, as_recorded, record
from fastops._fusion.selections import Positions, Selection, assign_where, select
from fastops._fusion.steps import BROADCAST, FILL, UPDATE
from fastops._fusion.tape import Tape
from fastops._ops import internal
from fastops._ops import operators as ops
from fastops._ops.casts import cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def stands_for(*functions: Any) -> Callable[[_Function], _Function]:
    def enter(own: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, own))
        return own

    return enter


def as_symbolic(tape: Tape, given: Any) -> Any:
    return given if isinstance(given, Symbolic) else as_recorded(tape, given)


# Writing in place


def update(target: Any, value: Any, casting: Any = "same_kind") -> Any:
    """Give `target` the values of `value`, and keep its type and shape."""
    step, options = (FILL, (None,)) if casting == "unsafe" else (UPDATE, ())
    target.overwrite(record(target.tape, step, options, (target, value)))
    return target


def into(out: Any, result: Any, mask: Any = True, casting: Any = "same_kind") -> Any:
    """What a NumPy function returns, given its `out` and `where`."""
    if out is None:
        return result if mask is True else ops.where(mask, result, _zeros_like(result.tape, result))
    if not isinstance(out, Symbolic):
        raise result.tape.refusal(
            "a real array cannot be written to in a fused function, by out or an operator such as"
            " +=; write y = y + z, or make the array with np.zeros_like"
        )
    if mask is not True:
        result = ops.where(mask, update(out.copy(), result, casting), out)
    return update(out, result, casting)


@stands_for(np.copyto)
def _copyto(tape: Tape, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    is_number = type(src) in (int, float) and isinstance(dst, Symbolic)
    weak = is_number and (casting == "unsafe" or np.result_type(dst.dtype, src) == dst.dtype)
    into(dst, _full_like(tape, dst, src) if weak else as_symbolic(tape, src), where, casting)


@stands_for(np.putmask)
def _putmask(tape: Tape, a: Any, mask: Any, values: Any) -> None:
    if np.ndim(values) and np.shape(values) != a.shape:
        raise tape.refusal("np.putmask would repeat these values; use np.where")
    _copyto(tape, a, values, "unsafe", _whole_mask(tape, mask, a))


@stands_for(np.place)
def _place(tape: Tape, arr: Any, mask: Any, vals: Any) -> None:
    if not isinstance(arr, Recorded) or (np.ndim(vals) and not isinstance(vals, Selection)):
        raise tape.refusal(
            "np.place fuses only with a number or np.extract's result, and on an array made in the"
            " function; use np.where"
        )
    assign_where(arr, _whole_mask(tape, mask, arr), vals)


@stands_for(np.extract)
def _extract(tape: Tape, condition: Any, arr: Any) -> Selection:
    return select(as_recorded(tape, arr), _whole_mask(tape, condition, arr))


def _whole_mask(tape: Tape, mask: Any, array: Any) -> Recorded:
    """For the functions that pair a mask with an array by their flat positions."""
    if np.shape(mask) != np.shape(array):
        raise tape.refusal(
            f"a mask of shape {np.shape(mask)} does not fit an array of shape {np.shape(array)};"
            " give it that shape",
            FastopsValueError,
        )
    return as_recorded(tape, astype(as_recorded(tape, mask), bool, copy=False))


# Types


def astype(
    x: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Any:
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise x.tape.refusal(f"{x.dtype} cannot become {np.dtype(dtype)} under {casting!r} casting")
    x.tape.note_order(order)
    if not copy and x.dtype == dtype:
        return _in_order(x, order)
    x.tape.swaps |= not np.dtype(dtype).isnative
    result = cast(x, dtype)
    return result.as_array(x) if type(x) is Recorded else result


def _in_order(x: Any, order: Any) -> Any:
    """The array itself if it is laid out like that, and otherwise a copy."""
    if order not in ("C", "F") or type(x) is not Recorded:
        return x
    return x.viewed_if_contiguous(Recorded.copy, Recorded.copy)


def _no_scalar(result: Any) -> Any:
    """For the functions that give a 0-d array where an operator would give a scalar."""
    return result.as_array() if type(result) is Recorded else result


@stands_for(np.astype)
def _astype(tape: Tape, x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Any:
    return astype(x, dtype, copy=copy)


def view(x: Any, dtype: Any = None) -> Any:
    own = x.dtype
    dtype = own if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    native = [getattr(array, "dtype", own).isnative for array in x.tape.operands]
    if x.tape.swaps or not (dtype.isnative and all(native)):
        raise x.tape.refusal(
            "view needs all arrays to be in the machine's byte order; convert them first"
        )
    if isinstance(x, Selection):
        return Selection(view(x.whole, dtype), x.mask)
    return x.viewed(
        lambda base: internal.view(base, dtype=dtype), lambda _, new: internal.view(new, dtype=own)
    )


def asarray(
    tape: Tape,
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: Any = None,
    ndmin: Any = 0,
    **ignored: Any,
) -> Any:
    tape.note_order(order)
    if isinstance(copy, Enum):  # NumPy's own, which the array API's wrappers pass
        copy = copy.name == "ALWAYS"
    if dtype is not None and isinstance(a, list | tuple):  # each is converted from its own type
        a = [
            np.asarray(x, dtype) if recorded.first_symbolic(x) is None else asarray(tape, x, dtype)
            for x in a
        ]
    x = as_symbolic(tape, a)
    x = x if dtype is None else astype(x, dtype, copy=False)
    is_scalar = type(x) is Recorded and x.is_scalar()
    x = _no_scalar(x.copy()) if copy or is_scalar else _in_order(x, order)
    return x[(None,) * (ndmin - x.ndim)] if ndmin and ndmin > x.ndim else x


def scalar_or_array(tape: Tape, a: Any, dtype: Any) -> Any:
    """What a scalar type makes of it, as in `np.float32(a)`."""
    x = asarray(tape, a, dtype)
    return x if x.ndim else cast(x, dtype)


def _dtypes(args: Any) -> list[Any]:
    return [arg.dtype if isinstance(arg, Symbolic) else arg for arg in args]


FUNCTIONS |= {
    np.result_type: lambda tape, *args: np.result_type(*_dtypes(args)),
    np.can_cast: lambda tape, *args, **kwargs: np.can_cast(*_dtypes(args), **kwargs),
    np.copy: lambda tape, a, order="K", subok=False: asarray(tape, a, None, order, copy=True),
    np.real: lambda tape, val: val,
    np.stack: lambda tape, *args, **kwargs: _joined(recorded.stack, tape, *args, **kwargs),
    np.concatenate: lambda tape, *args, **kwargs: _joined(
        recorded.concatenate, tape, *args, **kwargs
    ),
}


# New arrays


@stands_for(np.full_like)
def _full_like(
    tape: Tape,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
    **ignored: Any,
) -> Any:
    tape.note_order(order)
    if shape is not None:
        return full(tape, shape, fill_value, a.dtype if dtype is None else dtype)
    dtype = None if dtype is None else np.dtype(dtype)
    return record(tape, FILL, (dtype,), (as_symbolic(tape, a), fill_value))


@stands_for(np.zeros_like, np.empty_like, np.imag)
def _zeros_like(tape: Tape, a: Any, *args: Any, **kwargs: Any) -> Any:
    return _full_like(tape, a, 0, *args, **kwargs)


@stands_for(np.ones_like)
def _ones_like(tape: Tape, a: Any, *args: Any, **kwargs: Any) -> Any:
    return _full_like(tape, a, 1, *args, **kwargs)


def _blank(tape: Tape, shape: Any) -> Recorded:
    """An operand that gives a result its shape, and is never read."""
    return as_recorded(tape, np.broadcast_to(False, shape))


def full(tape: Tape, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    dtype = as_symbolic(tape, fill_value).dtype if dtype is None else dtype
    return _full_like(tape, _blank(tape, shape), fill_value, dtype, order)


def _stretched(tape: Tape, x: Any, others: Any) -> Recorded:
    def refuse(base: Recorded, new: Recorded) -> NoReturn:
        raise tape.refusal("a broadcast array is read-only; write to a copy", FastopsValueError)

    base, shape = as_recorded(tape, x), np.broadcast_shapes(*map(np.shape, [x, *others]))
    if base.shape == shape:
        return base
    arrays = [as_recorded(tape, other) for other in others]
    return base.viewed(lambda base: record(tape, BROADCAST, (), (base, *arrays)), refuse)


@stands_for(np.broadcast_arrays)
def _broadcast_arrays(tape: Tape, *args: Any, subok: Any = False) -> Any:
    return tuple(_stretched(tape, x, args) for x in args)


@stands_for(np.broadcast_to)
def _broadcast_to(tape: Tape, array: Any, shape: Any, subok: Any = False) -> Any:
    blank = _blank(tape, shape)
    np.broadcast_to(np.broadcast_to(False, array.shape), shape)  # raises if it does not fit
    return _stretched(tape, array, [blank])


def _joined(
    join: Any,
    tape: Tape,
    arrays: Any,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if axis is None:
        raise tape.refusal("arrays can be concatenated only along an axis; name one")
    if dtype is not None:
        arrays = [astype(as_recorded(tape, x), dtype, casting=casting) for x in arrays]
    return into(out, join(tape, list(arrays), int(axis)), casting=casting)


@stands_for(np.transpose)
def _transpose(tape: Tape, a: Any, axes: Any = None) -> Any:
    tape.check_unlabelled("axes")
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise tape.refusal(f"axes {axes} are not all {a.ndim} of the array's", FastopsValueError)
    return a.transposed(order)


@stands_for(np.swapaxes)
def _swapaxes(tape: Tape, a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(tape, a, order)


@stands_for(np.expand_dims)
def _expand_dims(tape: Tape, a: Any, axis: Any) -> Any:
    axes = axis if isinstance(axis, tuple | list) else [axis]
    axes = normalize_axis_tuple(axes, a.ndim + len(axes))
    return a.indexed(tuple(None if i in axes else indexes.ALL for i in range(a.ndim + len(axes))))


@stands_for(np.squeeze)
def _squeeze(tape: Tape, a: Any, axis: Any = None) -> Any:
    ones = [i for i, length in enumerate(a.shape) if length == 1]
    axes = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not set(axes) <= set(ones):
        raise tape.refusal(f"axis {axis} of shape {a.shape} is longer than 1", FastopsValueError)
    return a.indexed((*(0 if i in axes else indexes.ALL for i in range(a.ndim)), ...))


# Choosing, and the operators that NumPy has as functions


@stands_for(np.nonzero)
def _nonzero(tape: Tape, a: Any) -> Positions:
    return Positions(as_recorded(tape, cast(a, bool)))


@stands_for(np.piecewise)
def _piecewise(tape: Tape, x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x = as_recorded(tape, x)
    several = not isinstance(condlist, Symbolic) or np.ndim(condlist) > x.ndim
    masks: list[Any] = [
        as_recorded(tape, cast(mask, bool)) for mask in (condlist if several else [condlist])
    ]
    if len(funclist) == len(masks) + 1:
        masks.append(ops.logical_not(reduce(ops.logical_or, masks)))
    result = _zeros_like(tape, x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kwargs) if callable(piece) else piece
    return result


@stands_for(np.where)
def _where(tape: Tape, condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(tape, condition)
    return _no_scalar(ops.where(condition, *choices))


def in_common_type(tape: Tape, given: Any) -> tuple[list[Any], np.dtype[Any]]:
    """The arrays among some operands cast to the type of them all, and that type."""
    choices = [x if type(x) in (int, float) else as_symbolic(tape, x) for x in given]
    dtype = np.result_type(*_dtypes(choices))
    return [x if type(x) in (int, float) else cast(x, dtype) for x in choices], dtype


@stands_for(np.select)
def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise tape.refusal("np.select needs one choice for each condition", FastopsValueError)
    (*choices, result), dtype = in_common_type(tape, [*choicelist, default])
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = ops.where(as_symbolic(tape, condition), choice, result, dtype=dtype)
    return _no_scalar(result)


@stands_for(np.clip)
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
    return into(out, ops.clip(as_symbolic(tape, a), low, high, dtype=dtype))


@stands_for(np.round, np.around)
def _round(tape: Tape, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    return into(out, ops.round(as_symbolic(tape, a), decimals))


@stands_for(np.nan_to_num)
def _nan_to_num(
    tape: Tape, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    return into(None if copy else x, ops.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf))


@stands_for(np.isclose)
def _isclose(
    tape: Tape, a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False
) -> Any:
    return ops.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
