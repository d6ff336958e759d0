"""What users write themselves: a float format, and a numba loop on narrow floats."""

from functools import partial
from typing import Any

import numpy as np

import fastops
from bench import peers
from bench.data import checked, sample, scratch
from bench.model import Case, Contender, Target, Work, speed


def _own_format(size: int) -> Work:
    """P3109's binary8p3, which no dtype has."""
    x, format = sample("float32", size), fastops.FloatFormat(5, 2, bias=16, negative_zero=False)
    gfloat = peers.library("gfloat")
    from gfloat.formats import format_info_p3109

    theirs = partial(gfloat.round_ndarray, format_info_p3109(8, 3))
    contenders = {
        "fastops": partial(Contender, partial(fastops.fake_quantize, x, format), checked),
        "gfloat": partial(Contender, partial(theirs, x), lambda y: checked(y).astype(x.dtype)),
    }
    return Work(contenders, 2 * x.nbytes, theirs(checked(x)).astype(x.dtype))


def _numba_loop(size: int) -> Work:
    """Decode bfloat16, scale it and encode fp8, on one thread."""
    import numba

    from fastops.numba import decode, encode

    x, out, scale = sample("bfloat16", size), scratch("float8_e4m3fn", size), np.float32(3)

    @numba.njit
    def loop(codes: Any, scale: Any, results: Any) -> None:
        for i in range(len(codes)):
            results[i] = encode(decode(codes[i], "bfloat16") * scale, "float8_e4m3fn", True)

    @fastops.fuse
    def fused(x: Any, scale: Any) -> Any:
        return fastops.cast(x.astype(np.float32) * scale, "float8_e4m3fn", saturate=True)

    def on_one_thread() -> Contender:
        with fastops.config(threads=1):
            plan = fastops.plan(fused, x, scale, out=out)
        return Contender(partial(plan, x, out=out), checked)

    def in_numba() -> Any:
        loop(x.view(np.uint16), scale, out.view(np.uint8))
        return out

    contenders = {"fastops": partial(Contender, in_numba, checked), "fuse": on_one_thread}
    expected = (checked(x).astype(np.float32) * scale).clip(-448, 448).astype(out.dtype)
    return Work(contenders, 3 * size, expected)


CASES = [
    Case("own", "format", 22, _own_format, (speed(50, "gfloat"),)),
    *(
        Case("own", "numba-loop", n, _numba_loop, (Target("time", 1.5, ("fuse",)),))
        for n in (18, 26)
    ),
]
