"""What LLVM makes of the kernels, on CPUs that this machine need not have."""

import platform
import re
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest

import fastops
from fastops._backends.cpu import jit, target

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="LLVM has only the host's target"
)

# A kernel is shaped for the size of the registers, so it is tried on the CPUs that share it.
CPUS = {
    16: ["nehalem"],
    32: ["haswell", "znver3"],
    64: ["skylake-avx512", "sapphirerapids", "znver4"],
}[target.register_bytes()]
TYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int16", "uint8"]


def assembly(source, cpu):
    machine = llvm.Target.from_triple("x86_64-unknown-linux").create_target_machine(cpu, opt=3)
    module = llvm.parse_assembly(source)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def without_streaming(plan):
    """LLVM silently drops the hint, or stores scalars, where it has no such store for a vector."""
    pattern = re.compile(r"movnt(ps|pd|dq)\s+%[xyz]mm")
    return [cpu for cpu in CPUS if not pattern.search(assembly(plan.source, cpu))]


@pytest.mark.parametrize("dtype", TYPES)
def test_results_can_bypass_the_caches(dtype):
    x, wide = np.ones(4096, dtype), np.ones(4096, np.float32)
    with fastops.config(backend="cpu"):
        plans = [fastops.plan(fastops.cast, wide, x.dtype), fastops.plan(fastops.add, x, x)]
    assert list(map(without_streaming, plans)) == [[], []]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_so_can_a_decoders_at_numpys_alignment(dtype):
    blocks = fastops.quantize_blocks(np.ones(4096, np.float32), "q4_0")
    plan = fastops.plan(fastops.dequantize_blocks, blocks, dtype, backend="cpu")
    assert "align 16, !nontemporal" in plan.source and without_streaming(plan) == []


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_and_those_of_a_kernel_that_reduces(dtype):
    scaled = fastops.fuse(lambda x: (x / x.max(-1, keepdims=True)).astype(dtype))
    plan = fastops.plan(scaled, np.ones((4, 4096), np.float32), backend="cpu")
    assert without_streaming(plan) == []


@pytest.mark.skipif(target.register_bytes() == 16, reason="the stack is aligned to that already")
def test_spilled_vectors_are_aligned():
    """Or one may lie across two pages, depending on where the thread's stack happens to be."""
    spills = fastops.fuse(lambda x: np.sin(x) ** x + np.log(x) * 0.7215)
    with mock.patch.object(jit, "_cached", wraps=jit._cached) as compiled:
        fastops.plan(spills, np.ones(4096, np.float32), backend="cpu")
    source = compiled.call_args.args[1]
    assert re.search(r"andq\s+\$-(32|64), %rsp", assembly(source, CPUS[0]))
