"""Between any float format and the hardware's: decode to float32, encode from 32 or 64 bits."""

import math
from functools import reduce

from fastops._formats.scalars import BFLOAT16, E8M0, FLOAT16, FLOAT32, FLOAT64, FORMATS, Format
from fastops._ir.values import (
    F32,
    I16,
    I32,
    U8,
    U16,
    U32,
    Value,
    canonicalize_nan,
    const,
    either,
    fma,
    is_nan,
    larger,
    primitive,
    select,
    smaller,
    with_loose,
)
from fastops._lowering.memory import lane_of
from fastops._lowering.rounding import NEAREST, Rounding, goes_toward_zero, increment, to_whole

# The formats that targets with the feature "fp8" convert in one instruction.
_NATIVE_FP8 = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
# Multiplied by two to this power, every subnormal float32 is a normal number.
_LIFT = 24


def compute_type_of(x: Value) -> Format:
    return FLOAT32 if x.lane == F32 else FLOAT64


def _is_upper_part_of_float32(format: Format) -> bool:
    same_exponent = (format.exponent_bits, format.bias) == (FLOAT32.exponent_bits, FLOAT32.bias)
    return same_exponent and format.is_ieee


def decode(code: Value, format: Format) -> Value:
    """The exact value, as a float32 unless the format is float64."""
    if format.bits >= 32:
        return code
    if _is_upper_part_of_float32(format) or format is E8M0:
        bits = code.to(U32) << (FLOAT32.fraction - format.fraction)
        if format.has_zero:
            return bits.view(F32)
        # The least value is a subnormal in float32, and the code of NaN would be inf.
        edge = bits.eq(0) | bits.eq(0x7F800000)
        return select(edge, bits | (1 << 22), bits).view(F32)
    x = _decode_with_integers(code.loose, format)
    if format.name in FORMATS and format.signed and format.max_exponent + format.bias < 31:
        x = either("half", _decode_through_half(code.loose, format), x)
    if format.name in _NATIVE_FP8:
        x = either("fp8", primitive(f"from_{_NATIVE_FP8[format.name]}", code.loose), x)
    return canonicalize_nan(x) if format.has_nan else x


def _is_nan_code(code: Value, format: Format) -> Value:
    if not format.specials.nans:
        return code.eq(1 << format.magnitude_bits)
    high = (code & ((1 << format.magnitude_bits) - 1)) > format.max_code + format.has_inf
    return high | code.eq(1 << format.magnitude_bits) if format.negative_zero_is_nan else high


def _decode_with_integers(code: Value, format: Format) -> Value:
    code = code.to(I32)
    size = code & ((1 << format.magnitude_bits) - 1)
    if format.twos_complement:
        size = select(code > format.max_code, (1 << format.bits) - code, code)
    bits = (size << (23 - format.fraction)) + ((FLOAT32.bias - format.bias) << 23)
    if format.min_exponent < FLOAT32.min_exponent:
        # The least normal numbers of this format are subnormal in float32.
        lowered = (bits + (_LIFT << 23)).view(F32) * 2.0**-_LIFT
        bits = select(bits < (1 << 23), lowered.bits, bits)
    if format.subnormals:
        # Subnormals are converted as integers: multiplying subnormal floats is very slow on x86.
        bits = select(size < (1 << format.fraction), (size.to(F32) * format.step).bits, bits)
    elif format.has_zero:
        bits = select(size.eq(0), 0, bits)
    if format.is_ieee:
        bits = select(size > format.max_code, (bits & 0x7FFFFF) | 0x7F800000, bits)
    else:
        if format.has_inf:
            bits = select(size > format.max_code, 0x7F800000, bits)
        if format.has_nan:
            bits = select(_is_nan_code(code, format), FLOAT32.nan_code, bits)
    if format.signed:
        bits |= (code << (32 - format.bits)) & (1 << 31)
    return bits.view(F32)


