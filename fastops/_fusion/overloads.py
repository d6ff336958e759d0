"""Python's operators and NumPy's protocols on lazy arrays. Importing this installs them.

Code whose bytecode fastops has rewritten goes through `hooks` instead. The overloads serve all
other code, including fastops' own rules for NumPy's functions.
"""

import copy
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.layout import View
from fastops._fusion import (  # noqa: F401 - each enters its rules
    layouts,
    libraries,
    numpy_reductions,
    numpy_scans,
    scipy_functions,
    subscripts,
)
from fastops._fusion.breaks import run_plain
from fastops._fusion.containers import ATOMS
from fastops._fusion.nodes import record
from fastops._fusion.recorded import Lazy, Recorded, RecordedArray, RecordedScalar, new_array
from fastops._fusion.selections import Position, Selection
from fastops._fusion.steps import RULES, Gives, Rule, attribute, method, step
from fastops._fusion.tape import Tape, recording
from fastops._fusion.views import Unrecordable
from fastops._fusion.writes import update
from fastops._ops.ufunc import Ufunc

_Function = Callable[..., Any]

_MAX_UNROLLED = 64  # the longest axis that Python loops over without a break


def _shape(x: Recorded) -> tuple[Any, ...]:
    return x.tape.shown_shape(x)


# The attributes that need no values.
_FACTS: dict[str, _Function] = {
    "dtype": lambda x: x.dtype,
    "ndim": lambda x: x.ndim,
    "itemsize": lambda x: x.dtype.itemsize,
    "device": lambda x: "cpu",
}
_FACTS_OF_SHAPES: dict[str, _Function] = {
    "shape": _shape,
    "strides": lambda x: x.strides,
    "size": lambda x: math.prod(_shape(x)),
    "nbytes": lambda x: math.prod(_shape(x)) * x.dtype.itemsize,
}


class BoundMethod:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.__name__ = owner, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return step(method(self.__name__), (self.owner, *args), kwargs)


def _is_unsure(x: Recorded, name: str) -> bool:
    """Whether `name` asks for strides that only NumPy can tell.

    NumPy's functions differ in the stride that they give to an axis of length 0 or 1.
    """
    is_made = x.real_array is None and x.tape.can_break
    return name == "strides" and is_made and min(x.shape, default=2) < 2


def attribute_of(x: Lazy, name: str) -> Any:
    """`x.name` as the plain function has it."""
    if isinstance(x.successor, Lazy):
        return attribute_of(x.successor, name)
    if x.successor is not None:
        return getattr(x.successor, name)
    if name == "__class__":
        return x.plain_type()
    if name == "__array_namespace__":
        return lambda *, api_version=None: np
    if x.like is not None and (own := libraries.fact_of(x, name)) is not None:
        return own
    if name in _FACTS:
        return _FACTS[name](x)
    if name in _FACTS_OF_SHAPES and isinstance(x, Recorded) and not _is_unsure(x, name):
        x.tape.note_lengths()
        return _FACTS_OF_SHAPES[name](x)
    is_own = x.like is not None and hasattr(x.like, name)
    kind = type(x.like) if is_own else x.plain_type()
    if not (is_own or hasattr(kind, name)):
        raise AttributeError(f"'numpy.{kind.__name__}' object has no attribute {name!r}")
    if callable(getattr(kind, name, None)):
        return BoundMethod(x, name)
    return step(attribute(name), (x,), {})


def _getattr(x: Lazy, name: str) -> Any:
    # Through the array interfaces, NumPy would take the memory without our knowing. Hiding them
    # makes it call `__array__`, which we see.
    if name in (
        "__array_struct__",
        "__array_interface__",
        "__cuda_array_interface__",
        "_dispatched",
    ):
        raise AttributeError(name)
    return attribute_of(x, name)


def length_of(x: Lazy) -> int:
    if isinstance(x, Recorded) and x.ndim and x.successor is None:
        return _shape(x)[0]  # type: ignore[no-any-return]
    if not x.ndim:
        return len(layouts.blank(()))  # raises
    return run_plain(len, (x,), {}, "the length of x[mask] depends on values; use np.where")  # type: ignore[no-any-return]


def _iterate(x: Lazy) -> Iterator[Any]:
    tape = recording.tape
    if not x.ndim:
        return iter(layouts.blank(()))  # raises
    is_known = isinstance(x, Recorded) and x.successor is None and tape is x.tape
    if is_known and x.shape[0] <= _MAX_UNROLLED and not libraries.has_labels(x.like):
        x.tape.note_lengths()
        return _items_of_array(x, x.shape[0])
    return _items_after_break(x)


