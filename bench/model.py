"""What a benchmark is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Record = dict[str, Any]  # one case's results, as they are stored in JSON

LEVEL = 0.95  # "level with" a peer allows this much for noise


class UnavailableError(Exception):
    """A case or contender cannot run on this machine or on these operands. Not a failure."""


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Contender:
    run: Callable[[], Any]
    read: Callable[[Any], Array] | None = None  # from a result to the values that are checked
    before: Callable[[], Any] = _nothing  # precedes each sample, untimed
    after: Callable[[], Any] = _nothing  # ends each sample, timed
    sample_seconds: float = 2e-4  # calls are batched to last this long


@dataclass(frozen=True)
class Work:
    """A case at one size. Contenders are made late, so that each can fail alone.

    "fastops" is the subject, "fastops:..." a variant, "copy:..." a limit, and the rest are peers.
    """

    contenders: Mapping[str, Callable[[], Contender]]
    bytes: int = 0  # read plus written
    expected: Array | None = None
    tolerance: float = 0.0
    # Figures other than times, by the name of their measure.
    figures: Mapping[str, Callable[[], float]] = field(default_factory=dict)
    # Samples that the case took itself, as of peers that live in another environment.
    timed_apart: Mapping[str, list[float]] = field(default_factory=dict)


def role(name: str) -> str:
    family = name.partition(":")[0]
    return family if family in ("fastops", "copy") else "peers"


class Target(NamedTuple):
    """`speed` and `time` are ratios to the fastest of `against`: names, "copy" or "peers".

    `extra` is the seconds taken beyond its time.
    """

    measure: Literal["speed", "time", "extra", "seconds", "GB/s", "allocation", "GiB", "memory"]
    bound: float
    against: tuple[str, ...] = ()
    mean: bool = False  # holds for the geometric mean of the group, not for each case


def speed(bound: float, *against: str, mean: bool = False) -> Target:
    return Target("speed", bound, against, mean)


@dataclass(frozen=True)
class Case:
    group: str
    title: str
    power: int  # the size is 2**power elements
    build: Callable[[int], Work]
    targets: tuple[Target, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.group}/{self.title}/2^{self.power}"
