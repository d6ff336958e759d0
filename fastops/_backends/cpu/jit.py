"""Keeps numba's machine code on disk, and loads it.

numba's own cache is keyed by source file, which generated kernels do not have, and it raises when
its folder is damaged or read-only. Importing numba takes longer than everything else that a short
script asks of fastops, so numba is imported only on a cache miss.
"""

import logging  # noqa: F401 - Its fork hook must be registered before those below.
import marshal
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from fastops import _forks, _interrupts, _storage
from fastops._backends.cpu import elf
from fastops._profile import timed

_addresses: dict[str, list[int]] = {}
_lock = threading.RLock()

# A child must not inherit an engine that another thread is half-way through changing. These
# hooks run in reverse, which is the order in which the two locks are taken. The lock of `logging`
# comes last, since numba logs while a thread holds these two.
_forks.hold_across_fork(llvm.ffi.lib._lock._lock)
_forks.hold_across_fork(_lock)


class Target(NamedTuple):
    triple: str
    cpu: str
    flags: str

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


def _compiler() -> ModuleType:
    with _lock:
        from fastops._backends.cpu import compiler
    return compiler


@cache
@_interrupts.deferred()
def target() -> Target:
    """What numba compiles for, which NUMBA_CPU_NAME may narrow."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    key = _storage.digest(llvm.get_process_triple(), host, settings, llvmlite.__version__)
    # The key cannot know of settings in numba's own file, or those that a program has assigned.
    storable = not ("numba" in sys.modules or os.path.exists(".numba_config.yaml"))
    if storable and (stored := _storage.load_code(key)):
        return Target(*marshal.loads(stored))
    with _lock:
        found = _compiler().describe_target()
    if storable:
        _storage.store_code(key, marshal.dumps(found))
    return Target(*found)


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(target().triple).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    _forks.keep_forever(engine)  # workers outlive this module
    return engine


def _cached(
    name: str, source: str, build: Callable[[str], bytes], suffixes: Sequence[str] = ("",)
) -> list[int]:
    """The address of `symbol + suffix` for each suffix, in the code that `build(symbol)` gives.

    The addresses stay valid for good, since launches hold them as plain numbers.
    """
    key = _storage.digest(source, target(), llvmlite.__version__)
    symbol = f"fastops_{key}"  # all code shares one engine
    if key in _addresses:
        return _addresses[key]
    with _lock, _interrupts.deferred():
        if key not in _addresses:
            if not (code := _storage.load_code(key)):
                with timed(name, "compile", "cpu"):
                    code = build(symbol)
                _storage.store_code(key, code)
            _engine().add_object_file(
                llvm.ObjectFileRef.from_data(elf.with_constants_as_code(code))
            )
            _engine().finalize_object()
            _addresses[key] = [_engine().get_function_address(symbol + x) for x in suffixes]
        return _addresses[key]


def compile_ir(name: str, source: str) -> int:
    """The address of the function `@entry` in LLVM source. It must be `nounwind`."""
    # The source was written for this target, whatever numba has been told since.
    pinned = f'nounwind "target-cpu"="{target().cpu}" "target-features"="{target().flags}"'
    # LLVM aligns the vectors that it spills only if there is a frame pointer. A spilled vector that
    # lies across two pages makes a kernel up to three times slower.
    whole = source.replace("nounwind", f'{pinned} "frame-pointer"="all"')

    def build(symbol: str) -> bytes:
        named = whole.replace("@entry(", f"@{symbol}(")
        return bytes(_compiler().from_ir(named, simplify_first=True))

    (address,) = _cached(name, whole, build)
    return address


def compile_functions(write: Callable[[str], str], names: Sequence[str], source: str) -> list[int]:
    """The address of each `prefix + name` in the LLVM source that `write(prefix)` gives.

    `write` is called only on a cache miss, so `source` must cover all that its result depends on.
    """

    def build(symbol: str) -> bytes:
        return bytes(_compiler().from_ir(write(symbol), simplify_first=False))

    # The code reads Python's objects, whose layouts differ between versions and builds. The
    # suffix of extension modules names the ABI, as in ".cpython-314t-x86_64-linux-gnu.so".
    return _cached("runtime", EXTENSION_SUFFIXES[0] + source, build, names)
