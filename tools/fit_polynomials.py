"""Fit the transcendental functions' polynomials, and write their table of constants.

    pip install '.[tools]'
    python -m tools.fit_polynomials            # all of them
    python -m tools.fit_polynomials exp tanh   # these, and keep the rest

Each fit minimises the largest weighted error on a grid. Coefficients are rounded to their type one
at a time, lowest power first, and the rest are fitted again to make up for it.
"""

import runpy
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

TABLE = Path(__file__).parent.parent / "fastops/_lowering/math/coefficients.py"
GRID = 400
mp.mp.prec = 200


def rounded(x, digits):
    with mp.workprec(digits):
        return float(+x)


def split(x, *digits):
    """Floats of these widths that add up to nearly `x`."""
    parts = []
    for width in digits:
        parts.append(rounded(x - mp.fsum(parts), width))
    return tuple(parts)


def orthonormalise(columns):
    """Gram-Schmidt. Also gives, for each column, the length of what was new in it."""
    basis, lengths = [], []
    for column in columns:
        for unit in basis:
            column = column - unit * mp.fdot(unit, column)
        lengths.append(mp.norm(column))
        basis.append(column / lengths[-1])
    return basis, lengths


def last_of_minimax(basis, target):
    """The last basis vector's share in the combination that strays least from `target`."""
    shares = [mp.fdot(unit, target) for unit in basis]
    # What least squares leaves is small, so float64 is enough for the linear program.
    rest = target - sum(unit * share for unit, share in zip(basis, shares, strict=True))
    size = max(map(abs, rest))
    rest, matrix = (rest / size).astype(float), np.array(basis, float).T
    slack = -np.ones((len(rest), 1))
    solution = linprog(
        [0] * len(basis) + [1],
        np.block([[matrix, slack], [-matrix, slack]]),
        np.concatenate([rest, -rest]),
        bounds=(None, None),
    )
    return shares[-1] + size * solution.x[-2]


