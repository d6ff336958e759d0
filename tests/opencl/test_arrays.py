"""Device arrays: transfers, views, host operands beside them, and overlap with `out`."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastops
from fastops import to_device, to_host
from tests.support import assert_same_bits, kinds, layouts, refused, shapes

pytestmark = pytest.mark.opencl


def numbers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-1000, 1000, shape).astype(dtype)


def test_devices_lists_the_default_first():
    found = fastops.devices()
    assert found and all(isinstance(device, cl.Device) for device in found)
    for wanted in (None, 0, found[0], found[0].name.strip()[1:9].upper()):
        assert to_device([1, 2], wanted).queue.device == found[0]


@pytest.mark.parametrize("wanted", [99, "no such chip"])
def test_an_unknown_device_is_refused_with_those_that_exist(wanted):
    with refused(RuntimeError, "to_device", repr(wanted), fastops.devices()[0].name.strip()):
        to_device([1], wanted)


@pytest.mark.parametrize("name", ["bool", "int4", "float8_e4m3fn", "bfloat16", "uint64", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_round_trip(name, shape):
    x = np.asarray(numbers(*shape) % 7).astype(getattr(fastops, name))
    d = to_device(x)
    assert isinstance(d, pyopencl.array.Array)
    assert (d.dtype, d.shape) == (x.dtype, x.shape)
    assert_same_bits(to_host(d), x)


@settings(max_examples=30)
@given(st.data())
def test_any_host_layout_reaches_the_device(data):
    x = numbers(*data.draw(shapes()))
    assert_same_bits(to_host(to_device(data.draw(layouts(x.ndim)).place(x))), x)


def test_transfers_keep_the_memory_order_and_copy_only_when_needed():
    x = np.asfortranarray(numbers(5, 7))
    d = to_device(x)
    assert d.strides == to_host(d).strides == x.strides
    assert to_device(d) is d
    assert to_host(x) is x


def test_transfers_refuse_what_has_no_values():
    with refused(TypeError, "to_device", "Spec"):
        to_device(fastops.Spec(3, "float32"))
    with refused(TypeError, "to_device", "complex64"):
        to_device(np.ones(3, np.complex64))


@pytest.mark.parametrize(
    "use",
    [to_device, lambda x: fastops.negative(x, backend="opencl")],
    ids=["to_device", "negative"],
)
def test_host_arrays_are_freed_without_the_cycle_collector(use):
    x = numbers(100)
    use(x)
    gc.disable()
    try:
        x = numbers(100)
        use(x)
        reference = weakref.ref(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_work_and_results_stay_on_the_device():
    x = numbers(1003)
    d = to_device(x)
    with fastops.config(backend="cpu"), fastops.profile() as p:
        result = fastops.cast(fastops.add(d, d), np.float16)
    assert result.queue == d.queue
    assert "transfer" not in kinds(p)
    assert_same_bits(result.get(), (x + x).astype(np.float16))
    assert_same_bits((fastops.add(d, d) + d).get(), 3 * x)  # pyopencl's own arithmetic


VIEWS = {
    "offset": lambda a: a[1:],
    "inner offset": lambda a: a[:, 3:],
    "one row": lambda a: a[5],
    "one column": lambda a: a[:, 5],
    "one element": lambda a: a[5, 7, ...],
    "reversed": lambda a: a[::-1, ::-1],
    "reversed rows": lambda a: a[::-1],
    "strided": lambda a: a[1::2, 60:2:-3],
    "transposed": lambda a: a.T,
    "empty": lambda a: a[3:3],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_in_and_out(view):
    x, target = numbers(19, 64), numbers(19, 64, seed=1)
    d, device_target = to_device(x), to_device(target)
    assert_same_bits(to_host(view(d)), view(x))
    assert_same_bits(to_host(fastops.negative(view(d))), -view(x))
    out = view(device_target)
    assert fastops.negative(view(d), out=out) is out
    view(target)[...] = -view(x)
    assert_same_bits(to_host(device_target), target)


def test_views_that_differ_only_in_offset():
    x = numbers(200)
    d = to_device(x)
    for start in (0, 16, 1, 2, 0):
        assert_same_bits(to_host(fastops.negative(d[start : start + 99])), -x[start : start + 99])


def test_a_view_that_is_not_aligned_to_its_elements():
    x = numbers(100)
    raw = to_device(np.concatenate([np.zeros(1, np.uint8), x.view(np.uint8)]))
    d = pyopencl.array.Array(raw.queue, x.shape, x.dtype, data=raw.base_data, offset=1)
    fastops.negative(d, out=d)
    assert_same_bits(to_host(raw)[1:].view(np.float32), -x)


def test_host_operands_beside_device_ones():
    x, row, column = numbers(19, 64), numbers(128, seed=1)[::-2], numbers(19, 1, seed=2)
    fused = fastops.fuse(lambda x, row, column, a, b: (x * row + column * a, x - b))
    first, second = fused(to_device(x), row, column.astype(">f4"), 3, np.float32(0.5))
    assert_same_bits(to_host(first), x * row + column * 3)
    assert_same_bits(to_host(second), x - 0.5)


def test_host_operands_into_a_device_out():
    x, out = numbers(100), to_device(np.zeros(100, np.float32))
    assert fastops.negative(x, out=out) is out
    assert_same_bits(to_host(out), -x)


def test_a_plan_takes_host_and_device_arrays():
    x = numbers(100)
    plan = fastops.plan(fastops.negative, to_device(x))
    assert plan.backend == "opencl"
    assert fastops.devices()[0].name.strip() in plan.reason
    assert_same_bits(to_host(plan(to_device(x + 1))), -(x + 1))
    assert_same_bits(plan(x), -x)


def test_mixtures_that_cannot_run_are_refused():
    x, out = numbers(100), np.zeros(100, np.float32)
    d = to_device(x)
    with refused(TypeError, "negative", "out"):
        fastops.negative(d, out=out)
    with refused(RuntimeError, "negative", "to_host"):
        fastops.negative(d, backend="cpu")
    with refused(ValueError, "add", "contexts"):
        fastops.add(d, to_device(x, cl.Context([d.queue.device])))
    assert not out.any()


OVERLAPS = {
    "in place": lambda a: (a, a, a),
    "forwards": lambda a: (a[1:], a[:-1], a[1:]),
    "backwards": lambda a: (a[1:], a[:-1], a[:-1]),
    "reversed": lambda a: (a, a[::-1], a),
    "broadcast": lambda a: (a, a[:1], a),
    "interleaved": lambda a: (a[::2], a[::2], a[1::2]),
}


@pytest.mark.parametrize("parts", OVERLAPS.values(), ids=OVERLAPS)
def test_out_may_overlap_the_inputs(parts):
    x = numbers(100_000)
    d = to_device(x)
    fastops.add(*parts(d))
    np.add(*parts(x))
    assert_same_bits(to_host(d), x)


def test_overlap_through_a_sub_buffer():
    x = numbers(100_000)
    queue = to_device(x).queue
    d = pyopencl.array.to_device(queue, x)
    region = d.base_data.get_sub_region(4096, x.nbytes - 4096)
    tail = pyopencl.array.Array(queue, x.size - 1024, x.dtype, data=region)
    fastops.negative(d[:-1024], out=tail)
    x[1024:] = -x[:-1024]
    assert_same_bits(to_host(d), x)


def test_two_outs_that_share_memory_are_refused():
    x = numbers(100)
    d, out = to_device(x), to_device(x)
    with refused(ValueError, "share memory"):
        fastops.fuse(lambda x: (-x, x + x))(d[:60], out=(out[:60], out[40:]))
    assert_same_bits(to_host(out), x)


def test_freed_results_are_reused_and_live_ones_are_not():
    x = numbers(5000)
    d = to_device(x)
    live = [fastops.add(d, float(i)) for i in range(3)]
    addresses = {fastops.add(d, -1.0).base_data.int_ptr for _ in range(20)}
    assert len(addresses) == 1
    for i, result in enumerate(live):
        assert_same_bits(to_host(result), x + i)
