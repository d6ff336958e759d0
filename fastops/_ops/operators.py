"""Every operator: a name, a typing rule around a lowering, a summary and a gradient rule.

Its entry here exports the operator from `fastops`, gives it its static type, stands it in for
NumPy's function of that name in fused code, and adds it to `fastops check`.

`ufunc.Gradient` describes a gradient rule. At ties and kinks, the rules give what PyTorch gives.
"""

# A gradient rule may call an operator that is defined below it.
# mypy: disable-error-code="has-type"

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastops._dispatch.dispatcher import call
from fastops._formats.scalars import FLOAT64
from fastops._ir import values
from fastops._ir.values import Value
from fastops._lowering import arithmetic, float_parts, integers, rounding
from fastops._lowering.math import (
    bfloat16,
    exponential,
    gaussian,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    roots,
    trigonometric,
)
from fastops._lowering.math import gamma as gammas
from fastops._lowering.math import zeta as zetas
from fastops._ops import float_rules, rules
from fastops._ops.operator_table import (
    binary,
    pair,
    register,
    saturating_binary,
    saturating_unary,
    transcendental,
    transcendental_binary,
    unary,
)
from fastops._ops.predicates import comparison, logical, predicate
from fastops._ops.rules import bool_as_int8, computed, division, floating, true_division, whole
from fastops._ops.signatures import Gives, Order
from fastops._ops.take import TAKE
from fastops._ops.ufunc import Ufunc, flat, masked, passed_on
from fastops._settings import Backend

_ANY, _NUMBERS, _BITS = "bool int float", "int float", "bool int"
_LN2, _ROOT_PI, _ROOT_HALF = math.log(2), math.sqrt(math.pi), math.sqrt(0.5)

# The gradient rules that take more than a line


def _slope_of_abs(x: Any) -> Any:
    return where(isnan(x), 0, sign(x))


def _chosen(takes_first: Any, g: Any) -> Any:
    return where(takes_first, g, 0), where(takes_first, 0, g)


def _shared_at_ties(g: Any, a: Any, b: Any) -> Any:
    """The gradients of `maximum(a, b)`. At a tie, each operand gets half."""
    share = where(equal(a, b), 0.5 * g, g)
    return where(a < b, 0, share), where(a > b, 0, share)


def power_gradient(g: Any, y: Any, a: Any, b: Any) -> Any:
    if (n := b.literal) is not None:  # `a ** (n - 1)` then keeps the short form of a small power
        return None if n == 0 else g * (n * power(a, n - 1))
    of_base = where(equal(b, 0), 0, g * (b * power(a, b - 1)))
    return of_base, g * where(equal(a, 0) & (b >= 0), 0, y * log(a))


def _arctan2_gradient(g: Any, y: Any, a: Any, b: Any) -> Any:
    squared = a * a + b * b
    scaled = where(equal(squared, 0), 0, g / squared)
    return scaled * b, -scaled * a


def _clip_gradient(g: Any, y: Any, x: Any, low: Any, high: Any) -> Any:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return (
        where((x >= low) & (x <= high), g, 0),
        where((x < low) & (low < high), g, 0),
        where((x > high) | (high < low), g, 0),
    )


def _leaky_relu_gradient(g: Any, y: Any, x: Any, slope: Any) -> Any:
    return where(x > 0, g, g * slope), where(x > 0, 0, g * x)


def _nan_to_num_gradient(g: Any, y: Any, x: Any, *replacements: Any) -> Any:
    cases = isfinite(x), isnan(x), equal(x, math.inf), equal(x, -math.inf)
    return tuple(where(case, g, 0) for case in cases)


# Arithmetic

