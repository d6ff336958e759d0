"""Calls on CUDA arrays give the CPU's bits, as arrays of the first operand's library."""

import gc
import re
import weakref

import numpy as np
import pytest
from click.testing import CliRunner

import fastops
from fastops._backends.cuda import sessions
from fastops._cli.check import check
from fastops._cli.check_cases import GROUPS
from fastops._cli.check_cases.cases import case
from fastops._dispatch import operands
from tests.oracle import arrays, samples
from tests.support import assert_matches, assert_same_bits, kinds, refused

pytestmark = pytest.mark.opencl

X = samples.mixed("float32", (37, 64))
HALF = arrays.cast(X, np.float16)
FINITE = np.random.default_rng(0).normal(size=X.shape).astype(np.float32)


@fastops.fuse
def affine(x, gain, shift):
    y = x * gain + shift
    return y.astype(np.float16), y > 0


def test_a_cast_stays_with_its_library(library):
    x = library.put(X)
    for _ in range(3):  # prepared, found, and repeated
        y = fastops.cast(x, np.float16)
        assert isinstance(y, library.type)
        assert_matches(library.get(y), HALF)
    assert_same_bits(fastops.to_host(y), library.get(y))
    assert fastops.to_device(y) is y


def test_host_operands_and_several_results(library):
    x, gain = library.put(X), np.linspace(-2, 2, 64, dtype=np.float32)
    for shift in (0.5, -3.0):
        expected = affine(X, gain, shift, backend="cpu")
        results = affine(x, gain, shift)
        gain += 1  # the call has taken its copy
        for result, want in zip(results, expected, strict=True):
            assert_same_bits(library.get(result), want)


def test_empty_and_0d_arrays(library):
    for x in (X[:0], X[0, 0, ...]):
        assert_matches(library.get(fastops.cast(library.put(x), "f2")), arrays.cast(x, "f2"))


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_views_are_read_and_written_where_they_lie(name, request):
    library = request.getfixturevalue(name)
    views = [np.s_[:], np.s_[1:], np.s_[:, 1:], np.s_[:, 4:], np.s_[::2, 3::5], np.s_[2], np.s_[:]]
    views += [np.s_[::-1, ::-2]] * (name == "cupy")
    x = library.put(X)
    for view in views:
        out, expected = library.put(np.ones_like(HALF)), np.ones_like(HALF)
        expected[view] = HALF[view]
        part = out[view]
        for _ in range(2):
            assert fastops.cast(x[view], np.float16, out=part) is part
        assert_matches(library.get(out), expected)
        assert_matches(fastops.to_host(part), HALF[view])
    transposed = fastops.cast(x.T, np.float16)
    assert fastops.to_host(transposed).flags.f_contiguous
    assert_matches(library.get(transposed.T), HALF)


def test_jax_gets_a_result_of_any_order(jax):
    x = samples.mixed("float32", (3, 4, 5))
    y = fastops.cast(jax.put(x), np.float16, order="F")
    assert_matches(jax.get(y), arrays.cast(x, np.float16))


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_out_may_overlap_an_operand_in_a_repeated_call(name, request):
    library, values = request.getfixturevalue(name), np.arange(8192, dtype=np.int32)
    # 32 elements apart, the layouts and alignments are the same: only the addresses differ.
    for source, target in [(0, 4096), (0, 4096), (0, 4096), (0, 0), (0, 32), (32, 0), (0, 4064)]:
        x, expected = library.put(values), values.copy()
        expected[target : target + 4096] = -values[source : source + 4096]
        fastops.negative(x[source : source + 4096], out=x[target : target + 4096])
        assert_same_bits(library.get(x), expected)


def test_a_repeated_call_notices_every_change(torch):
    x = torch.put(FINITE)
    for _ in range(3):
        fastops.cast(x, np.float16)
    assert_matches(torch.get(fastops.cast(x, np.int8)), arrays.cast(FINITE, np.int8))
    for _ in range(3):
        fastops.cast(x, np.float16)
    as_integers = fastops.cast(x.view(torch.module.int32), np.float16)
    assert_matches(torch.get(as_integers), arrays.cast(FINITE.view(np.int32), np.float16))
    for _ in range(3):
        fastops.cast(x, np.float16)
    assert_matches(fastops.cast(FINITE, np.float16), arrays.cast(FINITE, np.float16))
    with refused(TypeError, "resolve_neg"):
        fastops.cast(x._neg_view(), np.float16)


def test_libraries_mix_and_the_first_makes_the_result(torch, cupy, jax):
    for first, second in [(torch, cupy), (cupy, jax), (jax, torch)]:
        total = fastops.add(first.put(FINITE), second.put(FINITE[0]))
        assert isinstance(total, first.type)
        assert_same_bits(first.get(total), FINITE + FINITE[0])
    out = torch.put(np.zeros_like(HALF))
    assert fastops.cast(jax.put(X), np.float16, out=out) is out
    assert_matches(torch.get(out), HALF)


def test_an_out_that_overlaps_beside_a_first_operand_of_jax(torch, jax):
    x = torch.put(np.ones(5000, np.float32))
    fastops.add(jax.put(np.ones(4999, np.float32)), x[:-1], out=x[1:])
    assert torch.get(x).tolist() == [1] + [2] * 4999


