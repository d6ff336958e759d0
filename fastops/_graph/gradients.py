"""Reverse-mode differentiation: adds to a graph the nodes that compute its operands' gradients.

The new nodes read the forward nodes, so a backward pass computes those again inside its own
kernels, and needs nothing stored but the operands. A gradient is kept in float32 or float64 until
it is a result, so that a narrow format rounds it once.

A gradient may have any shape that broadcasts to its node's shape. For example, the gradient of a
sum's input is not broadcast to the input's shape unless a view needs that.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastops._errors import FastopsTypeError, naming
from fastops._formats.scalars import format_of
from fastops._graph import indexes
from fastops._graph.gradient_rules import gradients_of_inputs, summed_to, wide_type
from fastops._graph.graph import Graph
from fastops._graph.nodes import ArrayType, Kind, Node
from fastops._graph.terms import Term, term_of


def is_differentiable(kind: Any) -> bool:
    """Whether a node of this type, or one of its results, is an array of floats."""
    if type(kind) is ArrayType:
        return format_of(kind.dtype).is_float
    return type(kind) is tuple and any(map(is_differentiable, kind))


def _values_read(node: Node) -> tuple[Any, ...]:
    """The inputs of a node, but for one that gives only its shape."""
    return node.inputs[:1] if node.kind is Kind.BROADCAST else node.inputs


def _gives_codes(graph: Graph, node: Node) -> bool:
    """Whether the node gives quantized codes.

    Codes are tracked so that a gradient through integer codes raises, rather than being zero.
    """
    source = graph.nodes[node.inputs[0]] if node.kind is Kind.ITEM else node
    return source.operation is not None and source.operation.name in (
        "quantize",
        "requantize",
        "quantize_blocks",
    )


def _dependents(graph: Graph, sources: Collection[int]) -> set[int]:
    """The nodes that vary with the sources, and are floats or their codes."""
    found = set(sources)
    for number, node in enumerate(graph.nodes):
        if not found.intersection(_values_read(node)):
            continue
        if is_differentiable(graph.types[number]) or _gives_codes(graph, node):
            found.add(number)
    return found


def _of_view(node: Node, g: Term, inputs: list[Term]) -> Sequence[Term]:
    """The gradients of the inputs of a node that only moves elements. `g` has the node's shape."""
    x, options = inputs[0], node.options
    match node.kind:
        case Kind.INDEX:
            return [g.zeros(x.shape).updated(options, g)]
        case Kind.TRANSPOSE:
            return [g.transpose([options.index(axis) for axis in range(x.ndim)])]
        case Kind.RESHAPE:
            return [g.reshape(x.shape)]
        case Kind.BROADCAST:
            return [summed_to(g, g.shape, x.shape)]
        case Kind.WINDOWS:
            axis, size = options
            total = zeros = g.zeros(x.shape)
            for k in range(size):
                covered = indexes.along(axis, (k, k + 1 - size or None, 1))
                total += zeros.updated(covered, g.index((..., k)))
            return [total]
        case Kind.JOIN:
            parts, start = [], 0
            for part in inputs:
                stop = start + part.shape[options]
                parts.append(g.index(indexes.along(options, (start, stop, 1))))
                start = stop
            return parts
        case Kind.UPDATE:
            replaced = g.index(options)
            return [g.updated(options, 0), summed_to(replaced, replaced.shape, inputs[1].shape)]
    raise FastopsTypeError("this step has no gradient rule")


def add_gradients(
    graph: Graph, seeds: Sequence[tuple[int, int]], sources: Sequence[int]
) -> list[int | None]:
    """The node of each source's gradient, in the source's type and shape. None stands for zero.

    `seeds` pairs results with the nodes of their gradients. It raises, naming the step, if one
    that lies between a source and such a result has no rule.
    """
    varying = _dependents(graph, sources)
    gradients: dict[int, Term] = {}
    of_items: dict[int, dict[int, Term]] = {}  # for an operation with several results

    def add(number: int, gradient: Term) -> None:
        gradient = gradient.astype(wide_type(graph.types[number].dtype))
        gradients[number] = gradients[number] + gradient if number in gradients else gradient

    for result, seed in seeds:
        if result in varying:
            add(result, Term(graph, seed))
    for number in sorted(varying.difference(sources), reverse=True):
        node = graph.nodes[number]
        if node.kind is Kind.ITEM:
            if number in gradients:
                of_items.setdefault(node.inputs[0], {})[node.options] = gradients[number]
            continue
        given: Term | Mapping[int, Term] | None = gradients.get(number) or of_items.get(number)
        if given is None:
            continue
        inputs: list[Any] = [None if i is None else term_of(graph, i) for i in node.inputs]
        with naming(node.name):
            if node.kind is Kind.APPLY:
                wanted = [i in varying for i in node.inputs]
                found = gradients_of_inputs(Term(graph, number), given, inputs, wanted)
            else:
                assert isinstance(given, Term)
                found = _of_view(node, given.broadcast(graph.types[number].shape), inputs)
        for source, gradient in zip(_values_read(node), found, strict=False):
            if gradient is not None and source in varying:
                add(source, gradient)

    def finished(source: int, seed_nodes: Collection[int]) -> int | None:
        if source not in gradients:
            return None
        dtype, shape = graph.types[source]
        return _narrowed(gradients[source], dtype, seed_nodes).broadcast(shape).node

    return [finished(source, [seed for _, seed in seeds]) for source in sources]


def _narrowed(gradient: Term, dtype: np.dtype[Any], seeds: Collection[int]) -> Term:
    """The gradient in `dtype`. If it is only a widened seed, the seed itself saves a kernel."""
    graph, node = gradient.graph, gradient.graph.nodes[gradient.node]
    for seed in seeds:
        if node.inputs == (seed,) and graph.types[seed].dtype == dtype:  # noqa: SIM102
            if graph.convert(seed, gradient.dtype) == gradient.node:
                return Term(graph, seed)
    return gradient.astype(dtype)