add = saturating_binary(
    "add", arithmetic.add, _ANY, "The sum, `a + b`.", gradient=lambda g, y, a, b: (g, g)
)
subtract = saturating_binary(
    "subtract",
    Value.__sub__,
    _NUMBERS,
    "The difference, `a - b`.",
    gradient=lambda g, y, a, b: (g, -g),
)
multiply = saturating_binary(
    "multiply",
    arithmetic.multiply,
    _ANY,
    "The product, `a * b`.",
    gradient=lambda g, y, a, b: (g * b, g * a),
)
divide = saturating_binary(
    "divide",
    Value.__truediv__,
    "float",
    "The quotient, `a / b`. Integers give float64.",
    true_division,
    gradient=lambda g, y, a, b: (g / b, -g * (y / b)),
)
floor_divide = saturating_binary(
    "floor_divide",
    arithmetic.floor_divide,
    _NUMBERS,
    "The quotient rounded down, `a // b`. An integer divided by 0 gives 0.",
    bool_as_int8,
    division,
    gradient=flat,
)
remainder = saturating_binary(
    "remainder",
    arithmetic.remainder,
    _NUMBERS,
    "The remainder of floor division, `a % b`, which has the sign of `b`.",
    bool_as_int8,
    division,
    gradient=lambda g, y, a, b: (g, -g * floor_divide(a, b)),
)
fmod = binary(
    "fmod",
    division(arithmetic.fmod, _NUMBERS),
    "The remainder of truncated division, which has the sign of `a`.",
    gradient=lambda g, y, a, b: (g, -g * trunc(a / b)),
)
divmod = pair(
    "divmod",
    division(arithmetic.divmod, _NUMBERS),
    2,
    "The quotient and the remainder, `(a // b, a % b)`.",
    gradient=lambda g, y, a, b: (g[1], -g[1] * y[0]),
)
positive = unary(
    "positive", computed(lambda x: x, _NUMBERS), "The value itself, `+x`.", gradient=passed_on
)
conjugate = unary(
    "conjugate",
    computed(lambda x: x, _NUMBERS, bool_as_int8),
    "The complex conjugate, which for a real number is itself.",
    gradient=passed_on,
)
negative = saturating_unary(
    "negative", Value.__neg__, _NUMBERS, "The negation, `-x`.", gradient=lambda g, y, x: -g
)
abs = saturating_unary(
    "abs", Value.__abs__, _ANY, "The absolute value.", gradient=lambda g, y, x: g * _slope_of_abs(x)
)
fabs = unary(
    "fabs",
    floating(Value.__abs__),
    "The absolute value, as a float.",
    gradient=lambda g, y, x: g * _slope_of_abs(x),
)
sign = saturating_unary(
    "sign", arithmetic.sign, _NUMBERS, "The sign as -1, 0 or 1, and NaN for NaN.", gradient=flat
)
square = saturating_unary(
    "square",
    arithmetic.square,
    _NUMBERS,
    "The square, `x * x`.",
    bool_as_int8,
    gradient=lambda g, y, x: g * (2 * x),
)
absdiff = saturating_binary(
    "absdiff",
    arithmetic.absdiff,
    _NUMBERS,
    "The absolute difference, `|a - b|`. Unsigned integers do not wrap on the way.",
    gradient=lambda g, y, a, b: (g * _slope_of_abs(a - b), -g * _slope_of_abs(a - b)),
)
squared_difference = saturating_binary(
    "squared_difference",
    lambda a, b: arithmetic.square(a - b),
    _NUMBERS,
    "The squared difference, `(a - b) ** 2`.",
    gradient=lambda g, y, a, b: (g * (2 * (a - b)), g * (2 * (b - a))),
)
reciprocal = unary(
    "reciprocal",
    computed(arithmetic.reciprocal, _NUMBERS, bool_as_int8),
    "The reciprocal, `1 / x`, truncated for integers.",
    gradient=lambda g, y, x: -g * (y * y),
)
gcd = binary("gcd", computed(integers.gcd, "int"), "The greatest common divisor of two integers.")
lcm = binary("lcm", computed(integers.lcm, "int"), "The least common multiple of two integers.")
heaviside = binary(
    "heaviside",
    floating(float_parts.heaviside),
    "The step function: 0 for a negative `a`, 1 for a positive one, and `b` at zero.",
    gradient=lambda g, y, a, b: (None, where(equal(a, 0), g, 0)),
)

