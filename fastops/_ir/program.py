"""A program: what one kernel computes from its operands, in the order to compute it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple

from fastops._ir.primitives import check_available
from fastops._ir.values import U8, Lane, Value


class Port(NamedTuple):
    """How a kernel reads or writes one operand. The roles:

    "array"    one element per `group` lanes: repeated when read, the first lane's when written
    "packed"   `group` lanes share a byte, the first in the low bits
    "counter"  no memory: the lane holds its own offset
    "table"    read only through `look_up`
    "struct"   `group` lanes share an element as wide as `lane`: see `structs`
    """

    lane: Lane
    role: Literal["array", "packed", "counter", "table", "struct"] = "array"
    group: int = 1

    @property
    def is_coded(self) -> bool:
        """Whether one element in memory serves several lanes, or is a struct of several values."""
        return self.group > 1 or self.role == "struct"

    @property
    def alignment(self) -> int:
        """The bytes that an element's address is usually a multiple of."""
        return math.gcd(self.lane.size, 4) if self.role == "struct" else self.lane.size


class Instruction(NamedTuple):
    """One step of a listing, which defines the value `name`.

    An "input" has its port's index as `attr`. A "rarely" and a "fold" have a `branch`: see
    `folds.parts_of` for the layout of a fold's.
    """

    name: int
    op: str
    lane: Lane
    args: tuple[Instruction, ...]
    attr: Any
    branch: tuple[Instruction, ...] = ()


class Listing(NamedTuple):
    instructions: tuple[Instruction, ...]
    results: tuple[Instruction, ...]

    def walk(self) -> Iterator[Instruction]:
        pending = list(self.instructions)
        while pending:
            yield (instruction := pending.pop())
            pending += instruction.branch


def read(port: Port, source: Any) -> Value:
    """An input. `source` is any hashable that tells the caller which array to bind."""
    return Value("input", port.lane, attr=(source, port))


def _in_order(
    roots: Sequence[Value], done: dict[Value, Any], needs: Callable[[Value], Sequence[Value]]
) -> Iterator[Value]:
    """Yield each value after the values that it needs. The caller must add each to `done`.

    The walk keeps its own stack, since graphs are too deep for recursion.
    """
    stack = list(reversed(roots))
    while stack:
        if stack[-1] in done:
            stack.pop()
        elif missing := [arg for arg in needs(stack[-1]) if arg not in done]:
            stack += reversed(missing)
        else:
            yield stack.pop()


def inputs_of(root: Value) -> list[tuple[Any, Port]]:
    """The source and the port of each input that `root` depends on."""
    seen: dict[Value, None] = {}
    for value in _in_order([root], seen, lambda value: value.args):
        seen[value] = None
    return list(dict.fromkeys(value.attr for value in seen if value.op == "input"))


def substitute(root: Value, inputs: Mapping[tuple[Any, Port], Value]) -> Value:
    """A copy of `root` with these values in place of its inputs."""
    copies: dict[Value, Value] = {}
    for value in _in_order([root], copies, lambda value: value.args):
        if value.op == "input":
            copies[value] = inputs[value.attr]
        else:
            args = tuple(copies[arg] for arg in value.args)
            copies[value] = Value(value.op, value.lane, args, value.attr)
    return copies[root]


def rebind(root: Value, change: Callable[[Any], Any]) -> Value:
    """A copy of `root` whose inputs come from `change(source)`."""
    return substitute(root, {(x, port): read(port, change(x)) for x, port in inputs_of(root)})


def _lanes_together(value: Value) -> int:
    if value.op == "fold":
        seen = dict.fromkeys(value.attr.invariants)
        for inner in _in_order(value.attr.results, seen, lambda value: value.args):
            seen[inner] = None
        return max(map(_lanes_together, seen))
    return (
        2 * value.attr if value.op == "exchange" else value.attr if value.op == "group_max" else 1
    )


