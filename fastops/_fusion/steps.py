"""Records one step of a fused function, or leaves it to NumPy.

Recording is an allow-list: a step is recorded only if it has a handler here, and that handler
returns. If the handler raises anything at all, NumPy runs the step on real arrays, and gives its
own result or its own error. So a handler needs to know only the uses that it records, and must
write to arrays last.
"""

import enum
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy._core.umath import _extobj_contextvar

from fastops._errors import FastopsError, FastopsIndexError, FastopsTypeError, FastopsValueError
from fastops._fusion import layouts, libraries
from fastops._fusion.breaks import name_of, run_plain
from fastops._fusion.containers import ATOMS, NUMBERS, leaves
from fastops._fusion.recorded import Lazy, Recorded, RecordedArray, RecordedScalar, new_array
from fastops._fusion.tape import FlushFirst, Tape, recording
from fastops._fusion.views import Unrecordable

_Handler = TypeVar("_Handler", bound=Callable[..., Any])

_AXES = {"axis", "keepdims"}
_FOR_ANY_LENGTHS = {
    *("pow", "power", "abs", "where", "clip", "round", "astype", "asarray", "float32", "float64"),
    *("sum", "mean", "var", "std", "max", "min", "any", "all", "cast", "setitem"),
}
_OPTIONS_FOR_ANY_LENGTHS = {*_AXES, "dtype", "ddof", "saturate"}
_MAX_NODES = 20_000  # a longer graph is computed in several parts
# A function that picks this many rows, or a quarter as many elements, is taken to loop over an
# array in Python.
_MAX_INDEXINGS, _ELEMENT_WEIGHT = 512, 4

# Gives an object that stays the same while `np.errstate` does. `np.geterr` takes a microsecond.
error_state = _extobj_contextvar.get


class Gives(enum.Enum):
    """What a handler's result is, and so how it gets the layout and the type that NumPy's has."""

    NEW = "a new array, laid out as NumPy lays it out for miniatures of the operands"
    POINTWISE = "likewise, but in C order without asking NumPy if the operands are"
    COMPUTED = "whatever the handler makes of it"
    MOVED = "likewise, and it takes no arithmetic, so `np.errstate` does not matter"


class Rule(NamedTuple):
    handler: Callable[..., Any]  # takes the tape, and then the function's arguments
    gives: Gives = Gives.NEW


RULES: dict[Any, Rule] = {}


@cache
def method(name: str) -> libraries.Method:
    """The key in `RULES` for the array method of this name."""
    return libraries.Method(name)


@cache
def attribute(name: str) -> libraries.Property:
    return libraries.Property(name)


def stands_for(*functions: Any, gives: Gives = Gives.NEW) -> Callable[[_Handler], _Handler]:
    """Register the decorated handler as the rule for these functions."""

    def enter(handler: _Handler) -> _Handler:
        RULES.update(dict.fromkeys(functions, Rule(handler, gives)))
        return handler

    return enter


# The operation of each function that is exactly one of fastops' operations on the same operands.
OPERATIONS: dict[Any, Any] = {}
DEFAULT_OPTIONS = (None, False, "K")  # an operator's dtype, saturate and order


def usual_step(tape: Tape, function: Any, args: Sequence[Any]) -> Recorded | None:
    """A quick form of `step` for the commonest case, which returns None in any other.

    That case is one of the `OPERATIONS`, on NumPy's arrays in C order and numbers that fit any
    type.
    """
    operation, graph = OPERATIONS.get(function), tape.graph
    if operation is None or tape.has_libraries or error_state() is not _quiet_state:
        return None
    is_derived = None
    for x in args:
        kind = type(x)
        if kind is RecordedArray and x.is_usual and x.tape is tape and x.successor is None:
            is_derived = is_derived or x.memory.is_derived
        elif not (kind is float or (kind is int and 0 <= x < 128)):
            return None
    if is_derived is None or len(args) != operation.arity or len(graph.nodes) > _MAX_NODES:
        return None
    try:
        inputs = [x.node if type(x) is RecordedArray else tape.number(x) for x in args]
        node = graph.apply(operation, inputs, DEFAULT_OPTIONS)
    except (FastopsError, FlushFirst):
        return None
    return new_array(tape, node, is_derived=is_derived)


