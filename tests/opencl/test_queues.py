"""The user's own contexts, queues and kernels: work runs in order, and the host does not wait."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import fastops
from fastops import to_device, to_host
from tests.support import assert_same_bits

pytestmark = pytest.mark.opencl

X = np.arange(1, 50_001, dtype=np.float32)
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


@pytest.fixture(scope="module")
def context():
    return cl.Context(fastops.devices()[:1])


@pytest.fixture(scope="module")
def triple(context):
    source = "kernel void triple(global float *x) { x[get_global_id(0)] *= 3; }"
    kernel = cl.Kernel(cl.Program(context, source).build(), "triple")

    def enqueue(d, after=()):
        kernel.set_arg(0, d.base_data)
        return cl.enqueue_nd_range_kernel(d.queue, kernel, d.shape, None, wait_for=list(after))

    return enqueue


@contextmanager
def gate(context, *queues):
    """An event that completes when the block ends, which must not have waited for it."""
    event, ended, forced = cl.UserEvent(context), threading.Event(), []

    def open_gate():
        forced.append(not ended.wait(30))
        event.set_status(cl.command_execution_status.COMPLETE)

    opener = threading.Thread(target=open_gate)
    opener.start()
    try:
        yield event
        for queue in queues:
            queue.flush()
        time.sleep(0.2)  # lets whatever wrongly ignores the gate run first
    finally:
        ended.set()
        opener.join()
    assert forced == [False], "the host waited for the device"


def arrays_on(queue, count):
    """Arrays of the user's own making, with the kernels of these tests already built and run."""
    made = [pyopencl.array.to_device(queue, X) for _ in range(count)]
    warm = [fastops.add(made[0], made[0]), fastops.negative(made[0])]
    queue.finish()
    del warm
    return made


def test_results_stay_in_the_users_context_and_queue(context):
    queue = cl.CommandQueue(context)
    d = pyopencl.array.to_device(queue, X)
    assert fastops.negative(d).queue == to_device(X, queue).queue == queue
    assert to_device(X, context).context == context
    moved = to_device(to_device(X), queue)
    assert_same_bits(fastops.add(d, moved).get(), 2 * X)
    with fastops.config(device=queue):
        assert to_device(X).queue == queue
        assert_same_bits(fastops.negative(X, backend="opencl"), -X)


def test_an_array_without_a_queue(context):
    (d,) = arrays_on(cl.CommandQueue(context), 1)
    result = fastops.negative(d.with_queue(None))
    assert result.context == context
    assert_same_bits(to_host(result), -X)


def test_calls_interleave_with_the_users_kernels(context, triple):
    queue = cl.CommandQueue(context)
    (d,) = arrays_on(queue, 1)
    with gate(context, queue) as closed:
        triple(d, [closed])
        result = fastops.add(d, d)
        triple(result)
        triple(d)
        fastops.add(result, d, out=result)
    assert_same_bits(to_host(result), 27 * X)


def test_a_host_operand_may_change_once_the_call_returns(context, triple):
    queue = cl.CommandQueue(context)
    (d,) = arrays_on(queue, 1)
    host = X.copy()
    with gate(context, queue) as closed:
        triple(d, [closed])
        result = fastops.add(d, host)
        host[:] = 0
    assert_same_bits(to_host(result), 4 * X)


def test_operands_on_two_queues(context, triple):
    first, second = cl.CommandQueue(context), cl.CommandQueue(context)
    (a,), (b,) = arrays_on(first, 1), arrays_on(second, 1)
    with gate(context, first, second) as closed:
        triple(b, [closed])
        result = fastops.add(a, b)
        triple(b)
    assert result.queue == first
    assert_same_bits(to_host(result), 4 * X)
    assert_same_bits(to_host(b), 9 * X)


def test_an_out_of_order_queue_follows_the_arrays_events(context, triple):
    queue = cl.CommandQueue(context, properties=OUT_OF_ORDER)
    (d,) = arrays_on(queue, 1)
    with gate(context, queue) as closed:
        d.add_event(triple(d, [closed]))
        result = fastops.negative(fastops.add(d, d))
        result.add_event(triple(result, result.events))
    assert_same_bits(to_host(result), -18 * X)


def test_an_out_of_order_queue_reads_an_array_before_overwriting_it(context, triple):
    queue = cl.CommandQueue(context, properties=OUT_OF_ORDER)
    a, b, c = arrays_on(queue, 3)
    with gate(context, queue) as closed:
        b.add_event(triple(b, [closed]))
        result = fastops.add(a, b)
        fastops.negative(c, out=a)
    assert_same_bits(to_host(result), 4 * X)
    assert_same_bits(to_host(a), -X)


def test_a_profile_times_work_on_a_queue_that_has_no_clock(context):
    (d,) = arrays_on(cl.CommandQueue(context), 1)
    with fastops.profile() as p:
        fastops.negative(d)
    (event,) = p.events
    assert (event.kind, event.bytes) == ("kernel", 2 * X.nbytes)
    assert event.seconds > 0
