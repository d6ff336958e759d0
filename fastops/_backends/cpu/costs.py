"""How wide a program's vectors are, what it costs, and how many threads that is worth."""

from collections.abc import Iterable

from fastops._backends.cpu import structs, target
from fastops._ir.program import Instruction, Program
from fastops._ir.sizes import at_least, at_most

_BATCH_NANOSECONDS = 15_000  # short, so that one stalled core holds up little
_THREAD_NANOSECONDS = 2_500  # the least work worth another thread


def _narrows_through_half(program: Program, steps: list[Instruction]) -> bool:
    """Whether a result of one byte is made by way of float16."""
    outputs = program.ports[program.inputs :]
    return any(x.lane.size == 1 for x in outputs) and any(x.op == "to_half" for x in steps)


def _bytes_computed(steps: Iterable[Instruction]) -> int:
    """The bytes of all the values computed for one element, outside the rare branches."""
    return sum(
        _bytes_computed(step.attr.listing(target.features()).instructions)
        if step.op == "call"
        else step.lane.size
        for step in steps
        if step.op not in ("view", "const")
    )


def shape_of_work(program: Program) -> tuple[int, int]:
    """A program's vector length, and its rough cost in picoseconds an element when cached."""
    if "work" not in program.kernels and structs.chooses_lanes(program):
        program.kernels["work"] = structs.shape_of_work(program)
    if "work" not in program.kernels:
        steps = [i for i in program.listing(target.features()).instructions if i.op != "const"]
        register = target.register_bytes()
        widest = max(step.lane.size for step in steps) if steps else 8
        # Using several registers for each value hides latency, but multiplies the compile time.
        registers = 4 if len(steps) < 200 else 2 if len(steps) < 1000 else 1
        # Each port should fill a register, and so whole cache lines where it can.
        narrowest = min(port.lane.size for port in program.ports)
        filled = max(register // narrowest, 64 if widest < 4 or len(steps) > 30 else 32)
        lanes = min(registers * register // widest, filled)
        # In these two cases each step waits for the last, so more vectors run side by side.
        if program.block > 1:
            lanes = 16 * register // max(widest, 4)
        elif len(steps) < 200 and _narrows_through_half(program, steps):
            lanes *= 2
        moved = sum(port.lane.size / port.group for port in program.ports)
        cost = max(_bytes_computed(steps) / (6 * register), moved / 50)
        program.kernels["work"] = max(lanes, program.group), round(1000 * cost)
    return program.kernels["work"]  # type: ignore[no-any-return]


def share_out(nanoseconds: int, threads: int) -> tuple[int, int]:
    """The threads that this much work is worth, and the batches to cut it into."""
    if nanoseconds < 2 * _THREAD_NANOSECONDS:
        return 1, 1
    # A small job gets one tile for each thread. If a thread is late, another takes its tile.
    threads = at_most(nanoseconds // _THREAD_NANOSECONDS, threads)
    return threads, threads * at_least(nanoseconds // (threads * _BATCH_NANOSECONDS), 1)
