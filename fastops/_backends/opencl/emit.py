"""Writes a program's instructions as OpenCL C, on vectors of WIDTH lanes.

A mask is a signed vector of all ones or zeros, as wide as whatever was compared.
"""

import zlib
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from fastops._backends.opencl import narrow_lanes, structs
from fastops._backends.opencl.devices import Device
from fastops._ir.folds import parts_of
from fastops._ir.program import Instruction, Port
from fastops._ir.values import F32, I32, MASK, Lane

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"},
    **{"shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="},
}
_MAY_OVERFLOW = {"add", "sub", "mul", "shl"}
_RENAMED = {"abs": "fabs", "neg": "-"}


def c_type(lane: Lane) -> str:
    if lane.kind == "f":
        return {32: "float", 64: "double"}[lane.bits]
    signed = {8: "char", 16: "short", 32: "int", 64: "long"}[lane.bits]
    return f"u{signed}" if lane.kind == "u" else signed


def word_type(size: int) -> str:
    """The vector of 32-bit words that has this many bytes."""
    return f"uint{size // 4}" if size > 4 else "uint"


class Body:
    """The C statements that compute a program, for each of a work-item's `parts` vectors.

    Instruction 7 of part 2 is the variable `v7_2`; an input is `in<port>_2`.
    """

    first_lanes = "position"  # the skeleton's array with the place of each part's first lane

    def __init__(
        self,
        device: Device,
        width: int,
        parts: int,
        uniform_ports: set[int],
        ports: Sequence[Port],
    ) -> None:
        self._ports = ports
        self._uniform_ports = uniform_ports
        self._uniform: set[int] = set()  # the values that are the same in all lanes of a vector
        self._device, self._width, self._parts = device, width, range(parts)
        self._lanes: dict[int, Lane] = {}  # as declared: a mask has the lane of its width
        self.pairs = narrow_lanes.Pairs()
        self.lines: list[str] = []

    def name(self, value: Instruction, part: int, lane: Lane | None = None) -> str:
        """An expression for a value. A mask is converted to the width of `lane`."""
        if value.op == "const":
            return _constant(value, (lane or I32).signed if value.lane == MASK else value.lane)
        text = f"in{value.attr}_{part}" if value.op == "input" else f"v{value.name}_{part}"
        if value.lane == MASK and lane and self._lanes[value.name].bits != lane.bits:
            return f"TO({c_type(lane.signed)}, {text})"
        return text

    def write(self, instructions: Iterable[Instruction]) -> None:
        for step in instructions:
            if self._is_uniform(step):
                self._uniform.add(step.name)
            if step.op in ("input", "const", "struct"):
                continue
            lane = step.lane
            if lane == MASK:
                widths = (self._lanes.get(arg.name, arg.lane) for arg in step.args)
                lane = next((width.signed for width in widths if width != MASK), I32)
            self._lanes[step.name] = lane
            if step.op == "rarely":
                self._rarely(step)
                if self._is_uniform(step):  # known only now that its branch is written
                    self._uniform.add(step.name)
            elif step.op == "group_max":
                self._group_max(step)
            elif step.op == "fold":
                self._fold(step)
            else:
                self.lines += [self._statement(step, lane, part) for part in self._parts]

    def _is_uniform(self, step: Instruction) -> bool:
        if step.op == "input":
            return step.attr in self._uniform_ports
        if step.op in ("field", "by_lane"):
            group = self._ports[step.args[0].attr].group if step.args else self._width
            return bool(step.attr.run(group) >= self._width)
        return step.op == "group_max" or all(
            arg.op == "const" or arg.name in self._uniform for arg in step.args
        )

    def _statement(self, step: Instruction, lane: Lane, part: int) -> str:
        name, kind = self.name(step, part), c_type(lane)
        args = [self.name(arg, part, lane) for arg in step.args]
        if step.op == "look_up":
            return f"V({kind}) {name}; LOOK_UP({kind}, {name}, {args[0]}, {args[1]})"
        if step.op == "constant_entry":
            table = _table_name(step)
            return f"V({kind}) {name}; CONSTANT_ENTRY({kind}, {name}, {table}, {args[0]})"
        width, place = self._width, f"{self.first_lanes}[{part}]"
        if step.op == "field":
            port = self._ports[step.args[0].attr]
            return structs.field(name, args[0], port, step.attr, kind, lane.size, width, place)
        if step.op == "by_lane":
            return f"V({kind}) {name} = {structs.by_lane(step.attr, kind, width, place)};"
        if step.op == "array":
            return f"const V({kind}) {name}[] = {{{', '.join(args)}}};"
        if step.op == "exchange":
            return self._exchange(step, part)
        expression = self._for_registers(step, part, args) or self._expression(step, kind, args)
        # Spreading lane 0 lets a GPU's compiler drop the other lanes.
        if step.name in self._uniform:
            expression = f"(V({kind}))(({expression}).s0)"
        return f"V({kind}) {name} = {expression};"

    def _for_registers(self, step: Instruction, part: int, args: list[str]) -> str | None:
        """A GPU's form of a step on narrow lanes, which its compiler would handle lane by lane."""
        op, lane = step.op, step.lane
        if self._device.is_cpu or lane == MASK or step.name in self._uniform:
            return None
        kind = c_type(lane)
        if op == "select" and step.args[0].op != "const":
            # A mask of another width would first be converted, lane by lane.
            mask = self.name(step.args[0], part)
            if mask != args[0]:
                lanes = (f"{i:x}" for i in range(self._width))
                each = (f"{mask}.s{i} ? {args[1]}.s{i} : {args[2]}.s{i}" for i in lanes)
                return f"(V({kind}))({', '.join(f'({kind})({x})' for x in each)})"
        if (codes := narrow_lanes.widened_bfloat(step)) and self.pairs.is_packed(codes):
            return f"upper_halves({self.name(codes, part)})"
        if "pairs" in self._device.features:
            return self.pairs.expression(step, kind, args)
        return None

    def _expression(self, step: Instruction, kind: str, args: list[str]) -> str:
        op, lane = step.op, step.lane
        if op in ("div", "sqrt") and lane == F32 and not self._device.exact_division:
            wide = [f"TO(double, {arg})" for arg in args]
            return f"TO(float, {' / '.join(wide) if op == 'div' else f'sqrt({wide[0]})'})"
        if op in _MAY_OVERFLOW and lane.kind == "i":  # signed overflow is undefined in C
            a, b = (f"AS({c_type(lane.unsigned)}, {arg})" for arg in args)
            return f"AS({kind}, {a} {_OPERATORS[op]} {b})"
        if op in ("lt", "le"):
            return _order(step, _OPERATORS[op], args)
        if op in _OPERATORS:
            return f"{args[0]} {_OPERATORS[op]} {args[1]}"
        if op == "fmod":
            return f"fmod_{kind}({args[0]}, {args[1]})"
        if op == "select":
            return f"{args[0]} ? {args[1]} : {args[2]}"
        if op in ("view", "convert"):
            return f"{'AS' if op == 'view' else 'TO'}({kind}, {args[0]})"
        if op in ("min", "max"):
            if lane.kind == "f" and "ptx" in self._device.features:
                return f"f{op}({args[0]}, {args[1]})"  # NVIDIA's takes one instruction
            return f"{_order(step, '<' if op == 'min' else '>', args)} ? {args[0]} : {args[1]}"
        return f"{_RENAMED.get(op, op)}({', '.join(args)})"

    def _rarely(self, step: Instruction) -> None:
        condition, then, otherwise = step.args
        for part in self._parts:
            kind = c_type(step.lane)
            self.lines.append(f"V({kind}) {self.name(step, part)} = {self.name(otherwise, part)};")
        needed = " | ".join(self.name(condition, part) for part in self._parts)
        uniform = condition.name in self._uniform
        self.lines.append(f"if (({needed}).s0) {{" if uniform else f"if (any({needed})) {{")
        self.write(step.branch)
        for part in self._parts:
            name, chosen = self.name(step, part), self.name(then, part)
            if uniform:
                self.lines.append(f"if (({self.name(condition, part)}).s0) {name} = {chosen};")
            else:
                self.lines.append(
                    f"{name} = {self.name(condition, part, step.lane)} ? {chosen} : {name};"
                )
        self.lines.append("}")

    def _exchange(self, step: Instruction, part: int) -> str:
        """Read a partner lane, from this vector, a neighbouring work-item or another part."""
        name, kind, vectors = self.name(step, part), c_type(step.lane), step.attr // self._width
        x = self.name(step.args[0], part)
        if not vectors:
            partners = "".join(f"{i ^ step.attr:x}" for i in range(self._width))
            return f"V({kind}) {name} = {x}.s{partners};"
        if self._device.exchanges:
            return f"V({kind}) {name}; EXCHANGE({kind}, {name}, {x}, {vectors})"
        return f"V({kind}) {name} = {self.name(step.args[0], part ^ vectors)};"

    def _fold(self, step: Instruction) -> None:
        turn, index = parts_of(step), f"turn{step.name}"

        def declare(value: Instruction, name: str, expression: str) -> None:
            self.lines.append(f"V({c_type(value.lane)}) {name} = {expression};")

        for (variable, first), part in product(
            zip(turn.state, turn.initial, strict=True), self._parts
        ):
            declare(variable, self.name(variable, part), self.name(first, part))
        # A GPU keeps an array in registers only if every loop over it is unrolled.
        unrolled = not self._device.is_cpu and all(inner.op != "fold" for inner in turn.body)
        self.lines.append(f'_Pragma("{"unroll" if unrolled else "nounroll"}")')
        self.lines.append(f"for (int {index} = 0; {index} < {turn.turns}; {index}++) {{")
        for (item, array), part in product(zip(turn.items, turn.arrays, strict=True), self._parts):
            declare(item, self.name(item, part), f"{self.name(array, part)}[{index}]")
        self.write(turn.body)
        for (variable, then), part in product(
            zip(turn.state, turn.following, strict=True), self._parts
        ):
            declare(variable, f"next_{self.name(variable, part)}", self.name(then, part))
        for variable, part in product(turn.state, self._parts):
            self.lines.append(f"{self.name(variable, part)} = next_{self.name(variable, part)};")
        self.lines.append("}")

    def _group_max(self, step: Instruction) -> None:
        """Write each group's maximum. A group may span several parts, or several work-items."""
        kind, vectors = c_type(step.lane), step.attr // self._width
        count = 1 if self._device.exchanges else vectors
        for first in self._parts[::count]:
            members = self._parts[first : first + count]
            largest = self.name(step.args[0], first)
            for part in members[1:]:
                largest = f"max({largest}, {self.name(step.args[0], part)})"
            width = self._width
            while width > 1:
                name = f"g{step.name}_{first}_{width}"
                self.lines.append(f"{kind}{width} {name} = {largest};")
                largest, width = f"max({name}.lo, {name}.hi)", width // 2
            for bit in range((vectors // count).bit_length() - 1):
                name = f"e{step.name}_{first}_{bit}"
                self.lines.append(f"{kind} {name} = {largest};")
                largest = f"max({name}, exchange_{kind}({name}, {1 << bit}))"
            for part in members:
                self.lines.append(f"V({kind}) {self.name(step, part)} = (V({kind}))({largest});")


def _table_name(step: Instruction) -> str:
    return f"table{zlib.crc32(step.attr)}"


def constant_tables(steps: Iterable[Instruction]) -> list[str]:
    """The definitions, at the program's scope, of the tables that these steps read."""
    tables = {_table_name(step): step for step in steps if step.op == "constant_entry"}
    definitions = []
    for name, step in sorted(tables.items()):
        numbers = ", ".join(map(str, np.frombuffer(step.attr, f"<u{step.lane.size}").tolist()))
        definitions.append(f"constant {c_type(step.lane)} {name}[] = {{{numbers}}};")
    return definitions


def _order(step: Instruction, operator: str, args: list[str]) -> str:
    left = f"COMPARED({args[0]})" if step.args[0].lane.kind == "f" else args[0]
    return f"{left} {operator} {args[1]}"


def _constant(value: Instruction, lane: Lane) -> str:
    bits = value.attr * ((1 << lane.bits) - 1) if value.lane == MASK else value.attr
    unsigned = c_type(lane.unsigned)
    return f"AS({c_type(lane)}, (V({unsigned}))(({unsigned}){bits:#x}UL))"
