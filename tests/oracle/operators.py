"""Promotion, and the operators whose results are exactly defined.

NumPy does the work for its own types. The others are widened to a NumPy type and cast back.
Saturating integer arithmetic is done on Python integers.
"""

import math
import operator
from fractions import Fraction
from functools import cache, reduce

import numpy as np

from tests.oracle.arrays import cast
from tests.oracle.casts import round_value
from tests.oracle.formats import BOOL, INTEGERS, codes_of, format_of, holds

FLOAT32, FLOAT64, INT64 = format_of("float32"), format_of("float64"), format_of("int64")

ARITHMETIC = [
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder"),
    *("negative", "abs", "sign", "square", "absdiff", "squared_difference"),
]
COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
ORDER = ["minimum", "maximum", "fmin", "fmax", "clip", "where", *COMPARISONS]
ORDER += ["isnan", "isinf", "isfinite"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]
LOGICAL = ["logical_and", "logical_or", "logical_xor", "logical_not"]
FLOAT = ["floor", "ceil", "trunc", "rint", "copysign", "reciprocal", "sqrt"]
EXACT = [*ARITHMETIC, *ORDER, *BITS, *LOGICAL, *FLOAT, "relu", "leaky_relu"]
EXACT += ["fmod", "positive", "conjugate", "fabs", "heaviside", "signbit", "bitwise_count"]
EXACT += ["radians", "deg2rad", "degrees", "rad2deg"]
# Exact too, but with operands or results of their own kinds: tests/operators has their oracles.
IRREGULAR = ["divmod", "modf", "frexp", "ldexp", "nextafter", "spacing", "gcd", "lcm"]
IRREGULAR += ["round", "nan_to_num", "isclose", "take"]
SATURATING = [*ARITHMETIC, "left_shift"]
# These are right within a bound, so there is no entry for them here.
APPROXIMATE = ["rsqrt", "exp", "log", "tanh", "erf", "sin", "cos", "power"]
APPROXIMATE += ["sigmoid", "silu", "gelu", "erfc", "cbrt", "hypot", "float_power", "exp2", "expm1"]
APPROXIMATE += ["log2", "log10", "log1p", "logaddexp", "logaddexp2", "tan", "sinh", "cosh"]
APPROXIMATE += ["arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"]
# So are these, which tests/fusion/test_scipy.py compares with SciPy and mpmath.
SPECIAL = ["ndtr", "gamma", "gammaln", "digamma", "poch", "binom", "zeta", "hurwitz_zeta"]


def arity(name):
    if name in ("clip", "where"):
        return 3
    if name in ("absdiff", "squared_difference", "leaky_relu"):
        return 2
    return getattr(np, name).nin if hasattr(np, name) else 1


@cache
def promote(a, b):
    if a.is_numpy and b.is_numpy:
        return format_of(np.promote_types(a.dtype, b.dtype))
    # bool goes last, since it and uint1 hold each other.
    candidates = sorted([a, b], key=lambda fmt: fmt is BOOL)
    if not (a.is_float or b.is_float):
        candidates += sorted((f for f in INTEGERS if f.is_numpy), key=lambda fmt: fmt.bits)
    candidates.append(FLOAT32)
    return next((fmt for fmt in candidates if holds(fmt, a) and holds(fmt, b)), FLOAT64)


def _is_weak(operand):
    return type(operand) in (int, float)


def common_format(*operands):
    strong = [format_of(np.asarray(x).dtype) for x in operands if not _is_weak(x)]
    fmt = reduce(promote, strong) if strong else BOOL
    if any(type(x) is float for x in operands) and not fmt.is_float:
        return FLOAT64
    return INT64 if fmt is BOOL and any(type(x) is int for x in operands) else fmt


def _ordering_zeros(function, sign_of_tie):
    """NumPy leaves it open which of -0 and +0 is the lesser."""

    def ordered(a, b):
        result = function(a, b)
        if result.dtype.kind != "f":
            return result
        zero = np.where(sign_of_tie(np.signbit(a), np.signbit(b)), -0.0, 0.0).astype(result.dtype)
        return np.where((a == 0) & (b == 0), zero, result)

    return ordered


_minimum = _ordering_zeros(np.minimum, operator.or_)
_maximum = _ordering_zeros(np.maximum, operator.and_)


def _absdiff(a, b):
    return np.abs(a - b) if a.dtype.kind == "f" else np.maximum(a, b) - np.minimum(a, b)


def _reciprocal(x):
    if x.dtype.kind == "f":
        return np.reciprocal(x)
    return np.where((x == 1) | (x == -1), x, 0).astype(np.reciprocal(np.ones_like(x)).dtype)


_DEFINITIONS = {
    "absdiff": _absdiff,
    "squared_difference": lambda a, b: np.square(a - b),
    "minimum": _minimum,
    "maximum": _maximum,
    # NumPy's own fmin and fmax do not always pass over a signalling NaN.
    "fmin": lambda a, b: _minimum(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)),
    "fmax": lambda a, b: _maximum(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "reciprocal": _reciprocal,
    "relu": lambda x: _maximum(x, np.zeros_like(x)),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
}

_ON_INTEGERS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "negative": operator.neg,
    "abs": abs,
    "sign": lambda a: (a > 0) - (a < 0),
    "square": lambda a: a * a,
    "absdiff": lambda a, b: abs(a - b),
    "squared_difference": lambda a, b: (a - b) ** 2,
    # Every integer type is overrun long before 200 places.
    "left_shift": lambda a, b: a << min(b, 200),
}


