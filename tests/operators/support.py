"""The error bounds of the transcendental functions, and inputs to measure them on."""

import numpy as np

import fastops
from tools import references

# In ulp: a little over the worst errors in docs/accuracy.md.
BOUNDS = {
    "exp": 1,
    "log": 1,
    "tanh": 1.5,
    "erf": 1.5,
    "sigmoid": 2.5,
    "silu": 3,
    "gelu": 3.5,
    "rsqrt": 1.5,
    "sin": 1.5,
    "cos": 1.5,
    "power": 1,
    **dict.fromkeys(["exp2", "log1p", "cbrt", "arctan"], 1),
    **dict.fromkeys(["expm1", "log2", "log10", "tan", "arcsin", "arccos", "cosh"], 1.3),
    "sinh": 1.4,
    **dict.fromkeys(["arcsinh", "arccosh", "arctanh", "hypot", "logaddexp"], 1.3),
    **dict.fromkeys(["arctan2", "logaddexp2"], 1.7),
    "erfc": 3.6,
}


BINARY = [name for name in BOUNDS if references.REFERENCES[name].domain == "pairs"]


def operands(name, x, y):
    return (x, y) if name in BINARY else (x,)


@fastops.fuse
def _all_functions(x, y):
    return tuple(getattr(fastops, name)(*operands(name, x, y)) for name in BOUNDS)


def evaluate(x, y=None, backend="cpu"):
    """Every function's results by name, from one kernel. `y` is the second operand."""
    results = _all_functions(x, np.ones_like(x) if y is None else y, backend=backend)
    return dict(zip(BOUNDS, results, strict=True))
