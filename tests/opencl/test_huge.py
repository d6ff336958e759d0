"""Arrays of more than 2^32 elements."""

import numpy as np
import pyopencl.array
import pytest

import fastops
from tests.support import assert_same_bits

pytestmark = [pytest.mark.full, pytest.mark.opencl]

SIZE = 2**32 + 1
PERIOD = 251  # a prime, so that an index that wraps at a power of two reads another value
PATTERN = np.arange(PERIOD, dtype=np.uint8)


def pattern():
    return np.tile(PATTERN, -(-SIZE // PERIOD))[:SIZE]


def assert_repeats(result, period):
    assert result.shape == (SIZE,)
    block = np.tile(period, 1 << 16)
    for start in range(0, SIZE, block.size):
        part = result[start : start + block.size]
        assert np.array_equal(part, block[: part.size]), start


def test_on_the_host(backend):
    x = pattern()
    result = fastops.cast(x, np.int8, saturate=True, backend=backend)
    assert_repeats(result, np.minimum(PATTERN, 127).astype(np.int8))
    fastops.invert(x[::-1], out=result.view(np.uint8), backend=backend)
    assert_repeats(result.view(np.uint8)[::-1], ~PATTERN)


def test_on_the_device():
    d = fastops.to_device(pattern())
    assert isinstance(fastops.add(d, 100, out=d, saturate=True), pyopencl.array.Array)
    expected = np.minimum(PATTERN, 155) + np.uint8(100)
    assert_repeats(fastops.to_host(d), expected)
    tail = expected[np.arange(SIZE - 100, SIZE) % PERIOD]
    assert_same_bits(fastops.to_host(fastops.invert(d[-100:])), ~tail)


def test_stochastic_noise_does_not_repeat_after_32_bits():
    x = np.broadcast_to(np.float32(0.5), 2**32 + 4096)
    ends = []
    for backend in ("cpu", "opencl"):
        result = fastops.cast(x, np.uint8, rounding="stochastic", seed=1, backend=backend)
        assert 0.4 < np.mean(result[:4096] == result[-4096:]) < 0.6
        ends.append(result[-8192:].copy())
        del result
    assert_same_bits(*ends)
