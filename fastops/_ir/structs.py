"""Structs in memory, such as a block with its scale, and values that depend on a lane's place."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastops._ir.program import Port
from fastops._ir.values import F32, I32, U32, Lane, Value, const, either, select


class Pattern(NamedTuple):
    """A number for each lane: `base`, plus `steps[b]` for each bit b set in the lane's index."""

    base: int
    steps: tuple[int, ...] = ()

    def at(self, index: int) -> int:
        return self.base + sum(step for bit, step in enumerate(self.steps) if (index >> bit) & 1)

    def run(self, limit: int) -> int:
        """How many neighbouring lanes have the same number, up to `limit`."""
        return min([limit, *(1 << bit for bit, step in enumerate(self.steps) if step)])

    def idle_bits(self, group: int) -> int:
        """The bits of a lane's index in its group that do not change the number."""
        return (group - 1) - sum(1 << bit for bit, step in enumerate(self.steps) if step)


class Cycle(NamedTuple):
    """Like a `Pattern`, but of any numbers, which repeat. `each` neighbouring lanes share one."""

    numbers: tuple[int, ...]
    each: int

    def at(self, index: int) -> int:
        return self.numbers[(index // self.each) % len(self.numbers)]

    def run(self, limit: int) -> int:
        return min(limit, self.each)


def pattern(base: int, *digits: tuple[int, int]) -> Pattern:
    """`digits` has a count and a step for each digit of a lane's index, the fastest first.

    So `pattern(2, (16, 1), (2, 0))` is 2 to 17, twice. Counts are powers of two.
    """
    steps = (step << bit for count, step in digits for bit in range(count.bit_length() - 1))
    return Pattern(base, tuple(steps))


def by_lane(numbers: Pattern, lane: Lane) -> Value:
    """The pattern's number in each lane. The pattern must repeat within one port's group."""
    return Value("by_lane", lane, attr=numbers)


def struct_port(size: int, group: int = 1) -> Port:
    """A port whose elements have `size` bytes, and are shared by `group` lanes."""
    return Port(Lane("u", 8 * size), "struct", group)


def field(struct: Value, lane: Lane, offsets: Pattern) -> Value:
    """What lies at a byte offset in an input's struct."""
    return Value("field", lane, (struct,), offsets)


def elements_of_run(struct: Value, lane: Lane) -> list[Value]:
    """Split a struct that belongs to one lane into its numbers, which have 2 or 4 bytes each."""
    words = [field(struct, U32, Pattern(offset)) for offset in range(0, struct.lane.size, 4)]
    if lane.size == 4:
        return [word.view(lane) for word in words]
    return [half.to(lane) for word in words for half in (word, word >> 16)]


def struct_of(port: Port, fields: Sequence[tuple[Value, Pattern]]) -> Value:
    """An output's struct, from values and their byte offsets, which must cover it.

    Where several lanes have the same offset, the first lane's value is stored.
    """
    values, offsets = zip(*fields, strict=True)
    return Value("struct", port.lane, values, offsets)


def exchange(x: Value, distance: int) -> Value:
    """The 32-bit value of the lane whose index differs in the one bit `distance`."""
    return Value("exchange", x.lane, (x,), distance)


def pick(
    entry: Callable[[Value], Value], keys: Sequence[float], index: Value, span: int = 16
) -> Value:
    """`entry(keys[index])`, computed once a key rather than once a lane. Needs the feature "pick".

    There are 4, 8 or 16 keys, which `entry` gets as float32, and the index is a uint8. Whatever
    else `entry` reads must be the same within each run of `span` lanes, which is 16 or more.
    """
    bits = tuple(const(key, F32).attr for key in keys)
    fours = (Cycle(bits[first : first + 4], span // 4) for first in range(0, len(keys), 4))
    tables = [entry(Value("by_lane", F32, attr=four)) for four in fours]
    words = (table.view(table.lane.unsigned).to(U32) for table in tables)
    return Value("pick", tables[0].lane, (index, *words), span)


def from_book(book: Sequence[float], lane: Lane, index: Value) -> Value:
    """`book[index]` on any target, for 16 constants of int8 or float32 and a uint8 index."""
    constants, wide = [const(number, lane) for number in book], index.to(I32)
    if lane.size == 4:
        portable = _choose(constants, wide, 0)
    else:
        data = bytes(x.attr for x in constants)
        words = [const(int.from_bytes(data[i : i + 4], "little"), U32) for i in range(0, 16, 4)]
        portable = (_choose(words, wide, 2) >> (wide << 3).view(U32)).to(lane)
    return either("pick", pick(lambda key: key.to(lane), book, index), portable)


def _choose(options: Sequence[Value], index: Value, bit: int) -> Value:
    """`options[index >> bit]`, as a tree of choices."""
    if len(options) == 1:
        return options[0]
    odd = (index & (1 << bit)).ne(0)
    halved = [select(odd, b, a) for a, b in zip(options[::2], options[1::2], strict=True)]
    return _choose(halved, index, bit + 1)
