"""The `quantization_config` that tells the loaders which layer has which scheme."""

import json
from collections import defaultdict

import numpy as np

from fastops.checkpoints._architectures import vllm_names
from fastops.checkpoints._architectures.model import Model
from fastops.checkpoints._containers.folder import Json
from fastops.checkpoints._description import Description
from fastops.checkpoints._recipes import schemes
from fastops.checkpoints._recipes.recipe import Choice, Request
from fastops.checkpoints._recipes.targets import Patterns, pattern_of
from fastops.checkpoints._recipes.verdicts import (
    NOT_PACKED,
    is_for_vllm,
    rearranged_floats,
    schemes_by_vllm_name,
)

_FLOATS = ""  # the group key of the layers that stay floats


def _names_by_group(model: Model, choices: list[Choice], request: Request) -> dict[str, set[str]]:
    """Every name of every layer, by group. A key is the group's config as JSON, less targets."""
    names: dict[str, set[str]] = defaultdict(set)
    fused = schemes_by_vllm_name(model, choices)
    # vLLM runs experts in fp8 only with fp8 activations. transformers ignores the setting.
    dynamic_experts = is_for_vllm(model, request)
    for tensor, layout, *_ in choices:
        if len(tensor.shape) < 2:
            continue
        layer, key = model.layer(tensor), _FLOATS
        if layout:
            needed = dynamic_experts and layer.is_expert and layout.name in schemes.FLOAT8
            key = json.dumps(schemes.group_config(layout, request.dynamic_activations or needed))
        elif not (layer.is_expert or (len(tensor.shape) == 2 and tensor.name.endswith("weight"))):
            continue
        if len(fused[layer.vllm_name]) > 1:  # no one name can stand for parts that differ
            names[key] |= layer.names
        else:
            names[key] |= {layer.vllm_name, *map(vllm_names.all_experts, layer.names)}
    return names


def _groups(model: Model, names: dict[str, set[str]], fp8_first: bool) -> list[Json]:
    """The values of `config_groups`. The main group takes every `Linear` that no name picks out.

    The main group comes first, unless `fp8_first` puts an fp8 group before it.
    """

    def is_of_experts(key: str) -> bool:
        return any(name.endswith("experts.*") for name in names[key])

    def by_name(key: str, chosen: set[str]) -> list[str]:
        others = (name for other in names if other != key for name in names[other])
        return Patterns(others).of_names(chosen)

    # The loaders give experts the scheme of `Linear`.
    main = max(names, key=lambda key: (is_of_experts(key), len(names[key])))
    groups = {main: by_name(main, names[main])}
    if model.is_known or not model.checkpoint.is_folder:
        # vLLM's output head is no `Linear`.
        heads = {name for name in names[main] if name.endswith("lm_head")}
        groups[main] = ["Linear", *by_name(main, heads)]
    groups |= {key: by_name(key, names[key]) for key in names if key != main}
    # transformers rearranges some tensors as it loads them, and decodes all of those with the
    # scheme of the first group whose patterns mention experts. If that scheme is a packed one, it
    # drops the ones that were left as floats. So `fp8_first` makes that group an fp8 one.
    if fp8_first:
        fp8 = schemes.group_config(schemes.layout_of("fp8", np.dtype("f4"), 0, False), False)
        targets = groups.pop(key := json.dumps(fp8), [])
        groups = {key: [*targets, pattern_of("no_experts")], **groups}
    elif is_of_experts(main) and any("experts" in t for key in groups for t in groups[key]):
        groups[main] = sorted({*groups[main], *by_name(main, _experts(names[main]))})
    return [{"targets": targets, **json.loads(key)} for key, targets in groups.items()]


def _experts(names: set[str]) -> set[str]:
    return {name for name in names if name.endswith("experts.*")}


def _set_bfloat16(description: Description, choices: list[Choice]) -> list[str]:
    config = description.config
    used = {choice.layout.name for choice in choices if choice.layout}
    if config is None or not (decoded := sorted(used.intersection(schemes.DECODED_TO_BFLOAT16))):
        return []
    old = config.get("dtype") or config.get("torch_dtype")
    config["dtype"] = "bfloat16"
    description.set_float_type("bfloat16")
    if old in ("bfloat16", None):
        return []
    return [f"the model now runs in bfloat16, not {old}, as transformers decodes {decoded[0]} so"]


def describe(description: Description, choices: list[Choice], request: Request) -> list[str]:
    """Set the description's `quantization_config`, and return warnings."""
    model = Model(description.source)
    names = _names_by_group(model, choices, request)
    left = names.pop(_FLOATS, set())
    patterns = Patterns(name for group in names.values() for name in group)
    ignore = set(patterns.of_names(left))
    for template in model.absent_layers([choice.tensor for choice in choices]):
        ignore |= patterns.of_template(template, model.facts.prefix)
    if not any(name.endswith("lm_head") for group in names.values() for name in group):
        ignore.add("lm_head")

    has_experts = any(c.layout and model.layer(c.tensor).is_stacked for c in choices)
    is_float8 = all(c.layout.name in schemes.FLOAT8 for c in choices if c.layout)
    has_floats = request.loader != "vllm" and rearranged_floats(model, choices)
    groups = _groups(model, names, bool(has_floats) and not has_experts and not is_float8)
    formats = {group["format"] for group in groups}
    config = {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "ignore": sorted(ignore),
        "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
    }
    if description.source.is_folder:
        # Otherwise transformers decodes when the whole model is first called, which `generate`
        # of an encoder-decoder and a direct call of `forward` both come before.
        config["dequantize"] = True
    description.set_quantization(config)

    warnings = [] if request.loader == "vllm" else _set_bfloat16(description, choices)
    if count := sum(choice.reason == NOT_PACKED for choice in choices):
        advice = "; --for vllm packs them" if model.facts.vllm_classes else ""
        warnings.append(f"transformers cannot load {count} layers packed, so they are fp8{advice}")
    return warnings
