"""The six roundings, for floats to whole numbers and for integers to fewer bits."""

from typing import Literal, NamedTuple

from fastops._ir.values import (
    F32,
    I32,
    U32,
    U64,
    Operand,
    Value,
    const,
    copy_sign,
    either,
    primitive,
    select,
)

Mode = Literal["nearest_even", "nearest_away", "toward_zero", "floor", "ceil", "stochastic"]


class Rounding(NamedTuple):
    mode: Mode
    noise: Value = const(0, U32)  # 32 random bits per element, for "stochastic"


NEAREST = Rounding("nearest_even")


def random_bits(index: Value, key: Value) -> Value:
    """32 random bits from an element's 64-bit index and a 64-bit key.

    Results are reproducible from a seed, so this hash is part of the contract. The multipliers
    are those of the public-domain mixer lowbias32.
    """

    def mix(x: Value) -> Value:
        x = (x ^ (x >> 16)) * 0x7FEB352D
        x = (x ^ (x >> 15)) * 0x846CA68B
        return x ^ (x >> 16)

    first = mix(index.to(U32) + key.to(U32))
    return mix(first ^ (index >> 32).to(U32) ^ (key >> 32).to(U32))


def rint(x: Value) -> Value:
    # Adding 2^23 (or 2^52) pushes the fraction out; anything larger is whole already.
    large = 2.0 ** (23 if x.lane == F32 else 52)
    size = abs(x.loose)
    portable = copy_sign(select(size < large, size + large - large, size), x.loose)
    return either("round", primitive("rint", x), portable)


def floor(x: Value) -> Value:
    near = rint(x)
    return either("round", primitive("floor", x), select(near > x, near - 1, near))


def ceil(x: Value) -> Value:
    return either("round", primitive("ceil", x), -floor(-x.loose))


def trunc(x: Value) -> Value:
    return either("round", primitive("trunc", x), copy_sign(floor(abs(x.loose)), x.loose))


def to_whole(x: Value, rounding: Rounding) -> Value:
    """Round a float to a whole number of the same type."""
    direct = {"nearest_even": rint, "toward_zero": trunc, "floor": floor, "ceil": ceil}
    if rounding.mode in direct:
        return direct[rounding.mode](x)
    size = abs(x.loose)
    whole = floor(size)
    if rounding.mode == "nearest_away":
        up = size - whole >= 0.5
    else:
        up = size - whole > (rounding.noise >> 8).view(I32).to(x.lane) * 2.0**-24
    return copy_sign(whole + up.to(x.lane), x.loose)


def increment(magnitude: Value, count: Operand, negative: Value, rounding: Rounding) -> Value:
    """What to add to `magnitude` so that dropping its low `count` bits rounds it."""
    dropped = (const(1, magnitude.lane) << count) - 1
    match rounding.mode:
        case "nearest_even":
            return (dropped >> 1) + ((magnitude >> count) & dropped & 1)
        case "nearest_away":
            return (dropped + 1) >> 1
        case "toward_zero":
            return const(0, magnitude.lane)
        case "floor":
            return select(negative, dropped, 0)
        case "ceil":
            return select(negative, 0, dropped)
        case "stochastic":
            noise = rounding.noise
            if magnitude.lane.bits == 64:
                # Any 32 adjacent bits of the doubled word are uniform.
                noise = (noise.to(U64) << 32) | noise.to(U64)
            return noise.view(magnitude.lane) & dropped


def goes_toward_zero(negative: Value, mode: Mode) -> Value | None:
    """A mask of the lanes whose magnitude `mode` never rounds up; None if there are none."""
    lanes = {"toward_zero": const(1, negative.lane), "floor": ~negative, "ceil": negative}
    return lanes.get(mode)
