"""What the sample shows of one layer: its inputs, and how far the quantized model has drifted."""

from typing import NamedTuple

import torch

from fastops.checkpoints._calibration.matmul import linear, transposed

_STRIP = 192  # columns of the moments in one product. Only the lower triangle is computed.


class Observation(NamedTuple):
    """Some tokens at a layer of the quantized model, one in each row.

    `drift` is what the original model has there, less what the quantized one has. For a layer whose
    outputs are added to a residual, it is the drift of that sum while the layer's weights are
    zeros. For any other it is the drift of the inputs. An expert has none, since the two models
    send it different tokens.
    """

    inputs: torch.Tensor
    drift: torch.Tensor | None = None


def _joined(observations: list[Observation]) -> Observation:
    drifts = [x.drift for x in observations if x.drift is not None]
    inputs = torch.cat([x.inputs for x in observations])
    return Observation(inputs, torch.cat(drifts) if drifts else None)


class Statistics:
    """Sums over the tokens that a layer is fitted to. The held-out tokens are kept as they are."""

    def __init__(self, has_residual: bool = False) -> None:
        self.has_residual, self.tokens = has_residual, 0
        self._moments: torch.Tensor | None = None
        self._cross: torch.Tensor | None = None  # the inputs' products with the drift
        self._waiting: list[torch.Tensor] = []  # inputs, with a token in each column
        self._held_out: list[Observation] = []

    def add(self, observation: Observation, held_out: bool) -> None:
        inputs, drift = observation
        if held_out:
            self._held_out.append(observation)
            return
        self.tokens += len(inputs)
        columns = transposed(inputs)
        self._waiting.append(columns)
        if drift is not None:
            if self._cross is None:
                self._cross = inputs.new_zeros(inputs.shape[1], drift.shape[1])
            self._cross += linear(columns, drift.T)
        # The few tokens of one expert among many take less memory than their moments would.
        if drift is not None or self.tokens >= inputs.shape[1]:
            self._add_waiting()

    def _add_waiting(self) -> None:
        for columns in self._waiting:
            if self._moments is None:
                self._moments = columns.new_zeros(len(columns), len(columns))
            for start in range(0, len(columns), _STRIP):
                stop = start + _STRIP
                self._moments[start:stop, :stop].add_(linear(columns[start:stop], columns[:stop]))
        self._waiting.clear()

    def finish(self) -> tuple[torch.Tensor | None, torch.Tensor | None, Observation | None]:
        """Return and release the moments, the products with the drift and the held-out tokens."""
        self._add_waiting()
        moments, cross = self._moments, self._cross
        if moments is not None:
            for start in range(_STRIP, len(moments), _STRIP):
                strip = slice(start, start + _STRIP)
                moments[:start, strip] = moments[strip, :start].T
        held_out = _joined(self._held_out) if self._held_out else None
        self._moments, self._cross, self._held_out = None, None, []
        return moments, cross, held_out
