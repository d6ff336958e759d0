"""Binds a kernel to a loop, and enqueues it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl

from fastops import _forks
from fastops._backends.opencl import private_api
from fastops._backends.opencl.devices import Device
from fastops._backends.opencl.geometry import (
    Tuning,
    Variant,
    layout_format,
    long_fields,
    with_divisors,
)
from fastops._backends.opencl.programs import Builder, BuiltKernel
from fastops._backends.opencl.skeletons import default_tuning, kernel_source, lay_out, private_bytes
from fastops._backends.opencl.source import takes_buffer
from fastops._errors import BackendError
from fastops._ir.loop import Loop
from fastops._ir.program import Program
from fastops._ir.sizes import ceil_div

# PoCL keeps a whole work-group's private arrays on one thread's stack, and crashes if they do not
# fit. glibc gives a thread 2 MiB when `ulimit -s` is unlimited. A quarter is left for the rest.
_STACK_BYTES = int(0.74 * {"darwin": 512 << 10, "win32": 1 << 20}.get(sys.platform, 2 << 20))

_building = _forks.safe_lock()


@lru_cache(1024)
def _kernel(
    program: Program,
    build: Callable[..., BuiltKernel],
    context: Any,
    device: Device,
    variant: Variant,
) -> BuiltKernel | None:
    """The built kernel, or None if the build fails and the device has a fallback to try."""
    try:
        source = kernel_source(program, device, variant)
        kernel = build(context, device, source, program.name)
    except BackendError:
        if device.fallback:
            return None
        raise
    if variant.rows and variant.rows.local:  # it was built for just this size
        return kernel._replace(max_local=variant.rows.local)
    if device.is_cpu:
        fitting = max(_STACK_BYTES // private_bytes(program, device, variant), 1)
        return kernel._replace(max_local=min(kernel.max_local, fitting))
    return kernel


class BoundKernel:
    """A kernel for one loop. `numbers` are the sizes that a launch of it takes."""

    def __init__(
        self,
        session: Builder,
        loop: Loop,
        tuning: Tuning,
        starts: Mapping[int, int | None],
        stream: bool,
    ) -> None:
        device = session.device
        while True:
            variant, numbers, work_items = lay_out(loop, device, tuning, starts, stream)
            with _building:
                kernel = _kernel(loop.program, session.build, session.context, device, variant)
            if kernel:
                break
            assert device.fallback
            device = device.fallback
            tuning = default_tuning(loop, device)
        self.kernel = kernel
        self.local = min(tuning.local, self.kernel.max_local)
        bases = [0 if starts[i] is None else starts[i] for i in range(len(starts))]
        self.numbers: list[Any] = [*bases, *numbers, ceil_div(work_items, self.local)]
        self._context, self.by_value = session.context, variant.by_value
        fields = layout_format(len(starts), variant.rank, variant.rows)
        self._pack, self.layout_bytes = fields.pack, fields.size
        first_axis = long_fields(len(starts), variant.rows) + 2
        self._axes = slice(first_axis, first_axis + variant.rank)
        pairs = zip(loop.program.ports, variant.addressings, strict=True)
        self.buffer_ports = [i for i, pair in enumerate(pairs) if takes_buffer(*pair)]

    def layout(self, numbers: Sequence[int], values: Mapping[int, int]) -> bytes:
        """The kernel's first argument. `values` has each port passed by value, as an int64."""
        fields = list(numbers[:-1])
        fields[self._axes] = with_divisors(fields[self._axes])
        for port, value in values.items():
            fields[port] = value
        return self._pack(*fields)

    def enqueue(
        self,
        queue: cl.CommandQueue,
        numbers: Sequence[int],
        buffers: Sequence[Any],
        values: Mapping[int, int],
        wait_for: list[cl.Event],
    ) -> cl.Event:
        """`buffers` follow `buffer_ports`. The last of `numbers` counts the work-groups."""
        layout: Any = self.layout(numbers, values)
        if not self.by_value:
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            layout = cl.Buffer(self._context, flags, hostbuf=layout)
        handle = self.kernel.handle
        with self.kernel.lock:
            if self.by_value:
                private_api.set_bytes_argument(handle, 0, layout)
            else:
                handle.set_arg(0, layout)
            for index, buffer in enumerate(buffers, 1):
                handle.set_arg(index, buffer)
            sizes = (numbers[-1] * self.local,), (self.local,)
            return cl.enqueue_nd_range_kernel(queue, handle, *sizes, None, wait_for)
