"""A repeated call on CUDA arrays takes a shortcut, whatever its kernels, results and numbers."""

import numpy as np
import pytest

import fastops
from fastops._backends.cuda import launcher
from tests.support import assert_same_bits, refused

pytestmark = pytest.mark.opencl


@pytest.fixture(params=["torch", "cupy"])
def library(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def long_ways(monkeypatch):
    """An entry for each call that did not take a shortcut."""
    calls, run = [], launcher.Launcher.__call__
    monkeypatch.setattr(launcher.Launcher, "__call__", lambda *a: calls.append(1) or run(*a))
    return calls


def samples(*shape, count=5):
    return [np.random.default_rng(i).standard_normal(shape, np.float32) for i in range(count)]


@fastops.fuse
def scaled_by_the_largest(x):
    scale = abs(x).max() / 127
    return (x / scale).astype(np.int8), scale


def test_several_kernels_temporaries_and_results(library, long_ways):
    inputs = samples(3, 40_001)
    results = [scaled_by_the_largest(library.put(x)) for x in inputs]
    assert len(long_ways) <= 2
    for x, found in zip(inputs, results, strict=True):
        for ours, expected in zip(found, scaled_by_the_largest(x), strict=True):
            assert_same_bits(fastops.to_host(ours), np.asarray(expected))


def test_block_formats(library, long_ways):
    inputs = samples(3, 64)
    results = [fastops.quantize_blocks(library.put(x), "q8_0") for x in inputs]
    assert len(long_ways) <= 2
    for x, found in zip(inputs, results, strict=True):
        assert found.shape == x.shape
        assert_same_bits(fastops.to_host(found.data), fastops.quantize_blocks(x, "q8_0").data)


@pytest.mark.parametrize("kind", [float, np.float32])
def test_each_call_has_its_own_numbers(library, long_ways, kind):
    (x,) = samples(50, count=1)
    there = library.put(x)
    for factor in map(kind, [2, 2, 2, 3, 0.0, -0.0, 0.0, 2, np.inf]):
        assert_same_bits(library.get(fastops.multiply(there, factor)), x * np.float32(factor))
    assert len(long_ways) <= 2


def test_a_number_is_checked_at_each_call(library):
    x = library.put(np.arange(9, dtype=np.uint8))
    for _ in range(4):
        fastops.add(x, 1)
    with refused(OverflowError, "add", "300"):
        fastops.add(x, 300)
    assert library.get(fastops.add(x, 2)).tolist() == list(range(2, 11))


def test_an_update_in_place_and_then_an_overlap(library, long_ways):
    x = np.arange(256, dtype=np.float32)
    there = library.put(x)
    for _ in range(5):
        fastops.add(there[:128], there[128:], out=there[:128])
        x[:128] += x[128:]
    assert len(long_ways) <= 2
    # These views have the same layouts and alignments as before, but now they overlap.
    fastops.add(there[:128], there[128:], out=there[32:160])
    x[32:160] = x[:128] + x[128:]
    assert_same_bits(library.get(there), x)


def test_one_array_in_layouts_that_take_turns(library, long_ways):
    inputs = samples(8, 64)
    for x in inputs:
        there = library.put(x)
        for index in (np.s_[:4], np.s_[4:], np.s_[:4, 1:], np.s_[:4]):
            found = fastops.cast(there[index], np.float16)
            assert_same_bits(library.get(found), x[index].astype(np.float16))
    assert len(long_ways) < 3 * len(inputs)
