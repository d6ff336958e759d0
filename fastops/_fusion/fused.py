"""`fuse`: one kernel for a whole function."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from types import MethodType
from typing import Any, Self

from fastops._errors import (
    FastopsError,
    FastopsTypeError,
    FastopsValueError,
    FastopsZeroDivisionError,
)
from fastops._fusion import overloads  # noqa: F401
from fastops._fusion.arguments import detached, stand_ins
from fastops._fusion.checks import give_values
from fastops._fusion.interception import watched
from fastops._fusion.running import run
from fastops._fusion.tape import Tape, recording
from fastops._interop.dynamo import one_graph_break
from fastops._settings import Backend


class Fused:
    """A fused function. Call it as the plain one, with `out` and `backend` as further keywords."""

    _dispatched = True
    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__ = self.__qualname__ = "fused"
        functools.update_wrapper(self, function, updated=())
        # Any other function may be an attribute of a class without taking its instance.
        code = getattr(inspect.unwrap(function), "__code__", None)
        first = code.co_varnames[: min(code.co_argcount, 1)] if code else ()
        self._is_method = first in (("self",), ("cls",)) and not inspect.ismethod(function)

    def __get__(self, instance: Any, owner: Any = None) -> Self:
        if instance is None or not self._is_method:
            return self
        bound = object.__new__(type(self))
        method = MethodType(self.__wrapped__, instance)
        vars(bound).update(vars(self), __wrapped__=method, _is_method=False)
        return bound

    @one_graph_break
    def __call__(
        self, /, *args: Any, out: Any = None, backend: Backend | None = None, **kwargs: Any
    ) -> Any:
        tape = Tape(self.__name__, backend)
        try:
            given, keywords = stand_ins(tape, args, kwargs)
            if tape.outer:
                return self._inline(tape.outer, args, kwargs, out, backend)
            tape.caller, recording.tape = recording.tape, tape
            try:
                returned = watched(self.__wrapped__)(*given, **keywords)
            except FastopsError:
                raise
            except Exception as error:
                self._explain(tape, error, args, kwargs)
                raise
            finally:
                recording.tape = tape.caller
            return run(tape, returned, out)
        finally:
            tape.close()

    def _inline(self, tape: Tape, args: Any, kwargs: Any, out: Any, backend: Any) -> Any:
        """A call from inside another fused function."""
        if out is not None or backend is not None:
            raise tape.refusal(
                f"pass out and backend to the outer fused function, not to {self.__name__}",
                FastopsValueError,
            )
        return watched(self.__wrapped__)(*detached(tape, args), **detached(tape, kwargs))

    def _explain(self, tape: Tape, error: Exception, args: Any, kwargs: Any) -> None:
        """Raise one of our errors in place of one from the function, if that is the cause."""
        if tape.refused and tape.refused is not error:
            raise tape.refused from error
        give_values(tape, error)
        if isinstance(error, ZeroDivisionError):
            raise FastopsZeroDivisionError(f"{self.__name__}: {error}") from error
        # A built-in without a signature has checked its arguments itself.
        with suppress(ValueError):
            try:
                inspect.signature(self.__wrapped__).bind(*args, **kwargs)
            except TypeError as mismatch:
                if isinstance(error, TypeError):
                    raise FastopsTypeError(f"{self.__name__}: {mismatch}") from None

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        if isinstance(function, MethodType):
            owner, name = function.__self__, function.__name__
            if isinstance(getattr(type(owner), name, None), Fused):
                return getattr, (owner, name)
        # By name, as functions are, if that finds it. Workers cannot import a script's names.
        module: Any = sys.modules.get(self.__module__)
        path = self.__qualname__.split(".")
        if functools.reduce(lambda at, name: getattr(at, name, None), path, module) is self:
            if self.__module__ != "__main__":
                return self.__qualname__
            # Under this name pickle finds the plain function; cloudpickle copies it.
            function.__qualname__ = f"{self.__qualname__}.__wrapped__"
        return Fused, (function,)


def fuse(function: Callable[..., Any], /) -> Fused:
    """Run a NumPy function as one kernel, in one pass over memory.

    The result is what the plain function would return at that moment, or an error that says what
    cannot be fused. Each call runs the function's Python code on arrays without values, to record
    its steps; a kernel is compiled only for steps and types that have not been seen before.

    The function may use Python's operators, NumPy's elementwise functions, fastops' functions,
    masks, basic indexing and `np.stack`. It may branch on numbers, shapes and types, but not on
    the values of an array. It may check those, as in `if np.any(x < 0): raise ...`, at the cost of
    a pass for each test. It never writes to its arguments.

    Args:
        function: Takes and returns arrays, alone or in tuples, lists and dicts, beside any other
            values. It may be a method.

    Call the result as you would call `function`, with two further keywords: `out`, an array or a
    tuple of arrays for the results, and `backend`.
    """
    if not callable(function):
        raise FastopsTypeError(f"fuse: {function!r} is not a function")
    return Fused(function)
