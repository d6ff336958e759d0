"""Reads and writes the bit fields of a struct, where its format's row puts them.

To decode, each lane is one element. To encode, each lane holds the elements of one sub-block, so
that a search needs nothing from other lanes.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from fastops._formats.blocks import Bits, Field, StructFormat
from fastops._ir.folds import array, fold
from fastops._ir.structs import Pattern, by_lane, exchange, field, pattern
from fastops._ir.values import F32, I8, I32, U8, U16, U32, Value, const, select

# Values to store, each with its byte offsets.
Stored = list[tuple[Value, Pattern]]


def places_of(part: Bits, lanes_each: int = 1) -> Pattern:
    """Each lane's offset in bits."""
    return pattern(8 * part.byte + part.bit, (lanes_each, 0), *part.digits)


def split_steps(steps: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Split steps in bits into steps between bytes (in bytes) and steps within a byte (in bits)."""
    between = tuple(0 if step % 8 else step // 8 for step in steps)
    return between, tuple(step if step % 8 else 0 for step in steps)


def _read_parts(struct: Value, parts: Sequence[Bits], lanes_each: int) -> Value:
    pieces, position = [], 0
    for part in parts:
        between, within = split_steps(places_of(part, lanes_each).steps)
        byte = field(struct, U8, Pattern(part.byte, between))
        shift = by_lane(Pattern(part.bit, within), U8)
        # x86 cannot shift each byte by its own count, so the first two cases avoid such a shift.
        if part.width == 4 and within[0]:
            pieces.append(select(shift.eq(0), byte & 15, byte >> 4) << position)
        elif part.width == 1:
            is_set = (byte & (const(1, U8) << shift)).ne(0)
            pieces.append(select(is_set, const(1 << position, U8), 0))
        else:
            pieces.append(((byte >> shift) & ((1 << part.width) - 1)) << position)
        position += part.width
    return reduce(operator.or_, pieces)


def read_codes(struct: Value, numbers: Field, block: int, lanes_each: int = 1) -> Value:
    """Each lane's code, as a uint8. `lanes_each` neighbouring lanes share one."""
    code = _read_parts(struct, numbers.parts, lanes_each)
    if numbers.later:
        is_later = by_lane(pattern(0, (block // 2, 0), (2, 1)), U8).ne(0)
        code = select(is_later, _read_parts(struct, numbers.later, lanes_each), code)
    return code


def number_of(code: Value, numbers: Field) -> Value:
    """The float32 number of a uint8 code."""
    return (code.view(I8) + (0 if numbers.signed else numbers.least)).to(I32).to(F32)


def across(combine: Callable[[Value, Value], Value], x: Value, lanes: int) -> Value:
    """Combine each aligned run of lanes in a fixed tree. All its lanes get the result."""
    for bit in range(lanes.bit_length() - 1):
        x = combine(x, exchange(x, 1 << bit))
    return x


def code_of(number: Value, numbers: Field) -> Value:
    """The code of an int32 number, as a uint32."""
    return (number & 0xFF if numbers.signed else number - numbers.least).view(U32)


def _cut(code: Value, parts: Sequence[Bits]) -> Iterator[Value]:
    """The bits of a code that each part holds."""
    for part in parts[:-1]:
        yield code & ((1 << part.width) - 1)
        code >>= part.width
    yield code


def _by_word(part: Bits, count: int) -> dict[int, list[tuple[int, int]]]:
    """Group the first lane's elements by their word's byte offset, as pairs of shift and index."""
    words: dict[int, list[tuple[int, int]]] = {}
    for i in range(count):
        word, shift = divmod(places_of(part).at(i) - 8 * part.byte, 32)
        words.setdefault(part.byte + 4 * word, []).append((shift, i))
    return words


def _placed(word: Value, offset: int, part: Bits, count: int) -> tuple[Value, Pattern]:
    """Move a lane's word to its place, and merge it with those of lanes that share its bytes."""
    between, within = split_steps(places_of(part).steps[count.bit_length() - 1 :])
    if any(within):
        word <<= by_lane(Pattern(0, within), U32)
    for bit, step in enumerate(within):
        word = word | exchange(word, 1 << bit) if step else word
    return word, Pattern(offset, between)


def write_codes(format: StructFormat, codes: Sequence[Value]) -> Stored:
    """The words to store, given the uint32 code of each of the lane's elements."""
    stored, parts = [], format.codes.parts
    for k, part in enumerate(parts):
        bits = [list(_cut(code, parts))[k] for code in codes]
        for offset, members in _by_word(part, len(codes)).items():
            word = reduce(operator.or_, (bits[i] << shift for shift, i in members))
            stored.append(_placed(word, offset, part, len(codes)))
    return stored


def write_nibbles(
    format: StructFormat, elements: Sequence[Value], code: Callable[[Value], Value]
) -> Stored:
    """As `write_codes`, for four-bit codes that take too long to compile once for each element."""
    (part,) = format.codes.parts
    stored = []
    for offset, members in _by_word(part, len(elements)).items():
        from_top = array([elements[i] for _, i in sorted(members, reverse=True)])
        (word,) = fold(lambda state, x: [(state[0] << 4) | code(x)], [const(0, U32)], from_top)
        stored.append(_placed(word, offset, part, len(elements)))
    return stored


def write_numbers(given: Sequence[tuple[Field, Value]], lanes: int) -> Stored:
    """The words to store, given each field's int32 number in each lane. Fields may share bytes."""
    halves: dict[int, Value] = {}  # by the index of 16 bits in the struct
    is_later = by_lane(pattern(0, (lanes // 2, 0), (2, 1)), U32).ne(0)
    for numbers, number in given:
        code = code_of(number, numbers)
        sections = [(numbers.parts, code)]
        if numbers.later:
            sections = [(numbers.parts, select(is_later, 0, code))]
            sections.append((numbers.later, select(is_later, code, 0)))
        for parts, own in sections:
            for part, bits in zip(parts, _cut(own, parts), strict=True):
                place = by_lane(places_of(part), U32)
                for half in sorted({places_of(part).at(lane) >> 4 for lane in range(lanes)}):
                    mine = select((place >> 4).eq(half), bits << (place & 15), 0)
                    halves[half] = halves[half] | mine if half in halves else mine
    return [
        (across(operator.or_, bits, lanes).to(U16), Pattern(2 * half))
        for half, bits in halves.items()
    ]
