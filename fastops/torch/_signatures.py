"""What follows from a call's operation and types: its results, its backward pass and its batch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fastops._dispatch.operands import Spec
from fastops._dispatch.operation import Operation, Options
from fastops._dispatch.request import Request
from fastops._dispatch.schedule import Schedule
from fastops._graph import batching
from fastops._graph.gradients import add_gradients
from fastops._graph.graph import Graph, type_of_operand
from fastops._graph.nodes import ArrayType, Kind, Result, live_nodes
from fastops._graph.operation import GraphOperation
from fastops._graph.traits import is_random
from fastops._settings import current

_KEPT = 1024


class Signature(NamedTuple):
    """All that a call's results and gradients depend on, but for the values of its operands."""

    operation: Operation
    options: Options
    args: tuple[Any, ...]  # an `ArrayType` for an array, the type of a number, or None
    outs: tuple[ArrayType, ...] | None = None  # those of `out`, which may decide a result's type


class Backward(NamedTuple):
    """The call that computes some gradients.

    Its operands are those at `places` in a list of the forward call's operands, then the given
    gradients of its results, and then `constants`.
    """

    signature: Signature | None  # None if no gradient needs a kernel
    places: tuple[int, ...]
    constants: tuple[Any, ...]
    # For each operand that was asked for, the place of its gradient in that list, which the results
    # of this call then extend. None stands for zero.
    gradients: tuple[int | None, ...]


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
        node = graph.apply(operation, given, options)
        results = [node] if type(graph.types[node]) is ArrayType else [*graph.items(node)]
    for i, out in enumerate(outs or ()):
        results[i] = graph.convert(results[i], out.dtype)
        if graph.types[results[i]].shape != out.shape:
            results[i] = graph.broadcast(results[i], out.shape)
    return graph, results


def _signature_of(name: str, graph: Graph, results: Sequence[Result]) -> Signature:
    types = tuple(map(type_of_operand, graph.operands))
    return Signature(graph.operation(name, results), (), types)


def _lacks_seed(operation: Operation | None, options: Options, inputs: Sequence[Any]) -> bool:
    """The seed of a random operation is its last operand."""
    return operation is not None and is_random(options) and inputs[-1] is None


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


@lru_cache(_KEPT)
def backward_of(signature: Signature, wanted: tuple[int, ...], given: tuple[int, ...]) -> Backward:
    """The gradients of the operands at `wanted`, from those of the results `given`."""
    graph, results = _graph_of(signature)
    seeds = [(results[i], graph.operand(graph.types[results[i]])) for i in given]
    supplied = len(graph.operands)
    found = add_gradients(graph, seeds, wanted)
    places: dict[int | None, int | None] = {None: None}
    places |= {seed: graph.nodes[seed].options for _, seed in seeds}
    computed = [node for node in dict.fromkeys(found) if node is not None and node not in places]
    places |= {node: len(graph.operands) + i for i, node in enumerate(computed)}
    gradients, constants = tuple(map(places.get, found)), tuple(graph.operands[supplied:])
    if not computed:
        return Backward(None, (), constants, gradients)
    live = (graph.nodes[node] for node in live_nodes(graph.nodes, computed))
    read = tuple(node.options for node in live if node.kind is Kind.OPERAND)
    name = f"gradient of {signature.operation.name}"
    part = _signature_of(name, *graph.extract(list(map(Result, computed))))
    return Backward(part, read, constants, gradients)


@lru_cache(_KEPT)
def batched(signature: Signature, positions: tuple[int, ...], size: int) -> Signature | None:
    """The call on `size` samples of the operands at these positions, or None if there is none."""
    if signature.outs:
        return None
    try:
        graph, results = batching.batched(*_graph_of(signature), positions, size)
    except batching.NotBatchableError:
        return None
    return _signature_of(signature.operation.name, graph, list(map(Result, results)))
