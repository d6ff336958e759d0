"""Runs what a tape has recorded."""

from typing import Any, NoReturn

import numpy as np

from fastops._dispatch.dispatcher import Intercept, Intercepted, call
from fastops._dispatch.operation import Operation
from fastops._errors import FastopsTypeError
from fastops._fusion.arguments import is_array_like
from fastops._fusion.containers import Nesting, nesting_of, rebuilt
from fastops._fusion.operation import operation_of
from fastops._fusion.recorded import Recorded, Symbolic, as_recorded
from fastops._fusion.tape import Tape


def _results(tape: Tape, returned: Any) -> tuple[tuple[int, ...], Nesting]:
    """The places of the results, and the containers that they came in."""
    if type(returned) is Recorded and returned.tape is tape:
        return (returned.place,), ...
    places: list[int] = []

    def take(item: Any) -> None:
        if not (isinstance(item, Symbolic | int | float | np.generic) or is_array_like(item)):
            raise FastopsTypeError(
                f"{tape.name}: a result is a {type(item).__name__}; return only arrays and numbers,"
                " alone or in tuples, lists and dicts"
            )
        places.append(as_recorded(tape, item).place)

    nesting = nesting_of(returned, take)
    if not places:
        raise FastopsTypeError(
            f"{tape.name}: the function must return an array, or a tuple, list or dict of them."
            " It cannot write to its arguments; pass out= to the call instead"
        )
    return tuple(places), nesting


def run(tape: Tape, returned: Any, out: Any = None) -> Any:
    """Compute the arrays without values in `returned`, and give them in the same containers."""
    results, nesting = _results(tape, returned)
    tape.settle(results, out)
    operation = operation_of(tape.name, tuple(tape.nodes), results, tape.reshapes)
    args, backend = tuple(tape.operands), tape.backend
    if type(backend) is Intercept:
        _intercept(tape, operation, nesting, out)
    else:
        found = call(operation, args, (), out, backend)
    return found if nesting is ... else rebuilt(nesting, found if len(results) > 1 else [found])


def _intercept(tape: Tape, operation: Operation, nesting: Nesting, out: Any) -> NoReturn:
    """Hand `plan` or `validate` the request, with all that was captured fixed in it."""
    args = list(tape.operands)
    for given, position, _, _ in tape.captures.values():
        if isinstance(args[position], np.ndarray) and not isinstance(given, np.ndarray):
            args[position] = args[position].copy()  # a tensor may give its memory up
    try:
        call(operation, tuple(args), () if nesting is ... else (nesting,), out, tape.backend)
    except Intercepted as intercepted:
        intercepted.request = intercepted.request._replace(scalars=frozenset(tape.fixed))
        raise
    raise AssertionError("the dispatcher runs no intercepted call")