def fit(name, digits, terms, low, high, sample):
    """`sample(x)` gives the polynomial's argument, its ideal value, and the weight of an error."""
    grid = [low + (high - low) * mp.sinpi((i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    argument, value, weight = np.array([sample(x) for x in grid], object).T
    columns = [weight * argument**power for power in reversed(range(terms))]
    basis, lengths = orthonormalise(columns)
    target, coefficients = weight * value, []
    while basis:
        coefficients.append(rounded(last_of_minimax(basis, target) / lengths.pop(), digits))
        target = target - columns.pop() * coefficients[-1]
        basis.pop()
    print(
        f"{name}: {terms} terms, error {float(max(map(abs, target))) * 2**digits:.3f} / 2^{digits}"
    )
    return tuple(coefficients)


def exp(r):
    return r, (mp.expm1(r) - r) / r**2, r**2 / mp.exp(r)


def exp2(r):
    return r, (2**r - 1) / r, r / 2**r


def expm1(r):
    return r, (mp.expm1(r) - r) / r**2, r**2 / mp.expm1(r)


def odd(function):
    """For an expansion of the form x + x^3 P(x^2)."""
    return lambda x: (x**2, (function(x) - x) / x**3, x**3 / function(x))


def even(function):
    """For an expansion of the form 1 + x^2 P(x^2)."""
    return lambda x: (x**2, (function(x) - 1) / x**2, x**2 / function(x))


def log(s):
    return s**2, 2 * (mp.atanh(s) - s) / s**3, s**3 / (2 * mp.atanh(s))


def long_log(digits):
    def sample(s):
        # `power` multiplies the logarithm's relative error by up to the whole exponent range.
        reach = 88 if digits == 24 else 709
        _, value, weight = log(s)
        return s**2, (value - mp.mpf(2) / 3) / s**2, weight * s**2 * reach

    return sample


def erf(x):
    return x**2, mp.erf(x) / x - 1, x / mp.erf(x)


def erfc(x):
    return x - 1, mp.log(mp.erfc(x)), mp.erfc(x) / mp.erf(x)


def erfcx(x):
    v, scaled = x / (x + 3), mp.erfc(x) * mp.exp(x**2) * (1 + 2 * x)
    return v - 0.5, (scaled - 1) / v, v / scaled


def gelu(centre):
    def sample(x):
        u = x / (x * 0.28125 + 0.875)
        return u - centre, mp.log(4 * x * mp.ncdf(-x) / u) + x**2 / 2, mp.mpf(1)

    return sample


def constants(digits, kept):
    def pick(single, double):
        return single if digits == 24 else double

    s = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
    fits = {
        "exp": (pick(5, 10), -0.3467, 0.3467, exp),
        "exp2": (pick(6, 11), -0.5, 0.5, exp2),
        "expm1": (pick(6, 11), -0.3467, 0.3467, expm1),
        "sinh": (pick(3, 5), 0, 0.3467, odd(mp.sinh)),
        "cosh": (pick(3, 5), 0, 0.3467, even(mp.cosh)),
        "tanh": (pick(5, 11), 0, 0.625, odd(mp.tanh)),
        "log": (pick(3, 7), 0, s, log),
        "log1p": (pick(3, 7), 0, 0.2, log),
        "long_log": (pick(3, 7), 0, s, long_log(digits)),
        "sin": (pick(3, 6), 0, pick(0.795, 0.786), odd(mp.sin)),
        "cos": (pick(4, 7), 0, pick(0.795, 0.786), even(mp.cos)),
        "tan": (pick(7, 14), 0, pick(0.795, 0.786), odd(mp.tan)),
        "arcsin": (pick(5, 12), 0, 0.5, odd(mp.asin)),
        "arctan": (pick(6, 13), 0, 0.55, odd(mp.atan)),
        "erf": (pick(7, 12), 0, 1, erf),
        "erfc": (pick(7, 18), 1, pick(4, 6), erfc),
        "erfcx": (pick(10, 22), 0, pick(10.3, 27.4), erfcx),
        "gelu": (pick(10, 25), 0, pick(14.5, 39), gelu(pick(0, 1))),
    }
    return {
        # The first part's product with any exponent is exact.
        "ln2": split(mp.ln2, pick(16, 42), digits),
        "log10_2": split(mp.log10(2), pick(16, 42), digits),
        "log2_e": split(1 / mp.ln2, digits, digits),
        "log10_e": split(1 / mp.ln10, digits, digits),
        "half_pi": split(mp.pi / 2, digits, digits, digits),
        "two_thirds": split(mp.mpf(2) / 3, digits, digits),
        **{name: kept.get(name) or fit(name, digits, *how) for name, how in fits.items()},
    }


def main():
    old, chosen, tables = runpy.run_path(TABLE), sys.argv[1:], {}
    for title, digits in {"FLOAT32": 24, "FLOAT64": 53}.items():
        kept = {name: x for name, x in old[title]._asdict().items() if name not in chosen}
        tables[title] = constants(digits, kept if chosen else {})
    lines = [
        '"""Written by tools/fit_polynomials.py. Polynomials start at their constant term."""',
        "",
        "from typing import NamedTuple",
        "",
        "",
        "class Coefficients(NamedTuple):",
        *(f"    {name}: tuple[float, ...]" for name in tables["FLOAT32"]),
        "",
    ]
    for title, table in tables.items():
        lines += ["", f"{title} = Coefficients("]
        for name, numbers in table.items():
            shortest = map(np.float32, numbers) if title == "FLOAT32" else numbers
            lines += [f"    {name}=(", *(f"        {x!s}," for x in shortest), "    ),"]
        lines.append(")")
    lines += ["", f"LOG_TWO_PI = {split(mp.log(2 * mp.pi), 53, 53)}"]
    lines += ["BERNOULLI = (  # B2, B4, B6, ..."]
    lines += [*(f"    {float(mp.bernoulli(2 * k))}," for k in range(1, 13)), ")"]
    with mp.workprec(1400):
        text = f"{int(mp.ldexp(2 / mp.pi, 1280)):x}"
    lines += ["", "TWO_OVER_PI_BITS = 1280", "TWO_OVER_PI = int("]
    lines += [f'    "{text[i : i + 80]}"' for i in range(0, len(text), 80)]
    lines[-1] += ","
    TABLE.write_text("\n".join([*lines, "    16,", ")", ""]))


if __name__ == "__main__":
    main()
