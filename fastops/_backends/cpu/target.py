"""The CPU that kernels are compiled for: what it has, and how its memory behaves."""

from functools import cache

import llvmlite.binding as llvm

from fastops import _interrupts
from fastops._backends.cpu import jit
from fastops._settings import portable


def architecture() -> str:
    return jit.target().triple.split("-")[0]


@cache
def has(flag: str) -> bool:
    return f"+{flag}" in jit.target().flags.split(",")


@cache
def features() -> frozenset[str]:
    """The features that the lowering may leave to this CPU's instructions.

    LLVM turns a conversion that the CPU lacks into a call that numba cannot resolve.
    """
    arm = architecture() in ("aarch64", "arm64")
    found = {
        "half": arm or has("f16c"),
        "short_lanes": arm or has("f16c"),
        "round": arm or has("sse4.1"),
        "pick": has("avx2"),
        "to_int": register_bytes() == 32,
        "calls": True,
        "keeps_nan": True,
        "saturate": True,
        "fast_float64": True,
    }
    return frozenset(name for name, present in found.items() if present and not portable())


@cache
@_interrupts.deferred()
def _host_name() -> str:
    return str(llvm.get_host_cpu_name())


def streams_slowly() -> bool:
    """Whether one core writes faster through its cache than past it, as these Xeons do."""
    return _host_name() in ("skylake-avx512", "cascadelake", "cooperlake")


def is_amd_zen() -> bool:
    return _host_name().startswith("znver")


def register_bytes() -> int:
    return 64 if has("avx512bw") else 32 if has("avx2") else 16
