"""Subroutines: a long expansion that a program uses many times is lowered and compiled once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from fastops._ir.program import Port, Program, read
from fastops._ir.values import Lane, Value

_MIN_INSTRUCTIONS = 16  # A call costs about as much as this many instructions.


@lru_cache(256)
def _subroutine(function: Callable[..., Any], lanes: tuple[Lane, ...]) -> Program | None:
    result = function(*(read(Port(lane), i) for i, lane in enumerate(lanes)))
    if not isinstance(result, Value):
        return None
    program = Program("subroutine", [(result.loose, Port(result.lane))])
    length = sum(1 for _ in program.listing(frozenset()).walk())
    return program if length >= _MIN_INSTRUCTIONS else None


def call(function: Callable[..., Any], *args: Value) -> Any:
    """`function(*args)`, except that a NaN may differ. `function` must read only its arguments."""
    program = _subroutine(function, tuple(arg.lane for arg in args))
    if program is None:
        return function(*args)
    return Value("call", program.ports[-1].lane, tuple(args[i] for i in program.sources), program)
