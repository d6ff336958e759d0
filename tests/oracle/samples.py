"""Inputs at which casts and operators go wrong."""

import math
from functools import cache

import numpy as np

from tests.oracle import arrays
from tests.oracle.formats import BOOL, codes_of, format_of


def random_codes(dtype, shape, seed=0):
    """Every bit pattern is equally likely, NaNs of all kinds included."""
    fmt = format_of(dtype)
    return fmt.from_codes(np.random.default_rng(seed).integers(2**fmt.bits, size=shape, dtype="u8"))


@cache
def specials(fmt):
    """A few dozen values: the ends of the range, zeros, ties, shift counts, inf and NaN."""
    if fmt.bits <= 4:
        return fmt.every_value()
    if not fmt.is_float:
        root = math.isqrt(fmt.max)
        sizes = [0, 1, 2, 3, 7, 100, fmt.bits - 1, fmt.bits, fmt.bits + 1, 256, root, root + 1]
        sizes += [2 ** (fmt.bits // 2), fmt.max // 2, fmt.max // 2 + 1, fmt.max - 1, fmt.max]
        values = {fmt.min, *sizes, *(-size for size in sizes)}
        return fmt.array(sorted(value for value in values if fmt.has(value)))
    normal, whole = 2.0**fmt.min_exponent, 2.0**fmt.fraction_bits
    sizes = [0, fmt.tiny, 3 * fmt.tiny, normal - fmt.tiny, normal, 0.1, 0.5, 1, 1 + 1 / whole]
    sizes += [1.5, 2.5, 3, 7, 100, whole - 0.5, whole + 1, fmt.max / 2, fmt.max, np.inf, np.nan]
    sizes = np.array(sizes, np.float64)
    return fmt.from_codes(np.unique(codes_of(arrays.cast(np.r_[sizes, -sizes], fmt))))


def mixed(dtype, shape, seed=0):
    """A third each of special values, random bits, and numbers of everyday size."""
    fmt = format_of(dtype)
    rng = np.random.default_rng(seed)
    choices = [
        specials(fmt)[rng.integers(len(specials(fmt)), size=shape)],
        random_codes(fmt, shape, seed + 1),
        arrays.cast(rng.normal(0, 8, shape), fmt, saturate=True),
    ]
    return fmt.from_codes(np.choose(rng.integers(3, size=shape), [codes_of(c) for c in choices]))


def _grid(target):
    """Magnitudes of a format and the midpoints above them: all, or a sample in a wide one."""
    if target.is_float and target.bits <= 16:
        values = arrays.value_table(target)[: target.max_code + 1]
    elif target.is_float:
        # Both ends of each float32 binade, and random values between.
        ends = np.arange(255, dtype=np.uint32)[:, None] << 23 | np.uint32([0, 1, 2**23 - 1])
        values = np.r_[ends.ravel().view(np.float32), np.abs(random_codes(np.float32, 2000))]
        values = arrays.widen(values[np.isfinite(values)])
    else:
        small = np.arange(2 ** min(target.bits, 16) + 2.0)
        large = 2.0 ** np.arange(66)[:, None] + [-2, -1, 0, 1]
        values = np.abs(np.r_[small if target.bits <= 16 else small[:300], large.ravel()])
        return np.r_[values, values + 0.5]
    exponents = np.where(values > 0, np.frexp(values)[1] - 1, target.min_exponent)
    half = np.ldexp(0.5, np.maximum(exponents, target.min_exponent) - target.fraction_bits)
    return np.r_[values, values + half, values.max() + 2 * half.max(), half.min() / 2]


def _integer_edges(source):
    """Powers of two, and the ties of float32 and float64 beside them."""
    sizes = set()
    for top in range(source.bits + 1):
        sizes.add(2**top)
        for half in (2 ** (top - precision) for precision in (24, 53) if top >= precision):
            sizes |= {2**top + half, 2**top + 3 * half, 2 ** (top + 1) - half}
    return sizes


def cast_inputs(source, target):
    """Every code of a narrow source; from a wide one, the target's values and midpoints with
    their neighbours."""
    if source.bits <= 16:
        return source.every_value()
    grid = _grid(format_of("uint2") if target is BOOL else target)
    if source.is_float:
        centres = codes_of(arrays.cast(np.r_[grid, 0, np.inf], source))
        # Codes either side of 0 and inf are NaNs, with the least and the greatest payload.
        codes = np.r_[centres - 1, centres, centres + 1]
        edges = source.from_codes(np.r_[codes, codes ^ source.sign_bit])
    else:
        sizes = {int(size) for size in grid[grid < 2.0**source.bits]} | _integer_edges(source)
        centres = np.array([size % 2**source.bits for size in sorted(sizes)], source.code_dtype)
        codes = np.r_[centres - 1, centres, centres + 1]
        edges = source.from_codes(np.r_[codes, -codes])
    return np.concatenate([edges, specials(source), random_codes(source, 500)])


def operands(*formats):
    """Three flat arrays for an operator. The first two hold every pair of special values, or
    every pair of codes where those are few."""
    a, b = (fmt.every_value() if fmt.bits <= 8 else specials(fmt) for fmt in formats[:2])
    grids = np.repeat(a, len(b)), np.tile(b, len(a))
    a, b = (np.concatenate([x, mixed(x.dtype, 3001, 2 * seed)]) for seed, x in enumerate(grids))
    return a, b, mixed(formats[-1], len(a), 4)
