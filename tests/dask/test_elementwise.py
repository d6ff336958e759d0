"""Calls on dask arrays stay lazy, and give the bits of one call on the whole array."""

import itertools
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops._dispatch import dispatcher
from tests.support import assert_same_bits, broadcastable_to, kinds, refused, run_python, shapes

X = np.random.default_rng(0).standard_normal((20, 30), np.float32) * 100
ROW, COLUMN = X[3].copy(), X[:, 3:4].copy()


def lazy(x=X, chunks=(7, 11)):
    return da.from_array(x, chunks)


def assert_computes(result, expected):
    """In each chunk too, the result is what it claims to be."""
    assert isinstance(result, da.Array)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert_same_bits(np.asarray(result.compute()), expected)
    keys = list(dask.core.flatten(result.__dask_keys__()))
    blocks = dask.get(result.__dask_graph__(), keys)
    assert list(map(np.shape, blocks)) == list(itertools.product(*result.chunks))


@fastops.fuse
def affine(x, gain, bias):
    return fastops.cast(x * gain + bias, fastops.float8_e4m3fn, saturate=True)


CALLS = {
    "cast": lambda x: fastops.cast(x, fastops.bfloat16, rounding="floor"),
    "number": lambda x: fastops.multiply(0.5, x),
    "NumPy scalar": lambda x: fastops.multiply(x, np.float64(0.1)),
    "NumPy array": lambda x: fastops.add(X, x, dtype=np.int8, saturate=True),
    "three operands": lambda x: fastops.where(fastops.less(x, ROW), x, COLUMN),
    "absent bound": lambda x: fastops.clip(x, None, 3),
    "fused": lambda x: affine(x, ROW, 2.5),
    "quantize": lambda x: fastops.quantize(x, np.uint8, 0.7, 128),
    "last axis": lambda x: fastops.quantize(x, np.int8, np.abs(ROW), axis=1),
    "dequantize": lambda x: fastops.dequantize(x.astype(np.int16), np.float32(0.7), 3),
    "requantize": lambda x: fastops.requantize(x.astype(np.int16), np.int8, 0.7, 3, 2.0, -1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_calls_are_lazy_and_exact(call):
    with fastops.profile() as p:
        result = call(lazy())
    assert not kinds(p)
    assert result.chunks == lazy().chunks
    assert_computes(result, call(X))


def test_chunks_run_on_the_back_end_that_was_chosen_at_the_call(backend):
    with fastops.config(backend=backend):
        configured = fastops.negative(lazy())
    with fastops.profile() as p:
        assert_computes(configured, -X)
        assert_computes(fastops.negative(lazy(), backend=backend), -X)
    assert {event.backend for event in p.events if event.kind == "kernel"} == {backend}


def test_each_chunk_gets_one_thread(monkeypatch):
    seen, launch_for = set(), dispatcher.launch_for
    monkeypatch.setattr(
        dispatcher, "launch_for", lambda r: seen.add(r.settings.threads) or launch_for(r)
    )
    with fastops.config(threads=8):
        fastops.negative(lazy()).compute()
    assert seen == {1}


@settings(max_examples=40)
@given(st.data())
def test_operands_broadcast_however_they_are_cut(data):
    shape = data.draw(shapes(max_dims=3, max_size=300))
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(data.draw(broadcastable_to(shape))) for _ in range(3)]

    def cut(x):
        cuts = [data.draw(st.lists(st.integers(0, n), max_size=2)) for n in x.shape]
        edges = [sorted([0, *c, n]) for c, n in zip(cuts, x.shape, strict=True)]
        return lazy(x, tuple(tuple(np.diff(e).tolist()) for e in edges))

    mixed = [cut(arrays[0]), cut(arrays[1]), arrays[2]]
    assert_computes(fastops.clip(*mixed), fastops.clip(*arrays))


def test_several_results_of_several_shapes_share_their_tasks():
    fused = fastops.fuse(lambda x, row, column: (x + row, row > 0, -column, x.astype(np.int8)))
    results = fused(lazy(), ROW, lazy(COLUMN, 5))
    for result, expected in zip(results, fused(X, ROW, COLUMN), strict=True):
        assert_computes(result, expected)
    same_shape = fastops.fuse(lambda x: (x + x, x > 0))(lazy())
    with fastops.profile() as p:
        dask.compute(*same_shape)
    assert kinds(p).count("kernel") == np.prod(lazy().numblocks)
    (only,) = fastops.fuse(lambda x: (-x,))(lazy())
    assert_computes(only, -X)


def _smooth(u):
    v = u.copy()
    v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    return v


def test_results_whose_shapes_do_not_broadcast():
    def function(x, row, y, plain):
        return x + row, y * 2, _smooth(x), x - 1, x[:2] * row, plain + 1

    got = fastops.fuse(function)(lazy(), ROW, lazy(X.T), X[:5, :4])
    for result, expected in zip(got, function(X, ROW, X.T, X[:5, :4]), strict=True):
        assert_computes(result, expected)


def test_an_unread_operand_need_not_broadcast():
    fused = fastops.fuse(lambda x, unread: x + 1)
    assert_computes(fused(lazy(), X.T), X + 1)
    assert_same_bits(fused(X, lazy(X.T)), X + 1)


def test_a_lazy_number_as_the_scale():
    scale = abs(lazy()).max() / 127
    assert_computes(
        fastops.quantize(lazy(), np.int8, scale), fastops.quantize(X, np.int8, scale.compute())
    )
    assert_computes(fastops.negative(scale), np.asarray(-scale.compute()))


def test_chunks_of_unknown_size():
    x = lazy()
    chosen, expected = x[x[:, 0] > 0], X[X[:, 0] > 0]
    result = fastops.add(fastops.multiply(chosen, chosen), ROW)
    assert np.isnan(result.shape[0])
    assert_same_bits(result.compute(), expected * expected + ROW)
    for other in (expected, lazy(expected), X[:3], lazy(X[:3])):
        with refused(ValueError, "add", "compute_chunk_sizes"):
            fastops.add(chosen, other)
    with refused(ValueError, "quantize", "compute_chunk_sizes"):
        fastops.quantize(chosen, np.int8, np.ones(3), axis=0)


def test_a_captured_array_is_cut_like_an_argument():
    captures = fastops.fuse(lambda x: x * ROW)
    assert_computes(captures(lazy(X, (7, -1))), X * ROW)
    assert_computes(captures(lazy(COLUMN, 7)), COLUMN * ROW)
    assert_computes(fastops.fuse(lambda x: x * COLUMN)(lazy(ROW, 7)), COLUMN * ROW)
    per_row = fastops.fuse(lambda x: fastops.quantize(x, np.int8, np.abs(ROW[:20]), axis=0))
    assert_computes(per_row(lazy(X, (-1, 11))), per_row(X))
    for function in (captures, per_row):
        for chunks in (11, 1):
            assert_computes(function(lazy(X, chunks)), function(X))


@settings(max_examples=40)
@given(st.data())
def test_scales_per_axis_and_block_are_cut_with_the_array(data):
    x = X.ravel()[:180].reshape(data.draw(st.sampled_from([(180,), (12, 15), (6, 6, 5), (1, 180)])))
    options = {
        "axis": data.draw(st.integers(0, x.ndim - 1)),
        "block_size": data.draw(st.sampled_from([None, 1, 4, 7])),
    }
    dtype = data.draw(st.sampled_from([np.uint8, fastops.float8_e4m3fn]))
    shape = list(x.shape) if options["block_size"] else [x.shape[options["axis"]]]
    if options["block_size"]:
        shape[options["axis"]] = -(-shape[options["axis"]] // options["block_size"])
    scale = 1 + np.abs(X.ravel()[: np.prod(shape)].reshape(shape)) / 100
    zero = (scale * 30 * (dtype is np.uint8)).astype(np.uint8)
    chunks = tuple(data.draw(st.integers(-(-n // 3), n)) for n in x.shape)
    given_scale = lazy(scale, 5) if data.draw(st.booleans()) else scale
    assert_computes(
        fastops.quantize(lazy(x, chunks), dtype, given_scale, zero, **options),
        fastops.quantize(x, dtype, scale, zero, **options),
    )


def test_an_array_that_runs_along_two_axes_is_not_cut():
    fused = fastops.fuse(lambda x, scale: fastops.quantize(x * scale, np.int8, scale, axis=0))
    x, scale = X[:, :20], np.abs(ROW[:20])
    assert_computes(fused(lazy(x, -1), scale), fused(x, scale))
    with refused(ValueError, "two axes"):
        fused(lazy(x), scale)
    with refused(TypeError, "two axes"):
        fused(x, lazy(scale, 7))


def test_numpy_operands_are_read_at_the_call():
    row, gain = ROW.copy(), np.array(2, np.float32)
    result = affine(lazy(), gain, row)
    row[:], gain[...] = 0, 0
    assert_computes(result, affine(X, 2.0, ROW))


def rounded(x, seed):
    return fastops.cast(x, np.uint8, rounding="stochastic", seed=seed)


def test_each_chunk_has_its_own_reproducible_stream():
    halves = da.full((48, 48), 0.5, chunks=(4, 24))
    first = rounded(halves, 1).compute()
    assert_same_bits(rounded(halves, 1).compute(scheduler="sync"), first)
    assert_same_bits(rounded(halves, 1)[8:12, 24:].compute(), first[8:12, 24:])
    both = [first, rounded(halves, 2).compute()]
    chunks = {
        x[i : i + 4, j : j + 24].tobytes() for x in both for i in range(0, 48, 4) for j in (0, 24)
    }
    assert len(chunks) == 48
    assert abs(first.mean() - 0.5) < 0.05
    assert_same_bits(rounded(halves.rechunk(-1), 1).compute(), rounded(halves.compute(), 1))


def test_calls_that_may_differ_share_no_task():
    halves = da.full(200, 0.5, chunks=100)
    same_name = [fastops.fuse(lambda x, k=k: x * k) for k in (2, 3)]
    results = dask.compute(
        *(rounded(halves, seed) for seed in (None, None, 1, 2)),
        *(function(halves) for function in same_name),
        *(fastops.multiply(halves, zero) for zero in (0.0, -0.0)),
    )
    assert len({result.tobytes() for result in results}) == len(results)


@pytest.mark.opencl
def test_a_graph_pickles_whatever_the_device_setting():
    with fastops.config(device=fastops.devices()[0], backend="opencl"):
        result = fastops.negative(lazy())
    with fastops.profile() as p:
        assert_computes(pickle.loads(pickle.dumps(result)), -X)
    assert {event.backend for event in p.events if event.kind == "kernel"} == {"opencl"}


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("error", "word", "call"),
    [
        (TypeError, "complex64", lambda: fastops.negative(lazy().astype(np.complex64))),
        (TypeError, "mask", lambda: fastops.negative(da.ma.masked_less(lazy(), 0))),
        (ValueError, "(20, 30)", lambda: fastops.add(lazy(), ROW[1:])),
        (ValueError, "rounding", lambda: fastops.cast(lazy(), np.int8, rounding="up")),
        (ValueError, "backend", lambda: fastops.negative(lazy(), backend="tpu")),
        (ValueError, "scale", lambda: fastops.quantize(lazy(), np.int8, 0.0)),
        (OverflowError, "300", lambda: fastops.add(lazy().astype(np.uint8), 300)),
        (TypeError, "out", lambda: fastops.negative(lazy(), out=X.copy())),
        (TypeError, "out", lambda: fastops.negative(X, out=lazy())),
        (TypeError, "to_host", lambda: fastops.add(lazy(), fastops.to_device(X))),
        (TypeError, "map_blocks", lambda: fastops.pack(lazy().astype(fastops.int4))),
        (TypeError, "dask", lambda: fastops.plan(fastops.negative, lazy())),
        (TypeError, "to_device", lambda: fastops.to_device(lazy())),
    ],
)
def test_errors_come_at_once(error, word, call):
    with refused(error, word):
        call()


def test_validate_takes_dask_arrays():
    assert fastops.validate(fastops.add, lazy(), ROW)
    assert "broadcast" in fastops.validate(fastops.add, lazy(), ROW[1:]).reason


def test_all_this_holds_with_query_planning():
    """dask reads the setting once, when it is imported."""
    lacking = "not (query_planning or unknown_size or mask)"  # such arrays cannot be made with it
    run_python("-m", "pytest", __file__, "-k", lacking, DASK_ARRAY__QUERY_PLANNING="True")
