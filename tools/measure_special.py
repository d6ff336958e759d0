"""Measure the worst errors of SciPy's special functions when fused, for docs/accuracy.md.

python -m tools.measure_special [--samples N] [NAME ...]
"""

import argparse
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special

import fastops


class Reference(NamedTuple):
    function: Callable
    true: Callable
    ranges: list  # each has, for each operand, a function from a generator and a count to values
    least: float = 2.0**-1022  # an ulp counts as no less than that of this


def between(low, high):
    return lambda random, count: random.uniform(low, high, count)


def binades(low, high, sign=1, centre=0):
    return lambda random, count: centre + sign * 2 ** random.uniform(low, high, count)


def whole(low, high):
    return lambda random, count: random.integers(low, high, count).astype(float)


def near_poles(random, count):
    return whole(-170, 0)(random, count) + random.choice([-1, 1]) * binades(-40, -1)(random, count)


def _hurwitz(s, q):
    """mpmath's own function stops summing at an absolute error, so this scales the sum first."""
    skipped = max(math.ceil(2 * s + 60 - q), 0)
    start = q + skipped
    tail = start / (s - 1) + mp.mpf(0.5)
    for k in range(1, 30):
        tail += (
            mp.bernoulli(2 * k) / mp.factorial(2 * k) * mp.rf(s, 2 * k - 1) / start ** (2 * k - 1)
        )
    return mp.fsum((q + k) ** -s for k in range(skipped)) + tail * start**-s


_ONE_OPERAND = [
    [x] for x in (between(0, 12), between(0, 172), between(-12, 0), between(-185, 0), near_poles)
] + [[binades(-1000, 0)], [binades(-1000, 0, -1)]]
_FAR = [[binades(0, 1000)], [lambda *args: np.floor(binades(0, 40, -1)(*args)) + 0.375]]
REFERENCES = {
    "gamma": Reference(scipy.special.gamma, mp.gamma, _ONE_OPERAND),
    "gammaln": Reference(
        scipy.special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), _ONE_OPERAND + _FAR, 1
    ),
    "digamma": Reference(scipy.special.digamma, mp.digamma, _ONE_OPERAND + _FAR, 1),
    "poch": Reference(
        scipy.special.poch,
        mp.rf,
        [
            [between(0, 20), between(-20, 20)],
            [between(-200, 200), between(-100, 100)],
            [binades(0, 40), between(-20, 20)],
            [whole(1, 1000), whole(0, 80)],
        ],
    ),
    "binom": Reference(
        scipy.special.binom,
        mp.binomial,
        [
            [between(0, 20), between(-20, 20)],
            [between(-200, 200), between(-200, 200)],
            [binades(0, 40), between(0, 20)],
            [between(0, 10), binades(0, 40)],
            [whole(0, 1000), whole(0, 500)],
        ],
    ),
    "zeta": Reference(
        scipy.special.zeta,
        mp.zeta,
        [[x] for x in (between(-2, 3), between(0, 60), between(-260, 0), binades(-70, 0, -1))]
        + [[binades(-50, 0, centre=1)]],
    ),
    "hurwitz": Reference(
        scipy.special.zeta,
        _hurwitz,
        [
            [between(1, 10), between(0, 10)],
            [between(1, 100), between(0, 300)],
            [binades(-50, 2, centre=1), binades(-100, 200)],
            [lambda *args: 2 * whole(1, 6)(*args), between(-50, 0)],
        ],
    ),
}


def sample(name, count, seed=0):
    """An array for each operand, with as many values from each of the function's ranges."""
    random, ranges = np.random.default_rng(seed), REFERENCES[name].ranges
    parts = [[draw(random, count // len(ranges)) for draw in operands] for operands in ranges]
    return list(np.concatenate(parts, axis=1))


@mp.workprec(200)
def errors(name, results, *inputs):
    """In ulp. inf counts as the power of two after the largest number."""
    reference, top, found = REFERENCES[name], mp.ldexp(1, 1024), []
    for got, *given in zip(results.tolist(), *(x.tolist() for x in inputs), strict=True):
        true, got = (min(max(x, -top), top) for x in (reference.true(*map(mp.mpf, given)), got))
        exponent = min(mp.frexp(max(abs(true), reference.least))[1], 1024)
        found.append(float(mp.ldexp(abs(got - true), 53 - exponent)))
    return np.where(np.isnan(results), math.inf, found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=REFERENCES)
    parser.add_argument("--samples", type=int, default=2**14)
    arguments = parser.parse_args()
    for name in arguments.names:
        inputs = sample(name, arguments.samples)
        results = fastops.fuse(REFERENCES[name].function)(*inputs, backend="cpu")
        found = errors(name, results, *inputs)
        where = ", ".join(str(x[found.argmax()]) for x in inputs)
        print(f"{name}: {found.max():.2f} ulp at {where}", flush=True)


if __name__ == "__main__":
    main()
