"""Moves RESHAPE, TRANSPOSE and broadcasting up to the arrays that a kernel reads, as views.

A kernel loops over one shape. A frame tells where a tensor's elements lie along that loop. A
step is computed in the frame in which its readers want it, if they agree and its operands can be
viewed that way. Otherwise it is computed in its own shape, and stored for them to view.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastops._ir.loop import Shape
from fastops.tosa._model import Step, Tensor, strides_of


class Frame(NamedTuple):
    shape: Shape  # the loop's
    strides: Shape  # through the tensor's elements in C order; 0 where it is broadcast

    def view(self) -> tuple[Shape, Shape]:
        """The reshape, and then the transpose, that lay an array along the loop."""
        lengths = [n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True)]
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        ranked = iter(sorted(moving, key=lambda axis: -self.strides[axis]))
        order = [next(ranked) if stride else axis for axis, stride in enumerate(self.strides)]
        return tuple(lengths[axis] for axis in order), tuple(map(order.index, range(len(order))))


class Placed(NamedTuple):
    step: Step
    frame: Frame
    operands: list[Frame | None]  # None for a table


def _through(frame: Frame, shape: Shape, strides: Shape) -> Frame | None:
    """An operand's frame, from that of the result, which has `shape`. None if it is no view."""
    # Adjacent axes that the operand passes through evenly form a run: (first, end, stride).
    runs: list[tuple[int, int, int]] = []
    for length, place, stride in reversed([*zip(shape, strides_of(shape), strides, strict=True)]):
        if length > 1:
            if runs and stride == place // runs[-1][0] * runs[-1][2]:
                runs[-1] = (runs[-1][0], place * length, runs[-1][2])
            else:
                runs.append((place, place * length, stride))
    moved = []
    for length, step in zip(frame.shape, frame.strides, strict=True):
        inside = [
            step // first * stride
            for first, end, stride in runs
            if first <= step and step * length <= end
        ]
        if step and not inside:
            return None
        moved.append(inside[0] if step else 0)
    return Frame(frame.shape, tuple(moved))


def _placed(step: Step, frame: Frame) -> Placed | None:
    operands: list[Frame | None] = []
    for read in step.reads:
        if read.strides is None:
            operands.append(None)
        elif moved := _through(frame, step.result.shape, read.strides):
            operands.append(moved)
        else:
            return None
    return Placed(step, frame, operands)


def place(steps: Sequence[Step], results: Sequence[Tensor]) -> list[Placed]:
    """The steps that `results` depend on, in their order, each with its frame."""
    wanted: dict[Tensor, set[Frame | None]] = defaultdict(set, {x: {None} for x in results})
    found = []
    for step in reversed(steps):
        if frames := wanted.pop(step.result, None):
            agreed = frames.pop() if len(frames) == 1 else None
            own = Frame(step.result.shape, strides_of(step.result.shape))
            placed = (agreed and _placed(step, agreed)) or _placed(step, own)
            assert placed
            found.append(placed)
            for read, frame in zip(step.reads, placed.operands, strict=True):
                wanted[read.tensor].add(frame)
    return found[::-1]
