"""Random graphs give the same bits, NaNs included, fused and unfused on every back end."""

from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fastops
from tests.oracle import operators, samples
from tests.oracle.casts import ROUNDINGS
from tests.oracle.formats import FORMATS
from tests.support import assert_same_bits, broadcastable_to, layouts

NAMES = operators.EXACT + operators.APPROXIMATE + ["cast"] * 15
TYPES = FORMATS + [fmt for fmt in FORMATS if fmt.name in ("float32", "float16", "bfloat16")] * 6
NUMBERS = [0, 1, 2, -1, 0.5, -0.0, 0.1, 1e30, np.inf]


class Graph:
    """Steps of (function, operands, options). An operand is a place in the list of values,
    which starts with the arguments, or a constant in a tuple."""

    def __init__(self, random, arguments, length):
        self.steps = []
        # The unfused results, on the CPU.
        self.values = list(arguments)
        while len(self.steps) < length:
            step = self.random_step(random)
            function, operands, options = step
            if fastops.validate(function, *self.look_up(operands, self.values), **options):
                value = function(*self.look_up(operands, self.values), **options, backend="cpu")
                self.steps.append(step)
                self.values.append(value)

    @staticmethod
    def look_up(operands, values):
        return [x[0] if isinstance(x, tuple) else values[x] for x in operands]

    def random_step(self, random):
        name = random.choice(NAMES)
        arrays = [i for i, value in enumerate(self.values) if isinstance(value, np.ndarray)]
        operands, options = [random.choice(arrays[-4:] + arrays[:2])], {}
        if name == "cast":
            operands.append((random.choice(TYPES).dtype,))
            options = {"rounding": random.choice([None, "stochastic", *ROUNDINGS])}
            options["seed"] = 5 if options["rounding"] == "stochastic" else None
        else:
            for _ in range(operators.arity(name) - 1):
                place = random.randrange(len(self.values))
                operands.append((random.choice(NUMBERS),) if random.random() < 0.2 else place)
            random.shuffle(operands)
        if name in ["cast", *operators.SATURATING]:
            options["saturate"] = random.random() < 0.3
        return getattr(fastops, name), operands, options

    def __call__(self, *arguments):
        values = list(arguments)
        for function, operands, options in self.steps:
            values.append(function(*self.look_up(operands, values), **options))
        return tuple(values[len(arguments) :])

    def describe(self, place):
        function, operands, options = self.steps[place]
        operands = self.look_up(operands, self.values)
        return (
            operands,
            f"{function.__name__}{[getattr(x, 'dtype', x) for x in operands]} {options}",
        )


def check_graph(data, length):
    random = Random(f"{data.draw(st.integers(0, 2**32))} {length}")
    shape = data.draw(st.sampled_from([(7, 67), (403,), (5, 31, 3)]))
    arguments = []
    for seed, own in enumerate([shape, shape, data.draw(broadcastable_to(shape))]):
        x = samples.mixed(random.choice(TYPES), own, 2 * seed)
        arguments.append(data.draw(layouts(x.ndim)).place(x))
    arguments.append(random.choice(NUMBERS))

    graph = Graph(random, arguments, length)
    expected = graph.values[len(arguments) :]
    # A value that is also stored cannot be optimized away, so some are left out.
    kept = [place for place in range(length) if place >= length - 3 or random.random() < 0.5]
    fused = fastops.fuse(lambda *traced: tuple(map(graph(*traced).__getitem__, kept)))
    for where in ["cpu", "opencl"]:
        for place, result in zip(kept, fused(*arguments, backend=where), strict=True):
            operands, note = graph.describe(place)
            operands = [x for x in operands if not isinstance(x, np.dtype)]
            assert_same_bits(result, expected[place], *operands, note=f"{where}: {note}")


# Shrinking would compile thousands of kernels, and the failure names the step anyway.
UNSHRUNK = settings(phases=[Phase.generate])


@pytest.mark.opencl
@settings(UNSHRUNK, max_examples=4)
@given(data=st.data())
def test_both_back_ends_equal_the_unfused_steps(data):
    check_graph(data, 14)


@pytest.mark.full
@pytest.mark.opencl
@pytest.mark.parametrize("length", [10, 25])
@settings(UNSHRUNK, max_examples=60)
@given(data=st.data())
def test_many_graphs(data, length):
    check_graph(data, length)
