"""Every case, by name."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from bench.cases import (
    backends,
    breaks,
    calibration,
    casts,
    checkpoints,
    cuda,
    cuda_functions,
    cuts,
    everyday,
    formulas,
    functions,
    gguf,
    gpu,
    kept,
    latency,
    operators,
    own_code,
    quantization,
    reductions,
    shapes,
    statistics,
    tosa,
    training,
    whole_functions,
)
from bench.model import Case

_MODULES = (
    casts,
    operators,
    functions,
    formulas,
    whole_functions,
    cuts,
    breaks,
    quantization,
    gguf,
    reductions,
    statistics,
    everyday,
    kept,
    checkpoints,
    own_code,
    training,
    calibration,
    tosa,
    latency,
    shapes,
    backends,
    gpu,
    cuda,
    cuda_functions,
)
ALL = {case.name: case for module in _MODULES for case in module.CASES}


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def select(patterns: Sequence[str], skipped: Sequence[str] = ()) -> list[Case]:
    """The cases that match a group, a name or a glob, in the order of the patterns."""
    for pattern in (*patterns, *skipped):
        if not any(_matches(name, pattern) for name in ALL):
            groups = ", ".join(dict.fromkeys(case.group for case in ALL.values()))
            raise ValueError(f"no case matches {pattern!r}; the groups are {groups}")
    names = dict.fromkeys(n for pattern in patterns or ["*"] for n in ALL if _matches(n, pattern))
    return [ALL[n] for n in names if not any(_matches(n, pattern) for pattern in skipped)]
