"""True values of the transcendental functions, inputs to try them on, and errors in ulp."""

import math

import ml_dtypes
import mpmath as mp
import numpy as np
import torch


def _in_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


def _gated(gate):
    # The floor avoids -inf * 0; the product is -0 long before it.
    return _in_torch(lambda x: x.clamp(min=-1000) * gate(x))


# These are slow where float64 underflows, so arguments stop where float32 has reached its limit.
IN_FLOAT64 = {
    "exp": _in_torch(lambda x: x.clamp(-200, 200).exp()),
    "log": np.log,
    "tanh": np.tanh,
    "erf": _in_torch(torch.erf),
    "sigmoid": _in_torch(torch.sigmoid),
    "silu": _gated(torch.sigmoid),
    "gelu": _gated(lambda x: torch.erfc(x.clamp(-20, 20) * -math.sqrt(0.5)) / 2),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "power": np.power,
}
NAMES = tuple(IN_FLOAT64)


def _saturating(function):
    """mpmath is slow on huge arguments, for which these have long since reached their limits."""
    return lambda x: function(min(max(x, mp.mpf(-2000)), mp.mpf(2000)))


_sigmoid = _saturating(lambda x: 1 / (1 + mp.exp(-x)))
_IN_MPMATH = {
    "exp": _saturating(mp.exp),
    "log": mp.log,
    "tanh": _saturating(mp.tanh),
    "erf": _saturating(mp.erf),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * _saturating(mp.ncdf)(x),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "sin": mp.sin,
    "cos": mp.cos,
    "power": mp.power,
}


@np.errstate(all="ignore")
def errors_against_float64(name, result, *inputs):
    """For float32 and narrower results. A wrong NaN or sign is an infinite error.

    inf counts as the power of two after the largest number.
    """
    info = ml_dtypes.finfo(result.dtype)
    true = IN_FLOAT64[name](*(x.astype(np.float64) for x in inputs))
    true, result = (
        x.clip(-(2.0**info.maxexp), 2.0**info.maxexp) for x in (true, np.float64(result))
    )
    binade = (true.view(np.int64) & 0x7FF << 52).view(np.float64)
    errors = abs(result - true) / binade.clip(2.0**info.minexp, 2.0 ** (info.maxexp - 1))
    errors *= 2.0**info.nmant
    errors[np.isnan(result) | (np.signbit(result) != np.signbit(true))] = np.inf
    undefined = np.isnan(true)
    errors[undefined] = np.where(np.isnan(result[undefined]), 0, np.inf)
    return errors


@mp.workprec(100)
def errors_against_mpmath(name, result, *inputs):
    """The same for float64 results, from finite inputs in the function's domain."""
    top, errors = mp.ldexp(1, 1024), []
    for got, *given in zip(result.tolist(), *(x.tolist() for x in inputs), strict=True):
        true = min(max(_IN_MPMATH[name](*map(mp.mpf, given)), -top), top)
        if math.isnan(got) or (true and (math.copysign(1, got) < 0) != (true < 0)):
            errors.append(math.inf)
            continue
        exponent = min(max(mp.frexp(true)[1], -1021), 1024) if true else -1021
        errors.append(float(mp.ldexp(abs(min(max(mp.mpf(got), -top), top) - true), 53 - exponent)))
    return np.array(errors)


def errors(name, result, *inputs):
    measure = errors_against_mpmath if result.dtype == np.float64 else errors_against_float64
    return measure(name, result, *inputs)


@np.errstate(all="ignore")
def sample(name, dtype, count, seed=0):
    """A tuple of operands, finite and in the domain: ordinary values and the hard ones, mixed."""
    random, info, each = np.random.default_rng(seed), np.finfo(dtype), -(-count // 6)
    reach = 6 - math.log(info.smallest_subnormal)

    def uniform(low, high):
        return random.uniform(low, high, each)

    def signed(x):
        return x * random.choice([-1, 1], each)

    anywhere = 2 ** uniform(info.minexp - info.nmant, info.maxexp - 0.001)
    if name in ("log", "rsqrt", "power"):
        near_one = 1 + signed(2 ** uniform(-info.nmant, -1))
        subnormal = uniform(0.001, 2) * float(info.smallest_normal)
        parts = [near_one, subnormal, uniform(0.5, 2), uniform(1.38, 1.45), uniform(0.01, 100)]
    else:
        if name in ("sin", "cos"):
            hard = signed(np.rint(2 ** uniform(0, info.nmant)) * (math.pi / 2))
            far = signed(2 ** uniform(0, info.nmant))
        else:
            end = math.sqrt(2 * reach) if name == "gelu" else reach
            hard, far = signed(end * uniform(0.75, 1)), uniform(-end, end)
        parts = [hard, far, signed(2 ** uniform(-30, 0)), uniform(-2, 2), uniform(-20, 20)]
        anywhere = signed(anywhere)
    x = random.permutation(np.concatenate([anywhere, *parts]))[:count].astype(dtype)
    if name != "power":
        return (x,)
    # Results over the whole range. Every third exponent is whole, and half of those bases negative.
    y = random.uniform(-reach, reach, count) / np.where(x == 1, 1, np.log(x))
    y[1::3] = random.uniform(-4, 4, len(y[1::3]))
    y[::3] = np.rint(y[::3])
    x[::6] *= -1
    return x, y.astype(dtype)
