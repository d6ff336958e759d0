"""Which format an operator computes in."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fastops._errors import FastopsTypeError
from fastops._formats.scalars import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    Format,
    format_of,
    smallest_integer,
)
from fastops._trace.trace import Scalar, Traced

Operand = Traced | Scalar


def _pair(a: Format, b: Format) -> Format:
    if a.holds(b) and a is not BOOL:
        return a
    if b.holds(a):
        return b
    if not (a.is_float or b.is_float):
        return smallest_integer(min(a.min, b.min), max(a.max, b.max)) or FLOAT64
    return FLOAT32 if FLOAT32.holds(a) and FLOAT32.holds(b) else FLOAT64


def promote_formats(formats: Sequence[Format]) -> Format:
    if all(format.in_numpy for format in formats):
        return format_of(np.result_type(*(format.dtype for format in formats)))
    return reduce(_pair, formats)


def promote(operands: Sequence[Operand]) -> Format:
    """NumPy 2's rule: a Python number counts only if it is of a higher kind than every array."""
    format = promote_formats([x.format for x in operands if isinstance(x, Traced)] or [BOOL])
    kinds = {x.kind for x in operands if isinstance(x, Scalar)}
    if float in kinds and not format.is_float:
        return FLOAT64
    return INT64 if kinds and format is BOOL else format


def promote_to_float(operands: Sequence[Operand]) -> Format:
    """The format for a function that NumPy has only for floats. Integers get the narrowest float
    that holds them, or float64.
    """
    promoted = promote(operands)
    arrays = [x.format for x in operands if isinstance(x, Traced)]
    if promoted.is_float:
        return promoted
    if promoted is not INT64 and all(format.bits <= 16 for format in arrays):
        return FLOAT16 if all(format.bits <= 8 for format in arrays) else FLOAT32
    return FLOAT64


def _rank(format: Format) -> int:
    return 3 if format.is_float else 0 if format is BOOL else 1 + format.signed


def check_same_kind(source: Operand, target: Format, what: str) -> None:
    """NumPy's same_kind rule: bool, unsigned, signed, float, and never backwards."""
    if isinstance(source, Scalar):
        name, rank = f"a Python {source.kind.__name__}", 3 if source.kind is float else 1
    else:
        name, rank = source.format.name, _rank(source.format)
    if rank > _rank(target):
        raise FastopsTypeError(
            f"cannot put {name} into {what} {target} under the same_kind rule; use cast, or"
            " saturate=True where the function has it"
        )