def test_block_formats_go_there_and_back(library):
    expected = fastops.quantize_blocks(FINITE, "nvfp4", backend="cpu")
    blocks = fastops.quantize_blocks(library.put(FINITE), "nvfp4")
    assert all(isinstance(x, library.type) for x in (blocks.data, blocks.scales))
    assert_same_bits(fastops.to_host(blocks).scales, expected.scales)
    rebuilt = fastops.BlockQuantized(
        blocks.data, blocks.scales, blocks.tensor_scale, blocks.shape, blocks.format
    )
    assert rebuilt.data is blocks.data
    restored = fastops.dequantize_blocks(rebuilt)
    assert_same_bits(library.get(restored), fastops.dequantize_blocks(expected, backend="cpu"))


def test_plan_validate_and_profile(library):
    x = library.put(X)
    assert fastops.validate(fastops.cast, x, np.float16)
    plan = fastops.plan(fastops.cast, x, np.float16)
    assert (plan.backend, plan.results) == ("cuda", (fastops.Spec(X.shape, np.float16),))
    for _ in range(3):
        assert_matches(library.get(plan(x)), HALF)
    with fastops.profile() as profile:
        plan(x)
    (event,) = profile.events
    assert (event.kind, event.backend, event.bytes) == ("kernel", "cuda", X.size * 6)
    assert 0 < event.seconds < 1
    with refused(ValueError, "the plan is for"):
        plan(library.put(X[:5]))


def test_a_new_length_compiles_nothing_and_no_operand_is_kept(torch):
    fastops.cast(torch.put(X), np.float16)
    with fastops.profile() as profile:
        x = torch.put(X[:20])
        assert_matches(torch.get(fastops.cast(x, np.float16)), HALF[:20])
    assert kinds(profile) == ["kernel"]
    fastops.cast(x, np.int16)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_the_tuner_runs_on_the_calls_stream(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTOPS_CACHE_DIR", str(tmp_path))
    values = np.arange(1 << 21, dtype=np.int32)
    x = torch.put(values)
    with fastops.config(tuning="rapid"), fastops.profile() as profile:
        for _ in range(2):  # in place, so a trial that wrote to `out` would show
            fastops.add(x, 1, out=x)
    assert [event.backend for event in profile.events if event.kind == "tune"] == ["cuda"]
    assert (tmp_path / "tuning-v1.json").exists()
    assert_same_bits(torch.get(x), values + 2)


def test_autograd_learns_of_a_write(torch):
    weight, x = torch.put(FINITE).requires_grad_(), torch.put(FINITE)
    for _ in range(3):
        loss = (weight * x).sum()
        fastops.negative(x, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert_same_bits(torch.get(fastops.negative(weight)), -FINITE)
    with refused(ValueError, "read-only"):
        fastops.negative(x, out=weight)


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_repeated_call_is_not_dispatched_again(name, request, monkeypatch):
    library = request.getfixturevalue(name)
    x, out = library.put(X), library.put(HALF)
    plan, square = fastops.plan(fastops.cast, x, np.float16), fastops.fuse(lambda x: x * x)
    calls = [lambda: fastops.cast(x, np.float16), lambda: plan(x, out=out), lambda: square(x)]
    first = [library.get(call()) for call in calls * 3][:3]
    monkeypatch.setattr(operands, "adopt_all", None)
    for call, expected in zip(calls, first, strict=True):
        assert_same_bits(library.get(call()), expected)


def test_reductions_alone_and_fused(library):
    @fastops.fuse
    def normalized(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True)), np.max(abs(x), 0)

    x = library.put(FINITE)
    assert_same_bits(library.get(fastops.sum(x)), fastops.sum(FINITE, backend="cpu"))
    for result, expected in zip(normalized(x), normalized(FINITE, backend="cpu"), strict=True):
        assert_same_bits(library.get(result), expected)


def test_the_check_command_covers_cuda_arrays(driver, monkeypatch):
    if driver:
        monkeypatch.setattr(sessions, "ordinal_of", lambda device: 0)
    cases = [[case("cast", X[::-1, 1::2], "int4"), case("cast", X, "float16")]]
    monkeypatch.setitem(GROUPS, "layouts", lambda: cases)
    with fastops.profile() as profile:
        done = CliRunner().invoke(check, ["--only", "layouts"])
    assert done.exit_code == 0, done.output
    assert re.search(r"CUDA arrays +2 +0 +0 +0", done.output)
    assert ("kernel", "cuda") in {(event.kind, event.backend) for event in profile.events}


def test_a_jax_array_that_a_jitted_function_captures(jax):
    x = jax.put(FINITE)
    shifted = jax.module.jit(lambda shift: fastops.negative(x) + shift)
    assert_same_bits(jax.get(shifted(1.0)), 1 - FINITE)


def test_a_fused_function_may_capture_a_cuda_array(library):
    gain = library.put(FINITE[0])
    scaled = fastops.fuse(lambda x: x * gain)
    for x in (library.put(FINITE), FINITE):
        assert_same_bits(library.get(scaled(x)), FINITE * FINITE[0])
