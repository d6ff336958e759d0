"""The two points at which an operation's class can register a chunk rule.

An elementwise operation needs no rule. Neither does one that reduces only along axes that lie in
one chunk.
"""

from functools import singledispatch
from typing import Any

import numpy as np

from fastops._dispatch.operands import is_lazy
from fastops._dispatch.operation import Operation
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError


@singledispatch
def before_checks(operation: Operation, request: Request) -> Any:
    """The lazy results of a call that is split into other calls, which check themselves.

    None means that the call is checked as a whole, which is the usual way.
    """
    return None


@singledispatch
def across_chunks(operation: Operation, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    """The lazy results, of these dtypes, of a valid call whose chunks depend on each other."""
    raise FastopsTypeError("this takes no dask array; compute the array, or use its map_blocks")


def refuse_lazy(**given: Any) -> None:
    for name, operand in given.items():
        if is_lazy(operand):
            raise FastopsTypeError(
                f"{name} is checked at once, so it takes no dask array; compute it"
            )
