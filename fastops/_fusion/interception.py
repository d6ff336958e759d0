"""What a fused function's calls, subscripts and stores turn into, where NumPy offers no hook."""

import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from fastops._errors import FastopsError
from fastops._formats.scalars import FORMATS
from fastops._fusion import numpy_functions, numpy_tables, splines
from fastops._fusion.arguments import SEQUENCES
from fastops._fusion.numpy_functions import asarray, scalar_or_array
from fastops._fusion.numpy_reductions import REDUCING
from fastops._fusion.recorded import Recorded, Symbolic, as_recorded, first_symbolic
from fastops._fusion.subscripts import subscript
from fastops._fusion.tape import Tape, recording, tape_for

_Function = Callable[..., Any]
_MAX_CODES = 4096
_LEFT_ALONE = sys.stdlib_module_names | {"fastops"}
# The standard library's functions may look at their caller's frame, as `super` and `warn` do, so
# they are called directly. These others do not, and may write to an array.
_MAY_WRITE = ("_operator", "_struct", "random")


def _converter(original: _Function, own: _Function = asarray, **fixed: Any) -> _Function:
    def convert(*args: Any, **kwargs: Any) -> Any:
        found = first_symbolic(args[0]) if args else None
        if found is None:
            return original(*args, **kwargs)
        return own(found.tape, *args, **(fixed | kwargs))

    return convert


def _maker(original: _Function, *value: Any) -> _Function:
    def make(shape: Any, *args: Any, **kwargs: Any) -> Any:
        if tape := tape_for(shape):
            return numpy_functions.full(tape, shape, *value, *args, **kwargs)
        return original(shape, *args, **kwargs)

    return make


def _take(a: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """NumPy lets only the table take this function over, and not the indices."""
    if isinstance(indices, Symbolic):
        return numpy_tables.take(indices.tape, a, indices, *args, **kwargs)
    return _guarded(np.take, a, indices, *args, **kwargs)


def _stacking(original: _Function) -> _Function:
    """NumPy does not look for other types inside a list, as in `np.sum([x, y], axis=0)`."""

    def reduce(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], list | tuple):
            found = first_symbolic(args[0])
            args = args if found is None else (as_recorded(found.tape, args[0]), *args[1:])
        return _guarded(original, *args, **kwargs)

    return reduce


