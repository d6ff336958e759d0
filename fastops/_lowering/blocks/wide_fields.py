"""Reads and writes fields whose numbers may cross bytes, as the grid formats have them.

A part of such a field lies within one word of up to 32 bits, counted from the part's first byte.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from fastops._formats.blocks import Field
from fastops._ir.structs import Pattern, by_lane, exchange, field
from fastops._ir.values import U32, Lane, Value
from fastops._lowering.blocks.fields import Stored, places_of, split_steps


def _word_lane(bits: int) -> Lane:
    """The narrowest lane that holds so many bits, or else the widest."""
    return Lane("u", 8 if bits <= 8 else 16 if bits <= 16 else 32)


def read_wide(struct: Value, numbers: Field, lanes_each: int) -> Value:
    """Each lane's number, as a uint32. `lanes_each` neighbouring lanes share one."""
    pieces, position = [], 0
    for part in numbers.parts:
        between, within = split_steps(places_of(part, lanes_each).steps)
        lane = _word_lane(part.bit + sum(within) + part.width)
        word = field(struct, lane, Pattern(part.byte, between)).to(U32)
        bits = (word >> by_lane(Pattern(part.bit, within), U32)) & ((1 << part.width) - 1)
        pieces.append(bits << position)
        position += part.width
    return reduce(operator.or_, pieces)


def write_wide(given: Sequence[tuple[Field, Sequence[Value]]]) -> Stored:
    """The words to store, given the lane's uint32 numbers for each field, which may share words."""
    words: dict[tuple[int, tuple[int, ...]], Value] = {}  # by offset, and steps between lanes
    for numbers, values in given:
        position = 0
        for part in numbers.parts:
            places = places_of(part)
            steps = places.steps[len(values).bit_length() - 1 :]
            for i, value in enumerate(values):
                word, shift = divmod(places.at(i) - 8 * part.byte, 32)
                bits = ((value >> position) & ((1 << part.width) - 1)) << shift
                key = part.byte + 4 * word, steps
                words[key] = words[key] | bits if key in words else bits
            position += part.width
    stored = []
    for (offset, steps), merged in words.items():
        between, within = split_steps(steps)
        if within[0]:  # two neighbouring lanes share a byte
            merged <<= by_lane(Pattern(0, within), U32)
            merged |= exchange(merged, 1)
        stored.append((merged.to(_word_lane(steps[0])), Pattern(offset, between)))
    return stored
