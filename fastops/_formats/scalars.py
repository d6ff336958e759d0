"""One row per number format. Every limit is derived from the row."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from fastops._errors import FastopsTypeError


class Specials(NamedTuple):
    """Where a float format keeps the values that are no ordinary numbers."""

    infinities: bool = False  # whether the code after that of the largest finite value is inf
    nans: int = 0  # how many of the highest codes of each sign are NaN
    negative_zero: bool = True  # otherwise the code of -0 is NaN


def ieee(fraction: int) -> Specials:
    """IEEE 754's special values, for which the highest exponent holds inf and NaN."""
    return Specials(infinities=True, nans=(1 << fraction) - 1)


_ALL_FINITE = Specials()
_NAN_AT_TOP = Specials(nans=1)
_NAN_FOR_NEGATIVE_ZERO = Specials(negative_zero=False)


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    kind: Literal["bool", "int", "float"]
    bits: int
    signed: bool = True
    fraction: int = 0  # stored significand bits
    bias: int = 0
    specials: Specials = _ALL_FINITE
    # Without subnormals, the lowest exponent holds normal numbers, except that code 0 is zero.
    subnormals: bool = True
    twos_complement: bool = False  # whether a negative value has the negated code of its magnitude

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return format_of, (self.name,)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @property
    def in_numpy(self) -> bool:
        return not hasattr(ml_dtypes, self.name)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def has_inf(self) -> bool:
        return self.specials.infinities

    @property
    def is_ieee(self) -> bool:
        """Whether the codes are laid out as in IEEE 754's binary formats, whatever the bias."""
        usual = self.signed and self.subnormals and self.fraction > 0
        return usual and self.specials == ieee(self.fraction)

    @property
    def negative_zero_is_nan(self) -> bool:
        return self.signed and self.has_zero and not self.specials.negative_zero

    @property
    def has_nan(self) -> bool:
        return self.specials.nans > 0 or self.negative_zero_is_nan

    @property
    def has_zero(self) -> bool:
        """Whether zero is a value. It is not if there are neither fraction bits nor subnormals."""
        return self.subnormals or self.fraction > 0

    @property
    def magnitude_bits(self) -> int:
        return self.bits - self.signed

    @property
    def exponent_bits(self) -> int:
        return self.magnitude_bits - self.fraction

    @property
    def min_exponent(self) -> int:
        """The exponent of the least normal number."""
        return self.subnormals - self.bias

    @property
    def max_exponent(self) -> int:
        return max((self.max_code >> self.fraction) - self.bias, self.min_exponent)

    @property
    def max_code(self) -> int:
        """The code of the largest finite value. The next is inf or NaN, if there is either."""
        return (1 << self.magnitude_bits) - 1 - self.specials.nans - self.has_inf

    @property
    def nan_code(self) -> int:
        """The code that a NaN becomes: the positive quiet NaN, or zero if there is none."""
        if self.is_ieee:
            return self.max_code + 1 + (1 << (self.fraction - 1))
        if self.specials.nans:
            return (1 << self.magnitude_bits) - 1
        return 1 << self.magnitude_bits if self.negative_zero_is_nan else 0

    def value_of(self, code: int) -> float:
        """The value of a positive float's code, taken as a finite number."""
        field, significand = divmod(code, 1 << self.fraction)
        if field or not self.subnormals:
            significand += 1 << self.fraction
        return math.ldexp(significand, max(field - self.bias, self.min_exponent) - self.fraction)

    @cached_property
    def max(self) -> float:
        """The largest finite value; a Python int for integer formats."""
        return self.value_of(self.max_code) if self.is_float else self.max_code

    @cached_property
    def min(self) -> float:
        if self.signed:
            is_symmetric = self.is_float and not self.twos_complement
            return -self.max if is_symmetric else -self.max - self.step
        return 0 if self.has_zero else self.step

    @property
    def step(self) -> float:
        """The spacing of the least values. Every value is a multiple of it."""
        return math.ldexp(1, self.min_exponent - self.fraction) if self.is_float else 1

    def holds(self, other: "Format") -> bool:
        """Whether every value of `other`, inf and NaN too, is a value of this format."""
        digits = other.fraction + 1 if other.is_float else other.magnitude_bits
        return (
            self.min <= other.min
            and self.max >= other.max
            and self.step <= other.step
            and self.has_inf >= other.has_inf
            and self.has_nan >= other.has_nan
            and (self.fraction + 1 >= digits if self.is_float else not other.is_float)
        )


