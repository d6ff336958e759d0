"""What rewritten code calls in place of NumPy's functions, methods and types."""

import math
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from fastops._fusion import numpy_functions
from fastops._fusion.breaks import run_plain
from fastops._fusion.containers import ATOMS, leaves
from fastops._fusion.numpy_moves import MAKERS
from fastops._fusion.overloads import ufunc_step
from fastops._fusion.recorded import Lazy
from fastops._fusion.steps import RULES, method, step, usual_step
from fastops._fusion.tape import SMALL_BYTES, Tape
from fastops._ops.blocks import BlockQuantized

_Watched = Callable[[Tape, FunctionType], Any]

_DISPATCHER = type(np.sum)
# NumPy writes these in terms of steps that fuse, so its own code is recorded as the user's is.
_FOLLOWED = {
    *("moveaxis", "rollaxis", "flip", "fliplr", "flipud", "rot90", "matrix_transpose", "unstack"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "hstack", "vstack", "dstack", "column_stack"),
    *("append", "split", "array_split", "hsplit", "vsplit", "dsplit", "meshgrid", "ix_"),
    *("diff", "gradient", "trapezoid", "cross", "outer", "polyval", "sinc", "fix", "angle"),
    *("shape", "ndim", "size", "common_type", "iscomplexobj", "isrealobj", "iscomplex", "isreal"),
    *("isposinf", "isneginf", "real_if_close", "ptp", "average", "triu", "tril", "allclose"),
    *("array_equal", "norm", "vector_norm", "nansum", "count_nonzero", "ediff1d"),
}
# NumPy's functions whose names start like this have effects, or results that do not follow from
# their arguments.
_IMPURE = ("set", "get", "load", "save", "from", "genfrom", "tofile", "dump", "resize", "empty")
_IMPURE += ("datetime", "printoptions", "array2", "array_repr", "array_str", "memmap", "info")  # type: ignore[assignment]
_IMPURE += ("shares_memory", "may_share_memory", "ndarray", "show", "open")  # type: ignore[assignment]
_NOT_FOLLOWED = (
    "numpy.ma",
    "numpy.testing",
    "numpy.random",
    "numpy.lib._npyio",
    "numpy._core.array",
)
_NOT_FOLLOWED += ("numpy.lib._stride_tricks", "numpy.ctypeslib", "numpy.lib._format")  # type: ignore[assignment]
_STAND_INS = {np.piecewise: numpy_functions.piecewise}


def is_numpy(function: Any) -> bool:
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__")).partition(".")[0] == "numpy"
    return type(function) is _DISPATCHER


def with_lazy_parts(tape: Tape, value: Any) -> Any:
    """`value` with a lazy array for each argument in it, in new lists and tuples."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind in (list, tuple) and id(value) not in tape.sequences:
        if ATOMS.issuperset(map(type, value)):
            return value
        items = [with_lazy_parts(tape, item) for item in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else kind(items)
    if kind is BlockQuantized and any(isinstance(tape.use(x), Lazy) for x in value._arrays()):
        lazy = object.__new__(BlockQuantized)
        parts = {name: tape.use(x) for name, x in vars(value).items()}
        vars(lazy).update(parts)
        return lazy
    if tape.has_only_sequences and id(value) in tape.sequences:
        return step(np.asarray, (value,), {})
    return tape.use(value)


def has_lazy_parts(value: Any) -> bool:
    if type(value) in ATOMS:
        return False
    parts = value._arrays() if type(value) is BlockQuantized else leaves(value)
    return any(isinstance(x, Lazy) for x in parts)


def _is_made_lazily(tape: Tape, shape: Any = None, *args: Any, **kwargs: Any) -> bool:
    """Whether to record `np.zeros(shape)`. An array that is large, or has a length that the
    function has seen, is likely to be filled by later steps.
    """
    lengths = shape if type(shape) in (tuple, list) else [shape]
    if not all(isinstance(n, int | np.integer) for n in lengths):
        return False
    return max(lengths, default=1) in tape.lengths or 8 * math.prod(lengths) > SMALL_BYTES


def _call(tape: Tape, watched: _Watched, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and (result := usual_step(tape, callee, args)) is not None:
        return result
    given = [x if type(x) in ATOMS else with_lazy_parts(tape, x) for x in args]
    if kwargs:
        kwargs = {name: with_lazy_parts(tape, x) for name, x in kwargs.items()}
        if isinstance(kwargs.get("like"), Lazy):
            del kwargs["like"]
    if any(map(has_lazy_parts, given)) or (kwargs and any(map(has_lazy_parts, kwargs.values()))):
        if callee not in RULES and (body := _python_code(tape, callee)):
            return watched(tape, body)(*given, **kwargs)
        return ufunc_step(callee, given, kwargs)
    if callee in MAKERS and _is_made_lazily(tape, *given, **kwargs):
        return step(callee, given, kwargs)
    module = getattr(callee, "__module__", None) or ""
    if callee.__name__.startswith(_IMPURE) or module.startswith(_NOT_FOLLOWED):
        tape.has_effect()
    return run_plain(callee, given, kwargs)


def _python_code(tape: Tape, callee: Any) -> Any:
    """The function to record in place of one that has no rule, if there is one."""
    if callee in _STAND_INS:
        return _STAND_INS[callee]
    body = getattr(callee, "__wrapped__", None) if type(callee) is _DISPATCHER else callee
    if type(body) is not FunctionType or body.__module__.startswith(_NOT_FOLLOWED):
        return None
    # If a break would be refused, try to record the code of any function.
    is_likely = body is callee or callee.__name__ in _FOLLOWED or not tape.can_break
    return body if is_likely else None


def for_call(tape: Tape, callee: Any, watched: _Watched) -> Any:
    """What to call in place of a NumPy callee, or None for any other callee. A ufunc of any library
    counts as NumPy's.
    """
    kind: Any = type(callee)
    if kind is _DISPATCHER:
        return partial(_call, tape, watched, callee)
    if kind is FunctionType and hasattr(callee, "__wrapped__"):  # `np.errstate` as a decorator
        is_wrapper = is_numpy(callee) and not is_numpy(callee.__wrapped__)
        if is_wrapper and callee.__closure__:
            tape.has_effect()
            return watched(tape, callee)
    if kind is np.ufunc:
        if callee not in RULES and "O" in "".join(
            callee.types[:1]
        ):  # `np.frompyfunc`, which calls Python code
            return None
    elif kind is BuiltinFunctionType:
        owner = callee.__self__
        if type(owner) is np.ndarray or isinstance(owner, np.generic):
            return partial(_call, tape, watched, method(callee.__name__), owner)
        if type(owner) is not np.ufunc and not str(callee.__module__).startswith("numpy"):
            return None
        if isinstance(owner, np.random.RandomState | np.random.Generator):
            return None
    elif kind is MethodDescriptorType:
        if callee.__objclass__ is np.ndarray:
            return partial(_call, tape, watched, method(callee.__name__))
        if callee.__objclass__ is not np.ufunc:
            return None
        return lambda ufunc, *a, **k: _call(tape, watched, getattr(ufunc, callee.__name__), *a, **k)
    elif isinstance(callee, type):
        if not callee.__module__.startswith(("numpy", "ml_dtypes")):
            return None
    elif not is_numpy(callee):
        is_polynomial = isinstance(callee, np.poly1d | np.polynomial._polybase.ABCPolyBase)
        if not is_polynomial:
            return None
        tape.has_effect()
        return partial(watched(tape, kind.__call__), callee)
    return partial(_call, tape, watched, callee)
