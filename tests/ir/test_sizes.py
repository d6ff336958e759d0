"""Recorded formulas give what the integer code would, for all operands that pass the guards."""

import operator
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastops._backends.cpu.formulas import encode
from fastops._backends.cpu.runtime.loader import built_in, load
from fastops._ir.sizes import Formulas, at_least, at_most, ceil_div, size_class

# Each step as the product spells it, and on plain integers.
STEPS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, min, max)),
    (at_most, min),
    (at_least, max),
    (lambda a, b: ceil_div(a, abs(b) + 1), lambda a, b: -(-a // (abs(b) + 1))),
    (lambda a, b: size_class(abs(a), 3), lambda a, b: abs(a).bit_length() // 3),
    *(
        (f, f)
        for f in (
            lambda a, b: a // b if b else 7,
            lambda a, b: a % b if b != 0 else a,
            lambda a, b: a + 1 if a == b else b,
            lambda a, b: a if a <= b else -a,
            lambda a, b: b * 4 if a >= b else a >> 2,
            lambda a, b: (a * 6) // 3 + (b * 8) % 4,
            lambda a, b: abs(a).bit_length(),
            lambda a, b: len({a, b}) + (a & 3),
        )
    ),
]
LENGTHS = st.sampled_from([0, 1, 2, 3, 4, 7, 8, 9, 63, 64, 65, 1000, 2**21, 2**31 + 1, 2**40])
PLACES = st.integers(0, 30)


def compute(steps, inputs, side):
    numbers = [*inputs, 1, 4, 64, -3]
    for step, a, b in steps:
        numbers.append(step[side](numbers[-1 - a % len(numbers)], numbers[b % len(numbers)]))
    return [at_most(at_least(x, -(2**61)), 2**61) for x in numbers]


def operands(lengths):
    return [np.broadcast_to(np.uint8(0), (n,)) for n in lengths]


def in_machine_code(formulas):
    return built_in(load().measure, encode(formulas))


@pytest.mark.parametrize("evaluator", [Formulas.in_python, in_machine_code])
def test_formulas_equal_the_code_wherever_the_guards_pass(evaluator):
    served = []

    @settings(max_examples=300)
    @given(
        st.lists(st.tuples(st.sampled_from(STEPS), PLACES, PLACES), max_size=6),
        st.lists(st.tuples(LENGTHS, LENGTHS), min_size=8, max_size=8),
    )
    def check(steps, calls):
        formulas = Formulas()
        inputs = [formulas.input(i, "shape", 0, n) for i, n in enumerate(calls[0])]
        count = len(numbers := compute(steps, inputs, 0))
        assert formulas.place(numbers) == 0
        measure = evaluator(formulas)
        assert measure(*operands(calls[0])) is not None
        for lengths in calls:
            if (sizes := measure(*operands(lengths))) is not None:
                assert [*struct.unpack_from(f"{count}q", sizes)] == compute(steps, lengths, 1)
            served.append(sizes is not None and lengths != calls[0])

    check()
    assert 0.1 < np.mean(served) < 0.9


def test_a_length_that_outlives_its_recording_cannot_be_misread():
    formulas = Formulas()
    length = formulas.input(0, "shape", 0, 5)
    formulas.close()
    with pytest.raises(TypeError, match="many shapes"):
        length + 1
