"""Reductions, alone and fused with a cast, on short, usual and long rows."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import limits, machine, peers
from bench.cases.operators import ONLY_RESULTS, with_allocation
from bench.data import checked, sample
from bench.jobs import Job, Staged, gpu, on_gpu
from bench.model import LEVEL, Case, Contender, Target, Work, speed

_LENGTHS = (128, 4096, 131_072)
_FP8 = np.dtype("float8_e4m3fn")
_COMPILERS = ("jax", "torch.compile")


def _rows(dtype: str, length: int, size: int, **options: Any) -> Any:
    length = min(length, size // 4)
    return sample(dtype, size // length, length, **options)


def _plain(name: str, axis: int, length: int) -> Job:
    def by_method(xp: Any, x: Any, out: Any) -> Any:
        return getattr(x, name)(axis)

    def by_torch(torch: Any, x: Any, out: Any) -> Any:
        return x.amax(axis) if name == "max" else x.sum(axis)

    return Job(
        f"{name}-axis{axis}-{length}",
        lambda size: (_rows("float32", length, size, positive=True),),
        lambda x, out, backend: getattr(fastops, name)(x, axis, backend=backend),
        dict.fromkeys(("numpy", "jax", "cupy"), by_method) | {"torch": by_torch},
        into_out=False,
        reference=lambda _, x, out: by_method(np, x.astype(np.float64), out).astype(np.float32),
        tolerance=1e-6,
    )


def _squared_error(xp: Any, a: Any, b: Any, out: Any) -> Any:
    return ((a - b) ** 2).mean().reshape(1)


@fastops.fuse
def _fused_squared_error(a: Any, b: Any) -> Any:
    return fastops.mean(fastops.square(a - b), keepdims=True)


_SQUARED_ERROR = Job(
    "squared-error",
    lambda size: (sample("float32", size), sample("float32", size, seed=1)),
    lambda a, b, out, backend: _fused_squared_error(a, b, backend=backend),
    dict.fromkeys(("numpy", "cupy", *_COMPILERS), _squared_error)
    | {"torch": lambda torch, a, b, out: torch.nn.functional.mse_loss(a, b).reshape(1)},
    into_out=False,
    tolerance=1e-5,
)


class _Reduced(Staged):
    """A job whose result is small, and depends on all of its operands."""

    def __init__(self, job: Job, size: int) -> None:
        self.job, self.operands = job, job.operands(size)
        result = self._reference(list(self.operands))
        self.expected, self.shape = checked(result), result.shape
        self.bytes = sum(x.nbytes for x in (*self.operands, result))


def plain_reads(size: int) -> limits.Makers:
    """Reads of as many bytes, by each library's cheapest reduction. The fastest is the limit."""
    words = sample("uint32", size // 4)

    def numpy() -> Contender:
        pool, parts = (
            ThreadPoolExecutor(machine.threads()),
            np.array_split(words, machine.threads()),
        )
        return Contender(lambda: list(pool.map(np.max, parts)))

    return {
        "copy:numpy-read": numpy,
        "copy:torch-read": lambda: Contender(peers.tensor(sample("float32", size // 4)).sum),
        "copy:fastops-read": lambda: Contender(partial(fastops.max, words, backend="cpu")),
    }


def _reduced_on_cpu(job: Job, size: int) -> Work:
    staged = _Reduced(job, size)
    subject = {"fastops": partial(staged.on_host, "cpu")}
    return staged.work(subject | plain_reads(staged.bytes) | staged.peers(peers.ON_HOST))


def _reduced_on_gpu(job: Job, size: int) -> Work:
    device, staged = gpu(), _Reduced(job, size)
    subject = {"fastops": partial(staged.on_device, device)}
    return staged.work(
        subject | limits.on_device(staged.bytes, device) | staged.peers(peers.ON_GPU)
    )


def _scaled(xp: Any, x: Any, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Float32 rows, each scaled to the range of `dtype`, as NumPy and JAX write it."""
    scale = abs(x).max(-1, keepdims=True) / (448 if dtype == _FP8 else 127)
    return (x / scale if dtype == _FP8 else xp.rint(x / scale)).astype(dtype), scale


def _scaled_by_torch(torch: Any, x: Any, out: Any) -> tuple[Any, Any]:
    whole = out.dtype == torch.int8
    scale = x.abs().amax(-1, keepdim=True) / (127 if whole else 448)
    return out.copy_((x / scale).round() if whole else x / scale), scale


def _with_scales(function: Callable[..., Any], shape: Callable[[int], Any]) -> Callable[..., Any]:
    """Run a function into `out`, and into an array of scales that is made once."""
    scales: dict[tuple[type, int], Any] = {}

    def run(*arguments: Any) -> Any:
        *operands, out, backend = arguments
        if out is None:
            return function(*operands, backend=backend)[0]
        if (key := (type(out), len(out))) not in scales:
            empty = np.empty(shape(len(out)), np.float32)
            scales[key] = (
                empty if isinstance(out, np.ndarray) else fastops.to_device(empty, out.queue)
            )
        return function(*operands, out=(out, scales[key]), backend=backend)[0]

    return run


def _dynamic(name: str, dtype: np.dtype[Any], length: int) -> Job:
    @fastops.fuse
    def per_row(x: Any) -> Any:
        scale, _ = fastops.choose_scale(x, dtype, axis=0)
        return fastops.quantize(x, dtype, scale, axis=0), scale

    def by_numpy(xp: Any, x: Any, out: Any) -> Any:
        return _scaled(xp, x.astype(np.float32), dtype)

    return Job(
        f"rows-to-{name}-{length}",
        lambda size: (_rows("bfloat16", length, size),),
        _with_scales(per_row, lambda rows: rows),
        {
            "jax": by_numpy,
            "torch.compile": lambda torch, x, out: _scaled_by_torch(torch, x.float(), out),
        },
        reference=by_numpy,
        more_bytes=4 / length,
    )


def norm_to_fp8(x: Any, gain: Any) -> Any:
    x = x.astype(np.float32)
    x = x * fastops.rsqrt(fastops.mean(x * x, -1, keepdims=True) + 1e-6) * gain
    scale = fastops.max(abs(x), -1, keepdims=True) / 448
    return fastops.cast(x / scale, _FP8, saturate=True), scale


def _norm(length: int) -> Job:
    def by_numpy(xp: Any, x: Any, gain: Any, out: Any) -> Any:
        x = x.astype(np.float32)
        return _scaled(xp, x * (1 / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)) * gain, _FP8)

    def by_torch(torch: Any, x: Any, gain: Any, out: Any) -> Any:
        x = x.float()
        x = x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * gain
        return _scaled_by_torch(torch, x, out)

    def operands(size: int) -> tuple[Any, Any]:
        x = _rows("bfloat16", length, size)
        return x, sample("bfloat16", x.shape[1], spread=1, seed=1)

    return Job(
        f"norm-to-fp8-{length}",
        operands,
        _with_scales(fastops.fuse(norm_to_fp8), lambda rows: (rows, 1)),
        {"jax": by_numpy, "torch.compile": by_torch},
        reference=by_numpy,
        tolerance=0.13,  # one step of fp8: NumPy's sum has other last bits
        more_bytes=4 / length,
    )


@fastops.fuse
def _fused_softmax(x: Any) -> Any:
    powers = fastops.exp(x - fastops.max(x, -1, keepdims=True))
    return powers / fastops.sum(powers, -1, keepdims=True)


def _softmax(length: int) -> Job:
    def by_numpy(xp: Any, x: Any, out: Any) -> Any:
        powers = xp.exp(x - x.max(-1, keepdims=True))
        return xp.divide(powers, powers.sum(-1, keepdims=True), out=out)

    return Job(
        f"softmax-{length}",
        lambda size: (_rows("float32", length, size, spread=2),),
        lambda x, out, backend: _fused_softmax(x, out=out, backend=backend),
        {
            "numpy": by_numpy,
            "torch": lambda torch, x, out: torch.softmax(x, -1, out=out),
            "torch.compile": lambda torch, x, out: out.copy_(torch.softmax(x, -1)),
            "jax": lambda xp, x, out: peers.library("jax").nn.softmax(x),
        },
        tolerance=1e-6,
    )


def _compile_time(size: int) -> Work:
    """Each call has a number written in it that no kernel had before."""
    x, gain = _norm(4096).operands(size)

    def compile_one() -> None:
        function = eval(f"lambda x, gain: norm_to_fp8(x, gain * {random.uniform(1, 2)})")
        with fastops.profile() as profile:
            fastops.fuse(function)(x, gain, backend="cpu")
        if all(event.kind != "compile" for event in profile.events):
            raise AssertionError("no kernel was compiled")

    return Work({"fastops": partial(Contender, compile_one)})


def _fused_cases(job: Job, length: int, on_cpu: Target, on_device: Target) -> list[Case]:
    if length == _LENGTHS[-1]:  # a work-group cannot hold such a row
        on_device = speed(LEVEL, "torch.compile")
    return [
        Case("rows", job.title, 25, partial(with_allocation, job), (on_cpu, ONLY_RESULTS)),
        Case("gpu-rows", job.title, 28, partial(on_gpu, job), (on_device,)),
    ]


_PLAIN = [_plain(name, axis, n) for name in ("sum", "max") for axis in (1, 0) for n in _LENGTHS]
_AS_A_READ = (speed(0.9, "copy"), speed(LEVEL, "peers"))

CASES = [Case("start", "row-kernel", 16, _compile_time, (Target("seconds", 0.3),))]
for _job in (*_PLAIN, _SQUARED_ERROR):
    CASES.append(Case("reduce", _job.title, 25, partial(_reduced_on_cpu, _job), _AS_A_READ))
    CASES.append(Case("gpu-reduce", _job.title, 28, partial(_reduced_on_gpu, _job), _AS_A_READ[:1]))
for _n in _LENGTHS:
    for _job in (_dynamic("fp8", _FP8, _n), _dynamic("int8", np.dtype(np.int8), _n)):
        CASES += _fused_cases(_job, _n, speed(2, *_COMPILERS), speed(0.9, "copy"))
    CASES += _fused_cases(_norm(_n), _n, speed(2, *_COMPILERS), speed(1, "torch.compile"))
    CASES += _fused_cases(_softmax(_n), _n, speed(1.5, "torch"), speed(LEVEL, "torch"))
CASES.sort(key=lambda case: case.group)