# Order and comparisons

minimum = binary(
    "minimum",
    computed(arithmetic.minimum, _ANY),
    "The smaller operand, or NaN if either is.",
    gradient=lambda g, y, a, b: _shared_at_ties(g, b, a),
)
maximum = binary(
    "maximum",
    computed(arithmetic.maximum, _ANY),
    "The larger operand, or NaN if either is.",
    gradient=lambda g, y, a, b: _shared_at_ties(g, a, b),
)
fmin = binary(
    "fmin",
    computed(arithmetic.ignoring_nan(arithmetic.minimum), _ANY),
    "The smaller operand. If one is NaN, the other.",
    gradient=lambda g, y, a, b: _chosen((a <= b) | isnan(b), g),
)
fmax = binary(
    "fmax",
    computed(arithmetic.ignoring_nan(arithmetic.maximum), _ANY),
    "The larger operand. If one is NaN, the other.",
    gradient=lambda g, y, a, b: _chosen((a >= b) | isnan(b), g),
)
equal = binary("equal", comparison(Value.eq), "Whether `a == b`.")
not_equal = binary("not_equal", comparison(Value.ne), "Whether `a != b`.")
less = binary("less", comparison(Value.__lt__), "Whether `a < b`.")
less_equal = binary("less_equal", comparison(Value.__le__), "Whether `a <= b`.")
greater = binary("greater", comparison(Value.__gt__), "Whether `a > b`.")
greater_equal = binary("greater_equal", comparison(Value.__ge__), "Whether `a >= b`.")
isnan = unary("isnan", predicate(values.is_nan), "Whether `x` is NaN.")
isinf = unary("isinf", predicate(arithmetic.is_inf), "Whether `x` is inf or -inf.")
isfinite = unary(
    "isfinite", predicate(arithmetic.is_finite), "Whether `x` is neither infinite nor NaN."
)
signbit = unary(
    "signbit", float_rules.signbit, "Whether the sign bit of `x` is set, as it is for -0."
)

# Bits and logic

bitwise_and = binary("bitwise_and", computed(Value.__and__, _BITS), "Bitwise AND, `a & b`.")
bitwise_or = binary("bitwise_or", computed(Value.__or__, _BITS), "Bitwise OR, `a | b`.")
bitwise_xor = binary("bitwise_xor", computed(Value.__xor__, _BITS), "Bitwise XOR, `a ^ b`.")
invert = unary("invert", computed(Value.__invert__, _BITS), "Bitwise NOT, `~x`.")
bitwise_count = unary(
    "bitwise_count", rules.bitwise_count, "The number of one bits in `abs(x)`, as uint8."
)
left_shift = saturating_binary(
    "left_shift",
    arithmetic.left_shift,
    "int",
    "The left shift, `a << b`. A negative `b` shifts every bit out.",
    bool_as_int8,
)
right_shift = binary(
    "right_shift",
    computed(arithmetic.right_shift, "int", bool_as_int8),
    "The right shift, `a >> b`, which keeps the sign. A negative `b` shifts every bit out.",
)
logical_and = binary("logical_and", logical(Value.__and__), "Whether both operands are non-zero.")
logical_or = binary("logical_or", logical(Value.__or__), "Whether either operand is non-zero.")
logical_xor = binary(
    "logical_xor", logical(Value.__xor__), "Whether exactly one operand is non-zero."
)
logical_not = unary("logical_not", logical(Value.__invert__), "Whether `x` is zero.")

# Rounding, and the parts of a float

