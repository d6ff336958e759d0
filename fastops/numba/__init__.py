"""fastops' formats and operators on single numbers, inside `@numba.njit`.

`encode` and `decode` let a loop read and write float16, bfloat16, fp8 and every other format, as
arrays of their codes. Importing this module also makes fastops' operators, such as `fastops.exp`
and `fastops.add(a, b, saturate=True)`, work on numbers there. All give the bits that they give on
arrays, also under `fastmath`.
"""

from fastops.numba import _operators  # noqa: F401
from fastops.numba._codes import decode, encode

__all__ = ["decode", "encode"]
