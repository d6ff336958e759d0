"""How "auto" places large host arrays: it times the CPU, and moves to a GPU only if that is faster.

The GPU is not opened until the time that it could have saved would pay for starting it.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from fastops._backends import registry
from fastops._backends.interface import MISS, Backend
from fastops._dispatch.launch import Launch
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Schedule
from fastops._errors import BackendError
from fastops._ir.sizes import Formulas, Sizes, size_class

SMALL_BYTES = 4 << 20  # Below this size, the CPU finishes before a device's transfers have started.
_FASTEST_LINK = 50e9  # bytes a second; no device is tried for work that the CPU does faster
_START_SECONDS = 1.0  # what starting a driver and building a kernel may cost
_TRIALS = 3


class AutoLaunch(Launch):
    """Serves calls whose sizes are within a factor of 8, and compares them by seconds a byte.

    `launch_for` gives the launch and the sizes of a request that names its back end.
    """

    def __init__(
        self,
        request: Request,
        schedule: Schedule,
        formulas: Formulas,
        host: Backend,
        launch_for: Callable[[Request], tuple[Launch, Sizes]],
    ) -> None:
        # `size_class` adds the guard that limits this launch to calls of a similar size.
        size_class(schedule.traffic, 3)
        reason = "host arrays: the CPU has not been slower than the trip to a GPU"
        super().__init__(schedule, formulas, {}, host, reason)
        self._request, self._count = request._replace(args=(), outs=None), len(request.args)
        self._launch_for, self._cpu_source = launch_for, self.source
        self._on_cpu, self.run, self._direct = self.run, self._run, False
        self._cpu_rate, self._lost = math.inf, 0.0
        self._trials: list[float] = []
        self._settled = False

    def _run(self, sizes: Sizes, *operands: Any) -> Any:
        on_cpu = self.backend == registry.HOST
        if on_cpu and self._settled:
            return self._on_cpu(sizes, *operands)
        (traffic,), start = self.traffic(sizes), time.perf_counter()
        try:
            if on_cpu:
                result = self._on_cpu(sizes, *operands)
            else:
                launch, device_sizes = self._launch_for(self._on_device(operands))
                result = launch.run(device_sizes, *operands)
        except BackendError as error:
            self._settle_on_cpu(f"the GPU failed: {error}")
            # In place, a second run would read what the first has already overwritten.
            if error.wrote:
                raise
            return self._on_cpu(sizes, *operands)
        if result is not MISS and not self._settled:
            rate = (time.perf_counter() - start) / traffic
            if on_cpu:
                self._after_cpu(rate, traffic, operands)
            else:
                self._after_gpu(rate, traffic)
        return result

    def _on_device(self, operands: tuple[Any, ...]) -> Request:
        args, outs = operands[: self._count], operands[self._count :]
        return self._request._replace(args=args, outs=outs or None, backend=registry.DEVICE)

    def _settle_on_cpu(self, reason: str) -> None:
        self.backend, self.source, self.reason = registry.HOST, self._cpu_source, reason
        self._settled = True

    def _cpu_takes(self, traffic: int) -> str:
        return f"the CPU takes {self._cpu_rate * traffic * 1e3:.4g} ms"

    def _after_cpu(self, rate: float, traffic: int, operands: tuple[Any, ...]) -> None:
        self._cpu_rate = min(self._cpu_rate, rate)
        lost = (self._cpu_rate - 1 / _FASTEST_LINK) * traffic
        self._lost += lost
        if lost <= 0:  # No link to a GPU is fast enough to win, so stop timing the calls.
            self._settle_on_cpu(self.reason)
        elif self._lost >= _START_SECONDS:
            try:
                self._consider_gpu(self._on_device(operands), traffic)
            except (BackendError, ImportError, OSError) as error:
                self._settle_on_cpu(f"no GPU can run this: {error}")

    def _consider_gpu(self, request: Request, traffic: int) -> None:
        settings, took = request.settings, self._cpu_takes(traffic)
        device = registry.device_class().of_device(settings.device, registry.host(settings), False)
        trip = device.trip_seconds(request.schedule().loops)
        if trip < self._cpu_rate * traffic:
            self.source, self.backend = self._launch_for(request)[0].source, device.name
            self.reason = f"{device.describe(took)} is predicted to take {trip * 1e3:.4g} ms"
        else:
            self._settle_on_cpu(f"{took}; transfers to the GPU alone, {trip * 1e3:.4g} ms")

    def _after_gpu(self, rate: float, traffic: int) -> None:
        self._trials.append(rate)
        if len(self._trials) >= _TRIALS:
            best = min(self._trials)
            self.reason = (
                f"{self._cpu_takes(traffic)}, and the GPU {best * traffic * 1e3:.4g} ms with its"
                " transfers"
            )
            self._settled = True
            if best >= self._cpu_rate:
                self._settle_on_cpu(self.reason)
