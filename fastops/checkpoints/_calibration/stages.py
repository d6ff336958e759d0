"""Cuts a block into stages, and gathers each stage's statistics.

A stage is the matrices that can be rounded at once, such as q, k and v, or the same layer of all
experts. Its inputs are measured after the earlier stages have been rounded.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from fastops.checkpoints._calibration.matrices import Matrix
from fastops.checkpoints._calibration.products import (
    Identity,
    Product,
    Seen,
    Watcher,
    as_rows,
    identity,
)
from fastops.checkpoints._calibration.statistics import Observation, Statistics
from fastops.checkpoints._calibration.streams import Stop

Known = Mapping[Identity, Matrix]
Run = Callable[[], Any]  # runs the block on one batch
# A layer's inputs predict the drift of the residual less well than that of its own outputs, so the
# correction is fitted to only this share of it.
_SHARE_OF_RESIDUAL = 0.7


class _Trace(Watcher):
    """Records a block's products in order, and which of them are added to a residual."""

    def __init__(self, known: Known) -> None:
        super().__init__(known)
        # Keeping the products keeps their inputs alive, so that no other tensor reuses an input's
        # address.
        self.products: list[Product] = []
        self.with_residual: set[Matrix] = set()

    def after(self, product: Product) -> None:
        self.products.append(product)

    def added(self, product: Product, residual: torch.Tensor) -> None:
        self.with_residual.add(product.matrix)


class _Until(Watcher):
    """Stops the block at one matrix's inputs, or at the sum that its outputs go into."""

    def __init__(self, known: Known, matrix: Matrix, has_residual: bool) -> None:
        super().__init__(known)
        self._matrix, self._has_residual = matrix, has_residual
        self.seen: Seen | None = None

    def before(self, matrix: Matrix, inputs: torch.Tensor) -> None:
        if matrix is self._matrix and not self._has_residual:
            rows = as_rows(inputs)
            self.seen = Seen(rows, rows[:, :0], rows[:, :0])
            raise Stop

    def added(self, product: Product, residual: torch.Tensor) -> None:
        if product.matrix is self._matrix:
            outputs = as_rows(product.outputs)
            self.seen = Seen(as_rows(product.inputs), outputs, residual.reshape(outputs.shape))
            raise Stop


class DenseStage:
    """Matrices that share their inputs, and that both models run on every token."""

    def __init__(self, matrix: Matrix, has_residual: bool) -> None:
        self.matrices, self._statistics = [matrix], Statistics(has_residual)

    @property
    def has_residual(self) -> bool:
        return self._statistics.has_residual

    def _seen(self, known: Known, run: Run, left_out: Matrix | None = None) -> Seen | None:
        watcher = _Until(known, self.matrices[0], self.has_residual)
        watcher.left_out = left_out
        with suppress(Stop), watcher:
            run()
        return watcher.seen

    def observe(
        self, known: Known, quantized: Run, original: Run | None, held_out: bool
    ) -> Seen | None:
        """Add a batch to the statistics. The result is what the quantized model gave."""
        exact = self._seen(known, original) if original else None
        # The product with the unrounded weight is left out. `Layer` subtracts it from the sums
        # instead, which costs far less than computing it for each token.
        own = self._seen(known, quantized, self.matrices[0] if self.has_residual else None)
        # Where the counts differ, a router chose the tokens after all, so they cannot be paired.
        if not own or (exact and len(exact.inputs) != len(own.inputs)):
            return own
        inputs, drift = own.inputs, None
        if exact and not self.has_residual:
            drift = exact.inputs - inputs
        elif exact:
            # A norm comes next, so an error counts relative to its token's residual. A few tokens
            # have residuals a thousand times the usual, and would otherwise decide the whole fit.
            sizes = (exact.outputs + exact.residual).norm(dim=1, keepdim=True)
            weights = sizes.clamp(min=sizes.median().item() / 4 or 1).reciprocal()
            inputs, share = inputs * weights, 1 if held_out else _SHARE_OF_RESIDUAL
            drift = exact.outputs - own.outputs
            drift.add_(exact.residual - own.residual, alpha=share).mul_(weights)
        self._statistics.add(Observation(inputs, drift), held_out)
        return own

    def groups(self) -> list[tuple[list[Matrix], Statistics]]:
        return [(self.matrices, self._statistics)]


@dataclass
class _Collector(Watcher):
    known: Known
    statistics: Mapping[Matrix, Statistics]
    held_out: bool

    def __post_init__(self) -> None:
        super().__init__(self.known)

    def before(self, matrix: Matrix, inputs: torch.Tensor) -> None:
        if matrix in self.statistics:
            rows = as_rows(inputs)  # Llama 4 gives an expert zeros for the tokens of the others
            if len(rows := rows[rows.any(1)]):
                self.statistics[matrix].add(Observation(rows), self.held_out)


class RoutedStage:
    """Matrices that each have inputs of their own, such as experts."""

    has_residual = False

    def __init__(self, matrices: list[Matrix]) -> None:
        self.matrices = matrices
        self._statistics = {matrix: Statistics() for matrix in matrices}

    def observe(
        self, known: Known, quantized: Run, original: Run | None, held_out: bool
    ) -> Seen | None:
        with _Collector(known, self._statistics, held_out):
            quantized()
        return None

    def groups(self) -> list[tuple[list[Matrix], Statistics]]:
        return [([matrix], statistics) for matrix, statistics in self._statistics.items()]


Stage = DenseStage | RoutedStage


def _family(matrix: Matrix) -> str:
    """A name shared by the same layer of all experts, in separate modules or in one parameter."""
    return re.sub(r"(?<=[._])\d+(?=\.)", "*", matrix.name)


def stages_of(matrices: list[Matrix], known: Known, run: Run) -> list[Stage]:
    """Group `matrices` into stages, in the order of their use. Each matrix is in one stage."""
    with (trace := _Trace(known)):
        run()
    families: dict[str, list[Matrix]] = {}
    for matrix in matrices:
        families.setdefault(_family(matrix), []).append(matrix)
    uses = Counter(product.matrix for product in trace.products)
    stages: list[Stage] = []
    by_inputs: dict[Identity, DenseStage] = {}
    for matrix, inputs, _ in trace.products:
        if not (family := families.pop(_family(matrix), None)):
            continue
        if len(family) > 1 or uses[matrix] > 1:
            stages.append(RoutedStage(family))
        elif matrix in trace.with_residual:
            stages.append(DenseStage(matrix, has_residual=True))
        elif (key := identity(inputs)) in by_inputs:
            by_inputs[key].matrices.append(matrix)
        else:
            by_inputs[key] = DenseStage(matrix, has_residual=False)
            stages.append(by_inputs[key])
    if unused := [matrix for family in families.values() for matrix in family]:
        stages.append(RoutedStage(unused))
    return stages
