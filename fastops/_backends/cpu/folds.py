"""Writes a counted loop, and the arrays that it visits, as LLVM vector IR."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastops._ir.folds import parts_of
from fastops._ir.program import Instruction

if TYPE_CHECKING:
    from fastops._backends.cpu.emit import Writer


def _item(out: Writer, array: Instruction, address: str, index: int | str) -> str:
    return out.let(f"getelementptr {out.vector(array.lane)}, ptr {address}, i64 {index}")


def array(out: Writer, step: Instruction) -> tuple[str, int]:
    vector, address = out.vector(step.lane), f"%{out.fresh('array')}"
    # An `alloca` runs only once if it is in the entry block.
    out.lines.insert(1, f"  {address} = alloca {vector}, i64 {len(step.args)}")
    for i, value in enumerate(step.args):
        out.do(f"store {vector} {out.get(value)}, ptr {_item(out, step, address, i)}")
    return address, 0


def fold(out: Writer, step: Instruction) -> tuple[str, int]:
    turn = parts_of(step)
    name, initial = out.fresh("fold"), [out.get(value) for value in turn.initial]
    before = out.block
    out.do(f"br label %{name}")
    out.label(name)
    top = len(out.lines)
    for i, variable in enumerate(turn.state):
        out.define(variable, f"%{name}.{i}")
    for variable, source in zip(turn.items, turn.arrays, strict=True):
        place = _item(out, source, out.get(source), f"%{name}.i")
        out.define(variable, out.let(f"load {out.vector(variable.lane)}, ptr {place}"))
    marker = out.lines[top]
    out.run(turn.body)
    following = [out.get(value) for value in turn.following]
    out.do(f"%{name}.next = add nuw nsw i64 %{name}.i, 1")
    more = out.let(f"icmp ult i64 %{name}.next, {turn.turns}")
    out.do(f"br i1 {more}, label %{name}, label %{name}.end, !llvm.loop !1")

    # Arrays in the body have inserted lines above the loop, so find its top again.
    top = out.lines.index(marker, top)
    out.lines[top:top] = [
        f"  %{name}.i = phi i64 [0, %{before}], [%{name}.next, %{out.block}]",
        *(
            f"  %{name}.{i} = phi {out.vector(x.lane)} [{first}, %{before}], [{then}, %{out.block}]"
            for i, (x, first, then) in enumerate(zip(turn.state, initial, following, strict=True))
        ),
    ]
    out.label(f"{name}.end")
    for variable, value in zip(turn.state, following, strict=True):
        out.define(variable, value)
    return "", 0
