"""SciPy's special functions on lazy arrays. Nothing here imports SciPy."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastops._fusion.nodes import as_lazy
from fastops._fusion.numpy_functions import enter_ufunc
from fastops._fusion.tape import Tape
from fastops._ops import operators as ops

_Function = Callable[..., Any]

_MODULE = "scipy.special._ufuncs"


def _times(logarithm: _Function) -> _Function:
    """`x * logarithm(y)`, but 0 where `x` is 0 and `y` is not NaN."""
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
    "ndtr": ops.ndtr,
    "gamma": ops.gamma,
    "gammaln": ops.gammaln,
    "psi": ops.digamma,
    "poch": ops.poch,
    "binom": ops.binom,
    "_riemann_zeta": ops.zeta,
    "_zeta": ops.hurwitz_zeta,
}


def enter_if_known(ufunc: np.ufunc) -> None:
    """Register a rule for `ufunc`, if it is one of the SciPy ufuncs in `_UFUNCS`."""
    name = ufunc.__name__
    # The private module is searched because `scipy.special.zeta` is a Python function that wraps
    # the ufuncs `_riemann_zeta` and `_zeta`.
    if name not in _UFUNCS or ufunc is not getattr(sys.modules.get(_MODULE), name, None):
        return

    def widened(tape: Tape, *args: Any, dtype: Any = None) -> Any:
        """Cast the operands to float32 or float64, whichever this release of SciPy would use."""
        given = [as_lazy(tape, x) for x in args]
        kinds = [
            type(x) if type(x) in (int, float) else y.dtype
            for x, y in zip(args, given, strict=True)
        ]
        dtype = ufunc.resolve_dtypes((*kinds, None), signature=(*[None] * len(args), dtype))[-1]
        return _UFUNCS[name](*(x.astype(dtype, copy=False) for x in given))

    enter_ufunc(ufunc, widened)