floor = unary("floor", whole(rounding.floor), "Round down to a whole number.", gradient=flat)
ceil = unary("ceil", whole(rounding.ceil), "Round up to a whole number.", gradient=flat)
trunc = unary("trunc", whole(rounding.trunc), "Round toward zero to a whole number.", gradient=flat)
rint = unary(
    "rint",
    floating(rounding.rint),
    "Round to the nearest whole number, ties to even.",
    gradient=flat,
)
copysign = binary(
    "copysign",
    float_rules.copysign,
    "The magnitude of `a` with the sign of `b`.",
    gradient=lambda g, y, a, b: g * where(equal(a, 0), 0, y / a),
)
modf = pair(
    "modf",
    floating(float_parts.modf),
    1,
    "The fractional part and the whole part, each with the sign of `x`.",
    gradient=lambda g, y, x: g[0],
)
frexp = pair(
    "frexp",
    float_rules.frexp,
    1,
    "The significand m and the int32 exponent n, with `x = m * 2**n` and `0.5 <= abs(m) < 1`.",
    gradient=lambda g, y, x: ldexp(g[0], -y[1]),
)
ldexp = binary(
    "ldexp",
    float_rules.ldexp,
    "`a * 2**b` for an integer `b`, rounded once.",
    gradient=lambda g, y, a, b: ldexp(g, b),
)
nextafter = binary(
    "nextafter",
    float_rules.nextafter,
    "The next float after `a` in the direction of `b`.",
    gradient=lambda g, y, a, b: where(equal(a, b), 0, g),
)
spacing = unary(
    "spacing",
    float_rules.spacing,
    "The distance from `x` to the next float, one ulp, signed as NumPy signs it.",
    gradient=flat,
)

# Powers, exponentials and logarithms

sqrt = unary(
    "sqrt",
    floating(values.sqrt),
    "The square root, correctly rounded.",
    gradient=lambda g, y, x: g / (2 * y),
)
rsqrt = transcendental(
    roots.rsqrt,
    "The reciprocal square root, `1 / sqrt(x)`.",
    gradient=lambda g, y, x: -0.5 * g * (y * y * y),
)
cbrt = transcendental(roots.cbrt, "The real cube root.", gradient=lambda g, y, x: g / (3 * (y * y)))
hypot = transcendental_binary(
    roots.hypot,
    "The hypotenuse, `sqrt(a**2 + b**2)`, with no overflow on the way.",
    gradient=lambda g, y, a, b: (g * (a / y), g * (b / y)),
)
power = binary(
    "power",
    rules.power(),
    "`a` raised to the power `b`. Integers wrap, and are truncated for a negative `b`.",
    transcendental=True,
    gradient=power_gradient,
)
float_power = binary(
    "float_power",
    rules.power(lambda operands: FLOAT64),
    "`a` raised to the power `b`, in float64.",
    transcendental=True,
    gradient=power_gradient,
)
exp = transcendental(exponential.exp, "The exponential, `e ** x`.", gradient=lambda g, y, x: g * y)
exp2 = transcendental(
    exponential.exp2, "The base-2 exponential, `2 ** x`.", gradient=lambda g, y, x: g * y * _LN2
)
expm1 = transcendental(
    exponential.expm1, "`exp(x) - 1`, accurate also near zero.", gradient=lambda g, y, x: g * exp(x)
)
log = transcendental(logarithm.log, "The natural logarithm.", gradient=lambda g, y, x: g / x)
log2 = transcendental(
    logarithm.log2, "The base-2 logarithm.", gradient=lambda g, y, x: g / (x * _LN2)
)
log10 = transcendental(
    logarithm.log10, "The base-10 logarithm.", gradient=lambda g, y, x: g / (x * math.log(10))
)
log1p = transcendental(
    logarithm.log1p, "`log(1 + x)`, accurate also near zero.", gradient=lambda g, y, x: g / (x + 1)
)
logaddexp = transcendental_binary(
    logarithm.logaddexp,
    "`log(exp(a) + exp(b))`, with no overflow on the way.",
    gradient=lambda g, y, a, b: (g * sigmoid(a - b), g * sigmoid(b - a)),
)
logaddexp2 = transcendental_binary(
    logarithm.logaddexp2,
    "`log2(2**a + 2**b)`, with no overflow on the way.",
    gradient=lambda g, y, a, b: (g / (1 + exp2(b - a)), g / (1 + exp2(a - b))),
)

