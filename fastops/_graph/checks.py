"""The checks of values that a graph's operations make before any kernel runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastops._dispatch.request import checked_numbers
from fastops._dispatch.schedule import Arguments
from fastops._graph import indexes
from fastops._graph.nodes import VIEWS, AxisOf, Kind, Node

Check = Callable[[Arguments], None]


def viewed(array: Any, node: Node) -> Any:
    """Apply an INDEX, TRANSPOSE, RESHAPE or WINDOWS node to a NumPy or dask array."""
    if node.kind is Kind.INDEX:
        return array[indexes.as_key(node.options)]
    if node.kind is Kind.TRANSPOSE:
        return array.transpose(node.options)
    if node.kind is Kind.WINDOWS:
        return sliding_window_view(array, node.options[1], node.options[0])
    return array.reshape([array.shape[n.axis] if type(n) is AxisOf else n for n in node.options])


def host_value(nodes: Sequence[Node], number: int | None, args: Arguments) -> Any:
    """A node's value if that needs no kernel, as for a view of a host operand. Otherwise None."""
    views: list[Node] = []
    while number is not None and nodes[number].kind in VIEWS:
        views.append(nodes[number])
        number = nodes[number].inputs[0]
    if number is None or any(view.kind is Kind.BROADCAST for view in views[1:]):
        return None
    node = nodes[number]
    if node.kind is Kind.LITERAL:
        return node.number
    if node.kind not in (Kind.OPERAND, Kind.CONSTANT):
        return None
    value = args[node.options] if node.kind is Kind.OPERAND else np.asarray(node.number)
    if views and not isinstance(value, np.ndarray):
        return None
    for view in reversed(views):
        if view.kind is not Kind.BROADCAST:  # a broadcast adds no values to check
            value = viewed(value, view)
    return value


def host_inputs(nodes: Sequence[Node], node: Node, args: Arguments) -> Arguments:
    return [host_value(nodes, i, args) for i in node.inputs]


def _check(nodes: Sequence[Node], node: Node, derive: Any, checks: Any, args: Arguments) -> None:
    checked_numbers(derive, checks, host_inputs(nodes, node, args))


def check_of(nodes: Sequence[Node], node: Node, derive: Any, checks: Sequence[Check]) -> Check:
    """A check that runs an operation's own checks on those inputs that need no kernel."""
    return partial(_check, nodes, node, derive, checks)
