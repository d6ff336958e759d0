"""fastops' casts, operators, reductions, quantization functions and `fuse`, for PyTorch.

Each has the name and the arguments that it has in `fastops`, and the same bits. It returns tensors
on its operands' device, has a gradient, and works under `torch.vmap` and
`torch.compile(fullgraph=True)`. Casts between floats and `fake_quantize` pass the gradient through.
"""

import builtins as _builtins
import sys as _sys
import typing as _typing

from fastops._formats.custom import FloatFormat as FloatFormat
from fastops.torch._functions import counterpart as _counterpart
from fastops.torch._functions import fuse as fuse

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Callable[..., _typing.Any]: ...

else:
    _COUNTERPARTS = {
        name: _counterpart(function, name)
        for name, function in vars(_sys.modules["fastops"]).items()
        if hasattr(function, "_dispatched")
    }
    # Names such as `sum` are left out, so that `import *` hides no built-in.
    __all__ = ["FloatFormat", "fuse", *(x for x in _COUNTERPARTS if not hasattr(_builtins, x))]
    globals().update(_COUNTERPARTS)
