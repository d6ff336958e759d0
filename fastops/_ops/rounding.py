"""The `rounding` and `seed` options, and the noise of stochastic rounding."""

import hashlib
import os
from typing import Any, get_args

import numpy as np

from fastops._dispatch.schedule import Arguments
from fastops._errors import FastopsTypeError
from fastops._ir.values import U64
from fastops._lowering.rounding import Mode, Rounding, random_bits
from fastops._settings import one_of
from fastops._trace.trace import Scalar, Traced, stream


def noise_key(seed: int | None) -> int:
    """The 64-bit key of stochastic rounding's noise. Without a seed, each call has a new one."""
    if seed is None:
        return int.from_bytes(os.urandom(8))
    text = f"{seed:x}{stream.get()}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def rounding_of(mode: Any, default: Rounding, x: Traced, seed: Scalar | None) -> Rounding:
    """The rounding for the elements of `x`. Noise depends on their index and the seed."""
    if mode is None:
        return default
    if one_of("rounding", mode, get_args(Mode)) != "stochastic":
        return Rounding(mode)

    def key(numbers: Arguments) -> int:
        return noise_key(None if seed is None else seed.get(numbers))

    return Rounding(mode, random_bits(x.index(), x.trace.host_bits(U64, key)))


def seed_operand(function: str, seed: Any) -> Any:
    """A seed is an operand, so that a new one compiles nothing."""
    if seed is None or (isinstance(seed, Scalar) and seed.kind is int):
        return seed
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise FastopsTypeError(f"{function}: seed must be a Python integer or None, not {seed!r}")
    return int(seed)
