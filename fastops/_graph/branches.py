"""Computes a costly choice of `where` only for the vectors in which some element takes it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastops._dispatch.elementwise import Conversion
from fastops._dispatch.operation import is_random
from fastops._graph.nodes import Node
from fastops._graph.traits import cost_of
from fastops._ir.values import Value, after, const, rarely
from fastops._ops.operator_table import OPERATORS
from fastops._ops.ufunc import Ufunc
from fastops._trace.trace import Traced

# The cost above which a choice gets a branch: about two transcendental functions in float32.
_COSTLY = 400


class Branches:
    """Knows who reads each step of a stage, and so which steps serve only one choice."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[int]) -> None:
        self._nodes = nodes
        self._readers: dict[int, list[int]] = defaultdict(list)
        for number, node in enumerate(nodes):
            for source in node.inputs:
                self._readers[source].append(number)
        for output in outputs:
            self._readers[output].append(len(nodes))

    def chosen(self, number: int, values: Sequence[Any]) -> Any:
        """The value of the latest step, with its costly choices skipped if it is a `where`."""
        node, result = self._nodes[number], values[number]
        if node.operation is not OPERATORS["where"].operation or result.value.op != "select":
            return result
        condition, first, second = result.value.args
        shared: list[Value] = []
        is_costly = []
        for source, value in zip(node.inputs[1:3], (first, second), strict=True):
            known = [
                values[i].value
                for i in self._shared_by(number, source)
                if isinstance(values[i], Traced)
            ]
            is_costly.append(cost_of([value], [*known, *(x.loose for x in known)]) > _COSTLY)
            if is_costly[-1]:
                shared += (x.loose for x in known)
        if not any(is_costly):
            return result
        if all(is_costly):
            value = rarely(condition, first, rarely(~condition, second, const(0, second.lane)))
        elif is_costly[0]:
            value = rarely(condition, first, second)
        else:
            value = rarely(~condition, second, first)
        # Compute the shared values before the branch, or they would be computed again after it.
        for earlier in shared:
            value = after(earlier, value)
        return replace(result, value=value)

    def _shared_by(self, where: int, choice: int) -> list[int]:
        """The steps that a choice reads, but that do not serve it alone."""
        if self._readers[choice] != [where]:
            return [choice]
        own: set[int] = set()
        wanted, shared = {choice}, []
        for number in range(choice, -1, -1):
            if number not in wanted:
                continue
            node = self._nodes[number]
            is_own = number == choice or own.issuperset(self._readers[number])
            if is_own and _may_branch(node):
                own.add(number)
                wanted.update(node.inputs)
            else:
                shared.append(number)
        return shared


def _may_branch(node: Node) -> bool:
    """Whether a step works on each lane alone. Others may need all the lanes of a group."""
    is_cast = isinstance(node.operation, Conversion) and not any(node.inputs[1:])
    return (isinstance(node.operation, Ufunc) or is_cast) and not is_random(node.options)
