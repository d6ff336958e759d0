"""Other systems, processors and Pythons, imitated. CI also runs on them; see docs/platforms.md."""

import re
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

import fastops
from fastops._backends.cpu import emit, jit, target
from fastops._backends.cpu.runtime import intrinsics
from tests.support import run_python

ARM = jit.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "")


def arm_assembly(source):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(ARM.triple).create_target_machine(ARM.cpu, opt=3)
    module = llvm.parse_assembly(source)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def test_a_system_that_cannot_fork():
    """Windows lacks both the hooks and the locks' method that the hooks call."""
    script = """
import os, threading, numba, numpy, pyopencl
del os.register_at_fork, threading._PyRLock._at_fork_reinit
threading.RLock = threading._PyRLock
import fastops._backends.cpu.compiler, fastops._backends.opencl.kernels
print(fastops.cast(numpy.float32([1, 300]), "uint8", backend="cpu"))
"""
    assert run_python("-c", script).strip() == "[  1 255]"


def test_each_python_has_its_own_compiled_runtime(monkeypatch):
    """The runtime has the layouts of Python's objects compiled in."""
    keys = []
    monkeypatch.setattr(jit, "_cached", lambda name, source, *_: keys.append(source))
    for suffix in (".cpython-314-x86_64-linux-gnu.so", ".cpython-314t-x86_64-linux-gnu.so"):
        monkeypatch.setattr(jit, "EXTENSION_SUFFIXES", [suffix, ".so"])
        jit.compile_functions("module", [], "source")
    assert keys[0] != keys[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fastops.cast(x, np.uint8),
        lambda x: fastops.where(x > 3, x, 3),
        lambda x: fastops.where(x <= 3, x, 3),
    ],
)
def test_arm_kernels_avoid_the_maximum_that_passes_a_signalling_nan(function, monkeypatch):
    monkeypatch.setattr(emit, "jit", SimpleNamespace(target=lambda: ARM))
    features = target.features() - {"to_int"}  # an x86 instruction
    monkeypatch.setattr(target, "features", lambda: features)
    plan = fastops.plan(fastops.fuse(function), np.ones(64, np.float32), backend="cpu")
    assembly = arm_assembly(plan.source)
    assert "fcmg" in assembly and not re.search("fm(ax|in)nm", assembly)


def test_arm_threads_pause_and_set_their_float_mode(monkeypatch):
    monkeypatch.setattr(intrinsics, "_X86", False)
    monkeypatch.setattr(intrinsics, "_ARM", True)
    module, word = ir.Module(), ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(word, [word]), "entry")
    builder = ir.IRBuilder(function.append_basic_block())
    intrinsics._pause(builder)
    builder.ret(intrinsics._swap_float_mode(builder, *function.args))
    assert re.search(r"(?s)isb.*mrs\s+x\d+, FPCR.*msr\s+FPCR, x0", arm_assembly(str(module)))


def test_the_longer_cache_line_of_apples_processors(tmp_path):
    script = """
from unittest import mock
import numpy as np, llvmlite.binding
with mock.patch("platform.machine", lambda: "arm64"):
    import fastops
    from fastops._backends.cpu.runtime import records

x = np.arange(1 << 24, dtype=np.int32)
for view in (x[3:], x.reshape(4096, -1).T, x.reshape(-1, 4)[:999, :3]):
    out = np.empty(view.size + 5, np.float32)[5:].reshape(view.shape)
    assert np.array_equal(fastops.cast(view, np.float32, out=out, backend="cpu"), view)
print(records.CACHE_LINE)
"""
    assert run_python("-c", script, FASTOPS_CACHE_DIR=str(tmp_path)).strip() == "128"