def _decode_through_half(code: Value, format: Format) -> Value:
    """Move the fields to where float16 has them, convert, and correct the bias."""
    if format is FLOAT16:
        return primitive("from_half", code)
    spare = FLOAT16.exponent_bits - format.exponent_bits
    half = ((code.to(I16) << (16 - format.bits)) >> spare) & (0x8000 | (0x7FFF >> spare))
    if format.has_inf:
        if spare:
            top = format.max_code << (FLOAT16.fraction - format.fraction)
            half = select((half & 0x7FFF) > top, half | 0x7C00, half)
    elif format.has_nan:
        half = select(_is_nan_code(code.to(I16), format), -1, half)
    x = primitive("from_half", half.view(U16))
    return x * 2.0 ** (FLOAT16.bias - format.bias) if format.bias != FLOAT16.bias else x


def _limit(x: Value, bound: float) -> Value:
    """Clamp the magnitude to `bound`, and leave a NaN as it is."""
    x = select(x > bound, bound, x.loose)
    return select(x < -bound, -bound, x)


def encode(x: Value, format: Format, saturate: bool = False, rounding: Rounding = NEAREST) -> Value:
    """Round a float32 or float64 once, to the format's lane."""
    compute_type, x = compute_type_of(x), x.loose
    if x.op == "abs" and not saturate and (codes := _codes_in(x.args[0], format)) is not None:
        size = codes & 0x7FFF
        return with_loose(select(size.bits > format.max_code + 1, format.nan_code, size), size)
    nearest = rounding.mode == "nearest_even"
    if format.holds(compute_type) or (format is FLOAT32 and nearest):
        x = x.to(lane_of(format)) if format.holds(compute_type) else x
        return canonicalize_nan((_limit(x, format.max) if saturate else x).to(lane_of(format)))
    if compute_type is FLOAT32 and _is_upper_part_of_float32(format):
        return _encode_upper_part(_limit(x, format.max) if saturate else x, format, rounding)

    code = _encode_with_integers(x, format, saturate, rounding)
    if format is FLOAT32:
        return code.to(U32).view(F32)
    code = code.to(lane_of(format))
    if compute_type is FLOAT32 and nearest:
        if format is FLOAT16:
            limited = _limit(x, format.max) if saturate else x
            exact = Value("to_half", U16, (canonicalize_nan(limited),))
            loose = _to_half(limited)
            # NVIDIA's conversion gives its own NaN, whichever NaN goes in.
            exact = either("keeps_nan", exact, select(is_nan(x), format.nan_code, loose))
            return either("half", with_loose(exact, loose), code)
        if format.name in _NATIVE_FP8:
            code = either("short_lanes", _encode_through_half(x, format, saturate), code)
            return either("fp8", _encode_native_fp8(x, format, saturate), code)
    return code


def _as_half(x: Value) -> Value | None:
    """The float16 codes that `x` was decoded from, if it was."""
    direct = x.op == "either" and x.args[0].op == "from_half"
    return x.args[0].args[0] if direct else None


def as_bfloat(x: Value) -> Value | None:
    """The bfloat16 codes that `x` was decoded from, if it was."""
    if x.op != "view" or x.args[0].op != "shl":
        return None
    wide, count = x.args[0].args
    direct = wide.op == "convert" and wide.args[0].lane == U16 and count.attr == 16
    return wide.args[0] if direct and x.lane == F32 else None


def _codes_in(x: Value, format: Format) -> Value | None:
    """The codes that `x` was decoded from, if they are of this format and it has 16 bits."""
    if format is FLOAT16:
        return _as_half(x)
    return as_bfloat(x) if format.name == "bfloat16" else None


def _to_half(x: Value) -> Value:
    """Round to float16, or compute in float16 if `x` is one operation on two float16 values.

    The bits are the same, since float32 has over twice the digits of float16.
    """
    converted = Value("to_half", U16, (x,))
    halves = [half for arg in x.args if (half := _as_half(arg)) is not None]
    if x.op in ("add", "sub", "mul") and len(halves) == 2:
        return either("ptx", primitive(f"{x.op}_half", *halves), converted)
    return converted


