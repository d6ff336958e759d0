"""Code as a user would write it. Checkers must flag the lines marked `wrong`, and no others."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from pyopencl.array import Array

import fastops


class Tensor:
    """Stands for another library's array."""

    shape = (3,)

    def __dlpack__(self, *, stream: None = None) -> object: ...


def casts(x: NDArray[np.float32], d: Array, t: Tensor, half: NDArray[np.float16]) -> None:
    assert_type(fastops.cast(x, np.float16), NDArray[np.float16])
    assert_type(fastops.cast_up(x, fastops.float64), NDArray[np.float64])
    assert_type(fastops.cast_down(x, np.dtype(np.int8), saturate=True), NDArray[np.int8])
    assert_type(fastops.cast([1.0], np.uint8, rounding="stochastic", seed=1), NDArray[np.uint8])
    assert_type(fastops.cast(t, np.float16, backend="cpu"), NDArray[np.float16])
    assert_type(fastops.cast(x, "bfloat16"), NDArray[Any])
    assert_type(fastops.cast(d, np.float16), Array)
    assert_type(fastops.cast(fastops.to_device(x), fastops.bfloat16), Array)
    assert_type(fastops.cast(x, np.float16, out=half), NDArray[np.float16])
    assert_type(fastops.cast(x, np.float16, out=t), Tensor)
    assert_type(fastops.cast(x, np.float16, out=None), NDArray[np.float16])
    fastops.cast(x, fastops.float8_e4m3fn).reshape(-1)


def operators(x: NDArray[np.float32], d: Array, t: Tensor) -> None:
    assert_type(fastops.add(x, 1), NDArray[Any])
    assert_type(fastops.add(x, x, dtype=np.uint8, saturate=True), NDArray[np.uint8])
    assert_type(fastops.add(d, 1.5), Array)
    assert_type(fastops.maximum(x, d), Array)
    assert_type(fastops.add(x, x, t), Tensor)
    assert_type(fastops.exp(d), Array)
    assert_type(fastops.abs(x, out=x, saturate=True), NDArray[np.float32])
    assert_type(fastops.where(x > 0, 0, d), Array)
    assert_type(fastops.clip(x, None, 6, dtype=np.float64), NDArray[np.float64])
    assert_type(fastops.clip(d, max=6), Array)
    assert_type(fastops.leaky_relu(x, 0.1, out=t), Tensor)


def quantization(x: NDArray[np.float32], d: Array) -> None:
    q = assert_type(fastops.quantize(x, np.int8, 0.5, axis=None), NDArray[np.int8])
    assert_type(fastops.quantize(d, np.int8, 0.5, 3), Array)
    assert_type(fastops.dequantize(q, 0.5), NDArray[np.float32])
    assert_type(fastops.dequantize(q, 0.5, dtype=np.float16), NDArray[np.float16])
    assert_type(fastops.requantize(q, np.uint8, 0.5, None, 0.5, 128), NDArray[np.uint8])
    assert_type(fastops.pack(q), NDArray[np.uint8])
    assert_type(fastops.unpack(d, fastops.int4, (2, 3)), Array)
    assert_type(fastops.quantize_blocks(x, "mxfp4"), fastops.BlockQuantized)


@fastops.fuse
def fused(x: Any, gain: float) -> Any:
    return fastops.cast(fastops.cast(x, np.float32) * gain, fastops.bfloat16)


def mistakes(x: NDArray[np.float32]) -> None:
    fastops.cast(x, np.float16, saturated=True)  # wrong
    fastops.cast(x, np.float16, rounding="nearest")  # wrong
    fastops.cast(x, np.float16, backend="cuda")  # wrong
    fastops.cast(x, np.float16, True)  # wrong
    fastops.cast(x)  # wrong
    fastops.add(x)  # wrong
    fastops.exp(x, saturate=True)  # wrong
    fastops.clip(x, minimum=0)  # wrong
    fastops.quantize(x, np.int8, 0.5, blocksize=32)  # wrong
    fastops.quantize_blocks(x, "mxfp4", scale_rule="ceil")  # wrong
    fused(x, 2.0, backend="gpu")  # wrong
