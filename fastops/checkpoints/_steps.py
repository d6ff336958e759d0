"""A new checkpoint is a list of steps, one for each weight. A step's work is cut into tasks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._report import TensorReport

CHUNK = 1 << 22  # elements in a task. A seed's stochastic rounding depends on it.


class Tally(NamedTuple):
    """What became of some weights."""

    weights: int = 0
    signal: float = 0.0  # the sum of their squares
    noise: float | None = None  # the sum of their squared errors, if it was measured
    clamped: int = 0
    overflowed: int = 0
    zeroed: int = 0


class Piece(NamedTuple):
    """The result of a task."""

    # By tensor name, the index to start writing at, and the values.
    writes: Mapping[str, tuple[int, Array]]
    tally: Tally


Task = Callable[[], Piece]


class TensorStep(NamedTuple):
    report: TensorReport
    shard: Path  # the file of the source whose counterpart takes the outputs
    outputs: list[Tensor]
    tasks: Iterable[Task]  # each needs bounded memory, and may run on any thread


def progress_bar(weights: int, shown: bool) -> "tqdm[Any]":
    """A progress bar, which appears only if it is `shown` and standard error is a terminal."""
    hidden = None if shown else True
    return tqdm(total=weights, unit=" weights", unit_scale=True, leave=False, disable=hidden)


def spans(tensor: Tensor, length: int = 0) -> Iterator[tuple[int, int]]:
    """The tensor's elements in ranges of about `length`, or by default of about one task each."""
    length = max((length or CHUNK) // tensor.grain, 1) * tensor.grain
    for first in range(0, tensor.size, length):
        yield first, min(first + length, tensor.size)


def elementwise_step(
    old: Tensor, new: Tensor, change: Callable[[Array, int], tuple[Array, Tally]], reason: str = ""
) -> TensorStep:
    """A step that maps `old` to `new`. `change` takes some elements and the first's index."""

    def task(first: int, last: int) -> Piece:
        values, tally = change(old.read(first, last), first)
        return Piece({new.name: (first, values)}, tally)

    tasks = (partial(task, *span) for span in spans(old))
    before = old.stored_as or old.type
    report = TensorReport(old.name, old.unpacked_shape, before, new.type, reason=reason)
    return TensorStep(report, old.path, [new], tasks)


def copy_step(tensor: Tensor, reason: str = "") -> TensorStep:
    return elementwise_step(tensor, tensor, lambda x, _: (x, Tally(x.size)), reason)


def matching(
    option: str, patterns: Iterable[str], names: Iterable[str], warnings: list[str]
) -> Iterator[tuple[str, str]]:
    """Each pattern with each name that it matches. A layer's name stands for its weight's."""
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        forms = (pattern, f"{pattern}.weight")
        found = [n for n in names if n in forms or any(fnmatchcase(n, form) for form in forms)]
        if not found:  # not an error: it may match in another shard of the checkpoint
            warnings.append(f"{option} {pattern!r} matches no tensor")
        yield from ((pattern, name) for name in found)
