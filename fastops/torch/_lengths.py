"""The symbolic shapes of a function's results, from those of its tensors.

A fused function is ordinary Python, which may compute with the lengths that it sees, so it is not
run on symbols. It is recorded at a few multiples of each dynamic length, and each length of a
result is fitted by a product or a sum. A length that fits neither is fixed by a guard, so PyTorch
compiles again when it changes. `fastops::call` checks the fit at every call.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fastops._ir.loop import Shape

# The second trial of a short length is at least this long, since within one block a result's length
# may not change.
_LONG = 1024

# A function from the tensors' shapes to the results' lengths, in one list. It gives None if the
# fused function fails on those shapes, or differs in more than its lengths.
Trial = Callable[[list[Shape]], list[int] | None]


def example_of(number: Any) -> Any:
    """The present value of a number that may be symbolic. This adds no guard."""
    if not isinstance(number, torch.SymInt):
        return number
    hint = number.node.hint
    return int(number if hint is None else hint)


def _symbols(shapes: Sequence[Any]) -> dict[int, Any]:
    """The dynamic lengths by their values. Those that are equal now are guarded to stay so."""
    found: dict[int, Any] = {}
    for shape in shapes:
        for length in shape:
            if isinstance(length, torch.SymInt):
                bool(found.setdefault(example_of(length), length) == length)
    return found


def _growth(
    trial: Trial, shapes: Sequence[Any], value: int, lengths: list[int]
) -> list[int] | None:
    """How much each result's length grows when the dynamic length `value` doubles.

    It is None if a trial fails, or if a second trial shows that the growth is not linear.
    """

    def grown(factor: int) -> list[int] | None:
        def scaled(length: Any) -> int:
            is_chosen = isinstance(length, torch.SymInt) and example_of(length) == value
            return value * factor if is_chosen else int(example_of(length))

        return trial([tuple(map(scaled, shape)) for shape in shapes])

    factor = max(3, _LONG // max(value, 1) + 1)
    doubled = grown(2) if value else None
    if doubled is None:
        return None
    steps = [new - old for new, old in zip(doubled, lengths, strict=True)]
    expected = [old + (factor - 1) * step for old, step in zip(lengths, steps, strict=True)]
    return steps if grown(factor) == expected else None


def _fitted(length: int, steps: dict[int, int], symbols: dict[int, Any]) -> Any:
    """A result's `length` as a formula in the symbols, or else as a number that guards fix.

    `steps` has its growth for each dynamic length that it depends on.
    """
    if not steps:
        return length
    if all(step == length for step in steps.values()):
        common = math.gcd(length, math.prod(steps))
        product = math.prod((symbols[value] for value in steps), start=length // common)
        divisor = math.prod(steps) // common
        if divisor == 1 or product % divisor == 0:  # the test is a guard
            return product // divisor
    if all(step % value == 0 for value, step in steps.items()):
        return length + sum(
            step // value * (symbols[value] - value) for value, step in steps.items()
        )
    for value in steps:
        int(symbols[value])
    return length


def symbolic_lengths(trial: Trial, shapes: Sequence[Any], lengths: list[int]) -> list[Any]:
    """The results' lengths as formulas. `lengths` is what `trial` gives at the present values of
    `shapes`.
    """
    symbols, growths = _symbols(shapes), {}
    for value, symbol in symbols.items():
        growth = _growth(trial, shapes, value, lengths)
        if growth is None:
            int(symbol)  # converting a symbol to int guards its value
        else:
            growths[value] = growth
    return [
        _fitted(length, {value: steps[i] for value, steps in growths.items() if steps[i]}, symbols)
        for i, length in enumerate(lengths)
    ]
