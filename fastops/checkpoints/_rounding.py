"""A rounder chooses the scales and codes that stand for a weight in its layout."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache

from fastops.checkpoints import _measures
from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._importance import read_vector
from fastops.checkpoints._layouts.layout import Arrays, Rows, runs_of_rows
from fastops.checkpoints._recipes.recipe import Choice


def _amax(weight: Tensor) -> float:
    """The largest magnitude in the finite runs of rows. Encoding refuses the other runs."""
    found = (float(_measures.amax(rows.read(weight))) for rows in runs_of_rows(weight.shape))
    return max(filter(math.isfinite, found), default=0.0)


class Rounder(ABC):
    """Chooses a weight's scales and codes. Its methods get only choices that have a layout."""

    def __init__(self) -> None:
        self._amax = cache(_amax)

    def constants(self, choice: Choice) -> Arrays:
        """The layout's parts that serve the whole weight, such as a global scale."""
        assert choice.layout
        sharing = choice.fused_with or (choice.tensor,)
        return choice.layout.constants(choice.tensor.shape, lambda: max(map(self._amax, sharing)))

    @abstractmethod
    def encode(self, choice: Choice, rows: Rows, x: Array, constants: Arrays) -> Arrays:
        """The layout's other parts for `rows`, whose values are `x`. Any thread may call it."""


class Nearest(Rounder):
    """Searches for each scale, and gives each weight its nearest code."""

    def __init__(self, importance: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._importance = importance

    def encode(self, choice: Choice, rows: Rows, x: Array, constants: Arrays) -> Arrays:
        assert choice.layout
        vectors = self._importance.get(choice.tensor.name)
        vector = read_vector(vectors, rows.matrix) if vectors else None
        return choice.layout.encode(x, vector, constants)
