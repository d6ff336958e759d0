"""Writes the running totals of reductions. A float sum keeps its order whatever the vectors are.

The order is a balanced tree over the row, padded with zeros. Each vector is a subtree, and waits
on a stack for its sibling: as in a binary counter, each trailing one in its number is a carry.
"""

from fastops._backends.cpu import target, vectors
from fastops._backends.cpu.emit import shuffle_mask
from fastops._backends.cpu.rows import dealing
from fastops._backends.cpu.rows.writer import RowWriter, Word
from fastops._ir.program import Instruction
from fastops._ir.reductions import is_ordered
from fastops._ir.values import U32, U64, Lane

_MAX_DEPTH = 32
_SHUFFLE_BYTES = 16  # x86 shuffles fastest within such parts of a register


def _combine(out: RowWriter, step: Instruction, a: str, b: str) -> str:
    if step.attr == "max":
        return out.intrinsic("umax", step.lane, a, b)
    return out.let(f"{'fadd' if step.lane.kind == 'f' else 'add'} {out.vector(step.lane)} {a}, {b}")


def carries(out: RowWriter, number: str, last: str, depth: str) -> str:
    """How many stacked subtrees to add to subtree `number`. A row's last subtree takes all."""
    ones = out.call("i64", "llvm.cttz.i64", f"i64 {out.word('xor', number, -1)}", "i1 true")
    return out.let(f"select i1 {last}, i64 {depth}, i64 {ones}")


def push_across(
    out: RowWriter, step: Instruction, stack: str, pitch: Word, depth: str, count: str
) -> None:
    """Add one element of several rows to a float sum, with `count` carries."""
    vector = out.vector(step.lane)
    total = out.variable(vector, out.get(step.args[0]))
    with out.loop(0, count) as i:
        below = out.take(
            vector, out.at(stack, out.word("sub", out.word("sub", depth, 1), i), pitch)
        )
        out.put(vector, _combine(out, step, below, out.take(vector, total)), total)
    out.put(vector, out.take(vector, total), out.at(stack, out.word("sub", depth, count), pitch))


def add_across(out: RowWriter, step: Instruction, address: str) -> None:
    """Add one element of several rows to a reduction that needs no stack."""
    vector = out.vector(step.lane)
    out.put(vector, _combine(out, step, out.take(vector, address), out.get(step.args[0])), address)


def _add_shuffles(
    out: RowWriter, lane: Lane, count: int, a: str, b: str, picks: list[int], apart: int
) -> str:
    """The lanes `picks` of two vectors of `count`, each added to the lane `apart` after it."""
    vector = out.vector(lane, count)
    left, right = (
        out.let(
            f"shufflevector {vector} {a}, {vector} {b}, {shuffle_mask(i + shift for i in picks)}"
        )
        for shift in (0, apart)
    )
    # On AMD's cores, LLVM would merge the two shuffles and the add into a horizontal add, which
    # takes twice as long.
    right = out.intrinsic("arithmetic.fence", lane, right, count=len(picks))
    return out.let(f"fadd {out.vector(lane, len(picks))} {left}, {right}")


def _add_pairs(out: RowWriter, lane: Lane, count: int, a: str, b: str) -> str:
    """In each part of the result, the sums of neighbours in that part of `a`, then of `b`."""
    part = _SHUFFLE_BYTES // lane.size
    starts = [first + side for first in range(0, count, part) for side in (0, count)]
    return _add_shuffles(
        out, lane, count, a, b, [s + i for s in starts for i in range(0, part, 2)], 1
    )


