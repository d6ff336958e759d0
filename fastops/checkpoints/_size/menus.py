"""The layouts among which `--size` may choose, within what the loaders allow."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fastops._errors import FastopsValueError
from fastops.checkpoints._architectures.model import Model
from fastops.checkpoints._containers.checkpoint import Checkpoint
from fastops.checkpoints._containers.gguf_file import GGUF
from fastops.checkpoints._layouts.blocks import GGUF_FORMATS, GgufBlocks
from fastops.checkpoints._recipes import compressed_tensors, llama_cpp, verdicts
from fastops.checkpoints._recipes.recipe import Choice, Request
from fastops.checkpoints._report import BY_SIZE


class Menus(NamedTuple):
    """The options of `--size`. A menu lists the alternatives for one set of tensors."""

    base: list[Choice]  # a choice for every tensor; an option replaces some of them
    options: list[list[tuple[Choice, ...]]]  # a menu is for tensors that must share their scheme
    advice: str = ""  # on how to reach a smaller size


def _for_gguf(checkpoint: Checkpoint, request: Request, weighted: Collection[str] | None) -> Menus:
    base, menus = llama_cpp.choose(checkpoint, request), []
    for choice in base:
        tensor = choice.tensor
        if choice.layout and tensor.name not in request.overrides:
            has_importance = weighted is None or tensor.name in weighted
            layouts = [
                layout
                for layout in map(GgufBlocks, GGUF_FORMATS)
                if tensor.shape[-1] % layout.block == 0 and layout.name != "gguf_mxfp4"
                if has_importance or layout.name not in llama_cpp.NEEDS_IMPORTANCE
            ]
            options: list[tuple[Choice, ...]] = [
                (Choice(tensor, layout, BY_SIZE),) for layout in [*layouts, None]
            ]
            menus.append(options)
    return Menus(base, menus, "" if weighted is None else "--calibrate allows smaller formats")


def _uniform_plans(model: Model, request: Request) -> Iterator[list[Choice]]:
    """The whole model in each scheme that suits the loaders as well as the best scheme does."""
    checkpoint = model.checkpoint
    groups = [request.group_size] if request.group_size else compressed_tensors.GROUP_SIZES
    schemes = [("int8", None), ("fp8", None), *(("int4", group) for group in groups)]
    if model.dtype == "bfloat16" or request.loader == "vllm":  # nvfp4 would change any other type
        schemes.append(("nvfp4", None))
    plans, refusals = [], []
    for scheme, group in schemes:
        # An output head of its own is large, and both loaders take it quantized.
        overrides = {"lm_head.weight": scheme, **request.overrides}
        asked = request._replace(scheme=scheme, group_size=group or request.group_size)
        choices = compressed_tensors.choose(checkpoint, asked._replace(overrides=overrides))
        raising = 0
        if checkpoint.is_folder:
            found = verdicts.verdicts(checkpoint, choices, asked)
            try:
                verdicts.enforce(found, request.loader)
            except FastopsValueError as refusal:
                refusals.append(refusal)
                continue
            raising = 0 if request.loader else sum(v.status == "raises" for v in found.values())
        plans.append((raising, choices))
    if not plans:
        raise refusals[0]
    fewest = min(raising for raising, _ in plans)
    return (choices for raising, choices in plans if raising == fewest)


def _for_compressed_tensors(checkpoint: Checkpoint, request: Request) -> Menus:
    model = Model(checkpoint)
    plans = list(_uniform_plans(model, request))
    base = plans[0]
    fixed = {
        tensor.name for name, tensor in model.tensors(request.kept) if name in request.overrides
    }
    units = defaultdict(list)
    for index, choice in enumerate(base):
        if any(plan[index].layout for plan in plans):
            layer = model.layer(choice.tensor)
            # transformers decodes all experts by one scheme, and vLLM each fused layer.
            together = layer.is_stacked and request.loader != "vllm"
            units["experts" if together else layer.vllm_name].append(index)
    menus = []
    for indexes in units.values():
        if any(base[index].tensor.name in fixed for index in indexes):
            continue
        tensors = [base[index].tensor for index in indexes]
        rows = dict.fromkeys(tuple(plan[index].layout for index in indexes) for plan in plans)
        menus.append(
            [
                tuple(Choice(t, layout, BY_SIZE) for t, layout in zip(tensors, row, strict=True))
                for row in [*filter(all, rows), [None] * len(tensors)]
            ]
        )
    return Menus(base, menus, "a .gguf target has smaller formats" if checkpoint.is_folder else "")


def menus_of(checkpoint: Checkpoint, request: Request, weighted: Collection[str] | None) -> Menus:
    """Build the menus. `weighted` names the tensors that have importance; None means all."""
    if checkpoint.container is GGUF:
        return _for_gguf(checkpoint, request, weighted)
    return _for_compressed_tensors(checkpoint, request)
