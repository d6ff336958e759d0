"""Writes a program as an LLVM function on scalars, for loops that are not fastops' own.

LLVM vectorizes a loop only if its instructions are scalars, not vectors of one lane.
"""

from fastops._backends.cpu import target
from fastops._backends.cpu.emit import Writer
from fastops._ir.program import Instruction, Program
from fastops._ir.values import Lane

# The instructions behind these features exist only for vectors, and a call would not vectorize.
_FOR_VECTORS = frozenset(["to_int", "pick", "calls"])


class _ScalarWriter(Writer):
    def __init__(self) -> None:
        super().__init__(1)

    def vector(self, lane: Lane, count: int = 0) -> str:
        return super().vector(lane, 1).removeprefix("<1 x ").removesuffix(">")

    def constant(self, lane: Lane, bits: int, count: int = 0) -> str:
        return super().constant(lane, bits, 1).removesuffix(">").split()[-1]

    def do(self, statement: str) -> None:
        super().do(statement.replace("<1 x i1>", "i1").replace("<1 x half>", "half"))

    def intrinsic(
        self, name: str, lane: Lane, *args: str, flag: bool = False, count: int = 0
    ) -> str:
        kind = self.vector(lane)
        callee = f"{kind} @llvm.{name}.{'f' if lane.kind == 'f' else 'i'}{lane.bits}"
        typed = [(kind, arg) for arg in args]
        if flag:
            typed.append(("i1", "false"))
        self.declarations[f"declare {callee}({', '.join(kind for kind, _ in typed)})"] = None
        return self.let(f"call {callee}({', '.join(map(' '.join, typed))})")

    def _compute(self, instruction: Instruction) -> str:
        if instruction.op != "from_half":
            return super()._compute(instruction)
        # The fence that follows this conversion in a kernel would keep a loop from vectorizing.
        half = self.let(f"bitcast i16 {self.get(instruction.args[0])} to half")
        return self.let(f"fpext half {half} to float")


def scalar_function(program: Program, name: str) -> str:
    """A module with one function, from the program's inputs to its only output."""
    listing, out = program.listing(target.features() - _FOR_VECTORS), _ScalarWriter()
    out.label("entry")
    for step in listing.walk():
        if step.op == "input":
            out.define(step, f"%a{step.attr}")
    out.run(listing.instructions)
    *inputs, result = (out.vector(port.lane) for port in program.ports)
    out.do(f"ret {result} {out.get(listing.results[0])}")
    parameters = ", ".join(f"{kind} %a{i}" for i, kind in enumerate(inputs))
    head = f"define {result} @{name}({parameters}) alwaysinline nounwind {{"
    return "\n".join([head, *out.lines, "}", *out.declarations])
