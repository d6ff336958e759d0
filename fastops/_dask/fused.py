"""Graphs on dask arrays. Views are left to dask, and the steps between them run as stages."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import Any

import dask.array as da
import numpy as np

from fastops._dask.rules import across_chunks, before_checks
from fastops._dispatch.dispatcher import call
from fastops._dispatch.elementwise import Elementwise
from fastops._dispatch.operands import is_lazy
from fastops._dispatch.operation import is_random
from fastops._dispatch.request import Request
from fastops._errors import FastopsTypeError, naming
from fastops._graph import indexes
from fastops._graph.checks import viewed
from fastops._graph.nodes import AxisOf, Kind, Node
from fastops._graph.operation import GraphOperation
from fastops._graph.stage import Stage, Step, extracted, stage_of
from fastops._trace.derived import new_shape

# One stage is one task for each chunk, and must fit a kernel.
_MAX_OPERANDS, _MAX_DEPTH = 48, 256


def _fits_stage(nodes: Sequence[Node], node: Node) -> bool:
    if node.kind is Kind.ITEM:
        node = nodes[node.inputs[0]]
    if node.kind is Kind.APPLY:
        return isinstance(node.operation, Elementwise)
    if node.kind is Kind.BROADCAST:
        return node.options is None
    return node.kind in (Kind.LITERAL, Kind.CONSTANT, Kind.RESHAPE)


@before_checks.register
def _in_stages(operation: GraphOperation, request: Request) -> Any:
    if operation.written:
        raise FastopsTypeError("a dask operand gives lazy results, so no array can be updated")
    nodes, values = operation.nodes, dict[int, Any]()
    steps = [Step(node) for node in nodes]  # a node that has a value is an operand here

    def keep(number: int, value: Any) -> None:
        values[number] = value
        steps[number] = Step(Node(Kind.OPERAND, (), number))
        reads[number], depths[number] = {number}, 0

    def compute(wanted: Sequence[int | None]) -> list[Any]:
        missing = [*dict.fromkeys(i for i in wanted if i is not None and i not in values)]
        if missing:
            own, outputs, numbers = extracted(steps, missing)
            args = tuple(values[i] for i in numbers)
            found = call(stage_of(operation.name, own, outputs), args, (), None, request.backend)
            for number, value in zip(missing, found if missing[1:] else [found], strict=True):
                keep(number, value)
        return [None if i is None else values[i] for i in wanted]

    reads: dict[int, set[int]] = {}
    depths: dict[int, int] = {}
    for number in operation.live:
        node = nodes[number]
        if node.kind is Kind.OPERAND:
            keep(number, request.args[node.options])
        elif not _fits_stage(nodes, node):
            with naming(node.name):
                keep(number, _evaluated(node, compute(node.inputs), request.backend))
        else:
            inputs = [i for i in node.inputs if i is not None]
            arrays = [i for i in inputs if nodes[i].kind is not Kind.LITERAL]
            is_long = any(
                len(reads[i]) > _MAX_OPERANDS // 3 or depths[i] > _MAX_DEPTH for i in inputs
            )
            if is_long and node.kind is not Kind.ITEM:
                compute(arrays)
            reads[number] = set().union(*(reads[i] for i in inputs))
            depths[number] = 1 + max([0, *(depths[i] for i in inputs)])
            if node.kind is Kind.APPLY and is_random(node.options) and _has_views(operation):
                compute([number])  # every later stage must see the same random bits
    found = compute([result.node for result in operation.results])
    results = [x if is_lazy(x) else da.from_array(np.array(x), -1, name=False) for x in found]
    if request.options:
        return request.options[0](results)
    return results[0] if len(results) == 1 else tuple(results)


def _has_views(operation: GraphOperation) -> bool:
    nodes = [operation.nodes[number] for number in operation.live]
    return not all(
        node.kind is Kind.OPERAND or _fits_stage(operation.nodes, node) for node in nodes
    )


def _evaluated(node: Node, inputs: list[Any], backend: Any) -> Any:
    """Run a single node on NumPy and dask arrays."""
    kind = node.kind
    if kind in (Kind.LITERAL, Kind.CONSTANT):
        return node.number
    if kind is Kind.APPLY:
        return call(node.operation, tuple(inputs), node.options, None, backend)
    x, library = inputs[0], da if any(map(is_lazy, inputs)) else np
    if kind is Kind.ITEM:  # a block-quantized array stands for its parts
        return (x if isinstance(x, tuple) else x._arrays())[node.options]
    if kind is Kind.JOIN:
        return library.concatenate(inputs, node.options)
    if kind is Kind.BROADCAST:
        return library.broadcast_to(x, inputs[1].shape if node.options is None else node.options)
    if kind is Kind.UPDATE:
        return _updated(library.asarray(x), node.options, inputs[1])
    if kind is Kind.RESHAPE:
        lengths = [x.shape[n.axis] if type(n) is AxisOf else n for n in node.options]
        return _reshaped(x, new_shape(x.shape, lengths))
    return viewed(x if is_lazy(x) else np.asarray(x), node)


def _updated(base: Any, index: indexes.Index, value: Any) -> Any:
    """The value of `base` after `base[index] = value`.

    dask assigns wrongly where an integer precedes a reversed slice, so the index is rewritten as
    slices with positive steps.
    """
    shape = indexes.indexed_shape(base.shape, index)
    if 0 in shape:
        return base
    lengths, window, aligned = iter(base.shape), [], list[Any]()
    for item in index:
        if item is None:
            aligned.append(0)
        elif type(item) is int:
            first = indexes.position(item, next(lengths))
            window.append(slice(first, first + 1))
            aligned.append(None)
        else:
            chosen = range(next(lengths))[slice(*item)]
            window.append(
                slice(min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1, abs(item[2]))
            )
            aligned.append(slice(None, None, 1 if item[2] > 0 else -1))
    if not is_lazy(value) or value.shape != shape:
        value = (da if is_lazy(value) else np).broadcast_to(value, shape)
    value = value[*aligned, ...]
    if not hasattr(base, "__setitem__"):
        return _spliced(base, window, value)
    base = base.copy()
    base[*window, ...] = value
    return base


def _spliced(base: Any, window: list[slice], value: Any, axis: int = 0) -> Any:
    """`base` with `value` in its window, by concatenation, since query planning cannot assign."""
    if axis == len(window):
        return value
    before, own = (slice(None),) * axis, window[axis]
    if own.step not in (None, 1):
        raise FastopsTypeError("dask cannot assign to a slice with a step with query planning on")
    middle = _spliced(base[*before, own], window, value, axis + 1)
    parts = base[*before, : own.start], middle, base[*before, own.stop :]
    return da.concatenate([part for part in parts if part.shape[axis] != 0], axis)


def _reshaped(x: Any, shape: tuple[int, ...]) -> Any:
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


@across_chunks.register
def _step_by_step(operation: Stage, request: Request, dtypes: list[np.dtype[Any]]) -> Any:
    """Run each step of a stage as a separate lazy call, since a reduction may cross chunks."""
    values: list[Any] = []
    for node, _ in operation.steps:
        inputs = [None if i is None else values[i] for i in node.inputs]
        with naming(node.name):
            is_operand = node.kind is Kind.OPERAND
            values.append(
                request.args[node.options]
                if is_operand
                else _evaluated(node, inputs, request.backend)
            )
    results = tuple(
        np.asarray(x) if np.isscalar(x) else x for x in map(values.__getitem__, operation.outputs)
    )
    return results if len(results) > 1 else results[0]
