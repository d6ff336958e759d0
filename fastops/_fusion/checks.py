"""The values that a fused function may see: those that it checks, and those in its errors.

Each is computed when it is asked for, by a kernel of its own. So a check that fails raises the
function's own error, before anything is written.
"""

from collections.abc import Callable
from typing import Any

from fastops._dispatch import operands
from fastops._dispatch.dispatcher import Intercept
from fastops._fusion.control_flow import is_checking, is_failing
from fastops._fusion.graph import is_random
from fastops._fusion.recorded import Recorded, Symbolic
from fastops._fusion.running import run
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


def _value(x: Recorded) -> Any:
    found = run(x.tape, x, None, x.tape.backend)
    if operands.is_lazy(found) and x.size != 1:
        return found  # too large, perhaps, to compute for a message
    array = to_host(found.compute() if operands.is_lazy(found) else found)
    return array[()] if x.is_scalar() else array


def _truth(x: Recorded) -> bool:
    frame = current_frame()
    if not (frame and x.size == 1 and (is_checking(frame) or is_failing(frame))):
        return Symbolic.__bool__(x)
    if reason := _obstacle(x.tape):
        raise x.tape.refusal(reason)
    return bool(_value(x))


def _shown_in_errors(name: str) -> Callable[..., Any]:
    without_values = getattr(Recorded, name)

    def method(x: Recorded, *args: Any) -> Any:
        frame = current_frame()
        if frame and x.tape.is_open and is_failing(frame) and not _obstacle(x.tape):
            return getattr(_value(x), name)(*args)
        return without_values(x, *args)

    return method


_SHOWING = ("__format__", "__str__", "__repr__", "__float__", "__int__", "item")
METHODS = {"__bool__": _truth} | {name: _shown_in_errors(name) for name in _SHOWING}
