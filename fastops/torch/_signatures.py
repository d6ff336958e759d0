"""Derives a call's result types, backward pass and batched form from its operation and types."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fastops._dispatch.operands import Spec
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Schedule
from fastops._errors import FastopsError
from fastops._graph import batching
from fastops._graph.gradients import add_gradients, is_differentiable
from fastops._graph.graph import Graph, type_of_operand
from fastops._graph.nodes import ArrayType, Kind, Result, live_nodes
from fastops._graph.operation import GraphOperation
from fastops._ops.reduction_rules import Reduction
from fastops._settings import current

_KEPT = 1024


class Signature(NamedTuple):
    """All that a call's results and gradients depend on, but for the values of its operands."""

    operation: Operation
    options: Options
    args: tuple[Any, ...]  # an `ArrayType` for an array, the type of a number, or None
    # The types of the `out` arrays, which may decide the types of the results.
    outs: tuple[ArrayType, ...] | None = None


class Backward(NamedTuple):
    """The calls that compute some gradients.

    A place is an index into one list. That list holds the forward call's operands, the given
    gradients of its results, `constants`, and then the results of each of `calls` in turn.
    """

    calls: tuple[tuple[Signature, tuple[int, ...]], ...]  # each with the places of its operands
    constants: tuple[Any, ...]
    gradients: tuple[int | None, ...]  # each wanted gradient's place, or None if it is zero


def _example(kind: Any) -> Any:
    return Spec(kind.shape, kind.dtype) if type(kind) is ArrayType else kind and kind(1)


@lru_cache(_KEPT)
def schedule_of(signature: Signature) -> Schedule:
    """Validate a call. This compiles nothing."""
    operation, options, args, outs = signature
    examples = tuple(map(_example, args)), options, outs and tuple(map(_example, outs))
    return Request(operation, *examples, None, current()).schedule()


def _graph_of(signature: Signature, seeds: Sequence[int] = ()) -> tuple[Graph, list[int]]:
    """Any call as a graph whose first nodes are its operands, and the nodes of its results.

    The random steps that have no seed take the operands at `seeds`, in turn.
    """
    operation, options, args, outs = signature
    graph, unused = Graph(), iter(seeds)
    operands = list(map(graph.operand, args))
    given = [None if kind is None else node for node, kind in zip(operands, args, strict=True)]
    if isinstance(operation, GraphOperation):
        numbers: dict[Any, Any] = {None: None}
        for number, node in enumerate(operation.nodes):
            if node.kind is Kind.OPERAND:
                numbers[number] = given[node.options]
                continue
            inputs = [numbers[i] for i in node.inputs]
            if seeds and _lacks_seed(node.operation, node.options, inputs):
                inputs[-1] = next(unused)
            numbers[number] = graph.add(node.kind, tuple(inputs), *node[2:])
        results = [numbers[result.node] for result in operation.results]
    else:
        found = graph.apply(operation, given, options)
        results = [found] if type(graph.types[found]) is ArrayType else [*graph.items(found)]
    for i, out in enumerate(outs or ()):
        results[i] = graph.convert(results[i], out.dtype)
        if graph.types[results[i]].shape != out.shape:
            results[i] = graph.broadcast(results[i], out.shape)
    return graph, results


def _signature_of(name: str, graph: Graph, results: Sequence[Result]) -> Signature:
    types = tuple(map(type_of_operand, graph.operands))
    return Signature(graph.operation(name, results), (), types)


def _lacks_seed(operation: Operation | None, options: Options, inputs: Sequence[Any]) -> bool:
    return operation is not None and operation.lacks_seed(inputs, options)


@lru_cache(_KEPT)
def seeded(signature: Signature) -> tuple[Signature, tuple[int, ...]]:
    """The call with a seed for each random step, and the positions of the seeds that it lacked.

    The backward pass computes such a step again, and must get the same noise.
    """
    operation, options, args, outs = signature
    if not isinstance(operation, GraphOperation):
        if not _lacks_seed(operation, options, args):
            return signature, ()
        return signature._replace(args=(*args[:-1], int)), (len(args) - 1,)
    count = sum(_lacks_seed(x.operation, x.options, x.inputs) for x in operation.nodes)
    if not count:
        return signature, ()
    seeds = tuple(range(len(args), len(args) + count))
    graph, nodes = _graph_of(Signature(operation, options, (*args, *[int] * count)), seeds)
    results = [old._replace(node=node) for old, node in zip(operation.results, nodes, strict=True)]
    return _signature_of(operation.name, graph, results)._replace(outs=outs), seeds


def _in_turns(graph: Graph, gradients: list[int], sources: list[int]) -> list[list[int]]:
    """Split the gradients of the operands `sources` into one or two lists, one for each call.

    The gradients of a norm's input and of its weight both need each row's statistics. The first
    call computes the statistics and the input's gradient in one pass over the rows. The second
    call reuses the statistics for the weight's gradient, which sums over columns.
    """
    sizes = [math.prod(graph.types[source].shape) for source in sources]
    large = [node for node, size in zip(gradients, sizes, strict=True) if size == max(sizes)]
    small = [node for node in gradients if node not in large]
    shared = set(live_nodes(graph.nodes, large)).intersection(live_nodes(graph.nodes, small))
    totals = [node for node in sorted(shared) if isinstance(graph.nodes[node].operation, Reduction)]
    if not (small and totals) or shared.intersection(gradients):
        return [gradients]
    return [large + totals, small]


@lru_cache(_KEPT)
def backward_of(signature: Signature, wanted: tuple[int, ...], given: tuple[int, ...]) -> Backward:
    """The gradients of the operands at `wanted`, from those of the results `given`."""
    graph, results = _graph_of(signature)
    seeds = [(results[i], graph.operand(graph.types[results[i]])) for i in given]
    supplied = len(graph.operands)
    found = add_gradients(graph, seeds, wanted)
    constants, calls = tuple(graph.operands[supplied:]), []
    computed = {
        node: source
        for node, source in zip(found, wanted, strict=True)
        if node is not None and graph.nodes[node].kind is not Kind.OPERAND
    }
    for turn in _in_turns(graph, [*computed], [*computed.values()]) if computed else ():
        live = (graph.nodes[node] for node in live_nodes(graph.nodes, turn))
        places = tuple(node.options for node in live if node.kind is Kind.OPERAND)
        name = f"gradient of {signature.operation.name}"
        calls.append((_signature_of(name, *graph.extract(list(map(Result, turn)))), places))
        for node in turn:
            graph.settle(node, graph.types[node])
    gradients = tuple(None if node is None else graph.nodes[node].options for node in found)
    return Backward(tuple(calls), constants, gradients)


@lru_cache(_KEPT)
def read_again(signature: Signature, wanted: tuple[int, ...]) -> Collection[int]:
    """The positions of the operands that the gradients of those at `wanted` may read."""
    results = schedule_of(signature).results
    given = (i for i, x in enumerate(results) if is_differentiable(ArrayType(x.dtype, x.shape)))
    try:
        calls = backward_of(signature, wanted, tuple(given)).calls
    except FastopsError:  # the backward pass raises it, if it runs and reaches that step
        return range(len(signature.args))
    return {place for _, places in calls for place in places}


@lru_cache(_KEPT)
def batched(signature: Signature, positions: tuple[int, ...], size: int) -> Signature | None:
    """The call with a batch of `size` for each operand at `positions`, or None if unbatchable."""
    if signature.outs:
        return None
    try:
        graph, results = batching.batched(*_graph_of(signature), positions, size)
    except batching.NotBatchableError:
        return None
    return _signature_of(signature.operation.name, graph, list(map(Result, results)))
