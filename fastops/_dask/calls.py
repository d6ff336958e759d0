"""Checks a call on dask arrays now, on the whole shapes, and chooses how its chunks will run."""

from typing import Any

from fastops._dask import blocks, fused, reductions, scales, scans, windows  # noqa: F401 - they register rules
from fastops._dask.elementwise import by_elements, by_rows
from fastops._dask.grid import check_unknown_axes
from fastops._dask.rules import across_chunks, before_checks
from fastops._dask.tasks import spec_of, with_args
from fastops._dispatch import operands
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError


def defer(request: Request) -> Any:
    """The dask array, or the tuple of them, that will hold the call's results."""
    _check_deferrable(request)
    if (found := before_checks(request.operation, request)) is not None:
        return found
    check_unknown_axes(request.arrays)
    lazy = {i: x for i, x in enumerate(request.args) if operands.is_lazy(x)}
    whole = with_args(request, {i: spec_of(x) for i, x in lazy.items()})
    schedule = whole.checked_schedule()
    elementwise = isinstance(request.operation, Elementwise)
    if elementwise and (results := by_rows(request, schedule)):
        return tuple(results) if schedule.finish else results[0]
    if schedule.is_independent or not elementwise:
        dtypes = [view.dtype for view in schedule.results]
        return across_chunks(request.operation, request, dtypes)
    return by_elements(request, whole, schedule)


def _check_deferrable(request: Request) -> None:
    if request.outs is not None:
        raise FastopsTypeError("a dask operand gives a lazy result, so out cannot be used")
    if request.device_arrays:
        raise FastopsTypeError("dask and device arrays cannot be mixed; use to_host first")
    for array in filter(operands.is_lazy, request.arrays):
        if operands.on_device(operands.adopt(array._meta)):  # `adopt` refuses masked chunks
            raise FastopsTypeError("this dask array's chunks are on a GPU; use its map_blocks")
