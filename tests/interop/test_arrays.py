"""Arrays of other kinds and libraries go in without a copy."""

import gc
import tracemalloc
import weakref

import jax
import numpy as np
import pytest
import torch

import fastops
from tests.support import assert_same_bits, refused, run_python

X = np.arange(1, 25, dtype=np.float32).reshape(4, 6)
SHARED_TYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32"),
    *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    "float8_e8m0fnu",
]


@pytest.fixture(autouse=True)
def jax_on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def tensor_of(x):
    return torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name))


@pytest.mark.parametrize("name", [*SHARED_TYPES, "int64", "uint64", "float64"])
def test_pytorch_types_in_and_out(name):
    x = X.astype(getattr(fastops, name))
    tensor = tensor_of(x)
    assert fastops.to_host(tensor).ctypes.data == tensor.data_ptr()
    assert_same_bits(fastops.cast(tensor, np.float32), tensor.float().numpy())
    out = torch.zeros_like(tensor)
    assert fastops.cast(x, x.dtype, out=out) is out
    assert torch.equal(out.view(torch.uint8), tensor.view(torch.uint8))


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.T,
        lambda t: t[1:, 1::2],
        lambda t: t[2].expand(3, 6),
        lambda t: t[2, 3],
        lambda t: t[:0],
        torch.nn.Parameter,
        lambda t: torch.nn.Parameter(t) * 2,
    ],
)
def test_pytorch_views_and_weights(view, backend):
    tensor = view(torch.from_numpy(X).bfloat16())
    result = fastops.cast(tensor, np.float32, backend=backend)
    assert_same_bits(result, tensor.detach().float().numpy())


def test_a_tensor_as_out_may_be_a_view_that_overlaps_the_input():
    tensor = torch.ones(100_000, dtype=torch.bfloat16)
    fastops.add(tensor[1:], tensor[:-1], out=tensor[1:])
    assert tensor.tolist() == [1] + [2] * 99_999


@pytest.mark.opencl
def test_tensors_in_fused_functions_plans_and_transfers():
    tensor, outs = torch.from_numpy(X), (torch.zeros(4, 6), torch.zeros(6, 4).T)
    results = fastops.fuse(lambda x: (x + tensor, -x))(tensor, out=outs)
    assert results[0] is outs[0] and results[1] is outs[1]
    assert torch.equal(outs[0], 2 * tensor) and torch.equal(outs[1], -tensor)
    assert_same_bits(fastops.plan(fastops.negative, tensor)(2 * tensor), -2 * X)
    assert_same_bits(fastops.to_host(fastops.to_device(tensor)), X)


def test_a_tensor_lives_exactly_as_long_as_it_is_borrowed():
    x = X.copy()
    memory = weakref.ref(x)
    borrowed = fastops.to_host(torch.from_numpy(x))
    fastops.negative(torch.from_numpy(x))
    del x
    gc.collect()
    assert memory() is not None
    assert_same_bits(borrowed, X)
    del borrowed
    assert memory() is None


def test_tensors_that_cannot_be_written_are_refused_as_out():
    weight = torch.nn.Parameter(torch.zeros(4, 6))
    with refused(ValueError, "negative", "read-only"):
        fastops.negative(X, out=weight)
    with refused(ValueError, "share memory"):
        fastops.negative(X, out=weight.detach()[0].expand(4, 6))
    assert not weight.any()
    fastops.negative(X, out=weight.detach())
    assert_same_bits(weight.detach().numpy(), -X)


def without_storage():
    tensor = torch.ones(3)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: torch.ones(3, dtype=torch.complex64), "complex64"),
        (lambda: torch.ones(3).to_sparse(), "to_dense"),
        (lambda: torch.ones(3, device="meta"), "meta"),
        (lambda: torch.tensor([1j]).conj().imag, "resolve_neg"),
        (lambda: torch.ones(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2), "e2m1fn_x2"),
        (without_storage, "no memory"),
    ],
)
def test_tensors_without_plain_values_are_refused(make, word):
    with refused(TypeError, "negative", word):
        fastops.negative(make())


def test_subnormals_survive_pytorchs_flushing(backend):
    tiny = np.arange(1, 1 << 18, dtype=np.uint32)
    torch.set_flush_denormal(True)
    try:
        doubled = fastops.add(tiny.view(np.float32), tiny.view(np.float32), backend=backend)
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(doubled.view(np.uint32), 2 * tiny)


