"""The dask tasks that run a call on one chunk each."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from dask.array import Array, map_blocks

from fastops import _settings
from fastops._dask.grid import (
    Chunks,
    skipped_axes,
)
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import run
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operands import Spec
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._errors import naming
from fastops._trace.trace import Axes, plain_axes, stream

_SOME_LENGTH = 3  # This stands for an unknown length while the call is checked.


@dataclass(frozen=True)
class _Task:
    """A call that awaits a chunk for each position in `axes`. Tasks are compared by name."""

    name: str
    operation: Operation = field(compare=False)
    args: tuple[Any, ...] = field(compare=False)
    axes: dict[int, Axes] = field(compare=False)
    options: Options = field(compare=False)
    settings: dict[str, Any] = field(compare=False)

    def __call__(self, *chunks: Any, block_id: tuple[int, ...] = ()) -> Any:
        # The first chunk uses the default random stream, so that an array of one chunk gets the
        # same bits as a NumPy array.
        token = stream.set(str(tuple(map(int, block_id))) if any(block_id) else "")
        try:
            with naming(self.operation.name):
                args = list(self.args)
                for (i, axes), chunk in zip(self.axes.items(), chunks, strict=True):
                    args[i] = np.asarray(operands.adopt_values(chunk)).squeeze(skipped_axes(axes))
                settings = _settings.current().changed(**self.settings)
                return run(Request(self.operation, tuple(args), self.options, None, None, settings))
        finally:
            stream.reset(token)

    def __dask_tokenize__(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, settings=_portable(self.settings)))


def _portable(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings without device handles, which mean nothing in another process. That process uses
    its own setting instead.
    """
    return {name: x for name, x in settings.items() if isinstance(x, int | str)}


def _settings_of(request: Request) -> dict[str, Any]:
    """The caller's settings, but with one thread, since dask runs a task on each core."""
    backend, settings = request.backend_name, request.settings
    chosen = {"backend": backend, "device": settings.device, "tuning": settings.tuning}
    return {"threads": 1} | {name: x for name, x in chosen.items() if x not in (None, "auto")}


class _ChunkOperation(Elementwise):
    def __reduce_ex__(self, protocol: Any) -> Any:
        return chunk_operation, (self.name, self.rule)


@cache
def chunk_operation(name: str, rule: Callable[..., Any]) -> Operation:
    """An operation of this package. It pickles as its rule, whose module a worker then imports."""
    return _ChunkOperation(name, rule)


@dataclass(frozen=True)
class Caller:
    """Runs an operation inside a task that dask's own algorithms have made."""

    operation: Operation
    name: str  # the name that errors show
    settings: dict[str, Any] = field(hash=False)

    def __call__(self, arrays: tuple[Any, ...], options: Options) -> Any:
        args = tuple(np.asarray(operands.adopt(x)) for x in arrays)
        with naming(self.name):
            settings = _settings.current().changed(**self.settings)
            return run(Request(self.operation, args, options, None, None, settings))

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, settings=_portable(self.settings)))


def caller_of(operation: Operation, request: Request) -> Caller:
    """A `Caller` with the settings and the name of a request."""
    return Caller(operation, request.operation.name, _settings_of(request))


def map_call(
    request: Request,
    axes: dict[int, Axes],
    cut: list[Array],
    chunks: Chunks,
    meta: np.ndarray[Any, Any],
) -> Array:
    """Run a request on each chunk of `cut`, which replaces the arguments that `axes` lists."""
    others = tuple(
        None if i in axes else x.copy() if isinstance(x, np.ndarray) else x
        for i, x in enumerate(request.args)
    )
    # dask shares tasks of one name, but two equal calls may differ in a seed or an array's values.
    name = f"{request.operation.name}-{uuid.uuid4().hex}"
    task = _Task(name, request.operation, others, axes, request.options, _settings_of(request))
    return map_blocks(task, *cut, name=name, chunks=chunks, meta=meta)


def call_on_chunks(
    operation: Operation,
    args: tuple[Any, ...],
    options: Options,
    backend: Any,
    chunks: Chunks,
    meta: np.ndarray[Any, Any],
) -> Array:
    """What a call returns for each chunk of its dask arguments, which must be cut alike."""
    request = Request(operation, args, options, None, backend, _settings.current())
    axes = {i: plain_axes(x.ndim) for i, x in enumerate(args) if operands.is_lazy(x)}
    return map_call(request, axes, [args[i] for i in axes], chunks, meta)


def per_chunk(
    operation: Operation,
    x: Array,
    options: Options,
    backend: Any,
    chunks: Chunks,
    dropped: tuple[int, ...] = (),
    whole: tuple[Any, ...] = (),
) -> list[Array]:
    """The results of a call on each chunk of `x`, followed by the arguments in `whole`.

    The axes that the call has `dropped` are put back, and the results then have these `chunks`.
    """
    request = Request(operation, (spec_of(x), *whole), options, None, backend, _settings.current())
    schedule = request.checked_schedule()
    metas = [np.empty((0,) * x.ndim, view.dtype) for view in schedule.results]
    blocks = call_on_chunks(operation, (x, *whole), options, backend, chunks, metas[0])
    if not schedule.finish:
        return [blocks]
    return [map_blocks(pick_result, blocks, i, dropped, meta=meta) for i, meta in enumerate(metas)]


def pick_result(results: Any, index: int | None, dropped: tuple[int, ...]) -> Any:
    return np.expand_dims(results if index is None else results[index], dropped)


def spec_of(x: Array) -> Spec:
    return Spec([_SOME_LENGTH if math.isnan(n) else n for n in x.shape], x.dtype)


def with_args(request: Request, changes: dict[int, Spec]) -> Request:
    return request._replace(args=tuple(changes.get(i, x) for i, x in enumerate(request.args)))
