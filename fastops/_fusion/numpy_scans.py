"""NumPy's scans on lazy arrays, as functions, as methods, and as `ufunc.accumulate`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion.nodes import as_recorded
from fastops._fusion.steps import RULES, Rule, method
from fastops._fusion.tape import Tape
from fastops._fusion.writes import into_same_shape
from fastops._ops import scans

_OF_UFUNCS = {np.add: "cumsum", np.multiply: "cumprod", np.maximum: "cummax", np.minimum: "cummin"}


def _scan(name: str) -> Callable[..., Any]:
    function = getattr(scans, name)

    def scan(tape: Tape, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        x: Any = as_recorded(tape, a)
        if axis is None:  # the graph's reshape is a view wherever the layout allows
            x, axis = np.reshape(x, -1), 0
        if dtype is None and out is not None and np.can_cast(x.dtype, out.dtype):
            dtype = out.dtype  # NumPy accumulates in the type of a wider `out`
        if name in ("cummax", "cummin"):
            return into_same_shape(
                tape, out, function(x if dtype is None else x.astype(dtype), axis)
            )
        return into_same_shape(tape, out, function(x, axis, dtype=dtype))

    return scan


def _accumulation(name: str) -> Callable[..., Any]:
    handler = _scan(name)

    def accumulate(
        tape: Tape, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        return handler(tape, array, axis, dtype, out[0] if type(out) is tuple else out)

    return accumulate


def _cumulative(name: str, identity: int) -> Callable[..., Any]:
    handler = _scan(name)

    def cumulative(
        tape: Tape,
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        if not include_initial:
            return handler(tape, x, axis, dtype, out)
        found, axis = handler(tape, x, axis, dtype), axis or 0
        shape = list(found.shape)
        shape[axis] = 1
        first = np.broadcast_to(as_recorded(tape, found.dtype.type(identity)), shape)
        return into_same_shape(tape, out, np.concatenate([first, found], axis))

    return cumulative


for _name in ("cumsum", "cumprod", "nancumsum", "nancumprod"):
    RULES[getattr(np, _name)] = Rule(_scan(_name))
RULES |= {method("cumsum"): RULES[np.cumsum], method("cumprod"): RULES[np.cumprod]}
RULES |= {ufunc.accumulate: Rule(_accumulation(name)) for ufunc, name in _OF_UFUNCS.items()}
RULES[np.cumulative_sum] = Rule(_cumulative("cumsum", 0))
RULES[np.cumulative_prod] = Rule(_cumulative("cumprod", 1))
