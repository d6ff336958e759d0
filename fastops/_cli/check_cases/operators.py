"""A case for each row of the operator table."""

from collections.abc import Iterator

import numpy as np

import fastops
from fastops._cli.check_cases.cases import Batch, Case, case, sample
from fastops._lowering.math.powers import SHORT_EXPONENTS
from fastops._ops.operator_table import OPERATORS, Operator

# These operators compute in float64 whatever their type, so only float64 is checked.
_IN_FLOAT64 = ("gamma", "gammaln", "digamma", "poch", "binom", "zeta", "hurwitz_zeta")


def _row_cases(row: Operator, dtype: str) -> Batch:
    """An operator's cases on the first operands that it accepts, with and without `saturate`."""
    a, b = sample(dtype), sample(dtype, second=True)
    for operands in [(a, b, b, a, a), (a, sample("int8")), (a, -1)]:
        args = operands[: row.operation.arity]
        cases = [Case(row.function, args, options) for options in ({}, {"saturate": True})]
        if row.function is fastops.nan_to_num:  # its other operands are keywords
            cases = [Case(row.function, (a,), {})]
        if valid := [
            x for x in cases if fastops.validate(x.function, *x.args, **x.options, backend="cpu")
        ]:
            return valid
    return []


def _rows(dtype: str, transcendental: bool, *more: Case) -> Iterator[Batch]:
    """The cases of the operator table in one type, and some `more`."""
    rows = [row for name, row in OPERATORS.items() if name not in _IN_FLOAT64]
    rows = [row for row in rows if row.transcendental == transcendental]
    cases = [case for row in rows if row.results == 1 for case in _row_cases(row, dtype)]
    cases += more
    size = 16 if transcendental else 45  # a kernel's arrays are limited, and long ones build slowly
    yield from (cases[start : start + size] for start in range(0, len(cases), size))
    yield from filter(None, (_row_cases(row, dtype) for row in rows if row.results > 1))


def operators() -> Iterator[Batch]:
    for dtype in ("float32", "float64", "bfloat16", "float16"):
        yield from _rows(dtype, False)
    for dtype in ("uint8", "int16", "int32", "int64", "uint64"):
        yield from _rows(dtype, False, case("floor_divide", sample(dtype), 7))


def transcendentals() -> Iterator[Batch]:
    for dtype in ("float32", "float64"):
        x = sample(dtype)
        exponents = np.resize(np.array(list(SHORT_EXPONENTS), dtype), x.size)
        yield from _rows(dtype, True, case("power", x, exponents))
    yield [x for name in _IN_FLOAT64 for x in _row_cases(OPERATORS[name], "float64")]
    # Narrower types are computed in float32, so only the functions that models use are checked.
    names = ("exp", "log", "rsqrt", "tanh", "erf", "sigmoid", "silu", "gelu")
    for dtype in ("bfloat16", "float16"):
        yield [case(name, sample(dtype)) for name in names]
