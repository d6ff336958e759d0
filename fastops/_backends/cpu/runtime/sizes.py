"""Evaluates a launch's formulas on the arrays of a call. `cpu.formulas` writes the record."""

from fastops._backends.cpu.runtime import abi
from fastops._backends.cpu.runtime import records as r
from fastops._backends.cpu.runtime.intrinsics import copy_bytes, product_overflows, read_int, words
from fastops._backends.cpu.runtime.objects import content, data, decref, incref, new_bytes
from fastops._backends.cpu.runtime.translator import compiled


@compiled
def _apply(op: int, a: int, b: int) -> int:
    if op == r.MULTIPLY:
        # A product that would overflow becomes a number that no guard admits.
        return 1 << 62 if product_overflows(a, b) else a * b
    if op == r.ADD:
        return a + b
    if op == r.SUBTRACT:
        return a - b
    if op == r.SHIFT:
        return a >> b
    if op == r.MASK:
        return a & b
    if op == r.LEAST:
        return min(a, b)
    if op == r.MOST:
        return max(a, b)
    return a // b if op == r.DIVIDE else a % b


@compiled
def _evaluate(at: int, operands: int, count: int, into: int) -> bool:
    formulas, memory = words(at), words(into)
    copy_bytes(into, at + 8 * r.FORMULAS_HEADER, 8 * formulas[r.FORMULAS_WORDS])
    first = at + 8 * (r.FORMULAS_HEADER + formulas[r.FORMULAS_WORDS])
    for i in range(formulas[r.FORMULAS_STEPS]):
        step = words(first + 8 * r.STEP_FIELDS * i)
        op, a, b = step[r.STEP_OP], step[r.STEP_A], step[r.STEP_B]
        if op <= r.STRIDE:
            if a >= count:
                return False
            operand = words(operands)[a]
            array = words(operand)
            if array[abi.TYPE] != formulas[r.FORMULAS_ARRAY_TYPE]:
                return False
            if b >= read_int(operand + 8 * abi.NDIM):
                return False
            value = words(array[abi.SHAPE if op == r.LENGTH else abi.STRIDES])[b]
        else:
            value = _apply(op, memory[a], memory[b])
        if value < step[r.STEP_LOW] or value > step[r.STEP_HIGH]:
            return False
        memory[step[r.STEP_TARGET]] = value
    return True


@compiled
def sizes_or(at: int, operands: int, count: int, otherwise: int) -> int:
    """A new reference to the operands' `Sizes`, or to `otherwise` if a guard fails."""
    sizes: int = new_bytes(0, 8 * words(at)[r.FORMULAS_WORDS])
    if not sizes or _evaluate(at, operands, count, content(sizes)):
        return sizes
    decref(sizes)
    incref(otherwise)
    return otherwise


@compiled
def measure(record: int, operands: int, count: int) -> int:
    """A METH_FASTCALL function whose `self` has the address of None, and then the formulas."""
    return sizes_or(data(record) + 8, operands, count, words(data(record))[0])
