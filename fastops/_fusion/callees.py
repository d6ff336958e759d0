"""What rewritten code calls in place of each kind of callable.

Python code is rewritten in its turn, NumPy's functions are recorded, and a list of built-ins works
on lazy arrays as they are. Anything else gets real arrays.
"""

import builtins
import copy
import enum
import functools
import itertools
import operator
from collections.abc import Callable
from functools import partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from fastops._fusion import attributes, libraries, numpy_calls, operations, rewriting
from fastops._fusion.breaks import is_standard, run_plain
from fastops._fusion.containers import ATOMS, is_atom
from fastops._fusion.operations import MARK, expose, is_container, is_rewritten, iterated
from fastops._fusion.overloads import BoundMethod, length_of, own_step
from fastops._fusion.recorded import Lazy
from fastops._fusion.tape import Tape, recording

_Function = Callable[..., Any]

_MAX_CODES = 4096
# The code of these packages is not rewritten, since it works on their own array types or ends in
# compiled code.
_LIBRARIES = {"fastops", "numpy", "scipy", "pandas", "xarray", "dask", "torch", "jax", "jaxlib"}
_LIBRARIES |= {"cupy", "numba", "polars", "pyarrow", "pyopencl", "numexpr", "h5py"}
# These library modules are rewritten nevertheless: they hold formulas, or they pass a call on to
# other code.
_FOLLOWED = (
    *("scipy.special", "scipy.constants", "scipy._lib", "functools", "contextlib", "typing"),
    *("fastops.checkpoints", "fastops._cli", "fastops._feedback"),
)
# These modules only pass their arguments on or show them, and some look at their caller's frame.
_HARMLESS = {"warnings", "_warnings", "_py_warnings", "logging", "inspect", "dataclasses", "sys"}
_HARMLESS |= {"collections", "abc", "_abc", "enum"}
_FRAME_READERS = (super, locals, globals, vars, dir, eval, exec, breakpoint)
_READING_METHODS = {"get", "items", "keys", "values", "copy", "index", "count", "__getitem__"}
_COMPARING_METHODS = {"index", "count", "remove", "sort", "add", "discard"}

# Each code object and its rewritten copy, by the object's `id`. Holding the object stops Python
# from reusing its `id`.
_codes: dict[int, tuple[CodeType, rewriting.Rewritten]] = {}
# The function that makes the hooks for rewritten code. The `hooks` module sets it, since that
# module imports this one.
hook_of: Any = None


def watched(tape: Tape, function: FunctionType) -> Any:
    """A copy of `function` that runs rewritten code, so that the hooks see its operations."""
    code = function.__code__
    pair = _codes.get(id(code))
    if pair is None:
        if is_rewritten(code):
            if tape.reads and id(function) in tape.reads.names:  # an earlier call has defined it
                tape.has_effect()
            return function
        if not rewriting.IS_KNOWN:
            tape.has_effect()
            return function
        if len(_codes) >= _MAX_CODES:
            _codes.clear()
        pair = _codes[id(code)] = code, rewriting.rewrite(code, hook_of, MARK)
    rewritten, closure = pair[1], function.__closure__
    if tape.reads:
        tape.reads.note_call(function, rewritten)
    for name in rewritten.stored_globals:
        tape.escapes.note(function.__globals__, "item", name)
    for place in rewritten.stored_cells:
        tape.escapes.note(closure[place])  # type: ignore[index]
    own = FunctionType(rewritten.code, function.__globals__, None, function.__defaults__, closure)
    own.__kwdefaults__, own.__qualname__ = function.__kwdefaults__, function.__qualname__
    return own


def _module_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__"))


def _is_followed(function: Any) -> bool:
    """Whether this is a Python function whose code is rewritten when it is called."""
    if type(function) is not FunctionType:
        return False
    module = _module_of(function)
    is_library = module.partition(".")[0] in _LIBRARIES or is_standard(module)
    return not is_library or module.startswith(_FOLLOWED) or module == "__main__"


def special_method(tape: Tape, owner: Any, name: str) -> Any:
    """The owner's special method, bound and rewritten, or None if it is compiled or belongs to a
    library that is not rewritten.
    """
    function = attributes.of_class(type(owner), name)
    if not _is_followed(function):
        return None
    if tape.reads:
        tape.reads.note_of_class(type(owner), name)
    return MethodType(watched(tape, function), owner)


