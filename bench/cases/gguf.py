"""The block formats: encoding and decoding beside ggml, and products with a vector."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import limits, machine
from bench.cases.casts import TYPES
from bench.data import checked, sample, scratch
from bench.jobs import Job, gpu, launching, on_cpu, on_gpu
from bench.model import Case, Contender, Work, speed

_PLAIN = ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1")
# How many times ggml's speed each search should have.
_SEARCHED = {"q2_k": 10, "q3_k": 2, "q4_k": 10, "q5_k": 10, "q6_k": 5, "iq4_nl": 10, "iq4_xs": 10}
_GRIDS = ("iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs")
_GGUF = (*_PLAIN, *_SEARCHED, *_GRIDS, "gguf_mxfp4")
_MX = ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "mxint8", "nvfp4")
_COLUMNS = 4096


def _weights(size: int) -> tuple[Any]:
    return (sample("float32", size // _COLUMNS, _COLUMNS, spread=0.02),)


def _encode(stage: Callable[[Job, int], Work], format: str, rule: str, size: int) -> Work:
    """fastops allocates its result, and ggml writes into memory that is ready."""
    importance = None
    if format in _GRIDS:  # ggml needs it
        importance = np.random.default_rng(0).lognormal(size=_COLUMNS).astype(np.float32)

    def quantize(x: Any, out: Any, backend: Any) -> Any:
        options: dict[str, Any] = {"scale_rule": rule, "importance": importance}
        return fastops.quantize_blocks(x, format, **options, backend=backend).data

    job = Job(format, _weights, quantize, {}, False, lambda _, x, out: quantize(x, out, "cpu"))
    work, (x,) = stage(job, size), _weights(size)

    def peer() -> Contender:
        from bench import ggml

        assert work.expected is not None
        out = scratch(np.uint8, len(x), work.expected.shape[1])
        run = partial(ggml.quantize, x, format, importance, machine.threads(), out)
        return Contender(run, checked if format in _PLAIN else None)  # searches differ

    return replace(
        work, contenders={**work.contenders, **({"ggml": peer} if format in _GGUF else {})}
    )


def _blocks(format: str, size: int) -> fastops.BlockQuantized:
    """A matrix in which a few rows repeat, so that making it takes no long search."""
    few, rows = fastops.quantize_blocks(_weights(61 * _COLUMNS)[0], format), size // _COLUMNS
    data, scales = (
        None if part is None else np.resize(part, (rows, part.shape[1]))
        for part in (few.data, few.scales)
    )
    return fastops.BlockQuantized(data, scales, few.tensor_scale, (rows, _COLUMNS), format)


def _decode(on_device: bool, format: str, kind: str, size: int) -> Work:
    b, dtype = _blocks(format, size), TYPES[kind]
    out = scratch(dtype, *b.shape)
    traffic = out.nbytes + sum(part.nbytes for part in (b.data, b.scales) if part is not None)
    expected = checked(fastops.dequantize_blocks(b, backend="cpu")).astype(dtype)

    def subject() -> Contender:
        if not on_device:
            run = partial(fastops.dequantize_blocks, b, dtype, out=out, backend="cpu")
            return Contender(run, checked)
        there, into = fastops.to_device(b, gpu()), fastops.to_device(out, gpu())
        return launching(partial(fastops.dequantize_blocks, there, dtype, out=into), into.queue)

    def peer() -> Contender:
        from bench import ggml

        return Contender(partial(ggml.dequantize, b.data, format, out, machine.threads()), checked)

    others = limits.on_device(traffic, gpu()) if on_device else limits.on_host(traffic)
    if format in _GGUF and kind == "f32" and not on_device:
        others["ggml"] = peer
    return Work({"fastops": subject, **others}, traffic, expected)


@fastops.fuse
def _blocks_times_vector(b: fastops.BlockQuantized, v: Any) -> Any:
    return (fastops.dequantize_blocks(b) * v).sum(-1)


@fastops.fuse
def _floats_times_vector(w: Any, v: Any) -> Any:
    return (w * v).sum(-1)


def _product(on_device: bool, format: str, size: int) -> Work:
    """The peers decode into memory that is ready, and then multiply: by fastops, or by BLAS."""
    b, v = _blocks(format, size), sample("float32", _COLUMNS)
    floats = fastops.dequantize_blocks(b, out=scratch(np.float32, *b.shape), backend="cpu")
    expected, traffic = checked(floats @ v), sum(x.nbytes for x in b._arrays())
    if on_device:
        b, v, floats = (fastops.to_device(x, gpu()) for x in (b, v, floats))

    def contender(run: Callable[[], Any]) -> Callable[[], Contender]:
        return lambda: launching(run, v.queue) if on_device else Contender(run, checked)

    decode = partial(fastops.dequantize_blocks, b, out=floats)
    contenders = {
        "fastops": contender(partial(_blocks_times_vector, b, v)),
        "two-steps": contender(lambda: _floats_times_vector(decode(), v)),
    }
    if not on_device:
        contenders["numpy"] = contender(lambda: decode() @ v)
    return Work(contenders, traffic, expected, tolerance=1e-3)


def _cases() -> list[Case]:
    cases = [
        Case("encode", name, 25, partial(_encode, on_cpu, name, "floor"), (speed(3, "ggml"),))
        for name in _PLAIN
    ]
    for name, times in _SEARCHED.items():
        work = partial(_encode, on_cpu, name, "floor")
        cases.append(Case("encode", name, 21, work, (speed(times, "ggml"),)))
    for name in _GRIDS:
        work = partial(_encode, on_cpu, name, "floor")
        cases.append(Case("encode", name, 18, work, (speed(10, "ggml"),)))
    for name in ("gguf_mxfp4", "nf4", *_MX):
        cases.append(Case("encode", name, 23, partial(_encode, on_cpu, name, "floor")))
    for name in ("mxfp4", "nvfp4"):
        cases.append(Case("encode", f"{name}-search", 21, partial(_encode, on_cpu, name, "search")))
    for name in ("q4_k", "q6_k", "q4_0"):
        work, targets = partial(_encode, on_gpu, name, "floor"), (speed(100, "ggml"),)
        cases.append(Case("gpu-encode", name, 25, work, targets if name in _SEARCHED else ()))
    for name in (*_GGUF, "nf4"):
        for kind in ("f32", "bf16"):
            work = partial(_decode, False, name, kind)
            cases.append(Case("decode", f"{name}-{kind}", 25, work, (speed(0.7, "copy"),)))
    for name in ("q4_0", "q4_k", "q6_k", "iq4_xs", "nf4"):
        cases.append(Case("gpu-decode", f"{name}-bf16", 28, partial(_decode, True, name, "bf16")))
    for name in ("q4_k", "q8_0", "mxfp4"):
        for group, on_device in (("block-product", False), ("gpu-block-product", True)):
            work = partial(_product, on_device, name)
            cases.append(Case(group, name, 26, work, (speed(3, "peers"),)))
    return cases


CASES = _cases()
