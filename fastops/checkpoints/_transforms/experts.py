"""Experts that are stored one matrix each, as the stacks that some float models hold."""

import math
import re
from collections import defaultdict
from collections.abc import Callable

from fastops._errors import FastopsValueError
from fastops.checkpoints._containers import views
from fastops.checkpoints._containers.tensor import Tensor

_EXPERT = re.compile(r"(.*\.experts)\.\d+\.(gate|up|down)_proj\.weight")


def _stack(found: dict[str, Tensor], parent: str, leaves: tuple[str, ...]) -> Tensor:
    count = math.ceil(len(found) / 3)
    names = [f"{parent}.{i}.{leaf}_proj.weight" for i in range(count) for leaf in leaves]
    for name in names:
        if name not in found or found[name].shape != found[names[0]].shape:
            raise FastopsValueError(f"{name} is missing, or has another shape than {names[0]}")
    first = found[names[0]]
    shape = (count, len(leaves) * math.prod(first.shape[:-1]), math.prod(first.shape[-1:]))
    stack = views.joined([views.as_type(found[name], first.type) for name in names], shape)
    return stack._replace(name=f"{parent}.{'_'.join(leaves)}_proj")


def stacked(
    tensors: dict[str, Tensor], wanted: Callable[[str], bool], transposed: bool
) -> dict[str, Tensor]:
    """Stack the experts of each `wanted` module into `gate_up_proj` and `down_proj`.

    transposed: whether each matrix of a stack is inputs by outputs.
    """
    experts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    result = {}
    for name, tensor in tensors.items():
        if (match := _EXPERT.fullmatch(name)) and wanted(match[1]):
            experts[match[1]][name] = tensor
        else:
            result[name] = tensor
    for parent, found in experts.items():
        for leaves in (("gate", "up"), ("down",)):
            stack = _stack(found, parent, leaves)
            result[stack.name] = views.transposed(stack) if transposed else stack
    return result