def _opaque(tape: Tape, callee: Any, is_library: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that is not rewritten, on real arrays."""
    tape.has_effect()
    given, kwargs = list(map(tape.use, args)), {name: tape.use(x) for name, x in kwargs.items()}
    is_function = isinstance(callee, FunctionType | type | np.ufunc)
    owner = None if is_function else getattr(callee, "__self__", callee)
    if owner is None or isinstance(owner, ModuleType | type):
        return run_plain(callee, given, kwargs, is_library=is_library)
    return run_plain(_ignoring_first(callee), (owner, *given), kwargs, is_library=is_library)


def _ignoring_first(callee: Any) -> _Function:
    """Wrap `callee` to take its owner as an extra first argument, so that `run_plain` sees the
    owner too.
    """

    def call(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return callee(*args, **kwargs)

    call.__name__ = getattr(callee, "__qualname__", type(callee).__name__)
    return call


def _own(tape: Tape, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of fastops' array functions, and record the call if an argument is lazy."""
    given = [numpy_calls.with_lazy_parts(tape, x) for x in args]
    kwargs = {name: numpy_calls.with_lazy_parts(tape, x) for name, x in kwargs.items()}
    if any(map(numpy_calls.has_lazy_parts, [*given, *kwargs.values()])):
        return own_step(callee, given, kwargs)
    if kwargs.get("rounding") == "stochastic":
        tape.has_effect()
    return run_plain(callee, given, kwargs)


def _constructed(tape: Tape, kind: type[Any], /, *args: Any, **kwargs: Any) -> Any:
    instance = object.__new__(kind)
    special_method(tape, instance, "__init__")(*args, **kwargs)
    return instance


def _namespace(tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    tape.escapes.note(made := SimpleNamespace(*args, **kwargs))
    return made


def _cached(tape: Tape, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that has `lru_cache`. Such a function is meant to have no effects, so the
    shortcut can call it again.
    """
    if kwargs or not all(is_atom(type(x)) for x in args):
        return _opaque(tape, callee, False, *args, **kwargs)
    result = run_plain(callee, args, kwargs)
    if tape.reads and (name := tape.reads.names.get(id(callee))):
        tape.reads.note(f"{name}(*{tape.reads.constant(args)})", result)
    else:
        tape.has_effect()
    return result


def _reading(tape: Tape, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a built-in that has no effects, and reads its arguments through Python's protocols."""
    given = [x if type(x) in ATOMS else tape.use(x) for x in args]
    if kwargs or not ATOMS.issuperset(map(type, given)):
        expose(tape, (given, kwargs))
        return callee(*given, **kwargs)
    result = callee(*given)
    if tape.reads and not (callee is float and any(result is x for x in given)):
        tape.reads.note_arithmetic(callee, given, result)
    return result


def _callback(tape: Tape, function: Any) -> Any:
    if function is None:
        return None
    return lambda *args: (for_call(tape, function) if recording.tape is tape else function)(*args)


def _looping(tape: Tape, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a built-in, such as `zip`, that iterates over its arguments without reading
    the items.
    """
    return callee(*(x if callable(x) else iterated(tape, x) for x in args), **kwargs)


def _mapping(tape: Tape, callee: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if callee is functools.reduce:
        return callee(_callback(tape, function), *map(partial(iterated, tape), args[:1]), *args[1:])
    return _looping(tape, callee, _callback(tape, function or bool), *args, **kwargs)


def _comparing(tape: Tape, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a built-in, such as `max`, that compares or tests the items of its one argument, or else
    its several arguments.
    """
    if "key" in kwargs:
        kwargs["key"] = _callback(tape, kwargs["key"] and _shown_result(tape, kwargs["key"]))
    if len(args) != 1:
        return _reading(tape, callee, *args, **kwargs)
    return callee(map(partial(operations.shown, tape), iterated(tape, args[0])), **kwargs)


def _shown_result(tape: Tape, function: Any) -> _Function:
    return lambda item: operations.shown(tape, for_call(tape, function)(item))


def _sum(tape: Tape, iterable: Any, /, start: Any = 0) -> Any:
    items = iter(iterated(tape, iterable))
    numbers = []
    for item in items:  # Python's own sum of floats is compensated
        if type(item) not in ATOMS:
            items = itertools.chain([item], items)
            break
        numbers.append(item)
    total = _reading(tape, sum, numbers, start) if type(start) in ATOMS else start
    for item in items if type(start) in ATOMS else itertools.chain(numbers, items):
        total = operations.operate(tape, operator.add, (total, item))
    return total


def _len(tape: Tape, value: Any, /) -> int:
    if is_container(type(value)) or (type(value) is np.ndarray and tape.lazy_of(value) is None):
        return len(value)
    value = tape.use(value)
    return (
        length_of(value) if isinstance(value, Lazy) and value.ndim else _reading(tape, len, value)
    )


def _isinstance(tape: Tape, value: Any, kinds: Any, /) -> bool:
    if isinstance(value, Lazy):
        value = tape.use(value)
    if not isinstance(value, Lazy):
        return isinstance(value, kinds)
    return issubclass(value.plain_type(), kinds) or (
        value.like is not None and isinstance(value.like, kinds)
    )


def _type(tape: Tape, value: Any, /, *more: Any, **kwargs: Any) -> Any:
    if more:
        tape.has_effect()
        return type(value, *more, **kwargs)
    value = tape.use(value) if isinstance(value, Lazy) else value
    return value.plain_type() if isinstance(value, Lazy) else type(value)


def _copy(tape: Tape, callee: Any, value: Any, /, *args: Any) -> Any:
    if isinstance(used := tape.use(value), Lazy):
        return used.copy("K")
    if callee is copy.copy and is_container(type(value)):
        return callee(value)
    return _opaque(tape, callee, True, value, *args)


def _operator(function: _Function) -> _Function:
    return lambda tape, *args: operations.operate(tape, function, args)


def _container_method(tape: Tape, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner, name = callee.__self__, callee.__name__
    if name in _COMPARING_METHODS:
        expose(tape, (owner, args))
    elif isinstance(owner, dict):
        expose(tape, args[:1] if name != "update" else ())
    if name == "extend":
        args = tuple(iterated(tape, x) for x in args)
    if name not in _READING_METHODS:
        operations.note_change(tape, owner)
        if kwargs or not ATOMS.issuperset(map(type, args)):
            is_last = name == "append" and type(owner) is list
            tape.escapes.note(owner, *(("item", len(owner)) if is_last else ("whole",)))
    if kwargs.get("key"):
        kwargs["key"] = _shown_result(tape, kwargs["key"])
    return callee(*args, **kwargs)


def _bound(own: _Function, callee: Any) -> _Function:
    return lambda tape, /, *args, **kwargs: own(tape, callee, *args, **kwargs)


_READERS = (bool, int, float, complex, str, repr, format, round, hash, range, slice, chr, ord)
_LOOPERS = (
    *(list, tuple, zip, enumerate, iter, itertools.chain, itertools.product, itertools.islice),
    *(itertools.pairwise, itertools.zip_longest, itertools.combinations),
)
_OPERATORS = (*libraries.OPERATORS, *libraries.IN_PLACE)
# What runs in place of each built-in. A substitute takes the tape, and then the arguments.
_SUBSTITUTES: dict[Any, _Function] = {
    **{x: _bound(_reading, x) for x in _READERS},
    **{x: _bound(_looping, x) for x in _LOOPERS},
    **{x: _bound(_mapping, x) for x in (map, filter, functools.reduce, itertools.starmap)},
    **{x: _bound(_comparing, x) for x in (min, max, sorted, any, all, set, frozenset)},
    **{x: _bound(_copy, x) for x in (copy.copy, copy.deepcopy)},
    **{x: _operator(x) for x in (*_OPERATORS, divmod)},
    abs: _operator(operator.abs),
    pow: lambda tape, *args: (
        _operator(operator.pow)(tape, *args) if len(args) == 2 else _reading(tape, pow, *args)
    ),
    operator.index: _bound(_reading, operator.index),
    operator.getitem: lambda tape, owner, key: get_item(tape, owner, key),
    operator.setitem: lambda tape, owner, key, value: operations.set_item(tape, value, owner, key),
    reversed: lambda tape, x: reversed(x if is_container(type(x)) else operations.shown(tape, x)),
    dict: lambda tape, /, *args, **kwargs: dict(
        *map(partial(operations.opened, tape), args), **kwargs
    ),
    next: lambda tape, items, *default: next(
        iterated(tape, items) if hasattr(items, "__next__") else items, *default
    ),
    sum: _sum,
    len: _len,
    isinstance: _isinstance,
    type: _type,
    getattr: lambda tape, *args: attributes.get_or_default(tape, for_call, *args),
    hasattr: lambda tape, *args: attributes.has(tape, for_call, *args),
    setattr: lambda tape, owner, name, value: attributes.store(tape, for_call, value, owner, name),
    object.__setattr__: lambda tape, *args: attributes.store_directly(tape, *args),
    SimpleNamespace: _namespace,
}
# The substitutes by the `id` of the original, since a callee need not be hashable.
_BY_ID = {id(original): substitute for original, substitute in _SUBSTITUTES.items()}
_AS_THEY_ARE = {id(x) for x in (issubclass, callable, partial, staticmethod, property, classmethod)}
_CACHED = type(functools.cache(len))


def get_item(tape: Tape, owner: Any, key: Any) -> Any:
    return operations.get_item(tape, owner, key, partial(special_method, tape))


def for_call(tape: Tape, callee: Any) -> Any:
    """What to call in place of `callee`."""
    kind = type(callee)
    if kind is BoundMethod or id(callee) in _AS_THEY_ARE:
        return callee
    if kind is FunctionType and is_rewritten(callee.__code__):
        return watched(tape, callee)
    if substitute := _BY_ID.get(id(callee)):
        return partial(substitute, tape)
    if own := numpy_calls.for_call(tape, callee, watched):
        return own
    if kind is FunctionType:
        return _for_function(tape, callee)
    if kind is MethodType:
        if not _is_followed(callee.__func__) and not numpy_calls.is_numpy(callee.__func__):
            return _for_other(tape, callee, _module_of_any(callee.__func__))
        return partial(for_call(tape, callee.__func__), callee.__self__)
    if kind is partial:
        if tape.reads and (name := tape.reads.names.get(id(callee))):
            for part in ("func", "args", "keywords"):
                tape.reads.note(f"{name}.{part}", getattr(callee, part))
        return partial(for_call(tape, callee.func), *callee.args, **callee.keywords)
    if kind is BuiltinFunctionType:
        return _for_built_in(tape, callee)
    if kind is MethodDescriptorType and is_container(callee.__objclass__):
        return lambda owner, /, *a, **k: for_call(tape, callee.__get__(owner))(*a, **k)
    if kind is _CACHED:
        return partial(_cached, tape, callee)
    if isinstance(callee, type):
        return _for_class(tape, callee)
    # Before 3.13, `with` and `assert` put an argument where other calls have the callee.
    if not callable(callee) or isinstance(callee, Lazy):
        return callee
    if hasattr(kind, "inline_in"):  # a fused function
        return partial(callee.inline_in, tape)
    return special_method(tape, callee, "__call__") or _for_other(tape, callee, kind.__module__)


def _module_of_any(callee: Any) -> str:
    return _module_of(callee) if type(callee) is FunctionType else str(type(callee).__module__)


def _for_function(tape: Tape, callee: FunctionType) -> Any:
    if hasattr(callee, "_dispatched") and _module_of(callee).startswith("fastops._"):
        return partial(_own, tape, callee)
    if _module_of(callee).startswith("fastops.torch.") and hasattr(callee, "_counterpart_of"):
        return for_call(tape, callee._counterpart_of)
    if _is_followed(callee):
        return watched(tape, callee)
    if _module_of(callee) == __name__:  # made by `_callback` or `_shown_result`
        return callee
    return _for_other(tape, callee, _module_of(callee))


def _for_other(tape: Tape, callee: Any, module: Any) -> Any:
    package = str(module).partition(".")[0]
    if package in _HARMLESS or any(callee is x for x in _FRAME_READERS):
        tape.has_effect()
        if tape.written and not tape.is_valueless and package != "inspect" and callee is not super:
            tape.flush("it runs code that may read an array which it has written to")
        return callee
    return partial(_opaque, tape, callee, package in _LIBRARIES or is_standard(package))


def _for_built_in(tape: Tape, callee: Any) -> Any:
    owner = callee.__self__
    if isinstance(owner, ModuleType):
        if owner.__name__ in ("math", "cmath"):
            return partial(_reading, tape, callee)
        if owner is builtins or owner.__name__ in _HARMLESS:
            return _for_other(tape, callee, owner.__name__)
    elif owner is not None and is_atom(type(owner)) and not isinstance(owner, type):
        if callee.__name__ == "join":
            return lambda items: callee(iterated(tape, items))
        if tape.reads:
            tape.reads.pin(owner)
        return partial(_reading, tape, callee)
    elif is_container(type(owner)):
        return partial(_container_method, tape, callee)
    return partial(_opaque, tape, callee, True)


def _for_class(tape: Tape, kind: type[Any]) -> Any:
    is_named_tuple = str(getattr(kind.__new__, "__globals__", {}).get("__name__")).startswith(
        "namedtuple_"
    )
    if issubclass(kind, BaseException) or is_named_tuple:
        return kind
    is_usual = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__  # type: ignore[comparison-overlap]
    if is_usual and _is_followed(attributes.of_class(kind, "__init__")):
        return partial(_constructed, tape, kind)
    if issubclass(kind, enum.Enum) or (is_usual and kind.__init__ is object.__init__):
        return partial(_reading, tape, kind)
    return _for_other(tape, kind, kind.__module__)
