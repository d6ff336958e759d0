"""Plans and validation: the dispatcher's checks and compilation, apart from the run."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastops._dispatch import operands
from fastops._dispatch.choice import check_backend
from fastops._dispatch.dispatcher import (
    Held,
    as_given,
    extend_key,
    launch_for,
    recognisable,
    remember,
    run,
)
from fastops._dispatch.launch import HAZARD
from fastops._dispatch.operands import Spec
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import NOTHING_RECENT, Recent
from fastops._errors import FastopsError, FastopsTypeError, FastopsValueError, naming

_MAX_LAYOUTS = 64


@dataclass(frozen=True)
class Status:
    """True if a call would run. Otherwise `reason` is the message of the error it would raise."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


def _request(fn: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Request:
    if not getattr(fn, "_dispatched", False):
        raise FastopsTypeError(f"{fn!r} is not a fastops function; wrap it in fastops.fuse")
    options = {**options, "backend": Held(options.get("backend"))}
    try:
        inspect.signature(fn, follow_wrapped=False).bind(*args, **options)
    except TypeError as error:
        raise FastopsTypeError(f"{fn.__name__}: {error}") from None
    request: Request = fn(*args, **options)
    return request


def validate(fn: Callable[..., Any], /, *args: Any, **options: Any) -> Status:
    """Whether `fn(*args, **options)` would run. Arrays may be `Spec`s. Nothing is compiled."""
    try:
        request = _request(fn, args, options)
        with naming(request.operation.name):
            if any(map(operands.is_lazy, request.arrays)):
                run(request)  # builds a graph, and runs nothing
            else:
                schedule = request.schedule()
                request.check_values(schedule)
                check_backend(request, schedule)
    except Exception as error:  # a fused function's own code may raise anything
        return Status(str(error) or repr(error))
    return Status()


class Plan:
    """A call that is checked and compiled. Call it with its array operands alone, in order."""

    def __init__(self, request: Request) -> None:
        if any(map(operands.is_lazy, request.arrays)):
            raise FastopsTypeError("a dask array cannot be planned; call the function on it")
        self._launch = launch_for(request)
        self._launches: dict[tuple[Any, ...], Recent] = {}
        self._recent = NOTHING_RECENT
        self._places = [
            i
            for i, arg in enumerate(request.args)
            if operands.is_array(arg) and i not in request.scalars
        ]
        self._specs = [Spec(request.args[i].shape, request.args[i].dtype) for i in self._places]
        # What follows the arrays among the arguments, if they come first.
        leading = self._places == list(range(len(self._places)))
        self._rest = request.args[len(self._places) :] if leading else None
        self._had_out = request.outs is not None
        # Keep no array alive but those that are part of the plan.
        args = tuple(None if i in self._places else arg for i, arg in enumerate(request.args))
        self._request = request._replace(args=args, outs=None)

    @property
    def results(self) -> tuple[Spec, ...]:
        """The shape and dtype of each result."""
        return tuple(Spec(view.shape, view.dtype) for view in self._launch.schedule.results)

    @property
    def backend(self) -> str:
        return self._launch.backend

    @property
    def reason(self) -> str:
        """Why that back end was chosen."""
        return self._launch.reason

    @property
    def source(self) -> str:
        """The kernels, as LLVM IR or OpenCL C."""
        return self._launch.source

    def __repr__(self) -> str:
        def listed(specs: Any) -> str:
            return ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in specs)

        call = f"{self._request.operation.name}({listed(self._specs)}) -> {listed(self.results)}"
        return f"<Plan {call} on {self.backend}: {self.reason}>"

    def _merged(self, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        args = list(self._request.args)
        for place, array in zip(self._places, arrays, strict=True):
            args[place] = array
        return tuple(args)

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        repeat, launch = self._recent
        result = repeat(arrays, out)
        if type(result) is np.ndarray:
            return result
        outs = () if out is None else (out,)
        if not result:
            key: list[Any] = [len(arrays)]
            if not (known := extend_key(key, arrays + outs) and self._launches.get(tuple(key))):
                return self._call_slowly(arrays, out)
            self._recent = _, launch = known
        rest = self._rest
        try:
            result = launch.run(self._merged(arrays) if rest is None else arrays + rest, outs)
        except FastopsError:
            with naming(self._request.operation.name):
                raise
        return self._call_slowly(arrays, out) if result is HAZARD else result

    def _call_slowly(self, arrays: tuple[Any, ...], out: Any) -> Any:
        with naming(self._request.operation.name):
            request = self._fit(arrays, out)
            result = as_given(out, run(request))
            outs = () if out is None else (out,)
            key: list[Any] = [len(arrays)]
            as_adopted = all(map(operands.is_array, arrays)) and len(request.outs or ()) == len(
                outs
            )
            if as_adopted and extend_key(key, arrays + outs):
                self._launch = launch_for(request)
                remember(
                    self._launches,
                    tuple(key),
                    recognisable(self._launch, arrays, self._rest, outs),
                    _MAX_LAYOUTS,
                )
            return result

    def _fit(self, arrays: tuple[Any, ...], out: Any) -> Request:
        parts = self._request.operation.planned_operands(arrays, self._request.options)
        if len(parts) != len(self._specs):
            raise FastopsTypeError(f"the plan takes {len(self._specs)} arrays, not {len(parts)}")
        adopted = tuple(
            operands.adopt(np.asarray(x) if type(x) in (int, float) else x) for x in parts
        )
        for i, (array, spec) in enumerate(zip(adopted, self._specs, strict=True)):
            _check_fit(f"array {i}", array, spec)
        request = self._request._replace(args=self._merged(adopted))
        if out is not None:
            outs = tuple(map(operands.adopt_out, out if isinstance(out, tuple) else [out]))
            for array, spec in zip(outs, self.results, strict=False):
                _check_fit("out", array, spec)
            return request._replace(outs=outs)
        if self._had_out:  # the planned `out` may have decided the result's type or shape
            return request._replace(outs=tuple(map(request.empty_like, self.results)))
        return request


def _check_fit(name: str, array: Any, spec: Spec) -> None:
    dtype = getattr(array, "dtype", None)
    if dtype is None or dtype.name != spec.dtype.name:
        raise FastopsTypeError(f"{name} has dtype {dtype}, but the plan is for {spec.dtype}")
    if array.shape != spec.shape:
        raise FastopsValueError(f"{name} has shape {array.shape}, but the plan is for {spec.shape}")


def plan(fn: Callable[..., Any], /, *args: Any, **options: Any) -> Plan:
    """Check and compile `fn(*args, **options)` once. Arrays may be `Spec`s.

    Numbers, NumPy scalars and options become part of the plan, and so do the current settings.
    """
    with naming("plan"):
        request = _request(fn, args, options)
    with naming(request.operation.name):
        return Plan(request)