def step(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], rule: Rule | None = None
) -> Any:
    """`function(*args, **kwargs)`, where some of the arguments are lazy."""
    tape, rule = recording.tape, rule or RULES.get(function)
    if tape is None or rule is None:
        return run_plain(function, args, kwargs)
    if tape.depth:
        return rule.handler(tape, *args, **kwargs)
    if len(tape.graph.nodes) > _MAX_NODES and not tape.is_valueless:
        tape.flush(f"it has over {_MAX_NODES} steps")
    if function is operator.getitem or function is operator.setitem:
        tape.indexings += _weight_of_indexing(*args[:2])
        if tape.indexings > _MAX_INDEXINGS and tape.can_break:
            return _give_up(tape, function, args, kwargs)
    args = [x if type(x) in ATOMS else tape.use(x) for x in args]
    if kwargs:
        kwargs = {name: tape.use(x) for name, x in kwargs.items()}
    while True:
        tape.depth, must_flush = 1, False
        try:
            count = len(tape.graph.operands)
            result = _recorded(tape, function, rule, args, kwargs)
            # A float that did not become an operand is a constant of the graph, so it must not
            # vary.
            if tape.reads:
                tape.reads.pin((args, kwargs), spared=tape.graph.operands[count:])
            return result
        except Exception as error:
            # The error itself is not kept, since its frames hold arrays that would be computed.
            must_flush = isinstance(error, FlushFirst)
            reason = str(error) if must_flush else f"{name_of(function)} cannot be fused: {error}"
            kind = _kind_of(error)
        finally:
            tape.depth = 0
        if not must_flush:
            return run_plain(function, args, kwargs, reason, kind)
        tape.flush(reason)


def _kind_of(error: Exception) -> type[FastopsError]:
    if isinstance(error, FastopsError):
        return type(error)
    if isinstance(error, IndexError | ValueError):
        return FastopsValueError if isinstance(error, ValueError) else FastopsIndexError
    return FastopsTypeError


def _weight_of_indexing(array: Any, key: Any) -> int:
    """How much a subscript counts as evidence that Python loops over elements or rows."""
    items = key if type(key) is tuple else (key,)
    count = sum(isinstance(item, int | np.integer) for item in items)
    return 0 if not count else _ELEMENT_WEIGHT if count == getattr(array, "ndim", 0) else 1


