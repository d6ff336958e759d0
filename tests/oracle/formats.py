"""The number formats.

An exact value is an `int` or a `Fraction`, or a `float` for the four that those cannot be:
-0.0, inf, -inf and NaN.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import ml_dtypes
import numpy as np

TWO = Fraction(2)


@dataclass(frozen=True, repr=False)
class Format:
    name: str
    bits: int
    signed: bool

    def __repr__(self):
        return self.name

    @cached_property
    def dtype(self):
        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @cached_property
    def code_dtype(self):
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def is_float(self):
        return isinstance(self, Float)

    @property
    def is_numpy(self):
        return not hasattr(ml_dtypes, self.name)

    def from_codes(self, codes):
        return np.asarray(codes, self.code_dtype).view(self.dtype)

    def every_value(self):
        return self.from_codes(np.arange(2**self.bits))

    def array(self, values):
        """Exact values, which the format must hold, as an array."""
        return self.from_codes([self.encode(value) for value in values])

    def values(self, array):
        """The exact values of an array, in C order."""
        return [self.decode(code) for code in codes_of(array).ravel().tolist()]


@dataclass(frozen=True, repr=False)
class Integer(Format):
    @property
    def min(self):
        return -(2 ** (self.bits - 1)) if self.signed else 0

    @property
    def max(self):
        return self.min + 2**self.bits - 1

    @property
    def landmarks(self):
        return [self.min, 0, self.max]

    def decode(self, code):
        return (code - self.min) % 2**self.bits + self.min

    def encode(self, value):
        assert self.has(value), (self, value)
        return int(value) % 2**self.bits

    def has(self, value):
        return self.min <= value <= self.max and value == int(value)


@dataclass(frozen=True, repr=False)
class Float(Format):
    fraction_bits: int
    bias: int
    # Where NaN lives: "ieee" (the top exponent, beside inf), "ones" (every magnitude bit set),
    # "minus zero" (in its place), or None.
    nan: str | None
    has_zero: bool = True

    @property
    def has_inf(self):
        return self.nan == "ieee"

    @property
    def has_minus_zero(self):
        return self.signed and self.nan != "minus zero"

    @property
    def sign_bit(self):
        """One past the magnitude bits, in an unsigned format too."""
        return 2 ** (self.bits - self.signed)

    @property
    def max_code(self):
        reserved = {"ieee": 2**self.fraction_bits, "ones": 1}.get(self.nan, 0)
        return self.sign_bit - 1 - reserved

    @property
    def nan_code(self):
        if self.nan == "ieee":
            return self.max_code + 1 + 2 ** (self.fraction_bits - 1)
        return self.max_code + 1

    @property
    def min_exponent(self):
        return self.has_zero - self.bias

    @cached_property
    def max(self):
        return self.decode(self.max_code)

    @cached_property
    def min(self):
        return -self.max if self.signed else self.decode(0)

    @cached_property
    def tiny(self):
        """The least positive value."""
        return self.decode(int(self.has_zero))

    @property
    def landmarks(self):
        """A format that has these has every value of this one, -0 aside."""
        finite = [self.min, self.decode(0), self.tiny, 1 + self.spacing(1), self.max]
        return finite + [math.inf] * self.has_inf + [math.nan] * bool(self.nan)

    def exponent(self, magnitude):
        magnitude = Fraction(magnitude)
        guess = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
        return max(guess - (TWO**guess > magnitude), self.min_exponent)

    def spacing(self, magnitude):
        """The gap between values around a positive number, were there no largest value."""
        return TWO ** (self.exponent(magnitude) - self.fraction_bits)

    def decode(self, code):
        negative, rest = divmod(code, self.sign_bit)
        sign = -1 if negative else 1
        if rest > self.max_code:
            return sign * math.inf if self.has_inf and rest == self.max_code + 1 else math.nan
        if negative and rest == 0:
            return -0.0 if self.has_minus_zero else math.nan
        field, fraction = divmod(rest, 2**self.fraction_bits)
        if field == 0 and self.has_zero:
            return sign * fraction * TWO ** (self.min_exponent - self.fraction_bits)
        return sign * (1 + Fraction(fraction, 2**self.fraction_bits)) * TWO ** (field - self.bias)

    def encode(self, value):
        assert self.has(value), (self, value)
        if is_nan(value):
            return self.nan_code
        if value == 0:
            return self.sign_bit if self.has_minus_zero and is_negative(value) else 0
        sign = self.sign_bit if value < 0 else 0
        if abs(value) == math.inf:
            return sign + self.max_code + 1
        magnitude = abs(Fraction(value))
        # The leading one of a normal number adds the last 1 to the exponent field.
        field = self.exponent(magnitude) + self.bias - 1
        return sign + field * 2**self.fraction_bits + int(magnitude / self.spacing(magnitude))

    def has(self, value):
        if is_nan(value):
            return bool(self.nan)
        if abs(value) == math.inf:
            return self.has_inf
        if not self.min <= value <= self.max:
            return False
        return value == 0 or Fraction(value) % self.spacing(abs(value)) == 0


BOOL = Integer("bool", 1, False)

_KNOWN = [
    BOOL,
    *(Integer(f"int{bits}", bits, True) for bits in (1, 2, 4, 8, 16, 32, 64)),
    *(Integer(f"uint{bits}", bits, False) for bits in (1, 2, 4, 8, 16, 32, 64)),
    Float("float4_e2m1fn", 4, True, 1, 1, None),
    Float("float6_e2m3fn", 6, True, 3, 1, None),
    Float("float6_e3m2fn", 6, True, 2, 3, None),
    Float("float8_e3m4", 8, True, 4, 3, "ieee"),
    Float("float8_e4m3", 8, True, 3, 7, "ieee"),
    Float("float8_e4m3b11fnuz", 8, True, 3, 11, "minus zero"),
    Float("float8_e4m3fn", 8, True, 3, 7, "ones"),
    Float("float8_e4m3fnuz", 8, True, 3, 8, "minus zero"),
    Float("float8_e5m2", 8, True, 2, 15, "ieee"),
    Float("float8_e5m2fnuz", 8, True, 2, 16, "minus zero"),
    Float("float8_e5m3fnu", 8, False, 3, 15, "ones"),
    Float("float8_e8m0fnu", 8, False, 0, 127, "ones", has_zero=False),
    Float("bfloat16", 16, True, 7, 127, "ieee"),
    Float("float16", 16, True, 10, 15, "ieee"),
    Float("float32", 32, True, 23, 127, "ieee"),
    Float("float64", 64, True, 52, 1023, "ieee"),
]

# ml_dtypes 0.6 lacks float8_e5m3fnu.
FORMATS = [f for f in _KNOWN if hasattr(np, f.name) or hasattr(ml_dtypes, f.name)]
FLOATS = [f for f in FORMATS if f.is_float]
INTEGERS = [f for f in FORMATS if not f.is_float and f is not BOOL]
_BY_NAME = {f.name: f for f in FORMATS}


def format_of(dtype):
    """The format of anything that `np.dtype` takes, or of a format."""
    return dtype if isinstance(dtype, Format) else _BY_NAME[np.dtype(dtype).name]


def codes_of(array):
    """The bits of each element, as unsigned integers in this machine's byte order."""
    array = np.asarray(array)
    unsigned = np.dtype(f"u{array.itemsize}")
    return array.view(unsigned if array.dtype.isnative else unsigned.newbyteorder()).astype(
        unsigned
    )


def is_nan(value):
    return isinstance(value, float) and math.isnan(value)


def is_negative(value):
    """True for -0.0 too."""
    return value < 0 or (value == 0 and math.copysign(1, value) < 0)


def holds(wide, narrow):
    """Whether `wide` has every value of `narrow`, counting inf and NaN but not -0."""
    return all(wide.has(value) for value in narrow.landmarks)
