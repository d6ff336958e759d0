"""`fuse` and `explain`: one kernel for a whole function, or as few as its steps allow."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import Any, Self, overload

import numpy as np

from fastops._backends.interface import MISS, no_shortcut
from fastops._errors import FastopsTypeError, FastopsValueError
from fastops._fusion import hooks, results, rewriting, shortcuts  # noqa: F401
from fastops._fusion.arguments import lazy_arguments
from fastops._fusion.breaks import run_plain
from fastops._fusion.callees import for_call
from fastops._fusion.explanation import Explanation, Log
from fastops._fusion.tape import Tape, recording
from fastops._interop.dynamo import one_graph_break
from fastops._settings import Backend

_MAX_SHORTCUTS = 32
# After this many calls in a row that no shortcut served, only occasional calls try to build one.
_WATCHED_MISSES = 4


class _Shortcuts:
    """The shortcuts of one fused function. There is no lock, since losing one costs only time."""

    __slots__ = ("all", "misses", "recent")

    def __init__(self) -> None:
        self.recent: shortcuts.Shortcut = no_shortcut
        self.all: tuple[shortcuts.Shortcut, ...] = ()
        self.misses = -1  # a function that is called only once needs no shortcut

    def is_worth_watching(self) -> bool:
        self.misses = misses = self.misses + 1
        is_power_of_two = misses & (misses - 1) == 0
        return misses > 0 and (misses <= _WATCHED_MISSES or is_power_of_two or misses % 64 == 0)


class Fused:
    """A fused function. Call it as the plain one, with `out` and `backend` as further keywords."""

    _dispatched = True  # marks a function of fastops, which `plan` and `validate` accept
    _instance: tuple[Any, ...] = ()  # the instance, if this is a bound method
    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], strict: bool = False) -> None:
        self.__name__ = self.__qualname__ = "fused"
        functools.update_wrapper(self, function, updated=())
        self._function, self._strict, self._shortcuts = function, strict, _Shortcuts()
        self._is_generator = inspect.isgeneratorfunction(function)
        # Only a function whose first parameter is `self` or `cls` is bound as a method. Any other
        # may be an attribute of a class without taking its instance.
        code = getattr(inspect.unwrap(function), "__code__", None)
        first = code.co_varnames[: min(code.co_argcount, 1)] if code else ()
        self._is_method = first in (("self",), ("cls",)) and not inspect.ismethod(function)

    def __get__(self, instance: Any, owner: Any = None) -> Self:
        if instance is None or not self._is_method:
            return self
        bound = object.__new__(type(self))
        bound.__dict__ = self.__dict__.copy()
        bound.__wrapped__ = MethodType(self._function, instance)
        bound._instance, bound._is_method = (instance,), False
        return bound

    @one_graph_break
    def __call__(
        self, /, *args: Any, out: Any = None, backend: Backend | None = None, **kwargs: Any
    ) -> Any:
        if recording.tape is not None:
            return self.inline_in(recording.tape, *args, out=out, backend=backend, **kwargs)
        known, args = self._shortcuts, self._instance + args
        result = known.recent(args, kwargs, out, backend)
        if result is not MISS:
            known.misses = 0
            return result
        for shortcut in known.all:
            result = MISS if shortcut is known.recent else shortcut(args, kwargs, out, backend)
            if result is not MISS:
                known.recent, known.misses = shortcut, 0
                return result
        tape = Tape(self.__name__, backend, self._strict)
        if known.is_worth_watching() and not tape.is_planning:
            tape.reads = shortcuts.watch(self._function, args, kwargs, out, backend)
        return self._record(tape, args, kwargs, out)

    def _record(self, tape: Tape, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        try:
            box = [self._run(tape, args, kwargs)]  # so that `_finish` can hold the only reference
            if tape.refused:  # the function caught the refusal
                raise tape.refused
            results.check_selections(tape)
        except Exception as error:
            self._fail(tape, error, args, kwargs)
            raise
        try:
            return self._finish(tape, box, out)
        finally:
            tape.close()

    def _run(self, tape: Tape, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given, keywords = lazy_arguments(tape, args, kwargs)
        outer, recording.tape = recording.tape, tape
        try:
            if not rewriting.IS_KNOWN and tape.can_break:
                reason = "this Python's bytecode is not known"
                return run_plain(self._function, given, keywords, reason, is_library=False)
            if self._is_generator:
                reason = "a generator runs after the call has ended"
                return run_plain(self._function, given, keywords, reason, is_library=False)
            return for_call(tape, self._function)(*given, **keywords)
        finally:
            recording.tape = outer

    def _finish(self, tape: Tape, box: list[Any], out: Any) -> Any:
        shortcut = None
        if tape.is_planning or out is not None:
            nesting, arrays = results.flattened(tape, box.pop())
            if tape.is_planning:
                results.intercept(tape, nesting, arrays, out)
            result = results.into_out(tape, nesting, arrays, out)
            if tape.reads:
                shortcut = shortcuts.shortcut_of(tape, [], [], None, results.Refill(nesting))
        else:
            written = list(tape.written)
            new = results.compute_all(tape)
            if tape.reads:
                shortcut = shortcuts.shortcut_of(tape, new, written, box[0])
            result = results.with_real_arrays(box.pop())
        results.release(tape, result)
        if shortcut:
            known = self._shortcuts
            known.recent, known.all = shortcut, (shortcut, *known.all)[:_MAX_SHORTCUTS]
        return result

    def _fail(self, tape: Tape, error: Exception, args: Any, kwargs: Any) -> None:
        """Make the writes that came before an error. Raise a refusal if that is the cause."""
        try:
            if tape.is_valueless:
                results.abandon(tape)
            else:
                results.compute_all(tape, after_error=True)
                error.args = results.with_real_arrays(error.args)
                results.release(tape, error.args, search=False)
            if tape.refused and tape.refused is not error:
                raise tape.refused from error
        finally:
            tape.close()
        # A built-in without a signature has checked its arguments itself.
        with suppress(ValueError):
            try:
                inspect.signature(self._function).bind(*args, **kwargs)
            except TypeError as mismatch:
                if isinstance(error, TypeError):
                    raise FastopsTypeError(f"{self.__name__}: {mismatch}") from None

    def inline_in(
        self, tape: Tape, /, *args: Any, out: Any = None, backend: Any = None, **kwargs: Any
    ) -> Any:
        """A call from inside another fused function, of which it becomes a part."""
        if backend is not None or out is not None:
            tape.has_effect()
            keywords = {**kwargs, "out": out, "backend": backend}
            reason = f"{self.__name__} is called with out or backend"
            return run_plain(self, list(map(tape.use, args)), keywords, reason, is_library=False)
        if tape.reads:
            tape.reads.note_attribute(self, "_function", self._function)
            tape.reads.note_attribute(self, "_instance", self._instance)
        was_strict, tape.strict = tape.strict, tape.strict or (self._strict and not tape.log)
        try:
            given, keywords = lazy_arguments(tape, self._instance + args, kwargs, is_inner=True)
            return for_call(tape, self._function)(*given, **keywords)
        finally:
            tape.strict = was_strict

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        if isinstance(function, MethodType):
            owner, name = function.__self__, function.__name__
            if isinstance(getattr(type(owner), name, None), Fused):
                return getattr, (owner, name)
        # Pickle by name, as functions are, if the name finds this object. A script's names do not
        # count, since workers cannot import them.
        module: Any = sys.modules.get(self.__module__)
        path = self.__qualname__.split(".")
        if functools.reduce(lambda at, name: getattr(at, name, None), path, module) is self:
            if self.__module__ != "__main__":
                return self.__qualname__
            # The module's name now refers to the fused function, so the plain one is renamed to
            # where pickle can find it. cloudpickle copies it by value instead.
            function.__qualname__ = f"{self.__qualname__}.__wrapped__"
        return Fused, (function, True) if self._strict else (function,)


@overload
def fuse(function: Callable[..., Any], /, *, strict: bool = False) -> Fused: ...
@overload
def fuse(function: None = None, /, *, strict: bool = False) -> Callable[..., Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Run a NumPy function in as few passes over memory as it allows, which is most often one.

    The fused function does what the plain one does: it has the same results, writes and errors,
    but for the last bits of sums and transcendental functions. Its Python code runs on lazy
    arrays, which record their steps. A step that cannot be recorded, such as a sort or a branch on
    values, is a *break*: the values so far are computed, NumPy runs the step, and recording goes
    on. `explain` lists the breaks. A repeated call that has no side effects skips the recording.

    Args:
        function: Any function on arrays. It may be a method. Leave it out to get a decorator, as
            in `@fuse(strict=True)`.
        strict: Raise an error that names the line, in place of a break.

    Call the result as you would call `function`, with two further keywords: `out`, an array or a
    tuple of arrays for the results, and `backend`.
    """
    if type(strict) not in (bool, np.bool_):
        raise FastopsValueError(f"fuse: strict must be True or False, not {strict!r}")
    if function is None:
        return functools.partial(fuse, strict=strict)
    if not callable(function):
        raise FastopsTypeError(f"fuse: {function!r} is not a function")
    return Fused(function, bool(strict))


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Run `function(*args, **kwargs)` fused, and list its kernels and its breaks.

    The call is a real one, and so makes its writes. Print the result to see which lines keep the
    function from being one kernel.

    Args:
        function: A fused function, or a plain one. A strict one runs as if it were not.
        args: Its arguments.
        kwargs: Its keyword arguments, which may include `out` and `backend`.

    Returns:
        An `Explanation`, which has the lists `kernels` and `breaks`.
    """
    if not callable(function):
        raise FastopsTypeError(f"explain: {function!r} is not a function")
    fused = function if isinstance(function, Fused) else Fused(function)
    out, tape = kwargs.pop("out", None), Tape(fused.__name__, kwargs.pop("backend", None), False)
    tape.log = log = Log(fused.__name__)
    fused._record(tape, fused._instance + args, kwargs, out)
    return log.explanation
