"""One row per number format. Every limit is derived from the row."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from fastops._errors import FastopsTypeError

# Where a float format keeps its special values:
#   "ieee"  the top exponent holds inf and NaN
#   "top"   no inf; the code with every exponent and fraction bit set is NaN
#   "zero"  no inf; the code of -0 is NaN
#   "none"  every code is a finite number
Specials = Literal["ieee", "top", "zero", "none"]


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    kind: Literal["bool", "int", "float"]
    bits: int
    signed: bool = True
    fraction: int = 0  # stored significand bits
    bias: int = 0
    specials: Specials = "none"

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
        return self.specials == "ieee"

    @property
    def has_nan(self) -> bool:
        return self.specials != "none"

    @property
    def has_zero(self) -> bool:
        """Without fraction bits there are no subnormals, and so no zero."""
        return not self.is_float or self.fraction > 0

    @property
    def magnitude_bits(self) -> int:
        return self.bits - self.signed

    @property
    def exponent_bits(self) -> int:
        return self.magnitude_bits - self.fraction

    @property
    def min_exponent(self) -> int:
        """The exponent of the least normal number."""
        return self.has_zero - self.bias

    @property
    def max_exponent(self) -> int:
        return (self.max_code >> self.fraction) - self.bias

    @property
    def max_code(self) -> int:
        """The code of the largest finite value. The next is inf or NaN, if there is either."""
        reserved = {"ieee": 1 << self.fraction, "top": 1}.get(self.specials, 0)
        return (1 << self.magnitude_bits) - 1 - reserved

    @property
    def nan_code(self) -> int:
        """The code that a NaN becomes: the positive quiet NaN, or zero if there is none."""
        if self.has_inf:
            return self.max_code + 1 + (1 << (self.fraction - 1))
        return self.max_code + 1 if self.has_nan else 0

    @cached_property
    def max(self) -> float:
        """The largest finite value; a Python int for integer formats."""
        if not self.is_float:
            return self.max_code
        significand = (1 << self.fraction) | (self.max_code % (1 << self.fraction))
        return math.ldexp(significand, self.max_exponent - self.fraction)

    @cached_property
    def min(self) -> float:
        if self.signed:
            return -self.max if self.is_float else -self.max - 1
        return 0 if self.has_zero else self.step

    @property
    def step(self) -> float:
        """The least positive value; every other is a multiple of it."""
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
    Format("float4_e2m1fn", "float", 4, True, 1, 1, "none"),
    Format("float6_e2m3fn", "float", 6, True, 3, 1, "none"),
    Format("float6_e3m2fn", "float", 6, True, 2, 3, "none"),
    Format("float8_e3m4", "float", 8, True, 4, 3, "ieee"),
    Format("float8_e4m3", "float", 8, True, 3, 7, "ieee"),
    Format("float8_e4m3fn", "float", 8, True, 3, 7, "top"),
    Format("float8_e4m3fnuz", "float", 8, True, 3, 8, "zero"),
    Format("float8_e4m3b11fnuz", "float", 8, True, 3, 11, "zero"),
    Format("float8_e5m2", "float", 8, True, 2, 15, "ieee"),
    Format("float8_e5m2fnuz", "float", 8, True, 2, 16, "zero"),
    Format("float8_e5m3fnu", "float", 8, False, 3, 15, "top"),
    Format("float8_e8m0fnu", "float", 8, False, 0, 127, "top"),
    Format("bfloat16", "float", 16, True, 7, 127, "ieee"),
    Format("float16", "float", 16, True, 10, 15, "ieee"),
    Format("float32", "float", 32, True, 23, 127, "ieee"),
    Format("float64", "float", 64, True, 52, 1023, "ieee"),
]

# An older ml_dtypes lacks some rows.
FORMATS = {row.name: row for row in _ROWS if not row.in_numpy or hasattr(np, row.name)}
_BY_TYPE = {row.dtype.type: row for row in FORMATS.values()}

BOOL = FORMATS["bool"]
INT8 = FORMATS["int8"]
UINT8 = FORMATS["uint8"]
INT64 = FORMATS["int64"]
UINT64 = FORMATS["uint64"]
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
