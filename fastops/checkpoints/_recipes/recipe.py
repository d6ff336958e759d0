"""What every recipe is asked, and what it answers."""

from collections.abc import Mapping
from typing import NamedTuple

from fastops.checkpoints._containers.tensor import Tensor
from fastops.checkpoints._layouts.layout import WritableLayout


class Request(NamedTuple):
    scheme: str
    kept: set[str]  # the names that --keep matches
    overrides: Mapping[str, str]  # the scheme of each name that --set matches
    group_size: int | None
    dynamic_activations: bool
    has_importance: bool
    loader: str | None = None  # the one loader to write for


class Choice(NamedTuple):
    tensor: Tensor
    layout: WritableLayout | None = None  # None copies the tensor
    reason: str = ""  # why it does not take the scheme that was asked for
    fused_with: tuple[Tensor, ...] = ()  # all tensors that share a global scale, this one included


def if_it_fits(tensor: Tensor, layout: WritableLayout, reason: str) -> Choice:
    if (width := tensor.shape[-1]) % layout.block:
        return Choice(tensor, None, f"rows of {width} are no multiple of {layout.block}")
    return Choice(tensor, layout, reason)