_ROWS = [
    Format("bool", "bool", 1, signed=False),
    *(Format(f"uint{bits}", "int", bits, signed=False) for bits in (1, 2, 4, 8, 16, 32, 64)),
    *(Format(f"int{bits}", "int", bits) for bits in (1, 2, 4, 8, 16, 32, 64)),
    # name, kind, bits, signed, fraction, bias, specials
    Format("float4_e2m1fn", "float", 4, True, 1, 1, _ALL_FINITE),
    Format("float6_e2m3fn", "float", 6, True, 3, 1, _ALL_FINITE),
    Format("float6_e3m2fn", "float", 6, True, 2, 3, _ALL_FINITE),
    Format("float8_e3m4", "float", 8, True, 4, 3, ieee(4)),
    Format("float8_e4m3", "float", 8, True, 3, 7, ieee(3)),
    Format("float8_e4m3fn", "float", 8, True, 3, 7, _NAN_AT_TOP),
    Format("float8_e4m3fnuz", "float", 8, True, 3, 8, _NAN_FOR_NEGATIVE_ZERO),
    Format("float8_e4m3b11fnuz", "float", 8, True, 3, 11, _NAN_FOR_NEGATIVE_ZERO),
    Format("float8_e5m2", "float", 8, True, 2, 15, ieee(2)),
    Format("float8_e5m2fnuz", "float", 8, True, 2, 16, _NAN_FOR_NEGATIVE_ZERO),
    Format("float8_e5m3fnu", "float", 8, False, 3, 15, _NAN_AT_TOP),
    Format("float8_e8m0fnu", "float", 8, False, 0, 127, _NAN_AT_TOP, subnormals=False),
    Format("bfloat16", "float", 16, True, 7, 127, ieee(7)),
    Format("float16", "float", 16, True, 10, 15, ieee(10)),
    Format("float32", "float", 32, True, 23, 127, ieee(23)),
    Format("float64", "float", 64, True, 52, 1023, ieee(52)),
]

# An older ml_dtypes lacks some rows.
FORMATS = {row.name: row for row in _ROWS if not row.in_numpy or hasattr(np, row.name)}
_BY_TYPE = {row.dtype.type: row for row in FORMATS.values()}

BOOL = FORMATS["bool"]
INT8 = FORMATS["int8"]
UINT8 = FORMATS["uint8"]
INT64 = FORMATS["int64"]
UINT64 = FORMATS["uint64"]
E8M0 = FORMATS["float8_e8m0fnu"]
BFLOAT16 = FORMATS["bfloat16"]
FLOAT16 = FORMATS["float16"]
FLOAT32 = FORMATS["float32"]
FLOAT64 = FORMATS["float64"]


def dtype_of(spelling: Any) -> np.dtype[Any]:
    """`np.dtype(spelling)`, or PyTorch's dtype of that name, if it is a format's.

    The byte order is kept.
    """
    if isinstance(spelling, getattr(sys.modules.get("torch"), "dtype", ())):
        row = FORMATS.get(str(spelling).removeprefix("torch."))
        if row:
            return row.dtype
    try:
        dtype: np.dtype[Any] | None = None if spelling is None else np.dtype(spelling)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    # C's long and long long are distinct types with one name.
    if dtype is None or dtype.names or not (dtype.type in _BY_TYPE or dtype.name in FORMATS):
        shown = repr(spelling) if dtype is None else f"dtype {dtype}"
        raise FastopsTypeError(f"{shown} is not supported; use one of {', '.join(FORMATS)}")
    return dtype


def format_of(spelling: Any) -> Format:
    dtype = dtype_of(spelling)
    return _BY_TYPE.get(dtype.type) or FORMATS[dtype.name]


def smallest_integer(low: float, high: float) -> Format | None:
    """The smallest NumPy integer format that holds the range, if any does."""
    candidates = (FORMATS[f"{sign}int{bits}"] for bits in (8, 16, 32, 64) for sign in ("u", ""))
    return next((row for row in candidates if row.min <= low and high <= row.max), None)
