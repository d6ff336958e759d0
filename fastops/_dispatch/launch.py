"""A launch: a schedule bound to a back end, ready to run on any operands that pass its guards."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastops import _profile
from fastops._backends.interface import (
    MISS,
    Backend,
    CallPattern,
    DeviceBackend,
    Layout,
    Outline,
    Work,
    no_shortcut,
)
from fastops._dispatch import subnormals
from fastops._dispatch.request import checked_numbers
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsError, FastopsValueError, naming
from fastops._ir.sizes import Formulas, Sizes


def check_can_run(backend: Backend, schedule: Schedule) -> None:
    backend.check(schedule.loops)
    if schedule.outs is None and not schedule.raw_results:
        for view in schedule.results:
            backend.check_result(view.dtype)


def _is_set(backend: Backend, flag: Any) -> bool:
    """The value of a 0-d bool that a kernel has written. This waits for a device."""
    if isinstance(flag, np.ndarray):
        return bool(flag)
    assert isinstance(backend, DeviceBackend)
    copy = np.empty((), bool)
    backend.download(flag, copy)
    return bool(copy)


class Launch:
    """`measure(*operands)` gives the sizes of a call, or None if this launch does not serve it.

    `run(sizes, *operands)` then returns what the call does, or MISS if `out` is read-only or
    overlaps something. The operands are the call's arguments, followed by the arrays of `out`.
    """

    @subnormals.kept
    def __init__(
        self,
        schedule: Schedule,
        formulas: Formulas,
        offsets: Mapping[int, int],
        backend: Backend,
        reason: str,
    ) -> None:
        self.backend, self.reason = backend.name, backend.describe(reason)
        self.pinned = formulas.pinned
        name, count, finish = schedule.name, len(schedule.arguments), schedule.finish
        derive, checks, export = schedule.derive, schedule.checks, backend.export
        faults = schedule.faults
        results = [view.slot for view in schedule.results]
        given = results if schedule.outs is not None else []
        new = [view for view, compute in schedule.new_arrays if not (compute or view.slot in given)]
        self.traffic = traffic = formulas.export([schedule.traffic])
        shape = None if schedule.finish_shape is None else formulas.export(schedule.finish_shape)
        if offsets:
            offsets = {**offsets, **{view.slot: 0 for view in new}}
        layouts = [Layout(*view[:3]) for view in new]

        def host_values(numbers: Arguments) -> dict[int, Any]:
            numbers = checked_numbers(derive, checks, numbers)
            return {slot: compute(numbers) for slot, compute in computed}

        def finished(sizes: Sizes, parts: list[Any]) -> Any:
            assert finish
            return finish(parts) if shape is None else finish(parts, shape(sizes))

        computed = [(view.slot, compute) for view, compute in schedule.new_arrays if compute]
        outline = None
        if not faults:  # A fault is known only after the kernels, so only `run` can raise it.
            slots = given, [view.slot for view in new], results
            steps = subnormals.kept(host_values), finished if finish else None
            outline = Outline(name, count, *slots, *steps)
        binding = backend.bind(
            Work(schedule.loops, schedule.footprints(), layouts, offsets, formulas, outline)
        )
        self.measure, self.source = binding.measure, binding.source
        self._shortcut = binding.shortcut
        kernels, allocators = binding.kernels, iter(binding.allocators)
        # For each new array: a function to compute it, one to allocate it, or its place in `out`.
        makers = [
            (None, None, count + given.index(view.slot))
            if view.slot in given
            else (compute, None if compute else next(allocators), 0)
            for view, compute in schedule.new_arrays
        ]
        recording = () if backend.times_itself else _profile.recording

        def run(sizes: Sizes, *operands: Any) -> Any:
            try:
                numbers: Any = operands[:count]
                arrays = [*numbers]
                if derive or checks:
                    numbers = checked_numbers(derive, checks, numbers)
                for compute, allocate, place in makers:
                    if allocate:
                        arrays.append(allocate(sizes))
                    else:
                        arrays.append(compute(numbers) if compute else operands[place])
                if recording:
                    with _profile.timed(name, "kernel", backend.name, *traffic(sizes)):
                        safe = kernels(sizes, *arrays)
                else:
                    safe = kernels(sizes, *arrays)
            except FastopsError:
                with naming(name):
                    raise
            if not safe:
                return MISS
            for slot, message in faults:
                if _is_set(backend, arrays[slot]):
                    raise FastopsValueError(message)
            if not finish:
                return export(arrays[results[0]])
            return finished(sizes, [export(arrays[slot]) for slot in results])

        computes = derive or checks or computed
        self.run: Callable[..., Any] = subnormals.kept(run) if computes else run
        self._direct = len(makers) == 1 and not (derive or checks or finish or schedule.written)

    def shortcut(self, pattern: CallPattern) -> Callable[..., Any]:
        """A function that runs the calls which fit the pattern and the guards, or returns MISS."""
        return self._shortcut(pattern, self.run, self._direct) if self._shortcut else no_shortcut
