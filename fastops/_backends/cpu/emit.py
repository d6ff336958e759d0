"""Writes a program's instructions, loads and stores as LLVM vector IR."""

import itertools
import struct
from collections.abc import Iterable

from fastops._backends.cpu import folds, jit, structs, subroutines, tables, target, vectors
from fastops._ir.program import Instruction, Port, Program
from fastops._ir.values import F32, U8, Lane

# By lane kind: signed, unsigned or mask, float.
_INSTRUCTIONS = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("sdiv", "udiv", "fdiv"),
    "fmod": ("", "", "frem"),
    "and": ("and", "and", ""),
    "or": ("or", "or", ""),
    "xor": ("xor", "xor", ""),
    "shl": ("shl", "shl", ""),
    "shr": ("ashr", "lshr", ""),
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "le": ("icmp sle", "icmp ule", "fcmp ole"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
}
_INTRINSICS = {
    "min": ("smin", "umin", ""),
    "max": ("smax", "umax", ""),
    "add_sat": ("sadd.sat", "uadd.sat", ""),
    "sub_sat": ("ssub.sat", "usub.sat", ""),
    "abs": ("", "", "fabs"),
    **{op: ("", "", op) for op in ("fma", "sqrt", "rint", "floor", "ceil", "trunc")},
}
_COLUMN = {"i": 0, "u": 1, "b": 1, "f": 2}
# Other modules write these primitives, and choose the length of each result.
_WRITTEN_APART = {
    "look_up": tables.look_up,
    "constant_entry": tables.constant_entry,
    "field": structs.field,
    "by_lane": structs.by_lane,
    "exchange": structs.exchange,
    "pick": structs.pick,
    "array": folds.array,
    "fold": folds.fold,
    "call": subroutines.call,
}


def _scalar(lane: Lane) -> str:
    return {32: "float", 64: "double"}[lane.bits] if lane.kind == "f" else f"i{lane.bits}"


def shuffle_mask(indexes: Iterable[int]) -> str:
    items = [f"i32 {index}" for index in indexes]
    return f"<{len(items)} x i32> <{', '.join(items)}>"