# Trigonometric and hyperbolic functions

sin = transcendental(
    trigonometric.sin, "The sine of an angle in radians.", gradient=lambda g, y, x: g * cos(x)
)
cos = transcendental(
    trigonometric.cos, "The cosine of an angle in radians.", gradient=lambda g, y, x: -g * sin(x)
)
tan = transcendental(
    trigonometric.tan,
    "The tangent of an angle in radians.",
    gradient=lambda g, y, x: g * (1 + y * y),
)
arcsin = transcendental(
    inverse_trigonometric.arcsin,
    "The inverse sine, from -pi/2 to pi/2.",
    gradient=lambda g, y, x: g * rsqrt((1 - x) * (1 + x)),
)
arccos = transcendental(
    inverse_trigonometric.arccos,
    "The inverse cosine, from 0 to pi.",
    gradient=lambda g, y, x: -g * rsqrt((1 - x) * (1 + x)),
)
arctan = transcendental(
    inverse_trigonometric.arctan,
    "The inverse tangent, from -pi/2 to pi/2.",
    gradient=lambda g, y, x: g / (1 + x * x),
)
arctan2 = transcendental_binary(
    inverse_trigonometric.arctan2,
    "The angle of the point with y = `a` and x = `b`, from -pi to pi.",
    gradient=_arctan2_gradient,
)
radians = unary(
    "radians",
    floating(float_parts.radians),
    "Convert degrees to radians.",
    gradient=lambda g, y, x: radians(g),
)
deg2rad = unary(
    "deg2rad",
    floating(float_parts.radians),
    "Convert degrees to radians.",
    gradient=lambda g, y, x: radians(g),
)
degrees = unary(
    "degrees",
    floating(float_parts.degrees),
    "Convert radians to degrees.",
    gradient=lambda g, y, x: degrees(g),
)
rad2deg = unary(
    "rad2deg",
    floating(float_parts.degrees),
    "Convert radians to degrees.",
    gradient=lambda g, y, x: degrees(g),
)
sinh = transcendental(hyperbolic.sinh, "The hyperbolic sine.", gradient=lambda g, y, x: g * cosh(x))
cosh = transcendental(
    hyperbolic.cosh, "The hyperbolic cosine.", gradient=lambda g, y, x: g * sinh(x)
)
tanh = unary(
    "tanh",
    rules.activation(hyperbolic.tanh, bfloat16.tanh),
    "The hyperbolic tangent.",
    transcendental=True,
    gradient=lambda g, y, x: g * (1 - y * y),
)
arcsinh = transcendental(
    hyperbolic.arcsinh, "The inverse hyperbolic sine.", gradient=lambda g, y, x: g / hypot(x, 1)
)
arccosh = transcendental(
    hyperbolic.arccosh,
    "The inverse hyperbolic cosine.",
    gradient=lambda g, y, x: g * rsqrt((x - 1) * (x + 1)),
)
arctanh = transcendental(
    hyperbolic.arctanh,
    "The inverse hyperbolic tangent.",
    gradient=lambda g, y, x: g / ((1 - x) * (1 + x)),
)

# The error function, and activations