def _guarded(callee: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that is not rewritten, and may write to any real array that it is given."""
    for arg in args:
        if type(arg) is Recorded:  # then the call is recorded, or refused
            return callee(*args, **kwargs)
    if tape := recording.tape:
        out = kwargs.get("out")
        for target in out if type(out) is tuple else [out]:
            tape.before_write(target, is_certain=True)
        for target in (getattr(callee, "__self__", None), *args, *kwargs.values()):
            tape.before_write(target, is_certain=False)
    return callee(*args, **kwargs)


def _isinstance(given: Any, kinds: Any, /) -> bool:
    if isinstance(given, Symbolic):
        return issubclass(given.plain_type(), kinds)
    return isinstance(given, kinds)


def _type(given: Any, *more: Any, **kwargs: Any) -> Any:
    kind: Any = given.plain_type() if isinstance(given, Symbolic) else type(given, *more, **kwargs)
    return kind.plain if kind in SEQUENCES else kind


_SCALAR_TYPES: set[Any] = {
    np.longlong,
    np.ulonglong,
    *(format.dtype.type for format in FORMATS.values()),
}
_SUBSTITUTES = {
    np.asarray: _converter(np.asarray),
    np.asanyarray: _converter(np.asanyarray),
    np.array: _converter(np.array, copy=True),
    np.ascontiguousarray: _converter(np.ascontiguousarray, order="C", ndmin=1),
    np.asfortranarray: _converter(np.asfortranarray, order="F", ndmin=1),
    np.zeros: _maker(np.zeros, 0.0),
    np.empty: _maker(np.empty, 0.0),
    np.ones: _maker(np.ones, 1.0),
    np.full: _maker(np.full),
    np.take: _take,
    np.ndarray.take: _take,
    np.ufunc.reduce: lambda ufunc, *args, **kwargs: _stacking(ufunc.reduce)(*args, **kwargs),
    **{function: _stacking(function) for function in REDUCING},
    isinstance: _isinstance,
    type: _type,
    **{kind: _converter(kind, scalar_or_array, dtype=kind) for kind in _SCALAR_TYPES},
}
# By `id`, since a callee need not be hashable.
_BY_ID = {id(original): substitute for original, substitute in _SUBSTITUTES.items()}


def _unwatched(callee: Any, module: Any) -> Any:
    """What to call in place of code that is not rewritten."""
    is_standard = module in sys.stdlib_module_names and module not in _MAY_WRITE
    return callee if is_standard else partial(_guarded, callee)


def _call_method(kind: type) -> Any:
    """The `__call__` that an instance has, without running a descriptor."""
    for base in kind.__mro__:
        if "__call__" in vars(base):
            return vars(base)["__call__"]
    return None


class _Hook:
    """Rewritten code calls it through operators, which need no call instruction of their own."""

    def __add__(self, callee: Any) -> Any:
        """What to call in place of `callee`."""
        kind = type(callee)
        if kind is np.ufunc:
            return partial(_guarded, callee)
        if substitute := _BY_ID.get(id(callee)):
            return substitute
        if kind is FunctionType:
            package = str(callee.__globals__.get("__name__")).partition(".")[0]
            if package == "scipy" and (own := splines.substitute(callee)):
                return own
            return _unwatched(callee, package) if package in _LEFT_ALONE else watched(callee)
        if kind is MethodType:
            if type(callee.__self__) is Recorded:
                return callee
            return MethodType(self + callee.__func__, callee.__self__)
        if kind is partial:
            return partial(self + callee.func, *callee.args, **callee.keywords)
        if kind is BuiltinMethodType and type(owner := callee.__self__) in (np.ndarray, np.ufunc):
            substitute = _BY_ID.get(id(getattr(type(owner), callee.__name__, None)))
            return partial(substitute, owner) if substitute else partial(_guarded, callee)
        method = _call_method(kind)
        if type(method) is FunctionType and type(watching := self + method) is FunctionType:
            return callee if watching is method else MethodType(watching, callee)
        # Before 3.13, `with` and `assert` put an argument where other calls have the callee.
        if isinstance(callee, type) or not callable(callee):
            return callee
        return _unwatched(callee, getattr(callee, "__module__", None))

    def __sub__(self, target: Any) -> None:
        """The code is about to store into `target`."""
        if type(target) is not Recorded and (tape := recording.tape):
            tape.before_write(target, is_certain=True)

    def __getitem__(self, pair: tuple[Any, Any]) -> Any:
        """`container[key]`, where a real array may have a key without values."""
        container, key = pair
        found = first_symbolic(key) if type(key) is tuple and key else key
        if isinstance(found, Symbolic) and hasattr(container, "__array__"):
            return subscript(found.tape, container, key)
        return container[key]

    def __reduce__(self) -> str:
        return "HOOK"


HOOK = _Hook()
# By the `id` of a code object: that object, which keeps its `id` taken, and its rewritten copy.
_codes: dict[int, tuple[CodeType, CodeType]] = {}


def watched(function: Any) -> Any:
    """The function as it is now, but with its calls, subscripts and stores shown to the hook."""
    if type(function) is not FunctionType:
        return HOOK + function
    code = function.__code__
    pair = _codes.get(id(code))
    if pair is None:
        from fastops._fusion.rewriting import rewrite  # its library is slow to import

        if len(_codes) >= _MAX_CODES:
            _codes.clear()
        pair = _codes[id(code)] = code, rewrite(code, HOOK)
    copy = FunctionType(
        pair[1], function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def intercepted(tape: Tape, function: Any, args: Any, kwargs: Any) -> Any:
    """Run NumPy's own Python code for one of its functions."""
    name = f"{function.__module__}.{function.__name__}"
    advice = "compute it outside the function, and pass the result in"
    if type(body := getattr(function, "__wrapped__", None)) is not FunctionType:
        raise tape.refusal(f"{name} cannot be fused; {advice}")
    try:
        return watched(body)(*args, **kwargs)
    except (FastopsError, AttributeError, TypeError) as error:
        if isinstance(error, FastopsError) and not isinstance(error, AttributeError | TypeError):
            raise
        raise tape.refusal(f"this use of {name} cannot be fused; {advice}") from error