def _encode_upper_part(x: Value, format: Format, rounding: Rounding) -> Value:
    """Encode a format that has float32's exponent, such as bfloat16, by rounding the bits.

    As the exponent is unchanged, subnormals and overflow need no special handling.
    """
    count = FLOAT32.fraction - format.fraction
    bits = x.view(U32)
    rounded = bits + increment(bits, count, x.bits < 0, rounding)
    code = (select(is_nan(x), FLOAT32.nan_code, rounded) >> count).to(lane_of(format))
    if rounding.mode != "nearest_even" or format is not BFLOAT16:
        return code
    # NVIDIA's conversion turns every NaN into 0x7FFF. No other result is above the canonical NaN,
    # so a minimum mends it.
    loose = primitive("to_bfloat", x)
    native = loose if x.op == "number" else smaller(loose.bits, format.nan_code).view(U16)
    return either("ptx", native, code)


def _encode_native_fp8(x: Value, format: Format, saturate: bool) -> Value:
    """Encode with NVIDIA's instruction, which always saturates and turns a NaN into 0x7F."""
    name, half = f"to_{_NATIVE_FP8[format.name]}", _as_half(x)
    code = primitive(name, x) if half is None else primitive(f"half_{name}", half)
    if not saturate:
        halfway = format.max + math.ldexp(0.5, format.max_exponent - format.fraction)
        over = abs(x) >= halfway if format.max_code % 2 else abs(x) > halfway
        code += over.to(U8)
    return code if format.nan_code == 0x7F else select(is_nan(x), format.nan_code, code)


def _encode_through_half(x: Value, format: Format, saturate: bool) -> Value:
    """Nearest-even into 8 bits, mostly on 16-bit lanes, of which a register holds twice as many.

    Rounding to odd comes first, which does not change the final result. It keeps so few bits that
    float16 holds them exactly, down to half of the format's least value.
    """
    dropped = FLOAT16.fraction - format.fraction
    low = (1 << (FLOAT32.fraction - (dropped - 1))) - 1
    odd = ((x.bits | ((x.bits & low) + low)) & ~low).view(F32)
    if format.bias != FLOAT16.bias:
        odd *= 2.0 ** (format.bias - FLOAT16.bias)
    half = primitive("to_half", odd)
    size = half.bits & 0x7FFF
    limited = smaller(size, (format.max_code + (not saturate)) << dropped).view(U16)
    rounded = limited + increment(limited, dropped, half.bits < 0, NEAREST)
    if not saturate and format.nan_code == format.max_code + 1:
        # A NaN has been limited to the NaN code, and must get no sign. As signed integers, the
        # codes from -0 to -inf come before the negative NaNs.
        negative = half.bits <= FLOAT16.max_code + 1 - 0x8000
        return ((rounded >> dropped) | select(negative, const(0x80, U16), 0)).to(U8)
    code = ((rounded << (8 - dropped)) | (half & 0x8000)) >> 8
    broken = is_nan(x) if x.op == "number" else size > FLOAT16.max_code + 1
    return select(broken, format.nan_code, code).to(U8)


def _encode_with_integers(x: Value, format: Format, saturate: bool, rounding: Rounding) -> Value:
    negative = x.bits < 0
    # Stop at the value one step past the largest: it rounds to the code of inf, or of NaN.
    limit = const(format.max, x.lane)
    if format.twos_complement:
        limit = select(negative, -format.min, limit)
    if (format.has_nan or format.has_inf) and not saturate:
        beyond = format.max + math.ldexp(1, format.max_exponent - format.fraction)
        largest = limit
        limit = const(beyond if beyond <= compute_type_of(x).max else math.inf, x.lane)
        if (down := goes_toward_zero(negative, rounding.mode)) is not None:
            limit = select(down & (abs(x) < math.inf), largest, limit)
    size = smaller(abs(x), limit)

    if format is E8M0 and rounding.mode == "nearest_even":
        rounding = Rounding("nearest_away")  # as in ml_dtypes: no significand is even
    if rounding.mode == "nearest_even" and _can_round_by_adding(format, compute_type_of(x)):
        code = _round_by_adding(size, format)
    else:
        code = _round_magnitude(size, negative, format, rounding)

    if not format.signed:
        below = x < 0 if format.has_zero else x <= 0
        code = select(below, 0 if saturate else format.nan_code, code)
    elif format.twos_complement:
        code = select(negative, -code, code) & ((1 << format.bits) - 1)
    else:
        top = (x.view(x.lane.unsigned) >> (x.lane.bits - format.bits)).bits
        sign = top & (1 << (format.bits - 1))
        code |= select(code.eq(0), 0, sign) if format.negative_zero_is_nan else sign
    return select(is_nan(x), format.nan_code, code)


