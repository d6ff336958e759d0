"""A launch: a schedule bound to a back end, ready to run on any arrays with its layouts."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from fastops import _profile
from fastops._dispatch.layout import View
from fastops._dispatch.request import checked_numbers
from fastops._dispatch.schedule import Arguments, Schedule

# What a launch returns, having done nothing, if `out` is read-only or overlaps something.
HAZARD: Any = object()


class Simple(NamedTuple):
    """A launch that is only `kernels(*args, result)`. Without `allocate`, the result is `out`."""

    kernels: Callable[..., bool]
    allocate: Callable[[], Any] | None


class Launch(Protocol):
    schedule: Schedule
    backend: str
    reason: str
    source: str
    simple: Simple | None
    # Takes the arguments and the arrays of `out`, and returns what the call does.
    run: Callable[[Arguments, Arguments | None], Any]


class BoundLaunch:
    """`kernels(*arrays)` is a back end's: it runs the loops, or returns False at a hazard."""

    def __init__(
        self,
        schedule: Schedule,
        backend: str,
        reason: str,
        source: str,
        kernels: Callable[..., bool],
        allocator: Callable[[View], Callable[[], Any]],
    ) -> None:
        self.schedule, self.backend, self.reason, self.source = schedule, backend, reason, source
        given = [view.slot for view in schedule.results] if schedule.outs is not None else []
        # For each array to make: how to compute it, or allocate it, or else its place in `out`.
        makers = [
            (compute, None, 0)
            if compute
            else (None, None, given.index(view.slot))
            if view.slot in given
            else (None, allocator(view), 0)
            for view, compute in schedule.made
        ]
        results = [view.slot for view in schedule.results]
        finish, recording = schedule.finish, _profile.recording
        checked = bool(schedule.derive or schedule.checks)

        def run(args: Arguments, outs: Any) -> Any:
            numbers = checked_numbers(schedule, args) if checked else args
            arrays = [*args]
            for compute, allocate, place in makers:
                arrays.append(
                    compute(numbers) if compute else allocate() if allocate else outs[place]
                )
            if recording and backend == "cpu":  # a device times its own work
                with _profile.timed(schedule.name, "kernel", backend, schedule.traffic):
                    safe = kernels(*arrays)
            else:
                safe = kernels(*arrays)
            if not safe:
                return HAZARD
            return finish([arrays[slot] for slot in results]) if finish else arrays[results[0]]

        self.run: Callable[[Arguments, Arguments | None], Any] = run
        self.simple: Simple | None = None
        if len(makers) == 1 and not (checked or finish):
            allocate = makers[0][1]
            self.simple = Simple(kernels, allocate)

            def run_simply(args: Arguments, outs: Any) -> Any:
                if recording:
                    return run(args, outs)
                result = allocate() if allocate else outs[0]
                return result if kernels(*args, result) else HAZARD

            self.run = run_simply
