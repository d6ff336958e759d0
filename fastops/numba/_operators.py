"""Every row of the operator table, on numbers inside numba."""

import inspect
from functools import partial
from typing import Any

from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operation import Options
from fastops._errors import FastopsTypeError
from fastops._ops.operator_table import OPERATORS
from fastops._ops.take import TAKE
from fastops.numba._formats import constant_of
from fastops.numba._functions import provide

_ONLY_FOR_ARRAYS = {"out": None, "where": True, "order": "K", "backend": None}


def _resolve(operation: Elementwise, given: dict[str, Any]) -> tuple[Elementwise, Options]:
    for name, default in _ONLY_FOR_ARRAYS.items():
        if constant_of(name, given.get(name, default)) != default:
            raise FastopsTypeError(f"inside numba this takes numbers, and so no {name}")
    dtype = constant_of("dtype", given.get("dtype"))
    return operation, (dtype, constant_of("saturate", given.get("saturate", False)), "K")


for _row in OPERATORS.values():
    if _row.operation is not TAKE:  # numba indexes tables itself
        _operands = list(inspect.signature(_row.function).parameters)[: _row.operation.arity]
        provide(_row.function, _operands, partial(_resolve, _row.operation))
