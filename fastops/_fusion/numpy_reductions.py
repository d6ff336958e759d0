"""NumPy's reductions on lazy arrays, as functions, as methods, and as `ufunc.reduce`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion.nodes import as_recorded
from fastops._fusion.steps import RULES, Gives, Rule, method
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._fusion.writes import into_same_shape
from fastops._ops import reductions

# What follows the array among the parameters of NumPy's functions and methods, in order.
_PARAMETERS = {
    **dict.fromkeys(["sum", "mean"], ("axis", "dtype", "out", "keepdims")),
    **dict.fromkeys(["var", "std"], ("axis", "dtype", "out", "ddof", "keepdims")),
    **dict.fromkeys(["max", "min", "any", "all", "argmax", "argmin"], ("axis", "out", "keepdims")),
}
_OF_UFUNCS = {
    np.add: "sum",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _reduction(name: str) -> Callable[..., Any]:
    function, parameters = getattr(reductions, name), _PARAMETERS[name]

    def reduce(tape: Tape, a: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        # NumPy's own code hands on a private marker for what its caller left out.
        given = {key: x for key, x in given.items() if x is not None and x is not np._NoValue}  # type: ignore[attr-defined]
        if given.get("where") is True:
            del given["where"]
        if "correction" in given:
            given["ddof"] = given.pop("correction")
        if len(args) > len(parameters) or not given.keys() <= set(parameters):
            raise Unrecordable(f"it fuses only with {', '.join(parameters)}")
        out = given.pop("out", None)
        x = as_recorded(tape, a)
        if out is not None and "dtype" in parameters and np.can_cast(x.dtype, out.dtype):
            given.setdefault("dtype", out.dtype)  # NumPy sums in the type of a wider `out`
        return into_same_shape(tape, out, function(x, **given))

    return reduce


def _ufunc_reduction(name: str) -> Callable[..., Any]:
    handler = _reduction(name)

    def reduce(
        tape: Tape,
        a: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        **kwargs: Any,
    ) -> Any:
        x: Any = as_recorded(tape, a)
        if name == "sum":
            kwargs["dtype"] = dtype
        elif dtype is not None:
            x = x.astype(dtype, copy=False)
        target = out[0] if type(out) is tuple else out
        return handler(tape, x, axis, out=target, keepdims=keepdims, **kwargs)

    return reduce


for _name in _PARAMETERS:
    RULES[getattr(np, _name)] = RULES[method(_name)] = Rule(_reduction(_name), Gives.POINTWISE)
RULES |= {np.amax: RULES[np.max], np.amin: RULES[np.min]}
RULES |= {ufunc.reduce: Rule(_ufunc_reduction(name)) for ufunc, name in _OF_UFUNCS.items()}
