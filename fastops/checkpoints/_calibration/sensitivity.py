"""What an error in each weight costs in KL divergence, which is how `--size` shares out bits.

With labels drawn from the model itself, twice the divergence is the mean square of the loss's
first-order change (the Fisher information). At a token with inputs `x` and output gradients `g`,
independent errors `e` add `sum(g[i]**2 * x[j]**2 * e[i, j]**2)` to it. The mean of that over the
tokens is kept as the product of one vector for the outputs and one for the inputs.

Error feedback cancels the part of an error that the other inputs predict. That is most of it in
some layers and little in others, so `x` counts only with the part that they do not predict.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from fastops.checkpoints._calibration.layers import damping_for
from fastops.checkpoints._calibration.matrices import Finder, Matrix
from fastops.checkpoints._calibration.memory import release_freed
from fastops.checkpoints._calibration.model import OUTER, Model, replacing_forward
from fastops.checkpoints._calibration.products import (
    Identity,
    Product,
    Watcher,
    as_rows,
    by_identity,
    identity,
)
from fastops.checkpoints._calibration.results import Sensitivity
from fastops.checkpoints._calibration.sample import drawn, progress_bar
from fastops.checkpoints._containers.tensor import Tensor

_TOKENS, _BATCH_TOKENS = 4096, 512
# A whole sample predicts better than one batch does, and later layers undo some errors. Together
# they leave about this much of a product's cost. An embedding's rows are only looked up, and gain
# nothing.
_AFTER_FEEDBACK = 0.6


def _unpredicted(x: torch.Tensor) -> torch.Tensor:
    """What is left of each input after a ridge regression on half of the others.

    `x` has a token in each row. Each half of the tokens is predicted by a fit to the other half,
    since tokens of one sequence predict each other too well. The fit goes by the tokens' Gram
    matrix, which is far smaller than the inputs' moments.
    """
    squares = x.square().sum(0)
    scaled = x / ((squares + squares.median()) / 2).sqrt().clamp(min=1e-20)
    columns = slice(0, None, 2), slice(1, None, 2)
    tokens = slice(len(x) // 2), slice(len(x) // 2, None)
    result = x.clone()
    for known, wanted in (columns, columns[::-1]):
        predictors = scaled[:, known].contiguous()
        gram = predictors @ predictors.T
        gram.diagonal().add_(damping_for(predictors.shape[1], max(len(x), 1)))
        for seen, unseen in (tokens, tokens[::-1]):
            shares = torch.linalg.solve_ex(gram[seen, seen], gram[seen, unseen]).result
            result[unseen, wanted] -= shares.T @ x[seen, wanted]
    return result


class _Sums(NamedTuple):
    inputs: torch.Tensor
    outputs: torch.Tensor


class _Gradients(Watcher):
    """Adds to each matrix's sums when the gradient of its outputs arrives."""

    def __init__(self, known: Mapping[Identity, Matrix], sums: Mapping[Matrix, _Sums]) -> None:
        super().__init__(known)
        self._known, self._sums = known, sums

    def after(self, product: Product) -> None:
        if product.outputs.requires_grad:
            outputs: Any = product.outputs
            outputs.register_hook(partial(self._add, product.matrix, product.inputs.detach()))

    def _add(self, matrix: Matrix, inputs: torch.Tensor, gradient: torch.Tensor) -> None:
        if gradient.ndim > inputs.ndim:  # one call served a stack of experts
            gradient = gradient[matrix.index]
        x, g = _unpredicted(as_rows(inputs)).square(), as_rows(gradient).square()
        self._sums[matrix].inputs.addmv_(x.T, g.sum(1), alpha=_AFTER_FEEDBACK)
        self._sums[matrix].outputs.addmv_(g.T, x.sum(1), alpha=_AFTER_FEEDBACK)

    def _add_rows(self, matrix: Matrix, rows: torch.Tensor, gradient: torch.Tensor) -> None:
        squares = as_rows(gradient).square()
        self._sums[matrix].inputs.add_(squares.sum(0))
        self._sums[matrix].outputs.index_add_(0, rows.flatten(), squares.sum(1))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.nn.functional.embedding and torch.is_grad_enabled():
            # No weight needs a gradient, so the backward pass ends at the embedding's output.
            result = result.requires_grad_().clone()
            if matrix := self._known.get(identity(args[1])):
                result.register_hook(partial(self._add_rows, matrix, args[0]))
        return result


class _Passes:
    """Forward and backward passes, in which each block is loaded once for each direction."""

    def __init__(self, model: Model, tensors: Iterable[Tensor]) -> None:
        self._model, self._finder = model, Finder(tensors)
        self._matrices: dict[int, list[Matrix]] = {}
        self.sums: dict[Matrix, _Sums] = {}

    def _watcher(self, block: int) -> _Gradients:
        parameters = self._model.load(block)
        if block not in self._matrices:
            self._matrices[block] = self._finder.matrices(parameters)
            for matrix in self._matrices[block]:
                view = matrix.within(parameters[matrix.name])
                self.sums[matrix] = _Sums(view.new_zeros(view.shape[1]), view.new_zeros(len(view)))
        known = by_identity((matrix, parameters[matrix.name]) for matrix in self._matrices[block])
        return _Gradients(known, self.sums)

    def _block(self, block: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def run(hidden: torch.Tensor) -> Any:
            with self._watcher(block):
                result = forward(hidden.clone(), *args[1:], **kwargs)
            self._model.unload(block)
            release_freed()
            return result

        return checkpoint(run, args[0], use_reentrant=True)

    def add(self, tokens: torch.Tensor, random: torch.Generator) -> None:
        model = self._model
        with torch.enable_grad(), replacing_forward(model.blocks, self._block):
            with self._watcher(OUTER):
                logits = model.network(input_ids=tokens.to(model.device), use_cache=False).logits
            gradient = as_rows(logits.detach()).softmax(-1)
            labels = drawn(gradient, random)
            gradient.scatter_add_(1, labels, gradient.new_full(labels.shape, -1))
            logits.backward(gradient.view_as(logits))


def sensitivities(
    model: Model, tensors: Iterable[Tensor], sample: torch.Tensor, progress: bool
) -> dict[str, Sensitivity]:
    """The sensitivity of each tensor that the model uses. An unreached expert's is all zeros."""
    passes, random = _Passes(model, tensors), torch.Generator().manual_seed(0)
    sample = sample[: math.ceil(_TOKENS / sample.shape[1])]
    batches = torch.split(sample, math.ceil(_BATCH_TOKENS / sample.shape[1]))
    with progress_bar("Weighing the tensors", len(batches), progress) as bar:
        for batch in batches:
            with model.explaining("take gradients of"):
                passes.add(batch, random)
            bar.update()
    found: dict[str, Sensitivity] = {}
    for matrix, (inputs, outputs) in passes.sums.items():
        if not (total := float(inputs.sum())) > 0 or math.isinf(total):
            continue
        for tensor, index, rows in matrix.links:
            *stack, height, width = tensor.shape
            empty = (np.zeros((math.prod(stack), size), np.float32) for size in (width, height))
            own = found.setdefault(tensor.name, Sensitivity(*empty))
            own.inputs[index] = (inputs / total).cpu().numpy()
            own.outputs[index] = (outputs[rows] / sample.numel()).cpu().numpy()
    return found