erf = transcendental(
    gaussian.erf, "The error function.", gradient=lambda g, y, x: g * (2 / _ROOT_PI * exp(-(x * x)))
)
erfc = transcendental(
    gaussian.erfc,
    "The complementary error function, `1 - erf(x)`, accurate also in the tail.",
    gradient=lambda g, y, x: g * (-2 / _ROOT_PI * exp(-(x * x))),
)
relu = unary(
    "relu",
    computed(arithmetic.relu, _ANY),
    "The rectified linear unit, `maximum(x, 0)`.",
    gradient=lambda g, y, x: where(x <= 0, 0, g),
)
sigmoid = transcendental(
    exponential.sigmoid,
    "The logistic function, `1 / (1 + exp(-x))`.",
    gradient=lambda g, y, x: g * (y * (1 - y)),
)
silu = unary(
    "silu",
    rules.activation(exponential.silu, bfloat16.silu),
    "The sigmoid linear unit, or swish: `x * sigmoid(x)`.",
    transcendental=True,
    gradient=lambda g, y, x: g * (sigmoid(x) * (1 + x * (1 - sigmoid(x)))),
)
gelu = unary(
    "gelu",
    rules.activation(gaussian.gelu, bfloat16.gelu),
    "The Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`.",
    transcendental=True,
    gradient=lambda g, y, x: (
        g * (0.5 * erfc(x * -_ROOT_HALF) + x * exp(-0.5 * (x * x)) * (_ROOT_HALF / _ROOT_PI))
    ),
)

# SciPy's special functions. All but the first are computed in float64, whatever their type.

ndtr = transcendental(
    gaussian.ndtr,
    "The distribution function of the standard normal distribution.",
    gradient=lambda g, y, x: g * exp(-0.5 * (x * x)) * (_ROOT_HALF / _ROOT_PI),
)
gamma = unary(
    "gamma",
    rules.in_float64(gammas.gamma),
    "The gamma function, which is `(x - 1)!` at positive integers.",
    transcendental=True,
    gradient=lambda g, y, x: g * (y * digamma(x)),
)
gammaln = unary(
    "gammaln",
    rules.in_float64(gammas.log_gamma),
    "The logarithm of `abs(gamma(x))`.",
    transcendental=True,
    gradient=lambda g, y, x: g * digamma(x),
)
digamma = unary(
    "digamma",
    rules.in_float64(gammas.digamma),
    "The derivative of `gammaln`.",
    transcendental=True,
    gradient=lambda g, y, x: g * hurwitz_zeta(2, x),
)
poch = binary(
    "poch",
    rules.in_float64(gammas.pochhammer),
    "The rising factorial, `gamma(a + b) / gamma(a)`.",
    transcendental=True,
    gradient=lambda g, y, a, b: (g * y * (digamma(a + b) - digamma(a)), g * y * digamma(a + b)),
)
binom = binary(
    "binom",
    rules.in_float64(gammas.binomial),
    "The binomial coefficient, `a` choose `b`, for any real numbers.",
    transcendental=True,
    gradient=lambda g, y, a, b: (
        g * y * (digamma(a + 1) - digamma(a - b + 1)),
        g * y * (digamma(a - b + 1) - digamma(b + 1)),
    ),
)
zeta = unary("zeta", rules.in_float64(zetas.riemann), "Riemann's zeta function.", True)
hurwitz_zeta = binary(
    "hurwitz_zeta",
    rules.in_float64(zetas.hurwitz),
    "Hurwitz's zeta function: the sum of `(b + k) ** -a` over `k` from 0.",
    transcendental=True,
    gradient=lambda g, y, a, b: (NotImplemented, -g * a * hurwitz_zeta(a + 1, b)),
)

# Other names, NumPy's and the array API's

absolute = abs
acos = arccos
acosh = arccosh
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_invert = bitwise_not = invert
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift
conj = conjugate
mod = remainder
pow = power
true_divide = divide

# Operators with parameters of their own


