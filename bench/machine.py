"""Gives every library the same cores and instructions, and describes the machine."""

import os
import platform
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm

import fastops
from bench.model import Record

_HASWELL = "64bit avx avx2 bmi bmi2 cmov cx16 cx8 f16c fma lzcnt mmx movbe popcnt"
_HASWELL += " sse sse2 sse3 sse4.1 sse4.2 ssse3"
# ONNX Runtime has no such switch, and NumKong's is a call.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in _HASWELL.split()),
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-CLX",
    "OPENCV_IPP": "avx2",
    "POCL_LLVM_CPU_NAME": "haswell",
    "POCL_KERNELLIB_NAME": "avx2",
}
_THREADS = (
    "FASTOPS_THREADS OMP_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS NUMEXPR_MAX_THREADS"
    " OPENCV_FOR_THREADS_NUM POCL_MAX_PTHREAD_COUNT"
)
_PACKAGES = (
    "numpy ml_dtypes numba pyopencl torch triton jax numexpr numkong onnxruntime opencv cupy scipy"
)


def _cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def prepare(threads: int | None, avx2: bool, device: str | None, cache: str) -> None:
    """Set what the worker process inherits."""
    if threads:  # XLA counts the cores, and takes no setting
        os.sched_setaffinity(0, _cores()[:threads])
    os.environ.update(dict.fromkeys(_THREADS.split(), str(len(_cores()))))
    os.environ.update(
        JAX_PLATFORMS="cpu",
        JAX_ENABLE_X64="1",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
        TORCHINDUCTOR_COMPILE_THREADS="1",  # its pool would start up during later timings
    )
    os.environ.setdefault("FASTOPS_CACHE_DIR", cache)
    if avx2:
        os.environ.update(AVX2)
    if device:
        os.environ["FASTOPS_DEVICE"] = device


def threads() -> int:
    return int(os.environ.get("FASTOPS_THREADS") or len(_cores()))


def is_avx2_only() -> bool:
    return os.environ.get("NUMBA_CPU_NAME") == AVX2["NUMBA_CPU_NAME"]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()} ({llvm.get_host_cpu_name()})"


def description() -> Record:
    versions = {"python": platform.python_version(), "fastops": fastops.__version__}
    for package in metadata.distributions():
        name = (package.name or "").lower().replace("ml-dtypes", "ml_dtypes")
        if name in _PACKAGES.split() or name.startswith(("opencv-python", "cupy-")):
            versions.setdefault(name, package.version)
    features = llvm.get_host_cpu_features()
    devices = fastops.devices()
    return {
        "cpu": _processor(),
        "simd": next((f for f in ("avx512f", "avx2", "neon") if features.get(f)), "other"),
        "avx2_only": AVX2 if is_avx2_only() else None,
        "threads": threads(),
        "system": f"{platform.system()} {platform.machine()}",
        "devices": [f"{d.name.strip()} (driver {d.driver_version})" for d in devices],
        "device": os.environ.get("FASTOPS_DEVICE")
        or (devices[0].name.strip() if devices else None),
        "versions": versions,
    }
