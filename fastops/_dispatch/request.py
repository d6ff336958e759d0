"""One call, with its operands adopted, and the validation that every way of calling shares."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast, get_args

from fastops._dispatch import operands, subnormals
from fastops._dispatch.layout import View
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.schedule import Arguments, Schedule
from fastops._errors import FastopsValueError
from fastops._ir.loop import span
from fastops._ir.sizes import Formulas
from fastops._settings import Backend, Settings, one_of

_SENT_WHOLE = 1 << 20  # A host array of fewer bytes is never sent to a GPU in pieces.


class _Unusable:
    """Replaces an option that cannot be part of a cache key, until validation refuses it."""

    def __init__(self, option: Any) -> None:
        self._shown = reprlib.repr(option)

    def __repr__(self) -> str:
        return self._shown


def _hashable(option: Any) -> Any:
    try:
        hash(option)
    except TypeError:
        return _Unusable(option)
    return option


def _is_small(view: View) -> bool:
    low, high = span(view.shape, view.strides, view.dtype.itemsize)
    return high - low < _SENT_WHOLE


class Request(NamedTuple):
    operation: Operation
    args: tuple[Any, ...]
    options: Options
    outs: tuple[Any, ...] | None
    backend: Backend | None
    settings: Settings
    # The indexes of the array arguments whose values `plan` keeps. A call of the plan omits them.
    scalars: frozenset[int] = frozenset()

    @property
    def backend_name(self) -> Backend:
        """The back end that the call or else the settings ask for."""
        name = self.settings.backend if self.backend is None else self.backend
        return cast(Backend, one_of("backend", name, get_args(Backend)))

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.args + (self.outs or ())

    @property
    def targets(self) -> list[Any]:
        """The caller's arrays that the call writes to: `out`, and then any of its operands."""
        return [*(self.outs or ()), *(self.args[i] for i in self.operation.written)]

    @property
    def arrays(self) -> list[Any]:
        return [x for x in self.operands if operands.is_array(x)]

    @property
    def device_arrays(self) -> list[Any]:
        return [x for x in self.operands if operands.on_device(x)]

    @subnormals.kept
    def schedule(self, formulas: Formulas | None = None, on_gpu: bool = False) -> Schedule:
        """Build the schedule, or raise if a layout, type or option is wrong. Allocates nothing."""
        described = [operands.describe(x, i, formulas) for i, x in enumerate(self.operands)]
        arguments, outs = described[: len(self.args)], described[len(self.args) :]
        # A GPU schedule has longer rows. A large host array may be sent in pieces, and a row
        # cannot be cut, so a call with such an array does not take the GPU's schedule.
        on_gpu = on_gpu and all(
            _is_small(view)
            for x, view in zip(self.operands, described, strict=True)
            if isinstance(view, View) and not operands.on_device(x)
        )
        given = None if self.outs is None else outs
        schedule = Schedule(self.operation.name, arguments, given, on_gpu)
        self.operation.build(schedule, tuple(map(_hashable, self.options)))
        return schedule

    @subnormals.kept
    def checked_schedule(self, formulas: Formulas | None = None, on_gpu: bool = False) -> Schedule:
        """Like `schedule`, but also raises the errors that the operands' values would cause."""
        schedule = self.schedule(formulas, on_gpu)
        numbers = checked_numbers(schedule.derive, schedule.checks, self.args)
        for _, compute in schedule.new_arrays:
            if compute:
                compute(numbers)
        check_outs(self.targets)
        return schedule


def checked_numbers(
    derive: Callable[[Arguments], Arguments] | None,
    checks: Sequence[Callable[[Arguments], None]],
    args: Arguments,
) -> Arguments:
    numbers = derive(args) if derive else args
    for check in checks:
        check(numbers)
    return numbers


def check_outs(outs: Arguments) -> None:
    for i, out in enumerate(outs):
        operands.check_writeable(out)
        if any(operands.share_memory(out, other) for other in outs[:i]):
            raise FastopsValueError("two arrays of out share memory; give each result its own")