def _can_round_by_adding(format: Format, compute_type: Format) -> bool:
    """The power of two that is added must exist, and its last bits must have room for a code."""
    dropped = compute_type.fraction - format.fraction
    return (
        format.subnormals
        and format.fraction > 0
        and not format.twos_complement
        and format.bits + 2 < compute_type.fraction
        and format.min_exponent - format.fraction >= compute_type.min_exponent
        and format.max_exponent + dropped < compute_type.max_exponent
    )


def _round_by_adding(size: Value, format: Format) -> Value:
    """Nearest-even: add a power of two so large that the sum's last bit is the format's."""
    compute_type = compute_type_of(size)
    binades = range(format.max_exponent - format.min_exponent + 1)
    if len(binades) <= 3 and not (format.has_nan or format.has_inf):
        # The code is a linear function within each binade, and is the minimum of those functions.
        # This form takes fewer integer operations.
        whole = 2.0**compute_type.fraction
        lines = (fma(size, 0.5**i / format.step, whole + (i << format.fraction)) for i in binades)
        return reduce(smaller, lines).bits & format.max_code
    dropped = compute_type.fraction - format.fraction
    least = (format.min_exponent + compute_type.bias) << compute_type.fraction
    power = larger(size.bits & (compute_type.max_code + 1), least)
    # The anchor's last bits carry the constant part of the exponent's code, which is even.
    mask = (2 << format.magnitude_bits) - 1
    anchor = power + ((dropped << compute_type.fraction) + ((-least >> dropped) & mask))
    return ((size + anchor.view(size.lane)).bits + (power >> dropped)) & mask


def _round_magnitude(size: Value, negative: Value, format: Format, rounding: Rounding) -> Value:
    compute_type = compute_type_of(size)
    dropped, bits = compute_type.fraction - format.fraction, size.view(size.lane.unsigned)
    if format.min_exponent < compute_type.min_exponent and format is not E8M0:
        lifted = (size * 2.0**_LIFT).view(bits.lane) - (_LIFT << compute_type.fraction)
        bits = select(size < 2.0**compute_type.min_exponent, lifted, bits)
    # The bias changes first, since without fraction bits it decides which codes are even.
    bits -= (compute_type.bias - format.bias) << compute_type.fraction
    normal = ((bits + increment(bits, dropped, negative, rounding)) >> dropped).bits

    # Small values are rounded by counting steps. The step is the subnormals' spacing or, without
    # subnormals, the gap from zero to the least value.
    has_gap = format.has_zero and not format.subnormals
    end = format.value_of(1) if has_gap else 2.0 ** (1 - format.bias)
    is_small = size < (end if end <= compute_type.max else math.inf)
    step, low = end if has_gap else format.step, select(is_small, size, 0)
    steps = low / step if has_gap or 1 / step > compute_type.max else low * (1 / step)
    if step > 1:  # a quotient that has underflowed must still round up
        steps = select(low > 0, larger(steps, 2.0**compute_type.min_exponent), steps)
    whole = abs(to_whole(select(negative, -steps, steps), rounding)).to(I32).to(normal.lane)
    if not format.has_zero:
        whole = (
            (steps > 1.5).to(normal.lane)
            if rounding.mode == "nearest_even"
            else larger(whole, 1) - 1
        )
    return select(is_small, whole, normal)
