"""What running a model adds to a report."""

from dataclasses import dataclass
from typing import NamedTuple

from fastops.checkpoints._containers.tensor import Array


class Sensitivity(NamedTuple):
    """Errors `e` in matrix `m` of a tensor add about `outputs[m] @ e**2 @ inputs[m] / 2` to the KL.

    `e` holds the errors of plain rounding to the nearest. The estimate is already scaled down by
    the share of the cost that rounding with error feedback is expected to remove.
    """

    inputs: Array  # matrices by inputs
    outputs: Array  # matrices by outputs


@dataclass
class Divergence:
    """How far one model's predictions of the next token are from another's."""

    tokens: int
    kl: float  # the mean KL divergence from the first model, in nats a token
    agreement: float  # the share of tokens at which both models have the same likeliest token

    def __str__(self) -> str:
        return (
            f"KL divergence {self.kl:.4g}, the same likeliest token at {self.agreement:.1%}"
            f" of {self.tokens:,} tokens"
        )


@dataclass
class Calibration:
    """The sample that a model was calibrated on, and the outcome on the part that was held out."""

    text: str | None  # None if the model wrote the sample
    tokens: int
    seed: int
    device: str
    held_out: Divergence
    fallbacks: dict[str, str]  # the weights that did not get the usual feedback, and what they got

    def __str__(self) -> str:
        origin = f"of {self.text}" if self.text else "that the model wrote"
        return (
            f"Calibrated on {self.tokens:,} tokens {origin} (seed {self.seed}, {self.device})\n"
            f"Held out: {self.held_out}"
        )
