"""Fused functions on dask arrays, where their steps cannot run on each chunk alone."""

from itertools import takewhile
from operator import eq
from typing import Any

import dask.array as da
import numpy as np

from fastops._dask import fused  # noqa: F401 - it registers rules
from fastops._dask.rules import across_chunks, before_checks
from fastops._dispatch import operands
from fastops._dispatch.dispatcher import call
from fastops._dispatch.layout import dense
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError
from fastops._fusion import indexes
from fastops._fusion.flattening import Pieces, Value
from fastops._fusion.operation import Replay, Reshaping
from fastops._ops.reshape import Reshape


@across_chunks.register
def _step_by_step(operation: Replay, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    """A reduction may cross chunks, so each step is a lazy call of its own."""
    pieces = operation.evaluate(
        request.args, lambda node, inputs: call(node[0], inputs, node[1], None, request.backend)
    )
    results = tuple(np.asarray(x) if np.isscalar(x) else x for x in pieces)
    return results if len(results) > 1 else results[0]


@before_checks.register
def _with_views(operation: Reshaping, request: Request) -> Any:
    """Indexing and concatenation are left to dask, which follows the chunks through them."""
    views = [dense(x.dtype, x.shape) if operands.is_array(x) else x for x in request.args]
    flat = operation.flattened(views)
    windows = flat.with_windows(request.args, indexes.applied)
    inner, args = flat.only(range(len(flat.pieces)), windows)
    found = call(inner, args, (), None, request.backend)
    pieces = dict(zip(flat.pieces, found if type(found) is tuple else [found], strict=True))

    def joined(value: Value) -> Any:
        if isinstance(value, Pieces):
            # With query planning on, np.concatenate does not reach dask's.
            return da.concatenate([joined(part) for part in value.parts], value.axis)
        return pieces[value]

    results = tuple(map(joined, flat.flat.results))
    return results if len(results) > 1 else results[0]


@across_chunks.register
def _reshape(operation: Reshape, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    x = request.args[0]
    shape = operation.shape_of([x.shape for x in request.args], request.options)
    if not hasattr(x, "reshape"):
        raise FastopsTypeError(
            "dask cannot reshape with query planning on; rechunk the axes that change shape,"
            " and those after them, into one chunk each"
        )
    if x.size == 0:
        return x.reshape(shape)
    # dask can merge axes or split one, but not both at once.
    kept = len(list(takewhile(bool, map(eq, x.shape, shape))))
    return x.reshape(*shape[:kept], -1).reshape(shape)
