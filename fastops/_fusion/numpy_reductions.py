"""NumPy's reductions on lazy arrays, as functions, as methods, and as `ufunc.reduce`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion.nodes import as_lazy, as_recorded, record
from fastops._fusion.selections import Selection
from fastops._fusion.steps import RULES, Gives, Rule, method
from fastops._fusion.tape import Tape
from fastops._fusion.views import Unrecordable
from fastops._fusion.writes import into_same_shape
from fastops._ops import reductions
from fastops._ops.reduction_rules import axes_of

_METHODS = ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin")
_FUNCTIONS = (
    *("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"),
    *("nanargmax", "nanargmin", "count_nonzero"),
)
_OF_UFUNCS = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.fmax: "nanmax",
    np.fmin: "nanmin",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _of_selection(tape: Tape, name: str, x: Selection, given: dict[str, Any]) -> Any:
    """Record a reduction of `whole[mask]` as a reduction of `whole` where the mask is true."""
    axes, covered = axes_of(given.pop("axis", None), x.ndim), x.mask.ndim
    if "arg" in name or given.keys() & {"where", "mean"}:
        raise Unrecordable("the positions within x[mask] depend on values")
    later = tuple(axis + covered - 1 for axis in axes if axis > 0)
    if 0 not in axes:
        return Selection(getattr(reductions, name)(x.whole, later, **given), x.mask)
    axis, mask = (*range(covered), *later), x.spread_mask()
    keepdims = given.pop("keepdims", False)
    whole: Any = x.whole
    if name == "count_nonzero":
        found = reductions.count_nonzero((whole != 0) & mask, axis)
    elif name in reductions.OF_SELECTIONS and "initial" not in given:
        tape.forbid(np.logical_not(reductions.any(x.mask)), "the mask selects no element")
        found = record(tape, reductions.OF_SELECTIONS[name], (axis, False), (whole, mask, None))
    else:
        found = getattr(reductions, name)(whole, axis, where=mask, **given)
    return np.expand_dims(found, axes) if keepdims else found


def _reduction(name: str) -> Callable[..., Any]:
    # A method has the parameters of NumPy's function, in their order.
    function, signature = getattr(reductions, name), inspect.signature(getattr(np, name))

    def reduce(tape: Tape, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs).arguments
        if bound.get("where", True) is None or bound.get("initial", 0) is None:
            raise Unrecordable("None is not the default of where or initial")
        # NumPy's own code hands on a private marker for what its caller left out.
        given = {key: x for key, x in bound.items() if x is not None and x is not np._NoValue}
        if given.get("where") is True:
            del given["where"]
        if "correction" in given:
            given["ddof"] = given.pop("correction")
        x, out = as_lazy(tape, given.pop("a")), given.pop("out", None)
        if out is not None and "dtype" in signature.parameters and np.can_cast(x.dtype, out.dtype):
            given.setdefault("dtype", out.dtype)  # NumPy sums in the type of a wider `out`
        if isinstance(x, Selection):
            return into_same_shape(tape, out, _of_selection(tape, name, x, given))
        x = as_recorded(tape, x)
        if name.startswith("nanarg") and x.dtype.kind not in "biu":
            tape.forbid(reductions.all(np.isnan(x), given.get("axis")), "a slice is all NaN")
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
        x = as_lazy(tape, a)
        if name in ("sum", "prod"):
            kwargs["dtype"] = dtype
        elif dtype is not None:
            x = x.astype(dtype, copy=False)
        target = out[0] if type(out) is tuple else out
        return handler(tape, x, axis, out=target, keepdims=keepdims, **kwargs)

    return reduce


for _name in (*_METHODS, *_FUNCTIONS):
    # NumPy's release decides whether a count over all axes is a Python integer.
    _gives = Gives.NEW if _name == "count_nonzero" else Gives.POINTWISE
    RULES[getattr(np, _name)] = Rule(_reduction(_name), _gives)
RULES |= {method(name): RULES[getattr(np, name)] for name in _METHODS}
RULES |= {np.amax: RULES[np.max], np.amin: RULES[np.min]}
RULES |= {ufunc.reduce: Rule(_ufunc_reduction(name)) for ufunc, name in _OF_UFUNCS.items()}
