"""The values that a fused function may see: those that it checks, and those in its errors.

Each is computed when it is asked for, by a kernel of its own. So a check that fails raises the
function's own error, before anything is written.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import Intercept
from fastops._fusion.control_flow import is_checking, is_failing
from fastops._fusion.graph import is_random
from fastops._fusion.recorded import Recorded, Symbolic
from fastops._fusion.running import run
from fastops._fusion.selections import Positions, Selection
from fastops._fusion.sites import current_frame
from fastops._fusion.tape import Tape
from fastops._ops.transfers import to_host


def _obstacle(tape: Tape) -> str:
    """Why no value can be computed now, if none can."""
    if type(tape.backend) is Intercept:
        return "plan and validate read no values, so they cannot check any; check them outside"
    if any(map(is_random, tape.nodes)):
        return (
            "a check after stochastic rounding would see other random numbers than the result;"
            " check before it, or check the result outside the function"
        )
    return ""


def _value(x: Symbolic) -> Any:
    if isinstance(x, Selection):
        return _value(x.whole)[_value(x.mask)]
    if isinstance(x, Positions):
        return _value(x.mask).nonzero()
    found = run(x.tape, x)
    if operands.is_lazy(found) and found.size != 1:
        return found  # too large, perhaps, to compute for a message
    array = to_host(found.compute() if operands.is_lazy(found) else found)
    return array[()] if x.plain_type() is not np.ndarray else array


def _reading(name: str, in_tests: bool) -> Callable[..., Any]:
    """A method that needs values. It gets them for an error, and perhaps for a check."""
    refuse = getattr(Symbolic, name, lambda x: Symbolic.__getattr__(x, name))

    def method(x: Symbolic, *args: Any) -> Any:
        frame = current_frame()
        if not (frame and x.tape.is_open):
            return refuse(x, *args)
        if is_failing(frame) and not _obstacle(x.tape):
            return getattr(_value(x), name)(*args)
        if not (in_tests and type(x) is Recorded and x.size == 1 and is_checking(frame)):
            return refuse(x, *args)
        if reason := _obstacle(x.tape):
            raise x.tape.refusal(reason)
        return getattr(_value(x), name)(*args)

    return method


METHODS = {
    **{name: _reading(name, True) for name in ("__bool__", "__float__", "__int__", "item")},
    **{
        name: _reading(name, False)
        for name in ("__format__", "__str__", "__repr__", "__round__", "__index__", "tolist")
    },
}


def give_values(tape: Tape, error: Exception) -> None:
    """For an error such as `ValueError("too small", x.min())`."""
    own = [isinstance(arg, Symbolic) and arg.tape is tape for arg in error.args]
    if any(own) and not _obstacle(tape):
        error.args = tuple(
            _value(x) if is_own else x for x, is_own in zip(error.args, own, strict=True)
        )