def _subtrees(out: RowWriter, lane: Lane, x: str) -> str:
    """Add neighbours until one part of a register is left."""
    part = _SHUFFLE_BYTES // lane.size
    count = max(min(target.register_bytes() // lane.size, out.lanes // part), part)
    starts = range(0, out.lanes, count)
    vectors = [out.shuffle(out.vector(lane), x, range(first, first + count)) for first in starts]

    def halve() -> list[str]:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        return [_add_pairs(out, lane, count, a, b) for a, b in pairs]

    # After these rounds, lane i of each part has the sum of that part of the ith register.
    for _ in range(part.bit_length() - 1 if count > part else 0):
        vectors = halve()
    while count > part:
        picks = [first + i for first in range(0, count, 2 * part) for i in range(part)]
        vectors = [_add_shuffles(out, lane, count, x, x, picks, part) for x in vectors]
        count //= 2
    while len(vectors) > 1:
        vectors = halve()
    return vectors[0]


def is_count(step: Instruction) -> bool:
    """Whether a reduction adds up ones and zeros that a mask chooses, as 64-bit integers."""
    terms = step.args[0]
    if (step.attr, step.lane, terms.op) != ("add", U64, "select"):
        return False
    return [(x.op, x.attr) for x in terms.args[1:]] == [("const", 1), ("const", 0)]


class Total:
    """The running total of a row whose vectors lie along it. Each row needs a new one."""

    def __init__(self, out: RowWriter, step: Instruction, lanes: int, is_dealt: bool) -> None:
        """`lanes` is the length of the slices that `add` takes. See `dealing` for `is_dealt`."""
        self._out, self._step, self._is_dealt = out, step, is_dealt
        self._subtrees: list[str] = []
        self._count = _SHUFFLE_BYTES // step.lane.size if is_ordered(step.lane) else lanes
        if is_count(step):
            self._count = min(lanes, target.register_bytes() // U64.size)
        self._vector = out.vector(step.lane, self._count)
        self._total = out.variable(self._vector, "zeroinitializer")
        if is_ordered(step.lane):
            self._stack = out.variable(f"[{_MAX_DEPTH} x {self._vector}]")
            self._depth = out.variable("i64", 0)

    def add(self, left: str) -> None:
        """Add a vector, or its next slice. `left` counts the row's elements from that point on."""
        out, step, vector = self._out, self._step, self._vector
        x = self._narrow_count(left) if is_count(step) else out.padded(step.args[0], left)
        if is_ordered(step.lane) and self._is_dealt:
            self._subtrees.append(dealing.sums_of_four(out, step.lane, x))
        elif is_ordered(step.lane):
            self._subtrees.append(_subtrees(out, step.lane, x))
        elif is_count(step):
            out.put(
                vector, out.let(f"add {vector} {out.take(vector, self._total)}, {x}"), self._total
            )
        else:
            out.put(vector, _combine(out, step, out.take(vector, self._total), x), self._total)

    def _narrow_count(self, left: str) -> str:
        """Add a vector's ones on 32-bit lanes, and widen only the few sums that are left."""
        out, terms = self._out, self._step.args[0]
        narrow = terms._replace(name=~terms.name, lane=U32)
        out.define(
            narrow, out.let(f"trunc {out.vector(U64)} {out.get(terms)} to {out.vector(U32)}")
        )
        x, count = out.padded(narrow, left), out.lanes
        while count > self._count:
            halves = range(count // 2), range(count // 2, count)
            a, b = (out.shuffle(out.vector(U32, count), x, half) for half in halves)
            count //= 2
            x = out.let(f"add {out.vector(U32, count)} {a}, {b}")
        return out.let(f"zext {out.vector(U32, count)} {x} to {self._vector}")

    def end_vector(self, index: str, left: str) -> None:
        """Finish the vector at `index`, from which the row has `left` elements to its end."""
        out, step, vector = self._out, self._step, self._vector
        if not is_ordered(step.lane):
            return
        if self._is_dealt:
            lanes, out.lanes = out.lanes, out.lanes // dealing.HANDS
            sums = vectors.join(out, step.lane, out.lanes // len(self._subtrees), self._subtrees)
            self._subtrees, out.lanes = [_subtrees(out, step.lane, sums)], lanes
        # The stack holds short vectors, each of which is later summed as a tree. Merging them by
        # adding neighbouring pairs keeps the tree's order.
        while len(self._subtrees) > 1:
            pairs = zip(self._subtrees[::2], self._subtrees[1::2], strict=True)
            self._subtrees = [_add_pairs(out, step.lane, self._count, a, b) for a, b in pairs]
        out.put(vector, self._subtrees.pop(), self._total)
        depth, last = out.take("i64", self._depth), out.word("icmp sle", left, out.lanes)
        count = carries(out, out.word("udiv", index, out.lanes), last, depth)
        with out.loop(0, count) as i:
            top = out.word("sub", out.word("sub", depth, 1), i)
            below = out.take(vector, out.at(self._stack, top, _SHUFFLE_BYTES))
            merged = _add_pairs(out, step.lane, self._count, below, out.take(vector, self._total))
            out.put(vector, merged, self._total)
        top = out.word("sub", depth, count)
        out.put(vector, out.take(vector, self._total), out.at(self._stack, top, _SHUFFLE_BYTES))
        out.put("i64", out.word("add", top, 1), self._depth)

    def finish(self, address: str) -> None:
        out, lane, count = self._out, self._step.lane, self._count
        x = out.take(self._vector, self._total)
        if is_ordered(lane):
            while count > 1:
                x = _add_shuffles(out, lane, count, x, x, list(range(0, count, 2)), 1)
                count //= 2
            out.put(out.vector(lane, 1), x, address)
            return
        kind, op = f"i{lane.bits}", "umax" if self._step.attr == "max" else "add"
        function = f"llvm.vector.reduce.{op}.v{count}{kind}"
        out.put(kind, out.call(kind, function, f"{self._vector} {x}"), address)
