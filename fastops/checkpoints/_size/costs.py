"""What each layout would cost a tensor, in KL divergence, measured on a sample of its rows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import fastops
from fastops._errors import FastopsValueError
from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._layouts.layout import Rows, WritableLayout

_SAMPLE = 1 << 15  # about how many weights of each tensor are sampled
_FEWEST_ROWS = 16


class Weighting(NamedTuple):
    """An error `e` in matrix `m` costs `outputs[m] @ e**2 @ inputs[m]`."""

    inputs: Array | None  # matrices by columns; None where all count alike
    outputs: Array | None  # matrices by rows
    share: float | None = None  # if given, the cost of an error as large as the tensor itself


def _read_rows(tensor: Tensor, rows: Array) -> Array:
    """Read the sorted `rows`, which are numbered through all of the tensor's matrices.

    Nearby rows are read together, so that each part of a lazy tensor is computed only once.
    """
    width, pieces = tensor.shape[-1], []
    for _, near in itertools.groupby(rows.tolist(), lambda row: row * width // tensor.grain):
        indexes = np.array(list(near))
        span = tensor.read(indexes[0] * width, (indexes[-1] + 1) * width).reshape(-1, width)
        pieces.append(span[indexes - indexes[0]])
    return np.concatenate(pieces)


def _sampled_rows(tensor: Tensor, outputs: Array | None) -> tuple[Array, float]:
    """Sample rows in proportion to `outputs`, or evenly if it is None.

    The second result is the factor that scales the sample's cost up to the whole tensor's.
    """
    height = tensor.size // tensor.shape[-1]
    count = min(max(_SAMPLE // tensor.shape[-1], _FEWEST_ROWS), height)
    steps = (np.arange(count) + 0.5) / count
    if outputs is None or not outputs.any():
        return (steps * height).astype(np.int64), height / count if outputs is None else 0.0
    totals = np.cumsum(outputs.reshape(-1), dtype=np.float64)
    return np.searchsorted(totals, steps * totals[-1]), totals[-1] / count


def mean_square(tensor: Tensor) -> float:
    rows, _ = _sampled_rows(tensor, None)
    return float(np.square(_read_rows(tensor, rows), dtype=np.float64).mean())


def _errors(x: Array, layout: WritableLayout, importance: Array | None) -> Array:
    constants = layout.constants(x.shape, lambda: float(abs(x).max()))
    parts = {**layout.encode(x, importance, constants), **constants}
    return layout.decode(parts, Rows(x.shape, 0, 0, len(x)), np.float32) - x


def costs_of(
    tensor: Tensor, layouts: Sequence[WritableLayout], weighting: Weighting
) -> Mapping[WritableLayout | None, float]:
    rows, scale = _sampled_rows(tensor, weighting.outputs)
    x = fastops.cast(_read_rows(tensor, rows), np.float32)
    if not np.isfinite(x).all():
        raise FastopsValueError(f"{tensor.name}: it holds NaN or inf; mend it, or --keep it")
    inputs, importance = np.ones((1, 1)), None
    if weighting.inputs is not None:
        inputs = weighting.inputs[rows // tensor.shape[-2] % len(weighting.inputs)].astype(float)
        if inputs.any():
            importance = (inputs.mean(0) / inputs.mean()).astype(np.float32)

    def energy(values: Array) -> float:
        return float((np.square(values, dtype=np.float64) * inputs).sum())

    if weighting.share is not None:
        scale = weighting.share / (energy(x) or 1.0)
    costs: dict[WritableLayout | None, float] = {None: 0.0}
    for layout in layouts:
        cost = scale * energy(_errors(x, layout, importance))
        # A layout whose scales overflow is the last to be chosen.
        costs[layout] = cost if math.isfinite(cost) else 1e100
    return costs
