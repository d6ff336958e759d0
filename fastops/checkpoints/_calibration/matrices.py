"""Finds each weight of the target in the running model, by its values.

On the way from a file to transformers, weights are renamed, transposed, stacked, fused and
permuted by row. None of that changes a row's values. So equal rows show where a weight went, for
every architecture and container, and a wrong match would need two layers with the same weights.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._layouts.layout import Rows, runs_of_rows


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
        """Its view of the parameter's values, or of a copy of them, as outputs by inputs."""
        view = values.view(-1, *values.shape[-2:])[self.index]
        return view.T if self.transposed else view


def _keys(rows: Array) -> list[int]:
    return [hash(row.tobytes()) for row in np.ascontiguousarray(rows, np.float32)]


def _in_natural_order(tensor: Tensor) -> list[tuple[int, str]]:
    pieces = re.findall(r"(\d*)(\D*)", tensor.name)
    return [(int(digits or -1), text) for digits, text in pieces]


def _rows_in(tensor: Tensor, index: int, places: dict[int, list[int]]) -> list[int] | None:
    """Where the rows of one of the tensor's matrices are, if all are. They leave `places`."""
    taken: list[tuple[int, int]] = []
    for run in runs_of_rows(tensor.shape[-2:]):
        for key in _keys(Rows(tensor.shape, index, run.first, run.last).read(tensor)):
            if not places.get(key):
                for earlier, row in reversed(taken):
                    places[earlier].append(row)
                return None
            taken.append((key, places[key].pop()))
    return [row for _, row in taken]


class Finder:
    """Each matrix of `tensors` is found once. Equal matrices are handed out in order of name."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._by_first_row: dict[int, list[tuple[Tensor, int]]] = defaultdict(list)
        for tensor in sorted(tensors, key=_in_natural_order):
            for index in range(math.prod(tensor.shape[:-2]) if tensor.size else 0):
                (key,) = _keys(Rows(tensor.shape, index, 0, 1).read(tensor))
                self._by_first_row[key].append((tensor, index))

    def _links(self, values: torch.Tensor) -> Iterator[Link]:
        places: dict[int, list[int]] = defaultdict(list)
        for row, key in reversed(list(enumerate(_keys(values.cpu().numpy())))):
            places[key].append(row)
        for key in [key for key in places if key in self._by_first_row]:
            for tensor, index in list(self._by_first_row[key]):
                if rows := _rows_in(tensor, index, places):
                    self._by_first_row[key].remove((tensor, index))
                    yield Link(tensor, index, torch.tensor(rows, device=values.device))

    def matrices(self, parameters: Mapping[str, torch.Tensor]) -> list[Matrix]:
        """Those that hold weights of the target."""
        found = []
        for name, parameter in parameters.items():
            if parameter.ndim < 2 or not parameter.is_floating_point() or not parameter.numel():
                continue
            for index in range(math.prod(parameter.shape[:-2])):
                for transposed in (False, True):
                    matrix = Matrix(name, index, transposed)
                    matrix.links += self._links(matrix.within(parameter.detach()))
                    if matrix.links:
                        found.append(matrix)
                        break
        return found
