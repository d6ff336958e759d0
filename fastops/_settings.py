"""Process-wide defaults, from the environment and from `config`."""

import operator
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, get_args

import platformdirs

from fastops import _forks
from fastops._errors import FastopsValueError, naming

Backend = Literal["auto", "cpu", "opencl"]
Tuning = Literal["auto", "off", "rapid", "normal", "exhaustive"]
MAX_THREADS = 1024


@dataclass(frozen=True, eq=False)
class Settings:
    """The settings of a call. They compare by identity, since every call hashes them.

    `changed` returns the same object for the same changes.
    """

    threads: int
    backend: Backend = "auto"
    device: Any = None
    tuning: Tuning = "auto"
    recycle: int = 512 << 20

    def changed(self, **changes: Any) -> "Settings":
        return _changed(self, **changes) if changes else self


_changed = lru_cache(256)(replace)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise FastopsValueError(f"{name} must be one of {listed}, not {value!r}")
    return value


def whole_number(name: str, value: Any, low: int, high: int = (1 << 63) - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"from {low} to {high}" if high < (1 << 63) - 1 else f"of {low} or more"
        raise FastopsValueError(f"{name} must be an integer {span}, not {value!r}")
    return operator.index(value)


def _device(name: str, value: Any) -> Any:
    if not (isinstance(value, int | str) or hasattr(value, "int_ptr")):
        raise FastopsValueError(
            f"{name} must be an entry of devices(), its index or part of its name, not {value!r}"
        )
    return value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "backend": lambda name, value: one_of(name, value, get_args(Backend)),
    "device": _device,
    "threads": lambda name, value: whole_number(name, value, 1, MAX_THREADS),
    "tuning": lambda name, value: one_of(name, value, get_args(Tuning)),
    "recycle": lambda name, value: whole_number(name, value, 0),
}


def _default_threads() -> int:
    # OpenMP takes a list, one count per nesting level.
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return min(int(asked), MAX_THREADS)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MAX_THREADS)


@lru_cache(1)
def _from_environment() -> Settings:
    found = {}
    for name, check in _CHECKS.items():
        variable = f"FASTOPS_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            found[name] = check(variable, int(text) if text.isdecimal() else text)
    return Settings(_default_threads()).changed(**found)


def cache_dir() -> Path:
    return Path(os.environ.get("FASTOPS_CACHE_DIR") or platformdirs.user_cache_dir("fastops"))


def portable() -> bool:
    """Whether kernels must do without the target's conversion and saturation instructions."""
    return os.environ.get("FASTOPS_PORTABLE", "0") not in ("", "0")


# The hot path reads this directly. It is None until `current` has read the environment.
active: Settings | None = None
on_change: list[Callable[[Settings], None]] = []

# Each `config` call is a layer, so that blocks in several threads may end in any order.
_layers: list[tuple["weakref.ref[config]", dict[str, Any]]] = []
_lock = _forks.safe_lock()


def current() -> Settings:
    return active or _merge_layers()


def _merge_layers() -> Settings:
    global active
    with _lock:
        # A layer whose `config` object is gone can never be undone, so neighbouring ones are
        # merged.
        for i in reversed(range(1, len(_layers))):
            if _layers[i][0]() is None and _layers[i - 1][0]() is None:
                _layers[i - 1][1].update(_layers.pop(i)[1])
        changes = {name: value for _, layer in _layers for name, value in layer.items()}
        active = _from_environment().changed(**changes)
        for listener in on_change:
            listener(active)
        return active


class config:  # noqa: N801 - used as a function
    """Set defaults for the whole process: for good, or until the end of a `with` block.

    None leaves a setting as it is. Each starts from its environment variable, such as
    FASTOPS_THREADS for `threads`.

    Args:
        backend: "cpu", "opencl", or "auto" (the default), which runs device arrays on their
            device and host arrays wherever is faster.
        device: An entry of `devices()`, its index, part of its name, or your own pyopencl queue
            or context. The default is the first device.
        threads: How many threads a call on the CPU may use, from 1 to 1,024. The default is
            OMP_NUM_THREADS, or else the number of usable CPUs.
        tuning: How long to search for a device kernel's fastest form: "off", "rapid", "normal",
            "exhaustive", or "auto" (the default), which waits until the kernel has run for long
            enough to repay a search.
        recycle: The most bytes of freed results to keep for reuse; 512 MiB by default. 0 releases
            them all.
    """

    def __init__(
        self,
        *,
        backend: Backend | None = None,
        device: Any = None,
        threads: int | None = None,
        tuning: Tuning | None = None,
        recycle: int | None = None,
    ) -> None:
        given = zip(_CHECKS, (backend, device, threads, tuning, recycle), strict=True)
        with naming("config"), _lock:
            layer = {name: _CHECKS[name](name, value) for name, value in given if value is not None}
            _layers.append((weakref.ref(self), layer))
            _merge_layers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _layers[:] = [layer for layer in _layers if layer[0]() is not self]
            _merge_layers()
