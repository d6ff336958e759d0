"""The runtime's translator gives each function the meaning that Python gives it."""

import ctypes
import itertools

import numpy as np
import pytest

from fastops._backends.cpu import jit
from fastops._backends.cpu.runtime import sizes
from fastops._backends.cpu.runtime.records import MULTIPLY
from fastops._backends.cpu.runtime.translator import compiled, translate, unrolled
from fastops._ir.sizes import LIMIT

SMALL = range(-7, 8)
EDGES = [*SMALL, -(2**63), -(2**63) + 1, -(2**32), 2**31, 2**62, 2**63 - 1]
STEP = 3


def native(function):
    def write(prefix):
        return translate({prefix: function})

    (address,) = jit.compile_functions(write, [""], write("key"))
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + function.__code__.co_argcount))(address)


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


@compiled
def arithmetic(a, b):
    return ((a + b) * (a - b) | -a & b) + (a << (b & 63))


@compiled
def shift(a, b):
    return a >> (b & 63)


@compiled
def quotient(a, b):
    return a // b


@compiled
def remainder(a, b):
    return a % b


@compiled
def comparisons(a, b):
    ordered = (a < b) + 2 * (a <= b) + 4 * (a > b) + 8 * (a >= b)
    return ordered + 16 * (a == b) + 32 * (a != b) + 64 * (-2 < a <= b)


@compiled
def choices(a, b):
    logic = (a or b or 9) * 3 + (a and b) * 5 + (not a) + 2 * bool(b)
    return logic + 7 * min(a, b) + 11 * max(a, b) + (int(a) if b & 1 else 13)


@compiled
def assignments(a, b):
    """A docstring."""
    a, b = b, a - b
    c = d = a + 1
    e: int = c * d
    e -= b
    return e


@unrolled
def loops(a, b):
    total = 0
    for i in range(a, b, STEP):
        b -= 1  # which does not move the end
        if i & 1:
            continue
        for j in range(i):
            total += j + quotient(i, 2)
        i += 100  # nor does this move the count
    while a < b:
        a += 1
        if a == 3:
            return -total
        elif a == 4:
            continue
        else:
            total += a
    return total


@pytest.mark.parametrize(
    "function", [arithmetic, shift, quotient, remainder, comparisons, choices, assignments]
)
def test_expressions_are_pythons_and_wrap(function):
    run = native(function)
    for a, b in itertools.product(EDGES, repeat=2):
        divides_by_zero = b == 0 and function in (quotient, remainder)
        assert run(a, b) == (0 if divides_by_zero else wrapped(function(a, b))), (a, b)


def test_loops_are_pythons():
    run = native(loops)
    for a, b in itertools.product(range(-7, 20), repeat=2):
        assert run(a, b) == loops(a, b), (a, b)


@compiled
def count_call(memory, result):
    memory[0] += 1
    return result


@compiled
def effects(memory, a):
    memory[1] = a and count_call(memory, 5)
    memory[2] = a or count_call(memory, 6)
    memory[3] = count_call(memory, 7) if a else 8
    memory[count_call(memory, 4)] += 9
    memory[5], memory[6] = memory[6], memory[5]


@pytest.mark.parametrize("a", [0, 2])
def test_memory_is_touched_only_where_python_would(a):
    found, expected = np.arange(8, dtype=np.int64), list(range(8))
    native(effects)(found.ctypes.data, a)
    effects(expected, a)
    assert found.tolist() == expected


def test_a_product_of_sizes_that_overflows_passes_no_guard():
    run = native(sizes._apply)
    for a, b in itertools.product(EDGES, repeat=2):
        product = run(MULTIPLY, a, b)
        assert product == a * b or min(abs(product), abs(a * b)) > LIMIT


def a_float(a):
    return a * 0.5


def true_division(a):
    return a / 2


def counts_down(a):
    for i in range(a, 0, -1):
        a += i


def calls_python(a):
    return wrapped(a)


def raises(a):
    raise ValueError(a)


@pytest.mark.parametrize("function", [a_float, true_division, counts_down, calls_python, raises])
def test_other_python_is_refused(function):
    with pytest.raises(NotImplementedError, match=f"cannot compile .* in {function.__name__}"):
        translate({"entry": compiled(function)})
