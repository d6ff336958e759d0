"""A dask.distributed cluster of two worker processes, on this machine."""

import os

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import fastops
from tests.support import assert_same_bits

X = np.random.default_rng(0).standard_normal((400, 300), np.float32) * 100
ROW = X[3].copy()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("dask"),
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def spread(client):
    """X, with half of its chunks on each worker."""
    workers = sorted(client.nthreads())
    halves = [
        client.persist(da.from_array(half, (25, 150)), workers=worker)
        for half, worker in zip(np.split(X, 2), workers, strict=True)
    ]
    return da.concatenate(halves)


@pytest.mark.opencl
def test_the_same_bits_as_one_call(client):
    @fastops.fuse
    def chain(x, row, gain):
        y = fastops.gelu(fastops.cast(x, np.float32) * row * gain)
        return fastops.cast(y, fastops.float8_e4m3fn, saturate=True), y > 1

    def calls(x):
        narrow = fastops.cast(x, fastops.bfloat16)
        quantized = fastops.quantize(fastops.add(narrow, ROW), np.uint8, 1.5, 128)
        return [
            narrow,
            quantized,
            fastops.dequantize(quantized, 1.5, 128),
            *chain(narrow, ROW, 0.01),
        ]

    with fastops.config(device=fastops.devices()[0]):  # a handle, which cannot be pickled
        results = client.compute(calls(spread(client)), sync=True)
    for result, expected in zip(results, calls(X), strict=True):
        assert_same_bits(result, expected)


def test_statistics_have_the_same_bits_as_one_call(client):
    def statistics(x):
        sums = fastops.nancumsum(x, 0)
        moving = fastops.move_mean(sums, 40, axis=0)
        return [sums, moving, fastops.nanstd(moving, 0, ddof=1), fastops.nanprod(x, 0)]

    results = client.compute(statistics(spread(client).rechunk({0: 64})), sync=True)
    for result, expected in zip(results, statistics(X), strict=True):
        assert_same_bits(result, expected)


def test_stochastic_rounding_does_not_depend_on_the_scheduler(client):
    def rounded(x):
        return fastops.cast(x, fastops.bfloat16, rounding="stochastic", seed=7)

    local = rounded(da.from_array(X, (25, 150))).compute(scheduler="sync")
    assert_same_bits(client.compute(rounded(spread(client)), sync=True), local)


def test_workers_get_a_fused_functions_graph_and_never_run_it(client, tmp_path):
    log = tmp_path / "traces"

    @fastops.fuse
    def double(x):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return x + x

    assert_same_bits(client.compute(double(spread(client)), sync=True), X + X)
    assert log.read_text().split() == [str(os.getpid())]