class Writer:
    """Collects the lines of one LLVM function, whose vectors have `lanes` lanes."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.first = 0  # the index of lane 0, where a vector is written in slices
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        # Each value's name in LLVM, and its length. A value that is the same across a group of
        # lanes has one element for each group.
        self._values: dict[int, tuple[str, int]] = {}
        self.structs: dict[int, tuple[str, Port]] = {}  # each struct input's address and port
        self.subroutines: dict[tuple[Program, int], str] = {}  # by program and lanes, the symbol
        self.block = "entry"
        self._names = itertools.count()

    def vector(self, lane: Lane, count: int = 0) -> str:
        return f"<{count or self.lanes} x {_scalar(lane)}>"

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._names)}"

    def define(self, value: Instruction, name: str, count: int = 0) -> None:
        self._values[value.name] = name, count or self.lanes

    def compact(self, value: Instruction) -> tuple[str, int]:
        """A value's LLVM name and length, without spreading shared elements over their lanes."""
        return self._values[value.name]

    def let(self, expression: str) -> str:
        """Write an instruction with a result, and return the result's new name."""
        name = self.fresh("%v")
        self.do(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.lines.append(f"  {statement}")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def constant(self, lane: Lane, bits: int, count: int = 0) -> str:
        text = str(bits)
        if lane.kind == "f":
            # LLVM spells every float as the bits of a double.
            number = struct.unpack("f", struct.pack("I", bits))[0] if lane == F32 else None
            text = f"0x{bits:016X}" if number is None else f"0x{struct.pack('>d', number).hex()}"
        return f"<{', '.join([f'{_scalar(lane)} {text}'] * (count or self.lanes))}>"

    def shuffle(self, vector: str, value: str, indexes: Iterable[int]) -> str:
        return self.let(f"shufflevector {vector} {value}, {vector} poison, {shuffle_mask(indexes)}")

    def intrinsic(
        self, name: str, lane: Lane, *args: str, flag: bool = False, count: int = 0
    ) -> str:
        count = count or self.lanes
        vector = self.vector(lane, count)
        callee = f"{vector} @llvm.{name}.v{count}{'f' if lane.kind == 'f' else 'i'}{lane.bits}"
        types, typed = [vector] * len(args), [f"{vector} {arg}" for arg in args]
        if flag:
            types.append("i1")
            typed.append("i1 false")
        self.declarations[f"declare {callee}({', '.join(types)})"] = None
        return self.let(f"call {callee}({', '.join(typed)})")

    def get(self, value: Instruction) -> str:
        """A value as an LLVM operand, spread to the full number of lanes if it is shorter."""
        if value.op == "const":
            return self.constant(value.lane, value.attr)
        x, count = self._values[value.name]
        if count in (0, self.lanes):
            return x
        spread = (i * count // self.lanes for i in range(self.lanes))
        return self.shuffle(self.vector(value.lane, count), x, spread)

    def run(self, instructions: Iterable[Instruction]) -> None:
        lanes = self.lanes
        for step in instructions:
            if step.op == "group_max":
                maxima = self._group_max(step.lane, self.get(step.args[0]), step.attr)
                self._values[step.name] = maxima, lanes // step.attr
            elif step.op in _WRITTEN_APART:
                self._values[step.name] = _WRITTEN_APART[step.op](self, step)
            elif step.op not in ("input", "const", "struct"):
                if step.op != "rarely":
                    counts = [self._values[arg.name][1] for arg in step.args if arg.op != "const"]
                    self.lanes = max(counts, default=1)
                self._values[step.name] = self._compute(step), self.lanes
                self.lanes = lanes

    def _compute(self, instruction: Instruction) -> str:
        _, op, lane, operands, _, _ = instruction
        if op == "rarely":
            return self._rarely(instruction)
        args = list(map(self.get, operands))
        source = operands[0].lane
        vector, result, column = self.vector(source), self.vector(lane), _COLUMN[source.kind]
        if op in ("shl", "shr"):
            args[1] = self._shift_count(operands[1], args[1])
        if op in ("lt", "le") and source.kind == "f":
            return self._order_floats(_INSTRUCTIONS[op][column], source, args)
        if op in _INSTRUCTIONS:
            return self.let(f"{_INSTRUCTIONS[op][column]} {vector} {args[0]}, {args[1]}")
        if op in ("min", "max") and lane.kind == "f":
            test = "fcmp olt" if op == "min" else "fcmp ogt"
            return self.select(lane, self._order_floats(test, lane, args), *args)
        if op in _INTRINSICS:
            x = self.intrinsic(_INTRINSICS[op][column], lane, *args)
            # Without the fence, LLVM drops the select that gives a negative operand the canonical
            # NaN, and x86's own NaN has its sign bit set.
            return self.intrinsic("arithmetic.fence", lane, x) if op == "sqrt" else x
        half = f"<{self.lanes} x half>"
        match op:
            case "select":
                if single := self._uniform(operands[0]):
                    return self.let(f"select i1 {single}, {result} {args[1]}, {result} {args[2]}")
                return self.select(lane, *args)
            case "view":
                return self.let(f"bitcast {vector} {args[0]} to {result}")
            case "neg":
                return self.let(f"fneg {vector} {args[0]}")
            case "convert":
                return self._convert(_conversion(source, lane), vector, args[0], lane)
            case "clz":
                return self.intrinsic("ctlz", lane, args[0], flag=True)
            case "to_half":
                narrow = self.let(f"fptrunc {vector} {args[0]} to {half}")
                return self.let(f"bitcast {half} {narrow} to {result}")
            case "from_half":
                narrow = self.let(f"bitcast {vector} {args[0]} to {half}")
                return self._convert("fpext", half, narrow, lane)
            case "to_int":
                name = "llvm.x86.avx.cvtt.ps2dq.256"
                return vectors.by_register(self, name, (source, lane), 8, *args)
            case "mul_hi":
                return self._multiply_high(lane, *args)
        raise NotImplementedError(op)

    def _uniform(self, value: Instruction) -> str | None:
        """The scalar that all lanes of `value` hold, or None if they are not known to be equal.

        LLVM hoists a vector of one repeated scalar out of the loop, and then forgets that its lanes
        are equal. It then builds masks a lane at a time, and shifts each lane by its own count.
        """
        if self.lanes == 1 or self._values.get(value.name, ("", 0))[1] != 1:
            return None
        return self.let(f"extractelement {self.vector(value.lane)} {self.get(value)}, i32 0")

    def _shift_count(self, count: Instruction, spread: str) -> str:
        """The count modulo the width."""
        lane, vector = count.lane, self.vector(count.lane)
        if not (single := self._uniform(count)):
            return self.let(f"and {vector} {spread}, {self.constant(lane, lane.bits - 1)}")
        single = self.let(f"and {_scalar(lane)} {single}, {lane.bits - 1}")
        first = self.let(f"insertelement {vector} poison, {_scalar(lane)} {single}, i32 0")
        return self.shuffle(vector, first, [0] * self.lanes)

    def _order_floats(self, test: str, lane: Lane, args: list[str]) -> str:
        """Compare two vectors of floats.

        On Arm, LLVM merges a comparison and a select of the same values into `fmaxnm` or `fminnm`,
        which return NaN for a signalling NaN. A fence hides that the values are the same.
        """
        if jit.target().is_arm:
            args = [self.intrinsic("arithmetic.fence", lane, x) for x in args]
        return self.let(f"{test} {self.vector(lane)} {args[0]}, {args[1]}")

    def _convert(self, instruction: str, vector: str, x: str, lane: Lane) -> str:
        x = self.let(f"{instruction} {vector} {x} to {self.vector(lane)}")
        # LLVM 22 loses the sign of zero when it narrows a select of a widened float.
        return self.intrinsic("arithmetic.fence", lane, x) if instruction == "fpext" else x

    def select(self, lane: Lane, condition: str, then: str, otherwise: str) -> str:
        vector = self.vector(lane)
        mask = f"<{self.lanes} x i1>"
        return self.let(f"select {mask} {condition}, {vector} {then}, {vector} {otherwise}")

    def _rarely(self, instruction: Instruction) -> str:
        condition, then, otherwise = instruction.args
        usual, before, name = self.get(otherwise), self.block, f"rare{next(self._names)}"
        # A mask with one lane for each group is tested without being spread over all lanes.
        mask, count = self._values.get(condition.name) or (self.get(condition), self.lanes)
        bits = self.let(f"bitcast <{count} x i1> {mask} to i{count}")
        needed = self.let(f"icmp ne i{count} {bits}, 0")
        self.do(f"br i1 {needed}, label %{name}, label %{name}.end")
        self.label(name)
        # The branch may redefine values from before it, so they are restored afterwards.
        outside = dict(self._values)
        self.run(instruction.branch)
        merged = self.get(then)
        if count > 1:
            merged = self.select(instruction.lane, self.get(condition), merged, usual)
        last = self.block
        self._values |= outside
        self.do(f"br label %{name}.end")
        self.label(f"{name}.end")
        vector = self.vector(instruction.lane)
        return self.let(f"phi {vector} [{usual}, %{before}], [{merged}, %{last}]")

    def _multiply_high(self, lane: Lane, a: str, b: str) -> str:
        count = target.register_bytes() // 2
        if lane.bits == 16 and target.has("avx2") and self.lanes >= count:
            # LLVM misses this instruction when one factor is the same throughout the loop.
            name = "avx512.pmulhu.w.512" if count == 32 else "avx2.pmulhu.w"
            return vectors.by_register(self, f"llvm.x86.{name}", (lane, lane), count, a, b)
        double = Lane("u", 2 * lane.bits)
        vector, wide = self.vector(lane), self.vector(double)
        a, b = (self.let(f"zext {vector} {x} to {wide}") for x in (a, b))
        product = self.let(f"mul {wide} {a}, {b}")
        upper = self.let(f"lshr {wide} {product}, {self.constant(double, lane.bits)}")
        return self.let(f"trunc {wide} {upper} to {vector}")

    def _group_max(self, lane: Lane, x: str, group: int) -> str:
        """Halve all the groups at once, until each has one lane."""
        count = self.lanes
        while group > 1:
            vector, count, group = self.vector(lane, count), count // 2, group // 2
            firsts = [i + i // group * group for i in range(count)]
            a, b = (self.shuffle(vector, x, (i + half for i in firsts)) for half in (0, group))
            half_vector = self.vector(lane, count)
            larger = self.let(f"icmp ugt {half_vector} {a}, {b}")
            x = self.let(f"select <{count} x i1> {larger}, {half_vector} {a}, {half_vector} {b}")
        return x

    def load(self, name: int, port: Port, address: str, splat: bool) -> None:
        if port.role == "table":
            self._values[name] = address, 0
            return
        if port.role == "struct":
            self.structs[name] = address, port
            return
        count = 1 if splat else self.lanes // port.group
        x = self.let(f"load {self.vector(port.lane, count)}, ptr {address}, align 1")
        packed = port.role == "packed"
        self._values[name] = (
            (self._unpack(x, count, port.group), self.lanes) if packed else (x, count)
        )

    def _unpack(self, x: str, count: int, group: int) -> str:
        """Unpack bytes by splitting each field in two, until each lane has one field."""
        for bits in (4, 2, 1)[: group.bit_length() - 1]:
            pair = Lane("u", 16)
            wide = self.vector(pair, count)
            x = self.let(f"zext {self.vector(U8, count)} {x} to {wide}")
            moved = self.let(f"shl {wide} {x}, {self.constant(pair, 8 - bits, count)}")
            x = self.let(f"or {wide} {x}, {moved}")
            x = self.let(f"and {wide} {x}, {self.constant(pair, 0x101 * (2**bits - 1), count)}")
            count *= 2
            x = self.let(f"bitcast {wide} {x} to {self.vector(U8, count)}")
        return x

    def narrow(self, port: Port, x: str) -> str:
        """The elements that a port stores."""
        if port.role != "packed":
            return self.shuffle(self.vector(port.lane), x, range(0, self.lanes, port.group))
        count, pair = self.lanes, Lane("u", 16)
        for bits in (1, 2, 4)[4 - port.group.bit_length() :]:
            wide = self.vector(pair, count // 2)
            x = self.let(f"bitcast {self.vector(U8, count)} {x} to {wide}")
            count //= 2
            moved = self.let(f"lshr {wide} {x}, {self.constant(pair, 8 - bits, count)}")
            x = self.let(f"or {wide} {x}, {moved}")
            x = self.let(f"trunc {wide} {x} to {self.vector(U8, count)}")
        return x


def _conversion(source: Lane, target: Lane) -> str:
    if source.kind == "f" and target.kind == "f":
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.kind == "f":
        return "fptosi" if target.kind == "i" else "fptoui"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if target.bits > source.bits:
        return "sext" if source.kind == "i" else "zext"
    return "trunc" if target.bits < source.bits else "bitcast"
