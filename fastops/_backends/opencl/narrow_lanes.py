"""A GPU's forms of steps on 16-bit lanes, which its compiler would unpack and do one by one."""

from collections.abc import Sequence

from fastops._ir.program import Instruction
from fastops._ir.values import U16, U32

# These primitives leave two results in each word.
_PACKING = {"to_bfloat", "to_half", "add_half", "sub_half", "mul_half"}
_ON_PAIRS = {"and", "or", "xor", "add"}


def _shifts_by(step: Instruction, op: str, count: int) -> bool:
    return step.op == op and step.args[1].op == "const" and step.args[1].attr == count


def widened_bfloat(step: Instruction) -> Instruction | None:
    """The 16-bit codes that the step moves to the upper halves of words, if it does that."""
    if not (step.lane == U32 and _shifts_by(step, "shl", 16) and step.args[0].op == "convert"):
        return None
    (codes,) = step.args[0].args
    return codes if codes.lane == U16 else None


class Pairs:
    """Tracks the values that lie two to a word, starting from the ports loaded as words.

    A step on other values is left to the compiler, since packing them would cost what it saves.
    """

    def __init__(self) -> None:
        self.ports: set[int] = set()
        self._made: set[int] = set()

    def is_packed(self, value: Instruction) -> bool:
        if value.op == "view":
            return self.is_packed(value.args[0])
        if value.op == "input":
            return value.attr in self.ports
        return value.op in _PACKING or value.name in self._made

    def expression(self, step: Instruction, kind: str, args: Sequence[str]) -> str | None:
        """The step as a call of a function in cl/nvidia.cl, if there is one that suits it."""
        operands = [arg for arg in step.args if arg.op != "const"]
        if step.lane.bits != 16 or not (operands and all(map(self.is_packed, operands))):
            return None
        if step.lane.kind == "i" and _shifts_by(step, "shr", 15):
            function, args = "spread_signs", args[:1]
        elif step.op in ("min", "max"):
            function = f"{step.op}_{kind}_pairs"
        elif step.op in _ON_PAIRS:
            function = f"{step.op}_pairs"
        else:
            return None
        self._made.add(step.name)
        return f"AS({kind}, {function}({', '.join(f'AS(ushort, {arg})' for arg in args)}))"