def _give_up(tape: Tape, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Leave the rest of the call to NumPy. A kernel for each few elements would be far slower."""
    reason = "Python loops over the rows or elements of an array, so NumPy runs the rest"
    if tape.log:
        tape.log.note_break(reason)
    tape.flush(reason)
    tape.log = recording.tape = None
    return run_plain(function, args, kwargs)


_quiet_state: Any = None


def _check_error_state() -> None:
    global _quiet_state
    state = error_state()
    if state is not _quiet_state:
        if not {"ignore", "warn"}.issuperset(np.geterr().values()):
            raise Unrecordable("np.errstate asks for floating-point errors, which kernels ignore")
        _quiet_state = state


def _lazy_operands(tape: Tape, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """The lazy arrays among the arguments, and whether all arrays are plainly in C order."""
    found = [x for x in args if type(x) not in ATOMS]
    if kwargs or not all(type(x) is RecordedArray for x in found):
        found = list(leaves((found, kwargs)))
    arrays, is_plain = [], True
    for item in found:
        x = item
        if not isinstance(x, Lazy):
            if type(x) is not np.ndarray and not libraries.is_array_type(type(x)):
                if not callable(x):
                    raise Unrecordable(f"a {type(x).__name__} is no array")
                continue
            x = tape.lift(x)
        if x.tape is not tape or x.successor is not None:
            raise Unrecordable("an operand has left the recording")
        arrays.append(x)
        if isinstance(x, Recorded):
            is_plain &= x.dtype.isnative and layouts.is_in_c_order(x.shape, x.strides)
    return arrays, is_plain


def _strong(given: Any) -> Any:
    """Convert a subclass of int or float, such as an IntEnum, to a 64-bit scalar, as NumPy does."""
    is_subclass = issubclass(type(given), int | float) and not isinstance(given, np.generic)
    return np.asarray(given)[()] if is_subclass else given


def _ignores_lengths(function: Any, arrays: list[Lazy], args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a step on arrays in C order gives the same nodes and layout for any lengths."""
    name = getattr(function, "__name__", "")
    is_known = function in OPERATIONS or name in _FOR_ANY_LENGTHS
    has_order = any(type(x) is str and len(x) == 1 for x in args)
    is_whole = all(isinstance(x, Recorded) for x in arrays)
    return is_known and is_whole and not has_order and kwargs.keys() <= _OPTIONS_FOR_ANY_LENGTHS


def _recorded(tape: Tape, function: Any, rule: Rule, args: Any, kwargs: dict[str, Any]) -> Any:
    handler, gives = rule
    arrays, is_plain = _lazy_operands(tape, args, kwargs)
    tape.is_deriving = any(part.memory.is_derived for x in arrays for part in x.parts())
    if not hasattr(function, "_dispatched"):
        args = [x if type(x) in ATOMS else _strong(x) for x in args]
        if gives is not Gives.MOVED:
            _check_error_state()
    if tape.reads and not (is_plain and _ignores_lengths(function, arrays, args, kwargs)):
        tape.note_lengths()
    like = None
    if tape.has_libraries:
        args = [tape.use(x) for x in args]
        like = libraries.like_of(function, arrays, args, kwargs)
        kwargs = libraries.with_own_defaults(function, like, args, kwargs)
    model = None
    if arrays and not arrays[0].ndim and function not in libraries.OPERATORS:
        is_plain = False  # NumPy's functions differ in the axes that they allow a 0-d array
    if gives is Gives.NEW or (
        gives is Gives.POINTWISE and not (is_plain and kwargs.keys() <= _AXES)
    ):
        model = _on_miniatures(function, args, kwargs)
    result = handler(tape, *args, **kwargs)
    if like is not None:
        dtype = libraries.own_dtype(function, like, args)
        if dtype is not None and dtype != result.dtype:
            args = [x.astype(dtype) if isinstance(x, Lazy) else x for x in args]
            result, model = handler(tape, *args, **kwargs), None
    several = type(result) in (tuple, list)
    results = list(result) if several else [result]
    for i, x in enumerate(results):
        if not isinstance(x, Lazy) or any(x is operand for operand in arrays):
            continue
        if isinstance(x, Recorded):
            if model is not None:
                x = _modelled(tape, x, model[i] if several else model, arrays)
            elif gives is Gives.POINTWISE and not x.ndim:
                x = new_array(tape, x.node, kind=RecordedScalar)
            if like is not None and (x.path or type(x) is RecordedScalar):
                x = _as_in_library(tape, x, like)
        x.like, results[i] = like, x
    if like is not None and libraries.gives_extremes(function, like, args, kwargs):
        where = method(f"arg{function.__name__}")
        return libraries.Extremes(results[0], _recorded(tape, where, RULES[where], args, kwargs))
    return type(result)(results) if several else results[0]


def _as_in_library(tape: Tape, x: Recorded, like: Any) -> Recorded:
    """Copy `x` to a new array where the library of `like` would give one. PyTorch has no scalars,
    and dask and JAX have no views either.
    """
    is_tensor = type(like).__module__.startswith("torch")
    if libraries.is_immutable(like) or (is_tensor and type(x) is RecordedScalar):
        return new_array(tape, x.node)
    return x


def _is_numpy_type(dtype: np.dtype[Any]) -> bool:
    return dtype.isbuiltin != 2 and dtype.type.__module__ == "numpy"


def _shrunk(value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        if len(value) > layouts.MINIATURE_LENGTH and kind is list and type(value[0]) in NUMBERS:
            return value[: layouts.MINIATURE_LENGTH]
        return kind(map(_shrunk, value))
    if kind in ATOMS or not (kind is np.ndarray or isinstance(value, Lazy)):
        lazy = None if kind in ATOMS else recording.tape.lazy_of(value)  # type: ignore[union-attr]
        return value if lazy is None else _shrunk(lazy)
    # NumPy cannot do all that fastops can with the types of ml_dtypes.
    dtype = value.dtype
    if not _is_numpy_type(dtype):
        dtype = np.dtype(np.int8 if "int" in dtype.name else np.float32)
    if kind is RecordedScalar:
        return dtype.type(0)
    if kind is np.ndarray or kind is RecordedArray:
        return layouts.miniature(value, dtype)
    return value.miniature(dtype)


def _on_miniatures(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy's result for tiny operands of the same kind. A wrong call raises NumPy's own error."""
    small, keywords = list(map(_shrunk, args)), {name: _shrunk(x) for name, x in kwargs.items()}
    is_empty = any(type(x) is np.ndarray and not x.size for x in small)
    with np.errstate(all="ignore"):
        if not (is_empty or "where" in kwargs or "ddof" in kwargs):
            return function(*small, **keywords)
        with warnings.catch_warnings(action="ignore"):
            return function(*small, **keywords)


def _modelled(tape: Tape, x: Recorded, model: Any, arrays: list[Lazy]) -> Recorded:
    """`x` as a new array with the layout and byte order of `model`, or as a scalar if `model` is
    one.
    """
    dtype = None
    if _is_numpy_type(x.dtype) and all(_is_numpy_type(operand.dtype) for operand in arrays):
        dtype = np.asarray(model).dtype
        if dtype.newbyteorder("=") != x.dtype.newbyteorder("=") or np.ndim(model) != x.ndim:
            raise Unrecordable(f"NumPy gives {dtype} here")
    if type(model) is not np.ndarray:
        if not isinstance(model, np.generic):
            raise Unrecordable(f"NumPy gives a Python {type(model).__name__} here")
        return new_array(tape, x.node, kind=RecordedScalar)
    return new_array(tape, x.node, layouts.order_of(model.shape, model.strides), dtype)
