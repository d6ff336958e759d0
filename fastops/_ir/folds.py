"""The IR's counted loop, `fold`.

It keeps the code of a search for a block's scale small. Unrolled, that takes seconds to compile.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fastops._ir.program import Instruction, _in_order
from fastops._ir.values import Value


class Body(NamedTuple):
    """One turn of a loop: `results` from the state and items in `variables`, and `invariants`."""

    variables: tuple[Value, ...]
    results: tuple[Value, ...]
    invariants: tuple[Value, ...]


class Turn(NamedTuple):
    """The parts of a listed loop. After it, the `state` variables hold their last values."""

    turns: int
    initial: tuple[Instruction, ...]
    arrays: tuple[Instruction, ...]
    state: tuple[Instruction, ...]
    items: tuple[Instruction, ...]
    body: tuple[Instruction, ...]
    following: tuple[Instruction, ...]


def parts_of(loop: Instruction) -> Turn:
    args, branch, states = loop.args, loop.branch, loop.attr
    variables = len(args) - states
    arrays = args[states:variables]
    declared = branch[:states], branch[states:variables]
    return Turn(
        len(arrays[0].args), args[:states], arrays, *declared, branch[variables:], args[variables:]
    )


def operations(instructions: Iterable[Instruction]) -> int:
    """How many operations a lane usually runs."""
    return sum(
        parts_of(step).turns * operations(parts_of(step).body) if step.op == "fold" else 1
        for step in instructions
        if step.op not in ("const", "view")
    )


def array(items: Sequence[Value]) -> Value:
    """Values of one type, for `fold` to visit."""
    return Value("array", items[0].lane, tuple(items))


def fold(
    step: Callable[..., Sequence[Value]], initial: Sequence[Value], *arrays: Value
) -> list[Value]:
    """The last state, after `state = step(state, *items)` for each place in the arrays.

    The state holds no masks. Values that depend on neither the state nor the items are computed
    once, before the loop.
    """
    state = [Value("variable", x.lane) for x in initial]
    items = [Value("variable", x.lane) for x in arrays]
    results = tuple(step(state, *items))
    if [x.lane for x in results] != [x.lane for x in state]:
        raise TypeError("a loop's state must keep its types")
    variables = (*state, *items)
    body = Body(variables, results, _invariants(results, variables))
    loop = Value("fold", initial[0].lane, (*initial, *arrays, *body.invariants), body)
    return [Value("final", x.lane, (loop,), i) for i, x in enumerate(initial)]


def _invariants(results: Sequence[Value], variables: Sequence[Value]) -> tuple[Value, ...]:
    """The values that a loop's body reads, but that depend on none of its variables."""
    varies = dict.fromkeys(variables, True)
    read = list(results)
    for value in _in_order(results, varies, lambda value: value.args):
        varies[value] = any(varies[arg] for arg in value.args)
        if varies[value]:
            read += value.args
    return tuple(dict.fromkeys(value for value in read if not varies[value]))
