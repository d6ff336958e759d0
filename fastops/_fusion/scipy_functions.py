"""SciPy's special functions on arrays without values. Nothing here imports SciPy."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion.numpy_functions import as_symbolic, astype
from fastops._fusion.recorded import Symbolic
from fastops._ops import internal
from fastops._ops import operators as ops

_Function = Callable[..., Any]


def _times(logarithm: _Function) -> _Function:
    """`x * logarithm(y)`, but 0 where `x` is 0 and `y` is a number."""
    return lambda x, y: ops.where((x == 0) & ~ops.isnan(y), 0, x * logarithm(y))


_UFUNCS: dict[str, _Function] = {
    "expit": ops.sigmoid,
    "erf": ops.erf,
    "erfc": ops.erfc,
    "cbrt": ops.cbrt,
    "exp2": ops.exp2,
    "exp10": lambda x: ops.power(10.0, x),
    "expm1": ops.expm1,
    "log1p": ops.log1p,
    "xlogy": _times(ops.log),
    "xlog1py": _times(ops.log1p),
    **{name: internal.function_of(operation) for name, operation in internal.SPECIAL.items()},
}


def for_ufunc(ufunc: np.ufunc) -> _Function | None:
    name = ufunc.__name__
    if name not in _UFUNCS:
        return None
    # Not `scipy.special` itself, where `zeta` is a Python function over two of these.
    if ufunc is not getattr(sys.modules.get("scipy.special._ufuncs"), name, None):
        return None

    def widened(*args: Any, dtype: Any = None) -> Any:
        """They come in float32 and float64. Which one a type takes depends on the release."""
        tape = next(x.tape for x in args if isinstance(x, Symbolic))
        given = [as_symbolic(tape, x) for x in args]
        kinds = [
            type(x) if type(x) in (int, float) else y.dtype
            for x, y in zip(args, given, strict=True)
        ]
        dtype = ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * len(args), dtype))[-1]
        return _UFUNCS[name](*(astype(x, dtype, copy=False) for x in given))

    return widened
