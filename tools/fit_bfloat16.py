"""Find the polynomials of fastops/_lowering/math/bfloat16.py, and print them.

    python -m tools.fit_bfloat16

Each input allows the polynomial any value that rounds to the same bfloat16 as the float32 function
does. A linear program keeps it as far inside those intervals as it can, and a random walk in the
last bits then mends the inputs that float32's own rounding pushes out.
"""

import numpy as np
from ml_dtypes import bfloat16
from scipy.optimize import linprog

import fastops
from fastops._lowering.math.bfloat16 import EXP2, GELU_LIMIT, SILU_LIMIT, TANH_LIMIT

EVERY = np.arange(2**16, dtype=np.uint16).view(bfloat16).astype(np.float32)


def horner(x, terms):
    """In float32, with fused multiply-adds."""
    total = np.float64(terms[-1])
    for term in terms[-2::-1]:
        total = np.float64(np.float32(total * x + np.float64(term)))
    return total


def exp2(y):
    return np.ldexp(horner(np.float32(y - np.rint(y)), EXP2), np.rint(y).astype(int))


def fit(name, limit, count, first, argument, dip_of, value_of, odd=False):
    """`dip_of(size, value)` is the dip for the polynomial's value, and `value_of` undoes that."""
    x = EVERY[(abs(EVERY) > 2**-12) & (abs(EVERY) <= limit)]
    if odd:  # Below zero, the dip is the whole magnitude of the function.
        x = x[x < 0]
    wanted = getattr(fastops, name)(x).astype(bfloat16)
    size, relu = np.float64(abs(x)), np.float64(np.maximum(x, 0))
    codes = abs(wanted).view(np.uint16).astype(int)
    beside = [np.uint16((codes + step).clip(0)).view(bfloat16) for step in (-1, 1)]
    dips = [abs(relu - (np.float64(abs(wanted)) + np.float64(y)) / 2) for y in beside]
    exact = abs(relu - np.float64(abs(wanted)))
    low, high = np.sort(dips, axis=0)
    low[exact == 0] = 0
    low, high = (value_of(size, dip.clip(1e-300)) - first for dip in (low, high))

    z = argument(size)
    reach = abs(z).max()
    powers = (z / reach)[:, None] ** np.arange(1, count + 1)
    noise = (abs(first) + np.minimum(abs(high), 200))[:, None] * 2.0**-24
    rows, bounds = np.block([[powers, noise], [-powers, noise]]), np.r_[high, -low]
    scale = np.r_[noise, noise] * 2**12
    near = abs(bounds) < 1e4
    solution = linprog(
        [0] * count + [-1], (rows / scale)[near], (bounds / scale[:, 0])[near], bounds=(None, None)
    )
    terms = np.float32(solution.x[:-1] / reach ** np.arange(1, count + 1))

    def misses(terms):
        result = np.float32(relu - dip_of(size, horner(z, [first, *terms])))
        return np.count_nonzero(result.astype(bfloat16) != wanted)

    random, left = np.random.default_rng(0), misses(terms)
    for _ in range(3000):
        if not left:
            break
        tried = (terms.view(np.int32) + random.integers(-3, 4, count, np.int32)).view(np.float32)
        if (missed := misses(tried)) <= left:
            terms, left = tried, missed
    shown = ", ".join(map(str, [first, *terms]))
    print(f"{name}: margin {solution.x[-1]:.2f}, {left} misses: ({shown})")


def rounded(x):
    """To float32's precision, whatever the exponent."""
    return np.float64(np.float32(x * 2.0**32)) / 2**32


def decay(size):
    return exp2(size * np.float64(np.float32(-np.log2(np.e))))


def exponent(size, dip):
    """What `exp2`, with its own error, takes to give this dip."""
    ideal = np.log2(dip / size)
    return 2 * ideal - np.log2(exp2(ideal))


def main():
    fit("gelu", GELU_LIMIT, 8, -1, lambda a: a, lambda a, p: rounded(a * exp2(p)), exponent)
    fit(
        "silu",
        SILU_LIMIT,
        6,
        0.5,
        lambda a: rounded(decay(a) - 1),
        lambda a, q: rounded(rounded(a * q) * decay(a)),
        lambda a, dip: dip / (a * decay(a)),
    )
    fit(
        "tanh",
        TANH_LIMIT,
        8,
        1,
        lambda a: a,
        lambda a, q: rounded(a * q),
        lambda a, dip: dip / a,
        odd=True,
    )


if __name__ == "__main__":
    main()