def _as_format(operand, fmt):
    if type(operand) is int and not fmt.is_float:
        if not fmt.has(operand):
            raise OverflowError(operand)
        return fmt.array([operand]).reshape(())
    return cast(np.float64(operand) if _is_weak(operand) else operand, fmt)


def _as_operand(operand, fmt):
    """In the type that does the arithmetic. A number out of a narrow float's range is float32."""
    if _is_weak(operand) and fmt.is_float and fmt.bits < 32:
        wide = cast(np.float64(operand), FLOAT32)
        beyond = Fraction(fmt.max) + Fraction(2) ** (math.frexp(fmt.max)[1] - fmt.fraction_bits - 2)
        odd = fmt.max_code % 2 or not fmt.fraction_bits  # a tie rounds up from such a largest value
        overflows = abs(operand) > beyond or (abs(operand) == beyond and odd)
        vanishes = 0 < abs(operand) <= fmt.tiny / 2 or (operand == 0 and not fmt.has(0))
        if overflows or vanishes or math.isnan(operand) or (operand < 0 and not fmt.signed):
            return wide
    return cast(_as_format(operand, fmt), _stand_in(fmt))


def _stand_in(fmt):
    """The NumPy type that does a format's arithmetic."""
    if fmt.is_float:
        return FLOAT64 if fmt is FLOAT64 else FLOAT32
    return fmt if fmt.is_numpy else format_of("int8" if fmt.signed else "uint8")


def _python_integers(operand):
    if type(operand) is int:
        return np.array(operand, object)
    operand = np.asarray(operand)
    return np.array(format_of(operand.dtype).values(operand), object).reshape(operand.shape)


def _is_integer(operand):
    if _is_weak(operand):
        return type(operand) is int
    return not format_of(np.asarray(operand).dtype).is_float


def _on_integers(function, operands):
    exact = np.frompyfunc(function, len(operands), 1)(*map(_python_integers, operands))
    return np.asarray(exact, object)


def _compute(name, operands, fmt):
    """The result before its last rounding, and the format that it is rounded to."""
    work = _stand_in(fmt)
    function = _DEFINITIONS.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        result = np.asarray(function(*(_as_operand(x, fmt) for x in operands)))
    return result, fmt if result.dtype == work.dtype else format_of(result.dtype)


def apply(name, *operands, dtype=None):
    """What `fastops.<name>` should give. Raises TypeError where NumPy has no such operation."""
    if name == "where":
        condition, *choices = operands
        fmt = format_of(dtype) if dtype is not None else common_format(*choices)
        return np.where(cast(condition, BOOL), *(_as_format(x, fmt) for x in choices))
    if name in LOGICAL:
        return np.asarray(getattr(np, name)(*(cast(x, BOOL) for x in operands)))
    if name in COMPARISONS and all(map(_is_integer, operands)):
        return _on_integers(COMPARISONS[name], operands).astype(bool)
    fmt = format_of(dtype) if dtype is not None else common_format(*operands)
    if name == "divide" and not fmt.is_float:
        fmt = FLOAT64
    if name == "signbit" and fmt.is_float and fmt.signed:
        return np.asarray(codes_of(np.asarray(operands[0], fmt.dtype)) >= fmt.sign_bit)
    if name == "bitwise_count" and not fmt.is_float:
        return np.asarray(np.bitwise_count(cast(operands[0], _stand_in(fmt))))
    if name in ("copysign", "heaviside") and not fmt.is_float:
        # NumPy takes the first float type that holds both, not the one that holds their promotion.
        types = (_stand_in(common_format(x)).dtype for x in operands if not _is_weak(x))
        fmt = format_of(reduce(np.promote_types, types, np.float16))
    elif name == "copysign" and dtype is None and not (fmt.is_numpy or _is_weak(operands[1])):
        # The sign is the operand's own, even where the common type has no -0.
        operands = operands[0], np.copysign(1, cast(operands[1], FLOAT64))
    return cast(*_compute(name, operands, fmt))


def apply_saturating(name, *operands, dtype=None):
    """What `fastops.<name>(..., saturate=True)` should give."""
    fmt = common_format(*operands)
    if name == "divide" and not fmt.is_float:
        fmt = FLOAT64
    target = format_of(dtype) if dtype is not None else fmt
    if name != "divide" and all(map(_is_integer, operands)):
        exact = _on_integers(_ON_INTEGERS[name], operands)
        if target.is_float or target is BOOL:
            values = [round_value(value, target, saturate=True) for value in exact.flat]
            return target.array(values).reshape(exact.shape)
        low, high, modulus = target.min, target.max, 2**target.bits
        codes = [min(max(value, low), high) % modulus for value in exact.flat]
        return target.from_codes(codes).reshape(exact.shape)
    result, _ = _compute(name, operands, fmt)
    if target.is_float and holds(target, format_of(result.dtype)):
        # This cast would keep inf, but a saturating operator never gives it.
        result = np.clip(cast(result, FLOAT64), float(target.min), float(target.max))
    return cast(result, target, saturate=True)


def is_specified(name, *operands):
    """Whether the operator has a result for these types, by NumPy's rules or the ones above."""
    fmt = common_format(*operands)
    if name == "leaky_relu":
        return fmt.is_float
    if name in ("absdiff", "squared_difference", "relu"):
        return fmt is not BOOL
    try:
        apply(name, *(x if _is_weak(x) else np.zeros(0, x.dtype) for x in operands))
    except TypeError:
        return False
    return True