def _items_after_break(x: Lazy) -> Iterator[Any]:
    reason = f"Python loops over an axis longer than {_MAX_UNROLLED}, or of unknown length"
    yield from watched_items(run_plain(lambda x: [x], (x,), {}, reason)[0])


def _items_of_array(x: Any, length: int) -> Iterator[Any]:
    for i in range(length):
        yield x[i] if isinstance(x, Lazy) else run_plain(operator.getitem, (x, i), {})


def _items_of_iterator(iterator: Any) -> Iterator[Any]:
    end = object()
    while (item := run_plain(next, (iterator, end), {})) is not end:
        yield item


def watched_items(iterable: Any) -> Iterator[Any]:
    """The items of a real array or any other object, each fetched by code that is not recorded."""
    if type(iterable) is np.ndarray:
        return _items_of_array(iterable, len(iterable))
    return _items_of_iterator(run_plain(iter, (iterable,), {}))


ITERATORS = [x.__code__ for x in (_items_of_array, _items_of_iterator, _items_after_break)]


def in_place_step(function: _Function, x: Any, y: Any) -> Any:
    """Record `x += y` or the like. Scalars, and dask's and JAX's arrays, are replaced rather than
    changed.
    """
    like = x.like if isinstance(x, Lazy) else x
    is_array = isinstance(x, Lazy) or libraries.is_array_type(type(x))
    if not is_array or type(x) is RecordedScalar or libraries.is_immutable(like):
        function = libraries.IN_PLACE[function]
    return step(function, (x, y), {})


def _reading(function: _Function, reason: str) -> _Function:
    """A method that needs the array's values."""

    def read(x: Lazy, *args: Any, **kwargs: Any) -> Any:
        return run_plain(function, (x, *args), kwargs, reason)

    return read


def _number(function: _Function, reason: str) -> _Function:
    """A method that needs the array's only value. For a longer array, NumPy's error is raised
    without computing anything.
    """

    def read(x: Lazy, *args: Any) -> Any:
        if isinstance(x, Recorded) and x.like is None and math.prod(x.shape) > 1:
            x.tape.note_lengths()
            return function(layouts.blank(x.shape), *args)
        return run_plain(function, (x, *args), {}, reason)

    return read


_BRANCHES = "Python branches on the array's values; use np.where"
_truth_after_flush = _number(bool, _BRANCHES)


def _truth(x: Lazy) -> bool:
    tape = x.tape
    is_number = isinstance(x, Recorded) and not x.ndim and x.memory.is_derived and x.like is None
    if is_number and recording.tape is tape and not tape.depth and tape.can_test(x):  # type: ignore[arg-type]
        if tape.log:
            tape.log.note_break(_BRANCHES)
        return tape.test(x, _BRANCHES)  # type: ignore[arg-type]
    return _truth_after_flush(x)  # type: ignore[no-any-return]


def _as_array(x: Lazy, dtype: Any = None, copy: Any = None) -> Any:
    reason = "the array goes to compiled code, or is stored in a real array"
    return run_plain(lambda x: [np.asarray(x, dtype, copy=copy)], (x,), {}, reason)[0]


