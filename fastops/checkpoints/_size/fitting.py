"""The choices for `--size`: every option's bytes and cost, and the best set that fits."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

import numpy as np
from tqdm import tqdm

from fastops._errors import FastopsValueError
from fastops._settings import whole_number
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._containers.tensor import Array, Tensor
from fastops.checkpoints._recipes.recipe import Choice
from fastops.checkpoints._size.allocation import allocate
from fastops.checkpoints._size.costs import Weighting, costs_of
from fastops.checkpoints._size.menus import Menus

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) ?(?:([kmgt])(i)?)?b?", re.IGNORECASE)
_ENTRY_BYTES = 80  # about what a tensor takes in a safetensors header, beside its name


def bytes_of_size(size: float | str) -> int:
    """A number of bytes, or a text such as "4.5GB" (powers of 1,000) or "800MiB" (of 1,024)."""
    if not isinstance(size, str):
        if isinstance(size, float) and size.is_integer():  # as 4.5e9 is
            size = int(size)
        return whole_number("the size", size, 1)
    if not (match := _SIZE.fullmatch(size.strip().replace("_", ""))):
        raise FastopsValueError(f"the size must be like 4.5GB, 800MiB or 123456, not {size!r}")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)


def _bytes(checkpoint: Checkpoint, option: Sequence[Choice]) -> int:
    tensors: list[Tensor] = []
    for tensor, layout, *_ in option:
        tensors += layout.tensors(tensor.name, tensor.shape).values() if layout else [tensor]
    data = sum(tensor.nbytes for tensor in tensors)
    if checkpoint.container is GGUF:
        return data
    return data + sum(len(tensor.name) + _ENTRY_BYTES for tensor in tensors)


def _costs(menu: list[tuple[Choice, ...]], weightings: Mapping[str, Weighting]) -> Array:
    totals = np.zeros(len(menu))
    for choices in zip(*menu, strict=True):  # the options of one tensor
        tensor = choices[0].tensor
        layouts = [choice.layout for choice in choices if choice.layout]
        costs = costs_of(tensor, layouts, weightings[tensor.name])
        totals += [costs[choice.layout] for choice in choices]
    return totals


class Fitter:
    """Picks the best options that fit in `size` bytes.

    The constructor refuses a size that cannot be reached, before any weight is read.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        menus: Menus,
        size: int,
        bytes_of: Callable[[list[Choice]], int],
    ) -> None:
        """`bytes_of` gives the exact size of the target under some choices."""
        self._menus, self._size, self._bytes_of = menus, size, bytes_of
        self._sizes = [np.array([_bytes(checkpoint, o) for o in menu]) for menu in menus.options]
        self.tensors = [choice.tensor for menu in menus.options for choice in menu[0]]
        self._smallest = self._choices([int(sizes.argmin()) for sizes in self._sizes])
        self._least = bytes_of(self._smallest)
        if size < self._least:
            advice = f"; {menus.advice}" if menus.advice else ""
            raise FastopsValueError(
                f"{checkpoint.path} does not fit in {size:,} bytes: the least that it can take is"
                f" {self._least:,}{advice}"
            )

    def _choices(self, picks: list[int]) -> list[Choice]:
        options = (menu[pick] for menu, pick in zip(self._menus.options, picks, strict=True))
        picked = {choice.tensor.name: choice for option in options for choice in option}
        return [picked.get(choice.tensor.name, choice) for choice in self._menus.base]

    def best(self, weightings: Mapping[str, Weighting], progress: bool) -> list[Choice]:
        hidden = None if progress else True
        menus = tqdm(self._menus.options, "Measuring the formats", leave=False, disable=hidden)
        costs = [_costs(menu, weightings) for menu in menus]
        floor = sum(int(sizes.min()) for sizes in self._sizes)
        budget = floor + self._size - self._least
        # Padding and headers depend a little on the choice, so a plan may come out too large.
        while costs and budget >= floor:
            choices = self._choices(allocate(self._sizes, costs, budget))
            if (excess := self._bytes_of(choices) - self._size) <= 0:
                return choices
            budget -= max(excess, self._size // 10_000)
        return self._smallest
