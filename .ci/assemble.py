"""Compiles the kernels of `fastops check` for targets that this machine lacks, and runs none.

Usage: assemble.py CLANG PTXAS
"""

import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyopencl as cl

import fastops
from fastops._cli.check_cases import GROUPS, Case, run_batch
from tests.opencl.support import altered

CLANG, PTXAS = sys.argv[1:]
GPU = {"is_cpu": False, "is_pocl_cpu": False, "shares_memory": False}
PLAIN = frozenset({"round", "saturate", "half"})


def sources(batches, **fields):
    """What the driver would be asked to build, on a device with these fields."""
    with (
        altered(**fields),
        fastops.config(tuning="off"),
        mock.patch.object(cl, "Program") as program,
        mock.patch.object(cl, "Kernel") as kernel,
        mock.patch.object(cl, "enqueue_nd_range_kernel", lambda q, *_: cl.enqueue_marker(q)),
        mock.patch("fastops._backends.opencl.private_api.set_bytes_argument"),
        # No kernel runs, so the flag by which one reports a bad value is never written.
        mock.patch("fastops._dispatch.launch._is_set", return_value=False),
    ):
        kernel().get_work_group_info.return_value = 1024
        for batch in batches:
            run_batch(batch, "opencl")
    assert program.call_count
    return [call.args[1] for call in program.call_args_list]


def compile_for(target, source, *options):
    command = [CLANG, "-x", "cl", "-cl-std=CL1.2", "-w", "-S", "-target", target, *options]
    return subprocess.check_output([*command, "-o", "-", "-"], input=source, text=True)


def assemble(source, gpu, version):
    ptx = compile_for("nvptx64-nvidia-cuda", source, "-O1", "-fgnu-keywords")
    # clang passes inline PTX through unread, so it need not know the GPU. ptxas does read it.
    ptx = re.sub(r"\.version .*\n\.target \w+", f".version {version}\n.target {gpu}", ptx)
    command = [PTXAS, "--compile-only", "-O0", "--gpu-name", gpu, "-o", "/dev/null", "-"]
    subprocess.run(command, input=ptx, text=True, check=True)
    return ptx


def check_nvidia(batches):
    # The oldest GPU and PTX that each set of features is for.
    ptx = [assemble(x, "sm_80", "7.0") for x in sources(batches, **GPU, features=PLAIN | {"ptx"})]
    with_fp8 = sources(batches, **GPU, features=PLAIN | {"ptx", "fp8"})
    ptx += [assemble(source, "sm_89", "8.1") for source in with_fp8]
    with_pairs = sources(batches, **GPU, features=PLAIN | {"ptx", "fp8", "pairs"})
    ptx += [assemble(source, "sm_90", "8.1") for source in with_pairs if source not in with_fp8]
    written = set(re.findall(r'"(\w+\.[\w.]+)[" ]', Path("cl/nvidia.cl").read_text()))
    missed = [name for name in written if not any(name in text for text in ptx)]
    assert written and not missed, f"no kernel has {missed}"
    print(f"{len(ptx)} kernels assembled, with all {len(written)} instructions of nvidia.cl.")


def check_helpers_are_defined(batches):
    """Unoptimized, nothing is inlined. Only OpenCL's own functions may be left to the driver."""
    for source in sources(batches, **GPU, features=PLAIN):
        module = compile_for("spir64", source, "-O0", "-emit-llvm")
        assert re.findall(r"^declare .*@(?!_Z|llvm\.)(\w+)", module, re.MULTILINE) == []


def check_arm(batches):
    """`fmaxnm` and `fminnm` are wrong for a signalling NaN; see COMPARED in vectors.cl."""
    for source in sources(batches, is_cpu=True, is_pocl_cpu=True, features=PLAIN):
        # As a plain function, since it is the driver that gives kernels a calling convention.
        assembly = compile_for("aarch64-linux-gnu", source, "-O2", "-Dkernel=")
        assert "fcm" in assembly and not re.search("fm(ax|in)nm", assembly)


if __name__ == "__main__":
    every = [batch for batches in GROUPS.values() for batch in batches()]
    odd_rows = np.ones((4, 1031), np.float16)
    every.append([Case(fastops.fuse(lambda x: x - x.max(-1, keepdims=True)), (odd_rows,), {})])
    every.append([Case(fastops.abs, (odd_rows,), {})])
    for shorts in (np.ones(64, np.int16), np.ones(64, np.uint16)):
        pair = shorts, shorts.copy()
        every += [[Case(function, pair, {})] for function in (fastops.minimum, fastops.maximum)]
    check_helpers_are_defined(every)
    check_nvidia(every)
    x = np.zeros(64, np.float32)
    check_arm([[Case(fastops.cast, (x, "uint8"), {})], [Case(fastops.clip, (x, 1, 2), {})]])
