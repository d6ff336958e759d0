"""Writes a launch's formulas as the record that `runtime.sizes` evaluates."""

from typing import Any

import numpy as np

from fastops._backends.cpu.runtime import records as r
from fastops._ir.sizes import Formulas, Size

_INPUTS = {"shape": r.LENGTH, "strides": r.STRIDE}
_OPERATORS = {
    "+": r.ADD,
    "-": r.SUBTRACT,
    "*": r.MULTIPLY,
    "//": r.DIVIDE,
    "%": r.MODULO,
    "min": r.LEAST,
    "max": r.MOST,
}


def encode(formulas: Formulas) -> np.ndarray[Any, Any]:
    """Close the formulas. The record starts with the address of None, for `sizes.measure`."""
    needed = formulas.close()
    memory = [0 if isinstance(x, Size) else x for x in formulas.exported]
    # An exported formula is computed straight into its first place among the exports.
    exported = [(x.number, i) for i, x in enumerate(formulas.exported) if isinstance(x, Size)]
    places = dict(reversed(exported))

    def place(x: Any) -> int:
        if isinstance(x, Size):
            return places[x.number]
        memory.append(x)
        return len(memory) - 1

    steps = []
    for size in needed:
        if size.op in _INPUTS:
            op, a, b = _INPUTS[size.op], size.a, size.b
        elif size.op in ("//", "%") and type(size.b) is int and size.b.bit_count() == 1:
            # A division takes as long as ten other steps.
            op, by = (r.SHIFT, size.b.bit_length() - 1) if size.op == "//" else (r.MASK, size.b - 1)
            a, b = place(size.a), place(by)
        else:
            op, a, b = _OPERATORS[size.op], place(size.a), place(size.b)
        if size.number not in places:
            places[size.number] = place(0)
        steps.append((op, places[size.number], a, b, size.low, size.high))
    whole = np.iinfo(np.int64)
    steps += [
        (r.ADD, i, places[number], place(0), whole.min, whole.max)
        for number, i in exported
        if i != places[number]
    ]
    header = [id(None), len(memory), len(steps), id(np.ndarray)]
    return np.array([*header, *memory, *(field for step in steps for field in step)], np.int64)
