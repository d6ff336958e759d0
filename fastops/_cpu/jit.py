"""numba's JIT engine, with the machine code kept on disk.

numba's own cache is keyed by source file, which generated kernels do not have, and it raises
when its folder is damaged or read-only.
"""

import marshal
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from fastops import _forks, _storage
from fastops._profile import timed
from fastops._settings import portable

_addresses: dict[str, int] = {}

# A child must not inherit an engine that another thread is half-way through changing. These
# hooks run in reverse, which is the order in which numba takes the two locks.
for _lock in (llvm.ffi.lib._lock._lock, global_compiler_lock._lock):
    _forks.hold_across_fork(_lock)


@cache
def _codegen() -> Any:
    with global_compiler_lock:
        return cpu_target.target_context.codegen()


def architecture() -> str:
    return str(_codegen().magic_tuple()[0].split("-")[0])


@cache
def has(flag: str) -> bool:
    """Whether numba's target, which NUMBA_CPU_NAME may narrow, has this LLVM feature."""
    return f"+{flag}" in _codegen().magic_tuple()[2].split(",")


@cache
def features() -> frozenset[str]:
    """What the lowering may leave to the hardware.

    LLVM turns a conversion that the CPU lacks into a call that numba cannot resolve.
    """
    arm = architecture() in ("aarch64", "arm64")
    found = {
        "half": arm or has("f16c"),
        "round": arm or has("sse4.1"),
        "keeps_nan": True,
        "saturate": True,
        "fast_float64": True,
    }
    return frozenset(name for name, present in found.items() if present and not portable())


@cache
def streams_slowly() -> bool:
    """Whether one core writes faster through its cache than past it, as these Xeons do."""
    return llvm.get_host_cpu_name() in ("skylake-avx512", "cascadelake", "cooperlake")


@cache
def is_amd_zen() -> bool:
    return str(llvm.get_host_cpu_name()).startswith("znver")


def register_bytes() -> int:
    return 64 if has("avx512bw") else 32 if has("avx2") else 16


def _cached(name: str, source: str, build: Callable[[str], tuple[Any, str]]) -> int:
    """The address of the function that `build(key)` returns as a library and a symbol."""
    key = _storage.digest(source, _codegen().magic_tuple(), numba.__version__, llvmlite.__version__)
    with global_compiler_lock:
        if key not in _addresses:
            if stored := _storage.load_code(key):
                state, symbol = marshal.loads(stored)
                library = _codegen().unserialize_library(state)
            else:
                with timed(name, "compile", "cpu"):
                    library, symbol = build(f"fastops_{key}")
                _storage.store_code(
                    key, marshal.dumps((library.serialize_using_object_code(), symbol))
                )
            _addresses[key] = library.get_pointer_to_function(symbol)
        return _addresses[key]


def compile_ir(name: str, source: str) -> int:
    """The address of the function `@entry` in LLVM source."""

    def build(symbol: str) -> tuple[Any, str]:
        # All libraries share one engine, so symbols must be unique.
        module = llvm.parse_assembly(source.replace("@entry(", f"@{symbol}("))
        module.triple = llvm.get_process_triple()
        module.verify()
        library = _codegen().create_library(symbol)
        library.enable_object_caching()
        library.add_llvm_module(module)
        library.finalize()
        return library, symbol

    return _cached(name, source, build)


def compile_function(source: str, define: Callable[[], Callable[..., int]], arity: int) -> int:
    """The address of a C function of integers, compiled from the Python one that `define` gives.

    `source` must cover all code that it calls.
    """

    def build(symbol: str) -> tuple[Any, str]:
        function = define()
        function.__qualname__ = symbol
        signature = numba.int64(*[numba.int64] * arity)
        compiled = numba.cfunc(signature, error_model="numpy", _nrt=False, boundscheck=False)
        callback = compiled(function)
        return callback._library, callback.native_name

    return _cached("runtime", source, build)