def ufunc_step(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function not in RULES and isinstance(
        ufunc := getattr(function, "__self__", function), np.ufunc
    ):
        scipy_functions.enter_if_known(ufunc)
    return step(function, args, kwargs)


def _array_ufunc(x: Lazy, ufunc: np.ufunc, name: str, *args: Any, **kwargs: Any) -> Any:
    return ufunc_step(ufunc if name == "__call__" else getattr(ufunc, name), args, kwargs)


def _weak(given: Any) -> Any:
    """fastops' own functions take a subclass of int or float as a Python number."""
    if type(given) in ATOMS or not issubclass(type(given), int | float):
        return given
    return int(given) if isinstance(given, int) else float(given)


def _applied(tape: Tape, operation: Any, args: Any, options: Any, out: Any, backend: Any) -> Any:
    if backend is not None:
        raise Unrecordable("it has a backend of its own; pass that to the fused function")
    if True in options:  # saturating arithmetic makes several ports of one number
        tape.room -= 2 * sum(type(x) is int for x in args)
    result = record(tape, operation, options, list(map(_weak, args)))
    if out is not None:
        converts = (
            isinstance(operation, Ufunc) and True not in options and len(args) == operation.arity
        )
        target = tape.lift(out) if not isinstance(out, Lazy) else out
        if not converts and (target.dtype, target.shape) != (result.dtype, result.shape):
            raise Unrecordable("out has another type or shape than the result")
        return update(tape, target, result)
    if (
        type(result) is not RecordedArray
        or result.ndim < 2
        or not isinstance(operation, Elementwise)
    ):
        return result
    arrays = [x for x in args if type(x) in (RecordedArray, np.ndarray)]
    if "F" not in options and all(layouts.is_in_c_order(x.shape, x.strides) for x in arrays):
        return result
    if any(x.ndim > result.ndim for x in arrays):
        return result
    views = [View(x.dtype, x.shape, x.strides) for x in arrays]
    return new_array(tape, result.node, tuple(operation.result_order(views, result.ndim, options)))


def _apply(x: Lazy, operation: Any, args: Any, options: Any, out: Any, backend: Any) -> Any:
    """What one of fastops' functions returns when an operand is lazy."""
    tape = recording.tape
    if tape and tape.depth:
        return _applied(tape, operation, args, options, out, backend)

    def function(*args: Any, out: Any) -> Any:
        return call(operation, args, options, out, backend)

    function.__name__, function._dispatched = operation.name, True  # type: ignore[attr-defined]
    return own_step(function, args, {"out": out})


def own_step(function: _Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call of one of fastops' functions, which records itself if it has a lazy operand."""
    return step(function, args, kwargs, Rule(lambda _, *a, **k: function(*a, **k), Gives.COMPUTED))


def _install() -> None:
    def forward(function: _Function) -> _Function:
        return lambda *args: step(function, args, {})

    def reflected(function: _Function) -> _Function:
        return lambda x, other: step(function, (other, x), {})

    def in_place(function: _Function) -> _Function:
        return lambda x, other: in_place_step(function, x, other)

    to_number = "the array becomes a Python number; use NumPy's functions rather than math's"
    to_text = "the array's values become text"
    methods: dict[str, Any] = {
        "apply": _apply,
        "__getattr__": _getattr,
        "__divmod__": forward(divmod),
        "__rdivmod__": reflected(divmod),
        "__array__": _as_array,
        "__array_ufunc__": _array_ufunc,
        "__array_function__": lambda x, function, _, args, kwargs: step(function, args, kwargs),
        "__copy__": lambda x: x.copy("K"),
        "__deepcopy__": lambda x, memo: copy.copy(x),
        "__reduce_ex__": _reading(method("__reduce_ex__"), "the array is pickled"),
        "__buffer__": _reading(lambda x, _: memoryview(x), "the array is used as a buffer"),
        "__bool__": _truth,
        "__hash__": _number(hash, "the array's value is looked up in a set or dict"),
        "__index__": _number(operator.index, to_number),
        **{f"__{x.__name__}__": _number(x, to_number) for x in (int, float, complex, round)},
        **{f"__{x.__name__}__": _reading(x, to_text) for x in (str, format)},
        "__repr__": _described,
        "__dir__": lambda x: dir(x.plain_type()),
    }
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
        methods[f"__{name}__"] = forward(getattr(operator, name))
    for changing, function in libraries.IN_PLACE.items():
        name = changing.__name__[1:]
        methods[f"__{name}__"], methods[f"__r{name}__"] = forward(function), reflected(function)
        methods[f"__i{name}__"] = in_place(changing)
    for name, function in methods.items():
        setattr(Lazy, name, function)
    of_arrays = {
        "__len__": length_of,
        "__iter__": _iterate,
        "__getitem__": forward(operator.getitem),
        "__setitem__": forward(operator.setitem),
        "__contains__": _reading(operator.contains, "Python searches the array's values"),
    }
    for kind in (RecordedArray, Selection, Position):
        for name, function in of_arrays.items():
            setattr(kind, name, function)


def _described(x: Lazy) -> str:
    """The `repr` of a lazy array. A debugger or a traceback may ask for it, so it computes values
    only where a break is allowed.
    """
    if recording.tape is x.tape and x.tape.can_break and not x.tape.depth:
        return run_plain(repr, (x,), {}, "the array's values become text")  # type: ignore[no-any-return]
    if all(type(part.memory.array) is np.ndarray for part in x.parts()) and not x.tape.written:
        return repr(x.values())
    return f"<lazy {x.dtype} array of {x.tape.name}>"


_install()
