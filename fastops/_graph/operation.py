"""The operation that a graph stands for. It is planned only when a call finds no launch."""

from functools import lru_cache

from fastops._dispatch.operation import Operation
from fastops._graph.nodes import Node, Result


class GraphOperation(Operation):
    def __init__(self, name: str, nodes: tuple[Node, ...], results: tuple[Result, ...]) -> None:
        super().__init__(name)
        self.nodes, self.results = nodes, results


operation_of = lru_cache(1024)(GraphOperation)
