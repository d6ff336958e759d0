"""Writes the fields of structs and lane patterns as OpenCL C. The macros are in cl/structs.cl."""

import math
from collections.abc import Sequence

from fastops._ir.program import Port
from fastops._ir.structs import Pattern


def number(numbers: Pattern, position: str, low: int = 1) -> str:
    """C for a pattern's number at the lane `position`, which is a multiple of `low`."""
    terms = [
        f"(int)((({position}) >> {bit}) & 1) * {step}"
        for bit, step in enumerate(numbers.steps)
        if step and (1 << bit) >= low
    ]
    return " + ".join([str(numbers.base), *terms])


def by_lane(numbers: Pattern, kind: str, width: int, position: str) -> str:
    first = number(numbers, position, width)
    within = ", ".join(str(numbers.at(i) - numbers.base) for i in range(width))
    return f"(V({kind}))(({kind})({first})) + (V({kind}))({within})"


def _element(port: Port, offsets: Pattern, kind: str, size: int, place: str) -> str:
    aligned = math.gcd(port.alignment, offsets.base, *offsets.steps) % size == 0
    return f"{'ONE' if aligned else 'UNALIGNED'}({kind}, {place})"


def field(
    name: str,
    structs: str,
    port: Port,
    offsets: Pattern,
    kind: str,
    size: int,
    width: int,
    position: str,
) -> str:
    """C that declares the vector `name`, and loads a field of the structs into it.

    `structs` names an array with the address of each struct of the vector.
    """
    run = offsets.run(min(width, port.group))
    first, count = f"{structs}[0] + {number(offsets, position, width)}", width // run
    if count == 1:
        return f"V({kind}) {name} = (V({kind}))({_element(port, offsets, kind, size, first)});"
    steps = [offsets.at(i) - offsets.base for i in range(0, width, run)]
    if port.group >= width and steps == list(range(0, count * size, size)):
        spread = "".join(f"{i // run:x}" for i in range(width))
        return f"V({kind}) {name} = LOOSE({kind}, {count}, {first}).s{spread};"
    place = f"{structs}[i / {port.group}] + {number(offsets, f'{position} + i')}"
    element = _element(port, offsets, kind, size, place)
    return f"V({kind}) {name}; FROM_LANES({kind}, {name}, {element})"


def store(
    port: Port, address: str, fields: Sequence[tuple[str, str, int, Pattern]], part: int
) -> str:
    """C that stores fields into structs. `address` is the address of lane i's struct.

    Each of `fields` is a value, its C type, its size in bytes, and its offsets.
    """
    lane, unions, stores = f"position[{part}] + i", [], []
    for k, (value, kind, size, offsets) in enumerate(fields):
        unions.append(f"LANES({kind}, WIDTH) field{k} = {{{value}}};")
        target = _element(port, offsets, kind, size, f"at + {number(offsets, lane)}")
        first = f"!(({lane}) & {offsets.idle_bits(port.group)})"
        stores.append(f"if ({first}) {target} = field{k}.lane[i];")
    each = f"EACH_LANE(i, WIDTH) if (i < count[{part}]) {{ global uchar *at = {address};"
    return "\n        ".join(["{", *unions, each, *stores, "} }"])