@Gives[Any]()
@register(
    _WHERE := Ufunc("where", rules.where, 3, gradient=lambda g, y, c, a, b: (None, *_chosen(c, g)))
)
def where(
    condition: Any,
    x: Any,
    y: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """Choose `x` where `condition` is non-zero, and `y` elsewhere.

    condition: An array of any type.
    y: The same. The three operands broadcast together.
    """
    return call(_WHERE, (condition, x, y), (dtype, False, order), out, backend)


@Gives[Any]()
@register(_CLIP := Ufunc("clip", rules.clip, 3, optional=2, gradient=_clip_gradient))
def clip(
    x: Any,
    /,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    dtype: Any = None,
    where: Any = True,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """Limit `x` to an interval: `minimum(maximum(x, min), max)`.

    min: The lower bound: an array, a number, or None for no bound.
    max: The upper bound, likewise.
    """
    args = (x, min, max) if where is True else masked((x, min, max), where, out)
    return call(_CLIP, args, (dtype, False, order), out, backend)


@Gives[Any]()
@register(
    _LEAKY_RELU := Ufunc(
        "leaky_relu", floating(arithmetic.leaky_relu), 2, gradient=_leaky_relu_gradient
    )
)
def leaky_relu(
    x: Any,
    /,
    slope: Any = 0.01,
    out: Any = None,
    *,
    dtype: Any = None,
    where: Any = True,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """The leaky rectified linear unit: `x` where it is positive, and `x * slope` elsewhere.

    slope: A number, or an array that broadcasts with `x`.
    """
    args = (x, slope) if where is True else masked((x, slope), where, out)
    return call(_LEAKY_RELU, args, (dtype, False, order), out, backend)


@Gives[Any]()
@register(_ROUND := Ufunc("round", float_rules.round, 2, gradient=flat))
def round(
    x: Any,
    /,
    decimals: int | np.integer[Any] = 0,
    out: Any = None,
    *,
    where: Any = True,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """Round to a number of decimal places, ties to even, by NumPy's scaling with a power of ten.

    decimals: The places after the point. A negative number rounds to tens, hundreds and so on.
    """
    places = int(decimals) if isinstance(decimals, np.integer) else decimals
    args = (x, places) if where is True else masked((x, places), where, out)
    return call(_ROUND, args, (None, False, order), out, backend)


@Gives[Any]()
@register(
    _NAN_TO_NUM := Ufunc(
        "nan_to_num", float_rules.nan_to_num, 4, optional=3, gradient=_nan_to_num_gradient
    )
)
def nan_to_num(
    x: Any,
    /,
    *,
    nan: Any = 0.0,
    posinf: Any = None,
    neginf: Any = None,
    out: Any = None,
    where: Any = True,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """Replace NaN and the infinities with finite numbers. The result has the type of `x`.

    nan: What replaces NaN.
    posinf: What replaces inf. None stands for the type's largest finite value.
    neginf: What replaces -inf. None stands for the type's most negative finite value.
    """
    operands = x, nan, posinf, neginf
    args = operands if where is True else masked(operands, where, out)
    return call(_NAN_TO_NUM, args, (None, False, order), out, backend)


@Gives[np.bool]()
@register(_ISCLOSE := Ufunc("isclose", float_rules.isclose, 5))
def isclose(
    a: Any,
    b: Any,
    /,
    rtol: Any = 1e-5,
    atol: Any = 1e-8,
    equal_nan: Any = False,
    *,
    out: Any = None,
    where: Any = True,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.

    rtol: The relative tolerance.
    atol: The absolute tolerance.
    equal_nan: Whether NaN is close to NaN.
    """
    operands = a, b, rtol, atol, int(equal_nan) if type(equal_nan) is bool else equal_nan
    args = operands if where is True else masked(operands, where, out)
    return call(_ISCLOSE, args, (None, False, order), out, backend)


@Gives[Any]()
@register(TAKE)
def take(
    table: Any,
    indices: Any,
    /,
    *,
    out: Any = None,
    order: Order = "K",
    backend: Backend | None = None,
) -> Any:
    """Look up `table[indices]`. The result has the table's type and the shape of the indices.

    table: An array with one axis.
    indices: Integers. Negative ones count from the end. One that is out of range raises
        IndexError, except among device arrays, where it is clamped.
    """
    return call(TAKE, (table, indices), (None, False, order), out, backend)


if not TYPE_CHECKING:
    __all__ = [name for name, x in globals().items() if hasattr(x, "_dispatched")]
