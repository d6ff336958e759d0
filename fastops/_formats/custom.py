"""`FloatFormat`: a float format of the user's own, as one more row beside those of the table."""

import operator
from dataclasses import astuple, dataclass, fields
from functools import cache
from typing import Any

from fastops._errors import FastopsTypeError, FastopsValueError, naming
from fastops._formats.scalars import E8M0, FLOAT32, FORMATS, Format, Specials, format_of


@dataclass(frozen=True, init=False, repr=False)
class FloatFormat:
    """A binary float format, for `fake_quantize` and `fastops.numba`. By default it is IEEE-like.

    No array has this type. Every value of the format must be a float32.

    Args:
        exponent_bits: The width of the exponent field. With 0, the values are evenly spaced.
        fraction_bits: The stored bits of the significand: one less than the precision.
        bias: What is subtracted from the exponent field. None is `2**(exponent_bits - 1) - 1`,
            or 0 without exponent bits.
        signed: Whether there is a sign bit.
        infinities: Whether the code after that of the largest finite value is inf.
        nans: How many of the highest codes of each sign are NaN. None is 0 if the code of -0 is
            NaN; else with `infinities` the rest of the highest exponent, and without them 1.
        negative_zero: Whether a signed format has -0. Otherwise that code is NaN.
        subnormals: Whether the lowest exponent holds subnormals. Otherwise it holds normal
            numbers, and zero if there are fraction bits.
        twos_complement: Whether negative values are coded as integers are, as in MXINT8. Such a
            format is signed, and has no exponent bits, infinities, NaN or -0.
    """

    exponent_bits: int
    fraction_bits: int
    bias: int
    signed: bool
    infinities: bool
    nans: int
    negative_zero: bool
    subnormals: bool
    twos_complement: bool

    def __init__(
        self,
        exponent_bits: int,
        fraction_bits: int,
        *,
        bias: int | None = None,
        signed: bool = True,
        infinities: bool = True,
        nans: int | None = None,
        negative_zero: bool = True,
        subnormals: bool = True,
        twos_complement: bool = False,
    ) -> None:
        with naming("FloatFormat"):
            exponent_bits = _whole("exponent_bits", exponent_bits, 0, FLOAT32.exponent_bits)
            fraction_bits = _whole("fraction_bits", fraction_bits, 0, FLOAT32.fraction)
            flags = {
                "signed": signed,
                "infinities": infinities,
                "negative_zero": negative_zero,
                "subnormals": subnormals,
                "twos_complement": twos_complement,
            }
            for name, flag in flags.items():
                if flag not in (True, False):
                    raise FastopsTypeError(f"{name} must be True or False, not {flag!r}")
                vars(self)[name] = bool(flag)
            if bias is None:
                bias = max((1 << exponent_bits) // 2 - 1, 0)
            if nans is None and (twos_complement or (signed and not negative_zero)):
                nans = 0
            elif nans is None:
                nans = (1 << fraction_bits) - 1 if infinities else 1
            vars(self).update(
                exponent_bits=exponent_bits,
                fraction_bits=fraction_bits,
                bias=_whole("bias", bias, -500, 500),
                nans=_whole("nans", nans, 0, 1 << 31),
                negative_zero=bool(signed and negative_zero and not twos_complement),
            )
            _row(self)

    @property
    def bits(self) -> int:
        """The width of a code."""
        return self.signed + self.exponent_bits + self.fraction_bits

    @property
    def max(self) -> float:
        """The largest finite value."""
        return _row(self).max

    def __repr__(self) -> str:
        more = (f"{field.name}={getattr(self, field.name)}" for field in fields(self)[2:])
        return f"FloatFormat({self.exponent_bits}, {self.fraction_bits}, {', '.join(more)})"


def _whole(name: str, given: Any, low: int, high: int) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise FastopsTypeError(f"{name} must be an integer, not {given!r}") from None
    if not low <= number <= high:
        raise FastopsValueError(
            f"{name} must be from {low} to {high}, so that every value is a float32, not {number}"
        )
    return number


@cache
def _row(format: FloatFormat) -> Format:
    """The format's row. A built-in row is used if one matches, since hardware converts some."""
    has_no_nan_at_zero = format.negative_zero or format.twos_complement or not format.signed
    row = Format(
        f"e{format.exponent_bits}m{format.fraction_bits}",
        "float",
        format.bits,
        format.signed,
        format.fraction_bits,
        format.bias,
        Specials(format.infinities, format.nans, has_no_nan_at_zero),
        format.subnormals,
        format.twos_complement,
    )
    _check(row)
    # The dtype float8_e8m0fnu rounds ties up, and this format rounds them to the even code.
    for known in FORMATS.values():
        if known is not E8M0 and astuple(known)[1:] == astuple(row)[1:]:
            return known
    if row.bits == FLOAT32.bits:
        raise FastopsValueError("the only format of 32 bits that can be held is float32 itself")
    return row


def _check(row: Format) -> None:
    is_plain = row.signed and row.subnormals and not (row.has_inf or row.has_nan)
    if row.twos_complement and (row.exponent_bits or not is_plain):
        raise FastopsValueError(
            "a format in two's complement is a signed fixed-point number; pass exponent_bits=0 and"
            " infinities=False, and leave out signed, nans and subnormals"
        )
    if row.max_code < row.has_zero:
        raise FastopsValueError(
            f"{row.magnitude_bits} bits leave no code for a positive number beside"
            f" nans={row.specials.nans} and infinities={row.has_inf}; add bits, or pass fewer nans"
        )
    if max(row.max, -row.min) > FLOAT32.max:
        raise FastopsValueError(
            f"its largest value, {row.max:.3g}, is beyond float32; pass a larger bias"
        )
    if row.step < FLOAT32.step:
        raise FastopsValueError(
            f"its least values are {row.step:.3g} apart, which is finer than float32; pass a"
            " smaller bias, or fewer fraction bits"
        )


def any_format_of(spelling: Any) -> Format:
    """`format_of`, for the functions that also take a `FloatFormat`."""
    return _row(spelling) if isinstance(spelling, FloatFormat) else format_of(spelling)