class Program:
    """What one kernel computes. Its ports are the inputs, as in `sources`, then the outputs."""

    def __init__(self, name: str, outputs: Sequence[tuple[Value, Port]]) -> None:
        self.name = name
        self._roots = [value for value, _ in outputs]
        seen: dict[Value, None] = {}
        for value in _in_order(self._roots, seen, lambda value: value.args):
            seen[value] = None
        self._inputs = list(dict.fromkeys(value.attr for value in seen if value.op == "input"))
        self.sources = [source for source, _ in self._inputs]
        self.ports = (*(port for _, port in self._inputs), *(port for _, port in outputs))
        self.inputs = len(self._inputs)
        # The lanes that must be computed together.
        self.block = max(map(_lanes_together, seen), default=1)
        self.reductions = [value for value in seen if value.op == "reduce"]
        self._listings: dict[frozenset[str], Listing] = {}
        self.kernels: dict[Any, Any] = {}  # the back ends keep their compiled variants here

    @property
    def keeps_rows(self) -> bool:
        """Whether a loop's last axis is a row, which is never cut."""
        return bool(self.reductions)

    @cached_property
    def group(self) -> int:
        """The number of lanes at whose multiples the inner axis may be cut."""
        return max(self.block, *(port.group for port in self.ports))

    def may_repeat(self, port: int) -> bool:
        """Whether a back end may fill a vector from one element, lanes past the end included.

        Repeating is wrong where the extra lanes are packed beside real ones, since they must then
        read as zero.
        """
        packs = any(port.role == "packed" for port in self.ports[self.inputs :])
        _, role, group = self.ports[port]
        return port < self.inputs and role not in ("packed", "struct") and (group > 1 or not packs)

    def applied_to(self, args: Sequence[Value]) -> Value:
        """The only result, with these values in place of the inputs."""
        (root,) = self._roots
        return substitute(root, dict(zip(self._inputs, args, strict=True)))

    def listing(self, features: frozenset[str]) -> Listing:
        """The instructions for a target with these features, each computed once."""
        if features not in self._listings:
            self._listings[features] = self._list(features)
        return self._listings[features]

    def _list(self, features: frozenset[str]) -> Listing:
        # An expression has the same name in every branch that computes it.
        names: dict[Any, int] = {}
        resolved = {"after", "either", "number"} | (set() if "calls" in features else {"call"})
        inlined = cache(lambda call: call.attr.applied_to(call.args))

        def needs(value: Value) -> Sequence[Value]:
            if value.op == "call" and "call" in resolved:
                return [inlined(value)]
            if value.op == "either":
                return [value.args[value.attr not in features]]
            return value.args[::2] if value.op == "rarely" else value.args

        def scope(
            roots: Sequence[Value], done: dict[Value, Instruction], known: dict[Any, Instruction]
        ) -> Listing:
            listed = []
            for value in _in_order(roots, done, needs):
                check_available(value.op, features)
                args = [done[arg] for arg in needs(value)]
                if value.op in resolved:
                    done[value] = args[-1]
                    continue
                if value.op == "final":
                    done[value] = args[0].branch[value.attr]
                    continue
                branch: tuple[Instruction, ...] = ()
                if value.op == "rarely":
                    # The branch gets copies, since later instructions cannot use its values.
                    branch, (then,) = scope(value.args[1:2], dict(done), dict(known))
                    args.insert(1, then)
                attr = self._inputs.index(value.attr) if value.op == "input" else value.attr
                if value.op == "fold":
                    branch, args = loop(value.attr, args, dict(done), dict(known))
                    attr = len(value.attr.results)
                key = (value.op, value.lane, attr, *(arg.name for arg in args))
                if key not in known:
                    name = names.setdefault(key, len(names))
                    known[key] = Instruction(name, value.op, value.lane, tuple(args), attr, branch)
                    listed.append(known[key])
                done[value] = known[key]
            return Listing(tuple(listed), tuple(done[root] for root in roots))

        def loop(
            body: Any,
            args: list[Instruction],
            done: dict[Value, Instruction],
            known: dict[Any, Instruction],
        ) -> tuple[tuple[Instruction, ...], list[Instruction]]:
            """The branch and the arguments of a "fold"."""
            count = len(body.variables)
            done.update(zip(body.invariants, args[count:], strict=True))
            for variable in body.variables:
                name = names.setdefault(object(), len(names))
                done[variable] = Instruction(name, "variable", variable.lane, (), None)
            listed, following = scope(body.results, done, known)
            return (*map(done.__getitem__, body.variables), *listed), [*args[:count], *following]

        # Reductions come first, so that none is listed inside a branch.
        listed, results = scope([*self.reductions, *self._roots], {}, {})
        return Listing(listed, results[len(self.reductions) :])


@cache
def copy_of_bytes() -> Program:
    return Program("copy", [(read(Port(U8), 0), Port(U8))])