def test_a_cuda_tensor_is_refused():
    class Tensor(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 0  # kDLCUDA

    tensor = torch.zeros(4, 6).as_subclass(Tensor)
    for arguments in ((tensor,), (X, tensor)):
        with refused(TypeError, "negative", "GPU", "copy it to the CPU"):
            fastops.negative(*arguments)


@pytest.mark.parametrize(
    "name", [*SHARED_TYPES, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]
)
def test_jax_types(name):
    x = X.astype(getattr(fastops, name))
    array = jax.device_put(x)
    assert fastops.to_host(array).ctypes.data == array.unsafe_buffer_pointer()
    assert_same_bits(fastops.to_host(array), x)


@pytest.mark.parametrize("name", ["bfloat16", "int4", "float4_e2m1fn"])
def test_jax_arrays_in_and_the_way_back(name):
    x = (X / 5).astype(getattr(fastops, name))
    result = fastops.negative(jax.device_put(x))
    assert_same_bits(np.asarray(jax.device_put(result)), (-x).astype(x.dtype))


def test_jax_arrays_are_refused_as_out():
    array = jax.device_put(X.copy())
    for _ in range(2):
        with refused(ValueError, "negative", "read-only"):
            fastops.negative(X, out=array)
        fastops.negative(X, out=X.copy())  # prepares a launch for this layout
    assert_same_bits(np.asarray(array), X)


def test_jax_values_that_do_not_exist_are_refused():
    with refused(TypeError, "negative", "Tracer"):
        jax.jit(fastops.negative)(X)
    array = jax.device_put(X)
    array.delete()
    with refused(TypeError, "negative", "deleted"):
        fastops.negative(array)


def test_an_exporter_from_before_dlpack_1_is_read_but_not_written():
    class Old:
        __dlpack_device__ = staticmethod(X.__dlpack_device__)

        def __dlpack__(self, stream=None):
            return X[::-1].__dlpack__()

    assert_same_bits(fastops.negative(Old()), -X[::-1])
    with refused(ValueError, "read-only"):
        fastops.negative(X, out=Old())


def test_memory_maps_in_and_out(tmp_path, backend):
    x = np.arange(1 << 20, dtype=np.float32)
    (tmp_path / "in").write_bytes(b"abc" + x.tobytes())
    source = np.memmap(tmp_path / "in", np.float32, "r", offset=3)
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=x.shape)
    assert fastops.negative(source, out=out, backend=backend) is out
    out.flush()
    assert_same_bits(np.fromfile(tmp_path / "out", np.float32), -x)
    with refused(ValueError, "read-only"):
        fastops.negative(out, out=source, backend=backend)
    tracemalloc.start()
    fastops.negative(source, out=out, backend=backend)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20


def test_subclasses_and_buffers_give_plain_arrays():
    class Tagged(np.ndarray):
        pass

    for given in (X.view(Tagged), memoryview(X), list(X)):
        result = fastops.negative(given)
        assert type(result) is np.ndarray
        assert_same_bits(result, -X)
    out = np.zeros_like(X).view(Tagged)
    assert fastops.negative(X, out=out) is out
    assert_same_bits(out, -X)


@pytest.mark.opencl
def test_fastops_imports_none_of_these_libraries():
    script = """
import sys, numpy as np, fastops
fastops.fuse(lambda x: -x)([1.0, 2.0])
fastops.to_host(fastops.negative(fastops.to_device(memoryview(b"abc"))))
print(*{"torch", "jax", "jaxlib", "dask", "distributed"} & sys.modules.keys())
"""
    assert run_python("-c", script) == "\n"


def test_a_tensor_is_still_resizable_after_a_call():
    """`Tensor.numpy()` would fix its size for good."""
    tensor = torch.ones(4)
    fastops.negative(tensor, out=tensor)
    assert tensor.resize_(1000)[:4].tolist() == [-1] * 4


class Subclass(torch.Tensor):
    """Goes through DLPack."""


@pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter, Subclass])
def test_a_view_of_a_tensor_outlives_the_replacement_of_its_data(kind):
    """`Module.half` and `Module.to` replace the data of each parameter."""
    tensor = torch.Tensor._make_subclass(kind, torch.ones(1000))
    storage = torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
    view = fastops.to_host(tensor)
    tensor.data = torch.zeros(3)
    assert not storage.expired()
    assert view.sum() == 1000
    del view
    assert storage.expired()
