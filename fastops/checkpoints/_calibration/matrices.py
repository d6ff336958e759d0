"""Finds each weight of the target in the running model, by its values.

On the way from a file to transformers, weights are renamed, transposed, stacked, fused and
permuted by row. None of that changes a row's values. So equal rows show where a weight went, for
every architecture and container. Names matter only where two layers have the same weights.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from fastops.checkpoints._containers.tensor import WIDE_FLOATS, Array, Tensor
from fastops.checkpoints._layouts.layout import Rows, runs_of_rows

_EMBEDDING = re.compile(r"emb(?!ed_out)|wte")  # GPT-NeoX calls its head embed_out


class Link(NamedTuple):
    """One matrix of a tensor of the target. Its row `i` is row `rows[i]` of a `Matrix`."""

    tensor: Tensor
    matrix: int  # among the tensor's matrices
    rows: torch.Tensor


@dataclass(eq=False)
class Matrix:
    """One matrix of a parameter, which may hold several of the target's, such as gate and up."""

    name: str  # of the parameter
    index: int  # among the parameter's matrices
    transposed: bool
    links: list[Link] = field(default_factory=list)

    def within(self, values: torch.Tensor) -> torch.Tensor:
        """This matrix as a view of `values`, the parameter or a copy, as outputs by inputs."""
        view = values.view(-1, *values.shape[-2:])[self.index]
        return view.T if self.transposed else view


def _keys(rows: Array) -> list[int]:
    return [hash(row.tobytes()) for row in np.ascontiguousarray(rows, np.float32)]


def _in_natural_order(tensor: Tensor) -> list[tuple[int, str]]:
    pieces = re.findall(r"(\d*)(\D*)", tensor.name)
    return [(int(digits or -1), text) for digits, text in pieces]


def _rows_in(tensor: Tensor, index: int, places: dict[int, list[int]]) -> list[int] | None:
    """Find the parameter's row for each row of matrix `index`; None if any row is missing.

    `places` maps a row's hash to the parameter's unclaimed rows that have it. On success, the rows
    that were found are removed from it.
    """
    taken: list[tuple[int, int]] = []
    for run in runs_of_rows(tensor.shape[-2:]):
        for key in _keys(Rows(tensor.shape, index, run.first, run.last).read(tensor)):
            if not places.get(key):
                for earlier, row in reversed(taken):
                    places[earlier].append(row)
                return None
            taken.append((key, places[key].pop()))
    return [row for _, row in taken]


def _unlikeness(name: str, tensor: Tensor) -> tuple[bool, bool]:
    """A sort key that prefers, among equal tensors, the one named most like the parameter.

    The commonest equal pair is an embedding and its copy as the head.
    """
    is_embedding = [bool(_EMBEDDING.search(x)) for x in (name, tensor.name)]
    return name != tensor.name, is_embedding[0] != is_embedding[1]


class Finder:
    """Finds each matrix of `tensors` once. Equal matrices are matched by name, then in order.

    `others` are the target's other tensors. One that equals a wanted tensor is found too, but not
    reported, so that its layer does not pass for the wanted one's.
    """

    def __init__(self, tensors: Iterable[Tensor], others: Iterable[Tensor] = ()) -> None:
        wanted = {tensor.name: tensor for tensor in tensors}
        shapes = {tensor.shape for tensor in wanted.values()}
        alike = (x for x in others if x.shape in shapes and x.type in WIDE_FLOATS)
        self._wanted = set(wanted)
        self._by_first_row: dict[int, list[tuple[Tensor, int]]] = defaultdict(list)
        for tensor in sorted([*wanted.values(), *alike], key=_in_natural_order):
            for index in range(math.prod(tensor.shape[:-2]) if tensor.size else 0):
                (key,) = _keys(Rows(tensor.shape, index, 0, 1).read(tensor))
                self._by_first_row[key].append((tensor, index))

    def _links(self, name: str, values: torch.Tensor) -> Iterator[Link]:
        places: dict[int, list[int]] = defaultdict(list)
        for row, key in reversed(list(enumerate(_keys(values.cpu().numpy())))):
            places[key].append(row)
        for key in [key for key in places if key in self._by_first_row]:
            candidates = self._by_first_row[key]
            for tensor, index in sorted(candidates, key=lambda x: _unlikeness(name, x[0])):
                if rows := _rows_in(tensor, index, places):
                    candidates.remove((tensor, index))
                    yield Link(tensor, index, torch.tensor(rows, device=values.device))

    def matrices(self, parameters: Mapping[str, torch.Tensor]) -> list[Matrix]:
        """The matrices of `parameters` that hold weights of the target."""
        found = []
        for name, parameter in parameters.items():
            if parameter.ndim < 2 or not parameter.is_floating_point() or not parameter.numel():
                continue
            for index in range(math.prod(parameter.shape[:-2])):
                for transposed in (False, True):
                    matrix = Matrix(name, index, transposed)
                    if links := list(self._links(name, matrix.within(parameter.detach()))):
                        matrix.links = [x for x in links if x.tensor.name in self._wanted]
                        found.append(matrix)
                        break
        return [matrix for matrix in found if matrix.links]
